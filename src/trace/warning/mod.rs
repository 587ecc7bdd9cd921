//! Everything that can make a figure less sure than it looks. docs/warnings.md lists the kinds.

mod message;

use std::path::PathBuf;

use serde::{Serialize, Serializer};

use super::summary::Note;
use crate::units::{Nanos, Rank};

#[derive(Clone, Debug, PartialEq)]
pub enum Warning {
    SkippedFiles(Vec<PathBuf>),
    Unreadable(Vec<PathBuf>),
    EmptyFiles(Vec<PathBuf>),
    NoCommunication(Vec<PathBuf>),
    /// One that a run wrote in its summary.
    Repeated {
        kind: &'static str,
        message: String,
    },
    OneRank,
    MissingTable {
        file: PathBuf,
        table: &'static str,
        effect: &'static str,
    },
    MpiCalls,
    Incomplete {
        ranks: Vec<Rank>,
        why: String,
    },
    DamagedEvents {
        file: PathBuf,
        count: u64,
        first: String,
    },
    RanksAssumed {
        why: &'static str,
        given: String,
    },
    NoBaseTime {
        files: Vec<PathBuf>,
        /// Whether another file's was taken.
        borrowed: bool,
    },
    SharedHostName(String),
    /// Each tells one capture, by its steps, times or files.
    SeveralCaptures {
        used: String,
        left_out: Vec<String>,
    },
    /// These ranks were recorded so long before or after the first, and do not end their collectives with it.
    MaybeSeveralCaptures {
        ranks: Vec<Rank>,
        apart: Nanos,
    },
    UnopenedArchives(Vec<PathBuf>),
    /// These files record CUDA graphs as a whole.
    GraphsHideKernels(Vec<PathBuf>),
    /// The names of kernels that behave as collectives do.
    UnknownWaits(Vec<String>),
    /// `by` is negative where it was set back. `at` counts from the start of those ranks' records.
    ClockStepped {
        ranks: Vec<Rank>,
        by: Nanos,
        at: Nanos,
    },
    MissingRanks {
        ranks: Vec<Rank>,
        world_size: u32,
        or_more: bool,
    },
    /// These ranks communicate with others that have no file.
    MissingPartners(Vec<Rank>),
    Simulated,
    Oversubscribed {
        host: String,
        ranks: u32,
        cores: u32,
    },
    #[cfg_attr(not(feature = "_gpu"), allow(dead_code))]
    SharedGpu {
        host: String,
        ranks: u32,
    },
    #[cfg_attr(not(feature = "_gpu"), allow(dead_code))]
    NoGpuTelemetry {
        host: String,
        why: String,
    },
    NoOverlap {
        requested: bool,
    },
    SerialLibrary,
    Rebalanced,
    SentInPieces {
        message: u64,
        piece: u64,
    },
    /// Why a real framework would refuse this job.
    UnlikeRealJobs(String),
    /// Which, where and why.
    UnreadableMeters(String),
    /// What is not measured on some ranks, though it is on others.
    PartlyMetered(String),
    EnergyNotSummed,
    FewTicks {
        measured: Nanos,
        tick: Nanos,
    },
    /// The name of kinds of operation whose energy cannot be told apart.
    Together(String),
    PoorFit {
        residual: f64,
        unexplained: f64,
    },
    GroupsInferred,
    /// Some Gloo operations could be of several process groups.
    GlooGroupsInferred,
    /// These ranks' Gloo sends and receives name no peer.
    GlooPeersUnknown(Vec<Rank>),
    /// These ranks have communication whose partners timing does not tell.
    GroupsUndecided {
        ranks: Vec<Rank>,
        any_recorded: bool,
    },
    /// An inferred group that holds another.
    GroupsNested(Vec<Rank>),
    Disconnected {
        islands: usize,
    },
    ClocksUnaligned {
        ranks: Vec<Rank>,
        error: Nanos,
    },
    ClocksRough {
        error: Nanos,
    },
    Unmatched {
        events: u64,
        of: u64,
    },
    /// Why no rank could be named or cleared.
    TooLittleEvidence(String),
    SingleStall {
        rank: Rank,
        length: Nanos,
        /// That of the longest.
        step: Option<u64>,
    },
    StartUp {
        rank: Rank,
        length: Nanos,
    },
    /// These ranks are late, and have more to do than their peers.
    MoreWork(Vec<Rank>),
    /// These ranks idle while a straggler works.
    UnrecordedWaits(Vec<Rank>),
    /// How much, and to what, where no one rank is at fault.
    TimeLost(String),
    /// What was found but costs too little for a verdict.
    SmallLoss(String),
    /// Who came last, by how much and when.
    LastArrivals(String),
    MostRanksSlow,
    /// A group that lacks members looks slow. `missing` has those whose rank is known.
    WaitsForMissing {
        group: Vec<Rank>,
        missing: Vec<Rank>,
        factor: f64,
    },
    /// These files have events that the others lack.
    UnequalCounts(Vec<PathBuf>),
    NoSizes(PathBuf),
    /// How a flag disagrees with the trace.
    LayoutMismatch(String),
    /// `node` keeps step with `partner` in this traffic, where its place says `expected`.
    NodeOrder {
        traffic: &'static str,
        node: String,
        partner: String,
        expected: String,
    },
    SingleIteration,
    /// Which of two runs.
    Unfinished(char),
    DifferentHostCounts([usize; 2]),
    /// In what two runs differ.
    DifferentWorkloads(String),
}

impl Warning {
    pub fn missing_ranks(world_size: u32, or_more: bool, is_there: impl Fn(Rank) -> bool) -> Option<Self> {
        let ranks: Vec<Rank> = (0..world_size).map(Rank).filter(|&rank| !is_there(rank)).collect();
        (!ranks.is_empty()).then_some(Self::MissingRanks { ranks, world_size, or_more })
    }

