//! Times for collectives of which only the lengths are recorded exactly.
//!
//! Members end together, so the one that ran longest started first, and skew needs no clock. A collective's end is put at
//! the earliest time by which a member had seen it, or else where the next of its group began.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use crate::ids::{ClockId, OpId};
use crate::trace::{RecordedEvent, Recording, WarningKind};
use crate::units::{Nanos, Span};

#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
pub struct TimedCall {
    pub length: Nanos,
    /// On the rank's wall clock.
    pub ended_by: Nanos,
}

/// One rank's part in the collective `number` of a `series`, whose collectives run one after another.
pub struct TimedEvent<K> {
    pub series: u32,
    pub number: u64,
    pub kernel: K,
    pub call: TimedCall,
}

/// By series and number: when it ends, and its longest member's length.
pub struct CommonEnds(FxHashMap<(u32, u64), (Nanos, Nanos)>);

/// `events` has each rank's.
pub fn common_ends<K>(events: &[Vec<TimedEvent<K>>]) -> CommonEnds {
    let mut ends = FxHashMap::default();
    for &TimedEvent { series, number, call: TimedCall { length, ended_by }, .. } in events.iter().flatten() {
        let (end, longest) = ends.entry((series, number)).or_insert((ended_by, length));
        (*end, *longest) = (ended_by.min(*end), length.max(*longest));
    }
    let mut latest_first = Vec::from_iter(ends.iter_mut());
    latest_first.sort_unstable_by_key(|&(&key, _)| Reverse(key));
    let mut next = None;
    for (&(series, _), (end, longest)) in latest_first {
        *end = next.filter(|&(its, _)| its == series).map_or(*end, |(_, start): (_, Nanos)| start.min(*end));
        next = Some((series, *end - *longest));
    }
    CommonEnds(ends)
}

impl CommonEnds {
    pub fn earliest(&self) -> Option<Nanos> {
        self.0.values().map(|&(end, longest)| end - longest).min()
    }
}

impl<K> TimedEvent<K> {
    pub fn placed(&self, op: OpId, ends: &CommonEnds) -> RecordedEvent {
        let (end, _) = ends.0[&(self.series, self.number)];
        RecordedEvent { span: Span { start: end - self.call.length, end }, op, number: self.number as u32 }
    }
}

/// For a recording of such events, if it `has_times` at all.
pub fn note(recording: &mut Recording, has_times: bool) {
    recording.tracks.iter_mut().for_each(|track| track.clock_id = ClockId(0));
    recording.caveats.warnings.extend(has_times.then(|| {
        WarningKind::OnlyDurations.saying(
            "only each collective's length is recorded exactly, so its members are taken to end together. Skew and \
             waits follow from that; the time between collectives, and so steps and savings, are rough",
        )
    }));
}
