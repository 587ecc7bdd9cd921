//! One rank's record, and the table of them. `E` is how its events are held, which matching changes.

use std::collections::BTreeSet;
use std::ops::{Deref, DerefMut};
use std::path::PathBuf;

use rustc_hash::FxHashMap;

use super::clock::Clock;
use super::event::Op;
use super::host_spans::HostSpans;
use crate::ids::{ClockId, HostId, OpId, TiVec, TrackId};
use crate::text::{rank_list, some_of};
use crate::units::{Nanos, Rank, Span};

/// The files of one folder are counted, and not listed, beyond this many.
const MAX_LISTED_FILES: usize = 4;

pub struct TrackOf<E> {
    pub rank: Rank,
    pub file: PathBuf,
    pub host: Option<String>,
    pub process: Option<Process>,
    pub device: Option<u32>,
    pub clock_id: ClockId,
    /// Whether that clock counts from the epoch, and so is about right.
    pub wall_clock: bool,
    pub clock: Clock,
    pub ops: TiVec<OpId, Op>,
    /// In order of start.
    pub events: E,
    /// In order. None where the job marked none.
    pub steps: Vec<StepMark>,
    /// Times on its own clock, in order, in which events are lost or their times are wrong. They are no evidence.
    pub gaps: Vec<Span>,
    pub host_spans: HostSpans,
}

#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Process {
    pub pid: u32,
    pub name: Option<String>,
}

/// One rank's part in a training step. Times are on its own clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct StepMark {
    /// The same on all ranks.
    pub number: u64,
    /// As the host marked it.
    pub span: Span,
    /// Its events start from here until the next step `begins`. A device may run well behind its host.
    pub begins: Nanos,
    /// When both the host and its events were done.
    pub ends: Nanos,
}

impl StepMark {
    /// One whose events lie within `span`.
    pub fn on_host(number: u64, span: Span) -> Self {
        Self { number, span, begins: span.start, ends: span.end }
    }

    pub fn with_times(self, change: impl Fn(Nanos) -> Nanos) -> Self {
        let span = Span { start: change(self.span.start), end: change(self.span.end) };
        Self { number: self.number, span, begins: change(self.begins), ends: change(self.ends) }
    }
}

impl<E> TrackOf<E> {
    /// `span` on the time axis that all tracks share, whose zero is `origin` on the first track's clock.
    #[inline]
    pub fn aligned(&self, span: Span, origin: Nanos) -> Span {
        let start = self.clock.aligned(span.start) - origin;
        Span { start, end: (self.clock.aligned(span.end) - origin).max(start) }
    }

    pub fn communicates(&self) -> bool {
        self.ops.iter().any(|op| op.kind.is_communication())
    }

    /// Gaps stay in order, and apart.
    pub fn add_gap(&mut self, gap: Span) {
        let gap = self.gaps.extract_if(.., |other| other.overlaps(gap)).fold(gap, Span::union);
        self.gaps.insert(self.gaps.partition_point(|other| other.start < gap.start), gap);
    }

    pub fn map_events<New>(self, map: impl FnOnce(E) -> New) -> TrackOf<New> {
        let Self {
            rank,
            file,
            host,
            process,
            device,
            clock_id,
            wall_clock,
            clock,
            ops,
            events,
            steps,
            gaps,
            host_spans,
        } = self;
        TrackOf {
            rank,
            file,
            host,
            process,
            device,
            clock_id,
            wall_clock,
            clock,
            ops,
            events: map(events),
            steps,
            gaps,
            host_spans,
        }
    }
}

/// In order of rank.
pub struct TracksOf<E>(pub TiVec<TrackId, TrackOf<E>>);

/// The hosts of a job's tracks, in order of their lowest ranks.
#[derive(Default)]
pub struct Hosts {
    pub of_track: TiVec<TrackId, HostId>,
    pub first_track: TiVec<HostId, TrackId>,
}

impl<E> TracksOf<E> {
    pub fn of_rank(&self, rank: Rank) -> Option<TrackId> {
        self.binary_search_by_key(&rank, |track| track.rank).ok()
    }

    /// Of those that have one.
    pub fn of_ranks(&self, ranks: &[Rank]) -> impl Iterator<Item = TrackId> {
        ranks.iter().filter_map(|&rank| self.of_rank(rank))
    }

    /// Where files name no host, each is of one, and ranks are taken to fill one host after another, so a file
    /// whose device number does not rise begins the next.
    pub fn hosts(&self) -> Hosts {
        let (mut hosts, mut known) = (Hosts::default(), FxHashMap::default());
        let mut before: Option<(&TrackOf<E>, HostId)> = None;
        for (id, track) in self.iter_enumerated() {
            let continued = before
                .filter(|(before, _)| before.host.is_none() && track.host.is_none() && before.device < track.device);
            let host = *known
                .entry(track.host.as_ref().ok_or(&track.file))
                .or_insert_with(|| continued.map_or_else(|| hosts.first_track.push_and_get_key(id), |(_, host)| host));
            hosts.of_track.push(host);
            before = Some((track, host));
        }
        hosts
    }

    /// For a message. A host without a name goes by its ranks.
    pub fn host_names(&self, wanted: &[HostId]) -> String {
        let hosts = self.hosts();
        some_of(wanted.iter().map(|&host| {
            let own = self.iter().zip(&hosts.of_track).filter(|(_, other)| **other == host);
            let name = self[hosts.first_track[host]].host.clone();
            name.unwrap_or_else(|| format!("the host of {}", rank_list(own.map(|(track, _)| track.rank))))
        }))
    }

    /// For a message.
    pub fn files(&self) -> String {
        let files: BTreeSet<&PathBuf> = self.iter().map(|track| &track.file).collect();
        let folders: BTreeSet<_> = files.iter().map(|file| file.parent()).collect();
        match folders.first().copied().flatten().filter(|folder| folders.len() == 1 && !folder.as_os_str().is_empty()) {
            Some(folder) if files.len() > MAX_LISTED_FILES => {
                format!("the {} files of {}", files.len(), folder.display())
            }
            _ => some_of(files.into_iter().map(|file| file.display())),
        }
    }

    /// How far any track's clock can be from the first's.
    pub fn clock_error(&self) -> Nanos {
        self.iter().map(|track| track.clock.error()).max().unwrap_or_default()
    }

    /// How wrong a difference between times of two tracks can be.
    pub fn clock_error_between(&self, a: TrackId, b: TrackId) -> Nanos {
        let (a, b) = (&self[a], &self[b]);
        if a.clock_id == b.clock_id { Nanos::ZERO } else { a.clock.error() + b.clock.error() }
    }
}

impl<E> Default for TracksOf<E> {
    fn default() -> Self {
        Self(TiVec::new())
    }
}

impl<E> FromIterator<TrackOf<E>> for TracksOf<E> {
    fn from_iter<I: IntoIterator<Item = TrackOf<E>>>(tracks: I) -> Self {
        Self(tracks.into_iter().collect())
    }
}

impl<E> Deref for TracksOf<E> {
    type Target = TiVec<TrackId, TrackOf<E>>;
    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<E> DerefMut for TracksOf<E> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

impl<'a, E> IntoIterator for &'a TracksOf<E> {
    type Item = &'a TrackOf<E>;
    type IntoIter = std::slice::Iter<'a, TrackOf<E>>;
    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}
