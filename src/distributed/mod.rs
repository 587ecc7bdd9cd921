//! `analyze` under a launcher. All processes read files, and the first does the rest.

mod link;
mod reader;
mod shares;

use std::ffi::OsString;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Result, ensure};

use self::link::MpiLink;
pub use self::shares::SharedReading;
use crate::proxy::{self, Launcher};

/// `MPI_Init` waits for every process of the job, also for one that runs something else.
const START_TIME: Duration = Duration::from_secs(120);

pub enum ProcessRole {
    /// The processes were given different commands, so each carries out its own.
    Alone,
    First(SharedReading),
    /// It has done its part, or leaves it to the first to say why there is none.
    Done,
}

/// Starts MPI. It returns in all but the first process only once that has read its inputs.
pub fn join() -> Result<ProcessRole> {
    proxy::exit_on_panic();
    let link = start_in_time();
    if let Some(launcher) = Launcher::detect().filter(|_| link.size() == 1) {
        return if Launcher::is_first() { Err(launcher.mismatch()) } else { Ok(ProcessRole::Done) };
    }
    if !link.all_have(&Vec::<OsString>::from_iter(std::env::args_os().skip(1))) {
        return Ok(ProcessRole::Alone);
    }
    let is_one_version = link.all_have(&env!("CARGO_PKG_VERSION"));
    if link.is_first() {
        ensure!(is_one_version, "the processes are of different versions of skewbench; start the same on all hosts");
        return Ok(ProcessRole::First(SharedReading::new(link)));
    }
    if is_one_version {
        reader::serve(&link);
    }
    Ok(ProcessRole::Done)
}

fn start_in_time() -> MpiLink {
    let (_starting, started) = mpsc::channel::<()>();
    // Only the first speaks, unless it is not there itself.
    let patience = if Launcher::is_first() { START_TIME } else { START_TIME + Duration::from_secs(10) };
    std::thread::spawn(move || {
        if started.recv_timeout(patience) == Err(RecvTimeoutError::Timeout) {
            proxy::console::notice(&format!(
                "error: MPI did not start within {} s. If only some of the launcher's processes run `skewbench \
                 analyze`, give it --mpi no",
                START_TIME.as_secs()
            ));
            std::process::exit(1);
        }
    });
    MpiLink::start()
}
