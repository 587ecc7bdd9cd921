//! Flags, and the checked values that they become.

pub mod analyzer;
#[cfg(feature = "mpi_cpu")]
pub mod proxy;
mod values;
pub mod workload;

/// An error that ends the command with the status for wrong usage.
fn usage(message: impl std::fmt::Display) -> anyhow::Error {
    clap::Error::raw(clap::error::ErrorKind::ValueValidation, format!("{message}\n")).into()
}
