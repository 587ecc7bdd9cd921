//! Finds the offset between two clocks from series that share only some of their ends, so that order does not show it.
//!
//! Every two ends vote for their distance. The commonest is then followed outwards, since the clocks may drift.

use std::cmp::Reverse;
use std::ops::Range;

use super::series::KernelSeries;
use super::shared_ends::sharpest_peak;
use super::thresholds::*;
use crate::align::clocks::{ClockModel, OffsetSample};
use crate::stats::spread_over;
use crate::units::Nanos;

/// The model of `b`'s clock at which a share of the two series' ends coincide throughout, and how many do.
/// `wall_clocks` says that both clocks are about right.
pub fn on_offset(a: &KernelSeries, b: &KernelSeries, wall_clocks: bool) -> Option<(ClockModel, usize)> {
    let during = Some(a.during(b)).filter(|during| wall_clocks && !during.is_empty()).unwrap_or(0..a.len());
    let middle = during.start + during.len() / 2;
    let opposite = if wall_clocks { b.nearest(a.end(middle)) } else { b.len() / 2 };
    let votes_of = |at: usize| around(b, opposite, MAX_VOTE_SHIFT).map(move |other| b.end(other) - a.end(at));
    let offset = commonest(around(a, middle, VOTER_REACH).flat_map(votes_of).collect())?;
    let model = refit_outwards(a, b, middle, ClockModel { at: a.end(middle), offset, drift: 0.0 })?;
    let distances: Vec<Nanos> = a.distances(b, model, SHARED_END_SAMPLES).collect();
    let (_, hits) = sharpest_peak(&distances, MIN_EXTRA_HITS_AFTER_VOTE)?;
    Some((model, hits * a.len() / distances.len()))
}

fn around(series: &KernelSeries, position: usize, reach: usize) -> Range<usize> {
    position.saturating_sub(reach)..(position + reach).min(series.len())
}

/// Of offsets that have equally many votes, the smallest.
fn commonest(mut votes: Vec<Nanos>) -> Option<Nanos> {
    votes.sort_unstable();
    let support = |at: usize| votes[at..].partition_point(|&vote| vote - votes[at] <= VOTE_TOLERANCE);
    let first = (0..votes.len()).max_by_key(|&at| (support(at), Reverse(votes[at].abs())))?;
    Some(votes[first + support(first) / 2])
}

/// Drift would carry the ends apart, so the model is refitted to ever more of `a` around its `middle`.
fn refit_outwards(a: &KernelSeries, b: &KernelSeries, middle: usize, mut model: ClockModel) -> Option<ClockModel> {
    let mut reach = VOTER_REACH;
    loop {
        let range = around(a, middle, reach);
        let sampled = spread_over(range.len(), SHARED_END_SAMPLES).map(|at| range.start + at);
        let distances = sampled.map(|at| (a.end(at), a.distance(at, b, &model)));
        let near = distances.filter(|(_, distance)| distance.abs() <= END_TOLERANCE);
        let hits: Vec<OffsetSample> = near.map(|(at, distance)| (at, model.offset_at(at) + distance)).collect();
        if hits.len() < MIN_HITS_TO_REFIT {
            return None;
        }
        model = ClockModel::through(&hits, MIN_EVENTS_FOR_DRIFT);
        if range.len() == a.len() {
            return Some(model);
        }
        reach *= 2;
    }
}
