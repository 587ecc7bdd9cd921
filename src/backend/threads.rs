//! Streams for a library whose calls block.
//!
//! Such libraries make no progress unless they are being called, so each stream that overlaps
//! compute has a thread. The other streams run on the calling thread.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread::JoinHandle;

use anyhow::{Context, Result};

use super::Plan;
use super::process::sharpen_timers;
use super::progress::Progress;
use crate::workload::Stream;

/// What all streams share.
pub trait Worker: Send + Sync + 'static {
    type Command: Send;

    /// A stream's thread calls this first.
    fn prepare_thread(&self) -> Result<()> {
        Ok(())
    }

    fn obey(&self, command: Self::Command) -> Result<()>;

    fn progress(&self) -> &Progress;
}

/// After a failure a thread only drains its queue, and the next wait reports it.
fn serve<W: Worker>(worker: &W, commands: &Receiver<W::Command>) {
    let served = worker.prepare_thread().and_then(|()| commands.iter().try_for_each(|command| worker.obey(command)));
    if let Err(error) = served {
        worker.progress().fail(&error);
        commands.iter().for_each(drop);
    }
}

pub struct Threads<W: Worker> {
    pub worker: Arc<W>,
    queues: [Option<SyncSender<W::Command>>; Stream::COUNT],
    threads: Vec<JoinHandle<()>>,
}

impl<W: Worker> Threads<W> {
    pub fn start(worker: W, plan: &Plan) -> Result<Self> {
        let mut started = Self { worker: Arc::new(worker), queues: Default::default(), threads: Vec::new() };
        sharpen_timers();
        for stream in plan.lanes.iter().filter(|lane| lane.overlaps).map(|lane| lane.stream) {
            // With room for all of an iteration's steps and waits, a queue never blocks.
            let steps = plan.program.steps.iter().filter(|step| step.stream == stream);
            let (queue, commands) = sync_channel(steps.map(|step| 1 + step.after.len()).sum());
            let worker = Arc::clone(&started.worker);
            let thread = std::thread::Builder::new().name(format!("{stream:?} stream"));
            started.threads.push(thread.spawn(move || serve(&*worker, &commands)).context("cannot start a thread")?);
            started.queues[stream as usize] = Some(queue);
        }
        Ok(started)
    }

    pub fn has_thread(&self, stream: Stream) -> bool {
        self.queues[stream as usize].is_some()
    }

    /// Returns at once if `stream` has a thread, and otherwise when the command is done.
    pub fn give(&self, stream: Stream, command: W::Command) -> Result<()> {
        match &self.queues[stream as usize] {
            Some(queue) => queue.send(command).ok().context("a stream's thread has ended"),
            None => self.worker.obey(command),
        }
    }
}

impl<W: Worker> Drop for Threads<W> {
    /// The worker's communicators must be gone before their library is shut down.
    fn drop(&mut self) {
        self.queues = Default::default();
        for thread in self.threads.drain(..) {
            let _ = thread.join();
        }
    }
}
