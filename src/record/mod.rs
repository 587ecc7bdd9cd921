//! `skewbench record`. The program runs with the library of recorder/ preloaded, and a process beside it takes what
//! that reports, finds the loops and writes the trace. So the program has no thread and no file of ours, and its last
//! calls outlive it.

mod communicators;
mod hang;
mod launch;
mod loops;
mod metering;
mod process;
// The half that adds to the queue is the library's.
#[allow(unsafe_code, dead_code, unused_imports)]
#[path = "../../recorder/queue/mod.rs"]
mod queue;
mod rank;
mod requests;
mod settings;
mod writing;

pub use self::launch::{WRITER_FLAG, launch};
pub use self::settings::RecordSettings;
pub use self::writing::write;
