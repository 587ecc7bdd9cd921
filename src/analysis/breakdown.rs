//! Where the time went, for each rank and each step, and which steps were slow.

use super::steps::Step;
use super::sweep::{TimeAccounts, TimeSpent};
use super::thresholds::{
    MAX_SLOWDOWN_EXCEPTIONS, MIN_SLOW_STEP_DEVIATIONS, MIN_SLOW_STEP_FACTOR, MIN_SLOWDOWN_FACTOR,
    MIN_STEPS_AROUND_SLOWDOWN,
};
use crate::ids::{TiVec, TrackId};
use crate::stats::{mean, median, quantile_of};

pub struct Breakdown {
    /// Within the window.
    pub ranks: TiVec<TrackId, TimeSpent>,
    /// The mean rank's, for each of `Findings::steps`. A step that the window cuts is whole here.
    pub steps: Vec<TimeSpent>,
    /// Their numbers, ascending.
    pub slow_steps: Vec<u64>,
    /// Where steps became slower, and stayed so.
    pub slow_from_step: Option<u64>,
}

impl Breakdown {
    pub(super) fn new(accounts: &TimeAccounts, steps: &[Step]) -> Self {
        let whole = || steps.iter().filter(|step| step.is_whole);
        let durations = Vec::from_iter(whole().map(|step| step.duration.as_f64()));
        let onset = slowdown(&durations);
        let limit = slow_above(&durations[..onset.map_or(durations.len(), |(place, _)| place)]).unwrap_or(f64::MAX);
        let is_slow = |place: usize| {
            durations[place] > limit || onset.is_some_and(|(from, least)| place >= from && durations[place] >= least)
        };
        Self {
            ranks: accounts.ranks.clone(),
            steps: steps.iter().map(|step| accounts.of_step(step.number)).collect(),
            slow_steps: whole().enumerate().filter(|&(place, _)| is_slow(place)).map(|(_, step)| step.number).collect(),
            slow_from_step: onset.and_then(|(place, _)| whole().nth(place)).map(|step| step.number),
        }
    }

    /// The mean rank's.
    pub fn mean(&self) -> TimeSpent {
        self.ranks.iter().copied().sum::<TimeSpent>().mean_of(self.ranks.len())
    }

    pub fn is_slow(&self, step: u64) -> bool {
        self.slow_steps.binary_search(&step).is_ok()
    }
}

fn slow_above(durations: &[f64]) -> Option<f64> {
    let usual = median(durations.iter().copied())?;
    let deviation = median(durations.iter().map(|duration| (duration - usual).abs()))?;
    Some((usual * MIN_SLOW_STEP_FACTOR).max(usual + deviation * MIN_SLOW_STEP_DEVIATIONS))
}

