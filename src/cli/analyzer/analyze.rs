//! `skewbench analyze`.

use anyhow::{Result, ensure};

use super::input::InputFlags;
use super::output;
use super::period::{PeriodFlags, with_unit};
use super::sharing::{MpiChoice, Sharing};
use crate::analysis::{self, Options, Verdict};
use crate::report;
use crate::report::text::TextExtras;
use crate::text::value_name;
use crate::units::Nanos;

const DEFAULT_THRESHOLD: Nanos = Nanos::micros(500);
const DEFAULT_TOP: usize = 10;

/// Say where a job's time goes, why it is slow, and what mending that would save
#[derive(clap::Args)]
#[command(after_help = "Examples:
  # A proxy's output folder
  skewbench analyze run/
  # With tables by collective, group, rank and step
  skewbench analyze run/ --details
  # Exports of nsys, listing skew over 1 ms
  skewbench analyze node*.sqlite --threshold 1000
  # Without the first 30 seconds, for a script
  skewbench analyze run/ --from 30s --json --fail-on straggler,hang")]
pub struct Args {
    #[command(flatten)]
    input: InputFlags,

    /// Add tables by collective, group, rank and step, and of bandwidth
    #[arg(long)]
    details: bool,

    /// List occurrences with more skew than this. Microseconds, or with a unit: 2ms [default: 500]
    #[arg(long, value_name = "US", value_parser = microseconds, allow_negative_numbers = true)]
    threshold: Option<Nanos>,

    /// List this many of each kind of collective, the worst first [default: 10]
    #[arg(long, value_name = "N", conflicts_with = "all")]
    top: Option<usize>,

    /// List every occurrence over the threshold, and every row of a table
    #[arg(long)]
    all: bool,

    #[command(flatten)]
    period: PeriodFlags,

    /// Exit 1, after the report, if the verdict is one of these, with commas between them
    #[arg(long, value_name = "VERDICTS", value_delimiter = ',')]
    fail_on: Vec<Verdict>,

    /// Print JSON instead of text
    #[arg(long)]
    json: bool,

    /// Whether to share the reading of files among the processes of mpirun or srun
    #[arg(long, value_enum, default_value_t = MpiChoice::Auto)]
    mpi: MpiChoice,
}

fn microseconds(text: &str) -> Result<Nanos, &'static str> {
    let micros = text.parse::<f64>().ok().filter(|micros| micros.is_finite() && *micros >= 0.0);
    micros
        .map(|micros| Nanos::from_f64(micros * 1e3))
        .or_else(|| with_unit(text))
        .ok_or("give a number of microseconds, 0 or more, or a time such as 2ms")
}

pub fn run(args: &Args) -> Result<()> {
    let Some(sharing) = Sharing::start(args.mpi)? else { return Ok(()) };
    let window = args.period.span()?;
    let timeline = args.input.load_with(sharing)?;
    let threshold = args.threshold.unwrap_or(DEFAULT_THRESHOLD);
    let top = (!args.all).then(|| args.top.unwrap_or(DEFAULT_TOP));
    let findings = analysis::analyze(&timeline, Options { threshold, top, window })?;
    if args.json {
        output::warn(&findings.warnings);
        output::print_json(&report::json::analysis(&timeline, &findings))?;
    } else {
        let occurrences = args.threshold.is_some() || args.top.is_some() || args.all;
        let extras = TextExtras { details: args.details, occurrences };
        output::warn(&report::text::warnings(&findings, extras));
        output::print(|out| report::text::analysis(out, &timeline, &findings, extras))?;
    }
    let verdict = findings.verdict;
    ensure!(!args.fail_on.contains(&verdict), "the verdict is {}, which --fail-on names", value_name(verdict));
    Ok(())
}
