//! The collectives that are under way, and in which order their members' starts and ends must be taken.
//!
//! Mostly no member ends before all have started. Then the starts may be taken in any order, and the ends after them.
//! In any other collective, as with a buffered send, they take turns in the order of the record.

use std::collections::hash_map::Entry;
use std::ops::Range;

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use crate::analysis::sweep::{Batches, MemberEvent, OpenGroups, StartOrder};
use crate::ids::{QueueId, TiVec, TrackId, ids};
use crate::trace::{Timeline, Track};
use crate::units::{Nanos, Span};

ids! {
    /// A collective that some member has started and not all have ended. It is used again afterwards.
    pub struct OpenId;
}

type QueuePosition = (QueueId, u32);
type KeyedSpan = (Option<QueuePosition>, Span);

/// As recorded, up to the end of the batch.
#[derive(Clone)]
pub struct OpenCollective {
    pub size: u32,
    pub started: u32,
    pub latest_start: Nanos,
    earliest_end: Nanos,
    /// The latest start of those that earlier batches have.
    latest_before_batch: Nanos,
    /// Its part of `OpenCollectives::turns`, where it takes turns in this batch.
    turns: Option<Range<u32>>,
}

/// Puts the starts and ends of all events in one order. An end precedes the starts of its instant, but for its own.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct MomentOrder {
    time: Nanos,
    is_among_starts: bool,
    pub track: TrackId,
    operations_before: u32,
    is_end: bool,
}

impl MomentOrder {
    pub fn of_start((time, track, operations_before): StartOrder) -> Self {
        Self { time, is_among_starts: true, track, operations_before, is_end: false }
    }

    pub fn of_end(start: StartOrder, end: Nanos) -> Self {
        Self { time: end, is_among_starts: end == start.0, is_end: true, ..Self::of_start(start) }
    }
}

#[derive(Clone, Copy)]
pub struct Turn {
    pub collective: OpenId,
    pub order: MomentOrder,
    /// The latest start of a member by then.
    pub latest_start: Nanos,
}

pub struct OpenCollectives<'a> {
    timeline: &'a Timeline,
    groups: OpenGroups,
    /// Those that lack a member's start.
    by_key: FxHashMap<QueuePosition, OpenId>,
    pub all: TiVec<OpenId, OpenCollective>,
    pub free: Vec<OpenId>,
    /// For each event of the batch, and where each track's begin there.
    of_events: Vec<OpenId>,
    of_tracks: TiVec<TrackId, Range<usize>>,
    /// By collective, and then in order.
    pub turns: Vec<Turn>,
    /// Where a collective begins that lacks a member whose record has ended. Nobody knows whom the others waited for
    /// from then on.
    pub stop: Option<StartOrder>,
    has_closed_groups: bool,
}

impl<'a> OpenCollectives<'a> {
    pub fn new(timeline: &'a Timeline) -> Self {
        let (by_key, all, free, of_events, of_tracks, turns, stop, has_closed_groups) = Default::default();
        let groups = OpenGroups::new(timeline);
        Self { timeline, groups, by_key, all, free, of_events, of_tracks, turns, stop, has_closed_groups }
    }

    /// The ends that a batch holds are those up to this time.
    pub fn horizon(&self, batch: &Batches<'_>) -> Nanos {
        self.stop.map_or(batch.horizon(), |(time, ..)| time)
    }

