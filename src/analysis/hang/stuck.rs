//! Finds a hang in a profile: operations that outlast several steps, and after which the job never goes on.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use rayon::prelude::*;

use super::chain::along_the_chain;
use super::thresholds::*;
use crate::analysis::evidence::{Culprit, Hang, HangWait, HungOperation, StuckEvent};
use crate::ids::{QueueId, TiVec, TrackId};
use crate::stats::median;
use crate::trace::{Event, Op, Timeline, Track};
use crate::units::{Nanos, OpKind, Rank, Span};

/// A track with all its events at hand.
struct WholeTrack<'a> {
    track: &'a Track,
    events: Cow<'a, [Event]>,
}

/// An operation that a rank never got past.
struct Stuck<'a> {
    on: &'a WholeTrack<'a>,
    /// Its place among that track's events.
    place: usize,
    event: Event,
    op: &'a Op,
    span: Span,
    /// Ascending, where they are known.
    members: Option<Vec<Rank>>,
}

/// `step` is the usual length of one, where the job has steps. A hang lies at the end, so `window` can leave it out.
pub fn find(timeline: &Timeline, step: Option<Nanos>, window: Span) -> Result<Option<Hang>> {
    let tracks = timeline.tracks.iter().map(|track| Ok(WholeTrack { track, events: track.events.all()? }));
    let tracks: TiVec<TrackId, _> = tracks.collect::<Result<_>>()?;
    let step = step.or_else(|| median(tracks.iter().filter_map(WholeTrack::longest_between_collectives)));
    Ok(step.and_then(|step| find_among(timeline, &tracks, step, window)))
}

fn find_among(timeline: &Timeline, tracks: &TiVec<TrackId, WholeTrack>, step: Nanos, window: Span) -> Option<Hang> {
    let mut stuck: Vec<Stuck> = tracks.raw.par_iter().flat_map_iter(|one| one.stuck(timeline, step)).collect();
    let stuck_ranks = BTreeSet::from_iter(stuck.iter().map(|one| one.on.track.rank));
    stuck.retain(|one| one.op.queue.is_none() || one.is_far_longer_than_before());
    drop_those_that_a_member_passed(timeline, &mut stuck);
    let since = stuck.iter().map(|one| one.span.start).min().filter(|&since| since <= window.end)?;
    // A rank that only waits in something unmatched may be waiting for a file or a lock.
    stuck.retain(|one| one.op.kind.is_communication() || !timeline.capabilities.records_compute());
    let quiet_ns = stuck.iter().map(|one| one.span.length()).min()?;

    let waits = waits(timeline, &stuck, &stuck_ranks);
    let awaited = BTreeSet::from_iter(waits.iter().flat_map(|wait| wait.waiting_for.iter().copied()));
    let awaited = awaited.difference(&stuck_ranks).filter_map(|&rank| Some(&tracks[timeline.tracks.of_rank(rank)?]));
    // A record that ended before the others got stuck does not show what its rank did then.
    let (culprits, silent): (Vec<_>, Vec<_>) =
        awaited.partition(|one| one.end(timeline) + step.scaled(MIN_STUCK_STEPS) >= since);
    let culprits = Vec::from_iter(culprits.into_iter().map(WholeTrack::as_culprit));
    let everyone = (0..timeline.job.world_size.unwrap_or(0)).map(Rank);
    let waits = along_the_chain(waits, &culprits);
    Some(Hang {
        quiet_ns,
        stuck: events_of(timeline, &stuck, &waits),
        waits,
        culprits,
        silent: silent.iter().map(|one| one.track.rank).collect(),
        unseen: everyone.filter(|&rank| timeline.tracks.of_rank(rank).is_none()).collect(),
        ..Hang::default()
    })
}

impl WholeTrack<'_> {
    /// Up to the start of each, so that the last one's own length is left out.
    fn longest_between_collectives(&self) -> Option<Nanos> {
        let matched = self.events.iter().filter(|event| self.track.ops[event.op].queue.is_some());
        matched.clone().zip(matched.skip(1)).map(|(from, to)| to.span.start - from.span.start).max()
    }

    fn end(&self, timeline: &Timeline) -> Nanos {
        let last = self.events.iter().map(|event| event.span.end).chain(self.track.steps.last().map(|step| step.ends));
        self.track.clock.aligned(last.max().unwrap_or_default()) - timeline.origin
    }

    /// Looks back from the end of the record, as far as a step's worth of work or the last collective that it got
    /// through.
    fn stuck(&self, timeline: &Timeline, step: Nanos) -> Vec<Stuck<'_>> {
        let shortest = step.scaled(MIN_STUCK_STEPS).max(MIN_STUCK_TIME);
        let (mut found, mut worked, mut went_on_at) = (Vec::new(), Nanos::ZERO, Nanos::MIN);
        for (place, &event) in self.events.iter().enumerate().rev() {
            let op = &self.track.ops[event.op];
            if op.kind == OpKind::Compute {
                worked += event.span.length();
            }
            if op.queue.is_some() || worked > step {
                went_on_at = went_on_at.max(event.span.start);
            }
            if op.kind != OpKind::Compute && event.span.length() >= shortest && event.span.end > went_on_at {
                let (span, members) = (timeline.aligned(self.track, event.span), members(timeline, self.track, op));
                found.push(Stuck { on: self, place, event, op, span, members });
            }
        }
        // Ranks that are done wait in MPI_Finalize for one that still writes its results.
        found.retain(|one| !timeline.names.get(one.op.name).contains("Finalize"));
        found
    }

    fn as_culprit(&self) -> Culprit {
        Culprit::absent(self.track.rank, self.track.host.clone(), Some(self.phase(Nanos::MAX)))
    }

    /// At a time on its own clock.
    fn phase(&self, at: Nanos) -> String {
        let last_event = self.events.last().map_or(at, |event| event.span.start.min(at));
        match self.track.steps.iter().rfind(|step| step.begins <= last_event) {
            Some(step) if last_event <= step.ends => format!("step {}", step.number),
            Some(step) => format!("the time after step {}", step.number),
            None => "the capture".to_owned(),
        }
    }
}

