//! summary.json: a run's results, and what it takes to repeat it.
//!
//! A field that is added needs `#[serde(default)]`, so that earlier summaries still open.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::native::{Header, Part};
use super::network::NetworkSummary;
use super::warning::{Warning, WarningKind};
use crate::stats::{QuantileMethod, quantile_by};
use crate::text::read_text;
use crate::units::{Dtype, Nanos, OpKind, Rank};
use crate::whole;

/// Beside the summary: the hang dump of a job that hung.
pub const HANG_FILE: &str = "hang.txt";
/// Likewise: what `--live` announced.
pub const HINTS_FILE: &str = "hints.jsonl";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub schema: u32,
    pub mode: String,
    pub backend: String,
    pub model: String,
    /// The degree of each kind of parallelism.
    pub layout: Value,
    pub world_size: u32,
    pub simulated: bool,
    /// Whether the run did all that it was asked to.
    pub complete: bool,
    /// How many were measured. A run without end lists only the latest.
    pub iterations: u64,
    /// The slowest rank's time in each measured iteration.
    pub iteration_ns: Vec<Nanos>,
    pub median_iteration_ns: Option<Nanos>,
    /// Rank 0's planned compute in one iteration, without injection.
    pub compute_ns: Nanos,
    /// How long rank 0's pipeline would leave it idle in one iteration if messages took no time.
    #[serde(default)]
    pub bubble_ns: Nanos,
    /// The median iteration less `compute_ns` and `bubble_ns`.
    pub exposed_ns: Option<Nanos>,
    pub collectives: Vec<CollectiveTotals>,
    /// With `--energy`, once the run has ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub energy: Option<EnergySummary>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gemm: Option<GemmSummary>,
    /// Of a simulation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prediction: Option<Prediction>,
    /// Of a run of `netcheck`.
    #[serde(flatten)]
    pub network: Option<NetworkSummary>,
    pub warnings: Vec<Warning>,
    /// As in the traces' headers.
    pub run: String,
    pub started: String,
    pub command: Vec<String>,
    /// Every flag, with defaults filled in and files read.
    pub flags: Map<String, Value>,
    pub versions: Versions,
    /// In order of their lowest ranks.
    pub hosts: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ranks: Vec<RankPlace>,
    /// Those of rank 0's variables that bear on speed.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub environment: BTreeMap<String, String>,
}

/// What a simulation's times rest on, and how far such simulations were from real runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Prediction {
    pub basis: PredictionBasis,
    /// As shares of a real iteration's time. `None` where no such simulation was held against real runs.
    pub median_error: Option<f64>,
    pub worst_error: Option<f64>,
    pub note: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PredictionBasis {
    /// The times of transfers in a profile.
    Recorded,
    /// A file of `netcheck`, which measured the job's groups and sizes.
    Netcheck,
    /// Efficiencies for the job's groups and sizes, from elsewhere.
    GivenEfficiency,
    /// Efficiencies for other groups or sizes.
    Extrapolated,
    /// No efficiency.
    LinkRates,
}

/// Where a rank ran.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RankPlace {
    pub rank: Rank,
    pub host: String,
    /// Those that it may use, as Linux lists them: "0-7,64-71".
    pub cpus: Option<String>,
    /// Its GPU's number among those that it sees, that one's name, and its place on the host's PCI buses.
    pub device: Option<u32>,
    pub gpu: Option<String>,
    pub bus_id: Option<String>,
}

/// Of a run with `--compute gemm`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GemmSummary {
    pub dtype: Dtype,
    /// As found before the warm-up. `compute_ns` is for this speed.
    pub planned_tflops: f64,
    /// Each rank's in its median iteration, stalls apart, once the run has ended.
    pub tflops: Vec<f64>,
}

impl GemmSummary {
    /// Products that take so many times as long as is usual were held up, and say nothing of their device's speed.
    pub const STALL_FACTOR: f64 = 1.5;

