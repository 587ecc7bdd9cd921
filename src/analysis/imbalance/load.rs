//! Ranks of one stage that get unequal work. It is mended by giving each rank the mean of every kernel, step by step.

use anyhow::Result;
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::periods::{self, PeriodId};
use super::thresholds::*;
use super::traffic;
use super::work::JobWork;
use crate::analysis::finding::{Cause, Explanation, Finding, Verdict};
use crate::analysis::kernel_totals::{self, KernelTotals, WorkKey, time_by_size, time_of};
use crate::analysis::thresholds::{MAX_JITTER_LOSS, MIN_LOSS};
use crate::analysis::what_if::{Delay, WhatIf, WorkChange};
use crate::ids::{TiVec, TrackId, par_map, ti_vec};
use crate::stats::{quantile, weighted_quantile};
use crate::text::{percent, short_kernel_name};
use crate::trace::StepSource;
use crate::units::Nanos;

/// What some ranks would each compute, if they shared their work evenly.
pub struct EvenShares<'a> {
    work: &'a JobWork<'a>,
    pub members: &'a [TrackId],
    by_period: TiVec<PeriodId, KernelTotals>,
}

impl<'a> EvenShares<'a> {
    pub fn of(work: &'a JobWork<'a>, members: &'a [TrackId]) -> Self {
        let mean = |period: PeriodId| {
            let sum = kernel_totals::sum(members.iter().map(|&track| &work.kernels.totals(track)[period]));
            sum.into_iter().map(|(key, launches)| (key, launches.scaled(1.0 / members.len() as f64))).collect()
        };
        Self { work, members, by_period: par_map(&work.periods, |period, _| mean(period)) }
    }

    /// Those of a healthy member instead, for ranks that have the same work and differ in pace.
    fn at_healthy_pace(mut self) -> Self {
        for period in self.work.periods.keys() {
            let factor = self.paces(period)[0];
            self.by_period[period].values_mut().for_each(|launches| launches.time *= factor);
        }
        self
    }

    /// The time of a healthy member, and of the slowest, over the mean.
    fn paces(&self, period: PeriodId) -> [f64; 2] {
        let mean = time_of(&self.by_period[period]).max(1.0);
        let mut paces =
            Vec::from_iter(self.members.iter().map(|&track| time_of(&self.comparable(track, period)) / mean));
        [HEALTHY_RANK_QUANTILE, 1.0].map(|q| quantile(&mut paces, q).unwrap_or(1.0))
    }

    fn has_slow_members(&self) -> bool {
        let is_slow = |[healthy, slowest]: [f64; 2]| slowest > healthy * (1.0 + MIN_SLOW_DEVICE_SHARE);
        let slow = self.work.periods.keys().filter(|&period| is_slow(self.paces(period))).count();
        slow as f64 >= MIN_SLOW_STEP_SHARE * self.work.periods.len() as f64
    }

    /// Where the ranks did not mark their steps, a border may part them by a few launches, so launches are compared.
    fn comparable(&self, track: TrackId, period: PeriodId) -> KernelTotals {
        let mut own = self.work.kernels.totals(track)[period].clone();
        if self.work.timeline.step_source != StepSource::EveryRank || self.work.periods[period].step.is_none() {
            own.iter_mut().for_each(|(key, own)| *own = own.scaled(self.by_period[period][key].count / own.count));
        }
        own
    }

    /// The share of kernels that a rank lacks is spread over those that it has.
    fn factors(&self, track: TrackId, period: PeriodId) -> FxHashMap<WorkKey, f64> {
        let (own, even) = (self.comparable(track, period), &self.by_period[period]);
        let spread = time_of(even) / own.keys().map(|key| even[key].time).sum::<f64>().max(1.0);
        own.iter().map(|(&key, own)| (key, spread * even[&key].time / own.time.max(1.0))).collect()
    }

    /// Gives a member its even share, times `scale`. Steps that were cut short get the factors of its whole record.
    pub fn change(&self, track: TrackId, scale: f64) -> Result<WorkChange> {
        let JobWork { timeline, periods, .. } = self.work;
        if !timeline.capabilities.records_compute() {
            return Ok(WorkChange::faster(1.0, periods.keys().map(|period| self.own_excess(track, period)).collect()));
        }
        let factors: TiVec<PeriodId, _> = periods.keys().map(|period| self.factors(track, period)).collect();
        let overall = self.by_period.iter().map(time_of).sum::<f64>()
            / periods.keys().map(|period| time_of(&self.comparable(track, period))).sum::<f64>().max(1.0);
        let factor = |period: Option<PeriodId>, key| period.and_then(|period| factors[period].get(&key).copied());
        self.work.rescaled(track, |period, key| scale * factor(period, key).unwrap_or(overall))
    }

