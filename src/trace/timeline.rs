//! The one form that every source takes. An importer says what it knows and leaves the rest `None`.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::native::Witness;
use super::{Clock, Warning};
use crate::text::some_of;
use crate::units::{Nanos, OpKind, Rank, Span};

#[derive(Default)]
pub struct Timeline {
    /// In order of rank.
    pub tracks: Vec<Track>,
    pub groups: Vec<Group>,
    pub channels: Vec<Channel>,
    pub communicators: Vec<Communicator>,
    pub names: Names,
    /// What the inputs were, in words.
    pub source: String,
    /// The time, on the first track's clock, that reports call zero.
    pub origin: Nanos,
    /// How many ranks the job had, where the files say.
    pub world_size: Option<u32>,
    /// Whether that is only the fewest that would explain the files.
    pub size_is_least: bool,
    /// Whether the ranks' numbers are the analyzer's, since the files record none.
    pub ranks_assumed: bool,
    pub work: Work,
    pub step_source: StepSource,
    pub simulated: bool,
    /// One for each track of a run that hung, and otherwise none.
    pub witnesses: Vec<Witness>,
    pub warnings: Vec<Warning>,
}

/// What a rank's own work is known to be.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Work {
    /// A real job: everything but waiting for communication, idle gaps included.
    #[default]
    Profiled,
    /// A proxy: exactly the compute events, each of which has a planned length.
    Emulated {
        /// Ranks took turns on too few cores.
        oversubscribed: bool,
    },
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
pub struct Channel {
    pub group: u32,
}

/// What a profile records of a communicator. Matching makes groups and channels of these.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Communicator {
    /// The same on all members, and on no other communicator of the job.
    pub id: String,
    /// Ascending.
    pub ranks: Option<Vec<Rank>>,
    pub size: Option<u32>,
    pub label: Option<String>,
    /// Whether it was told from timing that these operations are this communicator's.
    pub inferred: bool,
}

impl Communicator {
    pub fn known_size(&self) -> Option<usize> {
        self.ranks.as_ref().map(Vec::len).or(self.size.map(|size| size as usize))
    }
}

/// What a profile records of an operation's place in the job.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Clues {
    /// In `Timeline::names`: the kernel or call, which is the same on all members.
    pub kernel: u32,
    /// In `Timeline::communicators`.
    pub communicator: Option<u32>,
    /// Tells a rank's peers within the communicator apart.
    pub peer: Option<u32>,
    /// Whether `Event::sequence` is a number that all members recorded alike.
    pub numbered: bool,
    /// In `Timeline::names`: what its group is for, where no communicator says.
    pub label: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Process {
    pub pid: u32,
    pub name: Option<String>,
}

/// One rank's record.
pub struct Track {
    pub rank: Rank,
    pub file: PathBuf,
    pub host: Option<String>,
    pub process: Option<Process>,
    pub device: Option<u32>,
    /// Tracks with the same value read the very same clock.
    pub clock_id: u32,
    /// Whether that clock counts from the epoch, and so is about right.
    pub wall_clock: bool,
    pub clock: Clock,
    pub ops: Vec<Op>,
    pub events: Events,
    /// In order. None where the job marked none.
    pub steps: Vec<StepMark>,
    /// Times on its own clock, in order, in which events are lost or their times are wrong. They are no evidence.
    pub gaps: Vec<Span>,
}

/// One rank's part in a training step. Times are on its own clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
    pub fn with_times(self, change: impl Fn(Nanos) -> Nanos) -> Self {
        let span = Span { start: change(self.span.start), end: change(self.span.end) };
        Self { number: self.number, span, begins: change(self.begins), ends: change(self.ends) }
    }
}

/// Who says where steps begin.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum StepSource {
    #[default]
    EveryRank,
    /// The others' steps are cut at the same times, which need not be the same points of their work.
    SomeRanks,
    /// Nobody: they are one rank's repeats, and the others' are cut at the same times.
    Repetition,
}

