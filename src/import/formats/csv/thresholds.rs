//! The thresholds by which a report is taken to have lost what the analysis needs.

use crate::units::Nanos;

/// Of a GPU's NCCL kernels. If more run into the next on their stream, it is not damage but a second GPU.
pub const MAX_OVERLAPPING_SHARE: f64 = 0.25;
/// Starts that are all multiples of this were rounded: nsys writes seconds with four decimals.
pub const COARSE_TIME: Nanos = Nanos::micros(10);
/// Fewer starts can be such multiples by chance.
pub const MIN_COARSE_STARTS: usize = 3;
