//! Walks one rank's events, and tells its own work from the time that communication held it up.
//!
//! Communication *blocks* if it ends while no compute runs: the rank had nothing else to do, and
//! went on because it ended. So does a marked wait. All other time is the rank's own, idle gaps included.

use std::collections::VecDeque;

use anyhow::Result;

use super::accounts::{Booking, Ledger};
use super::thresholds::{MAX_EARLY_SHARE, MAX_EARLY_START, MAX_QUEUE_GAP, MIN_BLOCKED_TIME};
use super::times::RankTimes;
use crate::analysis::steps;
use crate::ids::{OpId, StreamId, TiVec, TrackId};
use crate::trace::{Chunks, Event, Op, Timeline, Track};
use crate::units::{Nanos, OpKind, Span};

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

impl MemberEvent {
    #[inline]
    pub fn op<'a>(&self, timeline: &'a Timeline) -> &'a Op {
        &timeline.tracks[self.track].ops[self.op]
    }
}

struct PendingEvent {
    member: MemberEvent,
    kind: OpKind,
    placed: bool,
    ended: bool,
}

pub struct TrackCursor<'a> {
    timeline: &'a Timeline,
    track: &'a Track,
    id: TrackId,
    chunks: Option<Chunks<'a>>,
    /// Whether it is compute on a side stream.
    is_aside: TiVec<OpId, bool>,
    /// Not kept where compute has a plan to be held against.
    times: Option<RankTimes>,
    pub ledger: Option<Ledger<'a>>,
    /// In order of start.
    pending: VecDeque<PendingEvent>,
    /// Kept back until it is known whether another follows.
    last: Option<MemberEvent>,
    open: usize,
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
    pub fn new(timeline: &'a Timeline, id: TrackId) -> Result<Self> {
        let track = &timeline.tracks[id];
        Ok(Self {
            timeline,
            track,
            id,
            chunks: Some(track.events.chunks()),
            is_aside: track.side_ops()?,
            times: (!timeline.capabilities.plans_compute()).then(|| RankTimes::new(steps::borders(timeline, track))),
            ledger: None,
            pending: VecDeque::new(),
            last: None,
            open: 0,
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

    /// Appends some more events, in order of start. False once there are no more to come.
    pub fn advance(&mut self, out: &mut VecDeque<MemberEvent>) -> Result<bool> {
        let Some(chunk) = self.chunks.as_mut().and_then(Iterator::next) else {
            self.chunks = None;
            self.settle(Nanos::MAX, false);
            self.hand_out(out);
            out.extend(self.last.take().map(|last| MemberEvent { is_last: true, ..last }));
            self.ledger.take().iter_mut().for_each(Ledger::finish);
            return Ok(false);
        };
        for event in chunk? {
            self.add(event);
            self.hand_out(out);
        }
        self.ledger.iter_mut().for_each(Ledger::flush);
        Ok(true)
    }

    /// Once there are no more events.
    pub fn into_times(self) -> RankTimes {
        let mut times = self.times.unwrap_or_default();
        times.finish();
        times
    }

    #[inline]
    fn hand_out(&mut self, out: &mut VecDeque<MemberEvent>) {
        while let Some(&PendingEvent { member, kind, .. }) = self.pending.front().filter(|first| first.ended) {
            self.pending.pop_front();
            if kind != OpKind::Wait
                && let Some(before) = self.last.replace(member)
            {
                out.push_back(before);
            }
        }
    }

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
        self.pending.push_back(PendingEvent { member, kind: op.kind, placed: false, ended: false });
        self.open += 1;
        if op.kind == OpKind::Wait {
            return;
        }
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
    fn settle(&mut self, now: Nanos, may_be_early: bool) {
        if self.open == 0 {
            return;
        }
        let mut blocked_until = Nanos::MIN;
        for PendingEvent { member, kind, placed, ended } in self.pending.iter_mut().filter(|pending| !pending.ended) {
            let idle_from = member.span.start.max(self.busy_until);
            let blocked_before = self.blocked - blocked_until.since(idle_from);
            if !std::mem::replace(placed, true) {
                member.began_at.unblocked_time -= blocked_before;
            }
            if member.span.end > now && !(may_be_early && is_early_start(now.since(idle_from), member.span.end - now)) {
                continue;
            }
            *ended = true;
            self.open -= 1;
            if member.span.start >= self.busy_until || member.span.end - idle_from >= MIN_BLOCKED_TIME {
                member.blocked_at = Some(Position {
                    unblocked_time: idle_from - blocked_before,
                    overrun: self.overrun,
                    work: self.work,
                });
                let start = idle_from.max(blocked_until);
                let added = Span { start, end: member.span.end.max(start) };
                self.blocked += added.length();
                self.times.iter_mut().for_each(|times| times.add_blocked(added));
                blocked_until = blocked_until.max(member.span.end);
            }
            let held = Span { start: idle_from.min(now), end: member.span.end.min(now) };
            let Some(ledger) = &mut self.ledger else {
                member.held = Span { end: held.end.max(held.start), ..held };
                continue;
            };
            match (*kind, member.blocked_at) {
                (OpKind::Boundary, _) => ledger.pause(member.span),
                (_, None) => {}
                (OpKind::Wait, _) => member.held = ledger.book(held, Booking::Wait),
                _ => member.held = ledger.book(held, Booking::Transfer),
            }
        }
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
        for event in chunk? {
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
    let (mut cursor, mut events) = (TrackCursor::new(timeline, track)?, VecDeque::new());
    loop {
        let more = cursor.advance(&mut events)?;
        events.drain(..).for_each(&mut visit);
        if !more {
            return Ok(());
        }
    }
}
