//! One step of a job, whole: its collectives, where each rank waited for them, and what mending the findings would change.
//!
//! It is a step that really ran. An average of steps would lose the pauses and uneven work that move from rank to rank.

use std::cmp::Reverse;

use anyhow::{Context, Result};
use rustc_hash::FxHashMap;

use super::Findings;
use super::steps::{self, Step};
use super::sweep::{Collective, MIN_IDLE_GAP, MatchOutcome, MemberEvent, Position, each_member_event, each_outcome};
use super::what_if::{TransferChange, TransferKind, WhatIf};
use crate::ids::{GroupId, QueueId, TiVec, TrackId, try_par_map};
use crate::sets::ascending;
use crate::stats::both_medians;
use crate::trace::{Op, Timeline};
use crate::units::{Nanos, OpKind, Span};

/// Times are on the axis that all tracks share.
pub struct TypicalStep<'a> {
    /// `None` for the whole record, where it has no whole step.
    pub number: Option<u64>,
    pub duration: Nanos,
    /// Of all whole steps.
    pub durations: Vec<Nanos>,
    /// How many of them have more or fewer collectives.
    pub unlike_steps: usize,
    pub ranks: TiVec<TrackId, RankStep>,
    /// In order of last start.
    pub collectives: Vec<StepCollective<'a>>,
    /// The time that ranks stood still for communication that was not matched.
    pub unmatched_wait: Nanos,
}

pub struct RankStep {
    pub period: Span,
    /// When it stood still for a collective of the step before or after, or for others outside any.
    pub other_waits: Vec<Span>,
    /// Waits that the profile marks, without saying for what.
    pub marked_waits: Vec<Span>,
    /// At some times in and around `period`, ascending: how much of its own work so far mending would save.
    pub saved: Vec<(Nanos, Nanos)>,
}

pub struct StepCollective<'a> {
    pub group: GroupId,
    pub last_start: Nanos,
    pub last_track: TrackId,
    /// In order of track.
    pub members: Vec<StepMember<'a>>,
}

pub struct StepMember<'a> {
    pub track: TrackId,
    pub op: &'a Op,
    pub span: Span,
    /// From when the rank stood still until it ended, if it did.
    pub awaited_from: Option<Nanos>,
    /// When the compute that ran as it ended was over.
    pub hidden_until: Nanos,
    /// Whether it had to wait its turn on a stream, so that it may have been ready long before it started.
    pub was_queued: bool,
    pub mending: Option<&'a TransferChange>,
}

/// A rank's part in the n-th collective of a queue in a step.
type PlaceInStep = (TrackId, Option<QueueId>, u32);

/// What one pass over the record tells of its steps.
#[derive(Default)]
struct StepSurvey {
    /// By step: how many collectives it has, and when the last of them ends.
    collectives: FxHashMap<u64, (usize, Nanos)>,
    /// In how many more steps the rank stood still for it than did not.
    awaited: FxHashMap<PlaceInStep, i64>,
}

/// Counts each queue's collectives in the latest step.
#[derive(Default)]
struct PlaceCounter(FxHashMap<Option<QueueId>, (Option<u64>, u32)>);

impl PlaceCounter {
    fn places(
        &mut self,
        timeline: &Timeline,
        collective: &Collective<'_>,
    ) -> impl Fn(&MemberEvent) -> PlaceInStep + use<> {
        let (queue, step) = (collective.op.queue, collective.step(timeline));
        let latest = self.0.entry(queue).or_default();
        *latest = (step, if latest.0 == step { latest.1 + 1 } else { 1 });
        let count = latest.1;
        move |member| (member.track, queue, count)
    }
}

impl StepSurvey {
    fn of(timeline: &Timeline) -> Result<Self> {
        let (mut survey, mut counter) = (Self::default(), PlaceCounter::default());
        each_outcome(timeline, None, |outcome| {
            let MatchOutcome::Matched(collective) = outcome else { return };
            let place_of = counter.places(timeline, collective);
            let Some(step) = collective.step(timeline) else { return };
            let (count, end) = survey.collectives.entry(step).or_insert((0, Nanos::MIN));
            *count += 1;
            for member in collective.members {
                *end = member.span.end.max(*end);
                *survey.awaited.entry(place_of(member)).or_default() += member.blocked_at.map_or(-1, |_| 1);
            }
        })?;
        Ok(survey)
    }

