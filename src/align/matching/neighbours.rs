//! Chooses which series are compared, since comparing every two takes the square of a job's size.
//!
//! All ends of one kernel are sorted. A series' likely partners are those that lie next to its own ends in that order,
//! again and again and closely. That only proposes: the rules of matching decide.

use std::collections::BTreeMap;

use rayon::prelude::*;

use super::series::KernelSeries;
use super::thresholds::*;
use crate::sets::ascending;
use crate::stats::spread_over;
use crate::units::Nanos;

/// For each series, the positions of up to `most` others that it may pair with, ascending. Where its kernel has few
/// series, they are all.
pub fn of_each(series: &[&KernelSeries], most: usize) -> Vec<Vec<usize>> {
    let mut by_kernel: BTreeMap<_, Vec<usize>> = BTreeMap::new();
    (0..series.len()).for_each(|at| by_kernel.entry(series[at].op.metadata.kernel).or_default().push(at));
    let mut found = vec![Vec::new(); series.len()];
    for positions in by_kernel.into_values() {
        let alike = Vec::from_iter(positions.iter().map(|&at| series[at]));
        let all_for = |own: &&KernelSeries| (0..alike.len()).filter(|&at| own.may_pair_with(alike[at])).collect();
        let chosen = if alike.len() <= MAX_SERIES_ALL_COMPARED {
            alike.iter().map(all_for).collect()
        } else {
            nearest(&alike, most)
        };
        for (&own, others) in positions.iter().zip(chosen) {
            found[own] = others.into_iter().map(|other: usize| positions[other]).collect();
        }
    }
    found
}

/// Every two likely partners for which `compare` has an answer, in order and the earlier first, with that answer.
pub fn compared<Id: Copy + Send + Sync, T: Send>(
    series: &[(Id, &KernelSeries)],
    compare: impl Fn(Id, Id) -> Option<T> + Sync,
) -> Vec<(Id, Id, T)> {
    let chosen = of_each(&Vec::from_iter(series.iter().map(|&(_, one)| one)), LIKELY_PARTNERS);
    let with_each = |(a, others): (usize, Vec<usize>)| others.into_iter().map(move |b| [a.min(b), a.max(b)]);
    let mut pairs = Vec::from_iter(chosen.into_iter().enumerate().flat_map(with_each));
    pairs.par_sort_unstable();
    pairs.dedup();
    let ids = pairs.into_par_iter().map(|pair| pair.map(|at| series[at].0));
    ids.filter_map(|[a, b]| Some((a, b, compare(a, b)?))).collect()
}

/// The members that stand for all of a set.
pub fn checked<Id: Copy>(members: &[Id]) -> impl Iterator<Item = Id> + Clone {
    spread_over(members.len(), MAX_CHECKED_MEMBERS).map(|at| members[at])
}

fn nearest(series: &[&KernelSeries], most: usize) -> Vec<Vec<usize>> {
    let mut ends = Vec::with_capacity(series.iter().map(|one| one.len()).sum());
    for (at, one) in series.iter().enumerate() {
        ends.extend(one.events.iter().map(|event| (event.span.end, at as u32)));
    }
    ends.par_sort_unstable();
    let of_one = |scores: &mut Vec<f32>, own: usize| {
        let mut seen = Vec::new();
        for end in spread_over(series[own].len(), NEIGHBOUR_SAMPLES).map(|at| series[own].end(at)) {
            let at = ends.partition_point(|&other| other < (end, own as u32));
            for &(time, other) in &ends[at.saturating_sub(NEIGHBOUR_REACH)..ends.len().min(at + NEIGHBOUR_REACH + 1)] {
                let score = &mut scores[other as usize];
                seen.extend((*score == 0.0).then_some(other as usize));
                *score += closeness(time - end);
            }
        }
        let mut scored = Vec::from_iter(seen.into_iter().map(|other| (std::mem::take(&mut scores[other]), other)));
        scored.retain(|&(_, other)| series[own].may_pair_with(series[other]));
        if scored.len() > most {
            scored.select_nth_unstable_by(most, |a, b| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1)));
        }
        ascending(scored.into_iter().take(most).map(|(_, other)| other))
    };
    (0..series.len()).into_par_iter().map_init(|| vec![0.0; series.len()], of_one).collect()
}

/// Above zero.
fn closeness(distance: Nanos) -> f32 {
    1.0 / (distance.abs() + MISFIT_BASE_SCATTER).0 as f32
}
