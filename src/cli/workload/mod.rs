//! The flags that describe a training job, and the checked values that they become.

mod args;
mod check;
mod dlnetbench;
mod effective;
mod length;
mod parallelism;
mod pipeline;
mod step;
#[cfg(test)]
mod tests;

pub use self::args::WorkloadArgs;
#[cfg(feature = "mpi_cpu")]
pub use self::dlnetbench::positional_form;
pub use self::length::LengthArgs;
pub use self::parallelism::{degree, hide_other_modes};
