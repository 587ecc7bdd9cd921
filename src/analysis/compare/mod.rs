//! What changed between two runs, and whether it exceeds their noise.

mod figures;
mod iterations;
mod sample;

use std::collections::BTreeSet;

use anyhow::Result;
use serde::Serialize;

use self::figures::Figures;
pub use self::figures::{Key, Metric};
use self::iterations::Beat;
use self::sample::Sample;
use crate::text::some_of;
use crate::trace::summary::Summary;
use crate::trace::{Timeline, Warning};

/// The flags that say what is sent and computed, as opposed to where, how often and with what faults.
const WORKLOAD_FLAGS: [&str; 13] = [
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
];

/// It has one of the two at least. The timeline has been through `prepare`.
pub struct Run {
    pub summary: Option<Summary>,
    pub timeline: Option<Timeline>,
}

#[derive(Serialize)]
pub struct Change {
    #[serde(flatten)]
    pub key: Key,
    pub a: Option<f64>,
    pub b: Option<f64>,
    /// B over A, less 1, in percent.
    pub change_percent: Option<f64>,
    /// The 99% margin of the difference, in percent of A. It takes two iterations of each run.
    pub noise_percent: Option<f64>,
    pub exceeds_noise: bool,
    pub is_worse: bool,
}

#[derive(Serialize)]
pub struct Comparison {
    pub simulated: [bool; 2],
    pub iterations: [usize; 2],
    pub same_workload: bool,
    /// The iteration time comes first.
    pub metrics: Vec<Change>,
    pub warnings: Vec<Warning>,
}

impl Comparison {
    /// By how many percent B's iterations are longer, if that is more than the noise.
    pub fn slower_by(&self) -> Option<f64> {
        self.metrics.first().filter(|time| time.exceeds_noise && time.is_worse)?.change_percent
    }

    /// Warns if noise would let B pass though it were slower by more than `limit` percent.
    pub fn hold_to(&mut self, limit: f64) {
        let time = &self.metrics[0];
        if let Some((change, noise)) = time.change_percent.zip(time.noise_percent)
            && !time.exceeds_noise
            && change + noise > limit
            && noise > limit
        {
            self.warnings.push(Warning::TooLittleEvidence(format!(
                "the noise of {noise:.1}% is more than the limit of {limit}%, so B could be slower than that and pass. \
                 Measure more iterations, on quiet hosts"
            )));
        }
    }
}

pub fn compare(runs: &[Run; 2]) -> Result<Comparison> {
    let mut beat: Option<Beat> = None;
    let (a, b) = (Figures::of(&runs[0], &mut beat)?, Figures::of(&runs[1], &mut beat)?);
    let iteration = Key::ITERATION;
    let keys: BTreeSet<&Key> = a.samples.keys().chain(b.samples.keys()).chain([&iteration]).collect();
    let metrics: Vec<Change> =
        keys.into_iter().map(|key| change(key, a.samples.get(key), b.samples.get(key))).collect();

    let differences = differences(runs, &a, &b);
    let mut warnings =
        Vec::from_iter((!differences.is_empty()).then(|| Warning::DifferentWorkloads(some_of(&differences))));
    if metrics[0].noise_percent.is_none() {
        let why = "a run has fewer than 2 iterations, so its noise is unknown and no change exceeds it. Measure more iterations";
        warnings.push(Warning::TooLittleEvidence(why.to_owned()));
    }
    for (name, run, figures) in [("A", &runs[0], &a), ("B", &runs[1], &b)] {
        let stopped = run.summary.as_ref().is_some_and(|summary| !summary.complete);
        warnings.extend(
            stopped
                .then(|| Warning::TooLittleEvidence(format!("run {name} did not finish; what it measured was used"))),
        );
        for warning in run.timeline.iter().flat_map(|timeline| &timeline.warnings).chain(&figures.warnings) {
            warnings.extend((!warnings.contains(warning)).then(|| warning.clone()));
        }
    }
    let is_simulated = |run: &Run| {
        run.summary.as_ref().is_some_and(|summary| summary.simulated)
            || run.timeline.as_ref().is_some_and(|timeline| timeline.simulated)
    };
    Ok(Comparison {
        simulated: runs.each_ref().map(is_simulated),
        iterations: [&a, &b].map(|figures| figures.samples.get(&Key::ITERATION).map_or(0, Sample::len)),
        same_workload: differences.is_empty(),
        metrics,
        warnings,
    })
}

fn change(key: &Key, a: Option<&Sample>, b: Option<&Sample>) -> Change {
    let (margin, [a, b]) =
        (a.zip(b).and_then(|(a, b)| a.margin_from(b)), [a, b].map(|sample| sample.map(|sample| sample.value)));
    let difference = a.zip(b).map(|(a, b)| b - a);
    let percent = |amount: Option<f64>| Some(100.0 * amount? / a.filter(|&a| a > 0.0)?);
    Change {
        key: key.clone(),
        a,
        b,
        change_percent: percent(difference),
        noise_percent: percent(margin),
        exceeds_noise: difference.zip(margin).is_some_and(|(difference, margin)| difference.abs() > margin),
        is_worse: difference
            .is_some_and(|difference| if key.metric == Metric::BusbwGbS { difference < 0.0 } else { difference > 0.0 }),
    }
}

fn differences(runs: &[Run; 2], a: &Figures, b: &Figures) -> Vec<String> {
    let mut found = Vec::from_iter((a.ranks != b.ranks).then(|| format!("ranks ({} and {})", a.ranks, b.ranks)));
    let [Some(ours), Some(theirs)] = runs.each_ref().map(|run| run.summary.as_ref()) else {
        found.extend((a.traffic != b.traffic).then(|| "their collectives".to_owned()));
        return found;
    };
    found.extend((ours.mode != theirs.mode).then(|| format!("mode ({} and {})", ours.mode, theirs.mode)));
    found.extend((ours.layout != theirs.layout).then(|| "layout".to_owned()));
    let flags = WORKLOAD_FLAGS.into_iter().filter(|&flag| ours.flags.get(flag) != theirs.flags.get(flag));
    found.extend(flags.map(|flag| format!("--{flag}")));
    found
}
