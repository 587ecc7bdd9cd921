//! Finds groups whose members do not end together, as across a slow network.
//!
//! All that is sure then is that members run at the same time. So do groups that merely keep pace, such as the
//! data-parallel groups of tensor-parallel peers. So parts are joined only where the rest of the job rules that out,
//! and are otherwise left as they are.

use std::collections::BTreeMap;
use std::mem::take;

use rayon::prelude::*;

use super::parts::{GroupParts, PartId, PartSet};
use super::thresholds::{MAX_END_DISTANCE_WITHIN_HOST, MIN_CONCLUSIVE_EVENTS, MIN_SERIES_EVENTS};
use crate::ids::{ClockId, TiVec, TrackId, par_enumerated, ti_vec};
use crate::sets::holds;
use crate::units::Nanos;

pub fn groups(parts: &GroupParts<'_>) -> Vec<PartSet> {
    of_all_ranks(parts).unwrap_or_else(|| within_hosts(parts))
}

/// A job's ranks must be connected somehow. If all its series could be of one group of all ranks, and nothing shows a
/// second kind of group, then that group is the connection. It has a set for each of its kernels and streams.
fn of_all_ranks(parts: &GroupParts<'_>) -> Option<Vec<PartSet>> {
    let world_size = parts.tracks.len();
    let mut is_used: TiVec<PartId, bool> = ti_vec![false; parts.series.len()];
    let mut sets = Vec::new();
    for seed in parts.series.keys().filter(|&part| parts.series[part].iter().any(|one| one.track == TrackId(0))) {
        let set = set_around(parts, seed, &is_used)?;
        if parts.tracks_of(&set).len() == world_size {
            set.iter().for_each(|&part| is_used[part] = true);
            sets.push(set);
        }
    }
    let is_left_out = |part: PartId| !is_used[part] && is_long(parts, part) && parts.series[part].len() < world_size;
    let has_other_groups =
        parts.series.keys().any(is_left_out) || parts.settled.iter().any(|tracks| tracks.len() < world_size);
    (!has_other_groups && !sets.is_empty() && are_parted_alike(parts, &sets)).then_some(sets)
}

fn is_long(parts: &GroupParts<'_>, part: PartId) -> bool {
    parts.first(part).len() >= MIN_SERIES_EVENTS
}

/// `seed` with the closest free parts, one for each track at most. `None` if two parts of one host, each of which ends
/// together, end too far apart to be one group.
fn set_around(parts: &GroupParts<'_>, seed: PartId, is_used: &TiVec<PartId, bool>) -> Option<PartSet> {
    let free = par_enumerated(&parts.series).filter(|&(part, _)| !is_used[part]);
    let mut near: Vec<(Nanos, PartId)> =
        free.filter_map(|(part, _)| Some((parts.distance(seed, part)?, part))).collect();
    near.sort_unstable();
    let ends_together = |part: PartId| parts.has_several_series(part) && is_long(parts, part);
    let mut is_covered: TiVec<TrackId, bool> = ti_vec![false; parts.tracks.len()];
    let mut set = Vec::new();
    for (distance, part) in [(Nanos::ZERO, seed)].into_iter().chain(near) {
        if parts.series[part].iter().any(|series| is_covered[series.track]) {
            continue;
        }
        let is_far = distance > MAX_END_DISTANCE_WITHIN_HOST;
        if is_far && ends_together(seed) && ends_together(part) && are_of_one_host(parts, seed, part) {
            return None;
        }
        parts.series[part].iter().for_each(|series| is_covered[series.track] = true);
        set.push(part);
    }
    Some(set)
}

/// Where files name no host, a device number that two ranks share shows two hosts.
fn are_of_one_host(parts: &GroupParts<'_>, a: PartId, b: PartId) -> bool {
    let tracks = |part: PartId| parts.series[part].iter().map(|series| &parts.tracks[series.track]);
    tracks(a).all(|a| tracks(b).all(|b| a.host == b.host && (a.host.is_some() || a.device != b.device)))
}

