//! A proxy's command line.

use std::path::Path;

use clap::{CommandFactory, FromArgMatches, Parser};
use serde_json::{Map, Value, json};

use super::run::{self, RunArgs};
use super::workload::{Job, WorkloadArgs, hide_other_modes, positional_form};
use super::{usage, with_better_tip};
use crate::backend;
use crate::workload::Mode;

#[derive(Parser, Debug)]
#[command(version, args_override_self = true)]
pub struct ProxyArgs {
    #[command(flatten)]
    pub workload: WorkloadArgs,

    #[command(flatten)]
    pub run: RunArgs,

    /// The communication library
    #[arg(long, help_heading = run::HEADING, value_name = "NAME", value_enum, env = "SKEWBENCH_BACKEND", hide_env_values = true)]
    #[arg(default_value = backend::Kind::implied().map(backend::Kind::name), required = backend::Kind::implied().is_none())]
    pub backend: backend::Kind,
}

/// The mode's own flags, for 8 ranks.
fn example_layout(mode: Mode) -> &'static str {
    match mode {
        Mode::Dp => "--model gpt --bucket-mb 50",
        Mode::Fsdp => "--model gpt --shard 4 --dtype bf16 --reduce-dtype f32",
        Mode::Hybrid2d => "--model gpt --pp 4 --microbatches 8 --schedule gpipe",
        Mode::Hybrid3d => "--model gpt --tp 2 --pp 2 --sequence-parallel",
        Mode::Hybrid3dMoe => "--model moe-small --ep 4 --pp 2 --imbalance 2",
    }
}

impl ProxyArgs {
    pub fn job(&self, mode: Mode, ranks: u32) -> anyhow::Result<Job> {
        let job = self.workload.check_on(mode, ranks, self.backend.dlnetbench_dtype())?;
        if job.injections.0.iter().any(|injection| injection.host().is_some()) {
            return Err(usage(
                "a proxy cannot slow a real link; --inject host=H,bandwidth=X is for `skewbench simulate`",
            ));
        }
        if self.run.rebalance && mode.has_pipeline() {
            return Err(usage("--rebalance is for dp and fsdp, where a rank has samples of its own; use --live"));
        }
        if !self.run.endless {
            self.run.length.check_reaches(&job.injections)?;
        }
        if let Some(why) = self.backend.refuses_devices().filter(|_| !self.run.devices.is_empty()) {
            return Err(usage(format!("{why}. Leave out --devices")));
        }
        Ok(job)
    }

    /// The flags of the run that all ranks must share.
    pub fn run_flags(&self) -> Map<String, Value> {
        let mut flags = self.run.flags();
        flags.insert("backend".to_owned(), json!(self.backend.name()));
        flags
    }

    pub fn command_of(mode: Mode) -> clap::Command {
        let name = mode.name();
        let traffic = mode.description();
        let layout = example_layout(mode);
        hide_other_modes(Self::command(), mode)
            .mut_arg("rebalance", |arg| arg.hide(mode.has_pipeline()))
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

    pub fn from_command_line(mode: Mode) -> Result<Self, clap::Error> {
        let mut args = Self::from_arg_matches(&Self::command_of(mode).try_get_matches().map_err(with_better_tip)?)?;
        let program = std::env::args_os().next().unwrap_or_default();
        args.run.endless |=
            Path::new(&program).file_name().is_some_and(|name| name.to_string_lossy().ends_with("_loop"));
        args.run.live |= args.run.rebalance;
        args.run.length = args.run.length.beside(&args.workload, mode);
        Ok(args)
    }
}
