//! Why a straggler is late: its kernels take longer, or its device sits idle.

use anyhow::Result;

use super::comparison::PeerComparison;
use super::spells::LateSpell;
use super::thresholds::{MIN_EXPLAINED_SHARE, MIN_SECOND_CAUSE_SHARE};
use super::work;
use crate::analysis::evidence::{Lateness, Straggler};
use crate::analysis::finding::{Cause, Explanation, SweptJob};
use crate::analysis::host::{self, HostWork};
use crate::ids::TrackId;
use crate::stats::median;
use crate::text::{counted, figure, short_kernel_name, some_of};
use crate::trace::Timeline;
use crate::units::Nanos;

const CHECK_DEVICE: &str =
    "check its device's clocks, power limit, temperature and ECC errors, and what else runs on it";

pub struct StragglerCause {
    pub likeliest: Cause,
    /// One that the evidence cannot tell from it.
    pub or: Option<Cause>,
    pub explanation: Explanation,
}

impl StragglerCause {
    fn new(likeliest: Cause, or: Option<Cause>, evidence: String, advice: &str) -> Self {
        Self { likeliest, or, explanation: Explanation { evidence, advice: advice.to_owned() } }
    }
}

fn idle_cause(straggler: &Straggler) -> Cause {
    if straggler.kind == Lateness::Steady { Cause::HostDelay } else { Cause::Pauses }
}

pub fn beside_peers(
    job: &SweptJob<'_>,
    one: &PeerComparison,
    straggler: &Straggler,
    only_stalls: bool,
) -> Result<StragglerCause> {
    let (timeline, rank) = (job.timeline, job.timeline.tracks[one.track].rank);
    let intervals = match only_stalls {
        true => Vec::from_iter(one.stalls.iter().map(|stall| stall.interval)),
        false => Vec::from_iter(0..one.intervals.len()),
    };
    let lost = one.stalled() + if only_stalls { Nanos::ZERO } else { one.own_excess() };
    let each = lost.scaled(1.0 / intervals.len() as f64);
    let steps_apart = one.intervals.windows(2).filter_map(|pair| pair[1].step?.checked_sub(pair[0].step?));
    let unit = if one.intervals[0].step.is_some() && median(steps_apart) <= Some(1) { "step" } else { "interval" };
    let how_often = format!("in {} of {}", intervals.len(), counted(one.intervals.len(), unit));
    if !timeline.capabilities.records_compute() {
        let evidence = format!("rank {rank} spends {each:#} longer between its calls than its peers, {how_often}");
        let advice = "profile that rank's own work, since only its communication is recorded here";
        return Ok(StragglerCause::new(Cause::SlowCompute, Some(idle_cause(straggler)), evidence, advice));
    }
    let computing = one.compute_stalled() + if only_stalls { Nanos::ZERO } else { one.compute_excess() };
    let share = computing.as_f64() / lost.as_f64().max(1.0);
    let is_mixed = (MIN_SECOND_CAUSE_SHARE..1.0 - MIN_SECOND_CAUSE_SHARE).contains(&share);
    let host = host_work(job, one, &intervals);
    let idling = host.and_then(HostWork::cause).unwrap_or(idle_cause(straggler));
    if share < MIN_EXPLAINED_SHARE {
        let evidence =
            format!("rank {rank} idles {each:#} longer than its peers {how_often}{}", host::words(timeline, host));
        let or = is_mixed.then_some(Cause::SlowCompute);
        return Ok(StragglerCause::new(idling, or, evidence, host::advice(host, idling)));
    }
    let kernels = work::slowest_kernels(timeline, one, &intervals)?;
    let named = kernels
        .iter()
        .map(|&(name, factor)| format!("{} ({factor:.2} times)", short_kernel_name(timeline.names.get(name))));
    let most = if kernels.is_empty() { String::new() } else { format!(", most in {}", some_of(named)) };
    let evidence = format!("rank {rank} computes {each:#} longer than its peers {how_often}{most}");
    // A pause within an operator on a CPU is recorded as the operator's time.
    let may_pause = straggler.kind == Lateness::Intermittent && timeline.tracks[one.track].device.is_none();
    let has_sizes = timeline.tracks[one.track].ops.iter().any(|op| op.work_size.is_some());
    let or = (is_mixed || may_pause).then_some(idling).or((!has_sizes).then_some(Cause::LoadImbalance));
    Ok(StragglerCause::new(Cause::SlowCompute, or, evidence, CHECK_DEVICE))
}

/// What the host did for most of the rank's idle time in these intervals.
fn host_work(job: &SweptJob<'_>, one: &PeerComparison, intervals: &[usize]) -> Option<HostWork> {
    let (track, gaps) = (&job.timeline.tracks[one.track], &job.times[one.track].idle);
    let within = intervals.iter().flat_map(|&interval| {
        let period = one.intervals[interval].parts[one.member()].span;
        let from = gaps.partition_point(|gap| gap.span.end <= period.start);
        gaps[from..].iter().take_while(move |gap| gap.span.start < period.end)
    });
    host::commonest(within.map(|gap| (host::work_during(job.timeline, track, gap.span), gap.span.length())))
}

pub fn of_stage(timeline: &Timeline, track: TrackId, factor: f64) -> StragglerCause {
    let rank = timeline.tracks[track].rank;
    let evidence =
        format!("rank {rank} takes {factor:.2} times as long as other stages over the same kernels and grids");
    StragglerCause::new(Cause::SlowCompute, None, evidence, CHECK_DEVICE)
}

/// Emulated compute that is slow runs late throughout. A delay makes one piece of it late.
pub fn beside_plan(timeline: &Timeline, straggler: &Straggler, spell: Option<&LateSpell>) -> StragglerCause {
    let rank = timeline.tracks[straggler.track].rank;
    let when = match (straggler.from_step, spell) {
        (Some(step), _) => format!(" from iteration {step} on"),
        (None, Some(spell)) => format!(" in {}", counted(spell.count, "iteration")),
        (None, None) => String::new(),
    };
    if let Some(spell) = spell.filter(|spell| spell.is_throughout == Some(false)) {
        let evidence = format!("rank {rank} falls {:#} behind its plan at one point{when}", spell.each);
        return StragglerCause::new(idle_cause(straggler), None, evidence, "look for other work on its host");
    }
    let factor = spell.map_or(straggler.factor, |spell| spell.factor);
    let speed = timeline
        .job
        .tflops
        .map(|usual| format!(": {} TFLOP/s beside its peers' {}", figure(usual / factor), figure(usual)));
    let evidence = format!(
        "the compute of rank {rank} takes {factor:.2} times as long as a healthy rank's{when}{}",
        speed.unwrap_or_default()
    );
    let or = spell.is_some_and(|spell| spell.is_throughout.is_none()).then(|| idle_cause(straggler));
    StragglerCause::new(Cause::SlowCompute, or, evidence, CHECK_DEVICE)
}
