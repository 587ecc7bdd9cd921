//! Orders a hang's waits by their distance from its cause.

use std::collections::{BTreeMap, BTreeSet};

use crate::analysis::evidence::{Culprit, Hang, HangWait};

/// First those that wait for a culprit or for nobody, then those that wait for these, and so on.
pub fn along_the_chain(mut rest: Vec<HangWait>, culprits: &[Culprit]) -> Vec<HangWait> {
    let (mut ordered, mut explained) = (Vec::new(), BTreeSet::from_iter(culprits.iter().map(|culprit| culprit.rank)));
    loop {
        let is_next = |wait: &mut HangWait| {
            wait.waiting_for.is_empty() || wait.waiting_for.iter().any(|rank| explained.contains(rank))
        };
        let mut next: Vec<HangWait> = rest.extract_if(.., is_next).collect();
        if next.is_empty() {
            ordered.append(&mut rest);
            return ordered;
        }
        next.sort_by_key(|wait| (wait.operation.is_none(), wait.waiting_for.len()));
        explained.extend(next.iter().flat_map(|wait| &wait.ranks));
        ordered.append(&mut next);
    }
}

/// What holds a wait up, by its place among a hang's culprits or waits.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Blocker {
    Culprit(usize),
    Wait(usize),
}

/// For each wait, the blocker nearest to the cause. That comes before it, so of ranks that wait for each other the
/// first has none.
pub fn blockers(hang: &Hang) -> Vec<Option<Blocker>> {
    let culprits = hang.culprits.iter().enumerate().map(|(place, one)| (one.rank, (place, Blocker::Culprit(place))));
    let mut known = BTreeMap::from_iter(culprits);
    Vec::from_iter(hang.waits.iter().enumerate().map(|(place, wait)| {
        let nearest =
            wait.waiting_for.iter().filter_map(|rank| known.get(rank)).min_by_key(|(order, _)| order).copied();
        for &rank in &wait.ranks {
            known.entry(rank).or_insert((hang.culprits.len() + place, Blocker::Wait(place)));
        }
        nearest.map(|(_, blocker)| blocker)
    }))
}
