//! One rank's iteration: instructions on streams, and the waits between them.

use super::comm::Comm;
use super::group::{RankGroup, RankGroupId};
use crate::ids::{TiSlice, TiVec, ids};
use crate::sets::distinct;
use crate::units::{Nanos, Span};

ids! {
    /// An instruction's position in issue order.
    pub struct InstructionId;
    /// In `Program::streams`. It is the same on all ranks, and is the stream's number in a trace.
    pub struct ProgramStreamId;
}

pub const COMPUTE_STREAM: ProgramStreamId = ProgramStreamId(0);

/// When each instruction ran.
pub type InstructionSpans = TiSlice<InstructionId, Span>;

/// Instructions on one stream run in order. Those on different streams may overlap.
#[derive(Clone, Debug)]
pub struct ProgramStream {
    pub name: &'static str,
    /// Whether compute can run while this stream does.
    pub overlaps: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    Compute(Nanos),
    Communicate(Comm<RankGroupId>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Instruction {
    pub stream: ProgramStreamId,
    /// Earlier instructions, on other streams, that must end before this one starts.
    pub after: Vec<InstructionId>,
    pub action: Action,
    /// Of communication whose time is known: how long after its last member's start it ends on this rank. A simulation
    /// takes that in place of its network's. All members have one, or none has.
    pub recorded_transfer: Option<Nanos>,
}

/// A point in the building of a `Program`: all that an instruction issued there would wait for.
#[derive(Clone, Debug, Default)]
pub struct IssuePoint(Vec<InstructionId>);

/// Two runs of instructions that are written one after the other, and issued in turns.
pub struct ProgramFork {
    starts: [InstructionId; 2],
    /// Where both begin, and later where the first ends.
    other_frontier: Vec<InstructionId>,
}

/// Built in the order in which a framework's host thread would issue it.
#[derive(Clone, Debug)]
pub struct Program {
    pub instructions: TiVec<InstructionId, Instruction>,
    pub streams: TiVec<ProgramStreamId, ProgramStream>,
    /// In order of first use.
    pub groups: TiVec<RankGroupId, RankGroup>,
    /// What the next instruction must wait for.
    frontier: Vec<InstructionId>,
}

impl Program {
    /// `streams` names those beside `COMPUTE_STREAM`. Their ids count from 1.
    pub fn new(streams: &[&'static str]) -> Self {
        assert!(streams.len() <= u8::MAX.into(), "a trace has one byte for a stream's number");
        let streams = ["Compute"].iter().chain(streams).map(|name| ProgramStream { name, overlaps: false }).collect();
        Self { instructions: TiVec::new(), streams, groups: TiVec::new(), frontier: Vec::new() }
    }

    pub fn compute(&mut self, length: Nanos) {
        self.frontier = vec![self.push(COMPUTE_STREAM, Action::Compute(length))];
    }

    /// Communication that what follows does not wait for. A group of one sends nothing.
    pub fn launch(&mut self, stream: ProgramStreamId, comm: Comm) -> Option<InstructionId> {
        self.launch_after(None, stream, comm)
    }

    /// Like `launch`, and also after `earlier`, which compute need not wait for.
    pub fn launch_after(
        &mut self,
        earlier: Option<InstructionId>,
        stream: ProgramStreamId,
        comm: Comm,
    ) -> Option<InstructionId> {
        let id = self.push_comm(stream, comm)?;
        self.streams[stream].overlaps = true;
        let earlier = earlier.filter(|&earlier| self.instructions[earlier].stream != stream);
        self.instructions[id].after.extend(earlier);
        Some(id)
    }

    pub fn mark(&self) -> IssuePoint {
        IssuePoint(self.frontier.clone())
    }

    /// Like `launch`, by a host that has run ahead: it does not wait for what was issued since `mark`.
    pub fn launch_from(&mut self, mark: &IssuePoint, stream: ProgramStreamId, comm: Comm) -> Option<InstructionId> {
        let frontier = std::mem::replace(&mut self.frontier, mark.0.clone());
        let launched = self.launch(stream, comm);
        self.frontier = frontier;
        launched
    }

    /// Communication that everything after it waits for.
    pub fn blocking(&mut self, stream: ProgramStreamId, comm: Comm) {
        if let Some(id) = self.push_comm(stream, comm) {
            self.frontier = vec![id];
        }
    }

    /// Makes everything after this wait for a launched instruction.
    pub fn wait(&mut self, launched: Option<InstructionId>) {
        self.frontier.extend(launched);
    }

    /// The same, for all that was launched on a stream.
    pub fn wait_for_stream(&mut self, stream: ProgramStreamId) {
        self.wait(self.instructions.iter().rposition(|one| one.stream == stream).map(InstructionId::from));
    }

    pub fn fork(&self) -> ProgramFork {
        ProgramFork { starts: [self.instructions.next_key(); 2], other_frontier: self.frontier.clone() }
    }

    pub fn begin_second_branch(&mut self, fork: &mut ProgramFork) {
        fork.starts[1] = self.instructions.next_key();
        std::mem::swap(&mut self.frontier, &mut fork.other_frontier);
    }

    /// Each branch's turn lasts until it has communicated, so that the other computes meanwhile. What follows waits for
    /// both. The ids of the branches' instructions change.
    pub fn join(&mut self, ProgramFork { starts: [first, second], other_frontier }: ProgramFork) {
        let (written, start) = (self.instructions.split_off(first).raw, usize::from(first));
        let is_compute = |at: usize| written[at].stream == COMPUTE_STREAM;
        let places = Vec::from_iter(0..written.len());
        let (one, other) = places.split_at(usize::from(second) - start);
        let turns = [one, other].map(|branch| branch.chunk_by(|&a, &b| is_compute(a) || !is_compute(b)).enumerate());
        let mut turns = Vec::from_iter(turns.into_iter().flatten());
        turns.sort_by_key(|&(turn, _)| turn);
        let order = Vec::from_iter(turns.into_iter().flat_map(|(_, places)| places.iter().copied()));
        let mut new_ids = vec![first; order.len()];
        (start..).zip(&order).for_each(|(id, &at)| new_ids[at] = InstructionId::from(id));
        let new_id = |&id: &InstructionId| usize::from(id).checked_sub(start).map_or(id, |at| new_ids[at]);
        for old in order.into_iter().map(|at| written[at].clone()) {
            self.streams[old.stream].overlaps |= old.stream != COMPUTE_STREAM;
            self.instructions.push(Instruction { after: old.after.iter().map(new_id).collect(), ..old });
        }
        self.frontier = distinct(self.frontier.iter().chain(&other_frontier).map(new_id));
    }

    fn push_comm(&mut self, stream: ProgramStreamId, Comm { group, dtype, traffic }: Comm) -> Option<InstructionId> {
        (group.size > 1).then(|| {
            let known = self.groups.position(|known| *known == group);
            let group = known.unwrap_or_else(|| self.groups.push_and_get_key(group));
            self.push(stream, Action::Communicate(Comm { group, dtype, traffic }))
        })
    }

    fn push(&mut self, stream: ProgramStreamId, action: Action) -> InstructionId {
        let after = self.frontier.iter().copied().filter(|&id| self.instructions[id].stream != stream).collect();
        self.instructions.push_and_get_key(Instruction { stream, after, action, recorded_transfer: None })
    }

    /// The same instructions, each waiting for the one before.
    pub fn serial(mut self) -> Self {
        self.streams.iter_mut().for_each(|stream| stream.overlaps = false);
        self.frontier.clear();
        for Instruction { stream, action, recorded_transfer, .. } in std::mem::take(&mut self.instructions) {
            let id = self.push(stream, action);
            (self.instructions[id].recorded_transfer, self.frontier) = (recorded_transfer, vec![id]);
        }
        self
    }

    /// The same instructions, with all compute `factor` times as long.
    pub fn with_compute_scaled(mut self, factor: f64) -> Self {
        for instruction in &mut self.instructions {
            if let Action::Compute(planned) = &mut instruction.action {
                *planned = planned.scaled(factor);
            }
        }
        self
    }

    /// Issue order, but with communication ahead of any compute just before it that it does not
    /// wait for. A backend whose compute blocks its host must be given the instructions so.
    pub fn dispatch_order(&self) -> Vec<InstructionId> {
        let mut order: Vec<InstructionId> = Vec::with_capacity(self.instructions.len());
        for (id, instruction) in self.instructions.iter_enumerated() {
            let passed = order.iter().rev().take_while(|&&earlier| self.can_pass(instruction, earlier)).count();
            order.insert(order.len() - passed, id);
        }
        order
    }

    fn can_pass(&self, later: &Instruction, earlier: InstructionId) -> bool {
        let is_compute = self.instructions[earlier].stream == COMPUTE_STREAM;
        self.streams[later.stream].overlaps && is_compute && !later.after.contains(&earlier)
    }

    /// A table with a row for each stream.
    pub fn per_stream<T>(&self, row: impl Fn() -> T) -> TiVec<ProgramStreamId, T> {
        self.streams.iter().map(|_| row()).collect()
    }

    pub fn compute_time(&self) -> Nanos {
        let length = |action: &Action| if let Action::Compute(length) = *action { length } else { Nanos::ZERO };
        self.instructions.iter().map(|instruction| length(&instruction.action)).sum()
    }

    /// Of one compute instruction.
    pub fn mean_compute_time(&self) -> Nanos {
        self.compute_time().scaled(1.0 / (self.instructions.len() - self.comms().count()).max(1) as f64)
    }

    pub fn comms(&self) -> impl Iterator<Item = (InstructionId, ProgramStreamId, &Comm<RankGroupId>)> {
        self.instructions.iter_enumerated().filter_map(|(id, instruction)| match &instruction.action {
            Action::Communicate(comm) => Some((id, instruction.stream, comm)),
            Action::Compute(_) => None,
        })
    }
}
