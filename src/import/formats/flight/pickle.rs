//! Reads a pickle as data. Only the opcodes that build plain values are known, so nothing in one can be run. Nothing
//! recurses, so nesting costs no more than any other value.

use anyhow::{Context, Result, bail, ensure};

use super::tree::{DumpTree, DumpValue, MAX_VALUES, ValueId, too_many_values};

pub const PROTO: u8 = 0x80;

struct PickleMachine<'t, 'a> {
    rest: &'a [u8],
    tree: &'t mut DumpTree<'a>,
    stack: Vec<ValueId>,
    marks: Vec<usize>,
    memo: Vec<Option<ValueId>>,
}

/// Gives the outermost value.
pub fn read<'a>(bytes: &'a [u8], tree: &mut DumpTree<'a>) -> Result<ValueId> {
    let mut machine = PickleMachine { rest: bytes, tree, stack: Vec::new(), marks: Vec::new(), memo: Vec::new() };
    loop {
        let at = bytes.len() - machine.rest.len();
        let held = machine.tree.values.len().max(machine.stack.len()).max(machine.marks.len());
        ensure!(held < MAX_VALUES, too_many_values());
        let done = match machine.rest.split_off_first() {
            Some(b'.') => return machine.stack.pop().context("it holds nothing"),
            Some(&opcode) => machine.obey(opcode, bytes.len()),
            None => bail!("it is cut short"),
        };
        match done {
            Some(true) => {}
            Some(false) => bail!("byte {at} asks for more than plain data, and a pickle is never run"),
            None => bail!("it is cut short or damaged at byte {at}"),
        }
    }
}

impl<'a> PickleMachine<'_, 'a> {
    /// `None` where the pickle is damaged, and false for an opcode that is not for data.
    #[inline]
    fn obey(&mut self, opcode: u8, file_bytes: usize) -> Option<bool> {
        match opcode {
            PROTO => _ = self.take(1)?,
            // A frame only says how much to read ahead.
            0x95 => _ = self.take(8)?,
            b'(' => self.marks.push(self.stack.len()),
            b'N' => self.push(DumpValue::Null),
            0x88 | 0x89 => self.push(DumpValue::Bool(opcode == 0x88)),
            b'K' | b'M' => self
                .unsigned(if opcode == b'K' { 1 } else { 2 })
                .map(|value| self.push(DumpValue::Integer(value as i64)))?,
            b'J' => self.signed(4).map(|value| self.push(value))?,
            0x8a => self.unsigned(1).and_then(|length| self.signed(length)).map(|value| self.push(value))?,
            b'G' => {
                self.take(8)?.try_into().ok().map(|bytes| self.push(DumpValue::Float(f64::from_be_bytes(bytes))))?
            }
            0x8c | b'C' => self.text(1)?,
            b'X' | b'B' => self.text(4)?,
            0x8d => self.text(8)?,
            b']' | b')' => self.push(DumpValue::List(Vec::new())),
            b'}' => self.push(DumpValue::Dict(Vec::new())),
            0x85..=0x87 => self.last(usize::from(opcode - 0x84)).map(|items| self.push(DumpValue::List(items)))?,
            b't' => self.marked().map(|items| self.push(DumpValue::List(items)))?,
            b'a' => self.last(1).and_then(|items| self.add_to_top(items))?,
            b's' => self.last(2).and_then(|items| self.add_to_top(items))?,
            b'e' | b'u' => self.marked().and_then(|items| self.add_to_top(items))?,
            b'q' | b'r' => {
                self.unsigned(if opcode == b'q' { 1 } else { 4 }).and_then(|at| self.remember(at, file_bytes))?
            }
            0x94 => self.remember(self.memo.len(), file_bytes)?,
            b'h' | b'j' => {
                let place = self.unsigned(if opcode == b'h' { 1 } else { 4 })?;
                self.stack.push((*self.memo.get(place)?)?);
            }
            _ => return Some(false),
        }
        Some(true)
    }

    fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.rest.split_off(..length)
    }

    fn unsigned(&mut self, length: usize) -> Option<usize> {
        Some(self.take(length)?.iter().rfold(0, |value, &byte| value << 8 | usize::from(byte)))
    }

    /// One beyond 64 bits is of no use here.
    fn signed(&mut self, length: usize) -> Option<DumpValue<'a>> {
        let bytes = self.take(length)?;
        let sign = bytes.last().map_or(0, |&last| i64::from(last.cast_signed() >> 7));
        let value = bytes.iter().rfold(sign, |value, &byte| value << 8 | i64::from(byte));
        Some(if length <= 8 { DumpValue::Integer(value) } else { DumpValue::Null })
    }

    fn text(&mut self, length_bytes: usize) -> Option<()> {
        let length = self.unsigned(length_bytes)?;
        self.take(length).map(|bytes| self.push(DumpValue::Text(String::from_utf8_lossy(bytes))))
    }

    fn push(&mut self, value: DumpValue<'a>) {
        self.stack.push(self.tree.values.push_and_get_key(value));
    }

    fn last(&mut self, count: usize) -> Option<Vec<ValueId>> {
        Some(self.stack.split_off(self.stack.len().checked_sub(count)?))
    }

    fn marked(&mut self) -> Option<Vec<ValueId>> {
        let count = self.stack.len().checked_sub(self.marks.pop()?)?;
        self.last(count)
    }

    fn add_to_top(&mut self, items: Vec<ValueId>) -> Option<()> {
        let (DumpValue::List(all) | DumpValue::Dict(all)) = &mut self.tree.values[*self.stack.last()?] else {
            return None;
        };
        if all.is_empty() {
            *all = items
        } else {
            all.extend(items)
        }
        Some(())
    }

    /// Places are given out in order, so none is beyond the file's length.
    fn remember(&mut self, place: usize, file_bytes: usize) -> Option<()> {
        let top = self.stack.last().copied().filter(|_| place < file_bytes.min(MAX_VALUES))?;
        self.memo.resize(self.memo.len().max(place + 1), None);
        self.memo[place] = Some(top);
        Some(())
    }
}
