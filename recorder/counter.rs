//! A quicker way to the time, for calls that follow each other closely. Reading the clock is half of what recording a
//! call costs, so shortly after a reading the processor's cycles since then are counted instead.

use std::cell::Cell;
use std::time::Duration;

use crate::clock::now;

/// For so many nanoseconds after a reading. A rate that is off by a thousandth then errs by less than a reading takes.
const MAX_COUNTED: f64 = 10_000.0;
const CALIBRATION: Duration = Duration::from_millis(2);
/// The quickest of so many readings is one in which this thread kept its core.
const READINGS: usize = 5;

/// The cycles, and the time, when a thread last read the clock.
pub type Reading = Cell<(u64, i64)>;

/// The default counts nothing.
#[derive(Clone, Copy, Default)]
pub struct CycleCounter {
    /// With 32 bits after the point.
    nanos_per_cycle: u64,
    max_cycles: u64,
}

#[inline(always)]
fn cycles() -> u64 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every such processor has the instruction.
    return unsafe { std::arch::x86_64::_rdtsc() };
    #[cfg(not(target_arch = "x86_64"))]
    0
}

impl CycleCounter {
    /// Where the kernel keeps time by the counter, it has checked that that is steady and the same on all cores.
    pub fn calibrate() -> Self {
        let source = std::fs::read("/sys/devices/system/clocksource/clocksource0/current_clocksource");
        if !source.is_ok_and(|source| source == b"tsc\n") {
            return Self::default();
        }
        let reading = |_| {
            let (before, time) = (cycles(), now());
            (cycles().wrapping_sub(before), before, time)
        };
        let (_, first_cycles, first_time) = (0..READINGS).map(reading).min().unwrap_or_default();
        std::thread::sleep(CALIBRATION);
        let (_, last_cycles, last_time) = (0..READINGS).map(reading).min().unwrap_or_default();
        let rate = (last_time - first_time) as f64 / last_cycles.wrapping_sub(first_cycles) as f64;
        Self { nanos_per_cycle: (rate * (1u64 << 32) as f64) as u64, max_cycles: (MAX_COUNTED / rate) as u64 }
    }

    #[inline(always)]
    pub fn now(self, last: &Reading) -> i64 {
        let ((read_at, time), cycles) = (last.get(), cycles());
        let since = cycles.wrapping_sub(read_at);
        if since < self.max_cycles {
            return time + ((since * self.nanos_per_cycle) >> 32).cast_signed();
        }
        last.set((cycles, now()));
        last.get().1
    }
}
