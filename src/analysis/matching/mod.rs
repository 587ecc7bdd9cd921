//! The pass before the sweep, for profiles: finds which events are one collective, and aligns the
//! clocks by them. docs/matching.md gives the method.

mod channels;
mod cluster;
mod doubts;
mod frames;
mod infer;
mod lane;
mod lone;
mod loose;
mod order;
mod peak;
mod recorded;
mod tight;

use rayon::prelude::*;

use self::cluster::Taken;
use self::infer::Inference;
use self::lane::Lane;
use super::{clocks, sets};
use crate::trace::{Timeline, Work};
use crate::units::Nanos;

/// Collectives of one set of tracks, in order.
pub struct Series {
    pub tracks: Vec<usize>,
    /// Each collective's event in each track, collective by collective.
    events: Vec<u32>,
    communicator: Option<u32>,
    inferred: bool,
}

impl Series {
    pub fn len(&self) -> usize {
        self.events.len() / self.tracks.len()
    }

    pub fn row(&self, index: usize) -> &[u32] {
        &self.events[index * self.tracks.len()..][..self.tracks.len()]
    }

    fn sorted_tracks(&self) -> Vec<usize> {
        sets::ascending(self.tracks.iter().copied())
    }
}

pub fn prepare(timeline: &mut Timeline) {
    // A proxy records its groups and measures its clocks.
    if timeline.work != Work::Profiled {
        return;
    }
    clocks::renumber(&mut timeline.tracks);
    let mut clock_doubts = vec![Nanos::ZERO; timeline.tracks.len()];
    let mut matched = recorded::series(timeline, &mut clock_doubts);
    matched.retain(|series| series.len() > 0);
    matched.extend(infer(timeline, &matched, &mut clock_doubts));

    clocks::align(timeline, &matched, &clock_doubts);
    channels::assign(timeline, &matched);
    timeline.label_groups();
    let warnings = doubts::of(timeline, &matched);
    timeline.warnings.extend(warnings);
}

fn infer(timeline: &Timeline, recorded: &[Series], clock_doubts: &mut [Nanos]) -> Vec<Series> {
    let tracks = &timeline.tracks;
    let mut taken: Taken = tracks.iter().map(|track| vec![false; track.events.loaded().len()]).collect();
    let mut is_matched = vec![false; timeline.communicators.len()];
    for series in recorded {
        series
            .events
            .iter()
            .zip(series.tracks.iter().cycle())
            .for_each(|(&event, &track)| taken[track][event as usize] = true);
        series.communicator.inspect(|&id| is_matched[id as usize] = true);
    }
    let lanes = tracks
        .par_iter()
        .zip(&taken)
        .enumerate()
        .flat_map_iter(|(index, (track, taken))| lane::by_stream(index, track, taken));
    // What a recorded communicator has left over lacks a member, and would only make a part of its group.
    let is_open = |lane: &Lane| {
        let is_left_over = |id: u32| is_matched[id as usize] && !lane.op.kind.is_point_to_point();
        !lane
            .op
            .clues
            .communicator
            .is_some_and(|id| is_left_over(id) || timeline.communicators[id as usize].known_size() == Some(1))
    };
    let mut lanes: Vec<Lane> = lanes.filter(is_open).collect();
    if lanes.is_empty() {
        return Vec::new();
    }
    let frames = frames::link(tracks, &mut lanes, &clocks::leads(tracks, recorded), clock_doubts);
    let known = recorded.iter().map(Series::sorted_tracks).collect();
    Inference { tracks, frames, known, taken, clusters: Vec::new(), lanes }.run()
}