/// What many events have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Op {
    /// In `Timeline::names`.
    pub name: u32,
    pub kind: OpKind,
    /// Means nothing outside its rank.
    pub stream: u32,
    /// In `Timeline::channels`. Communication without one stays unmatched.
    pub channel: Option<u32>,
    pub bytes: Option<u64>,
    pub planned: Option<Nanos>,
    /// How much a compute kernel was given to do: the blocks of its grid, or the elements of an operator's inputs.
    pub work_size: Option<u64>,
    pub clues: Clues,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Event {
    /// On the rank's own clock. `start <= end`.
    pub span: Span,
    /// In `Track::ops`.
    pub op: u32,
    /// The position in the op's channel. Events that share both are one collective.
    pub sequence: u32,
}

/// A rank's events, in order of start.
pub enum Events {
    Loaded(Vec<Event>),
    Streamed(Box<dyn EventSource>),
}

pub type Chunks<'a> = Box<dyn Iterator<Item = Result<Vec<Event>>> + Send + 'a>;

/// Events that stay in their file until they are needed, and can be read any number of times.
pub trait EventSource: Send + Sync {
    fn chunks(&self) -> Chunks<'_>;
}

impl Events {
    pub fn chunks(&self) -> Chunks<'_> {
        match self {
            Self::Loaded(events) => Box::new(events.chunks(1024).map(|chunk| Ok(chunk.to_vec()))),
            Self::Streamed(source) => source.chunks(),
        }
    }

    /// Those that are in memory: all of a profile's, and none of a streamed trace's.
    pub fn loaded(&self) -> &[Event] {
        match self {
            Self::Loaded(events) => events,
            Self::Streamed(_) => &[],
        }
    }

    pub fn for_each(&self, mut visit: impl FnMut(Event)) -> Result<()> {
        self.chunks().try_for_each(|chunk| chunk.map(|chunk| chunk.into_iter().for_each(&mut visit)))
    }
}

impl Timeline {
    /// A track's `span` on the time axis that all tracks share.
    pub fn aligned(&self, track: &Track, span: Span) -> Span {
        let start = track.clock.aligned(span.start) - self.origin;
        Span { start, end: (track.clock.aligned(span.end) - self.origin).max(start) }
    }

    /// For a message.
    pub fn files(&self) -> String {
        let files: BTreeSet<&PathBuf> = self.tracks.iter().map(|track| &track.file).collect();
        let folders: BTreeSet<_> = files.iter().map(|file| file.parent()).collect();
        match folders.first().copied().flatten().filter(|folder| folders.len() == 1 && !folder.as_os_str().is_empty()) {
            Some(folder) if files.len() > 4 => format!("the {} files of {}", files.len(), folder.display()),
            _ => some_of(files.into_iter().map(|file| file.display())),
        }
    }

    /// In `groups`.
    pub fn group_of(&self, channel: u32) -> usize {
        self.channels[channel as usize].group as usize
    }

    /// When a track's first event starts, on the shared axis.
    pub fn start_of(&self, track: &Track) -> Result<Option<Nanos>> {
        let first = track.events.chunks().find_map(|chunk| chunk.map(|events| events.first().copied()).transpose());
        Ok(first.transpose()?.map(|event| self.aligned(track, event.span).start))
    }

    pub fn track_of(&self, rank: Rank) -> Option<usize> {
        self.tracks.binary_search_by_key(&rank, |track| track.rank).ok()
    }

    /// For each group, the tracks of those members that have one.
    pub fn group_tracks(&self) -> Vec<Vec<usize>> {
        let tracks = |group: &Group| group.ranks.iter().filter_map(|&rank| self.track_of(rank)).collect();
        self.groups.iter().map(tracks).collect()
    }

    /// A profile of MPI calls does not.
    pub fn records_compute(&self) -> bool {
        !self.warnings.contains(&Warning::MpiCalls)
    }

    /// Whether a `period` on the shared axis lies within `window`, and holds none of the track's gaps.
    pub fn is_evidence(&self, track: &Track, period: Span, window: Span) -> bool {
        let is_clear = track.gaps.iter().all(|&gap| !self.aligned(track, gap).overlaps(period));
        is_clear && window.contains(period.start) && window.contains(period.end)
    }

    /// Whether its ranks may not have run together at all.
    pub fn may_be_several_captures(&self) -> bool {
        self.warnings.iter().any(|warning| matches!(warning, Warning::MaybeSeveralCaptures { .. }))
    }

