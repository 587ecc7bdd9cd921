//! The order of a recorded program's calls, as sequences and loops. It is stored apart from their times.

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::records::{GroupRecord, Header};
use crate::ids::{TiVec, ids};
use crate::units::{OpKind, Rank};

/// No block adds more calls. So a reader's work is bounded by the size of the file.
pub const MAX_BLOCK_CALLS: u64 = 1 << 16;
/// Each level of loops at least doubles the number of calls.
const MAX_DEPTH: u32 = u64::BITS;

ids! {
    /// In one thread's symbols.
    pub struct SymbolId;
}

/// What is the same each time that one place in a program calls MPI.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CallRecord {
    pub function: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub begins: Vec<Begins>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Begins {
    pub op: OpKind,
    /// Of a send, or of a receive that names its sender.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peer: Option<Rank>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Symbol {
    Call(CallRecord),
    /// One pass of a loop.
    Sequence(Vec<Repeat>),
}

/// A symbol, so many times in a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Repeat(pub SymbolId, pub u64);

/// One block: what is new since that thread's block before.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct StructureRecord {
    pub thread: u32,
    /// All threads share their numbering.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub communicators: Vec<GroupRecord>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub symbols: Vec<Symbol>,
    /// How much of the thread's order stands. `order` replaces the rest.
    pub keep: usize,
    pub order: Vec<Repeat>,
}

/// All the calls of one thread.
#[derive(Debug, Default)]
pub struct ThreadStructure {
    pub symbols: TiVec<SymbolId, Symbol>,
    pub order: Vec<Repeat>,
    /// For each symbol, its calls and its levels of loops.
    sizes: TiVec<SymbolId, (u64, u32)>,
    calls: u64,
}

impl ThreadStructure {
    /// After this, every symbol can be followed.
    pub fn add(&mut self, record: StructureRecord, header: &Header) -> Result<()> {
        GroupRecord::check_all(&record.communicators, header.rank, header.world_size)?;
        for symbol in record.symbols {
            let size = match &symbol {
                Symbol::Call(call) => call.check(header).map(|()| (1, 0))?,
                Symbol::Sequence(body) => self.measure(body).map(|(calls, depth)| (calls, depth + 1))?,
            };
            ensure!(size.0 > 0 && size.1 <= MAX_DEPTH, "it has a loop that is empty, or nested too deeply");
            self.sizes.push(size);
            self.symbols.push(symbol);
        }
        let replaced = self.order.get(record.keep..).context("it keeps more calls than there are")?;
        let added = self.measure(&record.order)?.0.checked_sub(self.measure(replaced)?.0);
        self.calls += added.filter(|&added| added <= MAX_BLOCK_CALLS).context("it drops calls, or adds too many")?;
        self.order.splice(record.keep.., record.order);
        Ok(())
    }

    fn measure(&self, repeats: &[Repeat]) -> Result<(u64, u32)> {
        repeats.iter().try_fold((0u64, 0), |(calls, deepest), &Repeat(symbol, count)| {
            let &(each, depth) = self.sizes.get(symbol).context("it repeats a symbol that is not defined")?;
            ensure!(count > u64::from(depth > 0), "it has a loop of too few passes");
            let calls = each.checked_mul(count).and_then(|more| more.checked_add(calls));
            Ok((calls.context("it has too many calls")?, deepest.max(depth)))
        })
    }

    pub fn calls(&self) -> u64 {
        self.calls
    }

    pub fn calls_in(&self, symbol: SymbolId) -> u64 {
        self.sizes[symbol].0
    }

    /// Empty for a call.
    pub fn body(&self, symbol: SymbolId) -> &[Repeat] {
        match &self.symbols[symbol] {
            Symbol::Call(_) => &[],
            Symbol::Sequence(body) => body,
        }
    }

    pub fn first_call(&self, symbol: SymbolId) -> &CallRecord {
        match &self.symbols[symbol] {
            Symbol::Call(call) => call,
            Symbol::Sequence(body) => self.first_call(body[0].0),
        }
    }

    /// With the loops unrolled.
    pub fn in_order(&self) -> impl Iterator<Item = (SymbolId, &CallRecord)> {
        // At each level: what is left, and how many passes of its first have begun.
        let mut levels = vec![(&self.order[..], 0)];
        std::iter::from_fn(move || {
            loop {
                let (left, begun) = levels.last_mut()?;
                let Some(&Repeat(symbol, count)) = left.first() else {
                    levels.pop();
                    continue;
                };
                (*left, *begun) = if *begun + 1 == count { (&left[1..], 0) } else { (*left, *begun + 1) };
                match &self.symbols[symbol] {
                    Symbol::Call(call) => return Some((symbol, call)),
                    Symbol::Sequence(body) => levels.push((body, 0)),
                }
            }
        })
    }

    /// How often each symbol occurs in all.
    pub fn counts(&self) -> TiVec<SymbolId, u64> {
        let mut counts: TiVec<SymbolId, u64> = self.symbols.iter().map(|_| 0).collect();
        self.order.iter().for_each(|&Repeat(symbol, count)| counts[symbol] += count);
        for outer in self.symbols.keys().rev() {
            let passes = counts[outer];
            self.body(outer).iter().for_each(|&Repeat(symbol, count)| counts[symbol] += passes * count);
        }
        counts
    }
}

impl CallRecord {
    fn check(&self, header: &Header) -> Result<()> {
        for &Begins { op, peer } in &self.begins {
            let is_whole = match (op, peer) {
                (OpKind::Send | OpKind::Recv, Some(peer)) => peer != header.rank && peer.0 < header.world_size,
                (OpKind::Send | OpKind::SendRecv, None) | (_, Some(_)) => false,
                (_, None) => op.is_communication(),
            };
            ensure!(is_whole, "its {} has a {} operation with the wrong peer", self.function, op.name());
        }
        Ok(())
    }
}
