//! How long an operation takes while every group of the same shape does it too, as a job's replicas do.

use std::sync::Mutex;

use anyhow::Result;
use rustc_hash::FxHashMap;

use crate::program::{Comm, GroupLabel, Program, ProgramStreamId, RankGroup, RankGroupId, Traffic};
use crate::simulate::{self, Network};
use crate::units::{Dtype, GroupRank, Nanos, OpKind, Rank};

/// Sizes that are powers of this are simulated, and those between are interpolated. That is exact for a latency and a
/// bandwidth, and follows a measured curve.
const SIZE_FACTOR: u64 = 4;
const LABEL: GroupLabel = GroupLabel { order: 0, name: "like" };

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum GroupOperation {
    Collective(OpKind),
    /// Between two places in the group.
    Message {
        from: u32,
        to: u32,
        is_mutual: bool,
    },
}

/// A job of one operation.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct LikeGroups {
    world_size: u32,
    /// The one that begins with rank 0.
    group: RankGroup,
    operation: GroupOperation,
    bytes: u64,
}

impl LikeGroups {
    /// `None` where `rank` has no part in it.
    fn comm(&self, rank: Rank) -> Option<Comm> {
        let RankGroup { stride, width, size, .. } = self.group;
        let first = RankGroup::through(Rank(rank.0 - rank.0 % width), LABEL, stride, size / width).first;
        let group =
            Some(RankGroup { first, ..self.group }).filter(|it| it.member(GroupRank(size - 1)).0 < self.world_size)?;
        let traffic = match self.operation {
            GroupOperation::Collective(OpKind::AllGather) => Traffic::AllGather(self.bytes),
            GroupOperation::Collective(OpKind::ReduceScatter) => Traffic::ReduceScatter(self.bytes),
            GroupOperation::Collective(OpKind::AllToAll) => Traffic::AllToAll(self.bytes),
            GroupOperation::Collective(_) => Traffic::AllReduce(self.bytes),
            GroupOperation::Message { from, to, is_mutual } => {
                let back = if is_mutual { self.bytes } else { 0 };
                let ends = [(from, to, self.bytes, back), (to, from, back, self.bytes)];
                let (_, peer, send, recv) = ends.into_iter().find(|end| end.0 == group.position(rank).0)?;
                Traffic::Exchange { peer: group.member(GroupRank(peer)), send, recv }
            }
        };
        Some(Comm { group, dtype: Dtype::U8, traffic })
    }

    fn program(&self, rank: Rank) -> Program {
        let mut program = Program::new(&["Link"]);
        self.comm(rank).into_iter().for_each(|comm| program.blocking(ProgramStreamId(1), comm));
        program
    }
}

/// It fills as it is asked, and all layouts of a search share it.
pub struct TransferTable<'a> {
    pub network: &'a Network,
    world_size: u32,
    known: Mutex<FxHashMap<LikeGroups, Nanos>>,
}

impl<'a> TransferTable<'a> {
    pub fn new(network: &'a Network, world_size: u32) -> Self {
        Self { network, world_size, known: Mutex::default() }
    }

    /// Of `rank`'s operation in `group`. It is that of the slowest like group, for which the job would wait.
    pub fn time(&self, rank: Rank, group: RankGroup, comm: &Comm<RankGroupId>) -> Result<Nanos> {
        let Some(op) = comm.operations().max_by_key(|op| op.bytes) else { return Ok(Nanos::ZERO) };
        let operation = match comm.traffic {
            Traffic::Exchange { peer, send, recv } => {
                let is_mutual = send > 0 && recv > 0;
                let is_first = if is_mutual { rank < peer } else { send > 0 };
                let [from, to] = if is_first { [rank, peer] } else { [peer, rank] }.map(|end| group.position(end).0);
                GroupOperation::Message { from, to, is_mutual }
            }
            _ => GroupOperation::Collective(op.kind),
        };
        let group = RankGroup { label: LABEL, first: Rank::ROOT, ..group };
        let at = |bytes| self.simulated(LikeGroups { world_size: self.world_size, group, operation, bytes });
        let below = SIZE_FACTOR.pow(op.bytes.max(1).ilog(SIZE_FACTOR));
        let (above, time) = (below.saturating_mul(SIZE_FACTOR), at(below)?);
        match op.bytes.saturating_sub(below) {
            0 => Ok(time),
            more => Ok(time + (at(above)? - time).scaled(more as f64 / (above - below) as f64)),
        }
    }

    fn simulated(&self, job: LikeGroups) -> Result<Nanos> {
        let known = || self.known.lock().expect("no holder panics");
        if let Some(&time) = known().get(&job) {
            return Ok(time);
        }
        let time = simulate::iteration_time(job.world_size, |rank| job.program(rank), self.network)?;
        known().insert(job, time);
        Ok(time)
    }
}
