//! Finds groups by their ends: the members of a collective start at different times, but end together.
//!
//! Series are one group if they end together. A stream may serve several groups, so what a group leaves of
//! a series is tried again.

use std::mem::take;

use rayon::prelude::*;

use super::candidate::{CandidateGroup, MatchRule};
use super::clusters;
use super::series::{KernelSeries, SeriesId, SeriesTable};
use super::shared_ends::{self, SeriesSet};
use super::thresholds::*;
use crate::align::matched::Claimed;
use crate::ids::{NameId, TiVec, TrackId};

/// Groups of the `open` series, and those that are in none.
pub fn groups(mut open: SeriesTable, claimed: &mut Claimed) -> (Vec<CandidateGroup>, SeriesTable) {
    let mut found = Vec::new();
    // The first so many of `open` are whole. The rest are what groups have left over.
    let mut whole = open.len();
    for _ in 0..MAX_GROUPS_PER_STREAM {
        let sets = new_sets(&open, SeriesId::from(whole), &found);
        if sets.is_empty() {
            break;
        }
        whole -= sets.iter().flat_map(|set| &set.members).filter(|&&member| usize::from(member) < whole).count();
        for group in take_groups(&mut open, sets) {
            group.set_claimed(claimed, true);
            let longer = group.members.iter().filter(|series| series.len() >= group.len() + MIN_SERIES_EVENTS);
            open.extend(longer.filter_map(|series| series.keeping(|event| !claimed[series.track][event.id])));
            found.push(group);
        }
    }
    open.truncate(whole);
    (found, open)
}

/// Sets that share all their ends or, failing any, some.
fn new_sets(open: &SeriesTable, first_left_over: SeriesId, found: &[CandidateGroup]) -> Vec<SeriesSet> {
    let kernel_and_tracks = |group: &CandidateGroup| (group.members[0].op.metadata.kernel, group.tracks());
    let known: Vec<(NameId, Vec<TrackId>)> = found.iter().map(kernel_and_tracks).collect();
    // A few members of a known group often end closer than the rest. That makes them no group.
    let is_new = |SeriesSet { members, .. }: &SeriesSet| {
        members.iter().all(|&member| member < first_left_over)
            || !known.iter().any(|group| is_within(open, members, group))
    };
    let sets: Vec<SeriesSet> = clusters::of(open).into_iter().filter(is_new).collect();
    if sets.is_empty() { shared_ends::sets(open).into_iter().filter(is_new).collect() } else { sets }
}

fn is_within(open: &SeriesTable, members: &[SeriesId], (kernel, tracks): &(NameId, Vec<TrackId>)) -> bool {
    *kernel == open[members[0]].op.metadata.kernel
        && members.iter().all(|&member| tracks.binary_search(&open[member].track).is_ok())
}

/// Moves the members of each set from `open` to a group.
fn take_groups(open: &mut SeriesTable, sets: Vec<SeriesSet>) -> Vec<CandidateGroup> {
    let mut slots: TiVec<SeriesId, Option<KernelSeries>> = take(open).into_iter().map(Some).collect();
    let mut members = |set: &SeriesSet| Vec::from_iter(set.members.iter().filter_map(|&member| slots[member].take()));
    let taken: Vec<_> = sets.iter().map(|set| (members(set), MatchRule::EndTime(set.tolerance))).collect();
    open.extend(slots.into_iter().flatten());
    taken.into_par_iter().map(|(members, rule)| CandidateGroup::by_rule(members, rule)).collect()
}
