//! Ranks that communicate together.

use crate::ids::ids;
use crate::units::{GroupRank, Rank};

ids! {
    /// In `Program::groups`. It means nothing to another rank.
    pub struct RankGroupId;
}

/// What a group is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GroupLabel {
    /// Groups are connected, and a plan lists them, in this order.
    pub order: u8,
    pub name: &'static str,
}

/// Its members come in runs of `width` neighbours, which begin `stride` apart, unless they are `listed`.
/// That is how a trace records a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RankGroup {
    pub label: GroupLabel,
    pub first: Rank,
    pub stride: u32,
    pub width: u32,
    pub size: u32,
    /// Ascending.
    pub listed: Option<&'static [Rank]>,
}

impl RankGroup {
    /// The line of `size` ranks, `stride` apart, that passes through `rank`.
    pub fn through(rank: Rank, label: GroupLabel, stride: u32, size: u32) -> Self {
        let first = Rank(rank.0 - rank.0 / stride % size * stride);
        Self { label, first, stride, width: 1, size, listed: None }
    }

    /// `ranks` ascend. A list that it needs is never freed, which keeps groups cheap to copy.
    pub fn of(label: GroupLabel, ranks: &[Rank]) -> Self {
        let (first, size) = (ranks[0], ranks.len() as u32);
        let run = ranks.iter().zip(first.0..).take_while(|(rank, next)| rank.0 == *next).count() as u32;
        let (stride, width) = ranks.get(run as usize).map_or((1, 1), |second| (second.0 - first.0, run));
        let even = Self { label, first, stride, width, size, listed: None };
        let is_even = size.is_multiple_of(width) && even.ranks().zip(ranks).all(|(even, &rank)| even == rank);
        if is_even { even } else { Self { stride: 1, width: 1, listed: Some(ranks.to_vec().leak()), ..even } }
    }

    pub fn member(&self, position: GroupRank) -> Rank {
        if let Some(listed) = self.listed {
            return listed[position.0 as usize];
        }
        Rank(self.first.0 + position.0 / self.width * self.stride + position.0 % self.width)
    }

    pub fn ranks(self) -> impl Iterator<Item = Rank> {
        (0..self.size).map(move |position| self.member(GroupRank(position)))
    }

    /// The position of `rank`, which is a member.
    pub fn position(&self, rank: Rank) -> GroupRank {
        if let Some(listed) = self.listed {
            return GroupRank(listed.partition_point(|&member| member < rank) as u32);
        }
        let distance = rank.0 - self.first.0;
        GroupRank(distance / self.stride * self.width + distance % self.stride)
    }

    /// `elements` padded, so that the members get equal shares.
    pub fn padded(&self, elements: u64) -> u64 {
        elements.next_multiple_of(self.size.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_ranks_make_a_group_and_only_uneven_ones_are_listed() {
        let cases: [(&[u32], bool); 6] = [
            (&[3, 4, 5], false),
            (&[1, 7], false),
            (&[2, 3, 10, 11], false),
            (&[0, 1, 3], true),
            (&[0, 2, 5], true),
            (&[0, 1, 4, 6], true),
        ];
        for (ranks, is_listed) in cases {
            let ranks = Vec::from_iter(ranks.iter().copied().map(Rank));
            let group = RankGroup::of(GroupLabel { order: 0, name: "any" }, &ranks);
            assert_eq!((Vec::from_iter(group.ranks()), group.listed.is_some()), (ranks.clone(), is_listed));
            assert!(ranks.iter().zip(0..).all(|(&rank, place)| group.position(rank) == GroupRank(place)), "{ranks:?}");
        }
    }
}
