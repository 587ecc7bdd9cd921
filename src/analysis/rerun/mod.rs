//! Works out how a job would have run under any `WhatIf`s.
//!
//! Own work takes its recorded time, or its changed time. A collective ends as long after its last member's start as
//! it did in the record. Members that had not started when one ended, as with a buffered send, are not waited for.
//!
//! Of a window, only the work and transfers within it are changed. The rerun goes on beyond it, since time that one rank
//! saves may reach the others later, and all that is saved is taken off the window's length.

mod changes;
mod collectives;
mod moments;
mod walk;
mod window;

use anyhow::Result;
use rayon::prelude::*;

use self::changes::{RankChanges, Setting};
use self::collectives::OpenCollectives;
use self::moments::{BatchMoments, RankMoments};
use self::walk::{RerunWalk, ScenarioTotals};
use self::window::{PricedWindow, WindowWork};
use super::steps;
use super::sweep::{Batches, Position};
use super::what_if::{Cost, WhatIf};
use crate::ids::{TiVec, TrackId, try_par_map};
use crate::trace::Timeline;
use crate::units::{Nanos, Span};

/// A job's time, and all its waiting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct JobTime {
    length: Nanos,
    wait: Nanos,
}

impl JobTime {
    pub fn beyond(self, mended: Self) -> Cost {
        Cost { slowdown: (self.length.as_f64() / mended.length.as_f64()).max(1.0), wait: self.wait.since(mended.wait) }
    }
}

/// The job's time under each set of changes, all in one sweep.
/// `None` if the ranks' records share too little time.
pub fn job_times(timeline: &Timeline, window: Span, scenarios: &[Vec<&WhatIf>]) -> Result<Option<Vec<JobTime>>> {
    job_times_in(Batches::new(timeline, None)?, timeline, window, scenarios)
}

fn job_times_in(
    mut batches: Batches<'_>,
    timeline: &Timeline,
    window: Span,
    scenarios: &[Vec<&WhatIf>],
) -> Result<Option<Vec<JobTime>>> {
    let begins = try_par_map(&timeline.tracks, |_, track| steps::beginning(timeline, track))?;
    let begin = begins.iter().flatten().copied().max().unwrap_or_default();
    let PricedWindow { span: window, of_tracks } = PricedWindow::of(timeline, window)?;
    let unchanged = (window != Span::ALWAYS).then_some(&[][..]);
    let scenarios = Vec::from_iter(scenarios.iter().map(Vec::as_slice).chain(unchanged));
    let setting = Setting::new(timeline, window, begin, &scenarios);

    let changes = RankChanges::of_all(begins.len(), &scenarios).raw.into_par_iter().enumerate();
    let ranks = changes.map(|(track, changes)| {
        let track = TrackId::from(track);
        first_state(&setting, track, changes, begins[track].unwrap_or(begin), of_tracks[track])
    });
    let (mut ranks, offsets): (TiVec<TrackId, _>, Vec<_>) =
        ranks.collect::<Vec<_>>().into_iter().collect::<Result<_>>()?;
    let mut walk = RerunWalk::new(&setting, ranks.iter().map(RankMoments::stream_count).zip(offsets));
    let (mut open, mut moments) = (OpenCollectives::new(timeline), BatchMoments::default());
    while batches.advance(|| walk.run(&moments, &mut open))? && open.stop.is_none() {
        open.add(&batches, |track| ranks[track].running());
        moments.fill(&mut ranks.raw, &setting, &batches, &open);
    }

    let last_end = ranks.iter().map(|rank| rank.last_end).fold(begin, Nanos::max);
    let within = last_end.min(window.end).since(begin.max(window.start));
    let paused = ranks.first().map_or(Nanos::ZERO, |first| first.paused);
    let outside = |whole: ScenarioTotals| whole.last_end - begin - (within - paused);
    let outside = walk.totals.pop_if(|_| unchanged.is_some()).map_or(Nanos::ZERO, outside);
    let time = |totals: &ScenarioTotals| JobTime { length: totals.last_end - begin - outside, wait: totals.wait };
    let times = Vec::from_iter(walk.totals.iter().map(time));
    Ok(times.iter().all(|time| time.length > Nanos::ZERO).then_some(times))
}

