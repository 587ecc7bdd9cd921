//! Intervals for the ranks of a solver, which swap halos with their neighbours and seldom have a sync point.
//!
//! The exchanges keep them within a time step of each other. So all ranks' progress is noted at their messages, after
//! about equal amounts of work. A long stall of one rank falls into one interval, and so does a burst of short
//! messages.

use super::intervals::{Interval, MemberProgress};
use super::thresholds::*;
use crate::analysis::sweep::Collective;
use crate::ids::{TiVec, TrackId, ti_vec};
use crate::stats::median;
use crate::trace::Timeline;
use crate::units::Nanos;

struct Snapshot {
    step: Option<u64>,
    progress: Vec<MemberProgress>,
}

impl Snapshot {
    /// The own time of the median rank.
    fn work_since(&self, earlier: &Self) -> Nanos {
        let parts = Interval::between(&earlier.progress, &self.progress, None).parts;
        median(parts.iter().map(|part| part.own.length())).unwrap_or_default()
    }
}

pub struct Snapshots {
    /// At its latest operation.
    latest: TiVec<TrackId, Option<MemberProgress>>,
    /// The least work between two.
    spacing: Nanos,
    /// Of all tracks, since the last.
    operations: u64,
    all: Vec<Snapshot>,
}

impl Snapshots {
    pub fn new(tracks: usize) -> Self {
        Self { latest: ti_vec![None; tracks], spacing: Nanos::ZERO, operations: 0, all: Vec::new() }
    }

    pub fn add(&mut self, timeline: &Timeline, collective: &Collective<'_>) {
        for member in collective.members {
            self.latest[member.track] = Some(MemberProgress::at(member.span.start, member.began_at, member));
        }
        self.operations += collective.members.len() as u64;
        if self.operations < MIN_OPERATIONS_BETWEEN_SNAPSHOTS * self.latest.len() as u64 {
            return;
        }
        self.operations = 0;
        let Some(progress) = self.latest.iter().copied().collect() else { return };
        let next = Snapshot { step: collective.step(timeline), progress };
        if self.all.last().is_none_or(|last| next.work_since(last) >= self.spacing) {
            self.all.push(next);
        }
        if self.all.len() > MAX_SNAPSHOTS {
            let usual = median(self.all.windows(2).map(|pair| pair[1].work_since(&pair[0]))).unwrap_or_default();
            self.spacing = usual.scaled(SNAPSHOT_SPACING_GROWTH).max(Nanos(1));
            self.all.dedup_by(|later, kept| later.work_since(kept) < self.spacing);
        }
    }

    pub fn intervals(&self) -> Vec<Interval> {
        self.all.windows(2).map(|pair| Interval::between(&pair[0].progress, &pair[1].progress, pair[1].step)).collect()
    }
}
