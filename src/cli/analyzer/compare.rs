//! `skewbench compare`.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail, ensure};

use super::input::KernelFlags;
use super::output;
use crate::analysis::compare::{AnyComparison, ComparedRun, GateOutcome, compare, networks};
use crate::cli::values::number_within;
use crate::load::{self, ClockChoice};
use crate::report;
use crate::trace::summary::Summary;
use crate::trace::{Warning, WarningKind};

/// Show what changed between two runs, and whether it exceeds their noise
#[derive(clap::Args)]
#[command(after_help = "Examples:
  # Side by side
  skewbench compare before/ after/
  # Exit 1 if after/ is over 3% slower, beyond the noise
  skewbench compare before/ after/ --fail-above 3
  # Against all earlier runs, and failing too if the noise could hide 3%
  skewbench compare history/ today/ --fail-above 3 --fail-on unsure")]
pub struct Args {
    /// A run's folder or summary.json, anything that analyze reads, or a folder of earlier runs' folders
    a: PathBuf,

    /// The run to hold against it
    b: PathBuf,

    /// Exit 1 if B's iterations are longer by more than this, and by more than the noise, or if a run did not finish
    #[arg(long, value_name = "PERCENT", value_parser = percent, allow_negative_numbers = true)]
    fail_above: Option<f64>,

    /// Exit 1 on these outcomes of --fail-above too, with commas between them. It always does on all but `unsure`
    #[arg(long, value_name = "OUTCOMES", value_delimiter = ',', requires = "fail_above")]
    fail_on: Vec<GateOutcome>,

    #[command(flatten)]
    kernels: KernelFlags,

    /// Print JSON instead of text
    #[arg(long)]
    json: bool,
}

fn percent(text: &str) -> Result<f64, String> {
    number_within(text.trim_end_matches('%'), 0.0, 1e6)
}

fn read(path: &Path, kernels: &KernelFlags) -> Result<ComparedRun> {
    let inputs = kernels.inputs(&[path.to_owned()])?;
    let summary = inputs.summary()?;
    let has_iterations = inputs.has_events() && summary.as_ref().is_none_or(|summary| summary.network.is_none());
    Ok(ComparedRun {
        summary,
        timeline: has_iterations.then(|| load::timeline(&inputs, ClockChoice::Auto)).transpose()?,
    })
}

/// The runs that finished, in order of name and without `later`, where `a` is a folder of runs. Otherwise `a` itself.
fn baseline(a: &Path, kernels: &KernelFlags, later: &ComparedRun) -> Result<(Vec<ComparedRun>, Vec<Warning>)> {
    let is_run = |folder: &Path| folder.join(Summary::FILE).is_file();
    let inside = std::fs::read_dir(a).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut folders = Vec::from_iter(inside.filter(|folder| is_run(folder) && !is_run(a)));
    if folders.is_empty() {
        return Ok((vec![read(a, kernels)?], Vec::new()));
    }
    folders.sort();
    let later = later.summary.as_ref().map(|summary| &summary.run);
    let (mut runs, mut warnings) = (Vec::new(), Vec::new());
    for folder in folders {
        let summary = Summary::read(&folder.join(Summary::FILE))?;
        if !summary.complete {
            warnings
                .push(WarningKind::Incomplete.saying(format!("{} did not finish, and is left out", folder.display())));
        } else if later != Some(&summary.run) {
            runs.push(read(&folder, kernels)?);
        }
    }
    ensure!(!runs.is_empty(), "{} holds no earlier run that finished", a.display());
    Ok((runs, warnings))
}

pub fn network(run: &ComparedRun) -> Option<networks::CheckedRun<'_>> {
    run.summary.as_ref().and_then(|summary| Some((summary, summary.network.as_ref()?)))
}

/// Holds `later`, which was read from the second of `paths`, against the first. Its warnings are given here.
pub fn against(
    paths: [&Path; 2],
    kernels: &KernelFlags,
    later: &ComparedRun,
    limit: Option<f64>,
) -> Result<AnyComparison> {
    let (earlier, left_out) = baseline(paths[0], kernels, later)?;
    let checks = Vec::from_iter(earlier.iter().filter_map(network));
    let mut comparison = match network(later) {
        Some(later) if checks.len() == earlier.len() => {
            AnyComparison::Networks(networks::compare(&checks, later, limit))
        }
        None if checks.is_empty() => AnyComparison::Runs(compare(&earlier, later, limit)?),
        _ => {
            let [a, b] = paths.map(Path::display);
            bail!("of {a} and {b}, only some runs are netcheck's; compare those with each other")
        }
    };
    let warnings = match &mut comparison {
        AnyComparison::Runs(runs) => &mut runs.warnings,
        AnyComparison::Networks(networks) => &mut networks.warnings,
    };
    warnings.extend(left_out);
    output::warn(warnings);
    Ok(comparison)
}

pub fn run(args: &Args) -> Result<()> {
    let (later, paths) = (read(&args.b, &args.kernels)?, [&*args.a, &*args.b]);
    let (gate, failure) = match against(paths, &args.kernels, &later, args.fail_above)? {
        AnyComparison::Networks(comparison) => {
            output::print_json_or_text(args.json, &comparison, |out| {
                report::compare::networks(out, paths, &comparison)
            })?;
            let failure = comparison.gate.as_ref().and_then(|gate| report::compare::network_gate_failure(paths, gate));
            (comparison.gate, failure)
        }
        AnyComparison::Runs(comparison) => {
            output::print_json_or_text(args.json, &comparison, |out| report::compare::text(out, paths, &comparison))?;
            let failure = report::compare::gate_failure(paths, &comparison);
            (comparison.gate, failure)
        }
    };
    failure.map_or(Ok(()), |why| Err(anyhow!(why)))?;
    let fails = gate.is_some_and(|gate| args.fail_on.contains(&gate.outcome));
    ensure!(!fails, "the noise could hide more than --fail-above, and --fail-on names `unsure`");
    Ok(())
}
