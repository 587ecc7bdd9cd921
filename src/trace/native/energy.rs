//! What a run with `--energy` adds to a trace.

use serde::{Deserialize, Serialize};

use crate::units::{Nanos, OpKind, Rank, Span};

/// What a meter measures.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Part {
    Cpu,
    Dram,
    Gpu,
    Platform,
}

impl Part {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MeterRecord {
    pub name: String,
    pub host: String,
    pub part: Part,
    /// Those whose work it measures. The first reads it.
    pub ranks: Vec<Rank>,
    /// Why it could not be read.
    pub failure: Option<String>,
}

/// When a meter was seen to change, and its microjoules since it was first read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tick(pub Nanos, pub u64);

/// Operations of one kind that lie close together; without a kind, a rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UnmeasuredInterval {
    pub op: Option<OpKind>,
    pub start_ns: Nanos,
    pub end_ns: Nanos,
    /// The sum of their lengths.
    pub active_ns: Nanos,
}

impl UnmeasuredInterval {
    pub fn span(self) -> Span {
        Span { start: self.start_ns, end: self.end_ns }
    }
}

/// One block. Each list goes on from that of the block before.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct EnergyRecord {
    /// Those that this rank tried to read.
    pub meters: Vec<MeterRecord>,
    /// One list for each meter.
    pub ticks: Vec<Vec<Tick>>,
    /// What the rank did outside the measured iterations.
    pub unmeasured: Vec<UnmeasuredInterval>,
}
