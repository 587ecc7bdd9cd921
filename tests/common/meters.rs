//! A powercap folder whose counters the tests advance.

use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::{Finished, Scratch};

pub const RANGE: u64 = 100_000_000;

/// Each zone's folder, name and watts.
pub type Zones<'a> = &'a [(&'a str, &'a str, f64)];
/// For each zone, the values that its counter held, with the wraps undone.
pub type Held = Vec<Vec<u64>>;

/// Runs a job while each zone's counter rises at its watts, ticks every 100 ms and wraps at 100 J.
pub fn with_meters(
    scratch: &Scratch,
    zones: Zones,
    mut job: Command,
    run: impl FnOnce(&mut Command) -> Finished,
) -> (Finished, Held) {
    let file = |zone: &str, name: &str| scratch.path(&format!("powercap/{zone}/{name}"));
    for (zone, name, _) in zones {
        std::fs::create_dir_all(file(zone, "")).unwrap();
        std::fs::write(file(zone, "name"), format!("{name}\n")).unwrap();
        std::fs::write(file(zone, "max_energy_range_uj"), format!("{RANGE}\n")).unwrap();
    }
    let (began, done) = (Instant::now(), AtomicBool::new(false));
    std::thread::scope(|scope| {
        let counters = scope.spawn(|| {
            let mut held = vec![Vec::new(); zones.len()];
            while !done.load(Ordering::Relaxed) && began.elapsed().as_secs() < 150 {
                for ((zone, _, watts), held) in zones.iter().zip(&mut held) {
                    let microjoules = (began.elapsed().as_secs_f64() * watts * 1e6) as u64;
                    // Replaced whole, since the kernel's counter never reads as empty.
                    std::fs::write(file(zone, "next"), format!("{}\n", microjoules % RANGE)).unwrap();
                    std::fs::rename(file(zone, "next"), file(zone, "energy_uj")).unwrap();
                    held.push(microjoules);
                }
                std::thread::sleep(Duration::from_millis(100));
            }
            held
        });
        let finished = run(job.env("SKEWBENCH_POWERCAP_ROOT", scratch.path("powercap")));
        done.store(true, Ordering::Relaxed);
        (finished, counters.join().unwrap())
    })
}
