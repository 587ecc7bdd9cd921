//! What an input lacks. Analyses decide by these facts, and each fact's warning is written from it.

use std::path::PathBuf;

use super::warning::{Warning, WarningKind};
use crate::text::{counted, path_list, percent, rank_list};
use crate::units::{Nanos, Rank};

pub const HOW_TO_RECORD_GROUPS: &str = "To record groups, profile NCCL 2.25.1 or later with \
    `nsys profile --trace=cuda,nvtx` and export with `--include-json true`, or use a recent PyTorch profiler";

/// With more of its collectives dropped, most of a job's waiting may lie in those.
const MAX_DROPPED_SHARE: f64 = 0.5;

/// Something of the job that is not in the input, or that could not be placed.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum Omission {
    /// Their headers are cut short or damaged.
    UnreadableFiles(Vec<PathBuf>),
    EmptyFiles(Vec<PathBuf>),
    /// `first` says where.
    DamagedEvents {
        file: PathBuf,
        count: u64,
        first: String,
    },
    /// These ranks' records stop short, as when they were killed.
    EndsEarly {
        ranks: Vec<Rank>,
        why: String,
    },
    MissingRanks {
        ranks: Vec<Rank>,
        world_size: u32,
        or_more: bool,
    },
    /// These ranks communicate with others that have no file.
    MissingPartners(Vec<Rank>),
    /// These files record CUDA graphs as a whole.
    HiddenKernels(Vec<PathBuf>),
    /// This share of the collectives that ranks counted is not recorded.
    DroppedCollectives {
        share: f64,
    },
    /// These ranks have communication whose partners timing does not tell.
    UndecidedGroups {
        ranks: Vec<Rank>,
        any_recorded: bool,
    },
    /// No matched collective connects so many sets of ranks.
    Disconnected {
        islands: usize,
    },
    /// These ranks were recorded so long before or after the first, and do not end their collectives with it.
    MaybeSeveralCaptures {
        ranks: Vec<Rank>,
        apart: Nanos,
    },
}

#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Completeness {
    omissions: Vec<Omission>,
}

/// What is gathered while an input is read and matched: its omissions, and all its warnings in order.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Caveats {
    pub completeness: Completeness,
    #[serde(with = "super::warning::as_json")]
    pub warnings: Vec<Warning>,
}

impl Completeness {
    pub fn omissions(&self) -> impl Iterator<Item = &Omission> {
        self.omissions.iter()
    }

    /// Whether some of what was recorded is not there.
    pub fn has_lost_data(&self) -> bool {
        use Omission::{DamagedEvents, EmptyFiles, EndsEarly, MissingRanks, UnreadableFiles};
        self.omissions().any(|omission| {
            matches!(
                omission,
                UnreadableFiles(_) | EmptyFiles(_) | DamagedEvents { .. } | EndsEarly { .. } | MissingRanks { .. }
            )
        })
    }

    /// Whether a part of the job is unseen, so that it can be neither cleared nor priced.
    pub fn is_partial(&self) -> bool {
        self.unseen_part().is_some()
    }

    /// The first reason why it is partial.
    pub fn unseen_part(&self) -> Option<&Omission> {
        let is_unseen = |one: &&Omission| match one {
            Omission::DroppedCollectives { share } => *share > MAX_DROPPED_SHARE,
            _ => matches!(one, Omission::MissingRanks { .. } | Omission::HiddenKernels(_)),
        };
        self.omissions().find(is_unseen).or_else(|| self.unplaced_traffic())
    }

    /// Whether some rank is known to have no file.
    pub fn lacks_ranks(&self) -> bool {
        self.omissions()
            .any(|omission| matches!(omission, Omission::MissingRanks { .. } | Omission::MissingPartners(_)))
    }

    /// The first reason why whole series of communication are in no group, or groups may be parts of real ones.
    pub fn unplaced_traffic(&self) -> Option<&Omission> {
        use Omission::{Disconnected, MaybeSeveralCaptures, MissingPartners, UndecidedGroups};
        self.omissions().find(|one| {
            matches!(
                one,
                MissingPartners(_) | UndecidedGroups { .. } | Disconnected { .. } | MaybeSeveralCaptures { .. }
            )
        })
    }

    /// Whether its ranks may not have run together at all.
    pub fn may_be_several_captures(&self) -> bool {
        self.omissions().any(|omission| matches!(omission, Omission::MaybeSeveralCaptures { .. }))
    }

