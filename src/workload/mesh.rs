//! How ranks are laid out, and the groups that follow.

use std::fmt;

use serde::Serialize;

use super::Pattern;
use crate::units::{GroupRank, Rank};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum GroupLabel {
    Tp,
    Ep,
    Pp,
    Shard,
    Dp,
    ExpertShard,
    ExpertDp,
    Embedding,
}

impl GroupLabel {
    pub fn name(self) -> &'static str {
        match self {
            Self::Tp => "tp",
            Self::Ep => "ep",
            Self::Pp => "pp",
            Self::Shard => "shard",
            Self::Dp => "dp",
            Self::ExpertShard => "expert_shard",
            Self::ExpertDp => "expert_dp",
            Self::Embedding => "embedding",
        }
    }
}

/// Ranks that communicate together. On a mesh they are always evenly spaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Group {
    pub label: GroupLabel,
    pub first: Rank,
    pub stride: u32,
    pub size: u32,
}

impl Group {
    /// The line of `size` ranks, `stride` apart, that passes through `rank`.
    fn through(rank: Rank, label: GroupLabel, stride: u32, size: u32) -> Self {
        let first = Rank(rank.0 - rank.0 / stride % size * stride);
        Self { label, first, stride, size }
    }

    pub fn member(&self, position: GroupRank) -> Rank {
        Rank(self.first.0 + position.0 * self.stride)
    }

    pub fn ranks(self) -> impl Iterator<Item = Rank> {
        (0..self.size).map(move |position| self.member(GroupRank(position)))
    }

    /// The position of `rank`, which is a member.
    pub fn position(&self, rank: Rank) -> GroupRank {
        GroupRank((rank.0 - self.first.0) / self.stride)
    }

    /// `elements` padded, so that the members get equal shares.
    pub fn padded(&self, elements: u64) -> u64 {
        elements.next_multiple_of(self.size.into())
    }
}

/// The ranks that hold the same parameters: `shards` hold one copy between them, and each shard has `replicas`.
#[derive(Clone, Copy, Debug)]
pub struct Copies {
    pub shards: Group,
    pub replicas: Group,
}

/// Frameworks run TP fastest, then DP, then PP, and carve EP and shards out of DP. DLNetBench runs
/// TP or EP fastest, then PP, then DP, and its EP multiplies the world.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Mesh {
    pub dp: u32,
    pub pp: u32,
    pub tp: u32,
    pub ep: u32,
    /// How many data-parallel ranks share one copy of the parameters.
    pub shard: u32,
    #[serde(skip)]
    pub pattern: Pattern,
}

impl Mesh {
    #[cfg(test)]
    pub fn data_parallel(dp: u32) -> Self {
        Self { dp, pp: 1, tp: 1, ep: 1, shard: 1, pattern: Pattern::Framework }
    }

    /// The ranks of one stage of one replica.
    fn inner(&self) -> u32 {
        self.tp * if self.pattern == Pattern::Framework { 1 } else { self.ep }
    }

    /// Between data-parallel neighbours, and between stages.
    fn strides(&self) -> (u32, u32) {
        match self.pattern {
            Pattern::Framework => (self.inner(), self.inner() * self.dp),
            Pattern::Dlnetbench => (self.inner() * self.pp, self.inner()),
        }
    }

    pub fn world_size(&self) -> u32 {
        self.inner() * self.dp * self.pp
    }

    pub fn tp_group(&self, rank: Rank) -> Group {
        Group::through(rank, GroupLabel::Tp, 1, self.tp)
    }

    pub fn ep_group(&self, rank: Rank) -> Group {
        Group::through(rank, GroupLabel::Ep, self.tp, self.ep)
    }

    pub fn dp_group(&self, rank: Rank) -> Group {
        Group::through(rank, GroupLabel::Dp, self.strides().0, self.dp)
    }

    pub fn pp_group(&self, rank: Rank) -> Group {
        Group::through(rank, GroupLabel::Pp, self.strides().1, self.pp)
    }

    /// The two ends of the pipeline, if `rank` is one of them.
    pub fn embedding_group(&self, rank: Rank) -> Option<Group> {
        let pipeline = self.pp_group(rank);
        let ends = Group { label: GroupLabel::Embedding, stride: pipeline.stride * (self.pp - 1), size: 2, ..pipeline };
        (self.pp > 1 && ends.ranks().any(|end| end == rank)).then_some(ends)
    }

    pub fn dense_copies(&self, rank: Rank) -> Copies {
        let stride = self.strides().0;
        Copies {
            shards: Group::through(rank, GroupLabel::Shard, stride, self.shard),
            replicas: Group::through(rank, GroupLabel::Dp, stride * self.shard, self.dp / self.shard),
        }
    }

    /// An expert-parallel group holds each expert once, which counts towards `shard`.
    pub fn expert_copies(&self, rank: Rank) -> Copies {
        let (stride, copy) = (self.strides().0, self.shard.max(self.ep));
        Copies {
            shards: Group::through(rank, GroupLabel::ExpertShard, stride * self.ep, copy / self.ep),
            replicas: Group::through(rank, GroupLabel::ExpertDp, stride * copy, self.dp / copy),
        }
    }
}

impl fmt::Display for Mesh {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DP {}", self.dp)?;
        let carved = self.pattern == Pattern::Framework;
        let within = [("EP", if carved { self.ep } else { 1 }), ("shards of", self.shard)];
        let within: Vec<String> =
            within.iter().filter(|(_, n)| *n > 1).map(|(name, n)| format!("{name} {n}")).collect();
        if !within.is_empty() {
            write!(f, " ({})", within.join(", "))?;
        }
        let factors = [("PP", self.pp), ("TP", self.tp), ("EP", if carved { 1 } else { self.ep })];
        factors.iter().filter(|(_, n)| *n > 1).try_for_each(|(name, n)| write!(f, " x {name} {n}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ranks(group: Group) -> Vec<u32> {
        group.ranks().map(|rank| rank.0).collect()
    }

    #[test]
    fn groups_are_megatrons() {
        let mesh = Mesh { tp: 2, pp: 4, ..Mesh::data_parallel(2) };
        let groups = [mesh.tp_group(Rank(0)), mesh.dp_group(Rank(0)), mesh.pp_group(Rank(0))];
        assert_eq!(groups.map(ranks), [vec![0, 1], vec![0, 2], vec![0, 4, 8, 12]]);
        assert_eq!([15, 7].map(|rank| mesh.embedding_group(Rank(rank)).map(ranks)), [Some(vec![3, 15]), None]);

        let mesh = Mesh { ep: 4, pp: 2, ..Mesh::data_parallel(8) };
        let groups = [mesh.dp_group(Rank(0)), mesh.ep_group(Rank(0)), mesh.expert_copies(Rank(0)).replicas];
        assert_eq!(groups.map(ranks), [(0..8).collect(), vec![0, 1, 2, 3], vec![0, 4]]);
    }
}