    /// The higher of two, since devices fall behind and do not get ahead.
    pub fn median_tflops(&self) -> Option<f64> {
        quantile_by(QuantileMethod::Higher, &mut self.tflops.clone(), 0.5).filter(|&tflops| tflops > 0.0)
    }
}

/// Rank 0's operations of one kind in one kind of group, over all measured iterations.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CollectiveTotals {
    pub op: OpKind,
    pub group: String,
    pub group_size: u32,
    pub count: u64,
    pub bytes: u64,
    /// For each operation, the time of the member that spent least in it.
    pub transfer_ns: Nanos,
    /// `None` where the transfers took no time.
    pub algbw_gb_s: Option<f64>,
    pub busbw_gb_s: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EnergySummary {
    /// Of all meters, in the measured iterations.
    pub measured_joules: f64,
    /// Both are `None` unless `whole`.
    pub joules_per_iteration: Option<f64>,
    pub joules_per_token: Option<f64>,
    /// What was measured, and whether it was on every rank.
    pub parts: Vec<Part>,
    pub whole: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Versions {
    pub skewbench: String,
    pub library: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mpi: Option<String>,
    /// Rank 0's, from NVML.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub driver: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub blas: Option<String>,
}

impl Summary {
    pub const FILE: &str = "summary.json";
    pub const SCHEMA: u32 = 1;

    /// What a trace's header says of the whole run. The rank's place and clock are left blank.
    pub fn header(&self, rank: Rank) -> Header {
        Header {
            run: self.run.clone(),
            rank,
            world_size: self.world_size,
            mode: self.mode.clone(),
            model: self.model.clone(),
            backend: self.backend.clone(),
            simulated: self.simulated,
            ..Header::default()
        }
    }

    /// Its warnings that bear on its times, for whoever reads the run later.
    pub fn timing_warnings(&self) -> impl Iterator<Item = &Warning> {
        use WarningKind::*;
        let kinds = [
            OneRank,
            Oversubscribed,
            SharedGpu,
            HiddenGpus,
            LateDelays,
            ShortProducts,
            StagedSums,
            NoOverlap,
            SentInPieces,
            Rebalanced,
        ];
        self.warnings.iter().filter(move |warning| kinds.contains(&warning.kind))
    }

    /// What an iteration would take if messages took no time. Products go by the median rank's speed, not by their plan.
    pub fn without_communication(&self) -> Nanos {
        let pace = self.gemm.as_ref().and_then(|gemm| Some(gemm.planned_tflops / gemm.median_tflops()?));
        (self.compute_ns + self.bubble_ns).scaled(pace.unwrap_or(1.0))
    }

    /// Whether `path` is a summary of any version, whole or not, so that `read` can say what is wrong with it.
    pub fn is_one(path: &Path) -> bool {
        let has = |text: &str, key: &str| text.contains(&format!("\"{key}\""));
        read_text(path).is_ok_and(|text| ["schema", "versions", "skewbench"].iter().all(|key| has(&text, key)))
    }

    pub fn read(path: &Path) -> Result<Self> {
        let read = || {
            let json: Value = serde_json::from_str(&read_text(path)?).context("it is not whole JSON; copy it again")?;
            let schema = json["schema"].as_u64().context("it is no run's summary")?;
            ensure!(
                schema <= Self::SCHEMA.into(),
                "it has summary format version {schema}, and this skewbench reads version {}; upgrade skewbench",
                Self::SCHEMA
            );
            serde_json::from_value(json).context("it is no run's summary")
        };
        read().with_context(|| format!("cannot use {}", path.display()))
    }

    pub fn save(&self, folder: &Path) -> Result<()> {
        let path = folder.join(Self::FILE);
        whole::write_file(&path, |out| Ok(out.write_all((serde_json::to_string_pretty(self)? + "\n").as_bytes())?))
            .with_context(|| format!("cannot write {} (free some space, or choose another --out)", path.display()))
    }
}