    /// Whether some rank's record stops short.
    pub fn ends_early(&self) -> bool {
        self.omissions().any(|omission| matches!(omission, Omission::EndsEarly { .. }))
    }
}

impl Caveats {
    pub fn omit(&mut self, omission: Omission) {
        self.warnings.push(omission.warning());
        self.completeness.omissions.push(omission);
    }

    pub fn append(&mut self, other: Self) {
        self.completeness.omissions.extend(other.completeness.omissions);
        self.warnings.extend(other.warnings);
    }
}

impl Extend<Omission> for Caveats {
    fn extend<I: IntoIterator<Item = Omission>>(&mut self, omissions: I) {
        omissions.into_iter().for_each(|omission| self.omit(omission));
    }
}

impl FromIterator<Omission> for Caveats {
    fn from_iter<I: IntoIterator<Item = Omission>>(omissions: I) -> Self {
        let mut caveats = Self::default();
        caveats.extend(omissions);
        caveats
    }
}

impl Omission {
    pub fn missing_ranks(world_size: u32, or_more: bool, is_there: impl Fn(Rank) -> bool) -> Option<Self> {
        let ranks: Vec<Rank> = (0..world_size).map(Rank).filter(|&rank| !is_there(rank)).collect();
        (!ranks.is_empty()).then_some(Self::MissingRanks { ranks, world_size, or_more })
    }

    pub fn warning(&self) -> Warning {
        let list = |ranks: &[Rank]| rank_list(ranks.iter().copied());
        match self {
            Self::UnreadableFiles(files) => WarningKind::UnreadableFiles
                .saying(format!("skipped {}: cut short or damaged within the header; copy it again", path_list(files))),
            Self::EmptyFiles(files) => WarningKind::UnreadableFiles.saying(format!(
                "skipped {}: empty, so its ranks are missing. Copy or export it again",
                path_list(files)
            )),
            Self::DamagedEvents { file, count, first } => WarningKind::DamagedEvents.saying(format!(
                "skipped {} of {}, from {first}; a kernel among them is in no figure",
                counted(*count, "damaged event"),
                file.display()
            )),
            Self::EndsEarly { ranks, why } => WarningKind::Incomplete
                .saying(format!("the record of {} is incomplete ({why}); what is whole was used", list(ranks))),
            Self::MissingRanks { ranks, world_size, or_more } => WarningKind::MissingRanks.saying(format!(
                "missing {} of {world_size}{}: skew is a lower bound, and a missing rank cannot be named. Give every \
                 rank's file",
                list(ranks),
                if *or_more { " or more" } else { "" }
            )),
            Self::MissingPartners(ranks) => WarningKind::MissingRanks.saying(format!(
                "some communication of {} is with ranks that have no file here, so skew is a lower bound and the \
                 job's cost cannot be replayed. Give every rank's file",
                list(ranks)
            )),
            Self::HiddenKernels(files) => WarningKind::HiddenKernels.saying(format!(
                "CUDA graphs were recorded as a whole in {}, which hides their kernels, collectives included. Capture \
                 with `nsys profile --cuda-graph-trace=node`",
                path_list(files)
            )),
            Self::DroppedCollectives { share } => WarningKind::DroppedCollectives.saying(format!(
                "{} of the collectives are not in the logs, and waiting in those passes for work. With NCCL 2.30 or \
                 later, set NCCL_INSPECTOR_DUMP_MIN_SIZE_BYTES=0 and a short interval",
                percent(*share)
            )),
            Self::UndecidedGroups { ranks, any_recorded } => WarningKind::GroupsUndecided.saying(format!(
                "some communication of {} could not be placed in a group: its ends are too far apart to tell its \
                 partners, or their records are missing. Groups may be partial, and the job's cost cannot be \
                 replayed. {}",
                list(ranks),
                if *any_recorded { "Check that every rank's file is here and whole" } else { HOW_TO_RECORD_GROUPS }
            )),
            Self::Disconnected { islands } => WarningKind::GroupsUndecided.saying(format!(
                "the ranks form {islands} sets that no matched collective connects, so those are not compared, and a \
                 group may be only a part of a real one. Check that the files are of one job. {HOW_TO_RECORD_GROUPS}"
            )),
            Self::MaybeSeveralCaptures { ranks, apart } => WarningKind::MaybeSeveralCaptures.saying(format!(
                "by their clocks, {} ran {apart} or more from the first rank, and no collective shows that they ran \
                 with it. The files may be of different captures, so no rank is named. Give the files of one, from \
                 hosts whose clocks are set",
                list(ranks)
            )),
        }
    }
}
