//! `skewbench models`.

use anyhow::Result;

use super::output;
use crate::report::models::CatalogListing;
use crate::trace::WarningKind;
use crate::workload::catalog;
use crate::workload::dlnetbench::Stats;

/// List the built-in models and accelerators
#[derive(clap::Args)]
#[command(after_help = "Examples:
  skewbench models
  skewbench models --model checkpoint/config.json")]
pub struct Args {
    /// Show this model instead: a name, a model file, a DLNetBench stats file, or a Hugging Face config.json or its folder
    #[arg(long, value_name = "NAME|FILE")]
    model: Option<String>,

    /// Print JSON instead of text
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let (models, accelerators) = match &args.model {
        Some(model) => match Stats::file_named(model) {
            Some(path) => (vec![Stats::read(path, true)?.model], Vec::new()),
            None => (vec![catalog::find(model)?], Vec::new()),
        },
        None => (catalog::built_in(), catalog::built_in()),
    };
    let assumed = models.iter().filter_map(|model| model.assumed.as_ref());
    output::warn(&Vec::from_iter(assumed.map(|sizes| WarningKind::AssumedSizes.saying(sizes))));
    let listing = CatalogListing::new(&models, &accelerators);
    output::print_json_or_text(args.json, &listing, |out| listing.write(out))
}
