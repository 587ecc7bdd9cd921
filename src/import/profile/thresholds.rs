//! The thresholds that the formats share.

use crate::units::Nanos;

/// Kernels of one stream that overlap by so little may have had their times rounded.
pub const MAX_ROUNDING: Nanos = Nanos::micros(5);

/// A shorter span of a host cannot cover half of an idle gap of 1 ms, and nearly all are shorter.
pub const MIN_HOST_SPAN: Nanos = Nanos::micros(500);
/// Where no steps are marked, a span in which more than this share of a rank's events start is around its loop.
pub const MAX_SPANNED_SHARE: f64 = 0.5;
