//! What matching left unsure.

use std::collections::BTreeMap;

use rayon::prelude::*;

use super::{Series, tight};
use crate::analysis::sets;
use crate::trace::{Event, Group, Timeline, Track, Warning};
use crate::units::Rank;

/// `timeline` has been given the channels of `matched`.
pub fn of(timeline: &Timeline, matched: &[Series]) -> Vec<Warning> {
    let inferred = timeline.groups.iter().any(|group| group.inferred).then_some(Warning::GroupsInferred);
    let nested = nested(timeline).map(|ranks| Warning::GroupsNested(ranks.to_vec()));
    let unplaced = timeline.tracks.par_iter().filter(|track| has_unplaced_series(timeline, track));
    let unplaced: Vec<Rank> = unplaced.map(|track| track.rank).collect();
    let undecided = if unplaced.is_empty() {
        let groups: Vec<Vec<usize>> = matched.iter().map(Series::sorted_tracks).collect();
        let islands = sets::islands(timeline.tracks.len(), &groups);
        (islands > 1).then_some(Warning::Disconnected { islands })
    } else {
        Some(Warning::GroupsUndecided(unplaced))
    };
    [inferred, nested, undecided].into_iter().flatten().collect()
}

/// The first inferred group that holds another.
fn nested(timeline: &Timeline) -> Option<&[Rank]> {
    let holds =
        |outer: &Group, inner: &Group| inner.ranks.len() < outer.ranks.len() && sets::holds(&outer.ranks, &inner.ranks);
    let mut inferred = timeline.groups.iter().filter(|group| group.inferred && group.ranks.len() > 2);
    inferred.find(|outer| timeline.groups.iter().any(|inner| holds(outer, inner))).map(|group| &group.ranks[..])
}

/// Whether, amid what was matched, a good part of some kernel's events on some stream was not.
fn has_unplaced_series(timeline: &Timeline, track: &Track) -> bool {
    let op = |event: &Event| &track.ops[event.op as usize];
    let events = track.events.loaded();
    let first = events.iter().position(|event| op(event).channel.is_some()).unwrap_or(0);
    let last = events.iter().rposition(|event| op(event).channel.is_some()).map_or(events.len(), |last| last + 1);
    let mut counts = vec![0usize; track.ops.len()];
    events[first..last].iter().for_each(|event| counts[event.op as usize] += 1);

    let mut series = BTreeMap::<(u32, u32), (usize, usize)>::new();
    for (op, count) in track.ops.iter().zip(counts).filter(|(op, _)| op.kind.is_communication()) {
        let listed = op.clues.communicator.and_then(|id| timeline.communicators[id as usize].ranks.as_ref());
        let is_alone =
            listed.is_some_and(|ranks| ranks.iter().filter(|&&rank| timeline.track_of(rank).is_some()).count() < 2);
        let (unmatched, all) = series.entry((op.stream, op.clues.kernel)).or_default();
        *unmatched += if op.channel.is_none() && !is_alone { count } else { 0 };
        *all += count;
    }
    // A member whose capture began late leaves a run of unmatched events, but not up to both ends.
    let third = (last - first) / 3;
    let is_unmatched = |event: &Event| op(event).kind.is_communication() && op(event).channel.is_none();
    timeline.tracks.len() > 1
        && series.values().any(|&(unmatched, all)| unmatched >= tight::FEWEST && 8 * unmatched >= all)
        && events[first + third..last - third].iter().any(is_unmatched)
}
