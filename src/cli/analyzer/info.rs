//! `skewbench info`.

use std::path::PathBuf;

use anyhow::Result;

use super::input::Kernels;
use super::output;
use crate::{analysis, report};

/// Show a run's structure and totals, without reading its timestamps
#[derive(clap::Args)]
#[command(after_help = "Examples:
  # Ranks, operations, and what one iteration sends
  skewbench info run/
  # The same, for a script
  skewbench info run/ --json")]
pub struct Args {
    /// Files, or folders or archives of them
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,

    #[command(flatten)]
    kernels: Kernels,

    /// Print JSON instead of text
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let outline = args.kernels.inputs(&args.paths)?.outline(analysis::prepare)?;
    output::warn(&outline.warnings);
    if args.json {
        output::print_json(&report::json::Versioned::new(&outline))
    } else {
        output::print(|out| report::info::text(out, &outline))
    }
}
