//! A `Program` with its groups taken out, so that all ranks in a like place can share one copy.

use std::hash::Hash;
use std::sync::{Arc, Mutex};

use rustc_hash::FxHashSet;

use crate::ids::{TiVec, ids};
use crate::numbering::Numbering;
use crate::program::{Action, Comm, InstructionId, Program, ProgramStreamId, RankGroup, RankGroupId, Traffic};
use crate::units::{Nanos, OpKind, Rank};

ids! {
    /// In `RankProgram::communicators`.
    pub struct CommunicatorSlot;
}

/// Ranks that do one kind of operation on one stream: a whole group, or a pair of its members. The pair of a `Send` is
/// its sender and its receiver, and that of a `SendRecv` is in ascending order.
pub type CommunicatorKey = (RankGroup, ProgramStreamId, Option<[Rank; 2]>, OpKind);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum TemplateAction {
    Compute { planned: Nanos, is_first: bool },
    Communicate(TemplateComm),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct TemplateComm {
    pub slot: CommunicatorSlot,
    /// How many a summary counts it as.
    pub operations: u8,
    /// What the rank's link carries in its busier direction.
    pub bytes: u64,
    pub recorded_transfer: Option<Nanos>,
}

#[derive(PartialEq, Eq, Hash)]
pub struct TemplateInstruction {
    /// The instruction before it on its stream, and those on other streams.
    pub waits_for: Box<[InstructionId]>,
    pub next_on_stream: Option<InstructionId>,
    pub action: TemplateAction,
}

#[derive(PartialEq, Eq, Hash)]
pub struct ProgramTemplate {
    pub instructions: TiVec<InstructionId, TemplateInstruction>,
    /// Of each stream that has any, in the order of the streams.
    pub first_on_streams: Vec<InstructionId>,
}

/// A template, and whom one rank communicates with in it.
pub struct RankProgram {
    pub rank: Rank,
    pub template: Arc<ProgramTemplate>,
    pub communicators: TiVec<CommunicatorSlot, CommunicatorKey>,
}

impl RankProgram {
    pub fn new(rank: Rank, program: &Program, templates: &Pool<ProgramTemplate>) -> Self {
        let (mut slots, mut first_on_streams) = (Numbering::default(), program.per_stream(|| None));
        let mut instructions = TiVec::<InstructionId, TemplateInstruction>::with_capacity(program.instructions.len());
        let (mut last_on_stream, mut is_first) = (program.per_stream(|| None), true);
        for (id, instruction) in program.instructions.iter_enumerated() {
            let action = match &instruction.action {
                &Action::Compute(planned) => {
                    TemplateAction::Compute { planned, is_first: std::mem::take(&mut is_first) }
                }
                Action::Communicate(comm) => {
                    let (pair, kind, bytes) = traffic_of(rank, comm, &program.groups[comm.group]);
                    TemplateAction::Communicate(TemplateComm {
                        slot: slots.number((comm.group, instruction.stream, pair, kind)),
                        operations: comm.operations().count() as u8,
                        bytes,
                        recorded_transfer: instruction.recorded_transfer,
                    })
                }
            };
            let before = last_on_stream[instruction.stream].replace(id);
            match before {
                Some(before) => instructions[before].next_on_stream = Some(id),
                None => first_on_streams[instruction.stream] = Some(id),
            }
            let waits_for = instruction.after.iter().copied().chain(before).collect();
            instructions.push(TemplateInstruction { waits_for, next_on_stream: None, action });
        }
        let keys =
            slots.keys.into_iter().map(|(group, stream, pair, kind)| (program.groups[group], stream, pair, kind));
        let first_on_streams = first_on_streams.into_iter().flatten().collect();
        let template = templates.share(Arc::new(ProgramTemplate { instructions, first_on_streams }));
        Self { rank, template, communicators: keys.collect() }
    }
}

/// The pair and the kind of its `CommunicatorKey`, and its `TemplateComm::bytes`.
fn traffic_of(rank: Rank, comm: &Comm<RankGroupId>, group: &RankGroup) -> (Option<[Rank; 2]>, OpKind, u64) {
    let largest = comm.operations().max_by_key(|op| op.bytes);
    let (kind, whole) = largest.map_or((OpKind::SendRecv, 0), |op| (op.kind, op.bytes));
    match &comm.traffic {
        &Traffic::Exchange { peer, send: 1.., recv: 0 } => (Some([rank, peer]), OpKind::Send, whole),
        &Traffic::Exchange { peer, send: 0, recv: 1.. } => (Some([peer, rank]), OpKind::Send, whole),
        &Traffic::Exchange { peer, .. } => (Some([rank.min(peer), rank.max(peer)]), OpKind::SendRecv, whole),
        Traffic::UnevenAllToAll(splits) => {
            let own = group.position(rank).0 as usize;
            let remote = |counts: &[u64]| counts.iter().sum::<u64>() - counts[own];
            (None, kind, remote(&splits.send).max(remote(&splits.recv)) * comm.dtype.bytes())
        }
        _ => (None, kind, (whole as f64 * kind.bus_factor(group.size)).round() as u64),
    }
}

/// Keeps one copy of each distinct value.
pub struct Pool<T>(Mutex<FxHashSet<Arc<T>>>);

impl<T: Eq + Hash> Pool<T> {
    pub fn new() -> Self {
        Self(Mutex::default())
    }

    pub fn share(&self, value: Arc<T>) -> Arc<T> {
        let mut known = self.0.lock().expect("no holder panics");
        known.get(&value).cloned().unwrap_or_else(|| {
            known.insert(Arc::clone(&value));
            value
        })
    }
}
