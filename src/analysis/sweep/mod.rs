//! Moves through all ranks' communication together, in time order and in bounded memory.

mod collectives;
mod cursor;
pub mod listing;
mod times;

use std::collections::VecDeque;

use anyhow::Result;
use rayon::prelude::*;

pub use self::collectives::{Collective, each_collective};
use self::cursor::Cursor;
pub use self::cursor::{Position, Visit, each_visit};
pub use self::times::{RankTimes, Spent};
use crate::trace::Timeline;
use crate::units::Nanos;

/// How many visits are held at once, over all tracks.
const BATCH: usize = 1 << 16;

struct Lane<'a> {
    cursor: Cursor<'a>,
    visits: VecDeque<Visit>,
    more: bool,
}

/// Hands out every visit. Each batch starts no earlier than the one before it, and is in order of track.
/// Says how each track of a profile spent its time.
pub fn each_batch(timeline: &Timeline, mut visit: impl FnMut(&mut [Visit])) -> Result<Vec<RankTimes>> {
    let depth = (BATCH / timeline.tracks.len().max(1)).clamp(64, 2048);
    let lane = |track| Lane { cursor: Cursor::new(timeline, track), visits: VecDeque::new(), more: true };
    let mut lanes: Vec<Lane<'_>> = (0..timeline.tracks.len()).map(lane).collect();
    let mut batch = Vec::new();
    loop {
        lanes.par_iter_mut().try_for_each(|lane| {
            while lane.more && lane.visits.len() < depth {
                lane.more = lane.cursor.advance(&mut lane.visits)?;
            }
            anyhow::Ok(())
        })?;
        let unfinished = lanes.iter().filter(|lane| lane.more);
        let horizon = unfinished.filter_map(|lane| lane.visits.back()).map(|last| last.span.start).min();
        batch.clear();
        for lane in &mut lanes {
            let due = lane.visits.partition_point(|visit| visit.span.start <= horizon.unwrap_or(Nanos::MAX));
            batch.extend(lane.visits.drain(..due));
        }
        visit(&mut batch);
        if horizon.is_none() {
            return Ok(lanes.into_iter().map(|lane| lane.cursor.into_times()).collect());
        }
    }
}

/// Which groups can still complete a collective.
#[derive(Clone)]
pub struct Attendance {
    /// For each group, how many of its members have a track.
    sizes: Vec<u32>,
    groups_of: Vec<Vec<u32>>,
    deserted: Vec<bool>,
}

impl Attendance {
    pub fn new(timeline: &Timeline) -> Self {
        let mut groups_of = vec![Vec::new(); timeline.tracks.len()];
        let mut sizes = Vec::new();
        for (group, tracks) in (0..).zip(timeline.group_tracks()) {
            sizes.push(tracks.len() as u32);
            tracks.into_iter().for_each(|track| groups_of[track].push(group));
        }
        Self { deserted: vec![false; sizes.len()], sizes, groups_of }
    }

    pub fn size(&self, group: u32) -> usize {
        self.sizes[group as usize] as usize
    }

    /// Whether a member's record has ended.
    pub fn is_deserted(&self, group: u32) -> bool {
        self.deserted[group as usize]
    }

    pub fn leave(&mut self, track: u32) {
        for &group in &self.groups_of[track as usize] {
            self.deserted[group as usize] = true;
        }
    }
}
