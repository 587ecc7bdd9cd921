//! Small jobs for tests. Times are in microseconds.

use crate::ids::{ClockId, NameId, StreamId, TrackId};
use crate::trace::{Op, RecordedEvent, RecordedTrack, Recording};
use crate::units::{Nanos, OpKind, Rank, Span};

/// The ends of `count` collectives, irregular and about 10 ms apart, for a member that ends the nth `late(n)` later.
pub fn ends(count: i64, late: impl Fn(i64) -> i64) -> Vec<i64> {
    (0..count).map(|n| 10_000 * (n + 1) + 100 * (n.pow(3) % 53) + late(n)).collect()
}

/// Each of `streams` is a rank, and the ends of all-reduces that it runs for 1 ms each. Ranks first come in order.
pub fn job(ranks_per_host: u32, streams: &[(u32, Vec<i64>)]) -> Recording {
    let mut recording = Recording::default();
    for (&(rank, ref ends), stream) in streams.iter().zip((0..).map(StreamId)) {
        if rank as usize == recording.tracks.len() {
            recording.tracks.push(track(Rank(rank), rank / ranks_per_host));
        }
        let track = &mut recording.tracks[TrackId(rank)];
        let op = track.ops.push_and_get_key(Op::plain(NameId(0), OpKind::AllReduce, stream));
        let spans = ends.iter().map(|&end| Span { start: Nanos::micros(end - 1_000), end: Nanos::micros(end) });
        track.events.extend(spans.zip(0..).map(|(span, number)| RecordedEvent { span, op, number }));
        track.events.sort_by_key(|event| event.span.start);
    }
    recording
}

/// Two ranks on two hosts.
pub fn two_hosts(first: Vec<i64>, second: Vec<i64>) -> Recording {
    job(1, &[(0, first), (1, second)])
}

fn track(rank: Rank, host: u32) -> RecordedTrack {
    RecordedTrack {
        rank,
        file: "example".into(),
        host: Some(host.to_string()),
        process: None,
        device: None,
        clock_id: ClockId(host),
        wall_clock: true,
        clock: Default::default(),
        ops: Default::default(),
        events: Vec::new(),
        steps: Vec::new(),
        gaps: Vec::new(),
        host_spans: Default::default(),
    }
}
