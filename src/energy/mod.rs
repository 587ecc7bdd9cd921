//! The energy of each kind of operation, from meters that are far slower than the operations.

pub mod activity;
mod attribute;
mod calls;
pub mod coverage;
mod least_squares;
mod meter_fit;
pub mod metered;
#[cfg(feature = "mpi_cpu")]
pub mod meters;
mod recorded;
#[cfg(test)]
mod tests;
mod thresholds;

pub use self::attribute::{Energy, KindEnergy};
#[cfg(feature = "mpi_cpu")]
pub use self::meter_fit::{FittedMeter, fit_meters};
pub use self::recorded::load;
