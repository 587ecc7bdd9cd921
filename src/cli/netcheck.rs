//! The command line of `netcheck`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, ValueEnum, value_parser};
use serde::Serialize;
use serde_json::json;

use super::backend::BackendFlag;
use super::values::{flag_map, number_within, seconds};
use super::{require, run};
use crate::fabric::topology::LeafSwitches;
use crate::proxy::ProxySettings;
use crate::proxy::netcheck::{self, CheckRequest, SweepRequest};
use crate::units::{Bytes, MIB, Nanos, OpKind};

const SWEEP: &str = "Sweep";
const USUAL_SIZES: [u64; 2] = [1024, 32 * MIB];
const MAX_SIZE: u64 = 1 << 40;
/// The default timeout is this, and the time of an all-reduce of the largest size at 10 MB/s.
const MIN_TIMEOUT: Nanos = Nanos::seconds(15);
const NANOS_PER_BYTE: f64 = 200.0;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "snake_case")]
enum NetworkTest {
    /// Bandwidth and latency between hosts, each way and on each rail
    Pairs,
    /// One half of the hosts sends to the other
    Load,
    /// Each collective over sizes
    Sweep,
}

#[derive(Clone, Copy, ValueEnum)]
#[value(rename_all = "snake_case")]
enum SweptOp {
    AllReduce,
    AllGather,
    ReduceScatter,
    AllToAll,
}

#[derive(Clone, Copy, ValueEnum)]
enum SweepTable {
    NcclTests,
}

/// Measures the network between hosts, and names the host, pair or uplink that is slow
#[derive(Parser)]
#[command(name = "netcheck", version, args_override_self = true)]
#[command(after_help = "It exits with 1 where it finds a fault.

Examples:
  mpirun -n 16 netcheck
  mpirun -n 16 netcheck --tests pairs,load --expect-gb-s 45
  mpirun -n 16 netcheck --tests sweep -b 8 -e 1G -f 2 --table nccl-tests")]
struct NetcheckArgs {
    /// What to measure
    #[arg(long, value_name = "LIST", value_delimiter = ',', default_value = "pairs,load,sweep")]
    tests: Vec<NetworkTest>,

    /// About how long each measurement may take, whatever the link's speed
    #[arg(long, value_name = "X", default_value_t = 0.25, allow_negative_numbers = true)]
    #[arg(value_parser = |text: &str| number_within(text, 0.001, 3600.0))]
    seconds: f64,

    /// Slurm's topology.conf. Without it, the hosts that share an uplink are found by measuring
    #[arg(long, value_name = "FILE")]
    topology: Option<PathBuf>,

    /// The least that a pair must reach, in 10^9 bytes a second
    #[arg(long, value_name = "X", allow_negative_numbers = true, value_parser = |text: &str| number_within(text, 0.0, 1e6))]
    expect_gb_s: Option<f64>,

    /// The collectives
    #[arg(long, help_heading = SWEEP, value_name = "LIST", value_delimiter = ',')]
    #[arg(default_value = "all_reduce,all_gather,reduce_scatter,all_to_all")]
    op: Vec<SweptOp>,

    /// The first size, in bytes or with K, M or G [default: 1K]
    #[arg(short = 'b', long, help_heading = SWEEP, value_name = "SIZE", value_parser = size)]
    minbytes: Option<u64>,

    /// The last size [default: 32M, or the first that does not fit in --seconds]
    #[arg(short = 'e', long, help_heading = SWEEP, value_name = "SIZE", value_parser = size)]
    maxbytes: Option<u64>,

    /// Each size is this many times the one before
    #[arg(short = 'f', long, help_heading = SWEEP, value_name = "N", default_value_t = 2, value_parser = value_parser!(u64).range(2..))]
    stepfactor: u64,

    /// Print it in another tool's form, with all else on standard output as comments
    #[arg(long, help_heading = SWEEP, value_name = "FORM")]
    table: Option<SweepTable>,

    /// Give up, and look for hosts that cannot be reached, when nothing completes for this long; 0 never does [default: 15, plus 1 for each 5 MB of the last size]
    #[arg(long, help_heading = run::HEADING, value_name = "SECONDS", value_parser = seconds, allow_negative_numbers = true)]
    timeout: Option<Nanos>,

    /// A host's devices, in local rank order. mpi_cpu uses none
    #[arg(short, long, help_heading = run::HEADING, value_name = "LIST", value_delimiter = ',')]
    devices: Vec<u32>,

    /// Take each N ranks for a host of their own
    #[arg(long, help_heading = run::HEADING, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    ranks_per_node: Option<u32>,

    /// A new or empty folder for the results [default: a new one, named after the time]
    #[arg(short, long, help_heading = run::HEADING, value_name = "DIR")]
    out: Option<PathBuf>,

