//! The process's host and clock, and the settings that keep the C library out of the measurement.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::num::NonZeroU64;

use rustix::thread::{clock_nanosleep_absolute, set_current_timer_slack};
use rustix::time::{ClockId, Timespec, clock_gettime};

use crate::units::Nanos;

/// Why taking a lock cannot fail.
pub const NO_PANIC: &str = "a panic ends the process, so no lock is poisoned";

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

pub fn now() -> Nanos {
    let time = clock_gettime(ClockId::Monotonic);
    Nanos::seconds(time.tv_sec) + Nanos(time.tv_nsec)
}

/// Sleeps until `spin` before `deadline`, spins for the rest, and says when it was done.
pub fn sleep_until(deadline: Nanos, spin: Nanos) -> Nanos {
    let wake = deadline - spin;
    loop {
        let time = now();
        if time >= deadline {
            return time;
        } else if time < wake {
            let second = Nanos::seconds(1).0;
            // A signal ends the sleep early, and the loop resumes it.
            let _ = clock_nanosleep_absolute(
                ClockId::Monotonic,
                &Timespec { tv_sec: wake.0 / second, tv_nsec: wake.0 % second },
            );
        } else {
            std::hint::spin_loop();
        }
    }
}

/// By default Linux lets this thread's sleeps end 50 us late. A refusal only costs that accuracy.
pub fn sharpen_timers() {
    let _ = set_current_timer_slack(Some(NonZeroU64::MIN));
}

/// Sets an environment variable that the user has not set. Does nothing once there are threads.
pub fn default_variable(name: &str, value: &str) {
    let alone = std::fs::read_dir("/proc/self/task").is_ok_and(|threads| threads.count() == 1);
    if alone && std::env::var_os(name).is_none() {
        // SAFETY: this is the only thread, so nothing reads the environment meanwhile.
        unsafe { std::env::set_var(name, value) };
    }
}

/// MPI allocates scratch memory in every large reduction. If glibc gave it back to the kernel each
/// time, the page faults would be timed as communication.
pub fn keep_freed_memory() {
    #[cfg(target_env = "gnu")]
    for (setting, value) in [(libc::M_MMAP_MAX, 0), (libc::M_TRIM_THRESHOLD, -1), (libc::M_ARENA_MAX, 1)] {
        // SAFETY: `mallopt` takes plain integers and the allocator's own lock.
        unsafe { libc::mallopt(setting, value) };
    }
}

/// For memory that has not been touched yet. With small pages, finding and pinning them is a fifth of a large
/// message's time within a host. A refusal only costs that.
pub fn prefer_huge_pages(memory: &mut [MaybeUninit<u8>]) {
    const HUGE_PAGE: usize = 2 << 20;
    let before = memory.as_ptr().addr().wrapping_neg() % HUGE_PAGE;
    if let Some(pages) = memory.get_mut(before..).filter(|pages| pages.len() >= HUGE_PAGE) {
        // SAFETY: the range lies within the borrowed memory, and this advice changes none of its contents.
        unsafe { libc::madvise(pages.as_mut_ptr().cast(), pages.len() / HUGE_PAGE * HUGE_PAGE, libc::MADV_HUGEPAGE) };
    }
}

/// Once this is dropped, and if something was allocated meanwhile, it is a gap that takes all small allocations.
/// They would otherwise cut into MPI's freed scratch memory, which would move to new pages in a measured call.
pub fn heap_for_bookkeeping() -> impl Sized {
    std::hint::black_box(vec![1u8; 8 << 20])
}
