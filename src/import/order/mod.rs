//! Puts each rank's events in order of start, once those whose times cannot be right are dealt with.

mod absurd;
mod set_back;

use std::collections::BTreeMap;

use rayon::prelude::*;

use crate::trace::{Event, Events, Timeline, Track};
use crate::units::Nanos;

/// The tracks have their ranks, and their events are in the order in which their files hold them.
pub fn sort(timeline: &mut Timeline) {
    let first_as_read = first_start(timeline);
    let mut damaged: Vec<Vec<Event>> = timeline.tracks.par_iter_mut().map(absurd::take_strays).collect();
    set_back::undo(timeline);
    timeline.tracks.par_iter_mut().zip(&mut damaged).for_each(|(track, damaged)| {
        if let Events::Loaded(events) = &mut track.events {
            events.sort_unstable_by_key(|event| (event.span.start, event.span.end));
        }
        damaged.extend(absurd::take_overlong(track));
    });
    let warnings = absurd::warnings(timeline, &damaged);
    timeline.warnings.extend(warnings);
    if first_as_read == Some(timeline.origin) {
        timeline.origin = first_start(timeline).unwrap_or(timeline.origin);
    }
}

fn first_start(timeline: &Timeline) -> Option<Nanos> {
    timeline
        .tracks
        .par_iter()
        .filter_map(|track| track.events.loaded().iter().map(|event| event.span.start).min())
        .min()
}

/// A kernel of ordinary length is shorter than this.
const LONG_KERNEL: Nanos = Nanos::seconds(1);

/// Whether its events are kernels with a known stream, which runs one at a time. MPI calls have no device, and a
/// table without streams gives every kernel stream 0.
fn has_streams(track: &Track) -> bool {
    track.device.is_some() && track.ops.iter().any(|op| op.stream != 0)
}

/// How many streams a track has, and which of them each of its ops is on.
fn number_streams(track: &Track) -> (usize, Vec<usize>) {
    let mut numbers = BTreeMap::new();
    let mut of_ops = Vec::with_capacity(track.ops.len());
    for op in &track.ops {
        let next = numbers.len();
        of_ops.push(*numbers.entry(op.stream).or_insert(next));
    }
    (numbers.len(), of_ops)
}

/// Removes the events at `positions`, which ascend, and gives them.
fn take(track: &mut Track, positions: &[usize]) -> Vec<Event> {
    let Events::Loaded(events) = &mut track.events else { return Vec::new() };
    if positions.is_empty() {
        return Vec::new();
    }
    let mut position = 0..;
    events.extract_if(.., |_| position.next().is_some_and(|at| positions.binary_search(&at).is_ok())).collect()
}
