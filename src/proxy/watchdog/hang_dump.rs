//! What a rank does once it has given up. Ranks read each other's states in their traces.

use std::fs::File;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use crate::analysis::evidence::Hang;
use crate::analysis::hang::diagnose;
use crate::backend::process::now;
use crate::backend::{CallSchedule, roll_call};
use crate::proxy::console;
use crate::proxy::recorder::RunRecorder;
use crate::report;
use crate::results::folder;
use crate::text::printable;
use crate::trace::native::{Header, LastState, RankHangState, tail};
use crate::trace::summary::HANG_FILE;
use crate::units::{Nanos, Rank};

const POLL_PERIOD: Duration = Duration::from_millis(200);

/// What a rank needs in order to leave its last state.
pub struct HangContext {
    pub schedule: Arc<CallSchedule>,
    /// For the trace that a run with `--no-trace` writes only at a hang.
    pub header: Header,
    pub recorder: Arc<RunRecorder>,
}

impl HangContext {
    fn path(&self, rank: Rank) -> PathBuf {
        folder::trace_path(self.recorder.folder(), rank, self.header.world_size)
    }

    fn save(&self, state: Option<&LastState>) -> Result<()> {
        self.recorder.save_so_far();
        if let Some(saved) = self.recorder.last_state(state) {
            return saved;
        }
        let path = self.path(self.header.rank);
        if !path.exists() {
            folder::create(self.recorder.folder())?;
            folder::open_trace(self.recorder.folder(), &self.header, None, &self.schedule.program)?;
        }
        tail::append_state(&path, state)
    }

    /// Reads the files that had no state so far, and says whether all have one now.
    fn read_states(&self, states: &mut [Option<RankHangState>]) -> bool {
        let has_state = |known: &Option<RankHangState>| known.as_ref().is_some_and(|known| known.state.is_some());
        for (rank, known) in (0..).map(Rank).zip(&mut *states).filter(|(_, known)| !has_state(known)) {
            *known = tail::hang_state(&self.path(rank));
        }
        states.iter().all(has_state)
    }

    /// The first rank in each file system to create the dump writes it for all. Returns if this rank moves again.
    pub(super) fn dump(&self, state: &LastState, grace: Nanos, has_moved: impl Fn() -> bool) {
        let (rank, size) = (self.header.rank, self.header.world_size);
        if let Err(error) = self.save(Some(state)) {
            console::warn(&format!("rank {rank} could not save its last state: {error:#}"));
        }
        let (file, deadline) = (self.recorder.folder().join(HANG_FILE), now() + grace);
        let (mut writes, mut states) = (false, vec![None; size as usize]);
        states[rank.0 as usize] =
            Some(RankHangState { rank, host: self.header.host.clone(), state: Some(state.clone()) });
        loop {
            writes = writes || !File::create_new(&file).is_err_and(|error| error.kind() == ErrorKind::AlreadyExists);
            // The launcher wakes stopped ranks once the writer has gone, so moving after the dump is no recovery.
            let moved = has_moved();
            if !writes && file.metadata().is_ok_and(|file| file.len() > 0) {
                exit();
            } else if moved {
                // Nothing is lost if these fail: the trace's own failure is reported at the end.
                let _ = (self.save(None), writes.then(|| std::fs::remove_file(&file)));
                return;
            } else if writes && (self.read_states(&mut states) || now() >= deadline) {
                break;
            }
            std::thread::sleep(POLL_PERIOD);
        }
        let found = |states: &[Option<RankHangState>]| {
            diagnose(size, &Vec::from_iter(states.iter().flatten().cloned())).expect("this rank has a state")
        };
        let roll = found(&states).culprits.is_empty().then(roll_call::call).flatten().unwrap_or_default();
        if !roll.unheard.is_empty() {
            let state = LastState { unheard: roll.unheard, ..state.clone() };
            // A failure to save was said above.
            let _ = self.save(Some(&state));
            states[rank.0 as usize].iter_mut().for_each(|own| own.state = Some(state.clone()));
        }
        let hang = found(&states);
        let unanswered = roll.unanswered.first().filter(|_| hang.culprits.is_empty());
        let text = hang_text(&hang, self.recorder.folder(), unanswered);
        console::notice(&text);
        // The first exit makes the launcher kill the rest, and another host may know more.
        if hang.culprits.is_empty() && !hang.unseen.is_empty() {
            std::thread::sleep(grace.to_duration());
        }
        // It has been said on standard error, so a full disk loses nothing.
        let _ = std::fs::write(&file, text + "\n");
        exit();
    }
}

/// For standard error and the hang file. `unanswered` is a rank, and one that it gets no answer from.
pub fn hang_text(hang: &Hang, folder: &Path, unanswered: Option<&[Rank; 2]>) -> String {
    let words = report::hang::words(hang);
    let mut lines = vec![format!("error: {}; what was measured is in {}", words.headline, folder.display())];
    lines.extend(words.details.iter().map(|detail| format!("  {detail}")));
    if let Some([from, to]) = unanswered {
        lines.push(format!("  Rank {from} gets no answer from rank {to} over MPI. Run `netcheck` on these hosts."));
    }
    Vec::from_iter(lines.iter().map(|line| printable(line))).join("\n")
}

/// Runs no exit handler, since those of a library may wait for the very call that hangs.
pub fn exit() -> ! {
    signal_hook::low_level::exit(1)
}
