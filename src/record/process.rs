//! The program's process, as seen from outside.

use std::sync::Arc;

use rustix::process::{Pid, Signal, kill_process};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ProcessState {
    Running,
    /// By a signal or a debugger.
    Stopped,
    Ended,
}

pub fn state_of(pid: u32) -> ProcessState {
    let stat = std::fs::read(format!("/proc/{pid}/stat")).unwrap_or_default();
    // The state follows the name, which is in brackets and may hold any byte.
    match stat.iter().rposition(|&byte| byte == b')').and_then(|name_end| stat.get(name_end + 2)) {
        None | Some(b'Z' | b'X') => ProcessState::Ended,
        Some(b'T' | b't') => ProcessState::Stopped,
        Some(_) => ProcessState::Running,
    }
}

pub fn kill(pid: u32) {
    // It may have ended meanwhile.
    Pid::from_raw(pid.cast_signed()).map(|pid| kill_process(pid, Signal::KILL));
}

/// A write beyond `ulimit -f` then fails, and does not kill this process. A program that it starts is as before.
pub fn outlive_size_limit() -> std::io::Result<()> {
    signal_hook::flag::register(signal_hook::consts::SIGXFSZ, Arc::default()).map(drop)
}
