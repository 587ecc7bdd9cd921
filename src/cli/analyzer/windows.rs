//! `skewbench windows`.

use std::path::PathBuf;

use anyhow::Result;

use super::input::InputFlags;
use super::layout::LayoutFlags;
use super::output;
use super::period::PeriodFlags;
use crate::analysis::windows::{Rails, WindowMethod, measured, opus};
use crate::cli::usage;
use crate::cli::values::milliseconds;
use crate::load::{self, ClockChoice};
use crate::report::windows::{csv, json, text};
use crate::units::{Nanos, Span};

/// Find how long each rail is idle between one parallelism's traffic and the next
#[derive(clap::Args)]
#[command(after_help = "Examples:
  # What switches of 1, 10 and 50 ms would cost
  skewbench windows run/ --reconfig-ms 1,10,50
  # Exports of nsys, which label no groups
  skewbench windows node*.sqlite --tp 8 --pp 4
  # The published method, with its two files
  skewbench windows node*.csv --method opus --csv out")]
pub struct Args {
    #[command(flatten)]
    input: InputFlags,

    /// How circuits are formed
    #[arg(long, value_enum, default_value_t = WindowMethod::Measured)]
    method: WindowMethod,

    /// Say what a switch that takes this many milliseconds would hide and add. Several: 1,10,50
    #[arg(long, value_name = "X", value_parser = milliseconds, value_delimiter = ',', allow_negative_numbers = true)]
    reconfig_ms: Vec<Nanos>,

    #[command(flatten)]
    layout: LayoutFlags,

    #[command(flatten)]
    period: PeriodFlags,

    /// Write each rail's circuits and rail-wide windows into this folder, as the Opus study's scripts do
    #[arg(long, value_name = "DIR")]
    csv: Option<PathBuf>,

    /// Print JSON instead of text
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let period = args.period.span()?;
    let found = match args.method {
        WindowMethod::Measured => measured::rails(&args.input.load()?, args.layout.given(), period)?,
        WindowMethod::Opus if period != Span::ALWAYS => return Err(usage("--from and --to go with --method measured")),
        WindowMethod::Opus => by_opus(args)?,
    };
    output::warn(&found.warnings);
    if let Some(folder) = &args.csv {
        csv::write(folder, &found)?.into_iter().for_each(output::note);
    }
    if args.json {
        output::print_json(&json::document(&found, &args.reconfig_ms))
    } else {
        output::print(|out| text::write(out, &found, &args.reconfig_ms))
    }
}

fn by_opus(args: &Args) -> Result<Rails> {
    let (inputs, layout, clock) = (args.input.find()?, args.layout.given(), args.input.clock);
    let files = inputs.labelled()?;
    let found = match &files {
        Some(files) => opus::of_files(files, inputs.skipped().warnings)?,
        None => opus::of_timeline(&load::timeline(&inputs, clock)?, layout.ranks_per_node)?,
    };
    for (is_given, flag, why) in [
        (clock == ClockChoice::Recorded, "--clock recorded", "always aligns the nodes on its anchors"),
        (layout.tp.or(layout.pp).is_some(), "--tp or --pp", "has its own labels and two stages"),
        (files.is_some() && layout.ranks_per_node.is_some(), "--ranks-per-node", "takes each CSV for a node"),
    ] {
        if is_given {
            output::note(format_args!("note: {flag} has no effect with --method opus, which {why}"));
        }
    }
    Ok(found)
}
