//! A pipeline stage with more work than the others. The schedule's own bubble stays in the rerun, and so is not counted.

use anyhow::Result;
use rayon::prelude::*;

use super::periods::{self, PeriodId};
use super::thresholds::*;
use super::work::JobWork;
use crate::analysis::finding::{Cause, Explanation, Finding, Verdict};
use crate::analysis::kernel_totals::{KernelTotals, slowness_of_most, time_by_size, time_of};
use crate::analysis::thresholds::{MAX_JITTER_LOSS, MIN_LOSS};
use crate::analysis::what_if::WhatIf;
use crate::ids::{TiVec, TrackId};
use crate::sets::ascending;
use crate::stats::mean;
use crate::text::{rank_list, short_kernel_name};
use crate::trace::StepSource;

struct StageWork {
    members: Vec<TrackId>,
    /// Of its median member, since one with more to do is a matter within the stage.
    totals: KernelTotals,
    time: f64,
    by_period: TiVec<PeriodId, f64>,
}

/// Why a stage takes longer than the median one.
#[derive(Clone, Copy, PartialEq)]
enum StageExcess {
    MoreWork,
    /// Sizes show the same work, so there is none to pass on to other stages.
    SameWork,
    /// The same work, on GPUs that take longer over all of it.
    SlowDevices,
    Unknown,
}

pub fn find(work: &JobWork<'_>) -> Result<Option<Finding>> {
    let mut stages = Vec::from_iter(work.healthy_stages().into_iter().map(|members| StageWork::of(work, members)));
    stages.sort_by(|a, b| a.time.total_cmp(&b.time));
    let (Some(heaviest), Some(usual)) = (stages.last(), stages.get(stages.len().saturating_sub(1) / 2)) else {
        return Ok(None);
    };
    // Where most stages are heavy, it is the lightest that they exceed.
    let is_level = heaviest.time - usual.time < MIN_EXPLAINED_SHARE * (usual.time - stages[0].time);
    let usual = if is_level { &stages[0] } else { usual };
    if heaviest.time - usual.time < MIN_ESTIMATED_SHARE * periods::total_length(&work.periods) {
        return Ok(None);
    }
    let heavy =
        stages.iter().filter(|stage| stage.time - usual.time >= MIN_LISTED_SHARE * (heaviest.time - usual.time));
    let subject = ascending(heavy.flat_map(|stage| &stage.members).copied());

    let excess = heaviest.excess_over(usual, work);
    let explanation = explanation(work, heaviest, usual, excess);
    // One device, or the devices of one host, can be slow together. Those of an end stage are more often just busy.
    let (cause, or_cause, is_sure) = match excess {
        StageExcess::MoreWork => (Cause::HeavyStage, None, true),
        StageExcess::SlowDevices => (Cause::SlowCompute, Some(Cause::HeavyStage), false),
        _ => (Cause::HeavyStage, Some(Cause::SlowCompute), is_unlikely_slow(work, &subject)),
    };
    let mean_time = mean(stages.iter().map(|stage| stage.time));
    let is_beyond_jitter = heaviest.time - mean_time > MAX_JITTER_LOSS * periods::total_length(&work.periods);
    let is_shown = is_beyond_jitter || matches!(excess, StageExcess::MoreWork | StageExcess::SlowDevices);
    let lost = heaviest.by_period.iter().zip(&usual.by_period).map(|(heavy, usual)| heavy - usual).collect();
    Ok(Some(Finding {
        or_causes: Vec::from_iter(or_cause),
        verdict: Some(if is_sure { Verdict::Imbalance } else { Verdict::Undecided }),
        from_step: periods::onset(&work.periods, &lost),
        what_if: levelled(work, &stages, usual, excess)?,
        min_saving: if is_shown { MIN_LOSS } else { MAX_JITTER_LOSS },
        ..Finding::new(subject, cause, explanation)
    }))
}

impl StageWork {
    fn of(work: &JobWork<'_>, members: Vec<TrackId>) -> Self {
        let mut each: Vec<_> = members.par_iter().map(|&track| (track, time_of(&work.mean_totals(&[track])))).collect();
        each.sort_by(|a, b| a.1.total_cmp(&b.1));
        let (track, _) = each[(each.len() - 1) / 2];
        let totals = work.mean_totals(&[track]);
        Self {
            members,
            time: time_of(&totals),
            totals,
            by_period: work.kernels.totals(track).iter().map(time_of).collect(),
        }
    }

