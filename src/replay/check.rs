//! A plan may have been damaged or edited, so all that running it relies on is checked.

use anyhow::{Context, Result, bail, ensure};
use rustc_hash::FxHashMap;

use super::plan::{Plan, PlanGroupId, PlanInstruction};
use crate::program::{Comm, RankGroupId, Traffic};
use crate::units::{Dtype, Nanos, Rank};

/// Bounds that keep sums of times and sizes within 64 bits.
const MAX_TIME: Nanos = Nanos::seconds(30 * 24 * 3600);
const MAX_ELEMENTS: u64 = 1 << 48;

impl Plan {
    pub fn check(&self) -> Result<()> {
        ensure!(!self.ranks.is_empty(), "it has no ranks");
        for (id, group) in self.groups.iter_enumerated() {
            let fits = group.ranks.last().is_some_and(|last| (last.0 as usize) < self.ranks.len());
            let is_sound = fits && group.ranks.len() > 1 && group.ranks.is_sorted_by(|a, b| a < b);
            ensure!(is_sound, "group {} is not two or more of its ranks, ascending", id.0);
        }
        for (rank, own) in (0..).map(Rank).zip(&self.ranks) {
            let has_rank =
                |&id: &PlanGroupId| self.groups.get(id).is_some_and(|one| one.ranks.binary_search(&rank).is_ok());
            ensure!(own.groups.iter().all(has_rank), "rank {rank} names a group that it is not in");
            let program = self.programs.get(own.program).filter(|program| !program.is_empty());
            for (place, one) in program.with_context(|| format!("rank {rank} has no program"))?.iter().enumerate() {
                self.check_instruction(rank, place, one)
                    .with_context(|| format!("instruction {place} of rank {rank}"))?;
            }
        }
        self.run_serially()
    }

    fn check_instruction(&self, rank: Rank, place: usize, one: &PlanInstruction) -> Result<()> {
        ensure!(one.after.iter().all(|&id| usize::from(id) < place), "it waits for one that is not before it");
        let is_sane = |time: &Nanos| (Nanos::ZERO..=MAX_TIME).contains(time);
        ensure!(one.ns.iter().chain(&one.healed_ns).all(is_sane), "its time is not from 0 to {MAX_TIME:#}");
        let Some(comm) = &one.comm else {
            ensure!(one.stream == 0 && one.ns.is_some() && !one.overlaps, "compute takes `ns`, on stream 0");
            return Ok(());
        };
        ensure!(one.stream > 0, "stream 0 is for compute");
        ensure!(one.ns.is_some() == self.profile.is_some(), "a transfer has `ns` just where the plan is of a profile");
        let group = self.ranks[rank.0 as usize].groups.get(comm.group).context("the rank has no such group")?;
        let members = &self.groups[*group].ranks;
        let is_sound = match &comm.traffic {
            &(Traffic::AllReduce(count) | Traffic::ReduceScatter(count)) => {
                count <= MAX_ELEMENTS && comm.dtype != Dtype::U8
            }
            &(Traffic::AllGather(count) | Traffic::AllToAll(count)) => count <= MAX_ELEMENTS,
            Traffic::UnevenAllToAll(splits) => [&splits.send, &splits.recv].iter().all(|counts| {
                let total = counts.iter().fold(0u64, |total, &count| total.saturating_add(count));
                counts.len() == members.len() && total <= splits.bound && splits.bound <= MAX_ELEMENTS
            }),
            &Traffic::Exchange { peer, send, recv } => {
                members.get(peer.0 as usize).is_some_and(|&peer| peer != rank)
                    && (1..=MAX_ELEMENTS).contains(&send.max(recv))
            }
        };
        ensure!(is_sound, "its size, type or peer does not fit its operation and group");
        Ok(())
    }

    /// The rule for a `Program`, and that members agree on what they send.
    fn run_serially(&self) -> Result<()> {
        let mut next = vec![0; self.ranks.len()];
        let mut arrived = FxHashMap::<_, Vec<(Rank, &Comm<RankGroupId>)>>::default();
        let mut runnable = Vec::from_iter((0..self.ranks.len() as u32).map(Rank));
        while let Some(rank) = runnable.pop() {
            let (own, place) = (&self.ranks[rank.0 as usize], &mut next[rank.0 as usize]);
            let mut rest = self.instructions(rank)[*place..].iter().inspect(|_| *place += 1);
            let Some((stream, comm)) = rest.find_map(|one| Some((one.stream, one.comm.as_ref()?))) else { continue };
            let ranks = &self.groups[own.groups[comm.group]].ranks;
            let peer =
                if let Traffic::Exchange { peer, .. } = comm.traffic { Some(ranks[peer.0 as usize]) } else { None };
            let key = (own.groups[comm.group], stream, peer.map(|peer| [peer.min(rank), peer.max(rank)]));
            let members = arrived.entry(key).or_default();
            members.push((rank, comm));
            if members.len() == peer.map_or(ranks.len(), |_| 2) {
                members.sort_unstable_by_key(|&(rank, _)| rank);
                ensure!(agree(members), "rank {rank} and others of its group differ on what they send each other");
                runnable.extend(members.drain(..).map(|(rank, _)| rank));
            }
        }
        match arrived.values().flatten().map(|&(rank, _)| rank).min() {
            Some(rank) => bail!("rank {rank} would wait for ever in instruction {}", next[rank.0 as usize] - 1),
            None => Ok(()),
        }
    }
}

/// `members` are in order of rank.
fn agree(members: &[(Rank, &Comm<RankGroupId>)]) -> bool {
    let all = || members.iter().map(|(_, comm)| &comm.traffic).enumerate();
    let fits = |(place, own): (usize, &Traffic)| match own {
        Traffic::UnevenAllToAll(own) => all().all(|(other, traffic)| {
            let Traffic::UnevenAllToAll(its) = traffic else { return false };
            its.recv[place] == own.send[other] && its.bound == own.bound
        }),
        Traffic::Exchange { send, .. } => {
            matches!(&members[1 - place].1.traffic, Traffic::Exchange { recv, .. } if recv == send)
        }
        _ => *own == members[0].1.traffic,
    };
    all().all(fits) && members.iter().all(|(_, comm)| comm.dtype == members[0].1.dtype)
}
