//! Starts the writer, and then becomes the program, whose process id, signals and exit status are so the launcher's.

use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::os::fd::IntoRawFd;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Error, Result, ensure};
use rustix::fs::{MemfdFlags, memfd_create};

use super::metering::REST;
use super::queue::{RING_VARIABLE, Ring};
use super::settings::RecordSettings;
use crate::interrupt::outlive_size_limit;
use crate::proxy::{Launcher, console};
use crate::results::folder::check_unused;

/// With the program's process id, it makes the same command line that of the writer.
pub const WRITER_FLAG: &str = "writer-of";

const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/librecorder.so"));

/// Returns only if the program was not started.
pub fn launch(settings: &RecordSettings) -> Error {
    let mut program = Command::new(&settings.program);
    program.args(&settings.arguments);
    // No rank writes before all have passed `MPI_Init`, and so this check.
    let error = settings.out.as_deref().map_or(Ok(()), check_unused).err().unwrap_or_else(|| {
        match prepare(settings) {
            Ok(variables) => _ = program.envs(variables),
            Err(error) if Launcher::is_first() => console::warn(&format!("the program is not recorded: {error:#}")),
            Err(_) => {}
        }
        let name = settings.program.display();
        Error::from(program.exec()).context(format!("cannot start {name} (give its path, or put it on PATH)"))
    });
    Launcher::let_first_speak();
    error
}

/// Gives the program's variables.
fn prepare(settings: &RecordSettings) -> Result<[(&'static str, OsString); 2]> {
    outlive_size_limit()?;
    let library = in_memory("skewbench-recorder", |mut file| file.write_all(LIBRARY))?;
    let ring = in_memory("skewbench-ring", |file| file.set_len(Ring::BYTES))?;
    let rest = if settings.energy { REST } else { Duration::ZERO };
    let shared = Ring::open(&ring).with_context(|| format!("cannot open {}", ring.display()))?;
    shared.rest_ms.store(rest.as_millis() as u32, std::sync::atomic::Ordering::Relaxed);

    // Through a shell that ends at once, so that the program finds no child that it did not start. In a process group
    // of its own, it outlives a launcher's signal to the program's.
    let mut writer = Command::new("/bin/sh");
    writer.args(["-c", "\"$@\" &", "sh"]).arg(std::env::current_exe()?);
    writer.args(["record".to_owned(), format!("--{WRITER_FLAG}={}", std::process::id())]);
    writer.args(std::env::args_os().skip(2)).env(RING_VARIABLE, &ring).stdout(Stdio::null()).process_group(0);
    ensure!(writer.status().context("cannot start /bin/sh")?.success(), "cannot start the process that writes");

    // Others go first, as a sanitizer's runtime demands.
    let mut preloaded = std::env::var_os("LD_PRELOAD").unwrap_or_default();
    preloaded.extend([if preloaded.is_empty() { "" } else { ":" }.as_ref(), library.as_os_str()]);
    Ok([("LD_PRELOAD", preloaded), (RING_VARIABLE, ring.into())])
}

/// A file that needs no disk and leaves nothing behind. Its path holds for the program's children too.
fn in_memory(name: &str, fill: impl FnOnce(&File) -> std::io::Result<()>) -> Result<PathBuf> {
    let file = File::from(memfd_create(name, MemfdFlags::empty()).context("cannot create a file in memory")?);
    fill(&file).context("cannot fill a file in memory (see `ulimit -f`)")?;
    Ok(format!("/proc/{}/fd/{}", std::process::id(), file.into_raw_fd()).into())
}
