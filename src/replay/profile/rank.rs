//! One rank's instructions, from when it started each operation and when it waited for it.
//!
//! All ranks issue their operations in one order, that of the last members' starts. So the programs keep the rule for a
//! `Program` whatever the job did, and an operation that started earlier just waits for less.

use super::own_time::{OwnTime, interpolated};
use super::waits::MemberTimes;
use crate::analysis::typical_step::{RankStep, StepMember};
use crate::program::{Comm, InstructionId, RankGroupId, Traffic};
use crate::replay::label::PlanLabel;
use crate::replay::plan::PlanInstruction;
use crate::sets::{ascending, distinct};
use crate::units::Nanos;

/// A rank's part in a collective.
pub struct RankOperation<'a> {
    pub member: &'a StepMember<'a>,
    pub times: MemberTimes,
    pub comm: Comm<RankGroupId>,
    pub stream: u8,
    pub label: PlanLabel,
    /// Whether it only delivers what nothing needs before the step ends: gradients, or a send.
    pub is_output: bool,
}

/// A point of the rank's work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct WorkPoint {
    own_time: Nanos,
    /// Orders those that have no own time between them.
    time: Nanos,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum RankEvent {
    Wait,
    Start,
    /// For an operation that took no time, and so cannot be waited for before it starts.
    WaitAtOnce,
}

