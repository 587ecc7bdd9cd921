//! A proxy's command line.

use std::path::{Path, PathBuf};

use clap::{Args, CommandFactory, FromArgMatches, Parser, value_parser};
use serde_json::{Map, Value, json};

use super::usage;
use super::values::{flag_map, seconds};
use super::workload::{Job, LengthArgs, WorkloadArgs, hide_other_modes, positional_form};
use crate::backend;
use crate::units::Nanos;
use crate::workload::Mode;

#[derive(Parser, Debug)]
#[command(version, args_override_self = true)]
pub struct ProxyArgs {
    #[command(flatten)]
    pub workload: WorkloadArgs,

    #[command(flatten)]
    pub run: RunArgs,
}

#[derive(Args, Debug)]
#[command(next_help_heading = "Run")]
pub struct RunArgs {
    #[command(flatten)]
    pub length: LengthArgs,

    /// Go on until SIGINT or SIGTERM, as a proxy whose name ends in _loop does
    #[arg(long = "loop")]
    pub endless: bool,

    /// Give up when nothing completes for this long, planned compute apart; 0 never does [default: 120, plus 1 for each 10 MB of the largest message]
    #[arg(long, value_name = "SECONDS", value_parser = seconds, allow_negative_numbers = true)]
    pub timeout: Option<Nanos>,

    /// Announce stragglers and their recovery while running, and append them to hints.jsonl
    #[arg(long)]
    pub live: bool,

    /// As --live, and move samples from slow ranks to the others. For dp and fsdp
    #[arg(long)]
    pub rebalance: bool,

    /// The communication library
    #[arg(long, value_name = "NAME", value_enum, env = "SKEWBENCH_BACKEND", hide_env_values = true)]
    #[arg(default_value = backend::Kind::implied().map(backend::Kind::name), required = backend::Kind::implied().is_none())]
    pub backend: backend::Kind,

    /// A host's devices, in local rank order. mpi_cpu uses none
    #[arg(short, long, value_name = "LIST", value_delimiter = ',')]
    pub devices: Vec<u32>,

    /// Record the ranks in the traces as if each N of them had a host of their own
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub ranks_per_node: Option<u32>,

    /// Check the values that every operation returns, before timing
    #[arg(long)]
    pub verify: bool,

    /// Read the energy meters, after a calibration. See `skewbench energy`
    #[arg(long)]
    pub energy: bool,

    /// How long that calibration runs each kind of operation, and rests; 0 for none
    #[arg(long, value_name = "SECONDS", default_value = "2", value_parser = seconds, allow_negative_numbers = true)]
    #[arg(requires = "energy")]
    pub energy_calibration: Nanos,

    /// Run one step at a time, so that compute hides no communication
    #[arg(long)]
    pub no_overlap: bool,

    /// Larger messages are sent in pieces of this many MiB. Lower it to save memory
    #[arg(long, value_name = "MIB", default_value_t = 1024, value_parser = value_parser!(u64).range(1..=1 << 20))]
    pub buffer_mb: u64,

    /// A new or empty folder for the results [default: a new one, named after the time]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,

    /// Write only summary.json
    #[arg(long)]
    pub no_trace: bool,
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
        let job = self.workload.check_on(mode, ranks, self.run.backend.dlnetbench_dtype())?;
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
        if let Some(why) = self.run.backend.refuses_devices().filter(|_| !self.run.devices.is_empty()) {
            return Err(usage(format!("{why}. Leave out --devices")));
        }
        Ok(job)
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
        let mut args = Self::from_arg_matches(&Self::command_of(mode).try_get_matches_from(std::env::args_os())?)?;
        let program = std::env::args_os().next().unwrap_or_default();
        args.run.endless |=
            Path::new(&program).file_name().is_some_and(|name| name.to_string_lossy().ends_with("_loop"));
        args.run.live |= args.run.rebalance;
        args.run.length = args.run.length.beside(&args.workload, mode);
        Ok(args)
    }
}

impl RunArgs {
    /// The flags that all ranks must share. Hosts may differ in their devices.
    pub fn flags(&self) -> Map<String, Value> {
        let Self {
            length,
            endless,
            timeout,
            live,
            rebalance,
            backend,
            devices: _,
            ranks_per_node,
            verify,
            energy,
            energy_calibration,
            no_overlap,
            buffer_mb,
            out,
            no_trace,
        } = self;
        flag_map([
            ("warmup", json!(length.warmup)),
            ("min-time", json!(length.min_time.map(|time| time.as_f64() / 1e9))),
            ("runs", json!(length.runs())),
            ("loop", json!(endless)),
            ("timeout", json!(timeout.map(|time| time.as_f64() / 1e9))),
            ("live", json!(live)),
            ("rebalance", json!(rebalance)),
            ("backend", json!(backend.name())),
            ("ranks-per-node", json!(ranks_per_node)),
            ("verify", json!(verify)),
            ("energy", json!(energy)),
            ("energy-calibration", json!(energy.then(|| energy_calibration.as_f64() / 1e9))),
            ("no-overlap", json!(no_overlap)),
            ("buffer-mb", json!(buffer_mb)),
            ("out", json!(out.as_ref().map(|out| out.to_string_lossy()))),
            ("no-trace", json!(no_trace)),
        ])
    }
}
