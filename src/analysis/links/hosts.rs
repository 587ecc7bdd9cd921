//! Which hosts explain the slow groups.

use std::collections::{BTreeMap, BTreeSet};

use super::Comparison;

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

/// The hosts that talk to others, but in no comparison are in some groups and not in all.
pub fn unchecked(comparisons: &[Comparison], hosts: &[BTreeSet<usize>]) -> Vec<usize> {
    let mut unchecked: BTreeSet<usize> = hosts.iter().filter(|hosts| hosts.len() > 1).flatten().copied().collect();
    for comparison in comparisons {
        let mut counts: BTreeMap<usize, usize> = BTreeMap::new();
        for hosts in comparison.groups.keys().map(|&group| &hosts[group]).filter(|hosts| hosts.len() > 1) {
            hosts.iter().for_each(|&host| *counts.entry(host).or_default() += 1);
        }
        counts
            .into_iter()
            .filter(|&(_, count)| count < comparison.groups.len())
            .for_each(|(host, _)| _ = unchecked.remove(&host));
    }
    unchecked.into_iter().collect()
}
