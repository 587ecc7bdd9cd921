//! What differs from one call of a recorded program to the next: its times, and its operations' sizes and tags.

use anyhow::{Context, Result, bail, ensure};

use super::block::{pack, put, take, unpack};
use crate::units::{Nanos, Rank, Span};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct CallValues {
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
    pub tag: u32,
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
        tag: u32,
        bytes: u64,
    },
}

/// As `put`, in a third of the time, which counts at a dozen numbers for each call.
#[inline(always)]
fn put_all<const N: usize>(out: &mut Vec<u8>, values: [u64; N]) {
    if values.iter().all(|&value| value < 0x80) {
        return out.extend_from_slice(&values.map(|value| value as u8));
    }
    for mut value in values {
        while value >= 0x80 {
            out.push(value as u8 | 0x80);
            value >>= 7;
        }
        out.push(value as u8);
    }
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
    pub fn push(&mut self, call: &CallValues) {
        let values = &mut self.values;
        for &BegunOperation { number, communicator, tag, bytes } in &call.begun {
            let later = number.wrapping_sub(std::mem::replace(&mut self.last_number, number));
            put_all(values, [later, communicator.into(), tag.into(), bytes.map_or(0, |bytes| bytes.saturating_add(1))]);
        }
        put_all(values, [call.completed.len() as u64]);
        for completion in &call.completed {
            let back = self.last_number.wrapping_sub(completion.number);
            match completion.ending {
                Ending::Done => put_all(values, [back, 0]),
                Ending::Void => put_all(values, [back, 1]),
                Ending::Received { source, tag, bytes } => {
                    put_all(values, [back, u64::from(source.0) + 2, tag.into(), bytes])
                }
            }
        }
        put_all(&mut self.gaps, [call.span.start.since(self.last_end).0.cast_unsigned()]);
        self.last_end = self.last_end.max(call.span.start);
        put_all(&mut self.lengths, [call.span.end.since(self.last_end).0.cast_unsigned()]);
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
    mut visit: impl FnMut(T, &CallValues) -> Result<()>,
) -> Result<()> {
    let (_, calls) = totals(&mut body)?;
    let columns = [column(&mut body)?, column(&mut body)?, column(&mut body)?];
    let [mut values, mut gaps, mut lengths] = columns.each_ref().map(Vec::as_slice);
    let (mut call, mut number) = (CallValues::default(), 0u64);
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
            let number = number.wrapping_sub(take(&mut values)?);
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
