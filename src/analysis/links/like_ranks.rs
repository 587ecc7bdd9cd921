//! Which ranks send the same, where sizes are not recorded: those that compute the same, in one stage or in several.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use super::thresholds::MAX_LIKE_WORK_RATIO;
use crate::analysis::finding::Diagnosis;
use crate::ids::{NameId, TiVec, TrackId, try_par_map};
use crate::trace::{Timeline, Track};
use crate::units::OpKind;

/// For each track, the first that is known to send the same.
pub fn firsts(timeline: &Timeline, diagnosis: &Diagnosis) -> Result<TiVec<TrackId, TrackId>> {
    if timeline.groups.len() < 2 || timeline.communication_ops().all(|(_, op)| op.bytes.is_some()) {
        return Ok(diagnosis.first_peers.clone());
    }
    let sizes = try_par_map(&timeline.tracks, |_, track| WorkSize::of(track))?;
    let are_close = |a: f64, b: f64| a.max(b) <= MAX_LIKE_WORK_RATIO * a.min(b);
    let mut by_kernels: BTreeMap<_, Vec<Vec<TrackId>>> = BTreeMap::new();
    for stage in diagnosis.stages() {
        let kernels = sized_kernels(&timeline.tracks[stage[0]]);
        let is_like = |other: &&mut Vec<TrackId>| are_close(sizes[other[0]].total, sizes[stage[0]].total);
        let (is_sized, known) = (kernels.is_some(), by_kernels.entry(kernels).or_default());
        match known.iter_mut().find(is_like).filter(|_| is_sized) {
            Some(like) => like.extend(stage),
            None => known.push(stage),
        }
    }
    // A replica with longer sequences has larger kernels, and sends more.
    let mut first_likes = diagnosis.first_peers.clone();
    for tracks in by_kernels.into_values().flatten() {
        let mut firsts: Vec<TrackId> = Vec::new();
        for track in tracks {
            let like = firsts.iter().copied().find(|&first| are_close(sizes[first].mean, sizes[track].mean));
            first_likes[track] = like.unwrap_or(track);
            firsts.extend(like.is_none().then_some(track));
        }
    }
    Ok(first_likes)
}

/// `None` unless it has some, and each has a size.
fn sized_kernels(track: &Track) -> Option<BTreeSet<(NameId, u64)>> {
    let kernels = track.ops.iter().filter(|op| op.kind == OpKind::Compute);
    let kernels: BTreeSet<_> = kernels.map(|op| Some((op.name, op.work_size?))).collect::<Option<_>>()?;
    (!kernels.is_empty()).then_some(kernels)
}

/// Of all a rank's launches.
struct WorkSize {
    total: f64,
    mean: f64,
}

impl WorkSize {
    fn of(track: &Track) -> Result<Self> {
        let (mut total, mut count) = (0.0, 0.0_f64);
        track.events.for_each(|event| {
            if let Some(size) = track.ops[event.op].work_size {
                (total, count) = (total + size as f64, count + 1.0);
            }
        })?;
        Ok(Self { total, mean: total / count.max(1.0) })
    }
}
