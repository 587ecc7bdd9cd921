//! NCCL and RCCL: all steps are on the GPU's streams, and the host runs far ahead of them.
//!
//! One thread launches everything in dispatch order. A `Program` finishes even when run serially in
//! that order, so ranks launch on their shared communicators in one order, as the libraries demand,
//! and neither a call that blocks the host nor streams that share a hardware queue can deadlock.
#![allow(unsafe_code)]

mod api;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use bytemuck::cast;

pub use self::api::Ccl;
use self::api::{Communicator, UniqueId};
use super::nvtx;
use super::streams::Streams;
use crate::backend::{Arena, Backend, Plan, Probe, Transfer, World};
use crate::units::{Nanos, Span};
use crate::workload::{Group, StepId, Stream};

/// Times come from events, so the host can sleep and leave its core to the library's network thread.
const POLL_PERIOD: Duration = Duration::from_micros(100);
/// A launch into a full queue blocks, and behind a failed collective it never returns. A stream's
/// queue holds about a thousand entries, and a step takes several.
const MOST_QUEUED_STEPS: usize = 128;

pub struct CclBackend {
    ccl: Ccl,
    streams: Streams,
    /// In the order that all ranks share.
    wanted: Vec<(Group, Stream)>,
    communicators: Vec<Communicator>,
    /// Each stream's steps that may not have ended.
    queued: [VecDeque<StepId>; Stream::COUNT],
}

impl CclBackend {
    pub fn new(ccl: Ccl, streams: Streams, plan: &Plan) -> Self {
        let queued = std::array::from_fn(|_| VecDeque::with_capacity(MOST_QUEUED_STEPS));
        Self { ccl, streams, wanted: plan.connections.iter().copied().collect(), communicators: Vec::new(), queued }
    }

    /// Does the waiting that a full queue would force, but where errors are seen.
    fn make_room(&mut self, step: StepId, stream: Stream) -> Result<()> {
        let (queued, resources) = (&mut self.queued[stream as usize], self.streams.resources());
        if queued.len() == MOST_QUEUED_STEPS
            && let Some(oldest) = queued.pop_front()
        {
            resources.poll(resources.end(oldest), || watch(&self.wanted, &self.communicators))?;
        }
        queued.push_back(step);
        Ok(())
    }

    /// Only the members take part, which a split of a world communicator would not allow.
    fn join(&self, world: &World, group: Group) -> Result<Communicator> {
        let id: [i64; 16] = world.hand_out(group, || Ok(cast(self.ccl.unique_id()?.0)))?;
        self.ccl.connect(UniqueId(cast(id)), group.size, group.position(world.rank()))
    }
}

/// The pause in any wait for the GPU.
fn watch(wanted: &[(Group, Stream)], communicators: &[Communicator]) -> Result<()> {
    for ((group, _), communicator) in wanted.iter().zip(communicators) {
        communicator.check_health().with_context(|| format!("the {} group broke down", group.label.name()))?;
    }
    std::thread::sleep(POLL_PERIOD);
    Ok(())
}

impl Backend for CclBackend {
    fn connect(&mut self, world: &World) -> Result<()> {
        // Until all are connected, other ranks may be waiting for this one.
        self.streams.resources().set_busy(true);
        for &(group, _) in &self.wanted {
            let joined = self.join(world, group);
            self.communicators
                .push(joined.with_context(|| format!("cannot connect the {} group", group.label.name()))?);
        }
        self.streams.resources().set_busy(false);
        Ok(())
    }

    fn probe(&self) -> Probe {
        let resources = Arc::clone(self.streams.resources());
        Box::new(move |step, _| resources.has_ended(step))
    }

    fn begin(&mut self) -> Result<Nanos> {
        self.queued.iter_mut().for_each(VecDeque::clear);
        Ok(self.streams.begin())
    }

    fn wait(&mut self, stream: Stream, earlier: StepId) -> Result<()> {
        self.streams.resources().wait(stream, earlier)
    }

    fn delay(&mut self, step: StepId, length: Nanos) -> Result<()> {
        self.make_room(step, Stream::Compute)?;
        self.streams.delay(step, length)
    }

    fn communicate(&mut self, step: StepId, transfer: &Arc<Transfer>) -> Result<()> {
        let Transfer { stream, group, dtype, ref pieces } = **transfer;
        self.make_room(step, stream)?;
        let index = self.wanted.binary_search(&(group, stream)).expect("the plan lists every connection");
        let (communicator, _range) = (&self.communicators[index], nvtx::transfer(transfer));
        let enqueued = self.streams.bracket(step, stream, |resources, queue| {
            pieces.iter().try_for_each(|piece| {
                // SAFETY: `Resources` frees nothing between `begin` and a `finish` that succeeded.
                unsafe { communicator.enqueue(piece, dtype, resources.arenas(stream), queue) }
            })
        });
        enqueued.with_context(|| transfer.failure(step))
    }

    fn finish(&mut self, spans: &mut [Span]) -> Result<()> {
        self.streams.finish(spans, || watch(&self.wanted, &self.communicators))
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

impl Drop for CclBackend {
    /// After a failure the job is aborted instead. Even `ncclCommAbort` can wait for other kernels.
    fn drop(&mut self) {
        if !self.streams.resources().is_busy() {
            self.communicators.drain(..).for_each(Communicator::destroy);
        }
    }
}
