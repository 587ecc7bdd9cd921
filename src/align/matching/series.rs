//! A rank's communication, parted into series that are likely to belong to one group each.
//!
//! A communicator mostly keeps to one stream, and all its members run the same kernel for one collective.

use std::collections::BTreeMap;
use std::ops::Range;

use super::thresholds::{LENGTH_CLASS_BASE, MAX_END_BIAS};
use crate::align::clocks::ClockModel;
use crate::align::matched::{Claimed, EventId};
use crate::ids::{CommunicatorId, NameId, OpId, TiVec, TrackId, ids, ti_vec};
use crate::stats::{median, spread_over};
use crate::trace::{Op, OpMetadata, RecordedTrack};
use crate::units::{Nanos, Span};

ids! {
    /// In a `SeriesTable`.
    pub struct SeriesId;
}

pub type SeriesTable = TiVec<SeriesId, KernelSeries>;

#[derive(Clone, Copy, Debug)]
pub struct CommEvent {
    /// On the clock of the series that it is being compared with.
    pub span: Span,
    pub id: EventId,
    /// The low bits of the kernel's name, which are enough to see that two differ.
    pub kernel: u16,
    pub one_way: bool,
}

impl CommEvent {
    /// Whether the two ran at the same time, as members of a collective must.
    pub fn is_concurrent_with(&self, other: &Self) -> bool {
        self.span.start <= other.span.end + MAX_END_BIAS && other.span.start <= self.span.end + MAX_END_BIAS
    }

    /// For how long both ran. Negative if there was time between them.
    pub fn overlap(&self, other: &Self) -> Nanos {
        self.span.end.min(other.span.end) - self.span.start.max(other.span.start)
    }

    pub fn end_distance(&self, other: &Self) -> Nanos {
        (self.span.end - other.span.end).abs()
    }
}

#[derive(Clone, Debug)]
pub struct KernelSeries {
    pub track: TrackId,
    /// Stands for those of all its events.
    pub op: Op,
    /// In order of start. Never empty.
    pub events: Vec<CommEvent>,
}

impl KernelSeries {
    pub fn len(&self) -> usize {
        self.events.len()
    }

    pub fn communicator(&self) -> Option<CommunicatorId> {
        self.op.metadata.communicator
    }

    pub fn is_point_to_point(&self) -> bool {
        self.op.kind.is_point_to_point()
    }

    /// The same for the series of one kind of group.
    pub fn kind(&self) -> (NameId, u32) {
        (self.op.metadata.kernel, (self.len() as f64).log(LENGTH_CLASS_BASE) as u32)
    }

    pub fn has_claimed_events(&self, claimed: &Claimed) -> bool {
        self.events.iter().any(|event| claimed[self.track][event.id])
    }

    /// Whether the two could hold members of the same collectives.
    pub fn may_pair_with(&self, other: &Self) -> bool {
        self.track != other.track
            && self.op.metadata.kernel == other.op.metadata.kernel
            && self.communicator().zip(other.communicator()).is_none_or(|(a, b)| a == b)
    }

    pub fn end(&self, position: usize) -> Nanos {
        self.events[position].span.end
    }

    /// The position of the event that ends nearest to `time`.
    pub fn nearest(&self, time: Nanos) -> usize {
        let after = self.events.partition_point(|event| event.span.end < time).min(self.len() - 1);
        let before = after.saturating_sub(1);
        if time - self.end(before) < self.end(after) - time { before } else { after }
    }

    /// The positions of the events that ran while `other` was being recorded.
    pub fn during(&self, other: &Self) -> Range<usize> {
        let (from, to) = (other.events[0].span.start - MAX_END_BIAS, other.end(other.len() - 1) + MAX_END_BIAS);
        let first = self.events.partition_point(|event| event.span.end < from);
        first..self.events.partition_point(|event| event.span.start <= to).max(first)
    }

    /// How much later than the event at `position` the nearest of `other` ends. `model` is of the other's clock.
    pub fn distance(&self, position: usize, other: &Self, model: &ClockModel) -> Nanos {
        let end = self.end(position) + model.offset_at(self.end(position));
        other.end(other.nearest(end)) - end
    }

    /// The size of that distance, for up to so many `samples` of the events.
    pub fn distances(&self, other: &Self, model: ClockModel, samples: usize) -> impl Iterator<Item = Nanos> {
        spread_over(self.len(), samples).map(move |at| self.distance(at, other, &model).abs())
    }