    fn excess_over(&self, usual: &Self, work: &JobWork<'_>) -> StageExcess {
        match time_by_size(&self.totals, &usual.totals) - usual.time >= MIN_EXPLAINED_SHARE * (self.time - usual.time) {
            true => StageExcess::MoreWork,
            false if work.kernels.sized.is_empty() => StageExcess::Unknown,
            false if work.is_on_gpus() && self.is_slow_throughout(usual) => StageExcess::SlowDevices,
            false => StageExcess::SameWork,
        }
    }

    fn is_slow_throughout(&self, usual: &Self) -> bool {
        self.totals.len() > 1
            && slowness_of_most(&self.totals, &usual.totals, STEADY_KERNEL_QUANTILE) > 1.0 + MIN_SLOW_DEVICE_SHARE
    }
}

/// Several ranks that are late alike, and are not the GPUs of one host.
fn is_unlikely_slow(work: &JobWork<'_>, heavy: &[TrackId]) -> bool {
    let hosts = work.timeline.tracks.hosts().of_track;
    let shares_its_hosts =
        hosts.iter_enumerated().any(|(track, host)| *host == hosts[heavy[0]] && heavy.binary_search(&track).is_err());
    heavy.len() > 1 && (shares_its_hosts || heavy.iter().any(|&track| hosts[track] != hosts[heavy[0]]))
}

/// Step by step, since a stage may have turned slow. What lies in no whole step goes by the totals, as does all where
/// steps are not marked: each stage's then end elsewhere in the schedule.
fn levelled(work: &JobWork<'_>, stages: &[StageWork], usual: &StageWork, excess: StageExcess) -> Result<WhatIf> {
    let time =
        |stage: &StageWork, period: Option<PeriodId>| period.map_or(stage.time, |period| stage.by_period[period]);
    let factor = |stage: &StageWork, period: Option<PeriodId>| {
        let period = period.filter(|_| work.timeline.step_source == StepSource::EveryRank);
        let target = match excess {
            StageExcess::SameWork | StageExcess::SlowDevices => time(usual, period).min(time(stage, period)),
            _ => mean(stages.iter().map(|other| time(other, period))),
        };
        target / time(stage, period).max(1.0)
    };
    let changes = stages.par_iter().map(|stage| {
        let factors: TiVec<PeriodId, f64> = work.periods.keys().map(|period| factor(stage, Some(period))).collect();
        let overall = factor(stage, None);
        work.changes(&stage.members, |track| work.rescaled(track, |period, _| period.map_or(overall, |at| factors[at])))
    });
    Ok(WhatIf { work: changes.collect::<Result<Vec<_>>>()?.concat(), ..WhatIf::default() })
}

fn explanation(work: &JobWork<'_>, heaviest: &StageWork, usual: &StageWork, excess: StageExcess) -> Explanation {
    let beyond = |key: &_| heaviest.totals[key].time - usual.totals.get(key).map_or(0.0, |usual| usual.time);
    let most = heaviest.totals.keys().max_by(|a, b| beyond(a).total_cmp(&beyond(b)));
    let most = most.filter(|_| !work.timeline.capabilities.plans_compute());
    let (sign, advice) = match excess {
        StageExcess::MoreWork => ("it has more work", "move layers from that stage to the others"),
        StageExcess::SameWork => (
            "its kernels and their sizes are the same",
            "run the stage on other devices: if it stays slow, move layers from it to the others",
        ),
        StageExcess::SlowDevices => (
            "nearly all its kernels are slower, on the same grids",
            "check its devices' clocks, power limits and temperatures, or run the stage on others",
        ),
        StageExcess::Unknown => (
            "no sizes are recorded",
            "move layers from that stage to the others, if it has the embedding or the loss; else check its devices",
        ),
    };
    let evidence = format!(
        "the stage of {} computes {:.2} times as long as a usual one, and {sign}{}",
        rank_list(heaviest.members.iter().map(|&track| work.timeline.tracks[track].rank)),
        heaviest.time / usual.time.max(1.0),
        most.map_or(String::new(), |key| format!(
            "; {} differs most",
            short_kernel_name(work.timeline.names.get(key.name))
        ))
    );
    Explanation { evidence, advice: advice.to_owned() }
}
