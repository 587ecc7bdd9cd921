//! The flags that say what to read, for every command that reads traces.

use std::path::PathBuf;

use anyhow::Result;

use super::sharing::Sharing;
use crate::cli::replay::read_plan;
use crate::import::{Imported, Inputs, Readers};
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
    pub kernels: KernelFlags,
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

    /// As a command line has them.
    pub fn words(&self) -> Vec<String> {
        // A path that begins like a flag would be taken for one.
        let path = |path: &PathBuf| match path.to_string_lossy() {
            text if text.starts_with('-') => format!("./{text}"),
            text => text.into_owned(),
        };
        let mut words = Vec::from_iter(self.paths.iter().map(path));
        words.extend(self.kernels.file.iter().flat_map(|file| ["--kernels".to_owned(), path(file)]));
        if self.clock == ClockChoice::Recorded {
            words.extend(["--clock", "recorded"].map(str::to_owned));
        }
        words.extend(self.check_links.then(|| "--check-links".to_owned()));
        words
    }

    pub fn read_plan(&self) -> Result<(Plan, Vec<Warning>)> {
        read_plan(&self.paths, self.kernels.file.as_deref(), self.clock)
    }

    pub fn load(&self) -> Result<Timeline> {
        self.load_with(Sharing::default())
    }

    pub fn load_with(&self, sharing: Sharing) -> Result<Timeline> {
        self.aligned(sharing.read(|readers| self.find()?.read(readers))?)
    }

    pub fn timeline(&self, inputs: &Inputs) -> Result<Timeline> {
        self.aligned(inputs.read(Readers::ALONE)?)
    }

    fn aligned(&self, imported: Imported) -> Result<Timeline> {
        let mut timeline = load::aligned(imported, self.clock)?;
        timeline.capabilities.network_sets_pace = self.check_links;
        Ok(timeline)
    }
}
