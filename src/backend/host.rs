//! The backend for a library whose calls block on host memory. The calling thread computes, or sleeps instead.

use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, RwLock};

use anyhow::{Context, Result};

use super::call::BlockingCommunicator;
use super::interface::{Arena, Backend, Probe};
use super::matrices::HostMatrices;
use super::process::{NO_PANIC, heap_for_bookkeeping, now, prefer_huge_pages, sleep_until};
use super::progress::IterationProgress;
use super::schedule::{CallSchedule, ConnectionId, Transfer};
use super::threads::{StreamThreads, StreamWorker};
use crate::ids::TiVec;
use crate::program::{COMPUTE_STREAM, InstructionId, InstructionSpans, Product, ProgramStreamId, RankGroup};
use crate::units::{Bytes, Nanos, Span};

/// A sleep ends up to about this late, so the rest of a delay is spun away.
const FINAL_SPIN: Nanos = Nanos::micros(60);

/// An arena. It starts on a page, so that the alignment of a message, on which the speed of copying it
/// depends, is the same on all ranks and in all runs, whatever was allocated before.
#[derive(Default)]
struct HostArena {
    allocation: Vec<u8>,
    used: Range<usize>,
}

impl HostArena {
    const ALIGNMENT: usize = 4096;

    fn new(bytes: usize) -> Result<Self> {
        let mut allocation = Vec::<u8>::new();
        allocation
            .try_reserve_exact(bytes + Self::ALIGNMENT)
            .with_context(|| format!("cannot allocate {}; lower --buffer-mb (in netcheck, -e)", Bytes(bytes as u64)))?;
        prefer_huge_pages(allocation.spare_capacity_mut());
        allocation.resize(bytes + Self::ALIGNMENT, 0);
        let start = allocation.as_ptr().addr().wrapping_neg() % Self::ALIGNMENT;
        Ok(Self { allocation, used: start..start + bytes })
    }

    fn at(&self, range: Range<usize>) -> &[u8] {
        &self.allocation[self.used.clone()][range]
    }

    fn at_mut(&mut self, range: Range<usize>) -> &mut [u8] {
        &mut self.allocation[self.used.clone()][range]
    }
}

struct HostWorker<C> {
    communicators: TiVec<ConnectionId, Mutex<C>>,
    send: RwLock<HostArena>,
    receive: TiVec<ProgramStreamId, Mutex<HostArena>>,
    /// When all that each stream has obeyed was over.
    free_from: TiVec<ProgramStreamId, Mutex<Nanos>>,
    progress: IterationProgress,
}

enum HostCommand {
    Wait(ProgramStreamId, InstructionId),
    Run { id: InstructionId, transfer: Arc<Transfer>, issued: Nanos },
}

impl<C: BlockingCommunicator> HostWorker<C> {
    fn receive(&self, stream: ProgramStreamId) -> MutexGuard<'_, HostArena> {
        self.receive[stream].lock().expect(NO_PANIC)
    }

    fn wait(&self, stream: ProgramStreamId, earlier: InstructionId) -> Result<()> {
        let mut free_from = self.free_from[stream].lock().expect(NO_PANIC);
        *free_from = free_from.max(self.progress.wait_for(earlier)?.end);
        Ok(())
    }

    /// A queued operation starts when its stream comes free. Compute that the same end let go on may have the core
    /// first, and a later start would read as if the operation had needed that compute.
    fn run(&self, id: InstructionId, transfer: &Transfer, issued: Nanos) -> Result<()> {
        let mut free_from = self.free_from[transfer.stream].lock().expect(NO_PANIC);
        let (send, mut receive) = (self.send.read().expect(NO_PANIC), self.receive(transfer.stream));
        let mut communicator = self.communicators[transfer.connection].lock().expect(NO_PANIC);
        let start = if issued < *free_from { *free_from } else { now() };
        for piece in &transfer.pieces {
            communicator
                .call(&piece.call, transfer.dtype, send.at(piece.send.clone()), receive.at_mut(piece.recv.clone()))
                .with_context(|| transfer.failure(id))?;
        }
        *free_from = now();
        self.progress.end(id, Span { start, end: *free_from });
        Ok(())
    }
}

impl<C: BlockingCommunicator> StreamWorker for HostWorker<C> {
    type Command = HostCommand;

    fn obey(&self, command: HostCommand) -> Result<()> {
        match command {
            HostCommand::Wait(stream, earlier) => self.wait(stream, earlier),
            HostCommand::Run { id, transfer, issued } => self.run(id, &transfer, issued),
        }
    }

    fn progress(&self) -> &IterationProgress {
        &self.progress
    }
}

/// The compute stream's two clocks. A late end shortens the next delay instead of moving it.
#[derive(Default)]
struct Pacer {
    ready: Nanos,
    deadline: Nanos,
}

impl Pacer {
    fn not_before(&mut self, time: Nanos) {
        self.ready = self.ready.max(time);
        self.deadline = self.deadline.max(time);
    }

    /// `sleep` is given the deadline, and says when it woke.
    fn delay(&mut self, length: Nanos, sleep: impl FnOnce(Nanos) -> Nanos) -> Span {
        self.deadline += length;
        let span = Span { start: self.ready, end: sleep(self.deadline) };
        self.ready = span.end;
        span
    }
}

