//! Gives each start and end its time in every scenario. A rank goes on until it needs another's start, and that one wakes it.

use std::ops::Range;

use super::changes::Setting;
use super::collectives::{OpenCollectives, OpenId};
use super::moments::{BatchMoments, Moment, MomentStep, Ready, TimesAt};
use crate::ids::{TiVec, TrackId};
use crate::units::Nanos;

/// How far a rank has got in the batch.
struct WalkingRank {
    next: usize,
    is_held: bool,
    /// The next that the same collective holds.
    held_beside: Option<TrackId>,
    /// Its part of `RerunWalk::rank_times`.
    times: Range<usize>,
}

#[derive(Clone, Copy, Default)]
struct CollectiveProgress {
    started: u32,
    ended: u32,
    first_held: Option<TrackId>,
}

#[derive(Clone, Copy, Default)]
struct Arrivals {
    latest: Nanos,
    /// How long those who have started have waited so far, in all.
    wait: Nanos,
}

#[derive(Clone, Copy)]
pub struct ScenarioTotals {
    pub last_end: Nanos,
    pub wait: Nanos,
}

pub struct RerunWalk {
    ends_at_waits: bool,
    ranks: TiVec<TrackId, WalkingRank>,
    /// For each rank and scenario, the time in the rerun less the rank's own time, which moves on whenever the rank is
    /// blocked. Then likewise for each of its streams, when its latest operation ends.
    rank_times: Vec<Nanos>,
    collectives: TiVec<OpenId, CollectiveProgress>,
    /// For each collective, those of each scenario.
    arrivals: Vec<Arrivals>,
    is_turn_taken: Vec<bool>,
    woken: Vec<TrackId>,
    pub totals: Vec<ScenarioTotals>,
}

impl RerunWalk {
    /// Each rank has its count of streams, and its first offset in each scenario.
    pub fn new(setting: &Setting<'_>, ranks: impl Iterator<Item = (usize, Vec<Nanos>)>) -> Self {
        let mut rank_times = Vec::new();
        let progress = |(streams, offsets): (usize, Vec<Nanos>)| {
            let times = rank_times.len()..rank_times.len() + (streams + 1) * setting.scenarios;
            rank_times.extend(offsets);
            rank_times.resize(times.end, Nanos::MIN);
            WalkingRank { next: 0, is_held: false, held_beside: None, times }
        };
        let (collectives, arrivals, is_turn_taken, woken) = Default::default();
        let (ranks, ends_at_waits) = (ranks.map(progress).collect(), setting.timeline.capabilities.ends_at_waits);
        let totals = vec![ScenarioTotals { last_end: setting.begin, wait: Nanos::ZERO }; setting.scenarios];
        Self { ends_at_waits, ranks, rank_times, collectives, arrivals, is_turn_taken, woken, totals }
    }

    /// Takes all moments of a batch. Each depends only on earlier ones of the record, so no rank stays held.
    pub fn run(&mut self, batch: &BatchMoments, open: &mut OpenCollectives<'_>) {
        self.collectives.resize(open.all.len(), CollectiveProgress::default());
        self.arrivals.resize(open.all.len() * self.totals.len(), Arrivals::default());
        self.is_turn_taken = vec![false; open.turns.len()];
        for track in batch.tracks() {
            self.woken.extend((!self.ranks[track].is_held).then_some(track));
            while let Some(track) = self.woken.pop() {
                self.advance(track, batch, open);
            }
        }
        debug_assert!(batch.tracks().all(|track| self.ranks[track].next == batch.of(track).0.len()));
        self.ranks.iter_mut().for_each(|rank| rank.next = 0);
    }

