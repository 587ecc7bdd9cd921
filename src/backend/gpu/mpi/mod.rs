//! GPU-aware MPI: compute is on the GPU's stream, and MPI, which knows no streams, is called from the
//! host once what it follows has ended.
#![allow(unsafe_code)]

pub mod awareness;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};

use super::clock::give_way;
use super::nvtx;
use super::resources::Resources;
use super::streams::Streams;
use crate::backend::mpi::Connection;
use crate::backend::process::{NO_PANIC, now};
use crate::backend::progress::Progress;
use crate::backend::threads::{Threads, Worker};
use crate::backend::{Arena, Backend, Plan, Probe, Transfer, World};
use crate::units::{Nanos, Span};
use crate::workload::{Group, StepId, Stream};

const CROWDED_POLL_PERIOD: Duration = Duration::from_micros(50);

enum Command {
    WaitForGpu(StepId),
    WaitForHost(StepId),
    Run(StepId, Arc<Transfer>),
}

struct Shared {
    /// First, so that MPI lets go of the memory before it is freed.
    connections: [Mutex<Vec<(Group, Connection)>>; Stream::COUNT],
    resources: Arc<Resources>,
    progress: Progress,
    spin: bool,
}

impl Shared {
    fn pause(&self) -> Result<()> {
        if !self.spin {
            std::thread::sleep(CROWDED_POLL_PERIOD);
        }
        give_way()
    }

    fn run(&self, step: StepId, transfer: &Transfer) -> Result<()> {
        let mut connections = self.connections[transfer.stream as usize].lock().expect(NO_PANIC);
        let found = connections.iter_mut().find(|(group, _)| *group == transfer.group);
        let (_, connection) = found.expect("the plan lists every connection");
        let ([send, receive], _range) = (self.resources.arenas(transfer.stream), nvtx::transfer(transfer));
        let start = now();
        for piece in &transfer.pieces {
            let (from, to) = (send.at(&piece.send), receive.at(&piece.recv));
            // SAFETY: both ranges lie in live GPU memory, which this MPI was found to take. The lock
            // keeps others off this stream's receive arena, and nothing writes the send arena now.
            unsafe {
                connection.call_at(&piece.call, transfer.dtype, (from, piece.send.len()), (to, piece.recv.len()))
            }
            .with_context(|| transfer.failure(step))?;
        }
        self.progress.end(step, Span { start, end: now() });
        Ok(())
    }
}

impl Worker for Shared {
    type Command = Command;

    fn prepare_thread(&self) -> Result<()> {
        self.resources.device.bind()
    }

    fn obey(&self, command: Command) -> Result<()> {
        match command {
            Command::WaitForGpu(step) => self.resources.poll(self.resources.end(step), || self.pause()),
            Command::WaitForHost(step) => self.progress.wait_for(step).map(drop),
            Command::Run(step, transfer) => self.run(step, &transfer),
        }
    }

    fn progress(&self) -> &Progress {
        &self.progress
    }
}

pub struct MpiBackend {
    threads: Threads<Shared>,
    streams: Streams,
    wanted: Vec<(Group, Stream)>,
}

impl MpiBackend {
    pub fn new(streams: Streams, plan: &Plan, spin: bool) -> Result<Self> {
        let (resources, progress) = (Arc::clone(streams.resources()), Progress::new(plan.program.steps.len()));
        let threads = Threads::start(Shared { connections: Default::default(), resources, progress, spin }, plan)?;
        Ok(Self { threads, streams, wanted: plan.connections.iter().copied().collect() })
    }
}

impl Backend for MpiBackend {
    fn connect(&mut self, world: &World) -> Result<()> {
        for &(group, stream) in &self.wanted {
            let connection = world.connect(group);
            self.threads.worker.connections[stream as usize].lock().expect(NO_PANIC).push((group, connection));
        }
        Ok(())
    }

    fn probe(&self) -> Probe {
        let shared = Arc::clone(&self.threads.worker);
        Box::new(
            move |step, on_gpu| if on_gpu { shared.resources.has_ended(step) } else { shared.progress.has_ended(step) },
        )
    }

    fn begin(&mut self) -> Result<Nanos> {
        self.threads.worker.progress.reset();
        Ok(self.streams.begin())
    }

    fn wait(&mut self, stream: Stream, earlier: StepId) -> Result<()> {
        let on_gpu = self.streams.is_on_gpu(earlier);
        self.threads.give(stream, if on_gpu { Command::WaitForGpu(earlier) } else { Command::WaitForHost(earlier) })
    }

    fn delay(&mut self, step: StepId, length: Nanos) -> Result<()> {
        self.streams.delay(step, length)
    }

    fn communicate(&mut self, step: StepId, transfer: &Arc<Transfer>) -> Result<()> {
        self.threads.give(transfer.stream, Command::Run(step, Arc::clone(transfer)))
    }

    fn finish(&mut self, spans: &mut [Span]) -> Result<()> {
        for (step, span) in spans.iter_mut().enumerate().rev().filter(|(step, _)| !self.streams.is_on_gpu(*step)) {
            *span = self.threads.worker.progress.wait_for(step)?;
        }
        self.streams.finish(spans, || self.threads.worker.pause())
    }

    fn clock_error(&mut self) -> Nanos {
        self.streams.take_clock_error()
    }

    fn write(&mut self, arena: Arena, at: usize, bytes: &[u8]) -> Result<()> {
        self.streams.resources().write(arena, at, bytes)
    }

    fn read(&mut self, stream: Stream, at: usize, bytes: &mut [u8]) -> Result<()> {
        self.streams.resources().read(stream, at, bytes)
    }
}