pub struct HostBackend<C: BlockingCommunicator> {
    threads: StreamThreads<HostWorker<C>>,
    matrices: HostMatrices,
    pacer: Pacer,
    spin: Nanos,
}

impl<C: BlockingCommunicator> HostBackend<C> {
    pub fn new(schedule: &CallSchedule, spin: bool, mut connect: impl FnMut(RankGroup) -> C) -> Result<Self> {
        // Other ranks wait in `connect`, so it comes before anything that can fail.
        let communicators = schedule.connections.iter().map(|&(group, _)| Mutex::new(connect(group))).collect();
        let mut receive = schedule.program.per_stream(Mutex::default);
        let _gap = heap_for_bookkeeping();
        for used in &schedule.comm_streams {
            receive[used.stream] = HostArena::new(used.receive_bytes)?.into();
        }
        let send = RwLock::new(HostArena::new(schedule.send_bytes)?);
        let (free_from, progress) =
            (schedule.program.per_stream(|| Mutex::new(Nanos::MIN)), IterationProgress::new(&schedule.program));
        let shared = HostWorker { communicators, send, receive, free_from, progress };
        let spin = if spin { FINAL_SPIN } else { Nanos::ZERO };
        let matrices = schedule.matrices.as_ref().map(HostMatrices::new).unwrap_or_default();
        Ok(Self { threads: StreamThreads::start(shared, &schedule.program)?, matrices, pacer: Pacer::default(), spin })
    }

    fn progress(&self) -> &IterationProgress {
        &self.threads.worker.progress
    }

    fn with_bytes(&mut self, arena: Arena, range: Range<usize>, visit: impl FnOnce(&mut [u8])) {
        match arena {
            Arena::Send => visit(self.threads.worker.send.write().expect(NO_PANIC).at_mut(range)),
            Arena::Receive(stream) => visit(self.threads.worker.receive(stream).at_mut(range)),
            Arena::Matrix(matrix) => visit(&mut self.matrices.bytes(matrix)[range]),
        }
    }
}

impl<C: BlockingCommunicator> Backend for HostBackend<C> {
    fn probe(&self) -> Probe {
        let shared = Arc::clone(&self.threads.worker);
        Box::new(move |id, _| shared.progress.has_ended(id))
    }

    fn begin(&mut self) -> Result<Nanos> {
        self.progress().reset();
        let begin = now();
        self.pacer.not_before(begin);
        Ok(begin)
    }

    fn wait(&mut self, stream: ProgramStreamId, earlier: InstructionId) -> Result<()> {
        if self.threads.has_thread(stream) {
            // Waking the thread for an instruction that has ended would only take a core from compute.
            let ended = self.progress().has_ended(earlier);
            return if ended { Ok(()) } else { self.threads.give(stream, HostCommand::Wait(stream, earlier)) };
        }
        let end = self.progress().wait_for(earlier)?.end;
        if stream == COMPUTE_STREAM {
            self.pacer.not_before(end);
        }
        Ok(())
    }

    fn delay(&mut self, id: InstructionId, length: Nanos) -> Result<()> {
        let span = self.pacer.delay(length, |deadline| sleep_until(deadline, self.spin));
        self.progress().end(id, span);
        Ok(())
    }

    fn multiply(&mut self, id: InstructionId, products: &[Product]) -> Result<()> {
        products.iter().for_each(|&product| self.matrices.multiply(product));
        let span = Span { start: self.pacer.ready, end: now() };
        self.pacer.not_before(span.end);
        self.progress().end(id, span);
        Ok(())
    }

    fn communicate(&mut self, id: InstructionId, transfer: &Arc<Transfer>) -> Result<()> {
        self.threads.give(transfer.stream, HostCommand::Run { id, transfer: Arc::clone(transfer), issued: now() })
    }

    fn finish(&mut self, spans: &mut InstructionSpans) -> Result<()> {
        for (id, span) in spans.iter_mut_enumerated().rev() {
            *span = self.progress().wait_for(id)?;
        }
        Ok(())
    }

    fn write(&mut self, arena: Arena, at: usize, bytes: &[u8]) -> Result<()> {
        self.with_bytes(arena, at..at + bytes.len(), |part| part.copy_from_slice(bytes));
        Ok(())
    }

    fn read(&mut self, arena: Arena, at: usize, bytes: &mut [u8]) -> Result<()> {
        self.with_bytes(arena, at..at + bytes.len(), |part| bytes.copy_from_slice(part));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arenas_start_on_a_page_and_are_whole() {
        for (bytes, buffer) in [0, 1, 100, 4096, 1 << 20].map(|bytes| (bytes, HostArena::new(bytes).unwrap())) {
            assert_eq!(buffer.at(0..bytes).as_ptr().addr() % 4096, 0, "{bytes} bytes");
        }
    }

    #[test]
    fn lateness_does_not_pile_up_and_deadlines_restart_after_a_wait() {
        let mut pacer = Pacer::default();
        let mut late_delay_after = |dependency| {
            pacer.not_before(Nanos(dependency));
            let span = pacer.delay(Nanos(100), |deadline| deadline + Nanos(7));
            (span.start.0, span.end.0)
        };
        let spans = [1000, 0, 1150, 2000].map(&mut late_delay_after);
        assert_eq!(spans, [(1000, 1107), (1107, 1207), (1207, 1307), (2000, 2107)]);
    }
}
