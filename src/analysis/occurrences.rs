//! Keeps the worst occurrences of each kind of collective.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::sweep::Collective;
use crate::trace::Timeline;
use crate::units::{Nanos, Span};

pub struct Occurrence {
    pub name: u32,
    pub group: u32,
    pub index: u64,
    pub step: Option<u64>,
    pub skew: Nanos,
    pub is_pair: bool,
    /// Each member's track and times, the latest first.
    pub members: Vec<(usize, Span)>,
    /// Whether the clocks are sure enough to say who was last.
    pub is_certain: bool,
}

/// A pipeline's pairs wait for each other by design, so they come after all else.
type Order = (bool, Reverse<Nanos>);

impl Occurrence {
    fn order(&self) -> Order {
        (self.is_pair, Reverse(self.skew))
    }
}

#[derive(Default)]
struct Kept {
    occurrences: Vec<Occurrence>,
    /// Only what comes before this can still be among the worst.
    bar: Option<Order>,
}

impl Kept {
    fn prune(&mut self, top: usize) {
        self.occurrences.sort_by_key(Occurrence::order);
        self.occurrences.truncate(top);
        self.bar = self.occurrences.last().map(Occurrence::order);
    }
}

pub struct Worst {
    threshold: Nanos,
    top: usize,
    by_name: FxHashMap<u32, Kept>,
}

impl Worst {
    pub fn new(threshold: Nanos, top: Option<usize>) -> Self {
        Self { threshold, top: top.unwrap_or(usize::MAX), by_name: FxHashMap::default() }
    }

    pub fn add(&mut self, timeline: &Timeline, collective: &Collective<'_>) {
        let (skew, name) = (collective.skew(), collective.op.name);
        if skew <= self.threshold || self.top == 0 {
            return;
        }
        let is_pair = collective.is_pair(timeline);
        let kept = self.by_name.entry(name).or_default();
        if kept.bar.is_some_and(|bar| bar <= (is_pair, Reverse(skew))) {
            return;
        }
        let mut members: Vec<_> =
            collective.members.iter().map(|member| (member.track as usize, member.span)).collect();
        members.sort_by_key(|(_, span)| Reverse(span.start));
        let is_certain = collective.latest_is_sure(timeline);
        let (group, index) = (collective.group, collective.index);
        kept.occurrences.push(Occurrence {
            name,
            group,
            index,
            step: collective.step(timeline),
            skew,
            is_pair,
            members,
            is_certain,
        });
        if kept.occurrences.len() / 2 >= self.top {
            kept.prune(self.top);
        }
    }

    /// Kind by kind in the order of `names`, the worst of each first.
    pub fn finish(mut self, names: impl Iterator<Item = u32>) -> Vec<Occurrence> {
        let of_kind = |name| {
            let mut kept = self.by_name.remove(&name).unwrap_or_default();
            kept.prune(self.top);
            kept.occurrences
        };
        let mut all: Vec<Occurrence> = names.flat_map(of_kind).collect();
        all.sort_by_key(|occurrence| occurrence.is_pair);
        all
    }
}
