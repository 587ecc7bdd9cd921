//! First steps that are longer than the rest, as by warm-up or compilation. They are in no verdict.

use super::periods::{self, JobPeriod, PeriodId};
use super::thresholds::{LATER_STEP_QUANTILE, MIN_LISTED_SHARE, MIN_START_UP_SHARE};
use super::work::JobWork;
use crate::analysis::finding::{Cause, Explanation, Finding};
use crate::ids::{TiVec, TrackId, ti_vec};
use crate::stats::{QuantileMethod, median, quantile_by};
use crate::text::counted;
use crate::units::Nanos;

/// How many periods are of start-up, and the finding. A step that merely has more to do is not.
pub fn find(work: &JobWork<'_>) -> Option<(usize, Finding)> {
    let margin = median(work.periods.iter().map(|period| period.length))?.as_f64() * MIN_START_UP_SHARE;
    let by_size = work_by_size(work);
    let beyond_work = |(period, sizes): (&JobPeriod, &TiVec<TrackId, f64>)| {
        let most = sizes.iter().copied().fold(0.0, f64::max);
        let own = period.ranks.iter().zip(sizes).map(|(rank, size)| rank.own.length().as_f64() - size);
        let mut own = Vec::from_iter(own);
        own.sort_by(|a, b| b.total_cmp(a));
        (period.length.as_f64() - most, own.get(1).copied().unwrap_or(0.0))
    };
    let (of_job, of_second_slowest): (Vec<f64>, Vec<f64>) = work.periods.iter().zip(&by_size).map(beyond_work).unzip();
    // Later steps may be as long for one rank's pauses, which lengthen no other's own work.
    let count = long_at_first(&of_job, margin).or_else(|| long_at_first(&of_second_slowest, margin))?;
    let usual = median(of_job.iter().copied())?;
    let lost = Some(of_job[..count].iter().map(|length| length - usual).sum::<f64>()).filter(|&lost| lost > 0.0)?;
    let explanation = Explanation {
        evidence: format!(
            "the first {} took {:#} longer than later ones",
            counted(count, "step"),
            Nanos::from_f64(lost)
        ),
        advice: "that is usual for warm-up and compilation. Capture later steps to leave it out".to_owned(),
    };
    let subject = periods::worst_tracks(&own_excess(work, count), MIN_LISTED_SHARE);
    let saving = Some(lost / periods::total_length(&work.periods));
    Some((count, Finding { saving, ..Finding::new(subject, Cause::StartUp, explanation) }))
}

/// How many first `lengths` stand out from the later ones by the `margin`.
fn long_at_first(lengths: &[f64], margin: f64) -> Option<usize> {
    let stands_out = |&count: &usize| {
        let later = quantile_by(QuantileMethod::Higher, &mut lengths[count..].to_vec(), LATER_STEP_QUANTILE);
        lengths[..count].iter().all(|&length| Some(length - margin) > later)
    };
    let usual = median(lengths.iter().copied())?;
    let long = lengths.iter().take(lengths.len() / 2).take_while(|&&length| length - margin > usual).count();
    (1..=long).rev().find(stands_out)
}

/// What each rank's work takes by its size.
fn work_by_size(work: &JobWork<'_>) -> TiVec<PeriodId, TiVec<TrackId, f64>> {
    let mut times = ti_vec![ti_vec![0.0; work.timeline.tracks.len()]; work.periods.len()];
    for stage in &work.stages {
        let usual = work.mean_totals(stage);
        for &track in stage {
            for (period, totals) in work.kernels.totals(track).iter_enumerated() {
                // Kernels that only the first step runs, as in tuning, are start-up and no work.
                let recurring = totals.iter().filter(|(key, own)| usual[key].count > own.count);
                let of_period: &mut TiVec<TrackId, f64> = &mut times[period];
                of_period[track] = recurring.map(|(key, own)| own.time_like(usual.get(key))).sum();
            }
        }
    }
    times
}

fn own_excess(work: &JobWork<'_>, count: usize) -> TiVec<TrackId, f64> {
    let excess = |track: TrackId| {
        let own = work.periods.iter().map(|period| period.ranks[track].own.length().as_f64());
        own.clone().take(count).sum::<f64>() - count as f64 * median(own.skip(count)).unwrap_or(0.0)
    };
    work.timeline.tracks.keys().map(excess).collect()
}
