//! `skewbench windows`.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use super::input::{Input, prepared};
use super::layout::LayoutFlags;
use super::output;
use super::period::Period;
use crate::analysis::windows::opus::{self, Kernel, Node, Parallelism};
use crate::analysis::windows::{Rails, measured};
use crate::cli::usage;
use crate::cli::values::number_within;
use crate::import::{Inputs, Rows};
use crate::report;
use crate::units::{Nanos, Span};

/// Find how long each rail is idle between one parallelism's traffic and the next
#[derive(clap::Args)]
#[command(after_help = "Examples:
  # What a 5 ms switch would cost
  skewbench windows run/ --reconfig-ms 5
  # Exports of nsys, which label no groups
  skewbench windows node*.sqlite --tp 8 --pp 4
  # The published method, with its two files
  skewbench windows node*.csv --method opus --csv out")]
pub struct Args {
    #[command(flatten)]
    input: Input,

    /// How circuits are formed
    #[arg(long, value_enum, default_value_t = Method::Measured)]
    method: Method,

    /// Say what a switch that takes this many milliseconds would hide and add
    #[arg(long, value_name = "X", value_parser = milliseconds, allow_negative_numbers = true)]
    reconfig_ms: Option<Nanos>,

    #[command(flatten)]
    layout: LayoutFlags,

    #[command(flatten)]
    period: Period,

    /// Write each rail's circuits and windows into this folder
    #[arg(long, value_name = "DIR")]
    csv: Option<PathBuf>,

    /// Print JSON instead of text
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Method {
    /// From matched collectives, for any layout
    Measured,
    /// As the Opus study did, for four nodes and two stages
    Opus,
}

fn milliseconds(text: &str) -> Result<Nanos, String> {
    number_within(text, 0.0, 1e9).map(|millis| Nanos::from_f64(millis * 1e6))
}

pub fn run(args: &Args) -> Result<()> {
    let period = args.period.window()?;
    let found = match args.method {
        Method::Measured => measured::rails(&args.input.load()?, args.layout.given(), period)?,
        Method::Opus if period != Span::ALWAYS => return Err(usage("--from and --to go with --method measured")),
        Method::Opus => by_opus(args)?,
    };
    output::warn(&found.warnings);
    if let Some(folder) = &args.csv {
        report::windows::write_csv(folder, &found)?;
    }
    if args.json {
        output::print_json(&report::windows::json(&found, args.reconfig_ms))
    } else {
        output::print(|out| report::windows::text(out, &found, args.reconfig_ms))
    }
}

fn by_opus(args: &Args) -> Result<Rails> {
    let inputs = Inputs::find(&args.input.paths)?;
    // The method depends on the order of a CSV's rows and on whole names, which a timeline does not keep.
    if let Some(files) = inputs.csv_files() {
        let read =
            |file: &PathBuf| labelled_node(file.clone()).with_context(|| format!("cannot use {}", file.display()));
        let nodes: Vec<Node> = files.iter().map(read).collect::<Result<_>>()?;
        return opus::rails(&nodes, false, Vec::from_iter(inputs.skipped()));
    }
    let timeline = prepared(&inputs, args.input.clock)?;
    opus::rails(&opus::nodes_of(&timeline, args.layout.given().ranks_per_node)?, timeline.simulated, timeline.warnings)
}

fn labelled_node(file: PathBuf) -> Result<Node> {
    let mut rows = Rows::open(&file)?;
    for (column, is_there) in rows.label_columns() {
        ensure!(
            is_there,
            "it has no `{column}` column; label its kernels, or use --method measured with --tp and --pp"
        );
    }
    let mut node = Node { name: file.display().to_string(), file, rails: Default::default() };
    while let Some(row) = rows.next_row()? {
        if let Some(parallelism) = row.parallelism.and_then(Parallelism::named) {
            let span = Span { start: row.start, end: row.start + row.duration };
            let kernel = Kernel { parallelism, span, bytes: row.bytes, may_anchor: row.name == parallelism.anchor() };
            node.rails.entry(row.device).or_default().push(kernel);
        }
    }
    Ok(node)
}
