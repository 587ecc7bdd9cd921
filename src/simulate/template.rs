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

/// Ranks that communicate on one stream: a whole group, or a pair of its members.
pub type CommunicatorKey = (RankGroup, ProgramStreamId, Option<(Rank, Rank)>);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum TemplateAction {
    Compute { planned: Nanos, is_first: bool },
    Communicate(TemplateComm),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct TemplateComm {
    pub slot: CommunicatorSlot,
    pub kind: OpKind,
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
    pub action: TemplateAction,
}

pub type ProgramTemplate = Vec<TemplateInstruction>;

/// A template, and whom one rank communicates with in it.
pub struct RankProgram {
    pub rank: Rank,
    pub template: Arc<ProgramTemplate>,
    pub communicators: TiVec<CommunicatorSlot, CommunicatorKey>,
}

impl RankProgram {
    pub fn new(rank: Rank, program: &Program, templates: &Pool<ProgramTemplate>) -> Self {
        let (mut slots, mut template) = (Numbering::default(), Vec::with_capacity(program.instructions.len()));
        let (mut last_on_stream, mut is_first) = (program.per_stream(|| None), true);
        for (id, instruction) in program.instructions.iter_enumerated() {
            let action = match &instruction.action {
                &Action::Compute(planned) => {
                    TemplateAction::Compute { planned, is_first: std::mem::take(&mut is_first) }
                }
                Action::Communicate(comm) => {
                    let slot = |pair| slots.number((comm.group, instruction.stream, pair));
                    let comm = template_comm(rank, comm, program.groups[comm.group], slot);
                    TemplateAction::Communicate(TemplateComm {
                        recorded_transfer: instruction.recorded_transfer,
                        ..comm
                    })
                }
            };
            let waits_for = instruction.after.iter().copied().chain(last_on_stream[instruction.stream].replace(id));
            template.push(TemplateInstruction { waits_for: waits_for.collect(), action });
        }
        let keys = slots.keys.into_iter().map(|(group, stream, pair)| (program.groups[group], stream, pair));
        Self { rank, template: templates.share(Arc::new(template)), communicators: keys.collect() }
    }
}

/// `slot` is given the two ranks of an exchange.
fn template_comm(
    rank: Rank,
    comm: &Comm<RankGroupId>,
    group: RankGroup,
    slot: impl FnOnce(Option<(Rank, Rank)>) -> CommunicatorSlot,
) -> TemplateComm {
    let largest = comm.operations().max_by_key(|op| op.bytes);
    let (kind, whole) = largest.map_or((OpKind::SendRecv, 0), |op| (op.kind, op.bytes));
    let (kind, pair, bytes) = match &comm.traffic {
        &Traffic::Exchange { peer, .. } => (OpKind::SendRecv, Some((rank.min(peer), rank.max(peer))), whole),
        Traffic::UnevenAllToAll(splits) => {
            let own = group.position(rank).0 as usize;
            let remote = |counts: &[u64]| counts.iter().sum::<u64>() - counts[own];
            (kind, None, remote(&splits.send).max(remote(&splits.recv)) * comm.dtype.bytes())
        }
        _ => (kind, None, (whole as f64 * kind.bus_factor(group.size)).round() as u64),
    };
    TemplateComm { slot: slot(pair), kind, operations: comm.operations().count() as u8, bytes, recorded_transfer: None }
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
