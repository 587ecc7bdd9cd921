//! One rank beside the rest of one of its groups.

use super::healing::Stall;
use super::intervals::{Interval, Part};
use super::pace::{self, Pace};
use super::thresholds::MIN_INTERVALS;
use crate::units::{Nanos, Span};

#[derive(Clone)]
pub struct PlacedStall {
    pub stall: Stall,
    /// Among the group's.
    pub interval: usize,
    pub step: Option<u64>,
    /// On the axis that all tracks share.
    pub period: Span,
}

pub struct Standing<'a> {
    pub track: usize,
    /// The group's.
    pub tracks: &'a [usize],
    pub intervals: &'a [Interval],
    pub own: Pace,
    pub compute: Pace,
    pub stalls: Vec<PlacedStall>,
    /// Over all intervals.
    pub own_time: Nanos,
    pub compute_time: Nanos,
}

impl Standing<'_> {
    pub fn stalled(&self) -> Nanos {
        self.stalls.iter().map(|one| one.stall.lost).sum()
    }

    /// By how much its own time, stalls apart, exceeds a healthy member's.
    pub fn own_excess(&self) -> Nanos {
        (self.own_time - self.stalled()).scaled(1.0 - 1.0 / self.own.factor)
    }

    pub fn compute_excess(&self) -> Nanos {
        self.compute_time.scaled(1.0 - 1.0 / self.compute.factor)
    }
}

/// For each member; none if the group says too little.
pub fn of<'a>(tracks: &'a [usize], intervals: &'a [Interval]) -> Vec<Standing<'a>> {
    if intervals.len() < MIN_INTERVALS || tracks.len() < 2 {
        return Vec::new();
    }
    let paces = |time: fn(&Part) -> Nanos| {
        pace::of(
            intervals.iter().map(|interval| interval.parts.iter().map(|part| time(part).as_f64()).collect()).collect(),
        )
    };
    let mut standings = Vec::new();
    for (member, (own, compute)) in
        paces(|part| part.own.length()).into_iter().zip(paces(|part| part.compute)).enumerate()
    {
        let parts = intervals.iter().map(|interval| interval.parts[member]);
        standings.push(Standing {
            track: tracks[member],
            tracks,
            intervals,
            stalls: own.stalls.iter().map(|&(interval, lost)| placed(intervals, interval, member, lost)).collect(),
            own,
            compute,
            own_time: parts.clone().map(|part| part.own.length()).sum(),
            compute_time: parts.map(|part| part.compute).sum(),
        });
    }
    standings
}

fn placed(intervals: &[Interval], interval: usize, member: usize, lost: f64) -> PlacedStall {
    let Part { period, own, .. } = intervals[interval].parts[member];
    PlacedStall {
        stall: Stall { within: own, lost: Nanos::from_f64(lost) },
        interval,
        step: intervals[interval].step,
        period,
    }
}
