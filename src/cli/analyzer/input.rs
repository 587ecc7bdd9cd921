//! The flags that say what to read, for every command that reads traces.

use std::path::PathBuf;

use anyhow::Result;

use crate::cli::replay::read_plan;
use crate::import::Inputs;
use crate::load::{self, ClockChoice};
use crate::replay::Plan;
use crate::trace::{Timeline, Warning};

#[derive(clap::Args)]
pub struct InputFlags {
    /// Files, or folders or archives of them. The format is told from the content
    #[arg(required = true, value_name = "PATH")]
    pub paths: Vec<PathBuf>,

    /// Whether to align the clocks of different hosts
    #[arg(long, value_enum, default_value_t = ClockChoice::Auto)]
    pub clock: ClockChoice,

    /// Judge transfers though a proxy's ranks shared cores, as where the network is much slower than they are
    #[arg(long)]
    check_links: bool,

    #[command(flatten)]
    kernels: KernelFlags,
}

#[derive(clap::Args)]
pub struct KernelFlags {
    /// A list of kernel names, with what each does. It extends and overrules the built-in one
    #[arg(long = "kernels", id = "kernels", value_name = "FILE")]
    file: Option<PathBuf>,
}

impl KernelFlags {
    pub fn inputs(&self, paths: &[PathBuf]) -> Result<Inputs> {
        Inputs::find_with_kernels(paths, self.file.as_deref())
    }
}

impl InputFlags {
    pub fn find(&self) -> Result<Inputs> {
        self.kernels.inputs(&self.paths)
    }

    pub fn read_plan(&self) -> Result<(Plan, Vec<Warning>)> {
        read_plan(&self.paths, self.kernels.file.as_deref(), self.clock)
    }

    pub fn load(&self) -> Result<Timeline> {
        let mut timeline = load::timeline_at(&self.paths, self.kernels.file.as_deref(), self.clock)?;
        timeline.capabilities.network_sets_pace = self.check_links;
        Ok(timeline)
    }
}
