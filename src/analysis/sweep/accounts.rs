//! Gives each moment of a rank to one use, and sums those for each rank and, over all ranks, for each step.
//!
//! A track's `Ledger` books all blocked time as transfer. Once a collective is matched, the part before its last
//! member's start is moved to wait.

use std::iter::Sum;
use std::ops::AddAssign;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::analysis::steps;
use crate::ids::{TiVec, TrackId, ti_vec};
use crate::sets::distinct;
use crate::trace::Timeline;
use crate::units::{Nanos, Span};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TimeSpent {
    /// Where none is recorded, the time between calls.
    pub compute: Nanos,
    /// Blocked from the last member's start on, or by communication that was not matched.
    pub transfer: Nanos,
    /// Blocked before the last member's start, in a marked wait, or in a last operation that has no partner.
    pub wait: Nanos,
    pub idle: Nanos,
}

impl TimeSpent {
    pub fn total(&self) -> Nanos {
        self.compute + self.transfer + self.wait + self.idle
    }

    /// Rounded so that the parts add up to the mean of the totals.
    pub fn mean_of(self, count: usize) -> Self {
        let (mut sum, mut given) = (Nanos::ZERO, Nanos::ZERO);
        let [compute, transfer, wait, idle] = [self.compute, self.transfer, self.wait, self.idle].map(|part| {
            sum += part;
            let before = std::mem::replace(&mut given, Nanos(sum.0 / count.max(1) as i64));
            given - before
        });
        Self { compute, transfer, wait, idle }
    }

    #[inline]
    fn part(&mut self, used: Booking) -> &mut Nanos {
        match used {
            Booking::Compute => &mut self.compute,
            Booking::Transfer => &mut self.transfer,
            Booking::Wait => &mut self.wait,
            Booking::Idle => &mut self.idle,
        }
    }

    fn move_to_wait(&mut self, time: Nanos) {
        self.transfer -= time;
        self.wait += time;
    }
}

impl AddAssign for TimeSpent {
    fn add_assign(&mut self, other: Self) {
        self.compute += other.compute;
        self.transfer += other.transfer;
        self.wait += other.wait;
        self.idle += other.idle;
    }
}

impl Sum for TimeSpent {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        let mut sum = Self::default();
        all.for_each(|one| sum += one);
        sum
    }
}

#[derive(Clone, Copy)]
pub enum Booking {
    Compute,
    Transfer,
    Wait,
    Idle,
}

#[derive(Default)]
pub struct TimeAccounts {
    /// Within the window.
    pub ranks: TiVec<TrackId, TimeSpent>,
    /// The sum over so many ranks, whatever the window.
    steps: Vec<(TimeSpent, usize)>,
    /// Those of `steps`, ascending. `None` where they count from 0.
    numbers: Option<Vec<u64>>,
}

impl TimeAccounts {
    /// The mean over the ranks that have that step.
    pub fn of_step(&self, number: u64) -> TimeSpent {
        let sums = self.place(number).and_then(|place| self.steps.get(place));
        sums.map_or_else(TimeSpent::default, |&(sum, ranks)| sum.mean_of(ranks))
    }

    #[inline]
    fn place(&self, number: u64) -> Option<usize> {
        let Some(numbers) = &self.numbers else { return Some(number as usize) };
        let if_none_is_skipped = number.wrapping_sub(*numbers.first()?) as usize;
        Some(if_none_is_skipped)
            .filter(|&at| numbers.get(at) == Some(&number))
            .or_else(|| numbers.binary_search(&number).ok())
    }

    fn step_mut(&mut self, number: Option<u64>) -> Option<&mut (TimeSpent, usize)> {
        let place = self.place(number?)?;
        if place >= self.steps.len() {
            self.steps.resize(place + 1, Default::default());
        }
        Some(&mut self.steps[place])
    }
}

/// The accounts while a sweep fills them.
pub struct Bookkeeper<'a> {
    timeline: &'a Timeline,
    window: Span,
    /// As `steps::borders` gives them.
    borders: TiVec<TrackId, Vec<Nanos>>,
    /// Where events are lost, and so nothing is known.
    gaps: TiVec<TrackId, Vec<Span>>,
    /// Apart from the rest, which other cores read for every event.
    accounts: Box<Mutex<TimeAccounts>>,
}

impl<'a> Bookkeeper<'a> {
    pub fn new(timeline: &'a Timeline, window: Span) -> Self {
        let tracks = &timeline.tracks;
        let numbers = (!timeline.capabilities.boundary_events)
            .then(|| distinct(tracks.iter().flat_map(|track| &track.steps).map(|step| step.number)));
        let ranks = ti_vec![TimeSpent::default(); tracks.len()];
        let gaps = tracks.iter().map(|track| track.gaps.iter().map(|&gap| timeline.aligned(track, gap)).collect());
        Self {
            timeline,
            window,
            borders: tracks.iter().map(|track| steps::borders(timeline, track)).collect(),
            gaps: gaps.collect(),
            accounts: Box::new(Mutex::new(TimeAccounts { ranks, steps: Vec::new(), numbers })),
        }
    }

