//! Ends a command at once on a signal, with nothing half-written left behind.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;

use crate::{cleanup, progress};

static IS_HANDED_OVER: AtomicBool = AtomicBool::new(false);

/// The process still ends by the signal, so that a shell's loop around it stops too.
pub fn watch() -> Result<()> {
    let listen = || {
        outlive_size_limit()?;
        let mut signals = Signals::new([SIGINT, SIGTERM, SIGHUP].into_iter().filter(|&signal| !is_ignored(signal)))?;
        std::thread::Builder::new().spawn(move || {
            for signal in signals.forever().filter(|&signal| signal == SIGHUP || !IS_HANDED_OVER.load(Ordering::SeqCst))
            {
                let _held = (progress::hidden(), cleanup::remove_all());
                let _ = signal_hook::low_level::emulate_default_handler(signal);
            }
        })
    };
    listen().map(drop).context("cannot listen for signals")
}

/// A write past `ulimit -f` then fails as on a full disk, and does not kill. A program that this starts is as before.
pub fn outlive_size_limit() -> std::io::Result<()> {
    signal_hook::flag::register(SIGXFSZ, Arc::default()).map(drop)
}

/// For a caller that now answers SIGINT and SIGTERM itself.
pub fn hand_over() {
    IS_HANDED_OVER.store(true, Ordering::SeqCst);
}

/// As SIGHUP is under `nohup`.
fn is_ignored(signal: c_int) -> bool {
    // SAFETY: all zeros are a valid `sigaction`, and without a new action the call only writes the present one to it.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}
