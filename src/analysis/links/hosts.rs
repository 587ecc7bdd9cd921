//! Which hosts explain the slow groups.

use std::collections::{BTreeMap, BTreeSet};

use super::Comparison;

/// The hosts that are in slow groups and in none of their healthy likes, each with those slow groups.
pub fn suspects(comparisons: &[Comparison], hosts: &[BTreeSet<usize>]) -> BTreeMap<usize, BTreeSet<usize>> {
    let mut suspects: BTreeMap<usize, BTreeSet<usize>> = BTreeMap::new();
    let slow: BTreeSet<usize> =
        comparisons.iter().flatten().filter(|(_, factor)| factor.is_some()).map(|(group, _)| *group).collect();
    for (group, &host) in slow.iter().flat_map(|&group| hosts[group].iter().map(move |host| (group, host))) {
        suspects.entry(host).or_default().insert(group);
    }
    let healthy = comparisons.iter().flatten().map(|(group, _)| *group).filter(|group| !slow.contains(group));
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
