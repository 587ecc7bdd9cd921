//! How one rank's clock relates to rank 0's.

use super::{Events, Timeline, Track, Warning};
use crate::units::{Nanos, Rank, Span};

/// A smaller jump may be a change in how far apart the members of a collective end.
pub const MIN_CLOCK_STEP: Nanos = Nanos::micros(100);
/// The ranks of one host place its step this near to each other: within a kernel or two.
const SAME_TIME: Nanos = Nanos::millis(100);

/// At `at` on its own clock, the rank was `ahead` of rank 0, give or take `error`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ClockSample {
    pub at: Nanos,
    pub ahead: Nanos,
    pub error: Nanos,
}

/// Straight lines between samples, and level beyond the first and the last.
#[derive(Clone, Debug, Default)]
pub struct Clock {
    samples: Vec<ClockSample>,
    /// The greatest of theirs.
    error: Nanos,
}

impl Clock {
    pub fn new(mut samples: Vec<ClockSample>) -> Self {
        samples.sort_by_key(|sample| sample.at);
        samples.dedup_by_key(|sample| sample.at);
        Self { error: samples.iter().map(|sample| sample.error).max().unwrap_or_default(), samples }
    }

    /// This clock taken as it reads, so that its offset becomes part of its error.
    pub fn unapplied(&self) -> Self {
        let unshifted = |sample: &ClockSample| ClockSample {
            at: sample.at,
            ahead: Nanos::ZERO,
            error: sample.error + sample.ahead.abs(),
        };
        Self::new(self.samples.iter().map(unshifted).collect())
    }

    pub fn widened(mut self, by: Nanos) -> Self {
        self.samples.iter_mut().for_each(|sample| sample.error += by);
        Self::new(self.samples)
    }

    pub fn largest_shift(&self) -> Nanos {
        self.samples.iter().map(|sample| sample.ahead.abs()).max().unwrap_or_default()
    }

    pub fn is_shifted(&self) -> bool {
        self.largest_shift() > Nanos::ZERO
    }

    pub fn ahead(&self, at: Nanos) -> Nanos {
        let next = self.samples.partition_point(|sample| sample.at <= at);
        match (next.checked_sub(1).map(|last| self.samples[last]), self.samples.get(next).copied()) {
            (Some(a), Some(b)) => a.ahead + (b.ahead - a.ahead).scaled((at - a.at).as_f64() / (b.at - a.at).as_f64()),
            (Some(only), None) | (None, Some(only)) => only.ahead,
            (None, None) => Nanos::ZERO,
        }
    }

    /// `at` on rank 0's clock.
    pub fn aligned(&self, at: Nanos) -> Nanos {
        at - self.ahead(at)
    }

    /// How far ahead this clock was when rank 0's read `aligned`.
    pub fn ahead_at_aligned(&self, aligned: Nanos) -> Nanos {
        self.ahead(aligned + self.ahead(aligned + self.ahead(aligned)))
    }

    pub fn error(&self) -> Nanos {
        self.error
    }
}

/// A clock was set `by` this much forward, some time in `doubtful`. Times are as it read before.
#[derive(Clone, Copy, Debug)]
pub struct ClockStep {
    /// The last time that is taken to be right.
    pub after: Nanos,
    pub by: Nanos,
    pub doubtful: Span,
}

impl ClockStep {
    /// Times keep their order.
    fn corrected(&self, time: Nanos) -> Nanos {
        if time <= self.after { time } else { (time - self.by).max(self.after) }
    }

    fn corrected_span(&self, span: Span) -> Span {
        Span { start: self.corrected(span.start), end: self.corrected(span.end) }
    }

    /// What stays doubtful once it is undone.
    pub fn gap(&self) -> Span {
        self.corrected_span(self.doubtful)
    }

    /// For a track whose events are in the order in which they ran.
    pub fn undo(&self, track: &mut Track) {
        if let Events::Loaded(events) = &mut track.events {
            events.iter_mut().for_each(|event| event.span = self.corrected_span(event.span));
        }
        for mark in &mut track.steps {
            *mark = mark.with_times(|time| self.corrected(time));
        }
        track.gaps.iter_mut().for_each(|gap| *gap = self.corrected_span(*gap));
        track.add_gap(self.gap());
    }

    /// Warns of it, once it is undone. A step that was undone in two parts is one.
    pub fn report(&self, timeline: &mut Timeline, clock: u32) {
        let tracks = || timeline.tracks.iter().filter(|track| track.clock_id == clock);
        let own: Vec<Rank> = tracks().map(|track| track.rank).collect();
        let starts = tracks().flat_map(|track| track.events.loaded()).map(|event| event.span.start);
        let began = starts.min().unwrap_or(self.after);
        let mut by = self.by;
        for mut warning in std::mem::take(&mut timeline.warnings) {
            if let Warning::ClockStepped { ranks, by: part, at } = &mut warning
                && *ranks == own
            {
                if self.doubtful.contains(began + *at) {
                    by += *part;
                    continue;
                }
                *at = self.corrected(began + *at) - began;
            }
            timeline.warnings.push(warning);
        }
        timeline.warnings.push(Warning::ClockStepped { ranks: own, by, at: self.after - began });
    }
}

/// Files that name no host have a clock each, so a host's step is found once for each of them.
pub fn join_step_warnings(warnings: &mut Vec<Warning>) {
    let mut joined: Vec<(Vec<Rank>, Nanos, Nanos)> = Vec::new();
    for warning in warnings.extract_if(.., |warning| matches!(warning, Warning::ClockStepped { .. })) {
        let Warning::ClockStepped { ranks, by, at } = warning else { continue };
        let is_same = |(others, other_by, other_at): &&mut (Vec<Rank>, Nanos, Nanos)| {
            !others.contains(&ranks[0]) && (*other_by - by).abs() < MIN_CLOCK_STEP && (*other_at - at).abs() < SAME_TIME
        };
        match joined.iter_mut().find(is_same) {
            Some((others, ..)) => others.extend(ranks),
            None => joined.push((ranks, by, at)),
        }
    }
    joined.sort_by_key(|&(.., at)| at);
    for (mut ranks, by, at) in joined {
        ranks.sort_unstable();
        warnings.push(Warning::ClockStepped { ranks, by, at });
    }
}

impl Track {
    /// Gaps stay in order, and apart.
    pub fn add_gap(&mut self, gap: Span) {
        let touching = self.gaps.extract_if(.., |other| other.start <= gap.end && gap.start <= other.end);
        let gap = touching.fold(gap, Span::union);
        self.gaps.insert(self.gaps.partition_point(|other| other.start < gap.start), gap);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn drift_is_interpolated_but_never_extrapolated() {
        let sample = |at, ahead| ClockSample { at: Nanos(at), ahead: Nanos(ahead), error: Nanos(ahead / 10) };
        let clock = Clock::new(vec![sample(2_000, 140), sample(1_000, 100)]);
        assert_eq!([0, 1_250, 9_000].map(|at| clock.ahead(Nanos(at)).0), [100, 110, 140]);
        assert_eq!(clock.ahead_at_aligned(clock.aligned(Nanos(1_500))), Nanos(120));
        assert_eq!(clock.error(), Nanos(14));
    }
}
