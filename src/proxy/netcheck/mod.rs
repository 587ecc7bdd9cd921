//! `netcheck` from start to end. Rank 0 decides what is measured next, and all ranks measure it.

mod efficiency;
mod fit;
mod flows;
mod hosts;
mod request;
mod splits;
mod sweep;
mod transfers;
mod unreachable;

use std::io::Write;
use std::path::Path;
use std::process::ExitCode;
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, anyhow, ensure};

use self::efficiency::EfficiencyRun;
use self::flows::FlowRunner;
use self::hosts::HostRanks;
pub use self::request::{CheckRequest, SweepRequest};
use self::transfers::{Transfers, group_through};
use self::unreachable::{RunSoFar, on_hang};
use super::agreement::{Stopped, agree};
use super::setup::Proxy;
use super::watchdog::Phase;
use super::{console, launch};
use crate::backend::World;
use crate::fabric::survey;
use crate::report;
use crate::simulate::Network;
use crate::trace::network::{NETWORK_FILE, NetworkSummary, NetworkVerdict};
use crate::trace::summary::Summary;
use crate::trace::{Warning, WarningKind};
use crate::units::Rank;
use crate::whole;

/// `request` is what the flags ask for, or what is wrong with them.
pub fn main(request: Result<CheckRequest>) -> ExitCode {
    let (request, so_far) = (request.map(Arc::new), Arc::new(OnceLock::new()));
    let checked = request.as_ref().ok().cloned();
    if checked.as_ref().is_some_and(|request| request.sweep.as_nccl_tests) {
        console::comment_out_results();
    }
    let on_hang = checked.clone().map(|request| on_hang(request, Arc::clone(&so_far)));
    let start = request.map(|request| (request.settings.clone(), move |world: &World| request.job(world.size())));
    launch::main(start, on_hang, |proxy| run(proxy, &checked.expect("only a request starts a job"), &so_far))
}

fn run(proxy: Proxy<'_>, request: &CheckRequest, so_far: &OnceLock<RunSoFar>) -> Result<(), Stopped> {
    let (world, mut summary) = (proxy.world, proxy.job.blank_summary());
    let mut prepared = proxy.prepare(&mut summary)?;
    let hosts = HostRanks::new(&summary.ranks, proxy.settings.ranks_per_node);
    summary.network = Some(NetworkSummary::default());
    let source = format!("netcheck on {} at {}", summary.backend, summary.started);
    let recorder = proxy.start_recording(&prepared, None, summary)?;
    so_far.get_or_init(|| RunSoFar { recorder: Arc::clone(&recorder), hosts: hosts.of_ranks() });
    let mut backend = proxy.connect(&prepared, Some(&recorder))?;
    proxy.sync_clocks(&mut backend, &recorder);

    let group = group_through(Rank::ROOT, 1, world.size());
    let mut transfers = Transfers { proxy, backend: &mut backend, recorder: &recorder, group, rounds: 0 };
    let runner = FlowRunner::new(&mut transfers, &hosts, request.seconds);
    let (within_host, surveyed) =
        runner.direct(|runner| (runner.within_host(), between_hosts(runner, &hosts, request))).unzip();
    let mut fitted = surveyed.as_ref().and_then(|(found, _)| fit::links(found, &hosts, within_host.flatten(), &source));
    let (network, warnings) = surveyed.unwrap_or_default();
    warnings.iter().for_each(|warning| recorder.warn(warning));
    recorder.summary(|builder| builder.summary_mut().network = Some(network));
    let mut finished = !world.any(recorder.wants_stop()) && sweep::run(&mut transfers, request);
    let rounds = transfers.rounds;
    proxy.sync_clocks(&mut backend, &recorder);
    drop(backend);
    if finished && (request.pairs || request.load) && !request.sweep.ops.is_empty() {
        let run = EfficiencyRun { proxy, recorder: &recorder, request, hosts: &hosts };
        finished = run.add_to(fitted.as_mut(), &mut prepared, rounds)?;
    }

    proxy.watchdog.enter(Phase::Closing);
    let traces = agree(world, recorder.close_trace(finished));
    let (summary, saved) = recorder.close_summary(finished && traces.is_ok());
    let outcome = summary.map_or(Ok(()), |summary| conclude(&summary, fitted, recorder.folder()));
    traces?;
    agree(world, saved)?;
    // Only rank 0 knows the outcome, and it is not that rank's failure.
    let failure = world.broadcast(Rank::ROOT, &outcome.err().map(|error| format!("{error:#}")));
    agree(world, failure.map_or(Ok(()), |why| Err(anyhow!(why))))
}

fn between_hosts(
    runner: &mut FlowRunner<'_, '_>,
    hosts: &HostRanks,
    request: &CheckRequest,
) -> (NetworkSummary, Vec<Warning>) {
    let unmeasured = |why: &str| (NetworkSummary::default(), vec![WarningKind::TooLittleEvidence.saying(why)]);
    if !request.pairs && !request.load {
        return unmeasured("a sweep alone cannot place a slow link. Add `pairs` to --tests");
    } else if hosts.count() < 2 {
        return unmeasured("all ranks are on one host, so no network is measured. Start them on several");
    }
    let (survey_request, unlisted) = hosts.survey_request(request);
    let (network, warnings) = survey(runner, &survey_request);
    (network, unlisted.into_iter().chain(warnings).collect())
}

fn conclude(summary: &Summary, fitted: Option<Network>, folder: &Path) -> Result<()> {
    let network = summary.network.as_ref().expect("it was set at the start");
    console::result(&format!("\n{}", report::network::text(network)));
    if let Some(fitted) = fitted {
        let path = folder.join(NETWORK_FILE);
        whole::write_file(&path, |out| Ok(out.write_all(toml::to_string(&fitted)?.as_bytes())?))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    ensure!(summary.complete, "stopped before the end; what was measured is in {}", folder.display());
    ensure!(network.verdict != NetworkVerdict::Faulty, "{}", report::network::headline(network));
    Ok(())
}
