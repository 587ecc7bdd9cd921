//! One line on a terminal, rewritten between iterations and erased at the end.

use std::io::{IsTerminal, Write};

use crate::backend::World;
use crate::backend::process::now;
use crate::text::read_text;
use crate::units::Nanos;

const REDRAW_PERIOD: Nanos = Nanos::millis(200);

pub struct ProgressLine {
    /// `None` where nothing is shown.
    due: Option<Nanos>,
}

impl ProgressLine {
    pub fn new(world: &World) -> Self {
        Self { due: (world.is_root() && shows_on_terminal()).then_some(Nanos::MIN) }
    }

    pub fn show(&mut self, phase: &str, number: u64, of: Option<u64>) {
        if self.due.is_some_and(|due| now() >= due) {
            self.due = Some(now() + REDRAW_PERIOD);
            Self::draw(&format!("{phase} {number}{}", of.map(|of| format!(" of {of}")).unwrap_or_default()));
        }
    }

    /// The cursor is left at the start, where whatever is printed next overwrites the line.
    fn draw(line: &str) {
        let _ = std::io::stderr().write_all(format!("\r{line:40}\r").as_bytes());
    }
}

impl Drop for ProgressLine {
    fn drop(&mut self) {
        if self.due.is_some() {
            Self::draw("");
        }
    }
}

/// The parent of process `pid`, if it is a launcher.
fn launcher_above(pid: &u32) -> Option<u32> {
    const LAUNCHERS: [&str; 5] = ["mpirun", "mpiexec", "orterun", "prterun", "hydra_pmi_proxy"];
    let status = read_text(format!("/proc/{pid}/status").as_ref()).ok()?;
    let parent: u32 = status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse().ok()?;
    let name = read_text(format!("/proc/{parent}/comm").as_ref()).ok()?;
    LAUNCHERS.iter().any(|launcher| name.starts_with(launcher)).then_some(parent)
}

/// Whether standard error ends on a terminal. A launcher gives its ranks pipes, so its own counts.
fn shows_on_terminal() -> bool {
    match std::iter::successors(launcher_above(&std::process::id()), launcher_above).last() {
        Some(launcher) => std::fs::read_link(format!("/proc/{launcher}/fd/2"))
            .is_ok_and(|target| target.starts_with("/dev/pts") || target.to_string_lossy().starts_with("/dev/tty")),
        None => std::io::stderr().is_terminal(),
    }
}
