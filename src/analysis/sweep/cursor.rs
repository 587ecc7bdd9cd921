//! Walks one rank's events, and tells its own work from the time that communication held it up.
//!
//! Communication *blocks* if it ends while no compute runs: the rank had nothing else to do, and
//! went on because it ended. So does a marked wait. All other time is the rank's own, idle gaps included.

use anyhow::Result;

use super::accounts::{Booking, Ledger};
use super::thresholds::{MAX_EARLY_SHARE, MAX_EARLY_START, MAX_QUEUE_GAP, MIN_BLOCKED_TIME};
use super::times::RankTimes;
use crate::analysis::steps;
use crate::ids::{OpId, StreamId, TiVec, TrackId};
use crate::trace::{Chunks, Event, Op, Timeline, Track};
use crate::units::{Nanos, OpKind, Span};

/// No more of one track's events are read at once.
pub const MAX_TRACK_EVENTS: usize = 2048;

/// How far a rank has got.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Position {
    /// The time, less all the time so far that the rank was blocked.
    pub unblocked_time: Nanos,
    /// By how much its compute so far exceeded the plan. Where there is no plan, that is all of it.
    pub overrun: Nanos,
    /// Its compute so far: as planned, where there is a plan.
    pub work: Nanos,
}

impl Position {
    /// Of a record that starts at `begin`.
    pub fn first(begin: Nanos) -> Self {
        Self { unblocked_time: begin, ..Self::default() }
    }
}

/// One rank's part in one collective.
#[derive(Clone, Copy, Debug)]
pub struct MemberEvent {
    /// On the axis that all tracks share.
    pub span: Span,
    pub track: TrackId,
    pub op: OpId,
    pub sequence: u32,
    /// How many borders of steps came before it, as `steps::number` takes them.
    pub borders_before: u32,
    /// How many communication events of its track came before it.
    pub operations_before: u32,
    pub began_at: Position,
    /// Where the rank stood still until this ended, if it did.
    pub blocked_at: Option<Position>,
    /// From when the compute beside it ended, the time that it held the rank up. With a `Ledger`, what that booked.
    pub held: Span,
    /// The stream whose operation held this one back, if one did.
    pub queued_behind: Option<StreamId>,
    /// Nothing follows it on its track.
    pub is_last: bool,
}

/// Puts all events in one order, by their starts.
pub type StartOrder = (Nanos, TrackId, u32);

impl MemberEvent {
    pub fn start_order(&self) -> StartOrder {
        (self.span.start, self.track, self.operations_before)
    }

    #[inline]
    pub fn op<'a>(&self, timeline: &'a Timeline) -> &'a Op {
        &timeline.tracks[self.track].ops[self.op]
    }
}

/// Communication, or a marked wait, whose end the cursor has not passed.
struct OpenEvent {
    span: Span,
    kind: OpKind,
    /// How many member events came before it. A wait is none.
    number: Option<usize>,
    placed: bool,
}

/// Aligned, so that two cores never write to one cache line.
#[repr(align(64))]
pub struct TrackCursor<'a> {
    timeline: &'a Timeline,
    track: &'a Track,
    id: TrackId,
    chunks: Option<Chunks<'a>>,
    /// Whether it is compute on a side stream.
    is_aside: TiVec<OpId, bool>,
    /// Not kept where compute has a plan to be held against.
    times: Option<RankTimes>,
    ledger: Option<Ledger<'a>>,
    /// In order of start, but for so many that have been discarded.
    events: Vec<MemberEvent>,
    discarded: usize,
    open: Vec<OpenEvent>,
    boundaries: u32,
    operations: u32,
    latest_start: Nanos,
    latest_end: Nanos,
    /// When compute stops, as far as is known; and when the compute before the latest did.
    busy_until: Nanos,
    busy_before: Nanos,
    blocked: Nanos,
    overrun: Nanos,
    latest_overrun: Nanos,
    work: Nanos,
    latest_work: Nanos,
    /// When each stream's latest communication ends.
    stream_ends: Vec<(StreamId, Nanos)>,
}

impl<'a> TrackCursor<'a> {
    /// It reads up to so many events at a time, compute included.
    pub fn new(timeline: &'a Timeline, id: TrackId, chunk_events: usize, ledger: Option<Ledger<'a>>) -> Result<Self> {
        let track = &timeline.tracks[id];
        Ok(Self {
            timeline,
            track,
            id,
            chunks: Some(track.events.chunks_of(chunk_events)),
            is_aside: track.side_ops()?,
            times: (!timeline.capabilities.plans_compute()).then(|| RankTimes::new(steps::borders(timeline, track))),
            ledger,
            events: Vec::new(),
            discarded: 0,
            open: Vec::new(),
            boundaries: 0,
            operations: 0,
            latest_start: Nanos::MIN,
            latest_end: Nanos::MIN,
            busy_until: Nanos::MIN,
            busy_before: Nanos::MIN,
            blocked: Nanos::ZERO,
            overrun: Nanos::ZERO,
            latest_overrun: Nanos::ZERO,
            work: Nanos::ZERO,
            latest_work: Nanos::ZERO,
            stream_ends: Vec::new(),
        })
    }

