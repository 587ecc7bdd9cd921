//! `--backend`, for all that runs under a launcher.

use anyhow::Result;

use super::{run, usage};
use crate::backend::BackendKind;

#[derive(Clone, Copy, Debug, clap::Args)]
pub struct BackendFlag {
    /// The communication library
    #[arg(id = "backend", long = "backend", help_heading = run::HEADING, value_name = "NAME", value_enum)]
    #[arg(env = "SKEWBENCH_BACKEND", hide_env_values = true)]
    #[arg(default_value = BackendKind::implied().map(BackendKind::name), required = BackendKind::implied().is_none())]
    pub kind: BackendKind,
}

impl BackendFlag {
    pub fn check_devices(self, devices: &[u32]) -> Result<()> {
        let refusal = self.kind.refuses_devices().filter(|_| !devices.is_empty());
        refusal.map_or(Ok(()), |why| Err(usage(format!("{why}. Leave out --devices"))))
    }
}
