//! What changed between two runs, and whether it exceeds their noise.

mod figures;
mod gate;
mod metric;
pub mod networks;
mod sample;
mod thresholds;

use std::collections::BTreeSet;

use anyhow::Result;
use serde::Serialize;

use self::figures::RunFigures;
pub use self::gate::{Gate, GateOutcome};
use self::metric::MetricKey;
pub use self::metric::{Metric, MetricChange, MetricValue};
use self::sample::{MetricSample, NoiseSource};
pub use self::thresholds::MIN_ITERATIONS;
use super::{Lateness, Options, analyze};
use crate::sets::ascending;
use crate::text::{counted, some_of};
use crate::trace::summary::Summary;
use crate::trace::{Timeline, Warning, WarningKind};
use crate::units::{Rank, Span};

/// The flags that say what is sent and computed, as opposed to where, how often and with what faults.
const WORKLOAD_FLAGS: [&str; 23] = [
    "pattern",
    "model",
    "batch-size",
    "seq-len",
    "dtype",
    "reduce-dtype",
    "forward-ms",
    "backward-ms",
    "buckets",
    "bucket-mb",
    "units",
    "sequence-parallel",
    "imbalance",
    "stage-layers",
    "cp-comm",
    "routings",
    "dispatch",
    "like",
    "zero",
    "accumulate",
    "recompute",
    "fp8",
    "optimizer-ms",
];

const ITERATION_TIME: MetricKey = (Metric::IterationNs, None);

/// It has one of the two at least.
pub struct ComparedRun {
    pub summary: Option<Summary>,
    pub timeline: Option<Timeline>,
}

pub enum AnyComparison {
    Runs(RunComparison),
    Networks(networks::NetworkComparison),
}

#[derive(Serialize)]
pub struct RunComparison {
    pub simulated: [bool; 2],
    /// Whether each did all that it was asked to, as far as its files say.
    pub complete: [bool; 2],
    /// How many runs A stands for.
    pub baseline_runs: usize,
    pub iterations: [usize; 2],
    /// False where they were found from repetition.
    pub iterations_marked: [bool; 2],
    pub same_workload: bool,
    /// Ranks that stall in one run only. That run's scatter is then theirs, and no noise.
    pub stalling_ranks: [Vec<Rank>; 2],
    pub gate: Option<Gate>,
    /// The iteration time comes first.
    pub metrics: Vec<MetricChange>,
    /// The parts of the mean rank's time. Empty unless both runs have them.
    pub breakdown: Vec<MetricChange>,
    /// Where B is slower: the part that grew most, of those beyond their noise.
    pub grew: Option<Metric>,
    pub warnings: Vec<Warning>,
}

/// `earlier` has at least one run, and they are A. `limit` is how many percent slower B may be.
pub fn compare(earlier: &[ComparedRun], later: &ComparedRun, limit: Option<f64>) -> Result<RunComparison> {
    let figures = |run: &ComparedRun| RunFigures::of(run.timeline.as_ref(), run.summary.as_ref());
    let (each, of_later) = (earlier.iter().map(figures).collect::<Result<Vec<_>>>()?, figures(later)?);
    let iterations = |run: &RunFigures| run.samples.get(&ITERATION_TIME).map_or(0, MetricSample::len);
    let iterations = [each.iter().map(iterations).sum(), iterations(&of_later)];
    let summaries = Vec::from_iter(earlier.iter().map(|run| run.summary.as_ref().zip(later.summary.as_ref())));
    let different_workloads =
        each.iter().zip(&summaries).find_map(|(run, &both)| different_workloads([run, &of_later], both));
    let both = [&RunFigures::of_runs(each), &of_later];
    let mut metrics = changes(both, NoiseSource::Both);
    let is_hidden = earlier.len() == 1 && metrics[0].noise_percent.is_some() && !metrics[0].exceeds_noise;
    let mut stalling_ranks = if is_hidden { [stalling(&earlier[0])?, stalling(later)?] } else { Default::default() };
    match stalling_ranks.each_ref().map(Vec::is_empty) {
        [true, false] => metrics = changes(both, NoiseSource::First),
        [false, true] => metrics = changes(both, NoiseSource::Second),
        _ => stalling_ranks = Default::default(),
    }
    let mut breakdown = Vec::from_iter(metrics.extract_if(.., |change| Metric::BREAKDOWN.contains(&change.metric)));
    breakdown.retain(|part| part.growth().is_some());
    let grown = breakdown.iter().filter(|part| part.worse && metrics[0].worse);
    let grew = grown.max_by_key(|part| part.growth()).map(|part| part.metric.clone());
    let complete = both.map(|figures| figures.complete);
    let gate = limit.map(|limit| Gate::new(limit, &metrics[0], complete));

    let mut warnings = Vec::from_iter(different_workloads.clone());
    warnings.extend(metrics[0].noise_percent.is_none().then(unknown_noise));
    warnings.extend(summaries.into_iter().flatten().find_map(different_host_counts));
    warnings.extend(different_rhythms(both));
    warnings.extend(gate.as_ref().and_then(|gate| gate.warning(&metrics[0])));
    for (name, figures) in ['A', 'B'].into_iter().zip(both) {
        if !figures.complete {
            warnings
                .push(WarningKind::Incomplete.saying(format!("run {name} did not finish; what it measured was used")));
        }
        for warning in &figures.warnings {
            warnings.extend((!warnings.contains(warning)).then(|| warning.clone()));
        }
    }
    Ok(RunComparison {
        simulated: both.map(|figures| figures.simulated),
        complete,
        stalling_ranks,
        gate,
        baseline_runs: earlier.len(),
        iterations,
        iterations_marked: both.map(|figures| figures.collectives_per_repeat.is_none()),
        same_workload: different_workloads.is_none(),
        metrics,
        breakdown,
        grew,
        warnings,
    })
}