    #[inline]
    fn advance(&mut self, track: TrackId, batch: &BatchMoments, open: &mut OpenCollectives<'_>) {
        let (moments, times) = batch.of(track);
        while let Some(moment) = moments.get(self.ranks[track].next) {
            let id = moment.collective;
            let is_of_it = |turn: &usize| open.turns.get(*turn).is_some_and(|turn| turn.collective == id);
            let (rank, progress) = (&mut self.ranks[track], &mut self.collectives[id]);
            let turn = moment.turn.map(|turn| turn as usize);
            rank.is_held = match turn {
                Some(turn) => turn.checked_sub(1).filter(is_of_it).is_some_and(|before| !self.is_turn_taken[before]),
                None => matches!(moment.step, MomentStep::End { .. }) && progress.started < open.all[id].started,
            };
            if rank.is_held {
                rank.held_beside = if turn.is_none() { progress.first_held.replace(track) } else { None };
                return;
            }
            rank.next += 1;
            let is_over = self.take(track, moment, times, open.all[id].size);
            if let Some(turn) = turn {
                self.is_turn_taken[turn] = true;
                if let Some(next) = Some(turn + 1).filter(is_of_it) {
                    let other = open.turns[next].order.track;
                    let needs_it = || batch.of(other).0[self.ranks[other].next].turn == Some(next as u32);
                    if self.ranks[other].is_held && needs_it() {
                        self.wake(other);
                    }
                }
            } else if self.collectives[id].started == open.all[id].started {
                let mut held = self.collectives[id].first_held.take();
                while let Some(other) = held {
                    held = self.ranks[other].held_beside;
                    self.wake(other);
                }
            }
            if is_over {
                self.collectives[id] = CollectiveProgress::default();
                open.free.push(id);
            }
        }
    }

    fn wake(&mut self, track: TrackId) {
        self.ranks[track].is_held = false;
        self.woken.push(track);
    }

    /// Says whether all `size` members of its collective have now ended.
    #[inline]
    fn take(&mut self, track: TrackId, moment: &Moment, times: &[Nanos], size: u32) -> bool {
        let (count, progress) = (self.totals.len(), &mut self.collectives[moment.collective]);
        let arrivals = &mut self.arrivals[usize::from(moment.collective) * count..][..count];
        let (offsets, stream_ends) = self.rank_times[self.ranks[track].times.clone()].split_at_mut(count);
        let (stream, times_at) = (moment.stream as usize * count, |at: TimesAt| &times[at as usize..][..count]);
        match moment.step {
            MomentStep::Start { ref ready, is_boundary } => {
                let waiting = i64::from(progress.started - progress.ended);
                for (scenario, Arrivals { latest, wait }) in arrivals.iter_mut().enumerate() {
                    let when_free = |ready: Nanos| match is_boundary {
                        true => stream_ends[scenario..].iter().step_by(count).copied().fold(ready, Nanos::max),
                        false => stream_ends[stream + scenario].max(ready),
                    };
                    let time = match *ready {
                        Ready::AsRecorded(time, own) => {
                            offsets[scenario] = time - times_at(own)[scenario];
                            time
                        }
                        Ready::Behind(other, gap) => when_free(stream_ends[other as usize * count + scenario] + gap),
                        Ready::At(own) => when_free(times_at(own)[scenario] + offsets[scenario]),
                    };
                    if progress.started == 0 {
                        (*latest, *wait) = (time, Nanos::ZERO);
                    }
                    *wait += latest.since(time) + Nanos(time.since(*latest).0.saturating_mul(waiting));
                    *latest = time.max(*latest);
                }
                progress.started += 1;
            }
            MomentStep::End { transfer, blocked_at, early_end, is_communication } => {
                progress.ended += 1;
                let counts_wait = is_communication && progress.ended == size;
                let (transfers, own, ends) =
                    (times_at(transfer), blocked_at.map(times_at), &mut stream_ends[stream..][..count]);
                for (scenario, (&Arrivals { latest, wait }, totals)) in
                    arrivals.iter().zip(&mut self.totals).enumerate()
                {
                    let reached = own.map(|own| own[scenario] + offsets[scenario]);
                    let waits_from = reached.filter(|_| self.ends_at_waits).unwrap_or(latest);
                    let time = latest.max(waits_from) + transfers[scenario];
                    if let Some((own, reached)) = own.zip(reached) {
                        offsets[scenario] = early_end.unwrap_or(reached.max(time)) - own[scenario];
                    }
                    (ends[scenario], totals.last_end) = (time, totals.last_end.max(time));
                    totals.wait += if counts_wait { wait } else { Nanos::ZERO };
                }
            }
        }
        progress.ended == size
    }
}
