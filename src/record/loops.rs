//! Finds repeated sequences and nested loops in one thread's calls, as they come.
//!
//! After each call, the end of the order is folded for as long as it can be: into one more pass of the loop just before
//! it, or with an equal stretch just before it into a new loop. A loop is a symbol like any other, so loops nest.

use rustc_hash::FxHashMap;

use crate::ids::TiVec;
use crate::trace::native::{CallRecord, Repeat, StructureRecord, Symbol, SymbolId};

/// The longest pass that is looked for, with each inner loop as one. It bounds the memory of a program without loops.
const MAX_BODY: usize = 4096;
/// How many loops, and how many earlier places of the last symbol, are tried. It bounds the time that a call takes.
const MAX_CANDIDATES: usize = 24;

#[derive(Default)]
struct SymbolUse {
    /// Empty for a call.
    body: Vec<Repeat>,
    /// Where it last is in the order.
    latest: Option<usize>,
    /// The loops whose pass ends with it, most recently made first.
    ends: Vec<SymbolId>,
}

#[derive(Default)]
pub struct LoopFinder {
    symbols: TiVec<SymbolId, SymbolUse>,
    by_body: FxHashMap<Vec<Repeat>, SymbolId>,
    /// The order from place `forgotten` on.
    order: Vec<Repeat>,
    forgotten: usize,
    /// For each of `order`, where its symbol was before.
    earlier: Vec<Option<usize>>,
    unwritten: Vec<Symbol>,
    /// How much of `order` is as it was last written.
    unchanged: usize,
}

impl LoopFinder {
    pub fn define(&mut self, call: CallRecord) -> SymbolId {
        self.unwritten.push(Symbol::Call(call));
        self.symbols.push_and_get_key(SymbolUse::default())
    }

    #[inline]
    pub fn add(&mut self, call: SymbolId) {
        let mut next = Some(Repeat(call, 1));
        while let Some(repeat) = next {
            self.append(repeat);
            next = self.fold_pass(repeat.0).or_else(|| self.fold_pair(repeat.0));
        }
    }

    fn append(&mut self, Repeat(symbol, count): Repeat) {
        match self.order.last_mut() {
            Some(last) if last.0 == symbol => last.1 += count,
            _ => {
                self.earlier.push(self.symbols[symbol].latest.replace(self.forgotten + self.order.len()));
                self.order.push(Repeat(symbol, count));
            }
        }
        self.unchanged = self.unchanged.min(self.order.len() - 1);
    }

    fn remove_last(&mut self, count: usize) {
        let kept = self.order.len() - count;
        for (Repeat(symbol, _), earlier) in self.order.drain(kept..).zip(self.earlier.drain(kept..)).rev() {
            self.symbols[symbol].latest = earlier;
        }
    }

    /// Takes away an end that is one more pass of the loop before it.
    fn fold_pass(&mut self, last: SymbolId) -> Option<Repeat> {
        let is_continued = |&&outer: &&SymbolId| {
            let body = &self.symbols[outer].body;
            let before = self.order.len().checked_sub(body.len() + 1);
            before.is_some_and(|before| self.order[before].0 == outer && self.order.ends_with(body))
        };
        let outer = *self.symbols[last].ends.iter().find(is_continued)?;
        self.remove_last(self.symbols[outer].body.len());
        Some(Repeat(outer, 1))
    }

    /// Takes away the shortest end that is two equal stretches.
    fn fold_pair(&mut self, last: SymbolId) -> Option<Repeat> {
        let length = self.order.len();
        let earlier = |&place: &usize| self.earlier[place]?.checked_sub(self.forgotten);
        let places = std::iter::successors(earlier(&(length - 1)), earlier).take(MAX_CANDIDATES);
        let mut lengths = places.map(|place| length - 1 - place).take_while(|&pass| pass <= MAX_BODY.min(length / 2));
        let pass = lengths.find(|&pass| self.order[..length - pass].ends_with(&self.order[length - pass..]))?;
        let outer = *self.by_body.entry(self.order[length - pass..].to_vec()).or_insert_with_key(|body| {
            self.unwritten.push(Symbol::Sequence(body.clone()));
            self.symbols.push_and_get_key(SymbolUse { body: body.clone(), ..SymbolUse::default() })
        });
        let ends = &mut self.symbols[last].ends;
        ends.retain(|&other| other != outer);
        ends.insert(0, outer);
        ends.truncate(MAX_CANDIDATES);
        self.remove_last(2 * pass);
        Some(Repeat(outer, 2))
    }

    /// What has changed since the last time.
    pub fn changes(&mut self) -> StructureRecord {
        let (keep, order) = (self.forgotten + self.unchanged, self.order[self.unchanged..].to_vec());
        let old = self.order.len().saturating_sub(2 * MAX_BODY);
        self.order.drain(..old);
        self.earlier.drain(..old);
        (self.forgotten, self.unchanged) = (self.forgotten + old, self.order.len());
        StructureRecord { symbols: std::mem::take(&mut self.unwritten), keep, order, ..StructureRecord::default() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::trace::native::{Header, ThreadStructure};

    /// Each letter is a call, and the changes are written after every `block` of them.
    fn found(calls: &str, block: usize) -> ThreadStructure {
        let (mut finder, mut symbols, mut read) =
            (LoopFinder::default(), FxHashMap::default(), ThreadStructure::default());
        for letters in calls.as_bytes().chunks(block) {
            for &letter in letters {
                let call = CallRecord { function: char::from(letter).into(), begins: Vec::new() };
                let symbol = *symbols.entry(letter).or_insert_with(|| finder.define(call));
                finder.add(symbol);
            }
            read.add(finder.changes(), &Header::default()).unwrap();
        }
        read
    }

    fn shown(structure: &ThreadStructure, repeats: &[Repeat]) -> String {
        let one = |&Repeat(symbol, count): &Repeat| match &structure.symbols[symbol] {
            Symbol::Call(call) if count == 1 => call.function.clone(),
            Symbol::Call(call) => format!("{}{count}", call.function),
            Symbol::Sequence(body) => format!("({}){count}", shown(structure, body)),
        };
        repeats.iter().map(one).collect()
    }

    #[test]
    fn loops_nest_and_go_on_across_blocks() {
        let step = format!("{}ccc{}f", "ab".repeat(4), "de".repeat(2));
        let calls = format!("x{}{}y", format!("{}z", step.repeat(10)).repeat(7), step.repeat(3));
        for block in [1, 7, 10_000] {
            let structure = found(&calls, block);
            assert_eq!(shown(&structure, &structure.order), "x(((ab)4c3(de)2f)10z)7((ab)4c3(de)2f)3y");
        }
    }

    #[test]
    fn any_calls_unroll_as_they_came() {
        for seed in 0..30 {
            let mut random = fastrand::Rng::with_seed(seed);
            let word = |_| {
                String::from_iter((0..random.usize(1..6)).map(|_| random.char('a'..='e'))).repeat(random.usize(1..4))
            };
            // The longest are past what is remembered.
            let calls = String::from_iter((0..if seed == 0 { 8000 } else { 200 }).map(word));
            let structure = found(&calls, random.usize(1..500));
            assert_eq!(String::from_iter(structure.in_order().map(|(_, call)| call.function.as_str())), calls);
            assert_eq!(structure.calls(), calls.len() as u64);
        }
    }
}
