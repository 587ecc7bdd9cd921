//! `skewbench windows`.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::input::{ClockChoice, Input, prepared};
use super::layout::LayoutFlags;
use super::output;
use super::period::Period;
use crate::analysis::windows::{Method, Rails, measured, opus};
use crate::cli::usage;
use crate::cli::values::number_within;
use crate::report::windows::{csv, json, text};
use crate::text::{counted, printable, some_of};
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
    input: Input,

    /// How circuits are formed
    #[arg(long, value_enum, default_value_t = Method::Measured)]
    method: Method,

    /// Say what a switch that takes this many milliseconds would hide and add. Several: 1,10,50
    #[arg(long, value_name = "X", value_parser = milliseconds, value_delimiter = ',', allow_negative_numbers = true)]
    reconfig_ms: Vec<Nanos>,

    #[command(flatten)]
    layout: LayoutFlags,

    #[command(flatten)]
    period: Period,

    /// Write each rail's circuits and rail-wide windows into this folder, as the Opus study's scripts do
    #[arg(long, value_name = "DIR")]
    csv: Option<PathBuf>,

    /// Print JSON instead of text
    #[arg(long)]
    json: bool,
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
        write_csv(folder, &found)?;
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
        Some(files) => opus::of_files(files, Vec::from_iter(inputs.skipped()))?,
        None => opus::of_timeline(&prepared(&inputs, clock)?, layout.ranks_per_node)?,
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

fn write_csv(folder: &Path, found: &Rails) -> Result<()> {
    let names = |files: &[PathBuf]| some_of(files.iter().filter_map(|file| Some(file.file_name()?.display())));
    let written = csv::write(folder, found)?;
    let place = printable(&folder.to_string_lossy()).into_owned();
    let others = if written.len() > 2 { ", and the same for each other rail" } else { "" };
    let first = names(&written[..written.len().min(2)]);
    output::note(format_args!("Wrote {} in {place}: {first}{others}", counted(written.len(), "file")));
    let left = csv::left_over(folder, &written);
    if !left.is_empty() {
        output::note(format_args!(
            "warning: {place} also holds files that are not of this run: {}. Remove them, or use a new folder",
            names(&left)
        ));
    }
    Ok(())
}
