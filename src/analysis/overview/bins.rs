//! Sums over equal steps of time, gathered before it is known how long the run is.

use crate::units::{Nanos, Span};

/// Steps of a power of two, counted from time 0, so that any finer grid fits in it. `span` cuts the first and the last.
#[derive(Clone, Copy, Debug, Default)]
pub struct TimeGrid {
    pub span: Span,
    shift: u32,
    pub count: usize,
}

impl TimeGrid {
    /// The finest of at most so many steps, which must be 2 or more.
    pub fn over(span: Span, most: usize) -> Self {
        let later_steps = |shift: u32| (span.end.0 >> shift).abs_diff(span.start.0 >> shift);
        let shift = (0..i64::BITS - 2).find(|&shift| later_steps(shift) < most as u64).unwrap_or(i64::BITS - 2);
        Self { span, shift, count: later_steps(shift) as usize + 1 }
    }

    pub fn step(&self) -> Nanos {
        Nanos(1 << self.shift)
    }

    /// Where a step would begin if `span` did not cut it.
    pub fn edge(&self, index: usize) -> Nanos {
        let steps = (self.span.start.0 >> self.shift).saturating_add(index as i64);
        Nanos(steps.saturating_mul(self.step().0))
    }

    /// Times outside go to the nearest step.
    #[inline]
    fn index(&self, time: Nanos) -> usize {
        let time = time.max(self.span.start).min(self.span.end);
        ((time.0 >> self.shift) - (self.span.start.0 >> self.shift)) as usize
    }

    pub fn cell(&self, index: usize) -> Span {
        self.span.nearest_to(Span { start: self.edge(index), end: self.edge(index + 1) })
    }
}

/// What a step of time holds.
pub trait BinValue: Copy + Default {
    fn merge(&mut self, other: Self);
}

/// The greatest.
impl BinValue for Option<Nanos> {
    fn merge(&mut self, other: Self) {
        *self = other.max(*self);
    }
}

#[derive(Clone, Copy)]
pub enum TimeUse {
    Compute,
    Transfer,
    Wait,
    Unmatched,
}

/// The time of each `TimeUse`. In the rest, no event ran or none held the rank up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TimeSplit(pub [Nanos; 4]);

impl BinValue for TimeSplit {
    fn merge(&mut self, other: Self) {
        self.0.iter_mut().zip(other.0).for_each(|(time, more)| *time += more);
    }
}

impl TimeSplit {
    pub fn sum(splits: &[Self]) -> Self {
        Self(std::array::from_fn(|part| splits.iter().map(|split| split.0[part]).sum()))
    }

    /// They add up to 1 at most. A marked wait may run beside communication, and gives way to it.
    pub fn shares(self, of: Nanos) -> [f64; 4] {
        let [compute, transfer, wait, unmatched] = self.0;
        let wait = wait.min(of.since(compute + transfer + unmatched));
        [compute, transfer, wait, unmatched].map(|time| time.as_f64() / of.as_f64().max(1.0))
    }
}

/// Its steps double whenever there would be more than `most`.
#[derive(Clone)]
pub struct GrowingBins<T> {
    most: usize,
    grid: TimeGrid,
    values: Vec<T>,
}

impl<T: BinValue> GrowingBins<T> {
    pub fn new(most: usize) -> Self {
        Self { most, grid: TimeGrid::default(), values: Vec::new() }
    }

    #[inline]
    pub fn add_at(&mut self, time: Nanos, value: T) {
        self.reach(Span { start: time, end: time });
        self.values[self.grid.index(time)].merge(value);
    }

    /// Adds all to `values`, which are those of a `grid` that is no finer.
    pub fn pour(&self, grid: TimeGrid, values: &mut [T]) {
        for (index, &value) in self.values.iter().enumerate() {
            values[grid.index(self.grid.edge(index))].merge(value);
        }
    }

    #[inline]
    fn reach(&mut self, span: Span) {
        if self.values.is_empty() || span.start < self.grid.span.start || self.grid.span.end < span.end {
            self.grow(span);
        }
    }

    #[cold]
    fn grow(&mut self, span: Span) {
        let mut grid =
            TimeGrid::over(if self.values.is_empty() { span } else { span.union(self.grid.span) }, self.most);
        // With whole steps, it is not called again until the next one.
        grid.span = Span { start: grid.edge(0), end: (grid.edge(grid.count) - Nanos(1)).max(span.end) };
        if (grid.shift, grid.span.start) == (self.grid.shift, self.grid.span.start) {
            self.values.resize(grid.count, T::default());
        } else {
            let mut values = vec![T::default(); grid.count];
            self.pour(grid, &mut values);
            self.values = values;
        }
        self.grid = grid;
    }
}

impl GrowingBins<TimeSplit> {
    #[inline]
    pub fn add(&mut self, span: Span, used: TimeUse) {
        if span.end <= span.start {
            return;
        }
        self.reach(span);
        let (first, last) = (self.grid.index(span.start), self.grid.index(span.end));
        let mut from = span.start;
        for index in first..last {
            let to = self.grid.edge(index + 1);
            self.values[index].0[used as usize] += to - from;
            from = to;
        }
        self.values[last].0[used as usize] += span.end - from;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bins_that_grow_agree_with_counting_every_nanosecond() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let any_span = |random: &mut fastrand::Rng| {
                let start = random.i64(-200..400);
                Span { start: Nanos(start), end: Nanos(start + random.i64(0..40)) }
            };
            let (spans, most) = (Vec::from_iter((0..12).map(|_| any_span(&mut random))), random.usize(2..300));
            let grid = TimeGrid::over(spans.iter().copied().reduce(Span::union).unwrap(), most);
            assert!(grid.count <= most && (grid.step() == Nanos(1) || 2 * grid.count > most));

            let (mut bins, mut found) = (GrowingBins::new(most), vec![TimeSplit::default(); grid.count]);
            spans.iter().for_each(|&span| bins.add(span, TimeUse::Wait));
            bins.pour(grid, &mut found);
            for (index, split) in found.iter().enumerate() {
                let Span { start, end } = grid.cell(index);
                let running = |now| spans.iter().filter(move |span| (span.start.0..span.end.0).contains(&now));
                assert_eq!(split.0, [0, 0, (start.0..end.0).flat_map(running).count() as i64, 0].map(Nanos));
            }
        }
    }

    #[test]
    fn the_farthest_times_fit() {
        let mut bins = GrowingBins::new(16);
        [Nanos::ZERO, Nanos::MAX, Nanos::MIN].into_iter().for_each(|time| bins.add_at(time, Some(time)));
        assert_eq!(Vec::from_iter(bins.values.into_iter().flatten()), [Nanos::MIN, Nanos::ZERO, Nanos::MAX]);
    }
}