    pub fn median_distance(&self, other: &Self, model: ClockModel, samples: usize) -> Nanos {
        median(self.distances(other, model, samples)).unwrap_or(Nanos::MAX)
    }

    /// Moves it from the clock that `model` is of to the reference clock.
    pub fn undo(&mut self, model: &ClockModel) {
        self.events.iter_mut().for_each(|event| event.span = model.undo(event.span));
    }

    pub fn keeping(&self, keep: impl Fn(&CommEvent) -> bool) -> Option<Self> {
        let events: Vec<CommEvent> = self.events.iter().copied().filter(keep).collect();
        (!events.is_empty()).then_some(Self { events, ..*self })
    }
}

/// The communication for which `key` has an answer, in a series for each answer. Its first part is the communicator
/// that the series is taken to be of.
pub fn split<Key: Ord + Copy>(
    track_id: TrackId,
    track: &RecordedTrack,
    key: impl Fn(OpId, &Op) -> Option<(Option<CommunicatorId>, Key)>,
    skip: impl Fn(EventId) -> bool,
) -> impl Iterator<Item = (Key, KernelSeries)> {
    let (mut all, mut by_key) = (TiVec::new(), BTreeMap::new());
    let mut of_op: TiVec<OpId, Option<SeriesId>> = ti_vec![None; track.ops.len()];
    for (id, op) in track.ops.iter_enumerated().filter(|(_, op)| op.kind.is_communication()) {
        let Some(key) = key(id, op) else { continue };
        let mut empty = KernelSeries { track: track_id, op: *op, events: Vec::new() };
        empty.op.metadata.communicator = key.0;
        of_op[id] = Some(*by_key.entry(key).or_insert_with(|| all.push_and_get_key((key.1, empty))));
    }
    for (id, event) in track.events_by_id().iter_enumerated() {
        if let Some(series) = of_op[event.op].filter(|_| !skip(id)) {
            let op = &track.ops[event.op];
            let (kernel, one_way) = (op.metadata.kernel.0 as u16, op.kind.is_one_way());
            all[series].1.events.push(CommEvent { span: event.span, id, kernel, one_way });
        }
    }
    all.into_iter().filter(|(_, series)| !series.events.is_empty())
}

/// A series for each stream and kernel, parted further by the communicator and the peer where all its events record
/// them. Parting by what only some record would tear one series in two. So would parting a known communicator's
/// collectives by stream: Gloo runs each on either of two threads, and not on the same on all members.
pub fn by_stream(track_id: TrackId, track: &RecordedTrack, skip: impl Fn(EventId) -> bool) -> Vec<KernelSeries> {
    let mut all_record = BTreeMap::new();
    for Op { stream, metadata, .. } in track.ops.iter().filter(|op| op.kind.is_communication()) {
        let (communicators, peers) = all_record.entry((*stream, metadata.kernel)).or_insert((true, true));
        *communicators &= metadata.communicator.is_some();
        *peers &= metadata.peer.is_some();
    }
    let key = |_, op: &Op| Some(stream_key(op, all_record[&(op.stream, op.metadata.kernel)]));
    split(track_id, track, key, skip).map(|(_, series)| series).collect()
}

fn stream_key(op: &Op, (by_communicator, by_peer): (bool, bool)) -> (Option<CommunicatorId>, impl Ord + Copy + use<>) {
    let OpMetadata { kernel, communicator, peer, .. } = op.metadata;
    let communicator = communicator.filter(|_| by_communicator);
    (
        communicator,
        (
            (communicator.is_none() || op.kind.is_point_to_point()).then_some(op.stream),
            kernel,
            peer.filter(|_| by_peer),
        ),
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::align::examples::{ends, job};

    #[test]
    fn a_known_communicators_collectives_are_one_series_on_any_number_of_threads() {
        let mut recording = job(1, &[(0, ends(5, |_| 0)), (0, ends(3, |_| 2_000))]);
        let track = &mut recording.tracks[TrackId(0)];
        let lengths = |track: &_| Vec::from_iter(by_stream(TrackId(0), track, |_| false).iter().map(KernelSeries::len));
        assert_eq!(lengths(track), [5, 3]);
        track.ops.iter_mut().for_each(|op| op.metadata.communicator = Some(CommunicatorId(0)));
        assert_eq!(lengths(track), [8]);
    }
}
