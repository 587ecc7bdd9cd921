//! A job after matching: its groups are known, its clocks aligned, and each collective's events can be found.

use std::borrow::Cow;

use anyhow::Result;

use super::completeness::Completeness;
use super::event::{Event, Op};
use super::flight::FlightDumps;
use super::job::{Capabilities, JobInfo, StepSource};
use super::names::Names;
use super::native::RankHangState;
use super::recording::Communicator;
use super::track::{TrackOf, TracksOf};
use super::warning::Warning;
use crate::ids::{CommunicatorId, GroupId, QueueId, TiVec, TrackId};
use crate::sets::distinct;
use crate::units::{Nanos, Rank, Span};

/// Events are handed out this many at a time, unless fewer are asked for.
const CHUNK_EVENTS: usize = 512;

pub type Track = TrackOf<Events>;
pub type Tracks = TracksOf<Events>;

#[derive(Default)]
pub struct Timeline {
    pub tracks: Tracks,
    pub groups: TiVec<GroupId, Group>,
    pub queues: TiVec<QueueId, MatchQueue>,
    /// As recorded. They give the members of an operation that was never matched, as in a hang.
    pub communicators: TiVec<CommunicatorId, Communicator>,
    pub names: Names,
    pub job: JobInfo,
    /// The time, on the first track's clock, that reports call zero.
    pub origin: Nanos,
    pub capabilities: Capabilities,
    pub step_source: StepSource,
    /// One for each track of a run that hung, and otherwise none.
    pub hang_states: Vec<RankHangState>,
    /// Where the input is flight-recorder dumps. Tracks then have only the collectives that were timed.
    pub flight: Option<FlightDumps>,
    pub completeness: Completeness,
    /// For the report. Nothing is decided by them.
    pub warnings: Vec<Warning>,
}

/// Ranks that communicate together.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group {
    /// Ascending. Some may have no track.
    pub ranks: Vec<Rank>,
    /// How many members it has, where that is recorded. There may be more than `ranks`.
    pub size: Option<usize>,
    pub label: Option<String>,
    pub inferred: bool,
}

/// A series of operations that all members of a group take part in, in the same order.
#[derive(Clone, Copy, Debug)]
pub struct MatchQueue {
    pub group: GroupId,
}

pub enum Events {
    Loaded(Vec<Event>),
    Streamed(Box<dyn EventSource>),
}

pub type Chunks<'a> = Box<dyn Iterator<Item = Result<Cow<'a, [Event]>>> + Send + Sync + 'a>;

/// Events that stay in their file until they are needed, and can be read any number of times.
pub trait EventSource: Send + Sync {
    /// None has more than `most` events.
    fn chunks(&self, most: usize) -> Chunks<'_>;
}

impl Events {
    pub fn chunks(&self) -> Chunks<'_> {
        self.chunks_of(CHUNK_EVENTS)
    }

    pub fn chunks_of(&self, most: usize) -> Chunks<'_> {
        match self {
            Self::Loaded(events) => Box::new(events.chunks(most).map(|chunk| Ok(Cow::Borrowed(chunk)))),
            Self::Streamed(source) => source.chunks(most),
        }
    }

    /// All at once, for a method that needs them by position. Those that are on disk are read.
    pub fn all(&self) -> Result<Cow<'_, [Event]>> {
        match self {
            Self::Loaded(events) => Ok(Cow::Borrowed(events)),
            Self::Streamed(_) => Ok(Cow::Owned(self.chunks().collect::<Result<Vec<_>>>()?.concat())),
        }
    }

    pub fn for_each(&self, mut visit: impl FnMut(Event)) -> Result<()> {
        for chunk in self.chunks() {
            chunk?.iter().copied().for_each(&mut visit);
        }
        Ok(())
    }
}

impl Timeline {
    /// A track's `span` on the time axis that all tracks share.
    #[inline]
    pub fn aligned(&self, track: &Track, span: Span) -> Span {
        track.aligned(span, self.origin)
    }

    #[inline]
    pub fn group_of(&self, queue: QueueId) -> GroupId {
        self.queues[queue].group
    }

    /// When a track's first event starts, on the shared axis.
    pub fn start_of(&self, track: &Track) -> Result<Option<Nanos>> {
        let first = track.events.chunks_of(1).find_map(|chunk| chunk.map(|events| events.first().copied()).transpose());
        Ok(first.transpose()?.map(|event| self.aligned(track, event.span).start))
    }

    /// For each group, the tracks of those members that have one.
    pub fn group_tracks(&self) -> TiVec<GroupId, Vec<TrackId>> {
        let tracks = |group: &Group| group.ranks.iter().filter_map(|&rank| self.tracks.of_rank(rank)).collect();
        self.groups.iter().map(tracks).collect()
    }

    /// What the job communicated with: a proxy's backend, or the library that its first operation is named after.
    pub fn library(&self) -> Option<&str> {
        let is_named = |library: &&str| {
            self.communication_ops().take(1).any(|(_, op)| self.names.get(op.name).to_lowercase().starts_with(library))
        };
        self.job.backend.as_deref().or_else(|| ["gloo", "mpi", "nccl"].into_iter().find(is_named))
    }

    pub fn has_inferred_groups(&self) -> bool {
        self.groups.iter().any(|group| group.inferred)
    }

    /// Whether a `period` on the shared axis lies within `window`, and holds none of the track's gaps.
    pub fn is_evidence(&self, track: &Track, period: Span, window: Span) -> bool {
        let is_clear = track.gaps.iter().all(|&gap| !self.aligned(track, gap).overlaps(period));
        is_clear && window.contains(period.start) && window.contains(period.end)
    }

    /// For each group, whether a member may have no track. Time spent waiting for that one looks like transfer.
    pub fn groups_lacking_members(&self) -> TiVec<GroupId, bool> {
        let lacks_ranks = self.completeness.lacks_ranks();
        let lacks = |group: &Group, tracks: usize| group.size.map_or(lacks_ranks, |size| tracks < size);
        self.groups.iter().zip(self.group_tracks()).map(|(group, tracks)| lacks(group, tracks.len())).collect()
    }

    /// Every track's ops that communicate in a known group, with that group.
    pub fn communication_ops(&self) -> impl Iterator<Item = (GroupId, &Op)> {
        let ops = self.tracks.iter().flat_map(|track| &track.ops).filter(|op| op.kind.is_communication());
        ops.filter_map(|op| Some((self.group_of(op.queue?), op)))
    }

    /// The groups that some rank communicates in, in order of their ranks.
    pub fn communicating_groups(&self) -> Vec<GroupId> {
        let mut groups = distinct(self.communication_ops().map(|(group, _)| group));
        groups.sort_by_key(|&group| &self.groups[group].ranks);
        groups
    }
}
