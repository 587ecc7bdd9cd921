//! The flags that say how long a job runs.

use anyhow::Result;
use clap::{Args, value_parser};

use super::args::WorkloadArgs;
use crate::cli::require;
use crate::cli::values::seconds;
use crate::program::{Injection, Injections};
use crate::units::Nanos;
use crate::workload::{Axis, Mode};

/// Its other counts of iterations are the same as ours.
const DLNETBENCH_HYBRID_3D_RUNS: u64 = 3;

#[derive(Args, Clone, Copy, Debug)]
pub struct LengthArgs {
    /// Iterations before those that are measured
    #[arg(short, long, value_name = "N", default_value_t = 3)]
    pub warmup: u64,

    /// Measured iterations [default: 5, or 1 with --min-time; 3 for hybrid_3d on a stats file]
    #[arg(short, long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    runs: Option<u64>,

    /// Go on measuring until this much time has passed
    #[arg(short, long, value_name = "SECONDS", value_parser = seconds, allow_negative_numbers = true)]
    pub min_time: Option<Nanos>,
}

impl LengthArgs {
    /// Scripts write `-m 0` for no least time.
    pub fn alone(self) -> Self {
        Self { min_time: self.min_time.filter(|&time| time > Nanos::ZERO), ..self }
    }

    /// What these flags mean beside `workload`, which may be given as DLNetBench takes it.
    pub fn beside(mut self, workload: &WorkloadArgs, mode: Mode) -> Self {
        self = self.alone();
        if self.min_time.is_some() {
            // In DLNetBench's command line, `-m` replaces `-r`.
            self.runs.take_if(|_| workload.is_positional());
        } else if mode.has(Axis::Tensor) && workload.is_from_dlnetbench() {
            self.runs.get_or_insert(DLNETBENCH_HYBRID_3D_RUNS);
        }
        self
    }

    pub fn runs(&self) -> u64 {
        self.runs.unwrap_or(if self.min_time.is_some() { 1 } else { 5 })
    }

    /// Refuses a fault that would be announced and never happen.
    pub fn check_reaches(&self, injections: &Injections) -> Result<()> {
        let runs = self.runs();
        injections.0.iter().try_for_each(|injection| {
            let (key, first) = match *injection {
                Injection::Hang { iteration, .. } => ("hang", iteration),
                Injection::Slow { from: Some(from), .. } => ("from", from),
                _ => return Ok(()),
            };
            require(first < runs || self.min_time.is_some(), || {
                format!("{key}={first} counts from 0, and --runs is only {runs}; raise --runs")
            })
        })
    }
}