    /// Whether some of what was recorded is not there.
    pub fn is_of_lost_data(&self) -> bool {
        matches!(
            self,
            Self::MissingRanks { .. }
                | Self::Incomplete { .. }
                | Self::Unreadable(_)
                | Self::EmptyFiles(_)
                | Self::DamagedEvents { .. }
        )
    }

    /// Whether a part of the job is unseen, so that it can be neither cleared nor replayed.
    pub fn leaves_job_partial(&self) -> bool {
        self.is_of_missing_ranks() || self.leaves_traffic_unplaced() || matches!(self, Self::GraphsHideKernels(_))
    }

    pub fn is_of_missing_ranks(&self) -> bool {
        matches!(self, Self::MissingRanks { .. } | Self::MissingPartners(_))
    }

    /// Whether whole series of communication are in no group, or groups may be parts of real ones.
    pub fn leaves_traffic_unplaced(&self) -> bool {
        matches!(
            self,
            Self::MissingPartners(_)
                | Self::GroupsUndecided { .. }
                | Self::Disconnected { .. }
                | Self::MaybeSeveralCaptures { .. }
        )
    }
}

/// Defines `Warning::kind`, and a list of all that it can give.
macro_rules! kinds {
    ($($variants:pat => $kind:literal,)*) => {
        impl Warning {
            /// The stable name that scripts see.
            pub fn kind(&self) -> &'static str {
                match self {
                    $($variants => $kind,)*
                    Self::Repeated { kind, .. } => kind,
                }
            }
        }

        #[cfg(test)]
        const KINDS: &[&str] = &[$($kind),*];
    };
}

kinds! {
    Self::SkippedFiles(_) | Self::UnopenedArchives(_) => "skipped_files",
    Self::Unreadable(_) | Self::EmptyFiles(_) => "unreadable_files",
    Self::OneRank => "one_rank",
    Self::NoCommunication(_) => "no_communication",
    Self::MissingTable { .. } => "missing_table",
    Self::MpiCalls => "mpi_calls",
    Self::Incomplete { .. } | Self::Unfinished(_) => "incomplete",
    Self::DamagedEvents { .. } => "damaged_events",
    Self::RanksAssumed { .. } => "ranks_assumed",
    Self::NoBaseTime { .. } => "no_base_time",
    Self::SharedHostName(_) => "shared_host_name",
    Self::SeveralCaptures { .. } | Self::MaybeSeveralCaptures { .. } => "several_captures",
    Self::GraphsHideKernels(_) => "hidden_kernels",
    Self::UnknownWaits(_) => "unknown_waits",
    Self::ClockStepped { .. } => "clock_stepped",
    Self::MissingRanks { .. } | Self::MissingPartners(_) => "missing_ranks",
    Self::Simulated => "simulated",
    Self::Oversubscribed { .. } => "oversubscribed",
    Self::SharedGpu { .. } => "shared_gpu",
    Self::NoGpuTelemetry { .. } => "no_gpu_telemetry",
    Self::NoOverlap { .. } | Self::SerialLibrary => "no_overlap",
    Self::Rebalanced => "rebalanced",
    Self::SentInPieces { .. } => "sent_in_pieces",
    Self::UnlikeRealJobs(_) => "unlike_real_jobs",
    Self::UnreadableMeters(_) => "unreadable_meters",
    Self::PartlyMetered(_) => "partly_metered",
    Self::EnergyNotSummed => "energy_not_summed",
    Self::FewTicks { .. } => "few_ticks",
    Self::Together(_) => "kinds_together",
    Self::PoorFit { .. } => "poor_fit",
    Self::GroupsInferred | Self::GlooGroupsInferred | Self::GlooPeersUnknown(_) => "groups_inferred",
    Self::GroupsUndecided { .. } | Self::Disconnected { .. } => "groups_undecided",
    Self::ClocksUnaligned { .. } => "clocks_unaligned",
    Self::ClocksRough { .. } => "clocks_rough",
    Self::GroupsNested(_) => "groups_nested",
    Self::Unmatched { .. } => "unmatched_events",
    Self::TooLittleEvidence(_) | Self::WaitsForMissing { .. } => "too_little_evidence",
    Self::SingleStall { .. } => "single_stall",
    Self::StartUp { .. } => "start_up",
    Self::MoreWork(_) => "more_work",
    Self::UnrecordedWaits(_) => "unrecorded_waits",
    Self::TimeLost(_) => "time_lost",
    Self::SmallLoss(_) => "small_loss",
    Self::LastArrivals(_) => "last_arrivals",
    Self::MostRanksSlow => "most_ranks_slow",
    Self::UnequalCounts(_) => "unequal_counts",
    Self::NoSizes(_) => "no_sizes",
    Self::LayoutMismatch(_) => "layout_mismatch",
    Self::NodeOrder { .. } => "node_order",
    Self::SingleIteration => "single_iteration",
    Self::DifferentWorkloads(_) => "different_workloads",
    Self::DifferentHostCounts(_) => "different_host_counts",
}

impl Serialize for Warning {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Note::from(self).serialize(serializer)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_manual_lists_every_kind_once() {
        let rows = include_str!("../../../docs/warnings.md").lines();
        let mut listed = Vec::from_iter(rows.filter_map(|row| row.strip_prefix("| `")?.split('`').next()));
        let mut kinds = super::KINDS.to_vec();
        listed.sort_unstable();
        kinds.sort_unstable();
        assert_eq!(listed, kinds);
    }
}
