//! What our OTF2 export holds beyond the format's own records, so that it reads back as the job that it was.

use serde::{Deserialize, Serialize};

use super::job::{Capabilities, StepSource};
use super::native::RankHangState;
use super::track::StepMark;
use crate::units::{Nanos, OpKind, Rank, Span};

/// Begins the description of an export that has all this. An earlier one is read as any other archive is.
pub const READS_BACK: &str = "skewbench export 2";
/// The name of a process's properties that are, together, the JSON of its `ExportedRank`.
pub const RANK_PROPERTY: &str = "SKEWBENCH::RANK";

/// A region's description, as JSON.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ExportedOp {
    /// `None` for a wait.
    pub op: Option<OpKind>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub planned_ns: Option<Nanos>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub work_size: Option<u64>,
}

/// Times are the archive's.
#[derive(Serialize, Deserialize)]
pub struct ExportedRank {
    pub rank: Rank,
    pub device: Option<u32>,
    pub clock: u32,
    pub clock_error_ns: Nanos,
    pub steps: Vec<StepMark>,
    pub gaps: Vec<Span>,
    /// Between a proxy's iterations.
    pub pauses: Vec<Span>,
    pub hang_state: Option<RankHangState>,
    pub job: ExportedJob,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct ExportedJob {
    pub world_size: Option<u32>,
    pub simulated: bool,
    pub is_network_check: bool,
    pub capabilities: Capabilities,
    pub step_source: StepSource,
    /// Whether a part of the job was unseen, and whether some rank's record stopped short.
    pub is_partial: bool,
    pub ends_early: bool,
}
