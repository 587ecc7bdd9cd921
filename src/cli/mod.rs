//! Flags, and the checked values that they become.

pub mod analyzer;
#[cfg(feature = "mpi_cpu")]
mod backend;
#[cfg(feature = "netcheck")]
pub mod netcheck;
#[cfg(feature = "mpi_cpu")]
pub mod proxy;
mod proxy_name;
mod replay;
#[cfg(feature = "replay")]
pub mod replay_proxy;
mod run;
mod values;
mod workload;

use clap::ValueEnum;
use clap::error::{ContextKind, ContextValue};

use self::proxy_name::ProxyName;

/// An error that ends the command with the status for wrong usage.
fn usage(message: impl std::fmt::Display) -> anyhow::Error {
    clap::Error::raw(clap::error::ErrorKind::ValueValidation, format!("{message}\n")).into()
}

fn require(holds: bool, message: impl FnOnce() -> String) -> anyhow::Result<()> {
    if holds { Ok(()) } else { Err(usage(message())) }
}

/// Replaces clap's guess where we know what the user was after.
fn with_better_tip(mut error: clap::Error) -> clap::Error {
    let word = |kind| error.get(kind).map(ToString::to_string).unwrap_or_default();
    let tip = if word(ContextKind::InvalidArg) == "--dp" {
        "the data-parallel degree is what the other degrees leave of the ranks; leave --dp out".to_owned()
    } else if let Ok(mode) = ProxyName::from_str(&word(ContextKind::InvalidSubcommand), false) {
        let name = mode.name();
        format!(
            "{name} is a program of its own: `mpirun -n 8 {name}`. Without MPI: `skewbench simulate {name} --ranks 8`"
        )
    } else {
        return error;
    };
    error.remove(ContextKind::SuggestedArg);
    error.remove(ContextKind::SuggestedSubcommand);
    error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
    error
}
