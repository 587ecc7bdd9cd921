//! The flags that say which job to replay, for the proxy and the analyzer alike.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::json;

use super::values::{check_injected_ranks, flag_map};
use super::{require, usage};
use crate::load::{self, ClockChoice};
use crate::program::{Injection, Injections, ProgramSource};
use crate::replay::{Plan, Replay, TimedPlan};
use crate::results::Job;
use crate::trace::Warning;

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Replay")]
pub struct ReplayArgs {
    /// The job to replay: whatever `skewbench analyze` reads, or a file from `skewbench plan --save`
    #[arg(long, value_name = "PATH", num_args = 1..)]
    pub profile: Vec<PathBuf>,

    /// Leave out what `skewbench analyze` finds wrong with the job, to see what mending it would win
    #[arg(long, requires = "profile")]
    healed: bool,

    /// A list of kernel names, with what each does, as for `skewbench analyze`
    #[arg(long, value_name = "FILE", requires = "profile")]
    kernels: Option<PathBuf>,
}

/// A saved plan, or that of a profile with the warnings from reading it. `Replay::new` makes a `ProgramSource` of it.
pub fn read_plan(paths: &[PathBuf], kernels: Option<&Path>, clock: ClockChoice) -> Result<(Plan, Vec<Warning>)> {
    match paths {
        [path] if Plan::is_at(path) => Ok((Plan::read(path)?, Vec::new())),
        _ => {
            let timeline = load::timeline_at(paths, kernels, clock)?;
            Ok((Plan::of_profile(&timeline)?, timeline.warnings))
        }
    }
}

impl ReplayArgs {
    pub fn read(&self) -> Result<(TimedPlan, Vec<Warning>)> {
        require(!self.profile.is_empty(), || "replay needs --profile: a job's profile, or a saved plan".to_owned())?;
        let (plan, warnings) = read_plan(&self.profile, self.kernels.as_deref(), ClockChoice::Auto)?;
        Ok((TimedPlan::new(plan).map_err(|error| usage(format!("{error:#}")))?, warnings))
    }

    /// `ranks` is by default the job's own. The caller adds the replay's warnings, once it is set up.
    pub fn job(
        &self,
        (plan, warnings): (TimedPlan, Vec<Warning>),
        ranks: Option<u32>,
        inject: &[Injection],
    ) -> Result<Job<Replay>> {
        let source = Replay::new(plan, self.healed, ranks).map_err(|error| usage(format!("{error:#}")))?;
        let (ranks, injections) = (source.world_size(), Injections(inject.to_vec()));
        require(inject.iter().all(|one| one.stage().is_none()), || {
            "a replay knows no stages; give --inject a rank".to_owned()
        })?;
        check_injected_ranks(inject, ranks)?;
        let paths = Vec::from_iter(self.profile.iter().map(|path| path.to_string_lossy()));
        let flags =
            flag_map([("profile", json!(paths)), ("healed", json!(self.healed)), ("inject", json!(injections))]);
        Ok(Job { injections, warnings, flags, source })
    }
}
