//! Puts the starts and ends of all communication in recorded order, and says what each depends on. That is the same
//! under every what-if, so it is done once.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::hash_map::Entry;
use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::analysis::sweep::{MemberEvent, OpenGroups, Position};
use crate::ids::{QueueId, StreamId, TiVec, TrackId, ids};
use crate::sets::ascending;
use crate::trace::{Op, Timeline, Track};
use crate::units::{Nanos, OpKind, Span};

/// So many fit in the nearest cache.
const GATHERED_OPERATIONS: usize = 128;

ids! {
    /// One stream of one track.
    pub struct TrackStreamId;
    /// A collective that some member has started and not all have ended. It is used again afterwards.
    pub struct OpenId;
    struct RunningId;
}

pub enum Moment<'a> {
    Start(Start),
    End(End<'a>),
}

pub struct Start {
    pub track: TrackId,
    pub ready: Ready,
    /// Those that must be free: its own, or all of its track's for a boundary.
    pub streams: Range<TrackStreamId>,
    pub collective: OpenId,
    /// How many members are in the collective already. `None` if this is the first.
    pub waiting: Option<u32>,
}

pub enum Ready {
    /// At this time and position, since some rank was not being recorded yet.
    AsRecorded(Nanos, Position),
    /// So long after that stream's latest operation ends.
    Behind(TrackStreamId, Nanos),
    /// Once the rank has got there.
    At(Position),
}

pub struct End<'a> {
    pub track: TrackId,
    pub op: &'a Op,
    pub kind: OpKind,
    pub stream: TrackStreamId,
    pub collective: OpenId,
    /// As recorded, from the start of the collective's latest member so far.
    pub transfer: Span,
    pub blocked_at: Option<Position>,
    pub is_last_member: bool,
}

#[derive(Clone, Copy, Default)]
struct OpenCollective {
    key: Option<(QueueId, u32)>,
    latest_start: Nanos,
    size: u32,
    started: u32,
    ended: u32,
}

/// An event, with all that has to be looked up for it.
#[derive(Clone, Copy)]
struct Operation<'a> {
    span: Span,
    track: TrackId,
    op: &'a Op,
    kind: OpKind,
    key: Option<(QueueId, u32)>,
    stream: TrackStreamId,
    queued_behind: Option<TrackStreamId>,
    /// Its transfer counts from here at the earliest: where its end is that of a wait, from the start of that.
    counts_from: Nanos,
    began_at: Position,
    blocked_at: Option<Position>,
    is_last: bool,
}

/// Places that are used again once they are freed.
struct Slots<Id, T> {
    items: TiVec<Id, T>,
    free: Vec<Id>,
}

impl<Id: Copy + From<usize>, T> Slots<Id, T>
where
    usize: From<Id>,
{
    fn new() -> Self {
        Self { items: TiVec::new(), free: Vec::new() }
    }

    fn insert(&mut self, item: T) -> Id {
        let Some(id) = self.free.pop() else { return self.items.push_and_get_key(item) };
        self.items[id] = item;
        id
    }
}

pub struct RecordedOrder<'a> {
    timeline: &'a Timeline,
    /// From when every rank is recorded.
    begin: Nanos,
    groups: OpenGroups,
    /// Each track's, ascending, with the id of the first.
    streams: TiVec<TrackId, (TrackStreamId, Vec<StreamId>)>,
    stream_ends: TiVec<TrackStreamId, Option<Nanos>>,
    by_key: FxHashMap<(QueueId, u32), OpenId>,
    collectives: Slots<OpenId, OpenCollective>,
    running: Slots<RunningId, (Operation<'a>, OpenId)>,
    ends: BinaryHeap<Reverse<(Nanos, RunningId)>>,
    /// Beyond the end of one rank's record, nobody knows whom the others waited for.
    stopped: bool,
    pub last_end: Nanos,
}

impl<'a> RecordedOrder<'a> {
    pub fn new(timeline: &'a Timeline, begin: Nanos) -> Self {
        let mut stream_ends = TiVec::new();
        let mut streams_of = |track: &Track| {
            let (first, own) = (stream_ends.next_key(), ascending(track.ops.iter().map(|op| op.stream)));
            stream_ends.extend(own.iter().map(|_| None));
            (first, own)
        };
        Self {
            timeline,
            begin,
            groups: OpenGroups::new(timeline),
            streams: timeline.tracks.iter().map(&mut streams_of).collect(),
            stream_ends,
            by_key: FxHashMap::default(),
            collectives: Slots::new(),
            running: Slots::new(),
            ends: BinaryHeap::new(),
            stopped: false,
            last_end: begin,
        }
    }

    pub fn stream_count(&self) -> usize {
        self.stream_ends.len()
    }