    /// Write no traces
    #[arg(long, help_heading = run::HEADING)]
    no_trace: bool,

    #[command(flatten)]
    backend: BackendFlag,
}

/// As nccl-tests reads it.
fn size(text: &str) -> Result<u64, &'static str> {
    let power =
        ["k", "m", "g"].iter().position(|unit| text.to_lowercase().ends_with(unit)).map_or(0, |place| place + 1);
    let number = text.get(..text.len() - power.min(1)).and_then(|number| number.parse::<f64>().ok());
    let bytes = number
        .map(|number| number * 1024f64.powi(power as i32))
        .filter(|bytes| (1.0..=MAX_SIZE as f64).contains(bytes));
    bytes.map(|bytes| bytes as u64).ok_or("give from 1 byte to 1024G, such as 8, 64K or 1.5G")
}

/// The whole of its `main`.
pub fn main() -> ExitCode {
    netcheck::main(NetcheckArgs::try_parse().map_err(Into::into).and_then(|args| args.request()))
}

impl NetcheckArgs {
    fn sweep(&self) -> Result<SweepRequest> {
        let last = self.maxbytes.unwrap_or(USUAL_SIZES[1].max(self.minbytes.unwrap_or(0)));
        let first = self.minbytes.unwrap_or(USUAL_SIZES[0].min(last));
        require(first <= last, || format!("-b is {}, which is more than -e, {}", Bytes(first), Bytes(last)))?;
        let sizes = std::iter::successors(Some(first), |size| size.checked_mul(self.stepfactor))
            .take_while(|&size| size <= last);
        let ops = self.op.iter().filter(|_| self.tests.contains(&NetworkTest::Sweep)).map(|op| match op {
            SweptOp::AllReduce => OpKind::AllReduce,
            SweptOp::AllGather => OpKind::AllGather,
            SweptOp::ReduceScatter => OpKind::ReduceScatter,
            SweptOp::AllToAll => OpKind::AllToAll,
        });
        let (may_end_early, as_nccl_tests) = (self.maxbytes.is_none(), self.table.is_some());
        Ok(SweepRequest { ops: ops.collect(), sizes: sizes.collect(), may_end_early, as_nccl_tests })
    }

    fn request(&self) -> Result<CheckRequest> {
        let [pairs, load] = [NetworkTest::Pairs, NetworkTest::Load].map(|test| self.tests.contains(&test));
        require(pairs || load || self.expect_gb_s.is_none(), || {
            "--expect-gb-s is of pairs; add `pairs` to --tests".to_owned()
        })?;
        self.backend.check_devices(&self.devices)?;
        let (sweep, topology) = (self.sweep()?, self.topology.as_deref().map(LeafSwitches::read).transpose()?);
        let largest = sweep.sizes.last().copied().filter(|_| !sweep.ops.is_empty()).unwrap_or(0);
        let seconds = Nanos::from_seconds(self.seconds);
        // A rank with no part in a round completes nothing in it.
        let timeout = match self.timeout.unwrap_or(MIN_TIMEOUT + Nanos::from_f64(largest as f64 * NANOS_PER_BYTE)) {
            Nanos::ZERO => Nanos::ZERO,
            timeout => timeout + seconds,
        };
        let flags = flag_map([
            ("tests", json!(self.tests)),
            ("seconds", json!(self.seconds)),
            ("topology", json!(topology)),
            ("expect-gb-s", json!(self.expect_gb_s)),
            ("op", json!(sweep.ops)),
            ("minbytes", json!(sweep.sizes[0])),
            ("maxbytes", json!(self.maxbytes)),
            ("stepfactor", json!(self.stepfactor)),
            ("timeout", json!(self.timeout.map(Nanos::as_seconds))),
            ("ranks-per-node", json!(self.ranks_per_node)),
            ("out", json!(self.out.as_ref().map(|out| out.to_string_lossy()))),
            ("no-trace", json!(self.no_trace)),
            ("backend", json!(self.backend.kind.name())),
        ]);
        let settings = ProxySettings {
            backend: self.backend.kind,
            devices: self.devices.clone(),
            timeout: Some(timeout),
            ranks_per_node: self.ranks_per_node,
            buffer_bytes: largest.max(USUAL_SIZES[1]),
            out: self.out.clone(),
            no_trace: self.no_trace,
            ..ProxySettings::default()
        };
        Ok(CheckRequest { settings, flags, pairs, load, sweep, seconds, topology, expected_gb_s: self.expect_gb_s })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_nccl_tests_reads_them() {
        assert_eq!(["8", "2k", "1.5M", "1G"].map(size), [8, 2048, 3 << 19, 1 << 30].map(Ok));
        assert!(["", "K", "0", "-1", "nan", "1T", "2000G", "1\u{212a}"].into_iter().all(|text| size(text).is_err()));
    }
}
