//! Puts each rank's events in order of start.

use rayon::prelude::*;

use crate::trace::{Events, Timeline};

/// The tracks have their ranks, and their events are in the order in which their files hold them.
pub fn sort(timeline: &mut Timeline) {
    timeline.tracks.par_iter_mut().for_each(|track| {
        if let Events::Loaded(events) = &mut track.events {
            events.sort_unstable_by_key(|event| (event.span.start, event.span.end));
        }
    });
}
