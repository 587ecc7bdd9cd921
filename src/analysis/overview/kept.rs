//! Reads the events that were chosen, and finds their collectives in the log.

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};

use super::log::CollectiveLog;
use super::view::{CollectiveKey, KeptCollective, KeptEvent, Overview};
use crate::ids::{TiVec, TrackId, par_map, ti_vec};
use crate::trace::{Timeline, Track};
use crate::units::{Nanos, OpKind, Span};

/// Keeps each track's events where it is `covered`, and all members of the `listed` collectives.
pub fn fill(
    timeline: &Timeline,
    overview: &mut Overview,
    listed: &[KeptCollective],
    log: &mut CollectiveLog,
) -> Result<()> {
    let mut last_listed: TiVec<TrackId, Option<Nanos>> = ti_vec![None; timeline.tracks.len()];
    for one in listed {
        for track in timeline.tracks.of_ranks(&timeline.groups[one.group].ranks) {
            last_listed[track] = last_listed[track].max(Some(one.latest));
        }
    }
    let listed = FxHashSet::from_iter(listed.iter().map(|one| one.key));
    let events = par_map(&timeline.tracks, |id, track| {
        let covered = &overview.tracks[id].covered;
        let until = last_listed[id].max(covered.last().map(|last| last.end));
        until.map_or(Ok(Vec::new()), |until| read(timeline, track, covered, &listed, until))
    });
    let mut wanted = listed;
    for (view, events) in overview.tracks.iter_mut().zip(events) {
        view.kept = events?;
        wanted.extend(view.kept.iter().filter_map(|event| event.key));
    }
    overview.kept_ids = FxHashMap::with_capacity_and_hasher(wanted.len(), Default::default());
    log.for_each(timeline, |one| {
        if wanted.contains(&one.key) {
            overview.kept_ids.insert(one.key, overview.collectives.push_and_get_key(one));
        }
    })
}

fn read(
    timeline: &Timeline,
    track: &Track,
    mut covered: &[Span],
    listed: &FxHashSet<CollectiveKey>,
    until: Nanos,
) -> Result<Vec<KeptEvent>> {
    let mut kept = Vec::new();
    for chunk in track.events.chunks() {
        for event in chunk?.iter() {
            let (span, op) = (timeline.aligned(track, event.span), &track.ops[event.op]);
            if span.start > until {
                return Ok(kept);
            }
            while covered.first().is_some_and(|first| first.end < span.start) {
                covered = &covered[1..];
            }
            let key = op.queue.filter(|_| op.kind.is_communication()).map(|queue| (queue, event.sequence));
            let is_covered = covered.first().is_some_and(|next| next.start <= span.end) && op.kind != OpKind::Boundary;
            if is_covered || key.is_some_and(|key| listed.contains(&key)) {
                kept.push(KeptEvent { span, op: event.op, key });
            }
        }
    }
    Ok(kept)
}
