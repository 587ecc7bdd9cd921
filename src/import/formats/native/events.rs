//! Streams a native trace's events, holding one block at a time.

use std::borrow::Cow;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rustc_hash::FxHashMap;

use crate::ids::{OpId, TiSlice, TiVec};
use crate::trace::native::{Layout, Repetitions, TimesBlock};
use crate::trace::{Chunks, Event, EventSource, Op};
use crate::units::{Nanos, Span};

/// The place of the pause between iterations in `Track::ops`.
pub const BOUNDARY_OP: OpId = OpId(0);

/// A sequence, ready for decoding.
#[derive(PartialEq, Eq, Hash)]
pub struct SequenceLayout {
    layout: Layout,
    positions: Vec<SequencePosition>,
    /// How many of its positions each counter numbers.
    counts: TiVec<OpId, u32>,
}

#[derive(PartialEq, Eq, Hash)]
struct SequencePosition {
    op: OpId,
    /// The first op of its queue, whose counter numbers its events.
    counter: OpId,
    /// How many earlier positions have that counter.
    ordinal: u32,
}

impl SequenceLayout {
    /// `order` has each position's place in `ops`.
    pub fn new(layout: Layout, order: impl Iterator<Item = OpId>, ops: &TiSlice<OpId, Op>) -> Self {
        let mut first_of = FxHashMap::default();
        let counter_of: TiVec<OpId, OpId> =
            ops.iter_enumerated().map(|(id, op)| *first_of.entry(op.queue).or_insert(id)).collect();
        let mut counts: TiVec<OpId, u32> = ops.iter().map(|_| 0).collect();
        let positions = Vec::from_iter(order.map(|op| {
            counts[counter_of[op]] += 1;
            SequencePosition { op, counter: counter_of[op], ordinal: counts[counter_of[op]] - 1 }
        }));
        Self { layout, positions, counts }
    }
}

pub struct TraceEvents {
    pub path: PathBuf,
    pub layouts: Vec<Arc<SequenceLayout>>,
    pub blocks: Vec<TimesBlock>,
}

impl EventSource for TraceEvents {
    fn chunks(&self, most: usize) -> Chunks<'_> {
        let counters = self.layouts.iter().map(|layout| layout.counts.len()).max().unwrap_or(0);
        let (counters, (block, current, order, given, pause, last_end)) =
            (vec![0; counters].into(), Default::default());
        let mut reader = IterationReader { source: self, block, current, counters, order, given, pause, last_end };
        Box::new(std::iter::from_fn(move || {
            let chunk = reader.chunk(most).with_context(|| self.blocks[reader.block].place.unusable(&self.path));
            Some(chunk.transpose()?.map(Cow::Owned))
        }))
    }
}

/// Events are larger than their times, so they are made only as they are asked for.
struct IterationReader<'a> {
    source: &'a TraceEvents,
    block: usize,
    current: Option<(&'a SequenceLayout, Repetitions<'a>)>,
    /// As they stood before the current iteration.
    counters: TiVec<OpId, u32>,
    /// Its positions in order of start, and how many of them have been handed out.
    order: Vec<u32>,
    given: usize,
    /// The one before it, until that has been handed out.
    pause: Option<Event>,
    last_end: Option<Nanos>,
}

impl IterationReader<'_> {
    fn chunk(&mut self, most: usize) -> Result<Option<Vec<Event>>> {
        if self.given == self.order.len() && self.pause.is_none() && !self.begin_iteration()? {
            return Ok(None);
        }
        let Some((layout, repetitions)) = &self.current else { return Ok(None) };
        let (spans, left) = (repetitions.spans(), &self.order[self.given..]);
        let before_pause = |pause: Event| left.partition_point(|&at| spans[at as usize].start < pause.span.start);
        let count = self.pause.map_or(left.len(), before_pause).min(most);
        if count == 0 {
            return Ok(Some(Vec::from_iter(self.pause.take())));
        }
        self.given += count;
        Ok(Some(Vec::from_iter(left[..count].iter().map(|&at| {
            let SequencePosition { op, counter, ordinal } = layout.positions[at as usize];
            Event { span: spans[at as usize], op, sequence: self.counters[counter].wrapping_add(ordinal) }
        }))))
    }

    /// False if there is no other.
    fn begin_iteration(&mut self) -> Result<bool> {
        let ended = self.current.iter().flat_map(|(layout, _)| layout.counts.iter_enumerated());
        ended.for_each(|(id, &count)| self.counters[id] = self.counters[id].wrapping_add(count));
        while let Some(block) = self.source.blocks.get(self.block) {
            let layout = &*self.source.layouts[block.sequence as usize];
            let (_, repetitions) = match &mut self.current {
                Some(current) => current,
                none => {
                    none.insert((layout, Repetitions::new(&layout.layout, &block.place.read_body(&self.source.path)?)?))
                }
            };
            let Some((whole, spans)) = repetitions.next()? else {
                (self.block, self.current) = (self.block + 1, None);
                continue;
            };
            ensure!(spans.iter().all(|span| span.start <= span.end), "an operation ends before it starts");
            if self.order.len() != spans.len() {
                self.order = Vec::from_iter(0..spans.len() as u32);
            }
            // The order of the iteration before is nearly always right again.
            self.order.sort_by_key(|&at| (spans[at as usize].start, at));
            self.given = 0;
            self.pause = self.last_end.replace(whole.end).map(|start| {
                let next = self.counters[BOUNDARY_OP].wrapping_add(1);
                let sequence = std::mem::replace(&mut self.counters[BOUNDARY_OP], next);
                Event { span: Span { start, end: whole.start.max(start) }, op: BOUNDARY_OP, sequence }
            });
            return Ok(true);
        }
        Ok(false)
    }
}