/// `operations` are in the order that all ranks share. Also gives how many waits were guessed.
pub fn instructions(rank: &RankStep, operations: &[RankOperation<'_>]) -> (Vec<PlanInstruction>, usize) {
    let waits = operations.iter().filter_map(|operation| operation.times.wait);
    let own = OwnTime::new(rank.period, waits.chain(rank.other_waits.iter().copied()));
    let point = |time| WorkPoint { own_time: own.by(time), time };
    let mut starts = Vec::from_iter(operations.iter().map(|operation| point(operation.member.span.start)));
    let seen = Vec::from_iter(operations.iter().map(|operation| operation.times.wait.map(|wait| point(wait.end))));
    let guess = |at: usize| match &operations[at] {
        // Tensor parallelism hides a collective behind one matrix product, and needs it next.
        RankOperation { label: PlanLabel::Tp | PlanLabel::Etp, member, .. } => Some(point(member.hidden_until)),
        _ => guess_wait(operations, &starts, &seen, at),
    };
    let mut waits = Vec::from_iter((0..operations.len()).map(|at| seen[at].or_else(|| guess(at))));
    for (before, last) in last_gathers(operations).into_iter().filter(|&(_, last)| seen[last].is_none()) {
        // No other follows it to show when it is needed, so it is as far ahead as the one before was.
        let Some(lead) = waits[before].map(|wait| wait.own_time - starts[before].own_time) else { continue };
        let ended = point(operations[last].times.transfer.end);
        let needed = WorkPoint { own_time: ended.own_time.max(starts[last].own_time + lead), ..ended };
        waits[last] = Some(waits[last].map_or(needed, |later| later.min(needed)));
    }
    let guessed =
        operations.iter().zip(&seen).filter(|(operation, seen)| seen.is_none() && !operation.is_output).count();

    let known =
        starts.iter().chain(seen.iter().flatten()).map(|point| point.time).chain([rank.period.start, rank.period.end]);
    let known = known.map(|time| time.min(rank.period.end).max(rank.period.start));
    let mut saved = Vec::from_iter(known.map(|time| (own.by(time), interpolated(&rank.saved, time))));
    saved.sort_by_key(|&(own_time, _)| own_time);
    saved.dedup_by_key(|&mut (own_time, _)| own_time);
    spread_queued(operations, &mut starts);

    let mut events = Vec::new();
    for (at, (&start, wait)) in starts.iter().zip(waits).enumerate() {
        events.push((start, RankEvent::Start, at));
        events.extend(wait.filter(|&wait| wait > start).map(|wait| (wait, RankEvent::Wait, at)));
        events.extend(wait.filter(|&wait| wait <= start).map(|_| (start, RankEvent::WaitAtOnce, at)));
    }
    events.sort_unstable();
    let writer = RankWriter {
        operations,
        saved,
        written: Vec::new(),
        own_time: Nanos::ZERO,
        frontier: Vec::new(),
        started: vec![None; operations.len()],
        issued: Vec::new(),
        overdue: vec![false; operations.len()],
    };
    (writer.write(&events, own.by(rank.period.end)), guessed)
}

/// Compute hid this operation, but on a slower network something would wait for it. Gradients are needed with the next
/// ones that the rank did wait for. Anything else was fetched ahead, so it is needed before the next of its kind starts.
fn guess_wait(
    operations: &[RankOperation<'_>],
    starts: &[WorkPoint],
    seen: &[Option<WorkPoint>],
    at: usize,
) -> Option<WorkPoint> {
    let own = &operations[at];
    let needed_at = |(place, other): (usize, &RankOperation<'_>)| match own.is_output {
        true => seen[place].filter(|_| other.is_output && other.comm.group == own.comm.group),
        false => (other.label == own.label).then_some(starts[place]),
    };
    operations.iter().enumerate().skip(at + 1).filter_map(needed_at).find(|point| point.time >= own.times.transfer.end)
}

/// The last two all-gathers of each group that has two.
fn last_gathers(operations: &[RankOperation<'_>]) -> Vec<(usize, usize)> {
    let gathers = operations.iter().zip(0..).filter(|(one, _)| matches!(one.comm.traffic, Traffic::AllGather(_)));
    let gathers = ascending(gathers.map(|(one, at)| (one.comm.group, at)));
    let last_two = gathers.chunk_by(|a, b| a.0 == b.0).filter_map(<[_]>::last_chunk);
    last_two.map(|[before, last]| (before.1, last.1)).collect()
}

/// Operations that queued on a busy link became ready some time before they started, and a faster network would start
/// them then. They are taken to have become ready at an even pace, as gradients do.
fn spread_queued(operations: &[RankOperation<'_>], starts: &mut [WorkPoint]) {
    for group in distinct(operations.iter().map(|operation| operation.comm.group)) {
        let own = Vec::from_iter((0..operations.len()).filter(|&at| operations[at].comm.group == group));
        let goes_on = |&a: &usize, &b: &usize| {
            operations[b].member.was_queued && operations[a].is_output && operations[b].is_output
        };
        for run in own.chunk_by(goes_on).filter(|run| run.len() > 2) {
            let [first, last] = [run[0], run[run.len() - 1]].map(|at| starts[at].own_time);
            for (count, &at) in run.iter().enumerate() {
                let even = first + (last - first).scaled(count as f64 / (run.len() - 1) as f64);
                starts[at].own_time = starts[at].own_time.min(even);
            }
        }
    }
}

struct RankWriter<'a> {
    operations: &'a [RankOperation<'a>],
    /// By own time, how much of it mending would save.
    saved: Vec<(Nanos, Nanos)>,
    written: Vec<PlanInstruction>,
    own_time: Nanos,
    /// What the rank has waited for by now: the last of each stream.
    frontier: Vec<InstructionId>,
    /// For each operation that has started and is not issued, what it waits for.
    started: Vec<Option<Vec<InstructionId>>>,
    issued: Vec<InstructionId>,
    /// For each operation, whether the rank has come to its wait before its turn to be issued.
    overdue: Vec<bool>,
}

impl RankWriter<'_> {
    fn write(mut self, events: &[(WorkPoint, RankEvent, usize)], all_own_time: Nanos) -> Vec<PlanInstruction> {
        for (place, &(point, event, at)) in events.iter().enumerate() {
            self.work_until(point.own_time.min(all_own_time));
            match (event, self.issued.get(at)) {
                (RankEvent::Start, _) => self.started[at] = Some(self.frontier.clone()),
                (_, Some(&id)) => self.wait_for(id),
                (_, None) => self.overdue[at] = true,
            }
            let next = events.get(place + 1).filter(|next| (next.0.own_time, next.2) == (point.own_time, at));
            // All that has started is issued, and the rank does nothing but wait for this.
            let blocks =
                next.is_some() && self.issued.len() == at && self.started.get(at + 1).is_none_or(Option::is_none);
            while let Some(after) = self.started.get_mut(self.issued.len()).and_then(Option::take) {
                self.issue(after, blocks);
            }
        }
        self.work_until(all_own_time);
        if self.written.is_empty() {
            self.written.push(PlanInstruction { ns: Some(Nanos::ZERO), ..PlanInstruction::default() });
        }
        self.written
    }

    fn work_until(&mut self, own_time: Nanos) {
        if own_time > self.own_time {
            let saved = interpolated(&self.saved, own_time) - interpolated(&self.saved, self.own_time);
            let length = own_time - std::mem::replace(&mut self.own_time, own_time);
            let after = std::mem::take(&mut self.frontier);
            self.frontier =
                vec![self.push(PlanInstruction { after, ..PlanInstruction::default() }, length, length.since(saved))];
        }
    }

    fn issue(&mut self, after: Vec<InstructionId>, blocks: bool) {
        let at = self.issued.len();
        let RankOperation { member, times: MemberTimes { transfer, .. }, ref comm, stream, .. } = self.operations[at];
        let healed = member.mending.map_or(transfer.length(), |mending| mending.applied_to(transfer));
        let instruction = PlanInstruction {
            stream,
            after,
            comm: Some(comm.clone()),
            overlaps: !blocks,
            ..PlanInstruction::default()
        };
        let id = self.push(instruction, transfer.length(), healed);
        self.issued.push(id);
        if self.overdue[at] {
            self.wait_for(id);
        }
    }

    fn wait_for(&mut self, id: InstructionId) {
        let stream = |id: InstructionId| self.written[usize::from(id)].stream;
        match self.frontier.iter_mut().find(|other| stream(**other) == stream(id)) {
            Some(other) => *other = id.max(*other),
            None => self.frontier.push(id),
        }
    }

    fn push(&mut self, mut instruction: PlanInstruction, length: Nanos, healed: Nanos) -> InstructionId {
        instruction.after.retain(|&id| self.written[usize::from(id)].stream != instruction.stream);
        self.written.push(PlanInstruction {
            ns: Some(length),
            healed_ns: (healed != length).then_some(healed),
            ..instruction
        });
        (self.written.len() - 1).into()
    }
}
