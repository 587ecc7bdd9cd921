//! The queue through which the preloaded library reports a program's calls. `src/record/` compiles these files too, for
//! the process that writes the trace.

mod message;
mod ring;

pub use self::message::{FunctionName, Message, Operation, Peer, Status, Traffic};
pub use self::ring::{Batch, Ring, warn};

/// Holds the path of the ring's file.
pub const RING_VARIABLE: &str = "SKEWBENCH_RECORD_RING";
