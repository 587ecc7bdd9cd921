//! Starts the watchdog and MPI, and ends with the job's exit status.

use std::process::ExitCode;

use anyhow::Result;

use super::agreement::{self, Stopped, agree};
use super::launcher::{self, Launcher};
use super::settings::ProxySettings;
use super::setup::Proxy;
use super::watchdog::{OnHang, Phase, Watchdog};
use crate::backend::{BackendKind, World, start_world};
use crate::results::Job;

/// `request` is the settings and what makes the job, or why there are none. All ranks make it together. Of the ranks
/// that have an error, only one prints it.
pub fn main(
    request: Result<(ProxySettings, impl FnOnce(&World) -> Result<Box<Job>>)>,
    on_hang: Option<OnHang>,
    run: impl FnOnce(Proxy) -> Result<(), Stopped>,
) -> ExitCode {
    agreement::exit_on_panic();
    let outcome = match (request, Launcher::detect()) {
        // --help must work on a login node, where MPI may not start.
        (Err(error), None) => Err(agreement::report(&error, None)),
        (request, launcher) => {
            let watchdog = &Watchdog::new(request.as_ref().ok().and_then(|(settings, _)| settings.timeout));
            // Streams call MPI from threads of their own if it carries their traffic, and `on_hang` calls the roll.
            let calls_roll = on_hang.is_some();
            let has_threads = |own: &ProxySettings| calls_roll || (own.backend.needs_threads() && !own.no_overlap);
            on_hang.into_iter().for_each(|on_hang| _ = watchdog.on_hang.set(on_hang));
            launcher::warn_of_plain_srun();
            let world = &match &request {
                Ok((own, _)) => start_world(own.backend, &own.devices, has_threads(own), || watchdog.start()),
                Err(_) => start_world(BackendKind::MpiCpu, &[], false, || watchdog.start()),
            };
            let outcome = launcher.map_or(Ok(()), |launcher| launcher.check(world)).and_then(|()| {
                let (settings, job_on) = agree(world, request)?;
                run(Proxy { world, job: &*agree(world, job_on(world))?, settings: &settings, watchdog })
            });
            watchdog.enter(Phase::Shutdown);
            outcome
        }
    };
    outcome.map_or_else(|Stopped(status)| ExitCode::from(status), |()| ExitCode::SUCCESS)
}