/// The place from which steps are slower, and the least that such a step takes.
fn slowdown(durations: &[f64]) -> Option<(usize, f64)> {
    let count = durations.len();
    let last = count.checked_sub(MIN_STEPS_AROUND_SLOWDOWN).filter(|&last| last >= MIN_STEPS_AROUND_SLOWDOWN)?;
    // The median of three keeps an edge where it is, and takes a lone stall out.
    let smooth = |place: usize| {
        let from = place.saturating_sub(1).min(count - 3);
        let (a, b, c) = (durations[from], durations[from + 1], durations[from + 2]);
        a.min(b).max(a.max(b).min(c))
    };
    let mean = mean((0..count).map(smooth));
    let mut shortfall = 0.0;
    let contrasts = (1..count).map(|place| {
        shortfall += mean - smooth(place - 1);
        (place, shortfall / (place as f64 * (count - place) as f64).sqrt())
    });
    let (place, _) = contrasts.max_by(|a, b| a.1.total_cmp(&b.1))?;
    let (before, after) = durations.split_at(place);
    let least = quantile_of(before.iter().copied(), 1.0 - MAX_SLOWDOWN_EXCEPTIONS)? * MIN_SLOWDOWN_FACTOR;
    let stays = quantile_of(after.iter().copied(), MAX_SLOWDOWN_EXCEPTIONS)? > least;
    (stays && (MIN_STEPS_AROUND_SLOWDOWN..=last).contains(&place)).then_some((place, least))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::example::{ExampleJob, op};
    use crate::analysis::steps::Steps;
    use crate::analysis::{Findings, Options, analyze};
    use crate::trace::Timeline;
    use crate::units::{MIB, Nanos, OpKind, Span};

    fn millis(parts: [i64; 4]) -> TimeSpent {
        let [compute, transfer, wait, idle] = parts.map(Nanos::millis);
        TimeSpent { compute, transfer, wait, idle }
    }

    fn between(start: i64, end: i64) -> Span {
        Span { start: Nanos::millis(start), end: Nanos::millis(end) }
    }

    fn found(timeline: &Timeline, window: Span) -> Findings {
        analyze(timeline, Options::listing_none(window)).unwrap()
    }

    #[test]
    fn time_is_split_for_ranks_and_steps_and_cut_at_the_window() {
        let timeline = ExampleJob::new(2).steps(3, |job, _| job.compute(&[4, 8]).all_reduce(&[0, 1], 2));
        let Findings { breakdown, bandwidth, .. } = found(&timeline, Span::ALWAYS);
        assert_eq!(breakdown.ranks.raw, [[12, 6, 12, 0], [24, 6, 0, 0]].map(millis));
        assert_eq!((breakdown.mean(), breakdown.steps), (millis([18, 6, 6, 0]), vec![millis([6, 2, 2, 0]); 3]));
        let rows = Vec::from_iter(bandwidth.iter().map(|row| (row.op, row.bytes, row.count, row.busbw_gb_s)));
        assert_eq!(rows, [(OpKind::AllReduce, MIB, 3, MIB as f64 / 2e6)]);

        let cut = found(&timeline, between(5, 16)).breakdown;
        assert_eq!(cut.ranks.raw, [[4, 2, 5, 0], [9, 2, 0, 0]].map(millis));
        assert_eq!(cut.steps, [millis([6, 2, 2, 0]); 2]);
    }

    #[test]
    fn hidden_transfer_and_the_pause_between_iterations_are_left_out() {
        let mut job = ExampleJob::new(2);
        for (rank, from) in [0, 1].into_iter().flat_map(|rank| [(rank, 0), (rank, 100)]) {
            if from > 0 {
                job.add(rank, op(OpKind::Boundary), between(12, from));
            }
            job.add(rank, op(OpKind::Compute), between(from, from + 5));
            job.add(rank, op(OpKind::AllGather), between(from + 1, from + 7));
            job.add(rank, op(OpKind::Compute), between(from + 10, from + 12));
        }
        let mut timeline = job.finish();
        timeline.capabilities.boundary_events = true;
        let breakdown = found(&timeline, Span::ALWAYS).breakdown;
        // Neither all-gather has a partner, so the last counts as waiting.
        assert_eq!(breakdown.ranks.raw, [millis([14, 2, 2, 6]); 2]);
        assert_eq!(breakdown.steps, [[7, 2, 0, 3], [7, 0, 2, 3]].map(millis));
    }

    #[test]
    fn a_record_that_ends_without_a_partner_ends_waiting() {
        let mut job = ExampleJob::new(2).compute(&[4, 4]).all_reduce(&[0, 1], 1);
        job.add(0, op(OpKind::AllReduce), between(5, 605));
        assert_eq!(found(&job.finish(), Span::ALWAYS).breakdown.ranks.raw, [[4, 1, 600, 0], [4, 1, 0, 0]].map(millis));
    }

    #[test]
    fn a_stall_is_a_slow_step_and_a_lasting_change_a_slowdown() {
        let slow = |times: [i64; 10]| {
            let job = ExampleJob::new(2).steps(10, |job, step| job.compute(&[times[step]; 2]).all_reduce(&[0, 1], 1));
            let breakdown = Breakdown::new(&TimeAccounts::default(), &Steps::of(&job).unwrap().all);
            (breakdown.slow_steps, breakdown.slow_from_step)
        };
        assert_eq!(slow([99, 98, 100, 99, 101, 99, 98, 100, 102, 99]), (vec![], None));
        assert_eq!(slow([99, 99, 99, 99, 99, 99, 300, 99, 99, 99]), (vec![6], None));
        assert_eq!(slow([900, 99, 99, 99, 107, 107, 107, 107, 107, 107]), (vec![0, 4, 5, 6, 7, 8, 9], Some(4)));
        assert_eq!(slow([99, 99, 99, 99, 99, 99, 99, 99, 150, 150]), (vec![8, 9], None));
    }
}
