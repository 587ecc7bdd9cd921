//! `skewbench windows`.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::value_parser;

use super::input::{Input, prepared};
use super::output;
use crate::analysis::windows::opus::{self, Kernel, Node, Parallelism};
use crate::analysis::windows::{Degrees, Rails, measured};
use crate::cli::values::number_within;
use crate::import::{Inputs, Rows};
use crate::report;
use crate::units::{Nanos, Span};

/// Find how long each rail is idle between one parallelism's traffic and the next
#[derive(clap::Args)]
#[command(after_help = "Examples:
  skewbench windows run/ --reconfig-ms 5             what a 5 ms switch would cost
  skewbench windows node*.sqlite --tp 8 --pp 4       nsys exports, which label no groups
  skewbench windows node*.csv --method opus --csv out  the published method, with its two files")]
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
    layout: Layout,

    /// Write each rail's circuits and windows into this folder
    #[arg(long, value_name = "DIR")]
    csv: Option<PathBuf>,

    /// Print JSON instead of text
    #[arg(long)]
    json: bool,
}

/// What a trace may not say of its job.
#[derive(clap::Args)]
pub struct Layout {
    /// The job's tensor-parallel degree, to label groups that the trace does not
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    tp: Option<u32>,

    /// The job's pipeline stages, for the same
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pp: Option<u32>,

    /// Take each N ranks to be a node, whatever hosts they ran on
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub ranks_per_node: Option<u32>,
}

impl Layout {
    pub fn degrees(&self) -> Option<Degrees> {
        self.tp.or(self.pp).map(|_| Degrees { tp: self.tp.unwrap_or(1), pp: self.pp.unwrap_or(1) })
    }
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
    let found = match args.method {
        Method::Measured => measured::rails(&args.input.load()?, args.layout.ranks_per_node, args.layout.degrees())?,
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
    opus::rails(&opus::nodes_of(&timeline, args.layout.ranks_per_node)?, timeline.simulated, timeline.warnings)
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
