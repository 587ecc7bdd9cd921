//! Makes groups of the series that are still in none, by mutual nearest neighbours.
//!
//! Two ranks are peers if they already share a smaller group than the whole job, as in tensor parallelism. Peers keep
//! pace, so a series runs at the same time as its partner's peers too, but it ends nearest to the partner itself.

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::domains;
use super::neighbours::checked;
use super::parts::{GroupParts, PartId, PartSet};
use super::thresholds::*;
use crate::ids::{TiVec, TrackId, ti_vec};
use crate::sets::{ascending, holds};
use crate::units::Nanos;

/// Which of some groups each track is in, by their positions.
struct GroupsByTrack(TiVec<TrackId, Vec<usize>>);

impl GroupsByTrack {
    fn new(track_count: usize, groups: &[Vec<TrackId>]) -> Self {
        let mut of: TiVec<TrackId, Vec<usize>> = ti_vec![Vec::new(); track_count];
        for (group, members) in groups.iter().enumerate().filter(|(_, members)| members.len() > 1) {
            members.iter().for_each(|&track| of[track].push(group));
        }
        Self(of)
    }

    fn shared(&self, a: TrackId, b: TrackId) -> impl Iterator<Item = usize> {
        self.0[a].iter().copied().filter(move |group| self.0[b].contains(group))
    }
}

pub fn groups(parts: &GroupParts<'_>) -> Vec<PartSet> {
    let is_wanted =
        |&part: &PartId| !parts.has_several_series(part) && parts.first(part).len() >= MIN_CONCLUSIVE_EVENTS;
    let ungrouped: Vec<PartId> = parts.series.keys().filter(is_wanted).collect();
    let mut found = mutual_choices(parts, &ungrouped);
    let [collectives_are_whole, sends_are_whole] =
        [false, true].map(|sends| are_whole(parts, &ungrouped, &found, sends));
    found.retain(|set| collectives_are_whole && (sends_are_whole || !parts.first(set[0]).is_point_to_point()));
    found
}

/// The sets in which every member chooses all the others, and no more.
fn mutual_choices(parts: &GroupParts<'_>, ungrouped: &[PartId]) -> Vec<PartSet> {
    let known = parts.series.keys().map(|part| parts.tracks_of(&[part])).chain(parts.settled.iter().cloned());
    let smaller: Vec<Vec<TrackId>> = known.filter(|tracks| tracks.len() < parts.tracks.len()).collect();
    let peers = GroupsByTrack::new(parts.tracks.len(), &smaller);
    let are_peers = |a: TrackId, b: TrackId| a == b || peers.shared(a, b).next().is_some();
    let are_comparable = |a: TrackId, b: TrackId| parts.domains[a] == parts.domains[b] && !are_peers(a, b);
    let are_rivals = |a: PartId, b: PartId| are_peers(parts.first(a).track, parts.first(b).track);
    let set_of = |own: PartId| {
        let others =
            ungrouped.par_iter().filter(|&&other| are_comparable(parts.first(own).track, parts.first(other).track));
        let mut near: Vec<_> =
            others.filter_map(|&other| Some((parts.distance(own.min(other), own.max(other))?, other))).collect();
        near.sort_unstable();
        let chosen = choice(&near, parts.first(own).len(), are_rivals).filter(|chosen| !chosen.is_empty())?;
        Some(ascending(chosen.into_iter().chain([own])))
    };
    // One series without a set spoils all those of sends, or all those of collectives.
    let (mut found, mut is_placed, mut is_spoilt) = (Vec::new(), ti_vec![false; parts.series.len()], [false; 2]);
    for &part in ungrouped {
        let is_spoilt = &mut is_spoilt[usize::from(parts.first(part).is_point_to_point())];
        if *is_spoilt || is_placed[part] {
            continue;
        }
        let is_mutual = |set: &PartSet| checked(set).all(|other| other == part || set_of(other).as_ref() == Some(set));
        match set_of(part).filter(|set| set.iter().all(|&other| !is_placed[other]) && is_mutual(set)) {
            Some(set) => {
                set.iter().for_each(|&member| is_placed[member] = true);
                found.push(set);
            }
            None => *is_spoilt = true,
        }
    }
    found
}

/// What a series of `length` events chooses from `near`, which has the closest first. `None` where two that cannot both
/// be partners are about equally close, or where one is neither clearly a partner nor clearly none.
fn choice(near: &[(Nanos, PartId)], length: usize, are_rivals: impl Fn(PartId, PartId) -> bool) -> Option<PartSet> {
    let margin = 1.0 + DISTANCE_MARGIN_IN_ERRORS / (length.min(END_SAMPLES) as f64).sqrt();
    let mut chosen: Vec<(Nanos, PartId)> = Vec::new();
    for &(distance, other) in near {
        match chosen.iter().find(|&&(_, partner)| are_rivals(partner, other)) {
            Some((closer, _)) if distance <= closer.scaled(margin) => return None,
            None if distance <= near[0].0.scaled(MAX_PARTNER_DISTANCE_RATIO) => chosen.push((distance, other)),
            None if distance <= near[0].0.scaled(MAX_PARTNER_DISTANCE_RATIO * margin) => return None,
            _ => {}
        }
    }
    Some(chosen.into_iter().map(|(_, other)| other).collect())
}

/// A part of a group is as close as a whole one. Only a full and even set of groups, of `sends` or else of collectives,
/// shows that none is a part.
fn are_whole(parts: &GroupParts<'_>, ungrouped: &[PartId], found: &[PartSet], sends: bool) -> bool {
    let groups: Vec<Vec<TrackId>> = found.iter().map(|set| parts.tracks_of(set)).collect();
    let by_track = GroupsByTrack::new(parts.tracks.len(), &groups);
    let is_one_domain = domains::is_one(parts.domains);
    let is_wanted = |part: PartId| parts.first(part).is_point_to_point() == sends;
    let (mut sizes, mut placed) = (FxHashMap::default(), 0);
    for (set, own) in found.iter().zip(&groups).filter(|(set, _)| is_wanted(set[0])) {
        let is_even = *sizes.entry(parts.first(set[0]).kind()).or_insert(set.len()) == set.len();
        let is_elsewhere = |track: TrackId| parts.tracks[track].clock_id != parts.tracks[own[0]].clock_id;
        let spreads_like_the_job = own.iter().copied().any(is_elsewhere) == parts.tracks.keys().any(is_elsewhere);
        if crosses_another(own, &groups, &by_track) || !is_even || !spreads_like_the_job || (sends && !is_one_domain) {
            return false;
        }
        placed += set.len();
    }
    placed == ungrouped.iter().filter(|&&part| is_wanted(part)).count()
}

/// A group that holds two ranks of another, and reaches out of it, may be several whose pace those ranks keep alike.
fn crosses_another(own: &[TrackId], groups: &[Vec<TrackId>], by_track: &GroupsByTrack) -> bool {
    let others = ascending(own.iter().flat_map(|&track| &by_track.0[track]));
    others.chunk_by(|a, b| a == b).any(|shared| shared.len() > 1 && !holds(&groups[*shared[0]], own))
}
