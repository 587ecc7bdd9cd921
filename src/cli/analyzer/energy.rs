//! `skewbench energy`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::output;
use crate::energy::load;
use crate::import::Inputs;
use crate::report;
use crate::text::path_list;

/// Estimate the energy of each kind of operation, in a run with --energy
#[derive(clap::Args)]
#[command(after_help = "Examples:
  mpirun -n 8 dp --energy --min-time 10 --out run
  skewbench energy run")]
pub struct Args {
    /// The run's folder, or its traces
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,

    /// Print JSON instead of text
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let energy = load(&Inputs::find(&args.paths)?)?.with_context(|| {
        let paths = path_list(&args.paths);
        format!(
            "there are no energy samples in {paths}. Run a proxy or `record` with --energy, and give its whole folder"
        )
    })?;
    output::warn(&energy.warnings);
    output::print_json_or_text(args.json, &energy, |out| writeln!(out, "{}", report::energy::text(&energy)))
}
