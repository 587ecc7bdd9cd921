//! What an instruction sends.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::group::RankGroup;
use crate::units::{Dtype, OpKind, Rank};

/// Sizes are in elements, and are the whole array on one rank. An array that is shared out among
/// the members is padded to a multiple of their number.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Traffic {
    AllReduce(u64),
    AllGather(u64),
    ReduceScatter(u64),
    AllToAll(u64),
    UnevenAllToAll(Arc<Splits>),
    /// A send, a receive, or both at once. Zero elements means none in that direction. Both at once
    /// must meet both at once, because a large exchange goes piece by piece in step with the peer.
    Exchange {
        peer: Rank,
        send: u64,
        recv: u64,
    },
}

/// Elements to and from each member of a group.
#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Splits {
    pub send: Vec<u64>,
    pub recv: Vec<u64>,
    /// At least the most that any member sends or receives in all. The same on every member.
    pub bound: u64,
}

/// Traffic in a group. A `Program` is given the group itself, and keeps its id.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Comm<G = RankGroup> {
    pub group: G,
    pub dtype: Dtype,
    pub traffic: Traffic,
}

/// An operation as plans, traces and summaries list it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CommOp {
    pub kind: OpKind,
    pub bytes: u64,
    pub peer: Option<Rank>,
}

impl<G> Comm<G> {
    /// One operation, or two for an exchange in both directions.
    pub fn operations(&self) -> impl Iterator<Item = CommOp> {
        let op = |kind, elements: u64, peer| Some(CommOp { kind, bytes: elements * self.dtype.bytes(), peer });
        let both = match self.traffic {
            Traffic::AllReduce(n) => [op(OpKind::AllReduce, n, None), None],
            Traffic::AllGather(n) => [op(OpKind::AllGather, n, None), None],
            Traffic::ReduceScatter(n) => [op(OpKind::ReduceScatter, n, None), None],
            Traffic::AllToAll(n) => [op(OpKind::AllToAll, n, None), None],
            Traffic::UnevenAllToAll(ref splits) => [op(OpKind::AllToAll, splits.send.iter().sum(), None), None],
            Traffic::Exchange { peer, send, recv } => {
                [(OpKind::Send, send), (OpKind::Recv, recv)].map(|(kind, n)| op(kind, n, Some(peer)).filter(|_| n > 0))
            }
        };
        both.into_iter().flatten()
    }
}
