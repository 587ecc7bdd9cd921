//! Keeps what a rank has measured, and gets it onto disk even when the job is being killed.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::console;
use crate::backend::process::NO_PANIC;
use crate::interrupt;
use crate::results::folder::trace_path;
use crate::results::summary::SummaryBuilder;
use crate::trace::Warning;
use crate::trace::native::{LastState, Writer, tail};
use crate::trace::summary::Summary;
use crate::units::Rank;

/// How long a clean stop may take before a rank saves by itself. mpirun kills a second after it asks.
const GRACE: Duration = Duration::from_millis(300);
/// How often, and how far apart, rank 0 looks for the other ranks' ends.
const LOOKS: usize = 20;
const LOOK_PERIOD: Duration = Duration::from_millis(50);

struct RunRecords {
    trace: Option<Writer>,
    /// Why the trace was given up.
    failure: Option<anyhow::Error>,
    /// On rank 0.
    summary: Option<SummaryBuilder>,
    is_hung: bool,
}

pub struct RunRecorder {
    folder: PathBuf,
    records: Mutex<RunRecords>,
    stop: AtomicBool,
}

impl RunRecorder {
    /// From here on, SIGINT and SIGTERM ask for a stop, and a second signal forces it.
    /// `endless_on` is the number of ranks of a run that only a signal ends.
    pub fn start(
        folder: PathBuf,
        trace: Option<Writer>,
        summary: Option<SummaryBuilder>,
        endless_on: Option<u32>,
    ) -> Result<Arc<Self>> {
        let records = Mutex::new(RunRecords { trace, failure: None, summary, is_hung: false });
        let recorder = Arc::new(Self { folder, records, stop: AtomicBool::new(false) });
        let signals = Signals::new([SIGINT, SIGTERM]).context("cannot listen for signals")?;
        interrupt::hand_over();
        interrupt::outlive_size_limit().context("cannot listen for signals")?;
        let shared = Arc::clone(&recorder);
        let listen = move || shared.stop_on_signal(signals, endless_on);
        std::thread::Builder::new().name("signals".into()).spawn(listen).context("cannot start a thread")?;
        Ok(recorder)
    }

    fn stop_on_signal(&self, mut signals: Signals, endless_on: Option<u32>) {
        signals.forever().next();
        self.stop.store(true, Ordering::Relaxed);
        std::thread::sleep(GRACE);
        let save = || endless_on.map_or_else(|| self.save_so_far(), |ranks| self.end_loop(ranks));
        let mut saved = self.iterations();
        save();
        // A scheduler and a launcher may both pass on the same request.
        signals.pending().for_each(drop);
        while signals.pending().next().is_none() {
            std::thread::sleep(LOOK_PERIOD);
            // An iteration may end too late for the clean stop to come before the kill.
            let latest = self.iterations();
            if std::mem::replace(&mut saved, latest) != latest {
                save();
            }
        }
        save();
        signal_hook::low_level::exit(1);
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    fn records(&self) -> MutexGuard<'_, RunRecords> {
        self.records.lock().expect(NO_PANIC)
    }

    /// Those in the trace, while it is open.
    fn iterations(&self) -> Option<u64> {
        self.records().trace.as_ref().map(Writer::iterations)
    }

    /// After a signal, or when the trace cannot be written.
    pub fn wants_stop(&self) -> bool {
        self.stop.load(Ordering::Relaxed)
    }

    /// Does nothing without a trace. A failure is kept for `close_trace`, as other ranks must hear of it.
    pub fn trace(&self, write: impl FnOnce(&mut Writer) -> Result<()>) {
        let mut records = self.records();
        if let Some(Err(error)) = records.trace.as_mut().map(write) {
            (records.trace, records.failure) = (None, Some(error));
            self.stop.store(true, Ordering::Relaxed);
        }
    }

    /// Stops the run for a file other than the trace. `close_trace` reports it.
    pub fn fail(&self, error: anyhow::Error) {
        self.records().failure.get_or_insert(error);
        self.stop.store(true, Ordering::Relaxed);
    }

    /// Does nothing off rank 0.
    pub fn summary(&self, add: impl FnOnce(&mut SummaryBuilder)) {
        self.records().summary.as_mut().map(add);
    }

    /// Rank 0 prints it and notes it in the summary, unless it is there already.
    pub fn warn(&self, warning: &Warning) {
        self.summary(|builder| {
            if builder.warn(warning) {
                console::warn(&warning.message);
            }
        });
    }

    /// Calls no MPI, and leaves the run marked as incomplete.
    pub fn save_so_far(&self) {
        self.trace(Writer::flush);
        // If the run does go on to its end, a failure to save is reported there.
        self.summary(|builder| drop(builder.summary(false).save(&self.folder)));
    }

    /// Ends a run without end at its last whole iteration, without MPI. The signal may be the launcher's
    /// answer to another rank's death, so the summary is complete only once all traces are seen to end alike.
    fn end_loop(&self, ranks: u32) {
        let (is_hung, mut ended_with) = (self.records().is_hung, None);
        self.trace(|trace| {
            ended_with = Some(trace.iterations()).filter(|&iterations| iterations > 0 && !is_hung);
            if ended_with.is_some() { trace.finish(true).and_then(|()| trace.sync()) } else { Ok(()) }
        });
        self.save_so_far();
        let (Some(iterations), true) = (ended_with, self.records().summary.is_some()) else { return };
        let mut open: Vec<PathBuf> = (0..ranks).map(|rank| trace_path(&self.folder, Rank(rank), ranks)).collect();
        for _ in 0..LOOKS {
            open.retain(|path| tail::complete_with(path) != Some(iterations));
            if open.is_empty() {
                return self.summary(|builder| {
                    let summary = builder.summary(true);
                    // A failure leaves the summary that says incomplete.
                    let _ = (summary.iterations == iterations).then(|| summary.save(&self.folder));
                });
            }
            std::thread::sleep(LOOK_PERIOD);
        }
    }

    /// `None` if no trace is open.
    pub fn last_state(&self, state: Option<&LastState>) -> Option<Result<()>> {
        let mut records = self.records();
        records.is_hung = state.is_some();
        let saved = records.trace.as_mut()?.last_state(state);
        if let Err(error) = &saved {
            (records.trace, records.failure) = (None, Some(anyhow!("{error:#}")));
            self.stop.store(true, Ordering::Relaxed);
        }
        Some(saved)
    }

    pub fn close_trace(&self, complete: bool) -> Result<()> {
        self.trace(|trace| trace.finish(complete).and_then(|()| trace.sync()));
        let mut records = self.records();
        records.trace = None;
        records.failure.take().map_or(Ok(()), Err)
    }

    /// Rank 0's summary, and whether it was saved.
    pub fn close_summary(&self, complete: bool) -> (Option<Summary>, Result<()>) {
        let mut records = self.records();
        let summary = records.summary.take().map(|builder| builder.summary(complete));
        let saved = summary.as_ref().map_or(Ok(()), |summary| summary.save(&self.folder));
        (summary, saved)
    }
}
