//! `skewbench export`.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::input::InputFlags;
use super::layout::LayoutFlags;
use super::output;
use super::period::PeriodFlags;
use crate::analysis::windows::measured;
use crate::analysis::{self, Options};
use crate::cli::usage;
use crate::replay::{Plan, Replay, TimedPlan};
use crate::report::export::{ChakraExport, Destination, ExportFormat, ExportPlan};
use crate::report::tables::{ExportedRun, Table};
use crate::text::printable;
use crate::trace::summary::Summary;
use crate::units::Span;
use crate::{import, whole};

/// Write events and matched collectives for other tools, on one aligned clock
#[derive(clap::Args)]
#[command(after_help = "Examples:
  # For Perfetto. A name in .json gets Chrome's JSON
  skewbench export run/ --format perfetto -o run.pftrace
  # A folder with a file for each table
  skewbench export node*.sqlite --format parquet -o tables
  # One table
  skewbench export run/ --format csv --table collectives -o skew.csv
  skewbench export run/ --format csv --table node_windows -o windows.csv
  # The first two seconds, for Vampir or ViTE
  skewbench export run/ --format otf2 --to 2s -o archive
  # A typical step, or a saved plan, for ASTRA-sim
  skewbench export run/ --format chakra -o step")]
pub struct Args {
    #[command(flatten)]
    input: InputFlags,

    /// What to write
    #[arg(long, value_enum, ignore_case = true)]
    format: ExportFormat,

    /// A file for perfetto, and a folder for the others. An earlier export there is replaced
    #[arg(short, long, value_name = "OUT")]
    out: PathBuf,

    /// Write this table alone, to the file OUT. The two of windows are written only so [default: events, if OUT ends in .csv or .parquet]
    #[arg(long, value_enum, value_name = "NAME")]
    table: Option<Table>,

    #[command(flatten)]
    period: PeriodFlags,

    #[command(flatten)]
    layout: LayoutFlags,
}

fn check_flags(args: &Args) -> Result<()> {
    if args.table.is_some() && !matches!(args.format, ExportFormat::Csv | ExportFormat::Parquet) {
        return Err(usage("--table goes with --format csv or parquet"));
    }
    if args.layout.given().says_anything() && !args.table.is_some_and(Table::is_of_rails) {
        return Err(usage("--tp, --pp and --ranks-per-node go with --table windows or node_windows"));
    }
    if args.format == ExportFormat::Chakra && args.period.span()? != Span::ALWAYS {
        return Err(usage("--format chakra writes one typical step; leave --from and --to out"));
    }
    if args.out == Path::new("-") {
        return Err(usage("give -o a name, or /dev/stdout to send one file to standard output"));
    }
    Ok(())
}

/// Any recording is spared, given or not: `-o *.trace` takes the first input for the output.
/// An earlier export is no recording, and is spared only if it is among the `inputs`.
fn spare_inputs(destination: &Destination, inputs: &[PathBuf]) -> Result<()> {
    let inputs = Vec::from_iter(inputs.iter().filter_map(|input| input.canonicalize().ok()));
    let is_read = |target: &Path| {
        target
            .canonicalize()
            .is_ok_and(|own| own.ancestors().take(2).any(|path| inputs.iter().any(|input| input == path)))
    };
    for target in destination.targets().filter(|target| target.is_file() && !whole::is_stream(target)) {
        if import::is_our_otf2(&target) && !is_read(&target) {
            continue;
        }
        ensure!(
            !import::is_input(&target) && !Plan::is_at(&target) && !target.ends_with(Summary::FILE),
            "{} is part of a recorded run, and an export never overwrites an input; give another -o",
            target.display()
        );
    }
    Ok(())
}

pub fn run(args: &Args) -> Result<()> {
    check_flags(args)?;
    let mut paths = if args.format == ExportFormat::Chakra { export_step(args)? } else { export_events(args)? };
    // On standard output, a name would become part of the export.
    paths.retain(|path| !whole::is_stream(path));
    output::print(|out| paths.iter().try_for_each(|path| writeln!(out, "{}", printable(&path.to_string_lossy()))))
}

fn export_step(args: &Args) -> Result<Vec<PathBuf>> {
    let (plan, warnings) = args.input.read_plan()?;
    let replay = Replay::new(TimedPlan::new(plan)?, false, None)?;
    replay.require_sizes()?;
    let export = ChakraExport::new(&replay, &args.out)?;
    spare_inputs(&export.destination, &args.input.paths)?;
    export.write()?;
    output::warn(&[warnings, replay.warnings()].concat());
    Ok(export.paths_to_give().into())
}

fn export_events(args: &Args) -> Result<Vec<PathBuf>> {
    let (period, plan) = (args.period.span()?, ExportPlan::new(args.format, &args.out, args.table)?);
    spare_inputs(&plan.destination, &args.input.paths)?;
    let timeline = args.input.load()?;
    let mut findings = analysis::analyze(&timeline, Options::listing_none(period))?;
    let wants_rails = args.table.is_some_and(Table::is_of_rails);
    let rails = wants_rails.then(|| measured::rails(&timeline, args.layout.given(), period)).transpose()?;
    findings.warnings.extend(rails.as_ref().map_or(Vec::new(), |found| found.warnings_besides(&findings.warnings)));
    let note = plan.write(&ExportedRun::new(&timeline, &findings).with_rails(rails.as_ref()))?;
    output::warn(&findings.warnings);
    note.into_iter().for_each(output::note);
    Ok(plan.files_to_open().collect())
}
