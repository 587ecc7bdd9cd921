//! The command line of the proxy `replay`.

use std::process::ExitCode;

use anyhow::{Result, anyhow};
use clap::Parser;

use super::proxy::LaunchArgs;
use super::replay::ReplayArgs;
use super::require;
use super::run::ComputeKind;
use crate::backend::World;
use crate::program::Injection;
use crate::results::Job;
use crate::units::Rank;
use crate::{interrupt, proxy};

/// Sends a real job's traffic again, from its profile, with compute emulated
#[derive(Parser, Debug)]
#[command(name = "replay", version, args_override_self = true)]
#[command(mut_arg("profile", |arg| arg.required(true)))]
#[command(mut_arg("rebalance", |arg| arg.hide(true)), mut_arg("compute", |arg| arg.hide(true)))]
#[command(after_help = "Examples:
  mpirun -n 8 replay --profile traces --out run
  # What mending the analyzer's findings would win
  mpirun -n 8 replay --profile traces --healed --out healed
  skewbench compare run healed")]
struct ReplayProxyArgs {
    #[command(flatten)]
    replay: ReplayArgs,

    /// A fault, such as rank=3,slow=1.5 or rank=3,delay=2ms. Can be repeated
    #[arg(long, value_name = "SPEC")]
    inject: Vec<Injection>,

    #[command(flatten)]
    launch: LaunchArgs,
}

/// The whole of its `main`.
pub fn main() -> ExitCode {
    let args = ReplayProxyArgs::try_parse().map_err(Into::into).map(|mut args| {
        args.launch.run.length = args.launch.run.length.alone();
        (args.launch.settings(), move |world: &World| args.job(world))
    });
    proxy::main(args)
}

impl ReplayProxyArgs {
    fn job(&self, world: &World) -> Result<Box<Job>> {
        // Only rank 0 reads the profile, so it need not be on the other hosts.
        let read = || interrupt::watch().and_then(|()| self.replay.read());
        let read = world.is_root().then(|| read().map_err(|error| format!("{error:#}")));
        let read =
            world.broadcast(Rank::ROOT, &read).expect("rank 0 sends what it read").map_err(|why| anyhow!(why))?;
        let run = &self.launch.run;
        require(!run.rebalance, || "a profile has no samples for --rebalance to move; use --live".to_owned())?;
        require(run.compute == ComputeKind::Delay, || "a profile has no matrices; leave out --compute".to_owned())?;
        let mut job = self.replay.job(read, Some(world.size()), &self.inject)?;
        job.source.require_sizes()?;
        job.warnings.extend(job.source.warnings());
        self.launch.complete(Box::new(job))
    }
}
