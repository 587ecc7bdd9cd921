//! `skewbench compare`.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::input::{ClockChoice, Kernels, prepared};
use super::output;
use crate::analysis::compare::{self, Gate, Outcome, Run};
use crate::cli::values::number_within;
use crate::report;

/// Show what changed between two runs, and whether it exceeds their noise
#[derive(clap::Args)]
#[command(after_help = "Examples:
  # Side by side
  skewbench compare before/ after/
  # Exit 1 if after/ is over 3% slower, beyond the noise
  skewbench compare before/ after/ --fail-above 3")]
pub struct Args {
    /// A run's folder or summary.json, or anything that analyze reads
    a: PathBuf,

    /// The run to hold against it
    b: PathBuf,

    /// Exit 1 if B's iterations are longer by more than this, and by more than the noise, or if a run did not finish
    #[arg(long, value_name = "PERCENT", value_parser = percent, allow_negative_numbers = true)]
    fail_above: Option<f64>,

    #[command(flatten)]
    kernels: Kernels,

    /// Print JSON instead of text
    #[arg(long)]
    json: bool,
}

fn percent(text: &str) -> Result<f64, String> {
    number_within(text.trim_end_matches('%'), 0.0, 1e6)
}

fn load(path: &Path, kernels: &Kernels) -> Result<Run> {
    let inputs = kernels.inputs(&[path.to_owned()])?;
    let timeline = inputs.has_events().then(|| prepared(&inputs, ClockChoice::Auto)).transpose()?;
    Ok(Run { summary: inputs.summary()?, timeline })
}

pub fn run(args: &Args) -> Result<()> {
    let comparison =
        compare::compare(&[load(&args.a, &args.kernels)?, load(&args.b, &args.kernels)?], args.fail_above)?;
    output::warn(&comparison.warnings);
    if args.json {
        output::print_json(&report::json::Versioned::new(&comparison))?;
    } else {
        output::print(|out| report::compare::text(out, [&args.a, &args.b], &comparison))?;
    }
    let Some(Gate { limit_percent, outcome }) = comparison.gate else { return Ok(()) };
    let (a, b) = (args.a.display(), args.b.display());
    match (outcome, comparison.metrics[0].change_percent) {
        (Outcome::Pass | Outcome::Unsure, _) => Ok(()),
        (Outcome::Fail, Some(percent)) => {
            bail!("{b} is {percent:.1}% slower than {a}, and --fail-above is {limit_percent}")
        }
        // A gate that could not measure must not pass.
        _ if comparison.complete == [true; 2] => bail!("--fail-above needs 2 iterations or more in both {a} and {b}"),
        _ => {
            let stopped = if comparison.complete[0] { b } else { a };
            bail!("{stopped} did not finish, so --fail-above cannot pass; `skewbench analyze` shows how far it got")
        }
    }
}