impl Stuck<'_> {
    fn is_far_longer_than_before(&self) -> bool {
        let before = self.on.events[..self.place].iter().filter(|event| event.op == self.event.op);
        let least = |usual: Nanos| usual.scaled(MIN_MATCHED_STUCK_FACTOR).max(MIN_MATCHED_STUCK_TIME);
        median(before.map(|event| event.span.length())).is_some_and(|usual| self.event.span.length() >= least(usual))
    }

    fn operation(&self, timeline: &Timeline) -> Option<HungOperation> {
        let (track, members) = (self.on.track, self.members.clone()?);
        let begun = track.steps.iter().map(|step| step.begins).rfind(|&begins| begins <= self.event.span.start);
        let before = self.on.events[..self.place].iter().rev().take_while(|event| Some(event.span.start) >= begun);
        let call = |op: &Op| (op.metadata.kernel, op.metadata.communicator);
        let index = before.filter(|event| call(&track.ops[event.op]) == call(self.op)).count() as u64;
        let label = timeline.groups.iter().find(|group| group.ranks == members).and_then(|group| group.label.clone());
        let unlabelled = if Some(members.len() as u32) == timeline.job.world_size { "world" } else { "unnamed" };
        Some(HungOperation { op: self.op.kind, index, group: label.unwrap_or_else(|| unlabelled.to_owned()), members })
    }
}

/// If one member of a collective was through quickly, the others merely waited long for it.
fn drop_those_that_a_member_passed(timeline: &Timeline, stuck: &mut Vec<Stuck>) {
    let collective = |one: &Stuck| Some((one.op.queue?, one.event.sequence));
    let mut counts = BTreeMap::new();
    stuck.iter().filter_map(collective).for_each(|key| *counts.entry(key).or_insert(0) += 1);
    let size = |queue| ranks_of(timeline, queue).iter().filter_map(|&rank| timeline.tracks.of_rank(rank)).count();
    stuck.retain(|one| collective(one).is_none_or(|key| counts[&key] == size(key.0)));
}

fn ranks_of(timeline: &Timeline, queue: QueueId) -> &Vec<Rank> {
    &timeline.groups[timeline.group_of(queue)].ranks
}

/// Those of its group, of its communicator, or of the one group that its kernel has on its stream.
fn members(timeline: &Timeline, track: &Track, op: &Op) -> Option<Vec<Rank>> {
    let ranks_of = |queue| ranks_of(timeline, queue);
    let alike = track.ops.iter().filter(|other| match op.metadata.communicator {
        Some(_) => (other.metadata.communicator, other.metadata.peer) == (op.metadata.communicator, op.metadata.peer),
        None => (other.stream, other.metadata.kernel) == (op.stream, op.metadata.kernel),
    });
    let alike = BTreeSet::from_iter(alike.filter_map(|other| other.queue.map(ranks_of)));
    let listed = op.metadata.communicator.and_then(|id| timeline.communicators[id].ranks.as_ref());
    let only = alike.first().copied().filter(|_| alike.len() == 1);
    op.queue.map(ranks_of).or(only).or(listed.filter(|ranks| !op.kind.is_point_to_point() || ranks.len() == 2)).cloned()
}

/// Each rank's first in each wait, since that is the one whose number the wait has.
fn events_of(timeline: &Timeline, stuck: &[Stuck], waits: &[HangWait]) -> Vec<StuckEvent> {
    let members = waits.iter().map(|wait| wait.operation.as_ref().map(|operation| &operation.members));
    let (places, mut first) = (BTreeMap::from_iter(members.zip(0..)), BTreeMap::new());
    // A track's are listed from its end, so the first is put in last.
    for one in stuck {
        let key = timeline.tracks.of_rank(one.on.track.rank).zip(places.get(&one.members.as_ref()).copied());
        first.extend(key.map(|key| (key, one.span)));
    }
    first.into_iter().map(|((track, wait), span)| StuckEvent { track, span, wait }).collect()
}

/// One for each set of members that some rank is stuck with.
fn waits(timeline: &Timeline, stuck: &[Stuck], stuck_ranks: &BTreeSet<Rank>) -> Vec<HangWait> {
    let mut by_members: BTreeMap<&Option<Vec<Rank>>, Vec<&Stuck>> = BTreeMap::new();
    stuck.iter().for_each(|one| by_members.entry(&one.members).or_default().push(one));
    let free: Vec<Rank> =
        timeline.tracks.iter().map(|track| track.rank).filter(|rank| !stuck_ranks.contains(rank)).collect();
    let mut waits = Vec::new();
    for (members, inside) in by_members {
        let ranks = BTreeSet::from_iter(inside.iter().map(|one| one.on.track.rank));
        let first =
            inside.iter().min_by_key(|one| (one.on.track.rank, one.place)).expect("an entry is made for an operation");
        // Without its members, only a rank that alone is not stuck is surely the one that it lacks.
        let waiting_for = match members {
            Some(members) => members.iter().copied().filter(|rank| !ranks.contains(rank)).collect(),
            None if free.len() == 1 && !timeline.completeness.lacks_ranks() => free.clone(),
            None => continue,
        };
        let (phase, operation) = (first.on.phase(first.event.span.start), first.operation(timeline));
        waits.push(HangWait { ranks: ranks.into_iter().collect(), phase, operation, waiting_for });
    }
    waits
}