    fn count(&self, step: &Step) -> usize {
        self.collectives.get(&step.number).map_or(0, |&(count, _)| count)
    }

    /// Ranks begin a step apart, and a replay begins on all at once. So a step is taken from the moment at which the
    /// step before has no more communication under way, to the same moment of its own.
    fn between_communication(&self, step: &Step) -> Option<Span> {
        let end = |number| self.collectives.get(&number).map(|&(_, end)| end);
        Some(Span { start: end(step.number.checked_sub(1)?)?, end: end(step.number)? })
    }

    /// Of the steps with the usual number of collectives, the one whose length is nearest to the median.
    fn choose(&self, timeline: &Timeline, whole: &[Step]) -> Option<(Step, Option<Span>)> {
        let counts = ascending(whole.iter().map(|step| self.count(step)).filter(|&count| count > 0));
        let usual = counts.chunk_by(|a, b| a == b).max_by_key(|alike| alike.len())?[0];
        let alike = whole.iter().filter(|step| self.count(step) == usual);
        let (lower, higher) = both_medians(alike.clone().map(|step| step.duration))?;
        let is_seen =
            |step: &Step| timeline.tracks.iter().all(|one| timeline.is_evidence(one, step.extent, Span::ALWAYS));
        let cut = |step: &Step| self.between_communication(step).filter(|_| !timeline.capabilities.boundary_events);
        alike.map(|step| (*step, cut(step))).min_by_key(|(step, cut)| {
            let length = cut.map_or(step.duration, Span::length);
            (Reverse((is_seen(step), cut.is_some())), (length + length - lower - higher).abs())
        })
    }

    /// Communication beside compute now and then ends in a gap between kernels, which is no wait.
    fn awaited_from(&self, member: &MemberEvent, place: PlaceInStep) -> Option<Nanos> {
        let is_usual = self.awaited.get(&place).is_none_or(|&majority| majority >= 0);
        member.blocked_at.filter(|_| is_usual || member.held.length() >= MIN_IDLE_GAP).map(|_| member.held.start)
    }
}

impl<'a> TypicalStep<'a> {
    pub fn of(timeline: &'a Timeline, findings: &'a Findings) -> Result<Self> {
        let survey = StepSurvey::of(timeline)?;
        let whole = Vec::from_iter(findings.steps.all.iter().copied().filter(|step| step.is_whole));
        let chosen = survey.choose(timeline, &whole);
        let number = chosen.map(|(step, _)| step.number);
        let mendings = Vec::from_iter(findings.standing().map(|finding| &finding.what_if));
        let ranks = try_par_map(&timeline.tracks, |track, _| {
            let period = chosen.and_then(|(_, cut)| cut).map_or_else(|| own_period(timeline, track, number), Ok)?;
            let gaps = findings.unrecorded_waits.get(&track).into_iter().flatten().copied();
            let other_waits = gaps.filter(|&gap| period.overlaps(gap)).collect();
            RankStep::of(timeline, track, period, &mendings).map(|rank| RankStep { other_waits, ..rank })
        })?;
        let unlike =
            chosen.iter().flat_map(|(own, _)| whole.iter().filter(|step| survey.count(step) != survey.count(own)));
        let longest = ranks.iter().map(|rank| rank.period.length()).max().unwrap_or_default();
        let mut step = Self {
            number,
            duration: chosen.map_or(longest, |(step, cut)| cut.map_or(step.duration, Span::length)),
            durations: whole.iter().map(|step| step.duration).filter(|_| number.is_some()).collect(),
            unlike_steps: unlike.count(),
            ranks,
            collectives: Vec::new(),
            unmatched_wait: Nanos::ZERO,
        };
        let mut counter = PlaceCounter::default();
        each_outcome(timeline, None, |outcome| match outcome {
            MatchOutcome::Matched(collective) => {
                let place_of = counter.places(timeline, collective);
                step.add(timeline, collective, &mendings, |member| survey.awaited_from(member, place_of(member)));
            }
            MatchOutcome::Unmatched(member) => {
                let within = step.ranks[member.track].period.nearest_to(member.held);
                step.unmatched_wait += within.length();
            }
        })?;
        step.collectives.sort_by_key(|collective| collective.last_start);
        Ok(step)
    }

