//! A proxy from start to end: check, set up, measure, report.

mod agreement;
pub mod console;
mod energy;
mod environment;
mod exchange;
mod heading;
mod launch;
mod launcher;
mod live;
mod machine;
mod measure;
mod memory;
#[cfg(feature = "netcheck")]
pub mod netcheck;
mod products;
mod progress_line;
mod recorder;
mod settings;
mod setup;
#[cfg(test)]
mod tests;
mod watchdog;

use std::process::ExitCode;

use anyhow::{Result, anyhow};

pub use self::agreement::exit_on_panic;
use self::agreement::{Stopped, agree, or_abort};
use self::energy::Meters;
pub use self::launcher::Launcher;
use self::measure::MeasuredRun;
use self::products::ComputePlan;
use self::recorder::RunRecorder;
pub use self::settings::ProxySettings;
use self::setup::Proxy;
use self::watchdog::Phase;
#[cfg(feature = "record")]
pub use self::{machine::clock_identity, watchdog::hang_text};
use crate::backend::World;
use crate::results;
use crate::results::Job;

/// `request` is as for `launch::main`.
pub fn main(request: Result<(ProxySettings, impl FnOnce(&World) -> Result<Box<Job>>)>) -> ExitCode {
    launch::main(request, None, run)
}

fn run(proxy: Proxy) -> Result<(), Stopped> {
    let (world, mut summary) = (proxy.world, proxy.job.blank_summary());
    let prepared = proxy.prepare(&mut summary)?;
    let start_meters = |_| Meters::start(world, &prepared.machine.name, prepared.gpu.as_ref());
    let meters = proxy.settings.energy.map(start_meters).transpose()?;
    let recorder = proxy.start_recording(&prepared, meters.as_ref(), summary)?;
    let mut backend = proxy.connect(&prepared, Some(&recorder))?;
    let plan = ComputePlan::of(proxy, &prepared, &mut backend, &recorder)?;
    let measured = MeasuredRun::new(proxy, &prepared, &recorder, plan).run(&mut backend, meters);
    proxy.watchdog.enter(Phase::Closing);
    conclude(world, &recorder, or_abort(world, measured.inspect_err(|_| recorder.save_so_far())))
}

/// The traces are closed first, so that the summary is only complete if they all are.
fn conclude(world: &World, recorder: &RunRecorder, finished: bool) -> Result<(), Stopped> {
    let traces = agree(world, recorder.close_trace(finished));
    let (summary, saved) = recorder.close_summary(finished && traces.is_ok());
    if let Some(summary) = summary {
        console::result(&format!("\n{}", results::text(&summary)));
    }
    traces?;
    agree(world, saved)?;
    let out = recorder.folder().display();
    agree(world, finished.then_some(()).ok_or_else(|| anyhow!("stopped by a signal; what was measured is in {out}")))
}
