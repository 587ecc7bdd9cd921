//! `skewbench info`.

use std::path::PathBuf;

use anyhow::Result;

use super::input::KernelFlags;
use super::output;
use crate::{load, report};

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
    kernels: KernelFlags,

    /// Print JSON instead of text
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let info = load::run_info(&args.kernels.inputs(&args.paths)?)?;
    output::warn(&info.warnings);
    output::print_json_or_text(args.json, &info, |out| report::info::text(out, &info))
}
