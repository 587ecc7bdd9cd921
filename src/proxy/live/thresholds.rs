//! When `--live` names a straggler, and when `--rebalance` moves samples.

use crate::units::Nanos;

/// Iterations in a row in which a rank must be slow, so that a short stall names nobody.
pub const WINDOW: usize = 4;
/// A healthy rank's pace is this quantile of all ranks', so that even half of them can be named.
pub const HEALTHY_QUANTILE: f64 = 0.25;
/// In every iteration of the window, a straggler exceeds a healthy rank by this share of its plan and by this time.
pub const MIN_LOSS: (f64, Nanos) = (0.1, Nanos::millis(1));
/// With too few cores, or with products on them, the scheduler treats some ranks worse than others for many iterations.
pub const MIN_CROWDED_LOSS: (f64, Nanos) = (0.3, Nanos::millis(5));
/// It also exceeds it by this many times what noise costs a usual rank in its worst iteration.
pub const MIN_LOSS_OVER_NOISE: f64 = 3.0;
/// Noise is averaged over about this many iterations, since one quiet window says little.
pub const NOISE_SAMPLES: f64 = 32.0;
/// Within this share of a healthy rank's pace, an iteration is healthy.
pub const MAX_HEALTHY_LOSS: f64 = 0.05;
/// A straggler's factor is taken anew once it has moved by this share.
pub const MIN_FACTOR_CHANGE: f64 = 0.05;
/// Samples are moved only if that shortens the slowest rank's compute by this share.
pub const MIN_REBALANCE_GAIN: f64 = 0.01;