/// Of a track whose record starts at `begin`, with its offset in each scenario then.
fn first_state<'a>(
    setting: &Setting<'a>,
    track: TrackId,
    mut changes: RankChanges<'a>,
    begin: Nanos,
    window: Span,
) -> Result<(RankMoments<'a>, Vec<Nanos>)> {
    changes.changed = WindowWork::of(setting.timeline, track, begin, window)?;
    let mut own = vec![Nanos::ZERO; setting.scenarios];
    changes.own_times(Position::first(begin), &mut own);
    Ok((RankMoments::new(setting, track, changes), own.into_iter().map(|own| begin - own).collect()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::example::ExampleJob;
    use crate::analysis::what_if::{Delay, TransferChange, TransferKind, WorkChange};

    /// The time and the waiting, in ms, of two steps of 10 ms and a transfer of 2. Rank 1 begins by losing 5.
    fn millis_with(what_if: impl Fn(&Timeline) -> WhatIf) -> [i64; 2] {
        let timeline =
            ExampleJob::new(2).steps(2, |job, step| job.compute(&[10, [15, 10][step]]).all_reduce(&[0, 1], 2));
        let time = job_times(&timeline, Span::ALWAYS, &[vec![&what_if(&timeline)]]).unwrap().unwrap()[0];
        [time.length, time.wait].map(|time| time.0 / 1_000_000)
    }

    fn on_rank(track: u32, factor: f64, delays: Vec<Delay>) -> WhatIf {
        WhatIf { work: vec![(TrackId(track), WorkChange::faster(factor, delays))], ..WhatIf::default() }
    }

    #[test]
    fn a_what_if_that_changes_nothing_gives_the_record() {
        assert_eq!(millis_with(|_| WhatIf::default()), [29, 5]);
        assert_eq!(millis_with(|_| on_rank(1, 1.0, Vec::new())), [29, 5]);
    }

    #[test]
    fn removing_a_delay_saves_exactly_that() {
        let delay = Delay { within: Span { start: Nanos::ZERO, end: Nanos::millis(15) }, lost: Nanos::millis(5) };
        assert_eq!(millis_with(|_| on_rank(1, 1.0, vec![delay])), [24, 0]);
    }

    #[test]
    fn a_window_saves_what_lies_within_it_wherever_it_cuts_a_step() {
        // Steps of 22 ms, in which rank 1 computes for 20 and need take only 10.
        let timeline = ExampleJob::new(2).steps(3, |job, _| job.compute(&[10, 20]).all_reduce(&[0, 1], 2));
        let mended = on_rank(1, 2.0, Vec::new());
        for (start, end, saved) in [(22, 44, 10), (19, 42, 10), (26, 34, 4), (38, 48, 4)] {
            let window = Span { start: Nanos::millis(start), end: Nanos::millis(end) };
            let times = job_times(&timeline, window, &[Vec::new(), vec![&mended]]).unwrap().unwrap();
            // The last millisecond of the step before is halved too.
            let saved = Nanos::millis(saved) + if start == 19 { Nanos::micros(500) } else { Nanos::ZERO };
            assert_eq!([times[0].length, times[1].length], [window.length(), window.length() - saved], "{start}");
        }
    }

    #[test]
    fn the_size_of_a_batch_changes_nothing() {
        let timeline = ExampleJob::new(4).steps(6, |job, step| {
            let work = [3, 7, 4, 2 + 3 * step as i64];
            job.compute(&work)
                .all_reduce(&[0, 1], 1)
                .all_reduce(&[2, 3], 2)
                .compute(&[2, 1, 1, 1])
                .all_reduce(&[0, 1, 2, 3], 1)
        });
        let (one, other) = (on_rank(1, 2.0, Vec::new()), on_rank(3, 3.0, Vec::new()));
        let scenarios = [Vec::new(), vec![&one], vec![&one, &other]];
        let whole = job_times(&timeline, Span::ALWAYS, &scenarios).unwrap().unwrap();
        assert!(whole.is_sorted_by(|a, b| a.length > b.length), "{whole:?}");
        for depth in 1..=7 {
            let batches = Batches::of_depth(&timeline, None, depth).unwrap();
            assert_eq!(job_times_in(batches, &timeline, Span::ALWAYS, &scenarios).unwrap().unwrap(), whole, "{depth}");
        }
    }

    #[test]
    fn a_rank_that_nobody_waits_for_gains_nothing_by_being_faster() {
        assert_eq!(millis_with(|_| on_rank(0, 2.0, Vec::new())), [29, 15]);
    }

    #[test]
    fn faster_transfers_save_their_own_time_and_no_waiting() {
        let halved = |job: &Timeline| TransferKind::all(job).map(|kind| (kind, TransferChange::Faster(2.0))).collect();
        assert_eq!(millis_with(|job| WhatIf { transfers: halved(job), ..WhatIf::default() }), [27, 5]);
    }
}
