//! Turns the library's messages into one rank's trace.

use std::hash::{Hash, Hasher};

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::loops::LoopFinder;
use super::queue::{FunctionName, Message, Status};
use super::requests::{Posted, Requests};
use crate::trace::ClockSample;
use crate::trace::native::{
    Activity, Begins, CallRecord, CallValues, CallsEncoder, LastState, MAX_BLOCK_CALLS, StructureRecord, SymbolId,
    Writer,
};
use crate::units::{Nanos, OpKind, Rank, Span};

/// What makes two calls the same.
#[derive(Clone, Default, PartialEq, Eq)]
struct CallKey {
    function: FunctionName,
    site: u32,
    begins: Vec<Begins>,
}

/// Without the name, which the site all but tells.
impl Hash for CallKey {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_u32(self.site);
        self.begins.iter().filter_map(|begins| begins.peer).for_each(|peer| hasher.write_u32(peer.0));
    }
}

#[derive(Default)]
struct RecordedThread {
    /// Of the call that it is in, or else of the last.
    key: CallKey,
    is_inside: bool,
    call: CallValues,
    /// What the call began, and has not handed to a request.
    blocking: Vec<Option<Posted>>,
    /// The requests that it began again, and those that it waits for.
    started: Vec<u64>,
    awaited: Vec<u64>,
    defined: Option<Posted>,
    status: Status,
    members: Vec<Rank>,
    symbols: FxHashMap<CallKey, SymbolId>,
    loops: LoopFinder,
    encoder: CallsEncoder,
}

impl RecordedThread {
    fn enter(&mut self, function: FunctionName, site: u32) {
        (self.key.function, self.key.site, self.is_inside) = (function, site, true);
        self.key.begins.clear();
        self.call.begun.clear();
        self.call.completed.clear();
        self.blocking.clear();
        self.started.clear();
        self.awaited.clear();
    }

    #[inline(always)]
    fn begin(&mut self, requests: &mut Requests, operation: Option<Posted>) -> Option<Posted> {
        let posted = requests.post(operation?);
        self.key.begins.push(posted.begins);
        self.call.begun.push(posted.begun);
        Some(posted)
    }

    #[inline(always)]
    fn complete_blocking(&mut self, requests: &mut Requests, status: Option<Status>) {
        for posted in self.blocking.iter().flatten() {
            self.call.completed.push(requests.complete(*posted, status));
        }
        self.blocking.clear();
    }

    fn leave(&mut self, span: Span) {
        let symbol = self.symbols.get(&self.key).copied().unwrap_or_else(|| {
            let call = CallRecord { function: self.key.function.to_string(), begins: self.key.begins.clone() };
            *self.symbols.entry(self.key.clone()).or_insert(self.loops.define(call))
        });
        (self.call.span, self.is_inside) = (span, false);
        self.loops.add(symbol);
        self.encoder.push(&self.call);
    }
}

pub struct RankRecorder {
    pub trace: Writer,
    requests: Requests,
    /// By the library's numbers, which count from 0.
    threads: Vec<RecordedThread>,
    written_communicators: usize,
    /// The thread that left a call last.
    latest: usize,
    is_finalizing: bool,
    pub is_finished: bool,
}

impl RankRecorder {
    pub fn new(trace: Writer, requests: Requests) -> Self {
        let threads = vec![RecordedThread::default()];
        Self { trace, requests, threads, written_communicators: 0, latest: 0, is_finalizing: false, is_finished: false }
    }

