//! The ways in which jobs divide their ranks into groups, as far as they differ for the network.

use serde::{Deserialize, Serialize};

use crate::sets::distinct;
use crate::simulate::{Network, NetworkShape};
use crate::stats::spread_over;
use crate::units::Rank;

/// Each takes as long as a sweep. So many cover every shape of a few switches.
const MAX_SPLITS: usize = 12;

/// All ranks, in groups of `size` whose members are `stride` apart.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct RankSplit {
    pub size: u32,
    pub stride: u32,
}

impl RankSplit {
    /// The place of a rank's group in `groups`.
    pub fn group_of(self, rank: Rank) -> usize {
        (rank.0 / (self.size * self.stride) * self.stride + rank.0 % self.stride) as usize
    }

    /// `numbers` has each rank's number in the network's file, and so has the result.
    pub fn groups(self, numbers: &[Rank]) -> Vec<Vec<Rank>> {
        let mut groups = vec![Vec::new(); numbers.len() / self.size as usize];
        (0..).map(Rank).zip(numbers).for_each(|(rank, &number)| groups[self.group_of(rank)].push(number));
        groups.iter_mut().for_each(|group| group.sort());
        groups
    }
}

/// Each with the shapes of group that it is measured for. The last has all ranks in one.
pub fn splits(network: &Network, numbers: &[Rank]) -> Vec<(RankSplit, Vec<NetworkShape>)> {
    let divisors = |whole: u32| (1..=whole).filter(move |&part| whole.is_multiple_of(part));
    let ranks = numbers.len() as u32;
    let all =
        divisors(ranks).skip(1).flat_map(|size| divisors(ranks / size).map(move |stride| RankSplit { size, stride }));
    let shapes = |split: RankSplit| distinct(split.groups(numbers).iter().map(|group| network.shape_of(group)));
    let (mut all, mut known) = (Vec::from_iter(all.map(|split| (split, shapes(split)))), Vec::new());
    // Where all groups are alike, a shape is measured in most of them.
    all.sort_by_key(|(split, shapes)| (split.size, shapes.len()));
    all.retain_mut(|(_, shapes)| {
        shapes.retain(|shape| !known.contains(shape));
        known.extend_from_slice(shapes);
        !shapes.is_empty()
    });
    let smaller = all.len() - 1;
    spread_over(smaller, MAX_SPLITS - 1).chain([smaller]).map(|at| all[at].clone()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simulate::{Link, Switches};

    fn found(ranks: u32, per_host: u32, per_switch: Option<u32>) -> Vec<[u32; 2]> {
        let link = Link { latency_us: 0.0, bandwidth_gb_s: 1.0 };
        let switches =
            per_switch.map(|hosts| Switches { hosts, uplink_gb_s: 1.0, per_rail: false, except: Vec::new() });
        let network = Network { switches, ..Network::of_links(per_host, link, link) };
        let found = splits(&network, &Vec::from_iter((0..ranks).map(Rank)));
        found.into_iter().map(|(split, _)| [split.size, split.stride]).collect()
    }

    #[test]
    fn a_split_is_measured_only_if_its_groups_have_a_new_shape() {
        assert_eq!(found(7, 1, None), [[7, 1]]);
        assert_eq!(found(8, 1, None), [[2, 1], [4, 1], [8, 1]]);
        assert_eq!(found(8, 1, Some(4)), [[2, 1], [2, 4], [4, 1], [4, 2], [8, 1]]);
        assert_eq!(found(6, 3, None), [[2, 3], [2, 1], [3, 1], [3, 2], [6, 1]]);
        let large = found(4096, 8, Some(32));
        assert_eq!((large.len(), large.last()), (MAX_SPLITS, Some(&[4096, 1])));
    }
}
