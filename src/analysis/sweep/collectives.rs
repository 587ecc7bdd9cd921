//! Hands out a job's collectives, in order.

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::accounts::{Bookkeeper, TimeAccounts};
use super::batches::Batches;
use super::cursor::MemberEvent;
use super::matcher::{QueueMatcher, WholeCollective};
use super::thresholds::MIN_SKEW_TO_DOUBT_RATIO;
use super::times::RankTimes;
use crate::analysis::steps;
use crate::ids::{GroupId, NameId, TiVec, TrackId};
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
    /// Counts the events of an `outcome` if it lies in `window`, and says whether it does.
    #[inline]
    pub fn count(&mut self, outcome: MatchOutcome<'_>, window: Span) -> bool {
        let (start, events, unmatched) = match outcome {
            MatchOutcome::Matched(collective) => (collective.latest.span.start, collective.members.len() as u64, 0),
            MatchOutcome::Unmatched(member) => (member.span.start, 1, 1),
        };
        let is_within = window.contains(start);
        if is_within {
            self.events += events;
            self.unmatched += unmatched;
        }
        is_within
    }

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
    let times = each_outcome(timeline, Some(&keeper), |outcome| {
        watch(outcome);
        let is_within = counts.count(outcome, window);
        let held = |member: &MemberEvent| (member.track, member.borders_before, member.held);
        match outcome {
            MatchOutcome::Matched(collective) => {
                keeper.add_waits(collective.members.iter().map(held), collective.latest.span.start);
                if is_within {
                    visit(collective);
                }
            }
            // A record that ends so was waiting for a member that never came, as in a hang.
            MatchOutcome::Unmatched(member) => {
                keeper.add_waits(member.is_last.then(|| held(member)).into_iter(), Nanos::MAX)
            }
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
    let (mut batches, mut matcher) = (Batches::new(timeline, keeper)?, QueueMatcher::new(timeline));
    let (mut ids, mut counts) = (0.., FxHashMap::<(NameId, GroupId), u64>::default());
    let mut hand_out = |matcher: &QueueMatcher<'_>| {
        matcher.unmatched().into_iter().for_each(|event| visit(MatchOutcome::Unmatched(event)));
        for (&WholeCollective { group, ref members, earliest, latest, .. }, id) in matcher.whole().zip(&mut ids) {
            let (op, earliest, latest) = (members[0].op(timeline), &members[earliest], &members[latest]);
            let count = counts.entry((op.name, group)).or_default();
            *count += 1;
            visit(MatchOutcome::Matched(&Collective { id, group, op, index: *count - 1, members, earliest, latest }));
        }
    };
    while batches.advance(|| hand_out(&matcher))? {
        matcher.add(&batches);
    }
    matcher.finish();
    hand_out(&matcher);
    Ok(batches.into_times())
}