    fn add(
        &mut self,
        timeline: &'a Timeline,
        collective: &Collective<'_>,
        mendings: &[&'a WhatIf],
        awaited_from: impl Fn(&MemberEvent) -> Option<Nanos>,
    ) {
        if self.number.is_some() && collective.step(timeline) != self.number {
            for member in collective.members {
                let (rank, wait) = (&mut self.ranks[member.track], Span { end: member.span.end, ..member.held });
                rank.other_waits.extend((rank.period.overlaps(wait) && awaited_from(member).is_some()).then_some(wait));
            }
            return;
        }
        let members = collective.members.iter().map(|member| {
            let (track, op) = (member.track, member.op(timeline));
            let kind = TransferKind::of(timeline, collective.group, track, op);
            let mending = mendings.iter().find_map(|what_if| what_if.transfers.get(&kind));
            let was_queued = member.queued_behind.is_some();
            // Of a request whose partner was there before the rank came to wait, only that wait is transfer.
            let unseen = member.held.start.min(member.span.end).since(collective.latest.span.start);
            let unseen = if timeline.capabilities.ends_at_waits { unseen } else { Nanos::ZERO };
            StepMember {
                track,
                op,
                span: Span { end: member.span.end - unseen, ..member.span },
                awaited_from: awaited_from(member).filter(|_| unseen == Nanos::ZERO),
                hidden_until: member.held.end,
                was_queued,
                mending,
            }
        });
        let MemberEvent { span, track: last_track, .. } = *collective.latest;
        let members = members.collect();
        self.collectives.push(StepCollective { group: collective.group, last_start: span.start, last_track, members });
    }
}

/// A track's own part of a step, or its whole record.
fn own_period(timeline: &Timeline, id: TrackId, number: Option<u64>) -> Result<Span> {
    let track = &timeline.tracks[id];
    if let Some((_, period)) = steps::periods(timeline, track).find(|(mark, _)| Some(mark.number) == number) {
        return Ok(period);
    }
    let (mut boundaries, mut period) = (0, None::<Span>);
    track.events.for_each(|event| {
        if track.ops[event.op].kind == OpKind::Boundary {
            boundaries += 1;
        } else if number.is_none_or(|number| number == boundaries) {
            period = Some(period.unwrap_or(event.span).union(event.span));
        }
    })?;
    let period = period.with_context(|| format!("{} has no events to replay", track.file.display()))?;
    Ok(timeline.aligned(track, period))
}

impl RankStep {
    fn of(timeline: &Timeline, id: TrackId, period: Span, mendings: &[&WhatIf]) -> Result<Self> {
        let (track, mut marked_waits) = (&timeline.tracks[id], Vec::new());
        if track.ops.iter().any(|op| op.kind == OpKind::Wait) {
            track.events.for_each(|event| {
                let span = timeline.aligned(track, event.span);
                marked_waits
                    .extend((track.ops[event.op].kind == OpKind::Wait && period.overlaps(span)).then_some(span));
            })?;
        }
        Ok(Self { period, other_waits: Vec::new(), marked_waits, saved: saved_around(timeline, id, period, mendings)? })
    }
}

fn saved_around(timeline: &Timeline, id: TrackId, period: Span, mendings: &[&WhatIf]) -> Result<Vec<(Nanos, Nanos)>> {
    let own = mendings.iter().flat_map(|what_if| &what_if.work).filter(|(track, _)| *track == id);
    let mut changes = Vec::from_iter(own.map(|(_, change)| (change, 0)));
    if changes.is_empty() {
        return Ok(Vec::new());
    }
    let (mut within, mut before, mut after) = (Vec::new(), None, None::<(Nanos, Nanos)>);
    let mut add = |time: Nanos, position: Position| {
        let known = (time, changes.iter_mut().map(|(change, place)| change.saved_by(position, place)).sum());
        if time < period.start {
            before = before.max(Some(known));
        } else if time > period.end {
            after = Some(after.unwrap_or(known).min(known));
        } else {
            within.push(known);
        }
    };
    let begin = steps::beginning(timeline, &timeline.tracks[id])?.unwrap_or(period.start);
    add(begin, Position::first(begin));
    each_member_event(timeline, id, |event| {
        add(event.span.start, event.began_at);
        event
            .blocked_at
            .into_iter()
            .for_each(|at| [event.held.start, event.span.end].into_iter().for_each(|time| add(time, at)));
    })?;
    within.extend(before.into_iter().chain(after));
    within.sort_unstable();
    Ok(within)
}
