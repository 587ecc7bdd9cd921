//! Two runs side by side, for a terminal.

use std::io::{Result, Write};
use std::path::Path;

use super::network;
use crate::analysis::compare::networks::NetworkComparison;
use crate::analysis::compare::{Gate, GateOutcome, MIN_ITERATIONS, Metric, MetricChange, MetricValue, RunComparison};
use crate::text::{counted, figure, printable, rank_list, table};

/// Whether B is slower, and if so where.
pub fn outcome(comparison: &RunComparison) -> Vec<String> {
    let time = &comparison.metrics[0];
    let mut lines = vec![match (time.change_percent, time.noise_percent) {
        (Some(change), _) if time.exceeds_noise => {
            format!("B is {:.1}% {} than A.", change.abs(), if time.worse { "slower" } else { "faster" })
        }
        (Some(change), Some(noise)) => {
            format!("No difference is sure: B's iterations differ by {change:+.1}%, and the noise is {noise:.1}%.")
        }
        _ => "There are too few iterations to say which is faster.".to_owned(),
    }];
    let grown = comparison.breakdown.iter().find(|part| comparison.grew.as_ref() == Some(&part.metric));
    if let Some((part, growth)) = grown.and_then(|part| Some((title(part), part.growth()?))) {
        lines.push(format!("Of the mean rank's time, {part} grew most: by {growth} an iteration."));
    }
    lines
}

/// What A and B are.
pub fn sides(paths: [&Path; 2], comparison: &RunComparison) -> [String; 2] {
    [0, 1].map(|index| {
        let (path, iterations) = (paths[index].to_string_lossy(), counted(comparison.iterations[index], "iteration"));
        let stalling = &comparison.stalling_ranks[index];
        let notes = [
            (index == 0 && comparison.baseline_runs > 1).then(|| format!("of {} runs", comparison.baseline_runs)),
            comparison.simulated[index].then(|| "simulated".to_owned()),
            (!comparison.iterations_marked[index]).then(|| "found from repetition".to_owned()),
            (!comparison.complete[index]).then(|| "did not finish".to_owned()),
            (!stalling.is_empty())
                .then(|| format!("stalls of {} are not taken for noise", rank_list(stalling.iter().copied()))),
        ];
        let notes: String = notes.into_iter().flatten().map(|note| format!(" ({note})")).collect();
        format!("{}, {iterations}{notes}", printable(&path))
    })
}

pub fn text(out: &mut impl Write, paths: [&Path; 2], comparison: &RunComparison) -> Result<()> {
    let [a, b] = sides(paths, comparison);
    writeln!(out, "{}\n  A: {a}\n  B: {b}", outcome(comparison).join("\n"))?;
    changes(out, "mean of an iteration", &comparison.metrics)?;
    if comparison.breakdown.is_empty() { Ok(()) } else { changes(out, "of the mean rank", &comparison.breakdown) }
}

pub fn network_outcome(comparison: &NetworkComparison) -> String {
    let worse = comparison.metrics.iter().filter(|one| one.worse).count();
    let (faults, worse) = (counted(comparison.new_faults.len(), "new fault"), counted(worse, "figure"));
    format!("B's network has {faults}, and is worse than A's beyond the noise in {worse}.")
}

pub fn unshared_faults(comparison: &NetworkComparison) -> impl Iterator<Item = String> {
    let sides = [("B", &comparison.new_faults), ("A", &comparison.gone_faults)].into_iter();
    sides.flat_map(|(side, faults)| faults.iter().map(move |one| format!("Only in {side}: {}", network::fault(one))))
}

pub fn networks(out: &mut impl Write, paths: [&Path; 2], comparison: &NetworkComparison) -> Result<()> {
    writeln!(out, "{}", network_outcome(comparison))?;
    for (name, path) in ["A", "B"].into_iter().zip(paths) {
        writeln!(out, "  {name}: {}", printable(&path.to_string_lossy()))?;
    }
    unshared_faults(comparison).try_for_each(|line| writeln!(out, "{}", printable(&line)))?;
    changes(out, "mean", &comparison.metrics)
}

pub fn network_gate_failure([a, b]: [&Path; 2], gate: &Gate) -> Option<String> {
    let (a, b, limit) = (a.display(), b.display(), gate.limit_percent);
    match gate.outcome {
        GateOutcome::Pass | GateOutcome::Unsure => None,
        GateOutcome::Fail => {
            Some(format!("{b} has a fault that {a} has not, or is slower by more than --fail-above {limit}"))
        }
        GateOutcome::Unmeasured => {
            Some(format!("--fail-above needs pairs, of runs that finished, in both {a} and {b}"))
        }
    }
}

/// Why `--fail-above` fails, if it does.
pub fn gate_failure(paths: [&Path; 2], comparison: &RunComparison) -> Option<String> {
    let (gate, [a, b]) = (comparison.gate.as_ref()?, paths.map(Path::display));
    Some(match (gate.outcome, comparison.metrics[0].change_percent) {
        (GateOutcome::Pass | GateOutcome::Unsure, _) => return None,
        (GateOutcome::Fail, Some(percent)) => {
            format!("{b} is {percent:.1}% slower than {a}, and --fail-above is {}", gate.limit_percent)
        }
        // A gate that could not measure must not pass.
        _ if comparison.complete == [true; 2] => {
            format!("--fail-above needs {MIN_ITERATIONS} iterations or more in both {a} and {b}")
        }
        _ => {
            let stopped = if comparison.complete[0] { b } else { a };
            format!("{stopped} did not finish, so --fail-above cannot pass; `skewbench analyze` shows how far it got")
        }
    })
}

pub fn title(change: &MetricChange) -> String {
    match change.metric {
        Metric::IterationNs => "iteration time".to_owned(),
        Metric::ExposedNs => "exposed communication".to_owned(),
        Metric::SkewNs => "total skew".to_owned(),
        Metric::BusbwGbS => format!("busbw, {}", change.collective.as_deref().unwrap_or_default()),
        Metric::ComputeNs => "compute".to_owned(),
        Metric::TransferNs => "exposed transfer".to_owned(),
        Metric::WaitNs => "waiting for others".to_owned(),
        Metric::PairGbS => format!("pairs {}", change.collective.as_deref().unwrap_or("of all hosts")),
        Metric::LatencyNs => "latency".to_owned(),
        Metric::LoadGbS => "a host under load".to_owned(),
        Metric::IdleNs => "idle time".to_owned(),
    }
}

fn changes(out: &mut impl Write, title: &str, all: &[MetricChange]) -> Result<()> {
    writeln!(out, "\n{}", table(&[title, "A", "B", "change", "noise", "beyond noise"], 1, all.iter().map(row)))
}

fn row(change: &MetricChange) -> Vec<String> {
    let cells = [
        change.a.map(value),
        change.b.map(value),
        change.change_percent.map(|percent| format!("{percent:+.1}%")),
        change.noise_percent.map(|percent| format!("{percent:.1}%")),
        change.exceeds_noise.then(|| if change.worse { "worse" } else { "better" }.to_owned()),
    ];
    [title(change)].into_iter().chain(cells.map(|cell| cell.unwrap_or_else(|| "-".to_owned()))).collect()
}

fn value(value: MetricValue) -> String {
    match value {
        MetricValue::Time(time) => time.to_string(),
        MetricValue::GigabytesPerSecond(rate) => {
            format!("{} GB/s", if rate < 1.0 { figure(rate) } else { format!("{rate:.3}") })
        }
    }
}
