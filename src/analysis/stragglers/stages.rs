//! Finds a pipeline stage that is slow as a whole, as when it lies on one slow host.
//!
//! Its ranks keep pace with each other. Only other stages can show it, by running the very same kernels on the same
//! grids, and faster. The first and the last stage are heavier by design, so they are named in this way only
//! beside another slow rank of their host.

use std::collections::BTreeSet;

use anyhow::Result;
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::cause;
use super::detected::DetectedStraggler;
use super::thresholds::*;
use crate::analysis::evidence::{Lateness, StallTotal, Straggler};
use crate::analysis::finding::{Cause, SweptJob};
use crate::analysis::steps;
use crate::analysis::sweep::each_compute;
use crate::analysis::what_if::{Rescaling, WorkChange};
use crate::ids::{NameId, TrackId};
use crate::stats::median;
use crate::trace::{Hosts, Timeline, Track};
use crate::units::{Nanos, OpKind, Span};

/// By name and grid: how often each kernel ran, and its mean time.
type KernelMeans = FxHashMap<(NameId, Option<u64>), (f64, f64)>;

/// The ranks of all such `stages`, given the stragglers that were `named` beside their peers.
pub fn detect(
    job: &SweptJob<'_>,
    stages: &[Vec<TrackId>],
    named: &[DetectedStraggler],
) -> Result<Vec<DetectedStraggler>> {
    let (timeline, hosts) = (job.timeline, job.timeline.tracks.hosts());
    let (inner, ends): (Vec<_>, Vec<_>) = (stages.iter().filter(|stage| could_be_slow(timeline, &hosts, stage)))
        .partition(|stage| stage.iter().all(|&track| is_inner(timeline, track)));
    if stages.len() <= MIN_AGREEING_STAGES
        || (inner.is_empty() && named.is_empty())
        || timeline.completeness.lacks_ranks()
    {
        return Ok(Vec::new());
    }
    let is_named = |track: TrackId| named.iter().any(|one| one.straggler.track == track);
    let healthiest = |stage: &Vec<TrackId>| stage.iter().copied().find(|&track| !is_named(track)).unwrap_or(stage[0]);
    let means: Vec<_> = stages.par_iter().map(|stage| kernel_means(job, healthiest(stage))).collect::<Result<_>>()?;
    let slow_among = |candidates: Vec<&Vec<TrackId>>| {
        let slow = candidates.into_par_iter().map(|stage| {
            let others = stages.iter().zip(&means).filter(|(other, _)| *other != stage).map(|(_, means)| means);
            all_or_none(job, stage, &Vec::from_iter(others))
        });
        anyhow::Ok(Vec::from_iter(slow.collect::<Result<Vec<_>>>()?.into_iter().flatten()))
    };
    let mut slow = slow_among(inner)?;
    let computing = named.iter().chain(&slow).filter(|one| one.cause.likeliest == Cause::SlowCompute);
    let suspects = BTreeSet::from_iter(computing.map(|one| hosts.of_track[one.straggler.track]));
    slow.extend(slow_among(ends.into_iter().filter(|stage| suspects.contains(&hosts.of_track[stage[0]])).collect())?);
    Ok(slow)
}

fn could_be_slow(timeline: &Timeline, hosts: &Hosts, stage: &[TrackId]) -> bool {
    let is_recorded = |track: &Track| track.device.is_some() && track.steps.len() >= ADVISED_STEPS;
    let is_on_one_host = stage.iter().all(|&track| hosts.of_track[track] == hosts.of_track[stage[0]]);
    is_on_one_host && stage.iter().all(|&track| is_recorded(&timeline.tracks[track]))
}

fn is_inner(timeline: &Timeline, track: TrackId) -> bool {
    let ends = [timeline.tracks.first_key(), timeline.tracks.last_key()];
    !ends.contains(&Some(track)) && !has_one_neighbour(timeline, &timeline.tracks[track])
}

fn has_one_neighbour(timeline: &Timeline, track: &Track) -> bool {
    let sends = track.ops.iter().filter(|op| op.kind.is_point_to_point());
    BTreeSet::from_iter(sends.filter_map(|op| Some(&timeline.groups[timeline.group_of(op.queue?)].ranks))).len() == 1
}

