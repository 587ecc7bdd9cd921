//! The thresholds by which times are taken to be damaged, or a clock to have been set back.

use crate::units::Nanos;

/// A kernel of ordinary length is shorter than this.
pub const MAX_KERNEL_LENGTH: Nanos = Nanos::seconds(1);
/// No capture has a few kernels this far from all others.
pub const MIN_OUTLIER_DISTANCE: Nanos = Nanos::seconds(24 * 3600);
/// If more than this share are that far off, it is the clock that was set.
pub const MAX_OUTLIER_SHARE: f64 = 0.01;
/// Starts whose median stands for the time of the capture. Outliers are too few to move it.
pub const START_SAMPLES: usize = 15;

/// A stream whose times go back more often than this is just not in order.
pub const MAX_REVERSALS: usize = 8;
/// How many kernels in order it takes, on each side, to believe in a step that makes none overlap.
pub const MIN_RUN_KERNELS: usize = 3;
/// Those two runs must also be further apart than this many times the longest pause within them.
pub const MIN_DISTANCE_IN_PAUSES: f64 = 2.0;
/// A step mark that is shorter than usual by more than this share of a clock's step is the one that spanned it.
pub const MIN_CUT_SHARE: f64 = 0.5;
