//! Timestamps, stored as their small differences from what the sequence lets a reader predict.
//!
//! An operation is expected to start when the last thing it waits for ends, and to last as long as
//! planned, or else as long as it did the time before.

use std::ops::Range;

use anyhow::{Result, ensure};

use super::block::{pack, put, take, unpack};
use super::records::Sequence;
use crate::units::{Nanos, OpKind, Span};

/// What encoding and decoding need to know of a sequence.
#[derive(PartialEq, Eq, Hash)]
pub struct Layout {
    slots: Vec<OpSlot>,
    /// The positions that each slot waits for besides its first, end to end.
    waits: Vec<u32>,
}

#[derive(PartialEq, Eq, Hash)]
struct OpSlot {
    first_wait: Option<u32>,
    other_waits: Range<u32>,
    planned: Option<Nanos>,
    fused: bool,
    is_compute: bool,
}

impl Layout {
    pub fn new(sequence: &Sequence) -> Self {
        let mut last_on_stream = [None; 256];
        let (mut slots, mut waits) = (Vec::new(), Vec::new());
        for (position, op) in (0u32..).zip(sequence.in_order()) {
            let before = last_on_stream[usize::from(op.stream)].replace(position);
            let mut awaited = before.into_iter().chain(op.after.iter().map(|back| position - back));
            let (first_wait, from) = (awaited.next(), waits.len() as u32);
            waits.extend(awaited);
            let (other_waits, is_compute) = (from..waits.len() as u32, op.op == OpKind::Compute);
            slots.push(OpSlot { first_wait, other_waits, planned: op.planned_ns, fused: op.fused, is_compute });
        }
        Self { slots, waits }
    }

    pub fn len(&self) -> usize {
        self.slots.len()
    }

    /// The expected start and length at `position`. `spans` holds this repetition before that
    /// position, and the previous repetition from there on.
    #[inline(always)]
    fn expect(&self, slot: &OpSlot, position: usize, begin: Nanos, spans: &[Span]) -> (i64, i64) {
        let mut start = slot.first_wait.map_or(begin, |at| spans[at as usize].end);
        for wait in slot.other_waits.clone() {
            start = start.max(spans[self.waits[wait as usize] as usize].end);
        }
        (start.0, slot.planned.map_or(wrapping_length(spans[position]), |planned| planned.0))
    }
}

/// Differences wrap, so that any pair of 64-bit times survives the round trip.
fn wrapping_length(span: Span) -> i64 {
    span.end.0.wrapping_sub(span.start.0)
}

/// As `take`. Nearly all have up to four bytes, and those are read without a branch on how many.
#[inline(always)]
fn take_difference(bytes: &mut &[u8]) -> Result<i64> {
    let word = bytes.first_chunk().map_or(u32::MAX, |&first| u32::from_le_bytes(first));
    let last_bytes = !word & 0x8080_8080;
    if last_bytes == 0 {
        return take(bytes);
    }
    *bytes = &bytes[last_bytes.trailing_zeros() as usize / 8 + 1..];
    let word = word & (last_bytes ^ (last_bytes - 1));
    let zigzag = i64::from(word & 0x7f | word >> 1 & 0x7f << 7 | word >> 2 & 0x7f << 14 | word >> 3 & 0x7f << 21);
    Ok(zigzag >> 1 ^ -(zigzag & 1))
}

/// What a block of timestamps says of itself, uncompressed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BlockTotals {
    pub sequence: u32,
    pub first_iteration: u64,
    pub repetitions: u64,
    pub span: Span,
    pub compute: Nanos,
    pub communication: Nanos,
}

impl BlockTotals {
    pub fn read(body: &mut &[u8]) -> Result<Self> {
        let (sequence, first_iteration, repetitions) = (take(body)?, take(body)?, take(body)?);
        let (start, length): (i64, i64) = (take(body)?, take(body)?);
        let span = Span { start: Nanos(start), end: Nanos(start.wrapping_add(length)) };
        Ok(Self {
            sequence,
            first_iteration,
            repetitions,
            span,
            compute: Nanos(take(body)?),
            communication: Nanos(take(body)?),
        })
    }

    fn write(&self, body: &mut Vec<u8>) {
        for count in [self.sequence.into(), self.first_iteration, self.repetitions] {
            put(body, count);
        }
        for time in [self.span.start.0, wrapping_length(self.span), self.compute.0, self.communication.0] {
            put(body, time);
        }
    }
}

