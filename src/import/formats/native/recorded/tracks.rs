//! Makes events of a rank's calls, and puts each operation in its queue.

use rustc_hash::FxHashMap;

use super::ends::AwaitedEvent;
use super::operations::{MadeCall, PostedOperation, RankCalls};
use crate::ids::{GroupId, NameId, OpId, QueueId, StreamId, TiVec};
use crate::import::profile::{MPI_MESSAGE, OUTSIDE_MPI};
use crate::numbering::Numbering;
use crate::trace::native::{Ending, GroupRecord, SymbolId, TraceFile};
use crate::trace::{Event, Group, MatchQueue, Op, Timeline};
use crate::units::{Nanos, OpKind, Rank, Span};

/// MPI keeps the order of a communicator's collectives, and of its messages with one sender, receiver and tag.
type QueueKey = (usize, Option<([Rank; 2], u32)>);

#[derive(Default)]
pub struct CallEvents {
    communicators: Numbering<usize, GroupRecord>,
    groups: FxHashMap<Vec<Rank>, GroupId>,
    queues: FxHashMap<QueueKey, QueueId>,
}

#[derive(Default)]
struct RankEvents {
    ops: Numbering<OpId, Op>,
    events: Vec<AwaitedEvent>,
}

impl RankEvents {
    fn push(&mut self, span: Span, op: Op, sequence: u32, awaited_from: Nanos) {
        self.events.push((Event { span, op: self.ops.number(op), sequence }, awaited_from));
    }

    /// Of the calls that are no part of an operation, and of the work between a request and its wait.
    fn add_others(
        &mut self,
        thread: StreamId,
        calls: &[MadeCall],
        operations: &[PostedOperation],
        names: (&TiVec<SymbolId, NameId>, NameId),
    ) {
        let (functions, outside) = names;
        let mut posted = operations.iter().filter(|one| one.thread == thread && one.is_timed()).peekable();
        let mut open_until = Nanos::MIN;
        for (place, call) in calls.iter().enumerate() {
            if call.op.is_none() {
                self.push(call.span, Op::of_kernel(functions[call.symbol], OpKind::Wait, thread), 0, call.span.start);
            }
            while let Some(operation) = posted.next_if(|operation| operation.call <= place) {
                open_until = open_until.max(operation.span.end);
            }
            let gap = calls.get(place + 1).map(|next| Span { start: call.span.end, end: next.span.start });
            if let Some(gap) = gap.filter(|gap| gap.start < gap.end.min(open_until)) {
                self.push(gap, Op::of_kernel(outside, OpKind::Compute, thread), 0, gap.start);
            }
        }
    }
}

impl CallEvents {
    pub fn of(
        &mut self,
        timeline: &mut Timeline,
        file: &TraceFile,
        calls: &RankCalls,
    ) -> (TiVec<OpId, Op>, Vec<AwaitedEvent>) {
        let mut made = RankEvents::default();
        let mut functions = FxHashMap::default();
        for (&number, thread) in &file.threads {
            let name = |symbol| timeline.names.intern(&thread.structure.first_call(symbol).function);
            functions.insert(StreamId(number), TiVec::from_iter(thread.structure.symbols.keys().map(name)));
        }
        let communicators = Vec::from_iter(file.communicators.iter().map(|one| self.communicators.number(one.clone())));
        let (message, mut counts) = (timeline.names.intern(MPI_MESSAGE), FxHashMap::<QueueId, u32>::default());
        for operation in calls.operations.iter().filter(|operation| operation.ending != Some(Ending::Void)) {
            let communicator = communicators[usize::from(operation.communicator)];
            let Some(queue) = self.queue(timeline, communicator, file.header.rank, operation) else { continue };
            let count = counts.entry(queue).or_default();
            let sequence = std::mem::replace(count, count.wrapping_add(1));
            if operation.is_timed() {
                let PostedOperation { thread, symbol, op, bytes, span, awaited_from, .. } = *operation;
                let name = if op.is_point_to_point() { message } else { functions[&thread][symbol] };
                made.push(
                    span,
                    Op { queue: Some(queue), bytes, ..Op::of_kernel(name, op, thread) },
                    sequence,
                    awaited_from,
                );
            }
        }
        let outside = timeline.names.intern(OUTSIDE_MPI);
        for (thread, own) in &calls.threads {
            made.add_others(*thread, own, &calls.operations, (&functions[thread], outside));
        }
        made.events.sort_by_key(|(event, _)| event.span.start);
        (made.ops.keys, made.events)
    }

    /// `None` for a receive whose sender was never known.
    fn queue(
        &mut self,
        timeline: &mut Timeline,
        communicator: usize,
        rank: Rank,
        operation: &PostedOperation,
    ) -> Option<QueueId> {
        let pair = match operation.op {
            OpKind::Send => Some([rank, operation.peer?]),
            OpKind::Recv => Some([operation.peer?, rank]),
            _ => None,
        };
        Some(*self.queues.entry((communicator, pair.map(|pair| (pair, operation.tag)))).or_insert_with(|| {
            let whole = || self.communicators.keys[communicator].ranks().collect();
            let ranks = pair.map_or_else(whole, |[from, to]| vec![from.min(to), from.max(to)]);
            let group = *self.groups.entry(ranks).or_insert_with_key(|ranks| {
                let group = Group { ranks: ranks.clone(), size: Some(ranks.len()), label: None, inferred: false };
                timeline.groups.push_and_get_key(group)
            });
            timeline.queues.push_and_get_key(MatchQueue { group })
        }))
    }
}
