//! The one matcher: events that share a queue and a position in it are one collective.

use std::collections::hash_map::Entry;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::accounts::{Bookkeeper, TimeAccounts};
use super::batches::{OpenGroups, each_booked_batch};
use super::cursor::MemberEvent;
use super::thresholds::MIN_SKEW_TO_DOUBT_RATIO;
use super::times::RankTimes;
use crate::analysis::steps;
use crate::ids::{GroupId, NameId, QueueId, TiVec, TrackId, ti_vec};
use crate::trace::{Op, Timeline, Warning, WarningKind};
use crate::units::{Nanos, OpKind, Span};

pub struct Collective<'a> {
    /// How many came before it in the whole run, in order of last start.
    pub id: u64,
    pub group: GroupId,
    /// As its first member recorded it.
    pub op: &'a Op,
    /// How many of the same name and group came before it.
    pub index: u64,
    /// In order of track. At least two.
    pub members: &'a [MemberEvent],
    pub earliest: &'a MemberEvent,
    pub latest: &'a MemberEvent,
}

impl Collective<'_> {
    pub fn skew(&self) -> Nanos {
        self.latest.span.start - self.earliest.span.start
    }

    /// How long `member` waited for the last to arrive. A buffered send may end before then.
    pub fn wait(&self, member: &MemberEvent) -> Nanos {
        self.latest.span.start.min(member.span.end) - member.span.start
    }

    pub fn transfer(&self, member: &MemberEvent) -> Nanos {
        member.span.end.since(self.latest.span.start)
    }

    /// The time of the member that spent least in it.
    pub fn shortest(&self) -> Nanos {
        self.members.iter().map(|member| member.span.length()).min().unwrap_or_default()
    }

    /// Of a message whose sender is known: the sender's part and the receiver's.
    pub fn message(&self, timeline: &Timeline) -> Option<[&MemberEvent; 2]> {
        let [first, second] = self.members else { return None };
        match (first.op(timeline).kind, second.op(timeline).kind) {
            (OpKind::Send, OpKind::Recv) => Some([first, second]),
            (OpKind::Recv, OpKind::Send) => Some([second, first]),
            _ => None,
        }
    }

    /// How long its data was under way. The member that waited least needs no clock but its own, but one that only sends
    /// may be done before the data arrives. `None` if that was before the receiver came, as the data then waited unseen.
    pub fn time_under_way(&self, timeline: &Timeline) -> Option<Nanos> {
        let has_true_end = |member: &&MemberEvent| !timeline.capabilities.ends_at_waits || member.blocked_at.is_some();
        let is_unseen =
            |[sent, received]: [&MemberEvent; 2]| sent.span.end < received.span.start || !has_true_end(&received);
        if self.message(timeline).is_some_and(is_unseen) {
            return None;
        }
        let members = self.members.iter().filter(has_true_end);
        let shortest = members.clone().map(|member| member.span.length()).min()?;
        Some(
            members
                .filter(|_| self.op.kind.is_one_way())
                .map(|member| self.transfer(member))
                .fold(shortest, Nanos::max),
        )
    }

    /// Whether `latest` was last, or nearly so, however wrong the clocks are within their error.
    pub fn latest_is_sure(&self, timeline: &Timeline) -> bool {
        let (skew, latest) = (self.skew(), self.latest);
        let error = |member: &MemberEvent| timeline.tracks.clock_error_between(member.track, latest.track);
        let could_follow_by = |member: &MemberEvent| error(member) - (latest.span.start - member.span.start);
        skew > error(self.earliest)
            && self.members.iter().all(|member| could_follow_by(member).scaled(MIN_SKEW_TO_DOUBT_RATIO) <= skew)
    }

    /// That of its last member.
    pub fn step(&self, timeline: &Timeline) -> Option<u64> {
        steps::number(timeline, self.latest.track, self.latest.borders_before)
    }

    /// Whether it is a send with its receive.
    pub fn is_pair(&self, timeline: &Timeline) -> bool {
        self.op.kind.is_point_to_point() && timeline.groups[self.group].ranks.len() == 2
    }
}

/// What became of the communication events within the window.
#[derive(Default)]
pub struct SweepTotals {
    pub events: u64,
    pub unmatched: u64,
    /// Whatever the window.
    pub times: TiVec<TrackId, RankTimes>,
    pub accounts: TimeAccounts,
}

impl SweepTotals {
    pub fn warning(&self) -> Option<Warning> {
        let Self { unmatched, events, .. } = *self;
        (unmatched > 0).then(|| {
            WarningKind::UnmatchedEvents.saying(format!(
                "{unmatched} of {events} communication events could not be matched across ranks and are in no figure \
                 but the breakdown"
            ))
        })
    }
}

#[derive(Clone, Copy)]
pub enum MatchOutcome<'a> {
    Matched(&'a Collective<'a>),
    Unmatched(&'a MemberEvent),
}

