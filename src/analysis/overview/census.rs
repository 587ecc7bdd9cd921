//! One pass over each track, for what the sweep does not hand out: its compute, and how many events lie where.

use anyhow::Result;

use super::bins::{GrowingBins, TimeSplit, TimeUse};
use super::watcher::most_bins;
use crate::trace::{Timeline, Track};
use crate::units::{Nanos, OpKind, Span};

/// Of the events within the period.
pub struct TrackCensus {
    /// How many start between each two cuts.
    pub counts: Vec<u32>,
    pub extent: Option<Span>,
    /// Compute, and marked waits.
    pub bins: GrowingBins<TimeSplit>,
}

impl TrackCensus {
    /// `cuts` ascend, from the start of the period to its end.
    pub fn of(timeline: &Timeline, track: &Track, cuts: &[Nanos]) -> Result<Self> {
        let period = Span { start: cuts[0], end: cuts[cuts.len() - 1] };
        let bins = GrowingBins::new(most_bins(timeline));
        let mut census = Self { counts: vec![0; cuts.len() - 1], extent: None, bins };
        let (is_aside, mut piece) = (track.side_ops()?, 0);
        let (mut computes_until, mut waits_until) = (Nanos::MIN, Nanos::MIN);
        for chunk in track.events.chunks() {
            for event in chunk?.iter() {
                let (span, kind) = (timeline.aligned(track, event.span), track.ops[event.op].kind);
                if span.start > period.end {
                    return Ok(census);
                } else if kind == OpKind::Boundary || span.end < period.start {
                    continue;
                }
                let span = period.nearest_to(span);
                while piece + 1 < census.counts.len() && cuts[piece + 1] <= span.start {
                    piece += 1;
                }
                census.counts[piece] = census.counts[piece].saturating_add(1);
                census.extent = Some(census.extent.map_or(span, |extent| extent.union(span)));
                let start = span.start.max(computes_until);
                if kind == OpKind::Compute && is_aside.get(event.op) != Some(&true) {
                    census.bins.add(Span { start, ..span }, TimeUse::Compute);
                    computes_until = computes_until.max(span.end);
                } else if kind == OpKind::Wait {
                    census.bins.add(Span { start: start.max(waits_until), ..span }, TimeUse::Wait);
                    waits_until = waits_until.max(span.end);
                }
            }
        }
        Ok(census)
    }
}
