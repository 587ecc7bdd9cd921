//! `--timeout`. A rank on which nothing completes writes where it is. The job is given up once a rank that waits finds
//! that no other moves either, so neither long compute on all ranks nor one idle rank ends it.

use std::fs::File;
use std::io::ErrorKind;
use std::path::PathBuf;

use anyhow::Result;

use super::rank::RankRecorder;
use crate::analysis::hang::diagnose;
use crate::proxy::{console, hang_text};
use crate::results::folder::trace_path;
use crate::trace::native::{Activity, LastState, RankHangState, tail};
use crate::trace::summary::HANG_FILE;
use crate::units::{Nanos, Rank};

/// Beyond the timeout, how long another rank's trace may take to show that it moves, or where it is.
const GRACE: Nanos = Nanos::seconds(3);

pub struct HangWatch {
    timeout: Nanos,
    folder: PathBuf,
    world_size: u32,
    quiet: Nanos,
    /// What the trace ends with.
    written: Option<LastState>,
    /// If this rank is the one that looks at all: the size of the traces without a state, and `quiet` when it changed.
    others: Option<(u64, Nanos)>,
}

impl HangWatch {
    pub fn new(timeout: Nanos, folder: PathBuf, world_size: u32) -> Self {
        Self { timeout, folder, world_size, quiet: Nanos::ZERO, written: None, others: None }
    }

    /// Nothing else may then be added to the trace.
    pub fn has_written(&self) -> bool {
        self.written.is_some()
    }

    /// Whether some rank has said why the job hung.
    pub fn is_given_up(&self) -> bool {
        self.has_written() && self.folder.join(HANG_FILE).metadata().is_ok_and(|file| file.len() > 0)
    }

    pub fn moved(&mut self, rank: &mut RankRecorder) -> Result<()> {
        self.quiet = Nanos::ZERO;
        self.stop_looking();
        self.written.take().map_or(Ok(()), |_| rank.trace.last_state(None))
    }

    pub fn stop_looking(&mut self) {
        if self.others.take().is_some() {
            // An empty one that stays behind says nothing.
            let _ = std::fs::remove_file(self.folder.join(HANG_FILE));
        }
    }

    /// Nothing has completed for `more` time.
    pub fn stood_still(
        &mut self,
        rank: &mut RankRecorder,
        more: Nanos,
        is_polling: bool,
        is_stopped: bool,
    ) -> Result<()> {
        self.quiet += more;
        if self.quiet < self.timeout {
            return Ok(());
        }
        let state = rank.state(self.quiet, is_polling, is_stopped);
        let is_waiting = state.activity != Activity::Alone;
        if self.written.as_ref().is_none_or(|written| written.phase != state.phase) {
            rank.flush()?;
            rank.trace.last_state(Some(&state))?;
            self.written = Some(state);
        }
        let is_taken =
            || File::create_new(self.folder.join(HANG_FILE)).is_err_and(|why| why.kind() == ErrorKind::AlreadyExists);
        if is_waiting && (self.others.is_some() || !is_taken()) {
            self.look_at_all()?;
        }
        Ok(())
    }

    fn look_at_all(&mut self) -> Result<()> {
        let path = |rank| trace_path(&self.folder, rank, self.world_size);
        let states: Vec<RankHangState> =
            (0..self.world_size).filter_map(|rank| tail::hang_state(&path(Rank(rank)))).collect();
        let stateless = || states.iter().filter(|one| one.state.is_none());
        let size = stateless().filter_map(|one| path(one.rank).metadata().ok()).map(|file| file.len()).sum();
        let since = self.others.filter(|&(before, _)| before == size).map_or(self.quiet, |(_, since)| since);
        self.others = Some((size, since));
        let have_all_spoken = states.len() == self.world_size as usize && stateless().next().is_none();
        let is_over = have_all_spoken || self.quiet - since >= self.timeout + GRACE;
        if let Some(hang) = is_over.then(|| diagnose(self.world_size, &states)).flatten() {
            let text = hang_text(&hang, &self.folder, None);
            console::notice(&text);
            std::fs::write(self.folder.join(HANG_FILE), text + "\n")?;
            self.others = None;
        }
        Ok(())
    }
}
