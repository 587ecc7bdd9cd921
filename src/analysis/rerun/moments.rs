//! The starts and ends of one rank's communication, in recorded order, with all that can be said of them without knowing
//! how the other ranks fare. That is most of a rerun's work, and ranks do it side by side.

use rayon::prelude::*;

use super::changes::{RankChanges, Setting};
use super::collectives::{MomentOrder, OpenCollectives, OpenId};
use crate::analysis::sweep::{Batches, MemberEvent, Position, StartOrder};
use crate::ids::{OpId, StreamId, TrackId};
use crate::sets::distinct;
use crate::units::{Nanos, OpKind, Span};

pub struct Moment {
    pub collective: OpenId,
    /// In `OpenCollectives::turns`.
    pub turn: Option<u32>,
    /// Counts the rank's streams from zero.
    pub stream: u32,
    pub step: MomentStep,
}

/// Where a time for each scenario begins in `MomentList::times`.
pub type TimesAt = u32;

pub enum MomentStep {
    /// A boundary needs all the rank's streams to be free, and anything else its own.
    Start { ready: Ready, is_boundary: bool },
    End {
        transfer: TimesAt,
        /// The rank's own time where it stood still until this ended, if it did.
        blocked_at: Option<TimesAt>,
        /// As recorded, if that was before every rank was.
        early_end: Option<Nanos>,
        is_communication: bool,
    },
}

pub enum Ready {
    /// At this time and own time, since some rank was not being recorded yet.
    AsRecorded(Nanos, TimesAt),
    /// So long after that stream's latest operation ends.
    Behind(u32, Nanos),
    /// Once the rank has reached this own time.
    At(TimesAt),
}

/// Those of some neighbouring ranks in one batch. Aligned, so that two cores never write to one cache line.
#[repr(align(128))]
#[derive(Default)]
struct MomentList {
    moments: Vec<Moment>,
    /// Where each rank's begin, and the last one's end.
    borders: Vec<u32>,
    times: Vec<Nanos>,
}

/// Those of all ranks.
#[derive(Default)]
pub struct BatchMoments {
    lists: Vec<MomentList>,
    ranks_in_list: usize,
}

impl BatchMoments {
    /// Puts those of `batch` in the place of the last one's.
    pub fn fill<'a>(
        &mut self,
        ranks: &mut [RankMoments<'a>],
        setting: &Setting<'a>,
        batch: &Batches<'_>,
        collectives: &OpenCollectives<'_>,
    ) {
        self.ranks_in_list = batch.tracks_together();
        self.lists.resize_with(ranks.len().div_ceil(self.ranks_in_list), MomentList::default);
        ranks.par_chunks_mut(self.ranks_in_list).zip(&mut self.lists).for_each(|(ranks, list)| {
            list.moments.clear();
            list.times.clear();
            list.borders = vec![0];
            for rank in ranks {
                rank.take_batch(list, setting, batch, collectives);
                list.borders.push(list.moments.len() as u32);
            }
        });
    }

    /// With the times that they point to.
    #[inline]
    pub fn of(&self, track: TrackId) -> (&[Moment], &[Nanos]) {
        let (list, at) =
            (&self.lists[usize::from(track) / self.ranks_in_list], usize::from(track) % self.ranks_in_list);
        (&list.moments[list.borders[at] as usize..list.borders[at + 1] as usize], &list.times)
    }

    /// The tracks that have any.
    pub fn tracks(&self) -> impl Iterator<Item = TrackId> {
        let counts = self.lists.iter().flat_map(|list| list.borders.windows(2));
        counts.enumerate().filter(|(_, borders)| borders[0] < borders[1]).map(|(track, _)| track.into())
    }
}

impl MomentList {
    /// Room for a time in each scenario.
    #[inline]
    fn more_times(&mut self, setting: &Setting<'_>) -> (TimesAt, &mut [Nanos]) {
        let first = self.times.len();
        self.times.resize(first + setting.scenarios, Nanos::ZERO);
        (first as TimesAt, &mut self.times[first..])
    }
}

struct RunningEvent {
    start: StartOrder,
    end: Nanos,
    op: OpId,
    collective: OpenId,
    stream: u32,
    /// Its transfer counts from here at the earliest: where its end is that of a wait, from the start of that.
    counts_from: Nanos,
    blocked_at: Option<Position>,
}

#[repr(align(64))]
pub struct RankMoments<'a> {
    track: TrackId,
    changes: RankChanges<'a>,
    /// Ascending, each with the recorded end of its latest operation.
    streams: Vec<(StreamId, Option<Nanos>)>,
    /// The last to end first.
    running: Vec<RunningEvent>,
    /// The position that was last asked about. A blocking call asks twice.
    latest: Option<(Position, TimesAt)>,
    pub last_end: Nanos,
    /// The time between a proxy's iterations, within the window.
    pub paused: Nanos,
}

