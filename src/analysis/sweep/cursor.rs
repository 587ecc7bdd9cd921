//! Walks one rank's events, and tells its own work from the time that communication held it up.
//!
//! Communication *blocks* if it ends while no compute runs: the rank had nothing else to do, and
//! went on because it ended. All other time is the rank's own, idle gaps included.

use std::collections::VecDeque;

use anyhow::Result;

use crate::trace::{Chunks, Event, Timeline, Track};
use crate::units::{Nanos, OpKind, Span};

/// Communication that ends less than this after compute does has only hit a gap between kernels.
const SHORTEST_BLOCK: Nanos = Nanos::micros(20);
/// Communication that starts this soon after another ends was waiting for it.
const HAND_OVER: Nanos = Nanos::micros(100);

/// How far a rank has got.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Position {
    /// The time, less all the time so far that the rank was blocked.
    pub own: Nanos,
    /// By how much its compute so far exceeded the plan, where there is one.
    pub overrun: Nanos,
}

/// One rank's part in one collective.
#[derive(Clone, Copy, Debug)]
pub struct Visit {
    /// On the axis that all tracks share.
    pub span: Span,
    pub track: u32,
    pub op: u32,
    pub sequence: u32,
    /// How many of a proxy's iterations came before it.
    pub iteration: u32,
    pub began_at: Position,
    /// Where the rank stood still until this ended, if it did.
    pub blocked_at: Option<Position>,
    /// The stream whose operation held this one back, if one did.
    pub queued_behind: Option<u32>,
    /// Nothing follows it on its track.
    pub is_last: bool,
}

struct Pending {
    visit: Visit,
    placed: bool,
    ended: bool,
}

pub struct Cursor<'a> {
    timeline: &'a Timeline,
    track: &'a Track,
    index: u32,
    chunks: Option<Chunks<'a>>,
    /// In order of start. The last is kept back until it is known whether another follows.
    pending: VecDeque<Pending>,
    open: usize,
    iteration: u32,
    latest_start: Nanos,
    latest_end: Nanos,
    /// When compute stops, as far as is known; and when the compute before the latest did.
    busy_until: Nanos,
    busy_before: Nanos,
    blocked: Nanos,
    overrun: Nanos,
    latest_overrun: Nanos,
    /// When each stream's latest communication ends.
    stream_ends: Vec<(u32, Nanos)>,
}

impl<'a> Cursor<'a> {
    pub fn new(timeline: &'a Timeline, index: usize) -> Self {
        let track = &timeline.tracks[index];
        Self {
            timeline,
            track,
            index: index as u32,
            chunks: Some(track.events.chunks()),
            pending: VecDeque::new(),
            open: 0,
            iteration: 0,
            latest_start: Nanos::MIN,
            latest_end: Nanos::MIN,
            busy_until: Nanos::MIN,
            busy_before: Nanos::MIN,
            blocked: Nanos::ZERO,
            overrun: Nanos::ZERO,
            latest_overrun: Nanos::ZERO,
            stream_ends: Vec::new(),
        }
    }

    /// Appends some more visits, in order of start. False once there are no more to come.
    pub fn advance(&mut self, out: &mut VecDeque<Visit>) -> Result<bool> {
        let Some(chunk) = self.chunks.as_mut().and_then(Iterator::next) else {
            self.chunks = None;
            self.settle(Nanos::MAX);
            if let Some(last) = self.pending.back_mut() {
                last.visit.is_last = true;
            }
            out.extend(self.pending.drain(..).map(|pending| pending.visit));
            return Ok(false);
        };
        for event in chunk? {
            self.add(event);
            while self.pending.len() > 1 && self.pending[0].ended {
                out.extend(self.pending.pop_front().map(|pending| pending.visit));
            }
        }
        Ok(true)
    }

    fn add(&mut self, event: Event) {
        let op = &self.track.ops[event.op as usize];
        let mut span = self.timeline.aligned(self.track, event.span);
        self.latest_start = self.latest_start.max(span.start);
        span = Span { start: self.latest_start, end: span.end.max(self.latest_start) };
        if op.kind == OpKind::Compute {
            self.settle(span.start);
            self.busy_before = self.busy_until.min(span.start);
            self.busy_until = self.busy_until.max(span.end);
            self.latest_overrun = op.planned.map_or(Nanos::ZERO, |planned| span.length() - planned);
            self.overrun += self.latest_overrun;
            return;
        }
        if self.latest_end <= span.start {
            self.settle(span.start);
        }
        self.latest_end = self.latest_end.max(span.end);
        self.iteration += u32::from(op.kind == OpKind::Boundary);
        let computing = span.start < self.busy_until;
        let overrun = if computing { self.overrun - self.latest_overrun } else { self.overrun };
        let visit = Visit {
            span,
            track: self.index,
            op: event.op,
            sequence: event.sequence,
            iteration: self.iteration,
            began_at: Position { own: span.start, overrun },
            blocked_at: None,
            queued_behind: self.queued_behind(span.start, op.stream, computing),
            is_last: false,
        };
        match self.stream_ends.iter_mut().find(|(stream, _)| *stream == op.stream) {
            Some((_, end)) => *end = span.end,
            None => self.stream_ends.push((op.stream, span.end)),
        }
        self.pending.push_back(Pending { visit, placed: false, ended: false });
        self.open += 1;
    }

    /// Another stream's end counts only under compute; otherwise the whole rank waited for it.
    fn queued_behind(&self, start: Nanos, own_stream: u32, computing: bool) -> Option<u32> {
        let compute_ended = if computing { self.busy_before } else { self.busy_until };
        let hands_over = |&&(stream, end): &&(u32, Nanos)| {
            (computing || stream == own_stream) && compute_ended < end && end <= start && start - end <= HAND_OVER
        };
        self.stream_ends.iter().filter(hands_over).max_by_key(|(_, end)| *end).map(|(stream, _)| *stream)
    }

    /// Accounts for the time up to `now`. No compute has started since the last call.
    fn settle(&mut self, now: Nanos) {
        if self.open == 0 {
            return;
        }
        let mut blocked_until = Nanos::MIN;
        for Pending { visit, placed, ended } in self.pending.iter_mut().filter(|pending| !pending.ended) {
            let idle_from = visit.span.start.max(self.busy_until);
            let blocked_before = self.blocked - blocked_until.since(idle_from);
            if !std::mem::replace(placed, true) {
                visit.began_at.own -= blocked_before;
            }
            if visit.span.end > now {
                continue;
            }
            *ended = true;
            self.open -= 1;
            if visit.span.start >= self.busy_until || visit.span.end - idle_from >= SHORTEST_BLOCK {
                visit.blocked_at = Some(Position { own: idle_from - blocked_before, overrun: self.overrun });
                self.blocked += visit.span.end.since(idle_from.max(blocked_until));
                blocked_until = blocked_until.max(visit.span.end);
            }
        }
    }
}

/// Every visit of one track.
pub fn each_visit(timeline: &Timeline, track: usize, mut visit: impl FnMut(Visit)) -> Result<()> {
    let (mut cursor, mut visits) = (Cursor::new(timeline, track), VecDeque::new());
    loop {
        let more = cursor.advance(&mut visits)?;
        visits.drain(..).for_each(&mut visit);
        if !more {
            return Ok(());
        }
    }
}
