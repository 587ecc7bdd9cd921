//! The flags that say how a proxy runs. They need no backend, so that `plan` and `simulate` can take them too.

use std::path::PathBuf;

use clap::{Args, ValueEnum, value_parser};
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::values::{flag_map, seconds};
use super::workload::LengthArgs;
use crate::units::Nanos;

pub const HEADING: &str = "Run";
pub const USUAL_BUFFER_MB: u64 = 1024;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ComputeKind {
    /// Wait for as long as it would take
    #[default]
    Delay,
    /// Multiply a layer's matrices, as many on every rank
    Gemm,
}

#[derive(Args, Debug)]
#[command(next_help_heading = HEADING)]
pub struct RunArgs {
    #[command(flatten)]
    pub length: LengthArgs,

    /// Go on until SIGINT or SIGTERM, as a proxy whose name ends in _loop does
    #[arg(long = "loop")]
    pub endless: bool,

    /// Give up when nothing completes for this long, planned compute apart; 0 never does [default: 120, plus 1 for each 10 MB of the largest message]
    #[arg(long, value_name = "SECONDS", value_parser = seconds, allow_negative_numbers = true)]
    pub timeout: Option<Nanos>,

    /// How compute is emulated
    #[arg(long, value_name = "HOW", value_enum, default_value_t)]
    pub compute: ComputeKind,

    /// Announce stragglers and their recovery while running, and append them to hints.jsonl
    #[arg(long)]
    pub live: bool,

    /// As --live, and move samples from slow ranks to the others. For dp and fsdp
    #[arg(long)]
    pub rebalance: bool,

    /// A host's devices, in local rank order. mpi_cpu uses none
    #[arg(short, long, value_name = "LIST", value_delimiter = ',')]
    pub devices: Vec<u32>,

    /// Record the ranks in the traces as if each N of them had a host of their own
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub ranks_per_node: Option<u32>,

    /// Check the values that every operation returns, and the products of --compute gemm, before timing
    #[arg(long)]
    pub verify: bool,

    /// Read the energy meters, after a calibration. See `skewbench energy`
    #[arg(long)]
    pub energy: bool,

    /// How long that calibration runs each kind of operation, and rests; 0 for none
    #[arg(long, value_name = "SECONDS", default_value = "2", value_parser = seconds, allow_negative_numbers = true)]
    #[arg(requires = "energy")]
    pub energy_calibration: Nanos,

    /// Run one operation at a time, so that compute hides no communication
    #[arg(long)]
    pub no_overlap: bool,

    /// Larger messages are sent in pieces of this many MiB. Lower it to save memory
    #[arg(long, value_name = "MIB", default_value_t = USUAL_BUFFER_MB, value_parser = value_parser!(u64).range(1..=1 << 20))]
    pub buffer_mb: u64,

    /// A new or empty folder for the results [default: a new one, named after the time]
    #[arg(short, long, value_name = "DIR")]
    pub out: Option<PathBuf>,

    /// Write only summary.json
    #[arg(long)]
    pub no_trace: bool,
}

impl RunArgs {
    /// The flags that all ranks must share. Hosts may differ in their devices.
    pub fn flags(&self) -> Map<String, Value> {
        let Self {
            length,
            endless,
            timeout,
            compute,
            live,
            rebalance,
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
            ("min-time", json!(length.min_time.map(Nanos::as_seconds))),
            ("runs", json!(length.runs())),
            ("loop", json!(endless)),
            ("timeout", json!(timeout.map(Nanos::as_seconds))),
            ("compute", json!(compute)),
            ("live", json!(live)),
            ("rebalance", json!(rebalance)),
            ("ranks-per-node", json!(ranks_per_node)),
            ("verify", json!(verify)),
            ("energy", json!(energy)),
            ("energy-calibration", json!(energy.then(|| energy_calibration.as_seconds()))),
            ("no-overlap", json!(no_overlap)),
            ("buffer-mb", json!(buffer_mb)),
            ("out", json!(out.as_ref().map(|out| out.to_string_lossy()))),
            ("no-trace", json!(no_trace)),
        ])
    }
}
