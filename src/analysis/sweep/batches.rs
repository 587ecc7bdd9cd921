//! Reads all tracks' communication events in batches that follow each other in time.

use anyhow::Result;
use rayon::prelude::*;

use super::accounts::Bookkeeper;
use super::cursor::{MAX_TRACK_EVENTS, MemberEvent, TrackCursor};
use super::times::RankTimes;
use crate::ids::{TiVec, TrackId, try_par_map};
use crate::trace::Timeline;
use crate::units::Nanos;

/// So many events, over all tracks, stay in a processor's cache.
const BATCH_EVENTS: usize = 1 << 15;
/// Turning to a track costs as much as several of its events. So it reads this many, as far as memory allows.
const LEAST_TRACK_EVENTS: usize = 64;
const MAX_BATCH_EVENTS: usize = 1 << 18;
const PIECES_PER_CORE: usize = 4;
const MAX_TRACKS_TOGETHER: usize = 256;

/// Each event is in one batch, and none starts before those of an earlier batch.
pub struct Batches<'a> {
    cursors: TiVec<TrackId, TrackCursor<'a>>,
    /// How many events each track reads ahead.
    depth: usize,
    /// The current batch has the events that start by then.
    horizon: Option<Nanos>,
    /// The tracks that have been read to their ends, and still have events to hand out.
    ended: Vec<TrackId>,
}

impl<'a> Batches<'a> {
    /// `keeper` is told of all time.
    pub fn new(timeline: &'a Timeline, keeper: Option<&'a Bookkeeper<'a>>) -> Result<Self> {
        let share_of = |events: usize| events / timeline.tracks.len().max(1);
        let depth = share_of(BATCH_EVENTS).max(share_of(MAX_BATCH_EVENTS).min(LEAST_TRACK_EVENTS));
        Self::of_depth(timeline, keeper, depth.clamp(4, MAX_TRACK_EVENTS))
    }

    pub fn of_depth(timeline: &'a Timeline, keeper: Option<&'a Bookkeeper<'a>>, depth: usize) -> Result<Self> {
        let cursor = |id, _| TrackCursor::new(timeline, id, depth, keeper.map(|keeper| keeper.ledger(id)));
        let cursors = try_par_map(&timeline.tracks, cursor)?;
        Ok(Self { cursors, depth, horizon: None, ended: Vec::new() })
    }

    /// Moves on to the next batch, and says whether there is one. What takes one core can be done `meanwhile`.
    pub fn advance(&mut self, meanwhile: impl FnOnce()) -> Result<bool> {
        if self.horizon == Some(Nanos::MAX) {
            meanwhile();
            return Ok(false);
        }
        let (depth, passed, together, mut read) = (self.depth, self.horizon, self.tracks_together(), Vec::new());
        let read_ahead = |(piece, cursors): (usize, &mut [TrackCursor<'_>])| {
            let (mut horizon, mut ended) = (Nanos::MAX, Vec::new());
            for (track, cursor) in (piece * together..).zip(cursors) {
                cursor.discard(started_by(cursor, passed).len());
                while cursor.settled().len() < depth && cursor.advance()? {}
                match cursor.settled().last() {
                    Some(last) if cursor.has_more() => horizon = horizon.min(last.span.start),
                    Some(_) => ended.push(TrackId::from(track)),
                    None => {}
                }
            }
            anyhow::Ok((horizon, ended))
        };
        rayon::in_place_scope(|scope| {
            let pieces = self.cursors.raw.par_chunks_mut(together).enumerate();
            scope.spawn(|_| read = pieces.map(read_ahead).collect());
            meanwhile();
        });
        // Of several damaged files, the first is named.
        let (horizons, ended): (Vec<Nanos>, Vec<Vec<TrackId>>) = read.into_iter().collect::<Result<_>>()?;
        (self.horizon, self.ended) = (Some(horizons.into_iter().fold(Nanos::MAX, Nanos::min)), ended.concat());
        Ok(true)
    }

    pub fn horizon(&self) -> Nanos {
        self.horizon.unwrap_or(Nanos::MIN)
    }

    /// One track's part of the batch, in order of start.
    #[inline]
    pub fn of(&self, track: TrackId) -> &[MemberEvent] {
        started_by(&self.cursors[track], self.horizon)
    }

    /// So many neighbouring tracks are a piece of work for one core.
    pub fn tracks_together(&self) -> usize {
        (self.cursors.len() / (PIECES_PER_CORE * rayon::current_num_threads())).clamp(1, MAX_TRACKS_TOGETHER)
    }

    /// Those of the batch that end their track's record.
    pub fn last_events(&self) -> impl Iterator<Item = &MemberEvent> {
        self.ended.iter().filter_map(|&track| self.of(track).last()).filter(|event| event.is_last)
    }

    /// How each track spent its time, once the last batch is over.
    pub fn into_times(self) -> TiVec<TrackId, RankTimes> {
        self.cursors.into_iter().map(TrackCursor::into_times).collect()
    }
}

#[inline]
fn started_by<'a>(cursor: &'a TrackCursor<'_>, horizon: Option<Nanos>) -> &'a [MemberEvent] {
    let settled = cursor.settled();
    &settled[..settled.partition_point(|event| Some(event.span.start) <= horizon)]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::example::ExampleJob;

    #[test]
    fn each_event_comes_once_and_in_order_at_any_batch_size() {
        let timeline = ExampleJob::new(3).steps(4, |job, _| job.compute(&[1, 2, 3]).all_reduce(&[0, 1, 2], 1));
        for depth in 1..=5 {
            let (mut seen, mut latest) = (Vec::new(), Nanos::MIN);
            let mut batches = Batches::of_depth(&timeline, None, depth).unwrap();
            while batches.advance(|| ()).unwrap() {
                let batch = Vec::from_iter(timeline.tracks.keys().flat_map(|track| batches.of(track)));
                assert!(batch.iter().all(|event| event.span.start >= latest));
                latest = batch.iter().map(|event| event.span.start).fold(latest, Nanos::max);
                seen.extend(batch.iter().map(|event| (event.span.start.0 / 1_000_000, event.track.0)));
            }
            seen.sort_unstable();
            let starts = [1, 2, 3, 5, 6, 7, 9, 10, 11, 13, 14, 15];
            assert_eq!(seen, Vec::from_iter(starts.into_iter().zip([0, 1, 2].repeat(4))));
            let blocked = batches.into_times().into_iter().map(|times| times.spent[1].blocked);
            assert_eq!(Vec::from_iter(blocked), [3, 2, 1].map(Nanos::millis));
        }
    }
}
