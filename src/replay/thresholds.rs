//! What a replay takes for granted, each with its reason. docs/replay.md gives the method.

/// Gloo copies between the processes of a host at about this many GB/s or more. The rest of such a transfer's time is
/// its threads waking each other, which no network shortens.
pub const MIN_HOST_COPY_GB_S: f64 = 1.0;
/// A send that is over within this share of its receiver's transfer has only filled a buffer.
pub const MAX_BUFFERED_SHARE: f64 = 0.5;
/// A step's gradients are among its largest reductions. One of under this share of the largest is a loss or a norm.
pub const MIN_GRADIENT_SHARE: f64 = 0.1;
/// What takes less of a step than this cannot move a replay's time by much, and gets no warning and no refusal.
pub const MAX_NEGLIGIBLE_SHARE: f64 = 0.01;
/// A replay with the recorded transfers is this close to the job where its profile shows every wait.
pub const MAX_USUAL_ERROR: f64 = 0.03;
