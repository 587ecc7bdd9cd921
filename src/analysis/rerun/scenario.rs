//! The times of one job under one set of changes.

use rustc_hash::FxHashMap;

use super::order::{End, Moment, OpenId, Ready, Start, TrackStreamId};
use super::window::WindowWork;
use crate::analysis::sweep::Position;
use crate::analysis::what_if::{TransferChange, TransferKind, WhatIf, WorkChange};
use crate::ids::{TiVec, TrackId, ti_vec};
use crate::trace::Timeline;
use crate::units::{Nanos, OpKind, Span};

/// What all scenarios of a job share.
pub struct Setting<'a> {
    pub timeline: &'a Timeline,
    /// Only what lies within it is changed.
    pub window: Span,
    /// From when every rank is recorded.
    pub begin: Nanos,
    /// When each rank's record begins, and what of its work lies in the window.
    pub ranks: TiVec<TrackId, (Nanos, WindowWork)>,
}

struct RerunRank<'a> {
    /// Each with where its last search ended.
    changes: Vec<(&'a WorkChange, usize)>,
    changed: &'a WindowWork,
    /// The time in the rerun, less the rank's own time as changed. It moves on whenever the rank is blocked.
    offset: Nanos,
    /// The last that was asked about, and what the changes have saved by then. A blocking call asks twice.
    latest: (Position, Nanos),
}

impl RerunRank<'_> {
    fn saved_by(&mut self, position: Position) -> Nanos {
        let position = self.changed.nearest(position);
        self.changes.iter_mut().map(|(change, place)| change.saved_by(position, place)).sum()
    }

    #[inline]
    fn own_time(&mut self, position: Position) -> Nanos {
        if !self.changes.is_empty() && self.latest.0 != position {
            self.latest = (position, self.saved_by(position));
        }
        position.unblocked_time - self.latest.1
    }

    fn resume(&mut self, time: Nanos, position: Position) {
        self.offset = time - self.own_time(position);
    }
}

#[derive(Clone, Copy, Default)]
struct Arrivals {
    latest: Nanos,
    /// How long those who have started have waited so far, in all.
    wait: Nanos,
}

pub struct Scenario<'a> {
    setting: &'a Setting<'a>,
    ranks: TiVec<TrackId, RerunRank<'a>>,
    transfers: FxHashMap<TransferKind, TransferChange>,
    stream_ends: TiVec<TrackStreamId, Nanos>,
    collectives: TiVec<OpenId, Arrivals>,
    pub last_end: Nanos,
    /// The time between a proxy's iterations, within the window.
    pub paused: Nanos,
    pub wait: Nanos,
}

impl<'a> Scenario<'a> {
    pub fn new(setting: &'a Setting<'a>, streams: usize, changes: &[&'a WhatIf]) -> Self {
        let unchanged = |(_, changed): &'a (Nanos, WindowWork)| RerunRank {
            changes: Vec::new(),
            changed,
            offset: Nanos::ZERO,
            latest: Default::default(),
        };
        let mut ranks: TiVec<TrackId, _> = setting.ranks.iter().map(unchanged).collect();
        for (track, change) in changes.iter().flat_map(|what_if| &what_if.work) {
            ranks[*track].changes.push((change, 0));
        }
        for (rank, &(begin, _)) in ranks.iter_mut().zip(&setting.ranks) {
            let position = Position { unblocked_time: begin, ..Position::default() };
            rank.latest = (position, rank.saved_by(position));
            rank.resume(begin, position);
        }
        Self {
            setting,
            ranks,
            transfers: changes.iter().flat_map(|what_if| what_if.transfers.clone()).collect(),
            stream_ends: ti_vec![Nanos::MIN; streams],
            collectives: TiVec::new(),
            last_end: setting.begin,
            paused: Nanos::ZERO,
            wait: Nanos::ZERO,
        }
    }

    pub fn run(&mut self, moments: &[Moment<'_>]) {
        for moment in moments {
            match moment {
                Moment::Start(start) => self.start(start),
                Moment::End(end) => self.end(end),
            }
        }
    }

    fn start(&mut self, start: &Start) {
        let (rank, streams) = (&mut self.ranks[start.track], &self.stream_ends[start.streams.clone()]);
        let when_free = |ready: Nanos| streams.iter().copied().fold(ready, Nanos::max);
        let time = match start.ready {
            Ready::AsRecorded(time, position) => {
                rank.resume(time, position);
                time
            }
            Ready::Behind(stream, gap) => when_free(self.stream_ends[stream] + gap),
            Ready::At(position) => when_free(rank.own_time(position) + rank.offset),
        };
        if start.collective == self.collectives.next_key() {
            self.collectives.push(Arrivals::default());
        }
        let Arrivals { latest, wait } = self.collectives[start.collective];
        self.collectives[start.collective] = match start.waiting {
            None => Arrivals { latest: time, wait: Nanos::ZERO },
            Some(waiting) => Arrivals {
                latest: latest.max(time),
                wait: wait + latest.since(time) + Nanos(time.since(latest).0.saturating_mul(waiting.into())),
            },
        };
    }

    fn end(&mut self, end: &End<'_>) {
        let Arrivals { latest, wait } = self.collectives[end.collective];
        let rank = &mut self.ranks[end.track];
        let reached = end.blocked_at.map(|position| rank.own_time(position) + rank.offset);
        let waits_from = reached.filter(|_| self.setting.timeline.capabilities.ends_at_waits);
        let time = latest.max(waits_from.unwrap_or(latest)) + self.transfer_time(end);
        if end.is_last_member && end.kind.is_communication() {
            self.wait += wait;
        }
        if end.kind == OpKind::Boundary && end.track == TrackId(0) {
            self.paused += self.within_window(end.transfer);
        }
        if let Some((position, reached)) = end.blocked_at.zip(reached) {
            self.ranks[end.track].resume(
                if end.transfer.end < self.setting.begin { end.transfer.end } else { reached.max(time) },
                position,
            );
        }
        (self.stream_ends[end.stream], self.last_end) = (time, self.last_end.max(time));
    }

    fn within_window(&self, span: Span) -> Nanos {
        span.end.min(self.setting.window.end).since(span.start.max(self.setting.window.start))
    }

    fn transfer_time(&self, &End { track, op, kind, transfer, .. }: &End<'_>) -> Nanos {
        let recorded = transfer.end - transfer.start;
        if transfer.start < self.setting.begin {
            return recorded;
        }
        // The pause between a proxy's iterations is no part of the job.
        if kind == OpKind::Boundary {
            return Nanos::ZERO;
        }
        let Some(queue) = op.queue.filter(|_| !self.transfers.is_empty()) else { return recorded };
        let kind = TransferKind::of(self.setting.timeline, self.setting.timeline.group_of(queue), track, op);
        let Some(changed) = self.transfers.get(&kind).map(|change| change.applied_to(transfer)) else {
            return recorded;
        };
        match self.within_window(transfer) {
            within if within == recorded => changed,
            within => recorded + (changed - recorded).scaled(within.as_f64() / recorded.as_f64()),
        }
    }
}