    /// Reads some more events. False once there are none.
    pub fn advance(&mut self) -> Result<bool> {
        let Some(chunks) = &mut self.chunks else { return Ok(false) };
        let Some(chunk) = chunks.next() else {
            self.chunks = None;
            self.settle(Nanos::MAX, false);
            self.events.last_mut().into_iter().for_each(|last| last.is_last = true);
            self.ledger.take().iter_mut().for_each(Ledger::finish);
            return Ok(false);
        };
        chunk?.iter().for_each(|&event| self.add(event));
        self.ledger.iter_mut().for_each(Ledger::flush_ended);
        Ok(true)
    }

    pub fn has_more(&self) -> bool {
        self.chunks.is_some()
    }

    /// The events of which all is known, in order of start. That includes whether another follows.
    #[inline]
    pub fn settled(&self) -> &[MemberEvent] {
        let first_open = self.open.iter().find_map(|open| open.number).map(|number| number - self.discarded);
        &self.events[..first_open.unwrap_or(self.events.len().saturating_sub(usize::from(self.has_more())))]
    }

    /// The first so many of those.
    pub fn discard(&mut self, count: usize) {
        self.events.drain(..count);
        self.discarded += count;
    }

    /// Once there are no more events.
    pub fn into_times(self) -> RankTimes {
        let mut times = self.times.unwrap_or_default();
        times.finish();
        times
    }

    #[inline]
    fn add_compute(&mut self, span: Span, planned: Option<Nanos>) {
        self.settle(span.start, planned.is_none());
        let added = Span { start: span.start.max(self.busy_until), end: span.end.max(self.busy_until) };
        self.busy_before = self.busy_until.min(span.start);
        self.busy_until = added.end;
        self.latest_overrun = planned.map_or(added.length(), |planned| span.length() - planned);
        self.overrun += self.latest_overrun;
        self.latest_work = planned.unwrap_or(added.length());
        self.work += self.latest_work;
        self.times.iter_mut().for_each(|times| times.add(added, |spent| &mut spent.compute));
        if let Some(ledger) = &mut self.ledger {
            ledger.book(added, Booking::Compute);
        }
    }

    #[inline]
    fn add(&mut self, event: Event) {
        if self.is_aside.get(event.op) == Some(&true) {
            return;
        }
        let op = &self.track.ops[event.op];
        let mut span = self.timeline.aligned(self.track, event.span);
        self.latest_start = self.latest_start.max(span.start);
        span = Span { start: self.latest_start, end: span.end.max(self.latest_start) };
        if op.kind == OpKind::Compute {
            return self.add_compute(span, op.planned);
        }
        if self.latest_end <= span.start {
            self.settle(span.start, false);
        }
        self.latest_end = self.latest_end.max(span.end);
        self.boundaries += u32::from(op.kind == OpKind::Boundary);
        let marks_before = self.times.as_mut().map_or(0, |times| times.borders_before(span.start));
        let number = (op.kind != OpKind::Wait).then_some(self.discarded + self.events.len());
        self.open.push(OpenEvent { span, kind: op.kind, number, placed: false });
        if number.is_none() {
            return;
        }
        let computing = span.start < self.busy_until;
        let yet_to_come = if self.times.is_some() { self.busy_until - span.start } else { self.latest_overrun };
        let overrun = if computing { self.overrun - yet_to_come } else { self.overrun };
        let work_to_come = self.busy_until.since(span.start);
        let work = self.work - if self.times.is_some() { work_to_come } else { work_to_come.min(self.latest_work) };
        let member = MemberEvent {
            span,
            track: self.id,
            op: event.op,
            sequence: event.sequence,
            borders_before: self.boundaries + marks_before as u32,
            operations_before: self.operations,
            began_at: Position { unblocked_time: span.start, overrun, work },
            blocked_at: None,
            held: Span::default(),
            queued_behind: self.queued_behind(span.start, op.stream, computing),
            is_last: false,
        };
        self.events.push(member);
        self.operations = self.operations.wrapping_add(1);
        self.times.iter_mut().for_each(|times| times.spent[marks_before].operations += 1);
        match self.stream_ends.iter_mut().find(|(stream, _)| *stream == op.stream) {
            Some((_, end)) => *end = span.end,
            None => self.stream_ends.push((op.stream, span.end)),
        }
    }