    /// The size of a member's launches of one kernel, over the mean.
    fn size_share(&self, track: TrackId, period: PeriodId, key: WorkKey) -> Option<f64> {
        let (own, even) = (self.work.kernels.totals(track)[period].get(&key)?, self.by_period[period].get(&key)?);
        Some(own.size / own.count / (even.size / even.count))
    }

    /// Where no compute is recorded, all own time is work.
    fn own_excess(&self, track: TrackId, period: PeriodId) -> Delay {
        let ranks = &self.work.periods[period].ranks;
        let all: Nanos = self.members.iter().map(|&member| ranks[member].own.length()).sum();
        let within = ranks[track].own;
        Delay { within, lost: within.length() - all.scaled(1.0 / self.members.len() as f64) }
    }

    /// By how much a member's work exceeds an even share: by its time, and by its size.
    fn excess(&self, track: TrackId, period: PeriodId) -> (f64, f64) {
        if !self.work.timeline.capabilities.records_compute() {
            return (self.own_excess(track, period).lost.as_f64(), 0.0);
        }
        let (own, even) = (self.comparable(track, period), &self.by_period[period]);
        (time_of(&own) - time_of(even), time_by_size(&own, even) - time_of(even))
    }
}

/// Sums over the excesses of all ranks in all periods.
struct Unevenness {
    /// Of the busiest rank.
    by_period: TiVec<PeriodId, f64>,
    /// Of the periods in which it had more than its share.
    by_track: TiVec<TrackId, f64>,
    squares: f64,
    /// The parts of `squares` that sizes explain, and that is the same in every period.
    by_size: f64,
    steady: f64,
    /// The part that lasts into the next period.
    lasting: f64,
}

impl Unevenness {
    fn of(work: &JobWork<'_>, stages: &[EvenShares<'_>]) -> Self {
        let (by_period, by_track) = (ti_vec![0.0; work.periods.len()], ti_vec![0.0; work.timeline.tracks.len()]);
        let mut sums = Self { by_period, by_track, squares: 0.0, by_size: 0.0, steady: 0.0, lasting: 0.0 };
        let members = stages.par_iter().flat_map(|stage| stage.members.par_iter().map(move |&track| (stage, track)));
        let excesses =
            members.map(|(stage, track)| (track, work.periods.keys().map(|at| stage.excess(track, at)).collect()));
        for (track, excesses) in excesses.collect::<Vec<(TrackId, TiVec<PeriodId, _>)>>() {
            let (mut total, mut before) = (0.0, 0.0);
            for (period, (time, size)) in excesses.into_iter_enumerated() {
                sums.by_period[period] = sums.by_period[period].max(time);
                sums.lasting += time * std::mem::replace(&mut before, time);
                sums.by_track[track] += time.max(0.0);
                (sums.squares, sums.by_size, total) =
                    (sums.squares + time * time, sums.by_size + time * size, total + time);
            }
            sums.steady += total * total / work.periods.len() as f64;
        }
        sums
    }

    fn is_by_size(&self) -> bool {
        self.by_size >= MIN_EXPLAINED_SHARE * self.squares
    }

    fn is_steady(&self) -> bool {
        self.steady.max(self.lasting) >= MIN_EXPLAINED_SHARE * self.squares
    }
}

/// How each kernel follows a rank's excess.
struct KernelSlopes {
    /// The one that makes up most of it.
    leading: Option<WorkKey>,
    some_are_steady: bool,
}

impl KernelSlopes {
    fn of(work: &JobWork<'_>, stages: &[EvenShares<'_>]) -> Self {
        // For each kernel: its excess, and what that would be if all kernels changed alike; both times the rank's.
        let mut sums: FxHashMap<WorkKey, (f64, f64)> = FxHashMap::default();
        for (stage, &track) in stages.iter().flat_map(|stage| stage.members.iter().map(move |track| (stage, track))) {
            for (period, even) in stage.by_period.iter_enumerated() {
                let (own, usual) = (stage.comparable(track, period), time_of(even).max(1.0));
                let excess = time_of(&own) - usual;
                for (key, even) in even {
                    let (seen, alike) = sums.entry(*key).or_default();
                    *seen += (own.get(key).map_or(0.0, |own| own.time) - even.time) * excess;
                    *alike += even.time * excess / usual * excess;
                }
            }
        }
        let mut slopes = Vec::from_iter(sums.values().map(|&(seen, alike)| (seen / alike.max(1.0), alike)));
        let slope = weighted_quantile(&mut slopes, STEADY_KERNEL_QUANTILE).unwrap_or(1.0);
        let leading = sums.iter().max_by(|a, b| a.1.0.total_cmp(&b.1.0)).map(|(&key, _)| key);
        Self { leading, some_are_steady: work.is_on_gpus() && slope < MAX_STEADY_KERNEL_SLOPE }
    }
}

