//! Training-traffic proxies and a collective skew analyzer.
//!
//! The command line, the JSON and the trace format are the public interface. This library only
//! serves the binaries, and may change in any release. docs/architecture.md is the map.

// What only the proxies, `netcheck` or `record` use is unused in a build without them.
#![cfg_attr(not(all(feature = "netcheck", feature = "record")), allow(dead_code, unused_imports))]

mod align;
mod analysis;
#[cfg(feature = "mpi_cpu")]
mod backend;
mod cleanup;
mod cli;
#[cfg(feature = "mpi_cpu")]
mod distributed;
mod energy;
#[cfg(feature = "mpi_cpu")]
mod executor;
#[cfg(feature = "netcheck")]
mod fabric;
mod ids;
mod import;
mod interrupt;
mod layouts;
mod load;
mod numbering;
mod program;
mod progress;
#[cfg(feature = "mpi_cpu")]
mod proxy;
#[cfg(feature = "python")]
mod python;
#[cfg(feature = "record")]
mod record;
mod replay;
mod report;
mod results;
mod sets;
mod simulate;
mod stats;
mod text;
mod trace;
mod units;
mod whole;
mod workload;

#[doc(hidden)]
pub use cli::analyzer::main as analyzer_main;
#[cfg(feature = "netcheck")]
#[doc(hidden)]
pub use cli::netcheck::main as netcheck_main;
#[cfg(feature = "mpi_cpu")]
#[doc(hidden)]
pub use cli::proxy::main as proxy_main;
#[cfg(feature = "replay")]
#[doc(hidden)]
pub use cli::replay_proxy::main as replay_main;
#[doc(hidden)]
pub use workload::Mode;