/// Gathers repetitions of one sequence into the body of one block.
pub struct TimesEncoder {
    pub totals: BlockTotals,
    data: Vec<u8>,
    spans: Vec<Span>,
    last_end: Nanos,
}

impl TimesEncoder {
    pub fn new(layout: &Layout, sequence: u32, first_iteration: u64, begin: Nanos) -> Self {
        let totals = BlockTotals {
            sequence,
            first_iteration,
            span: Span { start: begin, end: begin },
            ..BlockTotals::default()
        };
        Self { totals, data: Vec::new(), spans: vec![Span::default(); layout.len()], last_end: begin }
    }

    /// Adds an iteration. `spans` has one entry for each operation that is not fused.
    pub fn push(&mut self, layout: &Layout, begin: Nanos, spans: &[Span]) {
        put(&mut self.data, begin.0.wrapping_sub(self.last_end.0));
        self.last_end = begin;
        let mut given = spans.iter();
        for (position, slot) in layout.slots.iter().enumerate() {
            if slot.fused {
                self.spans[position] = self.spans[position - 1];
                continue;
            }
            let span = *given.next().expect("a span for each operation");
            let (start, length) = layout.expect(slot, position, begin, &self.spans);
            put(&mut self.data, span.start.0.wrapping_sub(start));
            put(&mut self.data, wrapping_length(span).wrapping_sub(length));
            self.spans[position] = span;
            self.last_end = self.last_end.max(span.end);
            *(if slot.is_compute { &mut self.totals.compute } else { &mut self.totals.communication }) += span.length();
        }
        self.totals.repetitions += 1;
        self.totals.span.end = self.last_end;
    }

    pub fn size(&self) -> usize {
        self.data.len()
    }

    pub fn into_body(self) -> Vec<u8> {
        let mut body = Vec::new();
        self.totals.write(&mut body);
        pack(&mut body, &self.data);
        body
    }
}

/// Decodes one block, an iteration at a time.
pub struct Repetitions<'a> {
    layout: &'a Layout,
    data: Vec<u8>,
    read: usize,
    left: u64,
    spans: Vec<Span>,
    last_end: Nanos,
}

impl<'a> Repetitions<'a> {
    pub fn new(layout: &'a Layout, mut body: &[u8]) -> Result<Self> {
        let totals = BlockTotals::read(&mut body)?;
        let spans = vec![Span::default(); layout.len()];
        Ok(Self { layout, data: unpack(body)?, read: 0, left: totals.repetitions, spans, last_end: totals.span.start })
    }

    /// Those of the latest iteration.
    pub fn spans(&self) -> &[Span] {
        &self.spans
    }

    /// The next iteration's own span, and that of each of its operations.
    pub fn next(&mut self) -> Result<Option<(Span, &[Span])>> {
        let mut data = &self.data[self.read..];
        if self.left == 0 {
            ensure!(data.is_empty(), "it holds more times than it says");
            return Ok(None);
        }
        self.left -= 1;
        let begin = Nanos(self.last_end.0.wrapping_add(take(&mut data)?));
        let (spans, mut end) = (&mut self.spans[..], begin);
        for (position, slot) in self.layout.slots.iter().enumerate() {
            let span = if slot.fused {
                spans[position - 1]
            } else {
                let (start, length) = self.layout.expect(slot, position, begin, spans);
                let start = start.wrapping_add(take_difference(&mut data)?);
                let length = length.wrapping_add(take_difference(&mut data)?);
                Span { start: Nanos(start), end: Nanos(start.wrapping_add(length)) }
            };
            (spans[position], end) = (span, end.max(span.end));
        }
        (self.read, self.last_end) = (self.data.len() - data.len(), end);
        Ok(Some((Span { start: begin, end: self.last_end }, &self.spans)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn differences_of_every_length_are_read_back_wherever_the_data_ends() {
        let near_powers = (0..63).flat_map(|bits| [-1, 0, 1].map(|off| (1i64 << bits) + off));
        for value in near_powers.flat_map(|value| [value, -value]).chain([i64::MIN, i64::MAX]) {
            for rest in [&[][..], &[0xff], &[1, 0x80, 0xff, 0]] {
                let mut bytes = Vec::new();
                put(&mut bytes, value);
                assert!(take_difference(&mut &bytes[..bytes.len() - 1]).is_err(), "{value}");
                bytes.extend(rest);
                let mut unread = &bytes[..];
                assert_eq!((take_difference(&mut unread).unwrap(), unread), (value, rest));
            }
        }
    }
}
