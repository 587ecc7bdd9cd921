//! How one rank's clock relates to rank 0's.

use crate::units::Nanos;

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

    #[inline]
    pub fn ahead(&self, at: Nanos) -> Nanos {
        match self.samples[..] {
            [] => Nanos::ZERO,
            [only] => only.ahead,
            _ => self.ahead_among_samples(at),
        }
    }

    fn ahead_among_samples(&self, at: Nanos) -> Nanos {
        let next = self.samples.partition_point(|sample| sample.at <= at);
        match (next.checked_sub(1).map(|last| self.samples[last]), self.samples.get(next).copied()) {
            (Some(a), Some(b)) => a.ahead + (b.ahead - a.ahead).scaled((at - a.at).as_f64() / (b.at - a.at).as_f64()),
            (Some(only), None) | (None, Some(only)) => only.ahead,
            (None, None) => Nanos::ZERO,
        }
    }

    /// `at` on rank 0's clock.
    #[inline]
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
