//! What differs from one call of a recorded program to the next: its times, and its operations' sizes and tags.

use anyhow::{Context, Result, bail, ensure};

use super::block::{pack, put, take, unpack};
use crate::units::{Nanos, Rank, Span};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TimedCall {
    pub span: Span,
    /// One for each that its `CallRecord` begins.
    pub begun: Vec<BegunOperation>,
    pub completed: Vec<Completion>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BegunOperation {
    /// Counts the operations of all the rank's threads, in the order in which they were posted.
    pub number: u64,
    pub communicator: u32,
    pub tag: i32,
    pub bytes: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Completion {
    pub number: u64,
    pub ending: Ending,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Done,
    /// It was cancelled, or failed.
    Void,
    Received {
        source: Rank,
        tag: i32,
        bytes: u64,
    },
}

/// Gathers one thread's calls into the body of one block. Like values lie together, since they then compress best.
#[derive(Default)]
pub struct CallsEncoder {
    pub calls: u64,
    values: Vec<u8>,
    gaps: Vec<u8>,
    lengths: Vec<u8>,
    last_number: u64,
    last_end: Nanos,
}

impl CallsEncoder {
    #[inline]
    pub fn push(&mut self, call: &TimedCall) {
        let values = &mut self.values;
        for begun in &call.begun {
            put(values, begun.number.wrapping_sub(std::mem::replace(&mut self.last_number, begun.number)));
            put(values, begun.communicator);
            put(values, begun.tag);
            put(values, begun.bytes.map_or(0, |bytes| bytes.saturating_add(1)));
        }
        put(values, call.completed.len());
        for completion in &call.completed {
            put(values, self.last_number.wrapping_sub(completion.number).cast_signed());
            match completion.ending {
                Ending::Done => values.push(0),
                Ending::Void => values.push(1),
                Ending::Received { source, tag, bytes } => {
                    put(values, u64::from(source.0) + 2);
                    put(values, tag);
                    put(values, bytes);
                }
            }
        }
        put(&mut self.gaps, call.span.start.since(self.last_end).0.cast_unsigned());
        self.last_end = self.last_end.max(call.span.start);
        put(&mut self.lengths, call.span.end.since(self.last_end).0.cast_unsigned());
        self.last_end = self.last_end.max(call.span.end);
        self.calls += 1;
    }

    pub(super) fn into_body(self, thread: u32) -> Vec<u8> {
        let mut body = Vec::new();
        put(&mut body, thread);
        put(&mut body, self.calls);
        for column in [self.values, self.gaps, self.lengths] {
            let mut packed = Vec::new();
            pack(&mut packed, &column);
            put(&mut body, packed.len());
            body.extend(packed);
        }
        body
    }
}

/// A block's thread, and its number of calls.
pub(super) fn totals(body: &mut &[u8]) -> Result<(u32, u64)> {
    Ok((take(body)?, take(body)?))
}

/// Decodes one block. `begins` gives the next call's number of operations, and something to `visit` it with.
pub(super) fn decode<T>(
    mut body: &[u8],
    mut begins: impl FnMut() -> Option<(usize, T)>,
    mut visit: impl FnMut(T, &TimedCall) -> Result<()>,
) -> Result<()> {
    let (_, calls) = totals(&mut body)?;
    let columns = [column(&mut body)?, column(&mut body)?, column(&mut body)?];
    let [mut values, mut gaps, mut lengths] = columns.each_ref().map(Vec::as_slice);
    let (mut call, mut number) = (TimedCall::default(), 0u64);
    for _ in 0..calls {
        let (operations, known) = begins().context("it has more calls than its structure")?;
        let start = call.span.end + duration(&mut gaps)?;
        call.span = Span { start, end: start + duration(&mut lengths)? };
        call.begun.clear();
        for _ in 0..operations {
            number = number.wrapping_add(take(&mut values)?);
            let (communicator, tag, bytes) = (take(&mut values)?, take(&mut values)?, take::<u64>(&mut values)?);
            call.begun.push(BegunOperation { number, communicator, tag, bytes: bytes.checked_sub(1) });
        }
        call.completed.clear();
        for _ in 0..take::<u64>(&mut values)? {
            let number = number.wrapping_sub(take::<i64>(&mut values)?.cast_unsigned());
            call.completed.push(Completion { number, ending: ending(&mut values)? });
        }
        visit(known, &call)?;
    }
    ensure!(values.is_empty() && gaps.is_empty() && lengths.is_empty(), "it holds more calls than it says");
    Ok(())
}

fn column(body: &mut &[u8]) -> Result<Vec<u8>> {
    let length = take(body)?;
    let Some(packed) = body.split_off(..length) else { bail!("a column is cut short") };
    unpack(packed)
}

fn duration(column: &mut &[u8]) -> Result<Nanos> {
    Ok(Nanos(take::<u64>(column)?.try_into()?))
}

fn ending(values: &mut &[u8]) -> Result<Ending> {
    Ok(match take::<u32>(values)? {
        0 => Ending::Done,
        1 => Ending::Void,
        source => Ending::Received { source: Rank(source - 2), tag: take(values)?, bytes: take(values)? },
    })
}