    pub fn has_unplaced_traffic(&self) -> bool {
        self.warnings.iter().any(Warning::leaves_traffic_unplaced)
    }

    /// Whether some rank's record stops short, as when it was killed.
    pub fn ends_early(&self) -> bool {
        self.warnings.iter().any(|warning| matches!(warning, Warning::Incomplete { .. }))
    }

    /// Whether some rank is known to have no file.
    pub fn lacks_ranks(&self) -> bool {
        self.warnings.iter().any(Warning::is_of_missing_ranks)
    }

    /// For each group, whether a member may have no track. Time spent waiting for that one looks like transfer.
    pub fn groups_lacking_members(&self) -> Vec<bool> {
        let lacks_ranks = self.lacks_ranks();
        let lacks = |(group, tracks): (&Group, Vec<usize>)| group.size.map_or(lacks_ranks, |size| tracks.len() < size);
        self.groups.iter().zip(self.group_tracks()).map(lacks).collect()
    }

    /// For each track, the first track of its host. Where files name no host, each is of one, and ranks are taken
    /// to fill one host after another, so a file whose device number does not rise begins the next.
    pub fn hosts(&self) -> Vec<usize> {
        let mut firsts = FxHashMap::default();
        let mut hosts: Vec<usize> = Vec::new();
        for (index, track) in self.tracks.iter().enumerate() {
            let follows = |&before: &usize| {
                let before = &self.tracks[before];
                before.host.is_none() && track.host.is_none() && before.device < track.device
            };
            let first = index.checked_sub(1).filter(follows).map_or(index, |before| hosts[before]);
            hosts.push(*firsts.entry(track.host.as_ref().ok_or(&track.file)).or_insert(first));
        }
        hosts
    }

    /// The groups that some rank communicates in, in order of their ranks.
    pub fn communicating_groups(&self) -> Vec<usize> {
        let ops = self.tracks.iter().flat_map(|track| &track.ops).filter(|op| op.kind.is_communication());
        let mut groups: Vec<usize> = ops.filter_map(|op| Some(self.group_of(op.channel?))).collect();
        groups.sort_unstable();
        groups.dedup();
        groups.sort_by_key(|&group| &self.groups[group].ranks);
        groups
    }

    /// How far any track's clock can be from the first's.
    pub fn clock_error(&self) -> Nanos {
        self.tracks.iter().map(|track| track.clock.error()).max().unwrap_or_default()
    }

    /// How wrong a difference between times of two tracks can be.
    pub fn clock_error_between(&self, a: u32, b: u32) -> Nanos {
        let (a, b) = (&self.tracks[a as usize], &self.tracks[b as usize]);
        if a.clock_id == b.clock_id { Nanos::ZERO } else { a.clock.error() + b.clock.error() }
    }

    /// Gives each group without a label the one that all its labelled operations have.
    pub fn label_groups(&mut self) {
        let mut labels = FxHashMap::default();
        for op in self.tracks.iter().flat_map(|track| &track.ops) {
            if let Some((channel, label)) = op.channel.zip(op.clues.label) {
                let agreed = labels.entry(self.group_of(channel)).or_insert(Some(label));
                *agreed = agreed.filter(|&agreed| agreed == label);
            }
        }
        for (group, label) in labels {
            let known = &mut self.groups[group].label;
            *known = known.take().or(label.map(|label| self.names.get(label).to_owned()));
        }
    }

    pub fn add_group(&mut self, group: Group) -> u32 {
        self.groups.push(group);
        self.groups.len() as u32 - 1
    }

    pub fn add_channel(&mut self, group: u32) -> u32 {
        self.channels.push(Channel { group });
        self.channels.len() as u32 - 1
    }
}

/// Interned strings.
#[derive(Default)]
pub struct Names {
    texts: Vec<String>,
    ids: FxHashMap<String, u32>,
}

impl Names {
    pub fn intern(&mut self, text: &str) -> u32 {
        if let Some(&id) = self.ids.get(text) {
            return id;
        }
        let id = self.texts.len() as u32;
        self.texts.push(text.to_owned());
        self.ids.insert(text.to_owned(), id);
        id
    }

    pub fn get(&self, id: u32) -> &str {
        &self.texts[id as usize]
    }
}
