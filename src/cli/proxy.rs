//! A proxy's command line.

use std::path::Path;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser};

use super::backend::BackendFlag;
use super::run::{ComputeKind, RunArgs};
use super::workload::{WorkloadArgs, hide_other_modes, positional_form};
use super::{usage, with_better_tip};
use crate::backend::World;
use crate::proxy::{self, ProxySettings};
use crate::results::Job;
use crate::units::MIB;
use crate::workload::{Axis, Mode};

#[derive(Parser, Debug)]
#[command(version, args_override_self = true)]
pub struct ProxyArgs {
    #[command(flatten)]
    workload: WorkloadArgs,

    #[command(flatten)]
    launch: LaunchArgs,
}

/// What every proxy takes, whatever it sends.
#[derive(clap::Args, Debug)]
pub struct LaunchArgs {
    #[command(flatten)]
    pub run: RunArgs,

    #[command(flatten)]
    backend: BackendFlag,
}

/// The whole of a proxy's `main`.
pub fn main(mode: Mode) -> ExitCode {
    let args = ProxyArgs::from_command_line(mode).map_err(Into::into);
    proxy::main(args.map(|args| (args.launch.settings(), move |world: &World| args.job(mode, world.size()))))
}

impl LaunchArgs {
    /// Checks these flags against `job`, and adds them to its own.
    pub fn complete(&self, mut job: Box<Job>) -> anyhow::Result<Box<Job>> {
        if job.injections.0.iter().any(|injection| injection.host().is_some()) {
            return Err(usage(
                "a proxy cannot slow a real link; --inject host=H,bandwidth=X is for `skewbench simulate`",
            ));
        }
        if !self.run.endless {
            self.run.length.check_reaches(&job.injections)?;
        }
        self.backend.check_devices(&self.run.devices)?;
        job.flags.extend(self.run.flags());
        job.flags.insert("backend".to_owned(), self.backend.kind.name().into());
        Ok(job)
    }

    pub fn settings(&self) -> ProxySettings {
        let run = &self.run;
        ProxySettings {
            backend: self.backend.kind,
            devices: run.devices.clone(),
            warmup: run.length.warmup,
            runs: run.length.runs(),
            min_time: run.length.min_time,
            endless: run.endless,
            timeout: run.timeout,
            multiplies: run.compute == ComputeKind::Gemm,
            live: run.live,
            rebalance: run.rebalance,
            ranks_per_node: run.ranks_per_node,
            verify: run.verify,
            energy: run.energy.then_some(run.energy_calibration),
            no_overlap: run.no_overlap,
            buffer_bytes: run.buffer_mb * MIB,
            out: run.out.clone(),
            no_trace: run.no_trace,
        }
    }
}

impl ProxyArgs {
    fn job(&self, mode: Mode, ranks: u32) -> anyhow::Result<Box<Job>> {
        let (job, run) =
            (self.workload.check(mode, ranks, self.launch.backend.kind.dlnetbench_dtype())?, &self.launch.run);
        if run.rebalance && mode.has(Axis::Pipeline) {
            return Err(usage("--rebalance is for dp and fsdp, where a rank has samples of its own; use --live"));
        }
        if run.rebalance && job.source.mesh.cp > 1 {
            return Err(usage("--rebalance moves a rank's own samples, and with --cp it shares them; use --live"));
        }
        self.launch.complete(Box::new(job))
    }

    pub fn command_of(mode: Mode) -> clap::Command {
        let (name, traffic, layout) = (mode.name(), mode.preset().description, mode.preset().example);
        hide_other_modes(Self::command(), mode)
            .mut_arg("rebalance", |arg| arg.hide(mode.has(Axis::Pipeline)))
            .name(name)
            .override_usage(format!("{name} [OPTIONS]\n       {name} {} [OPTIONS]", positional_form(mode)))
            .about(format!("Sends the traffic of {traffic}, with compute emulated"))
            .after_help(format!(
                "Examples:
  mpirun -n 8 {name} {layout}
  mpirun -n 8 {name} --inject rank=5,slow=1.5 --out run
  skewbench analyze run"
            ))
    }

    fn from_command_line(mode: Mode) -> Result<Self, clap::Error> {
        let mut args = Self::from_arg_matches(&Self::command_of(mode).try_get_matches().map_err(with_better_tip)?)?;
        let program = std::env::args_os().next().unwrap_or_default();
        let run = &mut args.launch.run;
        run.endless |= Path::new(&program).file_name().is_some_and(|name| name.to_string_lossy().ends_with("_loop"));
        run.live |= run.rebalance;
        run.length = run.length.beside(&args.workload, mode);
        Ok(args)
    }
}
