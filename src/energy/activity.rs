//! For how long each kind of operation was active, in any stretch of time.
//!
//! Time is cut into bins that widen as a run goes on, so memory grows with the logarithm of its length.

use crate::units::{Nanos, OpKind, Span};

/// The kinds that get a power of their own. The last stands for all other calls of a recorded program.
pub const KINDS: [OpKind; 7] = [
    OpKind::Compute,
    OpKind::AllReduce,
    OpKind::AllGather,
    OpKind::ReduceScatter,
    OpKind::AllToAll,
    OpKind::SendRecv,
    OpKind::Unknown,
];

const FIRST_WIDTH: Nanos = Nanos::millis(1);
/// After so many bins, their width doubles.
const BINS_OF_A_WIDTH: i64 = 1 << 15;
/// Four years. A damaged time is cut to it.
const MAX_RUN_LENGTH: Nanos = Nanos::seconds(1 << 27);

/// The place in `KINDS`. Sends and receives are one kind.
pub fn kind_index(op: OpKind) -> Option<usize> {
    KINDS.iter().position(|&kind| kind == op || (kind.is_point_to_point() && op.is_point_to_point()))
}

/// Nanoseconds by kind, summed over ranks.
pub type ByKind = [u64; KINDS.len()];

#[derive(Clone, Debug, Default)]
pub struct ActivityBins {
    /// From the start of the first bin to the end of what is known.
    pub known: Span,
    pub bins: Vec<ByKind>,
    /// The part of all bins that belongs to measured iterations.
    pub measured: ByKind,
}

impl ActivityBins {
    pub fn starting_at(start: Nanos) -> Self {
        Self { known: Span { start, end: start }, ..Self::default() }
    }

    /// The number and span of the bin that holds `time`.
    pub fn bin_at(&self, time: Nanos) -> (usize, Span) {
        let units = time.since(self.known.start).min(MAX_RUN_LENGTH).0 / FIRST_WIDTH.0;
        let doublings = (units / BINS_OF_A_WIDTH + 1).ilog2();
        let first = BINS_OF_A_WIDTH * ((1 << doublings) - 1);
        let within = (units - first) >> doublings;
        let start = self.known.start + Nanos((first + (within << doublings)) * FIRST_WIDTH.0);
        let number = i64::from(doublings) * BINS_OF_A_WIDTH + within;
        (number as usize, Span { start, end: start + Nanos(FIRST_WIDTH.0 << doublings) })
    }

    /// Spreads `active` evenly over `span`.
    pub fn add(&mut self, op: Option<OpKind>, span: Span, active: Nanos) {
        let end = span.end.min(self.known.start + MAX_RUN_LENGTH);
        self.known.end = self.known.end.max(end);
        let Some(kind) = op.and_then(kind_index) else { return };
        let (mut from, share) = (span.start.max(self.known.start), active.as_f64() / span.length().as_f64());
        while from < end {
            let (number, bin) = self.bin_at(from);
            self.bins.resize(self.bins.len().max(number + 1), ByKind::default());
            let time = &mut self.bins[number][kind];
            *time = time.saturating_add((bin.end.min(end) - from).scaled(share).0.max(0).unsigned_abs());
            from = bin.end;
        }
    }

    /// Adds an operation of a measured iteration.
    pub fn add_measured(&mut self, op: OpKind, span: Span) {
        self.add(Some(op), span, span.length());
        if let Some(time) = kind_index(op).map(|kind| &mut self.measured[kind]) {
            *time = time.saturating_add(span.end.since(span.start).0.unsigned_abs());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bins_meet_end_to_end_and_lose_no_time() {
        let mut activity = ActivityBins::starting_at(Nanos(777));
        let (mut time, end) = (Nanos(777), Nanos::seconds(300));
        for expected in 0.. {
            let (number, bin) = activity.bin_at(time);
            assert_eq!((number, bin.start), (expected, time));
            time = bin.end;
            if time > end {
                break;
            }
        }
        activity.add_measured(OpKind::Recv, Span { start: Nanos(1000), end });
        assert_eq!(activity.bins.iter().map(|bin| bin[5]).sum::<u64>(), end.0 as u64 - 1000);
        assert_eq!(activity.measured, [0, 0, 0, 0, 0, end.0 as u64 - 1000, 0]);
        activity.add_measured(OpKind::Compute, Span::ALWAYS);
        assert!(activity.bins.len() < 1 << 20);
    }
}
