//! A proxy's command line, for the commands that run none. All of it is parsed, so that one can be pasted whole.

use anyhow::Result;

use crate::cli::proxy_name::ProxyName;
use crate::cli::replay::ReplayArgs;
use crate::cli::run::RunArgs;
use crate::cli::workload::{LengthArgs, WorkloadArgs, degree};
use crate::cli::{require, usage};
use crate::program::ProgramSource;
use crate::replay::Replay;
use crate::results::Job;
use crate::units::{Dtype, Rank};
use crate::workload::Workload;

/// Over all ranks, in one iteration. Memory follows this number.
const MAX_INSTRUCTIONS: u64 = 1 << 28;

#[derive(clap::Args)]
#[command(mut_arg("profile", |arg| arg.conflicts_with_all(model_flags())))]
pub struct JobArgs {
    /// The proxy
    #[arg(value_name = "MODE")]
    pub mode: ProxyName,

    /// How many ranks it would run on. For replay, more than the job's own add data-parallel replicas
    #[arg(long, short = 'n', value_name = "N", value_parser = degree())]
    ranks: Option<u32>,

    // Any name, since the line may be meant for another build.
    #[arg(long, value_name = "NAME", hide = true)]
    pub backend: Option<String>,

    #[command(flatten)]
    pub run: RunArgs,

    #[command(flatten)]
    pub workload: WorkloadArgs,

    #[command(flatten)]
    replay: ReplayArgs,
}

/// Those that a profile takes the place of.
fn model_flags() -> Vec<clap::Id> {
    let all = <WorkloadArgs as clap::Args>::augment_args(clap::Command::new(""));
    all.get_arguments().map(|arg| arg.get_id().clone()).filter(|id| id != "inject" && id != "seed").collect()
}

pub enum CheckedJob {
    Workload(Box<Job<Workload>>),
    Replay(Box<Job<Replay>>),
}

impl CheckedJob {
    pub fn job(&mut self) -> &mut Job {
        match self {
            Self::Workload(job) => &mut **job,
            Self::Replay(job) => &mut **job,
        }
    }
}

/// Whether a flag was given, the flag, and why it cannot be honoured.
pub type Refusal = (bool, &'static str, &'static str);

impl JobArgs {
    /// `refusals` are the flags that a user would expect to change the command's answer, and that cannot.
    pub fn check(&self, refusals: &[Refusal]) -> Result<CheckedJob> {
        let everywhere = [
            (self.run.rebalance, "--rebalance", "only a running proxy moves samples"),
            (
                self.backend.is_some() && self.workload.takes_dtype_from_backend(),
                "--backend",
                "it would choose the type that DLNetBench sends. Give --dtype: f32 for MPI, and bf16 for the others",
            ),
        ];
        if let Some((_, flag, why)) = everywhere.iter().chain(refusals).find(|(is_given, ..)| *is_given) {
            return Err(usage(format!("leave out {flag}: {why}")));
        }
        let ProxyName::Mode(mode) = self.mode else {
            let job = self.replay.job(self.replay.read()?, self.ranks, &self.workload.inject)?;
            return Ok(CheckedJob::Replay(Box::new(job)));
        };
        require(self.replay.profile.is_empty(), || format!("--profile is for replay, and not for {}", mode.name()))?;
        let ranks = self.ranks.ok_or_else(|| usage(format!("{} needs --ranks <N>", mode.name())))?;
        Ok(CheckedJob::Workload(Box::new(self.workload.check(mode, ranks, Dtype::F32)?)))
    }

    pub fn length(&self) -> LengthArgs {
        match self.mode {
            ProxyName::Mode(mode) => self.run.length.beside(&self.workload, mode),
            ProxyName::Replay => self.run.length.alone(),
        }
    }
}

/// For a command that goes through every rank's program.
pub fn check_size(source: &dyn ProgramSource) -> Result<()> {
    let ranks = source.world_size();
    let count = source.program(Rank::ROOT).instructions.len() as u64 * u64::from(ranks);
    if count > MAX_INSTRUCTIONS {
        return Err(usage(format!(
            "one iteration has about {count} operations on {ranks} ranks, and the limit is {MAX_INSTRUCTIONS}; \
             lower --ranks or --microbatches"
        )));
    }
    Ok(())
}

/// Leaves the flags of the run out of the help, but for those `kept`.
pub fn hide_run_flags(arg: clap::Arg, kept: &[&str]) -> clap::Arg {
    let is_idle = arg.get_help_heading() == Some(crate::cli::run::HEADING) && !kept.contains(&arg.get_id().as_str());
    if is_idle { arg.hide(true) } else { arg }
}