    pub fn ledger(&self, track: TrackId) -> Ledger<'_> {
        let between = if self.timeline.capabilities.records_compute() { Booking::Idle } else { Booking::Compute };
        let (rank, step) = Default::default();
        Ledger { keeper: self, track, between, now: None, borders_before: 0, rank, step, ended: Vec::new() }
    }

    /// Each of a collective's `members` has its track, the borders before its start, and what was booked for it.
    pub fn add_waits(&self, members: impl Iterator<Item = (TrackId, u32, Span)>, last_start: Nanos) {
        let mut accounts = None;
        for (track, mut passed, held) in members {
            let (mut from, until) = (held.start, held.end.min(last_start));
            if from >= until {
                continue;
            }
            let accounts = accounts.get_or_insert_with(|| self.lock());
            accounts.ranks[track].move_to_wait(self.counted(track, Span { start: from, end: until }));
            while from < until {
                let border = self.borders[track].get(passed as usize);
                let to = border.map_or(until, |&border| border.clamp(from, until));
                if let Some((step, _)) = accounts.step_mut(steps::number(self.timeline, track, passed)) {
                    step.move_to_wait(to - from);
                }
                (from, passed) = (to, passed + 1);
            }
        }
    }

    pub fn finish(self) -> TimeAccounts {
        self.accounts.into_inner().unwrap_or_else(PoisonError::into_inner)
    }

    fn lock(&self) -> MutexGuard<'_, TimeAccounts> {
        self.accounts.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// How much of `span` lies in the window, and in none of the track's gaps.
    #[inline]
    fn counted(&self, track: TrackId, span: Span) -> Nanos {
        let (start, end) = (span.start.max(self.window.start), span.end.min(self.window.end));
        let lost = self.gaps[track].iter().map(|gap| end.min(gap.end).since(start.max(gap.start)));
        end.since(start).since(lost.sum())
    }
}

/// One track's time, from its first event or step to its last. It is told of that in order.
pub struct Ledger<'a> {
    keeper: &'a Bookkeeper<'a>,
    track: TrackId,
    /// What the time between events is.
    between: Booking,
    /// All before this is booked.
    now: Option<Nanos>,
    borders_before: u32,
    /// These three are not in the accounts yet.
    rank: TimeSpent,
    step: TimeSpent,
    ended: Vec<(u32, TimeSpent)>,
}

impl Ledger<'_> {
    /// Returns the part of `span` that was not booked already.
    #[inline]
    pub fn book(&mut self, span: Span, used: Booking) -> Span {
        let start = self.book_until(span.start, self.between);
        Span { start, end: self.book_until(span.end, used) }
    }

    /// Between two iterations of a proxy.
    pub fn pause(&mut self, span: Span) {
        self.now = Some(self.book_until(span.start, self.between).max(span.end));
        self.end_step();
    }

    /// Hands the steps that have ended to the accounts, so that no track keeps them all.
    pub fn flush_ended(&mut self) {
        if !self.ended.is_empty() {
            self.flush();
        }
    }

    fn flush(&mut self) {
        let mut accounts = self.keeper.lock();
        accounts.ranks[self.track] += std::mem::take(&mut self.rank);
        for (borders_before, spent) in self.ended.drain(..) {
            let number = steps::number(self.keeper.timeline, self.track, borders_before);
            if let Some((sum, ranks)) = accounts.step_mut(number) {
                *sum += spent;
                *ranks += 1;
            }
        }
    }

    pub fn finish(&mut self) {
        if let Some(&last) = self.keeper.borders[self.track].last() {
            self.book_until(last, self.between);
        }
        if self.now.is_some() {
            self.end_step();
        }
        self.flush();
    }

    #[inline]
    fn book_until(&mut self, until: Nanos, used: Booking) -> Nanos {
        let keeper = self.keeper;
        let borders = &keeper.borders[self.track];
        let mut from = *self.now.get_or_insert_with(|| borders.first().map_or(until, |&first| first.min(until)));
        if until <= from {
            return from;
        }
        *self.rank.part(used) += keeper.counted(self.track, Span { start: from, end: until });
        while let Some(&border) = borders.get(self.borders_before as usize).filter(|&&border| border < until) {
            *self.step.part(used) += border.since(from);
            from = from.max(border);
            self.end_step();
        }
        *self.step.part(used) += until - from;
        *self.now.insert(until)
    }

    fn end_step(&mut self) {
        self.ended.push((self.borders_before, std::mem::take(&mut self.step)));
        self.borders_before += 1;
    }
}

#[cfg(test)]
mod tests {
    use crate::analysis::example::ExampleJob;
    use crate::analysis::sweep::each_collective;
    use crate::units::Span;

    #[test]
    fn a_step_has_one_sum_however_many_ranks_mark_it() {
        let timeline = ExampleJob::new(4).steps(3, |job, _| job.compute(&[1; 4]).all_reduce(&[0, 1, 2, 3], 1));
        let accounts = each_collective(&timeline, Span::ALWAYS, |_| ()).unwrap().accounts;
        assert_eq!(Vec::from_iter(accounts.steps.iter().map(|&(_, ranks)| ranks)), [4, 4, 4]);
    }
}
