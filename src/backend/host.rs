//! The backend for a library whose calls block on host memory. Compute is a sleep on the calling thread.

use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, RwLock};

use anyhow::{Context, Result};

use super::process::{NO_PANIC, heap_for_bookkeeping, now, prefer_huge_pages, sleep_until};
use super::progress::Progress;
use super::threads::{Threads, Worker};
use super::{Arena, Backend, Call, Plan, Probe, Transfer};
use crate::units::{Bytes, Dtype, Nanos, Span};
use crate::workload::{Group, StepId, Stream};

/// A sleep ends up to about this late, so the rest of a delay is spun away.
const FINAL_SPIN: Nanos = Nanos::micros(60);

/// One stream's connection to one group.
pub trait Communicator: Send + 'static {
    /// Blocks until this rank's part is done. The slices are just as long as the call needs.
    fn call(&mut self, call: &Call, dtype: Dtype, send: &[u8], recv: &mut [u8]) -> Result<()>;
}

/// An arena. It starts on a page, so that the alignment of a message, on which the speed of copying it
/// depends, is the same on all ranks and in all runs, whatever was allocated before.
#[derive(Default)]
struct Buffer {
    allocation: Vec<u8>,
    used: Range<usize>,
}

impl Buffer {
    const ALIGNMENT: usize = 4096;

    fn new(bytes: usize) -> Result<Self> {
        let mut allocation = Vec::<u8>::new();
        allocation
            .try_reserve_exact(bytes + Self::ALIGNMENT)
            .with_context(|| format!("cannot allocate {}; lower --buffer-mb", Bytes(bytes as u64)))?;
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

struct Lane<C> {
    communicators: Vec<(Group, C)>,
    receive: Buffer,
}

struct Shared<C> {
    send: RwLock<Buffer>,
    lanes: [Mutex<Lane<C>>; Stream::COUNT],
    progress: Progress,
}

enum Command {
    Wait(StepId),
    Run(StepId, Arc<Transfer>),
}

impl<C: Communicator> Shared<C> {
    fn lane(&self, stream: Stream) -> MutexGuard<'_, Lane<C>> {
        self.lanes[stream as usize].lock().expect(NO_PANIC)
    }

    fn run(&self, step: StepId, transfer: &Transfer) -> Result<()> {
        let (send, mut lane) = (self.send.read().expect(NO_PANIC), self.lane(transfer.stream));
        let Lane { communicators, receive } = &mut *lane;
        let found = communicators.iter_mut().find(|(group, _)| *group == transfer.group);
        let (_, communicator) = found.expect("the plan lists every connection");
        let start = now();
        for piece in &transfer.pieces {
            communicator
                .call(&piece.call, transfer.dtype, send.at(piece.send.clone()), receive.at_mut(piece.recv.clone()))
                .with_context(|| transfer.failure(step))?;
        }
        self.progress.end(step, Span { start, end: now() });
        Ok(())
    }
}

impl<C: Communicator> Worker for Shared<C> {
    type Command = Command;

    fn obey(&self, command: Command) -> Result<()> {
        match command {
            Command::Wait(step) => self.progress.wait_for(step).map(drop),
            Command::Run(step, transfer) => self.run(step, &transfer),
        }
    }

    fn progress(&self) -> &Progress {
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

pub struct Host<C: Communicator> {
    threads: Threads<Shared<C>>,
    pacer: Pacer,
    spin: Nanos,
}

impl<C: Communicator> Host<C> {
    pub fn new(plan: &Plan, spin: bool, mut connect: impl FnMut(Group) -> C) -> Result<Self> {
        // Other ranks wait in `connect`, so it comes before anything that can fail.
        let mut lanes = [(); Stream::COUNT].map(|()| Lane { communicators: Vec::new(), receive: Buffer::default() });
        for &(group, stream) in &plan.connections {
            lanes[stream as usize].communicators.push((group, connect(group)));
        }
        let _gap = heap_for_bookkeeping();
        for lane in &plan.lanes {
            lanes[lane.stream as usize].receive = Buffer::new(lane.receive_bytes)?;
        }
        let shared = Shared {
            send: RwLock::new(Buffer::new(plan.send_bytes)?),
            lanes: lanes.map(Mutex::new),
            progress: Progress::new(plan.program.steps.len()),
        };
        let spin = if spin { FINAL_SPIN } else { Nanos::ZERO };
        Ok(Self { threads: Threads::start(shared, plan)?, pacer: Pacer::default(), spin })
    }

    fn progress(&self) -> &Progress {
        &self.threads.worker.progress
    }
}

impl<C: Communicator> Backend for Host<C> {
    fn probe(&self) -> Probe {
        let shared = Arc::clone(&self.threads.worker);
        Box::new(move |step, _| shared.progress.has_ended(step))
    }

    fn begin(&mut self) -> Result<Nanos> {
        self.progress().reset();
        let begin = now();
        self.pacer.not_before(begin);
        Ok(begin)
    }

    fn wait(&mut self, stream: Stream, earlier: StepId) -> Result<()> {
        if self.threads.has_thread(stream) {
            // Waking the thread for a step that has ended would only take a core from compute.
            let ended = self.progress().has_ended(earlier);
            return if ended { Ok(()) } else { self.threads.give(stream, Command::Wait(earlier)) };
        }
        let end = self.progress().wait_for(earlier)?.end;
        if stream == Stream::Compute {
            self.pacer.not_before(end);
        }
        Ok(())
    }

    fn delay(&mut self, step: StepId, length: Nanos) -> Result<()> {
        let span = self.pacer.delay(length, |deadline| sleep_until(deadline, self.spin));
        self.progress().end(step, span);
        Ok(())
    }

    fn communicate(&mut self, step: StepId, transfer: &Arc<Transfer>) -> Result<()> {
        self.threads.give(transfer.stream, Command::Run(step, Arc::clone(transfer)))
    }

    fn finish(&mut self, spans: &mut [Span]) -> Result<()> {
        for (step, span) in spans.iter_mut().enumerate().rev() {
            *span = self.progress().wait_for(step)?;
        }
        Ok(())
    }

    fn write(&mut self, arena: Arena, at: usize, bytes: &[u8]) -> Result<()> {
        let copy = |buffer: &mut Buffer| buffer.at_mut(at..at + bytes.len()).copy_from_slice(bytes);
        match arena {
            Arena::Send => copy(&mut self.threads.worker.send.write().expect(NO_PANIC)),
            Arena::Receive(stream) => copy(&mut self.threads.worker.lane(stream).receive),
        }
        Ok(())
    }

    fn read(&mut self, stream: Stream, at: usize, bytes: &mut [u8]) -> Result<()> {
        bytes.copy_from_slice(self.threads.worker.lane(stream).receive.at(at..at + bytes.len()));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arenas_start_on_a_page_and_are_whole() {
        for (bytes, buffer) in [0, 1, 100, 4096, 1 << 20].map(|bytes| (bytes, Buffer::new(bytes).unwrap())) {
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
