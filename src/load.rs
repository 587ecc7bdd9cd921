//! From a user's paths to a `Timeline`, for the command line and Python alike.

use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::align::align;
use crate::import::{Imported, Inputs, Readers};
use crate::progress;
use crate::trace::{RunInfo, Timeline};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum ClockChoice {
    /// Align them where there is evidence
    Auto,
    /// Take every time as it was recorded
    Recorded,
}

/// `kernels` is the user's list of kernel names.
pub fn timeline_at(paths: &[PathBuf], kernels: Option<&Path>, clock: ClockChoice) -> Result<Timeline> {
    timeline(&Inputs::find_with_kernels(paths, kernels)?, clock)
}

pub fn timeline(inputs: &Inputs, clock: ClockChoice) -> Result<Timeline> {
    aligned(inputs.read(Readers::ALONE)?, clock)
}

pub fn aligned(imported: Imported, clock: ClockChoice) -> Result<Timeline> {
    let mut timeline = match imported {
        Imported::Unmatched(recording) => {
            progress::stage("Matching collectives and aligning clocks");
            align(recording)?
        }
        Imported::Matched(timeline) => timeline,
    };
    progress::stage("Analyzing");
    if clock == ClockChoice::Recorded {
        timeline.tracks.iter_mut().for_each(|track| track.clock = track.clock.unapplied());
    }
    Ok(timeline)
}

/// A profile has no structure but its events, so it is read whole and aligned, which gives it its steps.
pub fn run_info(inputs: &Inputs) -> Result<RunInfo> {
    inputs.run_info(|recording| {
        // This is of the files, so what matching has to say is left out.
        let warnings = recording.caveats.warnings.iter().cloned().chain(recording.clock_steps.warnings()).collect();
        RunInfo::of(&Timeline { warnings, ..align(recording)? })
    })
}