    #[inline]
    pub fn add(&mut self, number: usize, message: &Message) -> Result<()> {
        if number >= self.threads.len() {
            self.threads.resize_with(number + 1, RecordedThread::default);
        }
        let (thread, requests) = (&mut self.threads[number], &mut self.requests);
        match *message {
            Message::Enter { function, site } => thread.enter(function, site),
            Message::Begins(ref operation) => {
                let posted = thread.begin(requests, requests.describe(operation));
                thread.blocking.push(posted);
            }
            Message::Starts(request) => {
                let posted = thread.begin(requests, requests.defined(request));
                thread.started.push(request);
                requests.keep(request, posted);
            }
            Message::Awaits(request) => thread.awaited.push(request),
            Message::Received(status) => thread.status = status,
            Message::Request(request) => requests.keep(request, thread.blocking.pop().flatten()),
            Message::Defines(ref operation) => thread.defined = requests.describe(operation),
            Message::Persistent(request) => requests.define(request, thread.defined.take()),
            Message::Renamed { message, request } => {
                let posted = requests.take(message);
                requests.keep(request, posted);
            }
            Message::Completed { request, status } => {
                if let Some(posted) = requests.take(request) {
                    thread.call.completed.push(requests.complete(posted, Some(status)));
                }
            }
            Message::RequestFreed(request) => requests.free(request),
            Message::Failed => {
                thread.blocking.extend(thread.started.iter().map(|&request| requests.take(request)));
                thread.complete_blocking(requests, None);
            }
            Message::Leave { start, end } => {
                thread.complete_blocking(requests, Some(thread.status));
                thread.leave(Span { start: Nanos(start), end: Nanos(end) });
                self.latest = number;
                if thread.encoder.calls == MAX_BLOCK_CALLS {
                    return self.flush();
                }
            }
            Message::Member(rank) => thread.members.push(Rank(rank)),
            Message::Created { parent, communicator, only_members, tag } => {
                let members = std::mem::take(&mut thread.members);
                requests.communicators.create(parent, communicator, only_members.then_some(tag), members);
            }
            Message::CommunicatorFreed(communicator) => requests.communicators.free(communicator),
            Message::Clock { at, ahead, error } => {
                self.trace.clock(ClockSample { at: Nanos(at), ahead: Nanos(ahead), error: Nanos(error) });
            }
            Message::Finalizes => self.is_finalizing = true,
            Message::Finished => self.is_finished = true,
            Message::Probed | Message::Run { .. } | Message::Started { .. } => {}
        }
        Ok(())
    }

    pub fn flush(&mut self) -> Result<()> {
        for (number, thread) in (0..).zip(&mut self.threads).filter(|(_, thread)| thread.encoder.calls > 0) {
            let all = &self.requests.communicators.groups.raw;
            let communicators = all[std::mem::replace(&mut self.written_communicators, all.len())..].to_vec();
            let structure = StructureRecord { thread: number, communicators, ..thread.loops.changes() };
            self.trace.calls(&structure, std::mem::take(&mut thread.encoder))?;
        }
        self.trace.flush()
    }

    /// Where the rank is. One that `is_polling` waits for whatever is open, and one that `is_stopped` for nothing.
    pub fn state(&self, quiet_ns: Nanos, is_polling: bool, is_stopped: bool) -> LastState {
        let inside = || self.threads.iter().filter(|thread| thread.is_inside);
        let (mut activity, mut phase) = match inside().next() {
            Some(_) if self.is_finalizing => (Activity::Meeting, "the end of the program".to_owned()),
            Some(thread) => (Activity::Communicating, thread.key.function.to_string()),
            None if is_polling => (Activity::Communicating, "a loop of tests".to_owned()),
            None => (Activity::Alone, format!("its own code after {}", self.threads[self.latest].key.function)),
        };
        let awaited = inside().flat_map(|thread| &thread.awaited).map(|&request| Some(request));
        let open = awaited.chain(is_polling.then_some(None)).flat_map(|request| self.requests.open_ones(request));
        let mut waiting = Vec::from_iter(inside().flat_map(|thread| &thread.blocking).flatten().chain(open).copied());
        // A send beside a receive has most likely left already.
        if waiting.iter().any(|posted| posted.begins.op == OpKind::Recv) {
            waiting.retain(|posted| posted.begins.op != OpKind::Send);
        }
        if is_stopped {
            (activity, phase, waiting) = (Activity::Alone, format!("{phase} (suspended)"), Vec::new());
        }
        let (position, series) = (self.is_finalizing.into(), self.requests.progress(&waiting));
        LastState { quiet_ns, position, phase, activity, series, unheard: Vec::new() }
    }
}