/// Hands out the collectives whose last member starts within `window`, in order of that start.
pub fn each_collective(timeline: &Timeline, window: Span, visit: impl FnMut(&Collective<'_>)) -> Result<SweepTotals> {
    each_watched_collective(timeline, window, |_| (), visit)
}

/// The same, while `watch` is told what became of every communication event, whatever the window.
pub fn each_watched_collective(
    timeline: &Timeline,
    window: Span,
    mut watch: impl FnMut(MatchOutcome<'_>),
    mut visit: impl FnMut(&Collective<'_>),
) -> Result<SweepTotals> {
    let mut counts = SweepTotals::default();
    let keeper = Bookkeeper::new(timeline, window);
    let times = each_outcome(timeline, Some(&keeper), |outcome| match outcome {
        MatchOutcome::Matched(collective) => {
            watch(outcome);
            let held = collective.members.iter().map(|member| (member.track, member.borders_before, member.held));
            keeper.add_waits(held, collective.latest.span.start);
            if window.contains(collective.latest.span.start) {
                counts.events += collective.members.len() as u64;
                visit(collective);
            }
        }
        MatchOutcome::Unmatched(member) => {
            watch(outcome);
            // A record that ends so was waiting for a member that never came, as in a hang.
            let held = member.is_last.then_some((member.track, member.borders_before, member.held));
            keeper.add_waits(held.into_iter(), Nanos::MAX);
            let is_within = u64::from(window.contains(member.span.start));
            counts.events += is_within;
            counts.unmatched += is_within;
        }
    })?;
    Ok(SweepTotals { times, accounts: keeper.finish(), ..counts })
}

/// Tells what became of every communication event, as soon as that is known.
pub fn each_outcome(
    timeline: &Timeline,
    keeper: Option<&Bookkeeper<'_>>,
    mut visit: impl FnMut(MatchOutcome<'_>),
) -> Result<TiVec<TrackId, RankTimes>> {
    let mut matcher = QueueMatcher::new(timeline);
    let times = each_booked_batch(timeline, keeper, |batch| {
        for member in batch.iter().filter(|member| member.op(timeline).kind.is_communication()) {
            if !matcher.add(member) {
                visit(MatchOutcome::Unmatched(member));
            }
        }
        matcher.end_records(batch, &mut visit);
        matcher.hand_out(&mut visit);
    })?;
    matcher.open.values().flatten().for_each(|member| visit(MatchOutcome::Unmatched(member)));
    Ok(times)
}

struct QueueMatcher<'a> {
    timeline: &'a Timeline,
    groups: OpenGroups,
    group_tracks: TiVec<GroupId, Vec<TrackId>>,
    has_ended: TiVec<TrackId, bool>,
    /// The members so far, by queue and position.
    open: FxHashMap<(QueueId, u32), Vec<MemberEvent>>,
    /// Each with its last start.
    complete: Vec<(Option<Nanos>, GroupId, Vec<MemberEvent>)>,
    next_id: u64,
    counts: FxHashMap<(NameId, GroupId), u64>,
    /// Empty lists, kept for their memory.
    spare: Vec<Vec<MemberEvent>>,
}

impl<'a> QueueMatcher<'a> {
    fn new(timeline: &'a Timeline) -> Self {
        Self {
            timeline,
            groups: OpenGroups::new(timeline),
            group_tracks: timeline.group_tracks(),
            has_ended: ti_vec![false; timeline.tracks.len()],
            open: FxHashMap::default(),
            complete: Vec::new(),
            next_id: 0,
            counts: FxHashMap::default(),
            spare: Vec::new(),
        }
    }

    /// False if it cannot be part of a collective.
    #[inline]
    fn add(&mut self, member: &MemberEvent) -> bool {
        let Some(queue) = member.op(self.timeline).queue else { return false };
        let group = self.timeline.group_of(queue);
        match (self.groups.size(group) > 1).then(|| self.open.entry((queue, member.sequence))) {
            Some(Entry::Occupied(mut members)) => {
                members.get_mut().push(*member);
                if members.get().len() == self.groups.size(group) {
                    let members = members.remove();
                    self.complete.push((members.iter().map(|member| member.span.start).max(), group, members));
                }
            }
            Some(Entry::Vacant(slot)) if !self.groups.is_closed(group) => {
                slot.insert(self.spare.pop().unwrap_or_default()).push(*member);
            }
            _ => return false,
        }
        true
    }

    /// What lacks a member whose record has ended will never be whole.
    fn end_records(&mut self, batch: &[MemberEvent], visit: &mut impl FnMut(MatchOutcome<'_>)) {
        let mut any_ended = false;
        for member in batch.iter().filter(|member| member.is_last) {
            self.groups.close_those_of(member.track);
            (self.has_ended[member.track], any_ended) = (true, true);
        }
        if any_ended {
            let hopeless = self.open.extract_if(|&(queue, _), members| {
                let tracks = &self.group_tracks[self.timeline.group_of(queue)];
                let ended = tracks.iter().filter(|&&track| self.has_ended[track]).count();
                ended > members.iter().filter(|member| self.has_ended[member.track]).count()
            });
            hopeless.flat_map(|(_, members)| members).for_each(|member| visit(MatchOutcome::Unmatched(&member)));
        }
    }

    fn hand_out(&mut self, visit: &mut impl FnMut(MatchOutcome<'_>)) {
        self.complete.sort_by_key(|&(start, ..)| start);
        for (_, group, mut members) in self.complete.drain(..) {
            members.sort_unstable_by_key(|member| member.track);
            let (mut earliest, mut latest) = (&members[0], &members[0]);
            for member in &members {
                earliest = if member.span.start < earliest.span.start { member } else { earliest };
                latest = if member.span.start > latest.span.start { member } else { latest };
            }
            let op = members[0].op(self.timeline);
            let count = self.counts.entry((op.name, group)).or_default();
            let (id, index) = (self.next_id, *count);
            (self.next_id, *count) = (id + 1, index + 1);
            visit(MatchOutcome::Matched(&Collective { id, group, op, index, members: &members, earliest, latest }));
            members.clear();
            self.spare.push(members);
        }
    }
}