    /// A track's events that come before any stop, each with its collective.
    pub fn of_track<'b>(
        &'b self,
        batch: &'b Batches<'_>,
        track: TrackId,
    ) -> impl Iterator<Item = (&'b MemberEvent, OpenId)> {
        batch.of(track).iter().zip(self.of_events[self.of_tracks[track].clone()].iter().copied())
    }

    /// `running` gives the events of a track that earlier batches have started and not ended.
    pub fn add<Running: Iterator<Item = (OpenId, StartOrder, Nanos)>>(
        &mut self,
        batch: &Batches<'_>,
        running: impl Fn(TrackId) -> Running + Sync,
    ) {
        self.has_closed_groups |= batch.last_events().map(|last| self.groups.end_record(last)).count() > 0;
        self.stop = self.has_closed_groups.then(|| self.first_unfinishable(batch)).flatten();
        self.turns.drain(..).for_each(|turn| self.all[turn.collective].turns = None);
        for collective in self.of_events.drain(..) {
            self.all[collective].latest_before_batch = self.all[collective].latest_start;
        }
        self.of_tracks.clear();
        let mut any_take_turns = false;
        for (starts, counts) in self.starts(batch) {
            let mut first = self.of_events.len();
            self.of_tracks.extend(counts.into_iter().map(|count| {
                first += count;
                first - count..first
            }));
            for (key, span) in starts {
                let collective = self.start(key, span);
                any_take_turns |= self.all[collective].turns.is_some();
                self.of_events.push(collective);
            }
        }
        if any_take_turns {
            self.set_turns(batch, running);
        }
    }

    /// The events before any stop, in order of track, and how many each track has. All cores gather them, since fetching
    /// them from each track's memory takes longer than matching them.
    fn starts(&self, batch: &Batches<'_>) -> Vec<(Vec<KeyedSpan>, Vec<usize>)> {
        let together = batch.tracks_together();
        let of_piece = |(piece, tracks): (usize, &[Track])| {
            let (mut starts, mut counts) = (Vec::new(), Vec::with_capacity(together));
            for (id, track) in (piece * together..).zip(tracks) {
                let events = batch.of(id.into());
                let count =
                    self.stop.map_or(events.len(), |stop| events.partition_point(|one| one.start_order() < stop));
                let key = |event: &MemberEvent| track.ops[event.op].queue.map(|queue| (queue, event.sequence));
                starts.extend(events[..count].iter().map(|event| (key(event), event.span)));
                counts.push(count);
            }
            (starts, counts)
        };
        self.timeline.tracks.raw.par_chunks(together).enumerate().map(of_piece).collect()
    }

    /// The place in `turns` of a start or an end, if its collective takes turns.
    #[inline]
    pub fn turn(&self, collective: OpenId, order: impl FnOnce() -> MomentOrder) -> Option<u32> {
        let (Range { start, end }, order) = (self.all[collective].turns.clone()?, order());
        Some(start + self.turns[start as usize..end as usize].partition_point(|turn| turn.order < order) as u32)
    }

    fn first_unfinishable(&self, batch: &Batches<'_>) -> Option<StartOrder> {
        let closed_by = |queue: QueueId| self.groups.groups[self.timeline.group_of(queue)].closed_by;
        let mut first_starts = FxHashMap::default();
        for event in self.timeline.tracks.keys().flat_map(|track| batch.of(track)) {
            let queue = event.op(self.timeline).queue.filter(|&queue| closed_by(queue).is_some());
            if let Some(key) = queue.map(|queue| (queue, event.sequence)).filter(|key| !self.by_key.contains_key(key)) {
                let first = first_starts.entry(key).or_insert(event.start_order());
                *first = event.start_order().min(*first);
            }
        }
        first_starts
            .into_iter()
            .filter(|&((queue, _), first)| closed_by(queue) < Some(first))
            .map(|(_, first)| first)
            .min()
    }

    /// An event that was not matched is a collective by itself.
    #[inline]
    fn start(&mut self, key: Option<QueuePosition>, span: Span) -> OpenId {
        let mut begin = |size: usize| {
            let (size, latest_start, earliest_end) = (size as u32, span.start, span.end);
            let (latest_before_batch, turns) = (Nanos::MIN, None);
            let new = OpenCollective { size, started: 1, latest_start, earliest_end, latest_before_batch, turns };
            let Some(id) = self.free.pop() else { return self.all.push_and_get_key(new) };
            self.all[id] = new;
            id
        };
        let Some(key) = key else { return begin(1) };
        let known = match self.by_key.entry(key) {
            Entry::Occupied(known) => known,
            Entry::Vacant(slot) => {
                let size = self.groups.groups[self.timeline.group_of(key.0)].size;
                return if size > 1 { *slot.insert(begin(size)) } else { begin(1) };
            }
        };
        let (id, open) = (*known.get(), &mut self.all[*known.get()]);
        (open.latest_start, open.earliest_end) = (open.latest_start.max(span.start), open.earliest_end.min(span.end));
        open.turns = (open.earliest_end <= open.latest_start).then_some(0..0);
        open.started += 1;
        if open.started == open.size {
            known.remove();
        }
        id
    }

    fn set_turns<Running: Iterator<Item = (OpenId, StartOrder, Nanos)>>(
        &mut self,
        batch: &Batches<'_>,
        running: impl Fn(TrackId) -> Running + Sync,
    ) {
        let horizon = self.horizon(batch);
        let of_track = |track: TrackId| {
            let takes_turns = |collective: OpenId| self.all[collective].turns.is_some();
            let new = self.of_track(batch, track).filter(|&(_, collective)| takes_turns(collective));
            let new = Vec::from_iter(new.map(|(event, collective)| (collective, event.start_order(), event.span.end)));
            let turn = |collective, start: StartOrder, order| Turn { collective, order, latest_start: start.0 };
            let mut turns =
                Vec::from_iter(new.iter().map(|&(id, start, _)| turn(id, start, MomentOrder::of_start(start))));
            let ending = running(track).chain(new).filter(|&(id, _, end)| takes_turns(id) && end <= horizon);
            turns.extend(ending.map(|(id, start, end)| turn(id, start, MomentOrder::of_end(start, end))));
            turns
        };
        let tracks = (0..self.timeline.tracks.len()).into_par_iter().map(TrackId::from);
        self.turns = tracks.flat_map_iter(of_track).collect();
        self.turns.par_sort_unstable_by_key(|turn| (turn.collective, turn.order));
        let mut first = 0;
        for turns in self.turns.chunk_by_mut(|a, b| a.collective == b.collective) {
            let open = &mut self.all[turns[0].collective];
            let mut latest = open.latest_before_batch;
            for turn in &mut *turns {
                latest = latest.max(turn.latest_start);
                turn.latest_start = latest;
            }
            open.turns = Some(first..first + turns.len() as u32);
            first += turns.len() as u32;
        }
    }
}