/// In one group the same members, those of a host, end together in every set. Those of a tensor-parallel group end
/// together where the rest do not.
fn are_parted_alike(parts: &GroupParts<'_>, sets: &[PartSet]) -> bool {
    let ending_together = |set: &PartSet| {
        Vec::from_iter(set.iter().map(|&part| parts.tracks_of(&[part])).filter(|tracks| tracks.len() > 1))
    };
    let conclusive = sets.iter().filter(|set| parts.first(set[0]).len() >= MIN_CONCLUSIVE_EVENTS && set.len() > 1);
    let partitions = Vec::from_iter(conclusive.map(ending_together));
    let agree = |a: &[Vec<TrackId>], b: &[Vec<TrackId>]| {
        (a.is_empty() && b.is_empty()) || a.iter().any(|a| b.iter().any(|b| holds(a, b) || holds(b, a)))
    };
    partitions.iter().all(|a| partitions.iter().all(|b| agree(a, b)))
}

/// Joins the parts of one host whose ends are merely a little apart.
fn within_hosts(parts: &GroupParts<'_>) -> Vec<PartSet> {
    let mut by_clock: BTreeMap<ClockId, Vec<PartId>> = BTreeMap::new();
    for part in parts.series.keys().filter(|&part| is_long(parts, part)) {
        by_clock.entry(parts.tracks[parts.first(part).track].clock_id).or_default().push(part);
    }
    let of_host = |(_, own): (_, Vec<PartId>)| parts.closest_pairs(own.into_iter(), |a, b| parts.distance(a, b));
    let mut pairs: Vec<_> = by_clock.into_par_iter().flat_map_iter(of_host).collect();
    pairs.sort_unstable();
    joined(parts, pairs.into_iter().take_while(|(distance, ..)| *distance <= MAX_END_DISTANCE_WITHIN_HOST))
}

/// Joins the parts that wait for each other. Members on one host end closer than the rest, and so may pass for a whole
/// group, whose waiting for the rest would then pass for transfer.
pub fn of_waiting_parts(parts: &GroupParts<'_>) -> Vec<PartSet> {
    let whole = parts.series.keys().filter(|&part| is_long(parts, part) && parts.has_several_series(part));
    let distance = |a: PartId, b: PartId| {
        let are_comparable = parts.domains[parts.first(a).track] == parts.domains[parts.first(b).track];
        (are_comparable && parts.wait_for_each_other(a, b)).then(|| parts.distance(a, b))?
    };
    joined(parts, parts.closest_pairs(whole, distance).into_iter())
}

/// The sets that `pairs` make, but for those with another group running between them.
fn joined(parts: &GroupParts<'_>, pairs: impl Iterator<Item = (Nanos, PartId, PartId)>) -> Vec<PartSet> {
    let mut sets: TiVec<PartId, PartSet> = parts.series.keys().map(|part| vec![part]).collect();
    let mut set_of: TiVec<PartId, PartId> = parts.series.keys().collect();
    let mut tracks: TiVec<PartId, Vec<TrackId>> = sets.iter().map(|set| parts.tracks_of(set)).collect();
    for (_, a, b) in pairs {
        let (a, b) = (set_of[a], set_of[b]);
        // Peers within a group also keep pace in their other groups, so two series alone prove nothing.
        if a == b || !sets[a].iter().chain(&sets[b]).any(|&part| parts.has_several_series(part)) {
            continue;
        }
        let union = parts.tracks_of(&[&sets[a][..], &sets[b][..]].concat());
        let touches = |group: &[TrackId], set: PartId| {
            let (fewer, more) =
                if group.len() < tracks[set].len() { (group, &tracks[set][..]) } else { (&tracks[set][..], group) };
            fewer.iter().any(|one| more.binary_search(one).is_ok())
        };
        let runs_between = |group: &Vec<TrackId>| touches(group, a) && touches(group, b) && !holds(group, &union);
        if union.is_sorted_by(|a, b| a < b) && !tracks.iter().chain(parts.settled).any(runs_between) {
            let moved = take(&mut sets[b]);
            moved.iter().for_each(|&part| set_of[part] = a);
            sets[a].extend(moved);
            (tracks[a], tracks[b]) = (union, Vec::new());
        }
    }
    sets.raw
}
