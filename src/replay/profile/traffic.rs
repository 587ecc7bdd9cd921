//! What a recorded collective sends, in the operations that every backend has.

use std::sync::Arc;

use crate::analysis::typical_step::{StepCollective, StepMember};
use crate::program::{Splits, Traffic};
use crate::trace::Timeline;
use crate::units::{Dtype, OpKind, Rank};

pub struct SentCollective {
    /// `SendRecv` for all that passes between two ranks.
    pub kind: OpKind,
    /// The most that a member recorded. `None` if none did, and then one element is sent.
    pub bytes: Option<u64>,
    /// Of a message in one direction: the sender's place among the members.
    pub sender: Option<usize>,
    /// Whether it is sent as another kind than it ran as.
    pub is_substitute: bool,
    pub dtype: Dtype,
    /// For each member.
    pub traffic: Vec<Traffic>,
}

impl SentCollective {
    pub fn of(timeline: &Timeline, StepCollective { members, .. }: &StepCollective<'_>) -> Self {
        let (op, size) = (members[0].op, members.len() as u64);
        let is_barrier = timeline.names.get(op.name).to_lowercase().contains("barrier");
        let (kind, is_substitute) = match op.kind {
            _ if is_barrier || op.metadata.runs_as_all_reduce => (OpKind::AllReduce, false),
            kind if kind.is_point_to_point() && size == 2 => (OpKind::SendRecv, false),
            kind if kind.is_point_to_point() => (OpKind::AllToAll, false),
            // A ring moves about as much for either.
            OpKind::Broadcast => (OpKind::AllGather, true),
            OpKind::Reduce => (OpKind::ReduceScatter, true),
            OpKind::Unknown => (OpKind::AllReduce, true),
            kind => (kind, false),
        };
        let bytes = if is_barrier { Some(0) } else { members.iter().map(|member| member.op.bytes).max().flatten() };
        let is = |place: usize, kind| members[place].op.kind == kind;
        let sender =
            (0..2).find(|&place| kind == OpKind::SendRecv && (is(place, OpKind::Send) || is(1 - place, OpKind::Recv)));

        // Types are not kept, and need only give the same bytes.
        let shares = if matches!(kind, OpKind::AllReduce | OpKind::SendRecv) { 1 } else { size };
        let fits = |dtype: &Dtype| bytes.unwrap_or(0).is_multiple_of(dtype.bytes() * shares);
        let least = if matches!(kind, OpKind::AllReduce | OpKind::ReduceScatter) { Dtype::Bf16 } else { Dtype::U8 };
        let dtype = [Dtype::F32, Dtype::Bf16].into_iter().find(fits).unwrap_or(least);
        let elements = |bytes: Option<u64>| bytes.unwrap_or(0).div_ceil(dtype.bytes()).max(1).next_multiple_of(shares);
        let whole = elements(bytes);
        let traffic = match kind {
            OpKind::SendRecv => Vec::from_iter((0..2).map(|place| {
                let from = |place| if sender.is_none_or(|sender| sender == place) { whole } else { 0 };
                Traffic::Exchange { peer: Rank(1 - place as u32), send: from(place), recv: from(1 - place) }
            })),
            OpKind::AllToAll => all_to_all(members, |member| elements(member.op.bytes.or(bytes))),
            OpKind::AllGather => vec![Traffic::AllGather(whole); members.len()],
            OpKind::ReduceScatter => vec![Traffic::ReduceScatter(whole); members.len()],
            _ => vec![Traffic::AllReduce(whole); members.len()],
        };
        Self { kind, bytes, sender, is_substitute, dtype, traffic }
    }

    pub fn is_reduction(&self) -> bool {
        matches!(self.kind, OpKind::AllReduce | OpKind::ReduceScatter)
    }
}

/// Only each member's total is recorded, so it is shared out evenly.
fn all_to_all(members: &[StepMember<'_>], total: impl Fn(&StepMember<'_>) -> u64) -> Vec<Traffic> {
    let size = members.len() as u64;
    let shares = Vec::from_iter(members.iter().map(|member| total(member) / size));
    let bound = size * shares.iter().copied().max().unwrap_or_default();
    let is_even = shares.iter().all(|&share| share == shares[0]);
    let own = |&share: &u64| match is_even {
        true => Traffic::AllToAll(bound),
        false => {
            Traffic::UnevenAllToAll(Arc::new(Splits { send: vec![share; members.len()], recv: shares.clone(), bound }))
        }
    };
    shares.iter().map(own).collect()
}
