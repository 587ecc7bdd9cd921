//! Ends a job in which nothing completes, and has it say who waits for whom. Its threads call MPI only for a roll call.

mod hang_dump;
mod phase;
mod timer;
mod watched;

#[cfg(feature = "record")]
pub use self::hang_dump::hang_text;
pub use self::hang_dump::{HangContext, exit};
pub use self::phase::Phase;
pub use self::timer::{OnHang, SLACK, Watchdog};
pub use self::watched::WatchedBackend;
