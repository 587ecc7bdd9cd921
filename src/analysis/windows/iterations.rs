//! A job's steps as windows see them, with a proxy's pauses between them in which no rank does anything of the job.

use std::ops::Range;

use crate::analysis::steps::{Step, Steps};
use crate::units::{Nanos, Span};

pub struct WholeIterations {
    steps: Vec<Step>,
    /// Those that every rank recorded, and that lie within the period.
    whole: Range<usize>,
    /// False where they were found from repetition.
    pub marked: bool,
}

impl WholeIterations {
    /// `None` if the job has no steps.
    pub(super) fn of(Steps { all: steps, marked }: Steps, period: Span) -> Option<Self> {
        let counts = |step: &Step| step.is_whole && period.start <= step.extent.start && step.extent.end <= period.end;
        let first = steps.iter().position(counts).unwrap_or(0);
        let whole = first..first + steps[first..].iter().take_while(|step| counts(step)).count();
        (!steps.is_empty()).then_some(Self { steps, whole, marked })
    }

    pub fn count(&self) -> usize {
        self.whole.len()
    }

    /// Those to take a mean over, and their mean length. The first is left out unless it is the only one, since it
    /// lacks the windows that lead into it.
    pub(super) fn typical(&self) -> Option<(Range<u32>, Nanos)> {
        let steps = &self.steps[self.whole.start + usize::from(self.count() > 1)..self.whole.end];
        let numbers = steps.first()?.number as u32..(steps.last()?.number as u32).saturating_add(1);
        let total: Nanos = steps.iter().map(|step| step.extent.length()).sum();
        Some((numbers, Nanos::from_f64(total.as_f64() / steps.len() as f64)))
    }

    pub(super) fn paused_in(&self, span: Span) -> Nanos {
        let next = self.steps.partition_point(|step| step.extent.start <= span.start);
        let pairs = self.steps[next.saturating_sub(1)..].windows(2).take_while(|pair| pair[0].extent.end < span.end);
        pairs.map(|pair| pair[1].extent.start.min(span.end).since(pair[0].extent.end.max(span.start))).sum()
    }
}
