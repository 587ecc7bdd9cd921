//! More data-parallel replicas than were recorded. Each does what a recorded one did, so the batch grows with them.

use anyhow::{Context, Result, bail, ensure};

use super::label::PlanLabel;
use super::plan::{Plan, PlanGroup, PlanGroupId, PlanRank};
use crate::ids::{TiVec, ti_vec};
use crate::numbering::Numbering;
use crate::program::Traffic;
use crate::sets::distinct;
use crate::text::counted;
use crate::units::Rank;

/// Over all groups of a widened plan, which lists them. So many take about half a gigabyte.
const MAX_MEMBERS: u64 = 1 << 22;

/// Ranks that are `stride` apart, in blocks of `size` of them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ReplicaAxis {
    stride: u32,
    pub size: u32,
}

impl ReplicaAxis {
    /// That of a group, if groups like it can fill the job.
    pub fn of(ranks: &[Rank], world_size: u32) -> Option<Self> {
        let axis = Self { stride: ranks.get(1)?.0 - ranks[0].0, size: ranks.len() as u32 };
        let is_line = ranks.iter().zip(0..).all(|(&rank, place)| axis.moved(ranks[0], axis, place) == rank);
        (is_line && world_size.is_multiple_of(axis.stride * axis.size)).then_some(axis)
    }

    fn place(self, rank: Rank) -> u32 {
        rank.0 / self.stride % self.size
    }

    /// The rank at `place` of the `other` axis, whose place on all other axes is that of `rank` here.
    fn moved(self, rank: Rank, other: Self, place: u32) -> Rank {
        Rank(rank.0 % self.stride + self.stride * (place + other.size * (rank.0 / self.stride / self.size)))
    }
}

impl Plan {
    /// Where replicas are also sharded, it is their number that grows.
    pub fn replica_axis(&self) -> Option<ReplicaAxis> {
        let labelled = |label| self.groups.iter().filter(move |group| group.label == label);
        let group = [PlanLabel::Dp, PlanLabel::Shard]
            .into_iter()
            .find_map(|label| labelled(label).max_by_key(|one| one.ranks.len()));
        ReplicaAxis::of(&group?.ranks, self.ranks.len() as u32)
    }

    /// For each group, whether it takes in the new replicas. The others are repeated among those.
    fn growing_groups(&self, axis: ReplicaAxis) -> TiVec<PlanGroupId, bool> {
        let mut exchanges = ti_vec![false; self.groups.len()];
        for rank in &self.ranks {
            for comm in self.programs[rank.program].iter().filter_map(|one| one.comm.as_ref()) {
                let is_shared =
                    matches!(comm.traffic, Traffic::AllReduce(_) | Traffic::AllGather(_) | Traffic::ReduceScatter(_));
                exchanges[rank.groups[comm.group]] |= !is_shared;
            }
        }
        let grows = |(group, exchanges): (&PlanGroup, bool)| {
            let spans_axis = places(group, axis) == axis.size as usize;
            !exchanges
                && match group.label {
                    PlanLabel::Dp | PlanLabel::ExpertDp => true,
                    PlanLabel::Shard | PlanLabel::ExpertShard | PlanLabel::World | PlanLabel::Other => spans_axis,
                    _ => false,
                }
        };
        self.groups.iter().zip(exchanges).map(grows).collect()
    }

    pub fn widened(self, world_size: u32) -> Result<Self> {
        let recorded = self.ranks.len() as u32;
        let job = format!("the job has {}", counted(recorded, "rank"));
        let from = self.replica_axis().with_context(|| {
            format!("{job} and no data-parallel axis to widen to {world_size}; replay it on {recorded}")
        })?;
        let grows = self.growing_groups(from);
        let ties_replicas = self.groups.iter().zip(&grows).any(|(group, grows)| !grows && places(group, from) > 1);
        let unit = if ties_replicas { recorded } else { recorded / from.size };
        if world_size < recorded || !world_size.is_multiple_of(unit) {
            bail!(
                "{job}, and cannot run on {world_size}; use {recorded}, or more replicas with {} or {}",
                recorded + unit,
                recorded + 2 * unit
            );
        }
        let members: u64 = self.groups.iter().map(|group| group.ranks.len() as u64).sum();
        let most = MAX_MEMBERS * u64::from(recorded) / members / u64::from(unit) * u64::from(unit);
        ensure!(
            u64::from(world_size) <= most,
            "{job}, and on {world_size} its groups would have over {MAX_MEMBERS} members in all; use {} or fewer",
            most.max(recorded.into())
        );
        let to = ReplicaAxis { size: world_size / (recorded / from.size), ..from };
        // A new group is an old one, with the first place of the copy that it is in.
        let mut groups = Numbering::<PlanGroupId, (PlanGroupId, Option<u32>)>::default();
        let ranks = (0..world_size).map(Rank).map(|rank| {
            let place = to.place(rank);
            let like = &self.ranks[to.moved(rank, from, place % from.size).0 as usize];
            let own =
                like.groups.iter().map(|&old| groups.number((old, (!grows[old]).then_some(place - place % from.size))));
            PlanRank { program: like.program, groups: own.collect() }
        });
        let ranks = ranks.collect();
        let groups = groups.keys.into_iter().map(|(old, copy)| {
            let (PlanGroup { label, ranks }, copies) =
                (&self.groups[old], copy.map_or(0..to.size, |first| first..first + 1));
            let copies = |&rank: &Rank| {
                let places = copies.clone().step_by(from.size as usize).map(move |first| first + from.place(rank));
                places.filter(|&place| place < to.size).map(move |place| from.moved(rank, to, place))
            };
            PlanGroup { label: *label, ranks: distinct(ranks.iter().flat_map(copies)) }
        });
        Ok(Self { groups: groups.collect(), ranks, ..self })
    }
}

/// How many places of the axis a group's members have.
fn places(group: &PlanGroup, axis: ReplicaAxis) -> usize {
    distinct(group.ranks.iter().map(|&rank| axis.place(rank))).len()
}