fn changes(both: [&RunFigures; 2], noise: NoiseSource) -> Vec<MetricChange> {
    let keys = BTreeSet::from_iter(both.iter().flat_map(|figures| figures.samples.keys()).chain([&ITERATION_TIME]));
    keys.into_iter().map(|key| MetricChange::new(key.clone(), both.map(|run| run.samples.get(key)), noise)).collect()
}

/// The intermittent stragglers.
fn stalling(run: &ComparedRun) -> Result<Vec<Rank>> {
    let Some(timeline) = &run.timeline else { return Ok(Vec::new()) };
    let findings = analyze(timeline, Options::listing_none(Span::ALWAYS))?;
    let stalling = findings.stragglers().filter(|(straggler, _)| straggler.kind == Lateness::Intermittent);
    Ok(ascending(stalling.map(|(straggler, _)| timeline.tracks[straggler.track].rank)))
}

fn different_workloads([a, b]: [&RunFigures; 2], summaries: Option<(&Summary, &Summary)>) -> Option<Warning> {
    let mut found = Vec::from_iter((a.ranks != b.ranks).then(|| format!("ranks ({} and {})", a.ranks, b.ranks)));
    if let Some((a, b)) = summaries {
        found.extend((a.mode != b.mode).then(|| format!("mode ({} and {})", a.mode, b.mode)));
        found.extend((a.layout != b.layout).then(|| "layout".to_owned()));
        let flags = WORKLOAD_FLAGS.into_iter().filter(|&flag| a.flags.get(flag) != b.flags.get(flag));
        found.extend(flags.map(|flag| format!("--{flag}")));
    } else if a.traffic != b.traffic {
        found.push("their collectives".to_owned());
    }
    let why = "the runs are of different workloads, so a change need not be the cluster's: they differ in";
    (!found.is_empty()).then(|| WarningKind::DifferentWorkloads.saying(format!("{why} {}", some_of(&found))))
}

fn unknown_noise() -> Warning {
    WarningKind::TooLittleEvidence.saying(format!(
        "a run has fewer than {MIN_ITERATIONS} iterations, so its noise is unknown and no change exceeds it. Measure \
         more iterations"
    ))
}

fn different_host_counts((a, b): (&Summary, &Summary)) -> Option<Warning> {
    let (a, b) = (a.hosts.len(), b.hosts.len());
    let effect = "so other traffic crosses the network. For `simulate`, give --ranks-per-node";
    let message = format!("A ran on {} and B on {b}, {effect}", counted(a, "host"));
    (a != b).then(|| WarningKind::DifferentHostCounts.saying(message))
}

fn different_rhythms([a, b]: [&RunFigures; 2]) -> Option<Warning> {
    let why = "the collectives of A and B repeat in different rhythms, so what was taken for an iteration may be more \
               work in one than in the other. Check both iteration times against the job's own log";
    (a.collectives_per_repeat? != b.collectives_per_repeat?).then(|| WarningKind::TooLittleEvidence.saying(why))
}
