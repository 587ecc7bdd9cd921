//! Finds the ends that series share when only some of their events belong together: where one stream serves several
//! groups, sends are buffered, or events are missing.
//!
//! Take the distance from each end of one series to the nearest of another. True partners make a sharp peak at zero,
//! the hits. Groups that merely keep pace make a broad hill, with more near misses than hits.

use rayon::prelude::*;
use rustc_hash::FxHashSet;

use super::neighbours;
use super::series::{KernelSeries, SeriesId, SeriesTable};
use super::thresholds::*;
use crate::align::clocks::ClockModel;
use crate::ids::{TiVec, ti_vec};
use crate::stats::share;
use crate::units::Nanos;

/// Series that are taken to be one group's.
pub struct SeriesSet {
    pub members: Vec<SeriesId>,
    /// How far apart the ends of one of its collectives may be.
    pub tolerance: Nanos,
}

/// Which of a series' sampled events end with one of its partner's.
struct EndHits {
    partner: SeriesId,
    tolerance: Nanos,
    is_hit: Vec<bool>,
    count: usize,
}

/// What some series show of the group that a seed shares most of its ends with.
struct SharedEnds {
    set: SeriesSet,
    /// Whether it is known why the seed's other events do not end with these.
    are_misses_explained: bool,
}

/// Sets of series on one clock that share some of their events, each series in one set at most.
pub fn sets(all: &SeriesTable) -> Vec<SeriesSet> {
    let likely = neighbours::of_each(&Vec::from_iter(all), MAX_SERIES_ALL_COMPARED).into_par_iter().enumerate();
    let among_likely =
        likely.map(|(seed, others)| around_seed(all, seed.into(), others.into_par_iter().map(SeriesId::from)));
    let mut is_used: TiVec<SeriesId, bool> = ti_vec![false; all.len()];
    let mut sets = Vec::new();
    for shared in among_likely.flatten().collect::<Vec<_>>() {
        let (seed, count) = (shared.set.members[0], shared.set.members.len());
        // A group that takes up most of the likely partners may have more members, and hide another group.
        let shared = match is_used[seed] {
            true => None,
            false if 2 * count <= MAX_SERIES_ALL_COMPARED => Some(shared),
            false => around_seed(all, seed, (0..all.len()).into_par_iter().map(SeriesId::from)),
        };
        let is_free = |set: &SeriesSet| set.members.iter().all(|&member| !is_used[member]);
        if let Some(SharedEnds { set, .. }) = shared.filter(|one| one.are_misses_explained && is_free(&one.set)) {
            set.members.iter().for_each(|&member| is_used[member] = true);
            sets.push(set);
        }
    }
    sets
}

/// The seed with those `others` that end with it on one and the same part of its events.
fn around_seed(
    all: &SeriesTable,
    seed: SeriesId,
    others: impl ParallelIterator<Item = SeriesId>,
) -> Option<SharedEnds> {
    let possible = others.filter(|&other| all[seed].may_pair_with(&all[other]));
    let partners: Vec<EndHits> = possible.filter_map(|other| hits(&all[seed], &all[other], other)).collect();
    let best = partners.iter().max_by_key(|hits| hits.count)?;
    let (mut members, mut tolerance, mut has_other_group) = (vec![seed], Nanos::ZERO, false);
    let mut tracks = FxHashSet::default();
    for other in &partners {
        let common = best.is_hit.iter().zip(&other.is_hit).filter(|(a, b)| **a && **b).count();
        if share(common, best.count) >= MIN_SHARED_ENDS && tracks.insert(all[other.partner].track) {
            members.push(other.partner);
            tolerance = tolerance.max(other.tolerance);
        } else if share(common, other.count) <= MAX_SHARED_ENDS_IF_OTHER_GROUP {
            has_other_group = true;
        } else {
            // Partners that hit at random are one group with uneven ends.
            return None;
        }
    }
    let are_misses_explained = has_other_group
        || all[seed].is_point_to_point()
        || share(best.count, best.is_hit.len()) >= MIN_HIT_SHARE_IF_ONE_GROUP;
    Some(SharedEnds {
        set: SeriesSet { members, tolerance: tolerance.scaled(COINCIDENCE_MARGIN) },
        are_misses_explained,
    })
}

fn hits(own: &KernelSeries, other: &KernelSeries, partner: SeriesId) -> Option<EndHits> {
    own.distances(other, ClockModel::default(), SHARED_END_PROBE_SAMPLES).find(|&one| one <= END_TOLERANCE)?;
    let distances: Vec<Nanos> = own.distances(other, ClockModel::default(), SHARED_END_SAMPLES).collect();
    let extra_hits = MIN_SERIES_EVENTS + (distances.len() / SAMPLES_PER_EXTRA_HIT).min(MAX_EXTRA_HITS);
    let (tolerance, count) = sharpest_peak(&distances, extra_hits)?;
    Some(EndHits { partner, tolerance, count, is_hit: distances.iter().map(|&one| one <= tolerance).collect() })
}

/// The least tolerance at which hits stand out from near misses, with `extra_hits` to spare, and how many there are.
pub fn sharpest_peak(distances: &[Nanos], extra_hits: usize) -> Option<(Nanos, usize)> {
    let within = |tolerance: Nanos| distances.iter().filter(|&&distance| distance <= tolerance).count();
    COINCIDENCE_TOLERANCES.into_iter().map(|tolerance| (tolerance, within(tolerance))).find(|&(tolerance, hits)| {
        let near_misses = within(tolerance.scaled(NEAR_MISS_IN_TOLERANCES)) - hits;
        hits >= MIN_HITS_PER_NEAR_MISS * near_misses + extra_hits
            && hits as f64 >= MIN_HIT_SHARE * distances.len() as f64
    })
}
