//! Makes events of a rank's calls, and puts each operation in its queue.

use rustc_hash::FxHashMap;

use super::operations::{MadeCall, PostedOperation, RankCalls};
use crate::ids::{GroupId, NameId, OpId, QueueId, StreamId, TiVec};
use crate::numbering::Numbering;
use crate::trace::native::{Ending, GroupRecord, TraceFile};
use crate::trace::{Event, Group, MatchQueue, Op, OpMetadata, Timeline};
use crate::units::{Nanos, OpKind, Rank, Span};

/// Both sides of a message need one name, whichever calls they used.
const MESSAGE: &str = "MPI send and receive";
const OUTSIDE: &str = "outside MPI";

/// MPI keeps the order of a communicator's collectives, and of its messages with one sender, receiver and tag.
type QueueKey = (usize, Option<([Rank; 2], i32)>);

#[derive(Default)]
pub struct CallEvents {
    communicators: Numbering<usize, GroupRecord>,
    groups: FxHashMap<Vec<Rank>, GroupId>,
    queues: FxHashMap<QueueKey, QueueId>,
}

#[derive(Default)]
struct RankEvents {
    ops: Numbering<OpId, Op>,
    events: Vec<Event>,
}

impl RankEvents {
    fn push(&mut self, span: Span, op: Op, sequence: u32) {
        self.events.push(Event { span, op: self.ops.number(op), sequence });
    }
}

fn plain(name: NameId, kind: OpKind, stream: StreamId) -> Op {
    let metadata = OpMetadata { kernel: name, ..OpMetadata::default() };
    Op { name, kind, stream, queue: None, bytes: None, planned: None, work_size: None, metadata }
}

impl CallEvents {
    pub fn of(
        &mut self,
        timeline: &mut Timeline,
        file: &TraceFile,
        calls: &RankCalls,
    ) -> (TiVec<OpId, Op>, Vec<Event>) {
        let mut made = RankEvents::default();
        let mut functions = FxHashMap::default();
        for (&number, thread) in &file.threads {
            let name = |symbol| timeline.names.intern(&thread.structure.first_call(symbol).function);
            functions.insert(StreamId(number), TiVec::from_iter(thread.structure.symbols.keys().map(name)));
        }
        let of_threads: FxHashMap<StreamId, &[MadeCall]> =
            calls.threads.iter().map(|(id, own)| (*id, &own[..])).collect();
        let communicators = Vec::from_iter(file.communicators.iter().map(|one| self.communicators.number(one.clone())));
        let (message, mut counts) = (timeline.names.intern(MESSAGE), FxHashMap::<QueueId, u32>::default());
        for operation in calls.operations.iter().filter(|operation| operation.ending != Some(Ending::Void)) {
            let communicator = communicators[usize::from(operation.communicator)];
            let Some(queue) = self.queue(timeline, communicator, file.header.rank, operation) else { continue };
            let count = counts.entry(queue).or_default();
            let sequence = std::mem::replace(count, count.wrapping_add(1));
            if operation.is_timed() {
                let PostedOperation { thread, call, op, bytes, span, .. } = *operation;
                let name =
                    if op.is_point_to_point() { message } else { functions[&thread][of_threads[&thread][call].symbol] };
                made.push(span, Op { queue: Some(queue), bytes, ..plain(name, op, thread) }, sequence);
            }
        }
        let outside = timeline.names.intern(OUTSIDE);
        for (thread, own) in &calls.threads {
            let mut posted = calls.operations.iter().filter(|one| one.thread == *thread && one.is_timed()).peekable();
            let mut open_until = Nanos::MIN;
            for (place, call) in own.iter().enumerate() {
                if call.op.is_none() {
                    made.push(call.span, plain(functions[thread][call.symbol], OpKind::Wait, *thread), 0);
                }
                while let Some(operation) = posted.next_if(|operation| operation.call <= place) {
                    open_until = open_until.max(operation.span.end);
                }
                // Between a request and its wait the rank works, though its operation is under way.
                let gap = own.get(place + 1).map(|next| Span { start: call.span.end, end: next.span.start });
                if let Some(gap) = gap.filter(|gap| gap.start < gap.end.min(open_until)) {
                    made.push(gap, plain(outside, OpKind::Compute, *thread), 0);
                }
            }
        }
        made.events.sort_by_key(|event| event.span.start);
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