pub fn find(work: &JobWork<'_>) -> Result<Option<Finding>> {
    let members = Vec::from_iter(work.healthy_stages().into_iter().filter(|stage| stage.len() > 1));
    let stages: Vec<EvenShares<'_>> = members.par_iter().map(|stage| EvenShares::of(work, stage)).collect();
    let uneven = Unevenness::of(work, &stages);
    let share = uneven.by_period.iter().sum::<f64>() / periods::total_length(&work.periods);
    if share < MIN_ESTIMATED_SHARE {
        return Ok(None);
    }
    let finding = described(work, &uneven, &KernelSlopes::of(work, &stages), share);
    let is_by_pace =
        finding.cause == Cause::SlowCompute && uneven.is_steady() && stages.iter().any(EvenShares::has_slow_members);
    let min_saving =
        if uneven.is_by_size() || is_by_pace || share > MAX_JITTER_LOSS { MIN_LOSS } else { MAX_JITTER_LOSS };
    // Ranks that take turns at being late within a step lose more than their totals show, but not many times more.
    if share < MIN_EXPLAINED_SHARE * min_saving {
        return Ok(None);
    }
    let stages = if is_by_pace { stages.into_iter().map(EvenShares::at_healthy_pace).collect() } else { stages };
    let changes = stages.par_iter().map(|stage| work.changes(stage.members, |track| stage.change(track, 1.0)));
    let changes = changes.collect::<Result<Vec<_>>>()?.concat();
    let stage_of: FxHashMap<_, _> =
        stages.iter().flat_map(|stage| stage.members.iter().map(move |&track| (track, stage))).collect();
    let size_share = |track, period, key| stage_of.get(&track)?.size_share(track, period, key);
    Ok(Some(Finding {
        what_if: WhatIf { work: changes, transfers: traffic::evened(work, size_share)? },
        from_step: periods::onset(&work.periods, &uneven.by_period),
        min_saving,
        ..finding
    }))
}

/// What the evidence allows to be said. Where the same ranks are always late and no size shows why, they may be faulty.
fn described(work: &JobWork<'_>, uneven: &Unevenness, slopes: &KernelSlopes, share: f64) -> Finding {
    use Cause::{LoadImbalance, Pauses, SlowCompute};
    let is_planned = work.timeline.capabilities.plans_compute();
    let (cause, or_cause, sign) = if uneven.is_by_size() {
        (LoadImbalance, None, if is_planned { "as planned" } else { "as its larger grids or inputs show" })
    } else if slopes.some_are_steady {
        (LoadImbalance, None, "in some kernels only, which a slow device would not do")
    } else if !slopes.leading.is_some_and(|key| work.kernels.sized.contains(&key.name)) {
        (LoadImbalance, Some(SlowCompute), "and no sizes are recorded to tell more work from a slow device")
    } else if work.is_on_gpus() {
        (SlowCompute, None, "over the same grids")
    } else {
        (Pauses, Some(SlowCompute), "over the same inputs")
    };
    let is_sure = (cause, or_cause) == (LoadImbalance, None) || (!uneven.is_steady() && cause != Pauses);
    let named = slopes.leading.filter(|_| !is_planned);
    let most = named.map(|key| format!("; {} differs most", short_kernel_name(work.timeline.names.get(key.name))));
    let who =
        if uneven.is_steady() { "the busiest rank" } else { "the busiest rank, which changes from step to step," };
    let evidence = format!(
        "{who} works {} of a step longer than the average of its peers, {sign}{}",
        percent(share),
        most.unwrap_or_default()
    );
    let advice = match (cause, uneven.is_steady()) {
        (LoadImbalance, true) => "look at how work is shared out: the experts' load, or the sizes of the data shards",
        (LoadImbalance, false) => "even out the batches: pack sequences, or group them by length across ranks",
        (SlowCompute, _) => "check those devices' clocks, power limits and temperatures",
        _ => "look for other work on the hosts, and bind each rank to a core",
    };
    let share_listed = if uneven.is_steady() { MIN_LISTED_SHARE } else { MIN_LISTED_IDLE_SHARE };
    let explanation = Explanation { evidence, advice: advice.to_owned() };
    Finding {
        or_causes: Vec::from_iter(or_cause),
        verdict: Some(if is_sure { Verdict::Imbalance } else { Verdict::Undecided }),
        ..Finding::new(periods::worst_tracks(&uneven.by_track, share_listed), cause, explanation)
    }
}
