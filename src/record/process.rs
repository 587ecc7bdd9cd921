//! The program's process, as seen from outside.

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
