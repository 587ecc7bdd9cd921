//! Turns one process's calls into events, and ties each non-blocking operation to the wait that completes it.

use std::collections::VecDeque;

use rustc_hash::{FxHashMap, FxHashSet};

use super::call::{MpiCall, MpiRole};
use crate::ids::{OpId, TiVec, ids, ti_vec};
use crate::import::formats::nsys::ids::GlobalTid;
use crate::import::profile::{DeviceRecord, Kernel, OUTSIDE_MPI, RecordBuilder};
use crate::numbering::Numbering;
use crate::units::{Nanos, OpKind, Span};

ids! {
    /// The collectives of a communicator, or its sends, or its receives. Each is counted apart.
    struct CounterId;
}

#[derive(Default)]
struct ThreadState {
    /// How many of the requests that it began are open.
    open: usize,
    /// When it last left MPI.
    left_at: Nanos,
}

/// Is given the calls in order of time.
#[derive(Default)]
pub struct CallWalk {
    record: RecordBuilder,
    /// The open events of each handle, and their threads. All that ended at once may share a handle.
    requests: FxHashMap<i64, VecDeque<(usize, GlobalTid)>>,
    persistent: FxHashMap<i64, Kernel>,
    threads: FxHashMap<GlobalTid, ThreadState>,
}

impl CallWalk {
    /// `rows` are those of one call, and `operation` says what a row communicates.
    pub fn add(&mut self, name: &str, rows: &[MpiCall], operation: impl Fn(&MpiCall) -> Option<Kernel>) {
        let call = &rows[0];
        let thread = self.threads.entry(call.thread).or_default();
        let outside = Span { start: std::mem::replace(&mut thread.left_at, call.end), end: call.start };
        // Between a request and its wait the rank works, though its operation is under way.
        if thread.open > 0 && outside.start < outside.end {
            self.record.push(outside, Kernel::of_kind(OpKind::Compute, OUTSIDE_MPI, call.thread.as_stream()));
        }
        let mut is_in_operation = false;
        for row in rows {
            is_in_operation |= self.add_row(row, operation(row), name.ends_with("_init"));
        }
        if !is_in_operation {
            self.record.push(call.span(), Kernel::of_kind(OpKind::Wait, name, call.thread.as_stream()));
        }
    }

    /// Whether the call became a part of an operation.
    fn add_row(&mut self, call: &MpiCall, kernel: Option<Kernel>, is_persistent: bool) -> bool {
        match (call.role, call.request) {
            (MpiRole::Finish, Some(request)) => self.complete(request, call.end),
            (MpiRole::Start, Some(request)) => self.begin(call, self.persistent.get(&request).cloned()),
            (_, Some(request)) if is_persistent => {
                self.persistent.remove(&request);
                self.persistent.extend(kernel.map(|kernel| (request, kernel)));
                false
            }
            _ => !is_persistent && self.begin(call, kernel),
        }
    }

    fn begin(&mut self, call: &MpiCall, kernel: Option<Kernel>) -> bool {
        let Some(kernel) = kernel else { return false };
        if let Some(request) = call.request {
            self.requests.entry(request).or_default().push_back((self.record.events.len(), call.thread));
            self.threads.entry(call.thread).or_default().open += 1;
        }
        self.record.push(call.span(), kernel);
        true
    }

    fn complete(&mut self, request: i64, at: Nanos) -> bool {
        let Some((event, thread)) = self.requests.get_mut(&request).and_then(VecDeque::pop_front) else { return false };
        let span = &mut self.record.events[event].span;
        span.end = span.end.max(at);
        self.threads.entry(thread).or_default().open -= 1;
        true
    }

    /// In a capture that `is_whole`, every member counts a communicator's operations from the first.
    pub fn finish(self, is_whole: bool) -> DeviceRecord {
        let DeviceRecord { mut kernels, mut events, .. } = self.record.finish();
        // A call of unknown communicator may belong to any series of its sort, whose count is then off.
        let unplaced = kernels.iter().filter(|kernel| kernel.kind.is_communication() && kernel.communicator.is_none());
        let uncounted: FxHashSet<bool> = unplaced.map(|kernel| kernel.kind.is_point_to_point()).collect();
        let (mut series, mut series_of) = (Numbering::default(), TiVec::<OpId, Option<CounterId>>::new());
        for kernel in &mut kernels {
            let direction = kernel.kind.is_point_to_point().then_some(kernel.kind);
            kernel.numbered = is_whole && kernel.communicator.is_some() && !uncounted.contains(&direction.is_some());
            series_of.push(kernel.numbered.then(|| series.number((kernel.communicator.clone(), direction))));
        }
        let mut counts = ti_vec![0; series.keys.len()];
        for event in &mut events {
            if let Some(series) = series_of[event.op] {
                event.number = counts[series];
                counts[series] += 1;
            }
        }
        DeviceRecord { events, kernels, ..DeviceRecord::default() }
    }
}
