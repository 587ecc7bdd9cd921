//! What a trace's header and clock samples make of its track.

use std::collections::HashMap;

use crate::ids::{ClockId, OpId, TiVec, TrackId};
use crate::trace::native::{RECORDED, TraceFile};
use crate::trace::{Clock, Events, Op, Process, Track, Tracks};

/// The first track on each clock.
#[derive(Default)]
pub struct SharedClocks(HashMap<String, TrackId>);

impl SharedClocks {
    /// For the next of `tracks`. Ranks that read one clock get one correction, so that no error of measuring it parts
    /// them.
    pub fn of(&mut self, file: &TraceFile, tracks: &Tracks) -> (ClockId, Clock) {
        let own = tracks.next_key();
        let first = file.header.clock.clone().map_or(own, |clock| *self.0.entry(clock).or_insert(own));
        let clock = tracks.get(first).map_or_else(|| Clock::new(file.clock.clone()), |track| track.clock.clone());
        (ClockId(first.0), clock)
    }
}

pub fn of(file: &TraceFile, (clock_id, clock): (ClockId, Clock), ops: TiVec<OpId, Op>, events: Events) -> Track {
    let header = &file.header;
    let name = if header.mode == RECORDED { &header.model } else { &header.mode };
    Track {
        rank: header.rank,
        events,
        file: file.path.clone(),
        host: Some(header.host.clone()),
        process: header.pid.map(|pid| Process { pid, name: Some(name.clone()) }),
        device: header.device,
        clock_id,
        wall_clock: false,
        clock,
        ops,
        steps: Vec::new(),
        gaps: Vec::new(),
        host_spans: Default::default(),
    }
}
