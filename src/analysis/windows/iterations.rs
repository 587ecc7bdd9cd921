//! A proxy's iterations, and the pauses between them in which no rank does anything of the job.

use std::ops::Range;

use anyhow::Result;
use rayon::prelude::*;

use crate::trace::{Timeline, Track, Work};
use crate::units::{Nanos, OpKind, Span};

pub struct Iterations {
    /// Each from the first rank's start to the last rank's end.
    spans: Vec<Span>,
    /// Those that every rank recorded, and that lie within the period.
    whole: Range<u32>,
}

impl Iterations {
    /// `None` for a profile, which records none.
    pub(super) fn of(timeline: &Timeline, period: Span) -> Result<Option<Self>> {
        if timeline.work == Work::Profiled {
            return Ok(None);
        }
        let of_each = timeline.tracks.par_iter().map(|track| spans(timeline, track).map(|spans| (spans.len(), spans)));
        let (fewest, spans) = of_each.try_reduce(
            || (usize::MAX, Vec::new()),
            |(count, a), (other_count, b)| {
                let (mut longer, shorter) = if a.len() > b.len() { (a, b) } else { (b, a) };
                longer.iter_mut().zip(shorter).for_each(|(span, other)| *span = span.union(other));
                Ok((count.min(other_count), longer))
            },
        )?;
        let first = spans.partition_point(|span| span.start < period.start);
        let end = spans.partition_point(|span| span.end <= period.end).min(fewest);
        Ok(Some(Self { spans, whole: first as u32..end.max(first) as u32 }))
    }

    pub fn count(&self) -> usize {
        self.whole.len()
    }

    /// Those to take a mean over, and their mean length. The first is left out unless it is the only one, since it
    /// lacks the windows that lead into it.
    pub(super) fn typical(&self) -> Option<(Range<u32>, Nanos)> {
        let numbers = self.whole.start + u32::from(self.count() > 1)..self.whole.end;
        let total: Nanos = numbers.clone().map(|number| self.spans[number as usize].length()).sum();
        (!numbers.is_empty()).then(|| (numbers.clone(), Nanos::from_f64(total.as_f64() / numbers.len() as f64)))
    }

    pub(super) fn paused_in(&self, span: Span) -> Nanos {
        let next = self.spans.partition_point(|iteration| iteration.start <= span.start);
        let pairs = self.spans[next.saturating_sub(1)..].windows(2).take_while(|pair| pair[0].end < span.end);
        pairs.map(|pair| pair[1].start.min(span.end).since(pair[0].end.max(span.start))).sum()
    }
}

fn spans(timeline: &Timeline, track: &Track) -> Result<Vec<Span>> {
    let mut spans: Vec<Span> = Vec::new();
    track.events.for_each(|event| match spans.last_mut() {
        _ if track.ops[event.op as usize].kind == OpKind::Boundary => {
            spans.push(Span { start: event.span.end, end: event.span.end });
        }
        Some(last) => *last = last.union(event.span),
        None => spans.push(event.span),
    })?;
    Ok(spans.into_iter().map(|span| timeline.aligned(track, span)).collect())
}
