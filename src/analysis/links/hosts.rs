//! Which hosts explain the slow groups, and which could have.

use std::collections::{BTreeMap, BTreeSet};

use super::{Comparison, Entry, FASTEST, SHORTEST_LOSS, SLOW, Traffic};

/// The hosts that are in slow groups and in none of their healthy likes, each with those slow groups.
pub fn suspects(comparisons: &[Comparison], hosts: &[BTreeSet<usize>]) -> BTreeMap<usize, BTreeSet<usize>> {
    let mut suspects: BTreeMap<usize, BTreeSet<usize>> = BTreeMap::new();
    let slow: BTreeSet<usize> = comparisons.iter().flat_map(Comparison::slow).map(|slow| slow.group).collect();
    for (group, &host) in slow.iter().flat_map(|&group| hosts[group].iter().map(move |host| (group, host))) {
        suspects.entry(host).or_default().insert(group);
    }
    let healthy = comparisons
        .iter()
        .flat_map(|comparison| comparison.groups.keys().copied())
        .filter(|group| !slow.contains(group));
    for host in healthy.flat_map(|group| &hosts[group]) {
        suspects.remove(host);
    }
    suspects
}

/// Takes the hosts that explain most slow groups, until no more can be explained.
pub fn fewest(mut suspects: BTreeMap<usize, BTreeSet<usize>>) -> Vec<Vec<usize>> {
    let mut sets = Vec::new();
    while let Some(most) =
        suspects.values().rev().max_by_key(|groups| groups.len()).filter(|groups| !groups.is_empty()).cloned()
    {
        sets.push(suspects.iter().filter(|(_, groups)| **groups == most).map(|(&host, _)| host).collect());
        suspects.values_mut().for_each(|groups| groups.retain(|group| !most.contains(group)));
    }
    sets
}

/// The hosts whose links would make one of these like `entries` slow, if they took `SLOW` times as long.
pub fn tested(entries: &[Entry], hosts: &[BTreeSet<usize>]) -> BTreeSet<usize> {
    // For each size: how many entries have it, and how many of those have each host.
    let mut sizes: BTreeMap<u64, (usize, BTreeMap<usize, usize>)> = BTreeMap::new();
    for entry in entries {
        let (all, with) = sizes.entry(entry.bytes).or_default();
        *all += 1;
        hosts[entry.group].iter().for_each(|&host| *with.entry(host).or_default() += 1);
    }
    let is_telling = |entry: &&Entry| {
        hosts[entry.group].len() > 1 && entry.times[0].scaled(SLOW - 1.0) >= SHORTEST_LOSS.max(entry.spread)
    };
    let mut tested = BTreeSet::new();
    for entry in entries.iter().filter(is_telling) {
        // A much larger message would allow this one more time than it needs.
        let like = sizes.range(entry.bytes.div_ceil(2)..=entry.bytes.saturating_add(entry.bytes / 16));
        let has_healthy_like = |host: &usize| {
            like.clone()
                .any(|(_, (all, with))| all - with.get(host).unwrap_or(&0) > (FASTEST * (all - 1) as f64) as usize)
        };
        tested.extend(hosts[entry.group].iter().copied().filter(has_healthy_like));
    }
    tested
}

/// What crosses to one of the `slow` hosts, and has no like in any of `sets` that does not.
pub fn untested_traffic<'a>(
    sets: impl Iterator<Item = &'a Vec<Entry>>,
    slow: &[usize],
    hosts: &[BTreeSet<usize>],
) -> Vec<Traffic> {
    let crosses =
        |entry: &&Entry| hosts[entry.group].len() > 1 && slow.iter().any(|host| hosts[entry.group].contains(host));
    let mut is_tested: BTreeMap<Traffic, bool> = BTreeMap::new();
    for entries in sets {
        let sizes = BTreeSet::from_iter(entries.iter().filter(|entry| !crosses(entry)).map(|entry| entry.bytes));
        for entry in entries.iter().filter(crosses) {
            let has_like = sizes.range(entry.bytes.div_ceil(2)..=entry.bytes.saturating_mul(2)).next().is_some();
            *is_tested.entry(entry.traffic).or_default() |= has_like;
        }
    }
    is_tested.into_iter().filter(|(_, is_tested)| !is_tested).map(|(traffic, _)| traffic).collect()
}
