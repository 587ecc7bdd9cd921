//! One rank's calls, with each operation tied to the call that completed it.

use anyhow::{Context, Result, ensure};
use rustc_hash::FxHashMap;

use crate::ids::{CommunicatorId, StreamId};
use crate::trace::native::{Begins, BegunOperation, Completion, Ending, SymbolId, TraceFile};
use crate::units::{Nanos, OpKind, Rank, Span};

pub struct MadeCall {
    pub span: Span,
    pub symbol: SymbolId,
    /// The kind of an operation that it began or completed, whose event then covers it.
    pub op: Option<OpKind>,
}

pub struct PostedOperation {
    pub thread: StreamId,
    /// The place, among its thread's, of the call that began it.
    pub call: usize,
    pub symbol: SymbolId,
    pub span: Span,
    /// The start of the call that completed it.
    pub awaited_from: Nanos,
    pub op: OpKind,
    pub communicator: CommunicatorId,
    /// Of a message.
    pub peer: Option<Rank>,
    pub tag: u32,
    pub bytes: Option<u64>,
    pub ending: Option<Ending>,
    number: u64,
}

impl PostedOperation {
    /// A send whose request was freed has left all the same, but nothing says when the others ended.
    pub fn is_timed(&self) -> bool {
        self.ending.map_or(self.op == OpKind::Send, |ending| ending != Ending::Void)
    }
}

#[derive(Default)]
pub struct RankCalls {
    pub threads: Vec<(StreamId, Vec<MadeCall>)>,
    /// In the order in which they were posted.
    pub operations: Vec<PostedOperation>,
}

impl RankCalls {
    pub fn read(file: &TraceFile) -> Result<Self> {
        // Each completion with its thread's place and its call's.
        let (mut all, mut completions) = (Self::default(), Vec::<(Completion, usize, usize)>::new());
        for (place, &number) in file.threads.keys().enumerate() {
            let (thread, mut calls) = (StreamId(number), Vec::new());
            file.each_call(number, |symbol, record, timed| {
                let (call, span) = (calls.len(), timed.span);
                for (&Begins { op, peer }, &begun) in record.begins.iter().zip(&timed.begun) {
                    let BegunOperation { number, communicator, tag, bytes } = begun;
                    let group = file.communicators.get(communicator as usize).context("it lacks a communicator")?;
                    ensure!(peer.is_none_or(|peer| group.contains(peer)), "a peer is not in its communicator");
                    let (communicator, ending) = (CommunicatorId(communicator), None);
                    all.operations.push(PostedOperation {
                        thread,
                        call,
                        symbol,
                        span,
                        awaited_from: span.start,
                        op,
                        communicator,
                        peer,
                        tag,
                        bytes,
                        ending,
                        number,
                    });
                }
                for &completion in &timed.completed {
                    if let Ending::Received { source, .. } = completion.ending {
                        ensure!(
                            source != file.header.rank && source.0 < file.header.world_size,
                            "a sender is no other rank"
                        );
                    }
                    completions.push((completion, place, call));
                }
                calls.push(MadeCall { span, symbol, op: None });
                Ok(())
            })?;
            all.threads.push((thread, calls));
        }
        all.operations.sort_by_key(|operation| operation.number);
        all.complete(completions);
        Ok(all)
    }

    fn complete(&mut self, completions: Vec<(Completion, usize, usize)>) {
        for (Completion { number, ending }, thread, call) in completions {
            // In a trace that is cut short, another thread's block may be missing.
            let Ok(found) = self.operations.binary_search_by_key(&number, |one| one.number) else { continue };
            let operation = &mut self.operations[found];
            let wait = self.threads[thread].1[call].span;
            (operation.ending, operation.awaited_from) = (Some(ending), wait.start);
            operation.span.end = operation.span.end.max(wait.end);
            if let (OpKind::Recv, Ending::Received { source, tag, bytes }) = (operation.op, ending) {
                (operation.peer, operation.tag, operation.bytes) = (Some(source), tag, Some(bytes));
            }
            if operation.is_timed() {
                self.threads[thread].1[call].op = Some(operation.op);
            }
        }
        let mut threads: FxHashMap<StreamId, _> = self.threads.iter_mut().map(|(id, calls)| (*id, calls)).collect();
        for operation in self.operations.iter().filter(|operation| operation.is_timed()) {
            threads.entry(operation.thread).and_modify(|calls| calls[operation.call].op = Some(operation.op));
        }
    }

    pub fn last_end(&self) -> Option<Nanos> {
        self.threads.iter().filter_map(|(_, calls)| Some(calls.last()?.span.end)).max()
    }
}