    /// Appends the starts of a batch, and the ends that come before them.
    pub fn add(&mut self, batch: &[MemberEvent], moments: &mut Vec<Moment<'a>>) {
        // With many ranks, going by time misses the cache at every event. So look-ups go by track, and what they give
        // is put in order before it is used.
        let operations = Vec::from_iter(batch.iter().map(|event| self.operation(event)));
        let mut starts = Vec::from_iter(operations.iter().map(|operation| (operation.span.start, operation)));
        starts.sort_by_key(|&(start, _)| start);
        for some in starts.chunks(GATHERED_OPERATIONS) {
            for operation in &Vec::from_iter(some.iter().map(|&(_, operation)| *operation)) {
                self.end_until(operation.span.start, moments);
                moments.extend(self.start(operation).map(Moment::Start));
            }
        }
    }

    fn operation(&self, event: &MemberEvent) -> Operation<'a> {
        let &MemberEvent { span, track, began_at, blocked_at, is_last, .. } = event;
        let (op, (first, all)) = (event.op(self.timeline), &self.streams[track]);
        let stream_of = |stream| TrackStreamId(first.0 + all.partition_point(|&other| other < stream) as u32);
        let (kind, key, stream) = (op.kind, op.queue.map(|queue| (queue, event.sequence)), stream_of(op.stream));
        let queued_behind = event.queued_behind.filter(|_| kind != OpKind::Boundary).map(stream_of);
        let counts_from =
            if self.timeline.capabilities.ends_at_waits { event.held.start.min(span.end) } else { Nanos::MIN };
        Operation { span, track, op, kind, key, stream, queued_behind, counts_from, began_at, blocked_at, is_last }
    }

    /// What is still under way at a stop has members yet to come, and does not end.
    pub fn end_until(&mut self, now: Nanos, moments: &mut Vec<Moment<'a>>) {
        while let Some(&Reverse((end, id))) = self.ends.peek().filter(|next| !self.stopped && next.0.0 <= now) {
            self.ends.pop();
            self.running.free.push(id);
            let (Operation { track, op, kind, stream, blocked_at, counts_from, .. }, collective) =
                self.running.items[id];
            let open = &mut self.collectives.items[collective];
            open.ended += 1;
            let (transfer, is_last_member) =
                (Span { start: open.latest_start.max(counts_from), end }, open.ended == open.size);
            if is_last_member {
                open.key.into_iter().for_each(|key| _ = self.by_key.remove(&key));
                self.collectives.free.push(collective);
            }
            (self.stream_ends[stream], self.last_end) = (Some(end), self.last_end.max(end));
            moments.push(Moment::End(End {
                track,
                op,
                kind,
                stream,
                collective,
                transfer,
                blocked_at,
                is_last_member,
            }));
        }
    }

    fn start(&mut self, operation: &Operation<'a>) -> Option<Start> {
        let collective = if self.stopped { None } else { self.collective_of(operation.key) };
        self.stopped = collective.is_none();
        let (collective, &Operation { span, track, stream, .. }) = (collective?, operation);
        if operation.is_last {
            self.groups.close_those_of(track);
        }
        let open = &mut self.collectives.items[collective];
        let waiting = (open.started > 0).then_some(open.started - open.ended);
        (open.latest_start, open.started) = (span.start, open.started + 1);
        self.ends.push(Reverse((span.end, self.running.insert((*operation, collective)))));

        let (first, count) = match operation.kind {
            OpKind::Boundary => (self.streams[track].0, self.streams[track].1.len() as u32),
            _ => (stream, 1),
        };
        let streams = first..TrackStreamId(first.0 + count);
        Some(Start { track, ready: self.ready(operation), streams, collective, waiting })
    }

    /// An event that was not matched is a collective by itself. `None` if a member's record has ended.
    fn collective_of(&mut self, key: Option<(QueueId, u32)>) -> Option<OpenId> {
        let alone = OpenCollective { size: 1, ..OpenCollective::default() };
        let Some(key) = key else { return Some(self.collectives.insert(alone)) };
        match self.by_key.entry(key) {
            Entry::Occupied(open) => Some(*open.get()),
            Entry::Vacant(new) => {
                let group = Some(self.timeline.group_of(key.0)).filter(|&group| !self.groups.is_closed(group))?;
                let open = OpenCollective { key: Some(key), size: self.groups.size(group) as u32, ..alone };
                Some(*new.insert(self.collectives.insert(open)))
            }
        }
    }

    fn ready(&self, &Operation { span, queued_behind, began_at, .. }: &Operation<'a>) -> Ready {
        if span.start < self.begin {
            return Ready::AsRecorded(span.start, began_at);
        }
        let behind = |stream| Some(Ready::Behind(stream, span.start - self.stream_ends[stream]?));
        queued_behind.and_then(behind).unwrap_or(Ready::At(began_at))
    }
}
