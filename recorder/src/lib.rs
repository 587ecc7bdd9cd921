//! What `skewbench record` preloads into an MPI program, and the queue through which that reports the calls.
//!
//! With `--cfg preload` this is the shared library, which defines MPI's functions. Without, it is only the queue, for
//! the process that writes the trace.

mod message;
#[cfg(any(preload, clippy))]
mod preload;
mod ring;

pub use message::{FunctionName, Message, Operation, Peer, Status, Traffic};
pub use ring::{Batch, Ring};

/// Holds the path of the ring's file.
pub const RING_VARIABLE: &str = "SKEWBENCH_RECORD_RING";
