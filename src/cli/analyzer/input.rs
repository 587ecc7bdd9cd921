//! The flags that say what to read, for every command that reads traces.

use std::path::PathBuf;

use anyhow::Result;

use crate::analysis;
use crate::import::Inputs;
use crate::trace::{Clock, Timeline};

#[derive(clap::Args)]
pub struct Input {
    /// Files, or folders of them. The format is told from the content
    #[arg(required = true, value_name = "PATH")]
    pub paths: Vec<PathBuf>,

    /// Whether to align the clocks of different hosts
    #[arg(long, value_enum, default_value_t = ClockChoice::Auto)]
    pub clock: ClockChoice,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum ClockChoice {
    /// Align them where there is evidence
    Auto,
    /// Take every time as it was recorded
    Recorded,
}

impl Input {
    pub fn load(&self) -> Result<Timeline> {
        prepared(&Inputs::find(&self.paths)?, self.clock)
    }
}

/// The timeline, with its groups found and its clocks aligned.
pub fn prepared(inputs: &Inputs, clock: ClockChoice) -> Result<Timeline> {
    let mut timeline = inputs.timeline()?;
    analysis::prepare(&mut timeline);

    if clock == ClockChoice::Recorded {
        timeline.tracks.iter_mut().for_each(|track| track.clock = Clock::unapplied(&track.clock));
    }
    Ok(timeline)
}