/// A stage's ranks, if every one is slow beside the other stages.
fn all_or_none(job: &SweptJob<'_>, stage: &[TrackId], others: &[&KernelMeans]) -> Result<Vec<DetectedStraggler>> {
    let mut slow = Vec::new();
    for &track in stage {
        let Some((of_kernels, healthy)) = slowness(&kernel_means(job, track)?, others) else { return Ok(Vec::new()) };
        let (own, compute) = job.times[track].steps().fold((0.0, 0.0), |(own, compute), step| {
            (own + step.own.length().as_f64(), compute + step.compute.as_f64())
        });
        let factor = own / (own - compute + compute / of_kernels);
        let (change, from_step) = at_pace_of(job.timeline, track, healthy)?;
        let straggler =
            Straggler { from_step, ..Straggler::new(track, Lateness::Steady, factor, StallTotal::default()) };
        let cause = cause::of_stage(job.timeline, track, of_kernels);
        slow.push(DetectedStraggler {
            straggler,
            only_stalls: false,
            excess: factor - 1.0,
            changes: vec![change],
            cause,
        });
    }
    Ok(slow)
}

/// Gives a rank's compute in each step the time that it takes on a `healthy` stage. Also says from which step it took
/// longer, if it did not always.
fn at_pace_of(timeline: &Timeline, track: TrackId, healthy: &KernelMeans) -> Result<(WorkChange, Option<u64>)> {
    let (id, track) = (track, &timeline.tracks[track]);
    let borders = steps::borders(timeline, track);
    let step_of = |span: Span| borders.partition_point(|&border| border <= span.start);
    // Before the first border, and after each. Kernels may overlap, so their times add up to more than the work.
    let (mut times, mut work) = (vec![[0.0; 2]; borders.len() + 1], vec![Nanos::ZERO; borders.len() + 1]);
    each_compute(timeline, id, |_, span| work[step_of(span)] += span.length())?;
    track.events.for_each(|event| {
        let op = &track.ops[event.op];
        if let Some(&(_, time)) = healthy.get(&(op.name, op.work_size)) {
            let [taken, usual] = &mut times[step_of(timeline.aligned(track, event.span))];
            (*taken, *usual) = (*taken + event.span.length().as_f64(), *usual + time);
        }
    })?;
    let mut rescaling = Rescaling::new(false);
    for (work, &[taken, usual]) in work.into_iter().zip(&times) {
        rescaling.push(work, if usual < taken { usual / taken } else { 1.0 });
    }
    let lost = Vec::from_iter(times[1..borders.len()].iter().map(|[taken, usual]| taken - usual));
    Ok((rescaling.finish(), steps::onset(&lost).map(|place| track.steps[place].number)))
}

fn kernel_means(&SweptJob { timeline, window, .. }: &SweptJob<'_>, track: TrackId) -> Result<KernelMeans> {
    let track = &timeline.tracks[track];
    let mut times: FxHashMap<_, Vec<Nanos>> = FxHashMap::default();
    track.events.for_each(|event| {
        let op = &track.ops[event.op];
        if op.kind == OpKind::Compute
            && (window == Span::ALWAYS || window.contains(timeline.aligned(track, event.span).start))
        {
            times.entry((op.name, op.work_size)).or_default().push(event.span.length());
        }
    })?;
    Ok(times.into_iter().map(|(kernel, times)| (kernel, (times.len() as f64, steady_mean(times)))).collect())
}

/// That of the quicker half of the record, so that neither warm-up nor a spell counts. One name and grid may serve
/// several shapes, and a median would leap from one's time to another's.
fn steady_mean(mut times: Vec<Nanos>) -> f64 {
    let half = times.len().div_ceil(2);
    times.chunks_mut(half).map(trimmed_mean).fold(f64::INFINITY, f64::min)
}

fn trimmed_mean(times: &mut [Nanos]) -> f64 {
    times.sort_unstable();
    let kept = &times[..times.len() - (TRIMMED_SHARE * times.len() as f64) as usize];
    kept.iter().copied().sum::<Nanos>().as_f64() / kept.len() as f64
}

/// `None` unless most of the stages that run all its kernels agree on their time, and it is slow beside them. Then
/// by what factor, and beside which.
fn slowness<'a>(own: &KernelMeans, others: &[&'a KernelMeans]) -> Option<(f64, &'a KernelMeans)> {
    let time_on = |stage: &KernelMeans| -> Option<f64> {
        own.iter().map(|(kernel, (count, _))| kernel.1.and(stage.get(kernel)).map(|(_, time)| count * time)).sum()
    };
    let times: Vec<f64> = others.iter().filter_map(|other| time_on(other)).collect();
    let healthy = median(times.iter().copied()).filter(|&time| time > 0.0)?;
    let agreeing = times.iter().filter(|&time| (time / healthy - 1.0).abs() <= MAX_HEALTHY_SHARE).count();
    let factor = time_on(own)? / healthy;
    let is_agreed = agreeing >= MIN_AGREEING_STAGES && agreeing as f64 > MIN_AGREEING_SHARE * times.len() as f64;
    let usual = others.iter().copied().find(|other| time_on(other) == Some(healthy))?;
    (is_agreed && factor > 1.0 + MIN_SLOW_STAGE_SHARE).then_some((factor, usual))
}
