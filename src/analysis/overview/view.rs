//! What an overview holds.

use rustc_hash::FxHashMap;

use super::bins::{TimeGrid, TimeSplit};
use super::histogram::LogHistogram;
use super::replicas::ReplicaGrid;
use crate::ids::{GroupId, NameId, OpId, QueueId, TiVec, TrackId, ids};
use crate::units::{Nanos, Span};

ids! {
    /// In `Overview::collectives`.
    pub struct KeptId;
}

/// What the members of a collective share: a queue, and a position in it.
pub type CollectiveKey = (QueueId, u32);

/// Which events to keep whole.
pub struct Detail {
    /// About how many, beside those of `stretch`.
    pub events: u64,
    /// All of these, on `tracks`. With no tracks, on every one.
    pub stretch: Option<Span>,
    pub tracks: Vec<TrackId>,
}

#[derive(Default)]
pub struct Overview {
    /// Both span from the first event to the last, within the period. A job that hung at once has none.
    pub bins: TimeGrid,
    pub columns: TimeGrid,
    /// Whether lateness leaves out a send with its receive, as it does unless there is nothing else.
    pub omits_pairs: bool,
    pub tracks: TiVec<TrackId, TrackView>,
    /// Every track is in one. Outliers come first.
    pub folds: Vec<RankFold>,
    pub replicas: Option<ReplicaGrid>,
    /// By name of collective.
    pub skews: FxHashMap<NameId, LogHistogram>,
    /// The collectives that kept events belong to.
    pub collectives: TiVec<KeptId, KeptCollective>,
    pub kept_ids: FxHashMap<CollectiveKey, KeptId>,
    /// The findings' occurrences.
    pub occurrences: Vec<KeptCollective>,
    /// For each reported finding.
    pub findings: Vec<Option<FindingView>>,
    /// How many steps share a bar, and the place among the findings' steps of the longest of each bar.
    pub steps_per_bar: usize,
    pub step_bars: Vec<usize>,
    /// Within the bins, kept or not.
    pub events: u64,
}

#[derive(Default)]
pub struct TrackView {
    pub bins: Vec<TimeSplit>,
    /// In each column, the most by which it started after a collective's earliest member. `None` if it was in none.
    pub lateness: Vec<Option<Nanos>>,
    pub total_lateness: Nanos,
    /// Of its last event.
    pub end: Option<Nanos>,
    /// Where all its events are kept. Ascending.
    pub covered: Vec<Span>,
    /// In order of start.
    pub kept: Vec<KeptEvent>,
}

pub struct KeptEvent {
    /// On the axis that all tracks share.
    pub span: Span,
    pub op: OpId,
    /// It was matched if this is among `Overview::kept_ids`.
    pub key: Option<CollectiveKey>,
}

#[derive(Clone, Copy)]
pub struct KeptCollective {
    pub key: CollectiveKey,
    pub name: NameId,
    pub group: GroupId,
    pub index: u64,
    pub members: usize,
    /// The first start, the last start and the last end.
    pub earliest: Nanos,
    pub latest: Nanos,
    pub end: Nanos,
    /// `None` if the clocks are too unsure to say.
    pub last_track: Option<TrackId>,
    pub is_pair: bool,
}

/// Where to look for a finding.
pub struct FindingView {
    pub span: Span,
    /// A few, the one that matters most first.
    pub tracks: Vec<TrackId>,
    pub collective: Option<KeptCollective>,
    pub subject: ViewSubject,
}

/// Why that stretch was chosen. Steps go by their numbers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ViewSubject {
    /// One of the finding's ranks came last, and latest.
    Arrival,
    /// The longest of a slow group.
    Transfer,
    FirstStep(u64),
    LongestStep(u64),
    UsualStep(u64),
    Hang,
}

/// Ranks that share a row.
pub struct RankFold {
    /// Ascending.
    pub tracks: Vec<TrackId>,
    /// Alone because it is like no other, and not because the job is small.
    pub is_outlier: bool,
}
