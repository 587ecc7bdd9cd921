//! The same job with all work spread evenly: over the ranks of a stage, and over the stages.

use anyhow::Result;
use rayon::prelude::*;

use super::idle::{self, LostGap, LostGaps};
use super::load::EvenShares;
use super::work::JobWork;
use crate::analysis::finding::{Diagnosis, SweptJob};
use crate::analysis::kernel_totals::time_of;
use crate::analysis::sweep::IdleGap;
use crate::analysis::what_if::{Delay, WorkChange};
use crate::ids::TrackId;
use crate::units::Nanos;

/// A straggler's excess is shared out like any other, so this can be slower than the job with the straggler mended.
pub fn changes(
    job: &SweptJob<'_>,
    work: &JobWork<'_>,
    gaps: &LostGaps,
    diagnosis: &Diagnosis,
) -> Result<Vec<(TrackId, WorkChange)>> {
    let (mut changes, idle) =
        if diagnosis.waiting_unrecorded.is_empty() { uneven_idling(work, gaps) } else { without_idling(job) };
    let times = work.stages.par_iter().map(|stage| time_of(&work.mean_totals(stage))).collect::<Vec<f64>>();
    let all: f64 = work.stages.iter().zip(&times).map(|(stage, time)| stage.len() as f64 * time).sum();
    let even = (all * diagnosis.time_over_plan.unwrap_or(1.0) + idle.as_f64()) / gaps.len() as f64;
    for (stage, time) in work.stages.iter().zip(times) {
        let shares = EvenShares::of(work, stage);
        changes.extend(work.changes(stage, |track| shares.change(track, even / time.max(1.0)))?);
    }
    changes
        .extend(gaps.keys().filter(|_| diagnosis.time_over_plan.is_some()).map(|track| (track, WorkChange::AsPlanned)));
    Ok(changes)
}

/// Removes what ranks idle beyond the median one, and says how much that is, as work to share out.
fn uneven_idling(work: &JobWork<'_>, gaps: &LostGaps) -> (Vec<(TrackId, WorkChange)>, Nanos) {
    let (mut changes, mut shared, usual) = (Vec::new(), Nanos::ZERO, idle::usual_shares(work, gaps));
    for (track, own) in gaps.iter_enumerated() {
        let beyond = |&LostGap { period, delay, .. }: &LostGap| Delay {
            lost: delay.lost.scaled(1.0 - usual[track][period]),
            ..delay
        };
        shared += own.iter().map(|gap| beyond(gap).lost).sum();
        changes.push((track, idle::without(own.iter().map(beyond))));
    }
    (changes, shared)
}

/// Where ranks wait outside any recorded communication, an idle gap is a wait, and the rerun says how long it lasts.
fn without_idling(job: &SweptJob<'_>) -> (Vec<(TrackId, WorkChange)>, Nanos) {
    let delay = |gap: &IdleGap| Delay { within: gap.own, lost: gap.span.length() };
    let changes =
        job.times.iter_enumerated().map(|(track, times)| (track, idle::without(times.idle.iter().map(delay))));
    (changes.collect(), Nanos::ZERO)
}
