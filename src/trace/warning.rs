//! Words for the reader about what makes a figure less sure than it looks. Whoever finds the fact words the warning,
//! and only reports read one. docs/warnings.md lists the kinds.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::text::counted;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Warning {
    pub kind: WarningKind,
    /// The cause and the remedy, as a clause with no capital and no full stop.
    pub message: String,
}

/// In snake case, the stable names that scripts see.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, strum::AsRefStr)]
#[cfg_attr(test, derive(strum::EnumIter))]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum WarningKind {
    SkippedFiles,
    UnreadableFiles,
    OneRank,
    NoCommunication,
    MissingTable,
    MpiCalls,
    Incomplete,
    DamagedEvents,
    RanksAssumed,
    NoBaseTime,
    SharedHostName,
    SeveralCaptures,
    /// Scripts see one name for both.
    #[serde(rename(serialize = "several_captures"))]
    #[strum(serialize = "several_captures")]
    MaybeSeveralCaptures,
    HiddenKernels,
    UnknownWaits,
    ClockStepped,
    MissingRanks,
    Simulated,
    Oversubscribed,
    SharedGpu,
    HiddenGpus,
    LateDelays,
    ShortProducts,
    StagedSums,
    NoGpuTelemetry,
    NoOverlap,
    Rebalanced,
    SentInPieces,
    WrongValues,
    UnlikeRealJobs,
    UnusedFlag,
    UnmeasuredLink,
    AssumedSizes,
    TooLittleMemory,
    UnreadableMeters,
    PartlyMetered,
    EnergyNotSummed,
    FewTicks,
    KindsTogether,
    PoorFit,
    GroupsInferred,
    GroupsUndecided,
    ClocksUnaligned,
    ClocksRough,
    GroupsNested,
    UnmatchedEvents,
    TooLittleEvidence,
    SingleStall,
    StartUp,
    MoreWork,
    UnrecordedWaits,
    TimeLost,
    SmallLoss,
    LastArrivals,
    MostRanksSlow,
    UnequalCounts,
    NoSizes,
    LayoutMismatch,
    NodeOrder,
    SingleIteration,
    DifferentWorkloads,
    DifferentHostCounts,
    ReplayDiffers,
    OnlyDurations,
    DroppedCollectives,
    /// In the summary of a later release.
    #[serde(untagged)]
    #[strum(transparent)]
    Unknown(String),
}

/// For an encoding that names no variants, in which `WarningKind::Unknown` could not be told from the others.
pub mod as_json {
    use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

    pub fn serialize<S: Serializer>(warnings: &impl Serialize, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_str(&serde_json::to_string(warnings).map_err(ser::Error::custom)?)
    }

    pub fn deserialize<'de, D: Deserializer<'de>, T: de::DeserializeOwned>(input: D) -> Result<T, D::Error> {
        serde_json::from_str(&String::deserialize(input)?).map_err(de::Error::custom)
    }
}

impl WarningKind {
    pub fn saying(self, message: impl Into<String>) -> Warning {
        Warning { kind: self, message: message.into() }
    }
}

/// Those that a run gives, and that its traces give again.
impl Warning {
    pub fn simulated() -> Self {
        WarningKind::Simulated.saying("this run was simulated, not measured")
    }

    pub fn oversubscribed(host: &str, ranks: u32, cores: u32) -> Self {
        WarningKind::Oversubscribed.saying(format!(
            "{ranks} ranks share {} on {host}, so timings mean little: skew and bandwidth mostly show ranks waiting \
             for a core. For real figures give each rank a core",
            counted(cores, "core")
        ))
    }

    pub fn rebalanced() -> Self {
        WarningKind::Rebalanced.saying(
            "samples were moved between ranks during this run. The summary's compute is that of an even share, so its \
             exposed time includes the samples that ranks took over, and a straggler's cost is only what the move \
             left of it",
        )
    }
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use strum::IntoEnumIterator;

    use super::*;

    #[test]
    fn the_manual_lists_every_kind_once() {
        let rows = include_str!("../../docs/warnings.md").lines();
        let mut listed = Vec::from_iter(rows.filter_map(|row| row.strip_prefix("| `")?.split('`').next()));
        listed.sort_unstable();
        let kinds = WarningKind::iter().filter(|kind| !matches!(kind, WarningKind::Unknown(_)));
        assert_eq!(listed, Vec::from_iter(BTreeSet::from_iter(kinds.map(|kind| kind.as_ref().to_owned()))));
    }

    #[test]
    fn a_kind_has_one_name_in_json_and_in_tables_even_if_it_is_unknown() {
        let unknown: WarningKind = serde_json::from_str("\"from_a_later_release\"").unwrap();
        assert_eq!(unknown.as_ref(), "from_a_later_release");
        for kind in WarningKind::iter().chain([unknown]) {
            assert_eq!(serde_json::to_value(&kind).unwrap(), kind.as_ref());
        }
    }
}