impl<'a> RankMoments<'a> {
    pub fn new(setting: &Setting<'a>, track: TrackId, changes: RankChanges<'a>) -> Self {
        let streams = distinct(setting.timeline.tracks[track].ops.iter().map(|op| op.stream));
        let streams = streams.into_iter().map(|stream| (stream, None)).collect();
        let (running, latest, paused) = Default::default();
        Self { track, changes, streams, running, latest, last_end: setting.begin, paused }
    }

    pub fn stream_count(&self) -> usize {
        self.streams.len()
    }

    pub fn running(&self) -> impl Iterator<Item = (OpenId, StartOrder, Nanos)> {
        self.running.iter().map(|event| (event.collective, event.start, event.end))
    }

    /// What is still under way at a stop has members yet to come, and does not end.
    fn take_batch(
        &mut self,
        list: &mut MomentList,
        setting: &Setting<'a>,
        batch: &Batches<'_>,
        collectives: &OpenCollectives<'_>,
    ) {
        self.latest = None;
        for (event, collective) in collectives.of_track(batch, self.track) {
            self.end_until(list, setting, collectives, event.span.start);
            let turn = collectives.turn(collective, || MomentOrder::of_start(event.start_order()));
            self.start(list, setting, event, collective, turn);
        }
        self.end_until(list, setting, collectives, collectives.horizon(batch));
    }

    #[inline]
    fn own_times(&mut self, list: &mut MomentList, setting: &Setting<'_>, position: Position) -> TimesAt {
        if let Some((_, at)) = self.latest.filter(|&(latest, _)| latest == position) {
            return at;
        }
        let (at, times) = list.more_times(setting);
        self.changes.own_times(position, times);
        self.latest.insert((position, at)).1
    }

    #[inline]
    fn stream(&self, stream: StreamId) -> u32 {
        self.streams.iter().take_while(|&&(other, _)| other < stream).count() as u32
    }

    #[inline]
    fn start(
        &mut self,
        list: &mut MomentList,
        setting: &Setting<'_>,
        event: &MemberEvent,
        collective: OpenId,
        turn: Option<u32>,
    ) {
        let &MemberEvent { span, op, began_at, blocked_at, .. } = event;
        let own = event.op(setting.timeline);
        let (stream, is_boundary) = (self.stream(own.stream), own.kind == OpKind::Boundary);
        let behind = event.queued_behind.filter(|_| !is_boundary).map(|stream| self.stream(stream));
        let ready = match behind.and_then(|stream| Some((stream, self.streams[stream as usize].1?))) {
            _ if span.start < setting.begin => Ready::AsRecorded(span.start, self.own_times(list, setting, began_at)),
            Some((stream, end)) => Ready::Behind(stream, span.start - end),
            None => Ready::At(self.own_times(list, setting, began_at)),
        };
        list.moments.push(Moment { collective, turn, stream, step: MomentStep::Start { ready, is_boundary } });

        let counts_from =
            if setting.timeline.capabilities.ends_at_waits { event.held.start.min(span.end) } else { Nanos::MIN };
        let running =
            RunningEvent { start: event.start_order(), end: span.end, op, collective, stream, counts_from, blocked_at };
        self.running.insert(self.running.partition_point(|other| other.end > span.end), running);
    }

    #[inline]
    fn end_until(
        &mut self,
        list: &mut MomentList,
        setting: &Setting<'a>,
        collectives: &OpenCollectives<'_>,
        now: Nanos,
    ) {
        while let Some(event) = self.running.pop_if(|next| next.end <= now) {
            let RunningEvent { start, end, op, collective, stream, counts_from, blocked_at } = event;
            let turn = collectives.turn(collective, || MomentOrder::of_end(start, end));
            let latest_start = match turn {
                Some(turn) => collectives.turns[turn as usize].latest_start,
                None => collectives.all[collective].latest_start,
            };
            let (span, (transfer, times)) =
                (Span { start: latest_start.max(counts_from), end }, list.more_times(setting));
            self.changes.transfer_times(setting, (self.track, op), span, times);
            let kind = setting.timeline.tracks[self.track].ops[op].kind;
            if kind == OpKind::Boundary {
                self.paused += setting.within_window(span);
            }
            (self.streams[stream as usize].1, self.last_end) = (Some(end), self.last_end.max(end));
            let blocked_at = blocked_at.map(|position| self.own_times(list, setting, position));
            let (early_end, is_communication) = ((end < setting.begin).then_some(end), kind.is_communication());
            let step = MomentStep::End { transfer, blocked_at, early_end, is_communication };
            list.moments.push(Moment { collective, turn, stream, step });
        }
    }
}