    /// Another stream's end counts only under compute; otherwise the whole rank waited for it.
    fn queued_behind(&self, start: Nanos, own_stream: StreamId, computing: bool) -> Option<StreamId> {
        let compute_ended = if computing { self.busy_before } else { self.busy_until };
        let hands_over = |&&(stream, end): &&(StreamId, Nanos)| {
            (computing || stream == own_stream) && compute_ended < end && end <= start && start - end <= MAX_QUEUE_GAP
        };
        self.stream_ends.iter().filter(hands_over).max_by_key(|(_, end)| *end).map(|(stream, _)| *stream)
    }

    /// Accounts for the time up to `now`, when compute may start early. None has started since the last call.
    #[inline]
    fn settle(&mut self, now: Nanos, may_be_early: bool) {
        let (mut blocked_until, mut kept) = (Nanos::MIN, 0);
        for at in 0..self.open.len() {
            let OpenEvent { span, kind, number, placed } = self.open[at];
            let mut member = number.map(|number| &mut self.events[number - self.discarded]);
            let idle_from = span.start.max(self.busy_until);
            let blocked_before = self.blocked - blocked_until.since(idle_from);
            if let Some(member) = member.as_mut().filter(|_| !placed) {
                member.began_at.unblocked_time -= blocked_before;
            }
            if span.end > now && !(may_be_early && is_early_start(now.since(idle_from), span.end - now)) {
                self.open[kept] = OpenEvent { span, kind, number, placed: true };
                kept += 1;
                continue;
            }
            let blocks = span.start >= self.busy_until || span.end - idle_from >= MIN_BLOCKED_TIME;
            if blocks {
                let start = idle_from.max(blocked_until);
                let added = Span { start, end: span.end.max(start) };
                self.blocked += added.length();
                self.times.iter_mut().for_each(|times| times.add_blocked(added));
                blocked_until = blocked_until.max(span.end);
            }
            let held = Span { start: idle_from.min(now), end: span.end.min(now) };
            let held = match (&mut self.ledger, kind) {
                (None, _) => Span { end: held.end.max(held.start), ..held },
                (Some(ledger), OpKind::Boundary) => {
                    ledger.pause(span);
                    Span::default()
                }
                _ if !blocks => Span::default(),
                (Some(ledger), OpKind::Wait) => ledger.book(held, Booking::Wait),
                (Some(ledger), _) => ledger.book(held, Booking::Transfer),
            };
            if let Some(member) = member {
                let position =
                    Position { unblocked_time: idle_from - blocked_before, overrun: self.overrun, work: self.work };
                (member.blocked_at, member.held) = (blocks.then_some(position), held);
            }
        }
        self.open.truncate(kept);
    }
}

/// Whether compute that starts `early`, before the end of communication for which it `waited`, did wait for that end.
fn is_early_start(waited: Nanos, early: Nanos) -> bool {
    early <= MAX_EARLY_START.min(waited).max(waited.scaled(MAX_EARLY_SHARE))
}

/// The compute of one track, as `Position::work` counts it: without what earlier kernels cover. Of a plan, one iteration.
pub fn each_compute(timeline: &Timeline, track: TrackId, mut visit: impl FnMut(&Op, Span)) -> Result<()> {
    let track = &timeline.tracks[track];
    let (is_aside, mut busy_until) = (track.side_ops()?, Nanos::MIN);
    for chunk in track.events.chunks() {
        for event in chunk?.iter() {
            let op = &track.ops[event.op];
            if op.kind == OpKind::Boundary && busy_until > Nanos::MIN {
                return Ok(());
            } else if op.kind == OpKind::Compute && is_aside.get(event.op) != Some(&true) {
                let span = timeline.aligned(track, event.span);
                let start = span.start.max(busy_until);
                busy_until = op.planned.map_or(span.end.max(start), |planned| start + planned);
                visit(op, Span { start, end: busy_until });
            }
        }
    }
    Ok(())
}

/// Every communication event of one track.
pub fn each_member_event(timeline: &Timeline, track: TrackId, mut visit: impl FnMut(MemberEvent)) -> Result<()> {
    let mut cursor = TrackCursor::new(timeline, track, MAX_TRACK_EVENTS, None)?;
    loop {
        let more = cursor.advance()?;
        cursor.settled().iter().copied().for_each(&mut visit);
        cursor.discard(cursor.settled().len());
        if !more {
            return Ok(());
        }
    }
}
