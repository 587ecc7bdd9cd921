//! What one process records of Gloo. An operation is two events: the call, and a span that holds the wait for the
//! other members and the transfer. A collective's span is on one of its group's threads.

mod messages;

use std::collections::{BTreeSet, VecDeque};

use super::device::{GlooOperation, TraceDevice};
use super::shapes::OperatorInputs;
use super::thresholds::MAX_QUEUED_CALLS;
use crate::ids::StreamId;
use crate::import::profile::torch::TorchOperation;
use crate::import::profile::{DeviceRecord, Kernel};
use crate::units::{OpKind, Span};

pub const PREFIX: &[u8] = b"gloo:";
pub const CALL_PREFIX: &[u8] = b"c10d::";
/// Which input of a send or receive is its peer.
const PEER_INPUT: usize = 2;

pub fn is_communication(name: &[u8]) -> bool {
    [PREFIX, CALL_PREFIX].iter().any(|prefix| name.starts_with(prefix))
}

fn kernel(kind: OpKind, name: &str, thread: StreamId) -> Kernel {
    Kernel { name: format!("gloo:{name}"), kind, stream: thread, ..Kernel::default() }
}

/// A call or a span.
#[derive(Clone, Copy)]
struct GlooEvent {
    kind: OpKind,
    /// As `TorchOperation::name`.
    name: &'static str,
    thread: StreamId,
    span: Span,
    /// Of the first two inputs.
    elements: [Option<u64>; 2],
    bytes: Option<u64>,
    peer: Option<u32>,
}

impl GlooEvent {
    fn new(recorded: &[u8], thread: StreamId, span: Span, inputs: &OperatorInputs) -> Self {
        let TorchOperation { name, kind, .. } = TorchOperation::of(recorded);
        let has_peer = kind.is_point_to_point() && memchr::memmem::find(recorded, b"any_source").is_none();
        let peer = inputs.number(PEER_INPUT).filter(|_| has_peer);
        let elements = [0, 1].map(|input| inputs.elements(input));
        Self { kind, name, thread, span, elements, bytes: inputs.bytes(), peer }
    }

    fn could_have_started(&self, run: &Self) -> bool {
        // Gloo runs a reduce-scatter as an all-reduce of the whole array.
        let is_alike = self.kind == run.kind || (self.kind, run.kind) == (OpKind::ReduceScatter, OpKind::AllReduce);
        let is_sized = self.elements[0].and(run.elements[0]).is_some() && self.kind != OpKind::Unknown;
        is_alike && (!is_sized || self.elements.contains(&run.elements[0]))
    }

    fn kernel_of(&self, run: &Self) -> Kernel {
        let runs_as_all_reduce = self.kind != run.kind;
        Kernel { bytes: run.bytes, runs_as_all_reduce, ..kernel(self.kind, self.name, run.thread) }
    }

    /// A call that gathers or scatters has the whole array and one rank's share.
    fn group_size(&self) -> Option<usize> {
        let (a, b) = self.elements[0].zip(self.elements[1])?;
        let (whole, share) = (a.max(b), a.min(b));
        let tells = matches!(self.kind, OpKind::AllGather | OpKind::ReduceScatter) && whole.checked_rem(share)? == 0;
        tells.then(|| (whole / share) as usize)
    }
}

#[derive(Default)]
pub struct GlooEvents {
    calls: Vec<GlooEvent>,
    runs: Vec<GlooEvent>,
}

impl GlooEvents {
    /// Any event on the host may be given.
    pub fn add(&mut self, name: &[u8], thread: StreamId, span: Span, inputs: &OperatorInputs) {
        for (prefix, events) in [(PREFIX, &mut self.runs), (CALL_PREFIX, &mut self.calls)] {
            events.extend(name.strip_prefix(prefix).map(|name| GlooEvent::new(name, thread, span, inputs)));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    /// Those that run collectives and call none.
    pub fn worker_threads(&self) -> BTreeSet<StreamId> {
        let collectives = self.runs.iter().filter(|run| !run.kind.is_point_to_point());
        let callers = BTreeSet::from_iter(self.calls.iter().map(|call| call.thread));
        collectives.map(|run| run.thread).filter(|thread| !callers.contains(thread)).collect()
    }

    /// Beside NCCL, Gloo carries only barriers and bookkeeping. A GPU that idles meanwhile is waiting all the same.
    pub fn add_waits(self, record: &mut DeviceRecord) {
        record.append(self.runs.iter().map(|run| (run.span, kernel(OpKind::Wait, run.name, run.thread))).collect());
    }

    /// In the order of their calls, which is the same on all members of a group.
    pub fn add_operations(self, device: &mut TraceDevice) {
        let mut paired = self.paired();
        let waits =
            messages::trim(&device.record, paired.iter_mut().map(|(_, run)| (run.kind, run.thread, &mut run.span)));
        for ((call, run), event) in paired.iter().zip(device.record.events.len()..) {
            let (kind, peer, group_size) = (call.kind, call.peer, call.group_size());
            device.gloo.push(GlooOperation { event, kind, thread: run.thread, peer, group_size });
        }
        device.record.append(paired.iter().map(|(call, run)| (run.span, call.kernel_of(run))).collect());
        let wait = |(span, thread)| (span, kernel(OpKind::Wait, "wait", thread));
        device.record.append(waits.into_iter().map(wait).collect());
    }

    /// Each span after its call. One without a call stands in for it.
    fn paired(mut self) -> Vec<(GlooEvent, GlooEvent)> {
        let start = |event: &GlooEvent| event.span.start;
        self.calls.sort_by_key(start);
        self.runs.sort_by_key(start);
        let (mut calls, mut queued) = (self.calls.into_iter().peekable(), VecDeque::<GlooEvent>::new());
        let mut paired = Vec::new();
        for run in self.runs {
            queued.extend(std::iter::from_fn(|| calls.next_if(|call| start(call) <= start(&run))));
            queued.drain(..queued.len().saturating_sub(MAX_QUEUED_CALLS));
            let could_have_started = |call: &GlooEvent| call.could_have_started(&run);
            // A message's span follows its call at once, while collectives queue.
            let found = match run.kind.is_point_to_point() {
                true => queued.iter().rposition(could_have_started),
                false => queued.iter().position(could_have_started),
            };
            let call = found.and_then(|place| queued.remove(place));
            paired.push((call.unwrap_or(GlooEvent { peer: None, elements: [None; 2], ..run }), run));
        }
        paired.sort_by_key(|(call, _)| start(call));
        paired
    }
}
