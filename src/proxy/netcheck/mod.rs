//! `netcheck` from start to end. Rank 0 decides what is measured next, and all ranks measure it.

mod flows;
mod hosts;
mod request;
mod sweep;
mod transfers;
mod unreachable;

use std::process::ExitCode;
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, anyhow};

use self::flows::FlowRunner;
use self::hosts::HostRanks;
pub use self::request::{CheckRequest, SweepRequest};
use self::transfers::Transfers;
use self::unreachable::{RunSoFar, on_hang};
use super::agreement::{self, Stopped, agree};
use super::setup::Proxy;
use super::watchdog::Phase;
use super::{console, launch};
use crate::fabric::{FlowSpeed, survey};
use crate::report;
use crate::simulate::{Link, Network};
use crate::stats::median;
use crate::trace::network::{NETWORK_FILE, NetworkSummary, NetworkVerdict};
use crate::trace::summary::Summary;
use crate::trace::{Warning, WarningKind};
use crate::units::Rank;

/// `request` is what the flags ask for, or what is wrong with them.
pub fn main(request: Result<CheckRequest>) -> ExitCode {
    let (request, so_far) = (request.map(Arc::new), Arc::new(OnceLock::new()));
    let checked = request.as_ref().ok().cloned();
    if checked.as_ref().is_some_and(|request| request.sweep.as_nccl_tests) {
        console::comment_out_results();
    }
    let on_hang = checked.clone().map(|request| on_hang(request, Arc::clone(&so_far)));
    let start = request
        .map(|request| (request.settings.clone(), move |world: &crate::backend::World| request.job(world.size())));
    launch::main(start, on_hang, |proxy| run(proxy, &checked.expect("only a request starts a job"), &so_far))
}

fn run(proxy: Proxy<'_>, request: &CheckRequest, so_far: &OnceLock<RunSoFar>) -> Result<(), Stopped> {
    let (world, mut summary) = (proxy.world, proxy.job.blank_summary());
    agree(world, agreement::same_settings(world, &summary))?;
    let prepared = proxy.prepare(&mut summary)?;
    let hosts = HostRanks::new(&summary.ranks, proxy.settings.ranks_per_node);
    summary.network = Some(NetworkSummary::default());
    let recorder = proxy.start_recording(&prepared, None, summary)?;
    so_far.get_or_init(|| RunSoFar { recorder: Arc::clone(&recorder), hosts: hosts.of_ranks() });
    let mut backend = proxy.connect(&prepared, &recorder)?;
    proxy.sync_clocks(&mut backend, &recorder);

    let mut transfers = Transfers { proxy, backend: &mut backend, recorder: &recorder, rounds: 0 };
    let runner = FlowRunner::new(&mut transfers, &hosts, request.seconds);
    let (within_host, surveyed) =
        runner.direct(|runner| (runner.within_host(), between_hosts(runner, &hosts, request))).unzip();
    recorder.summary(|builder| {
        let (network, warnings) = surveyed.unwrap_or_default();
        warnings.iter().for_each(|warning| _ = builder.warn(warning));
        warnings.iter().for_each(|warning| console::warn(&warning.message));
        builder.summary_mut().network = Some(network);
    });
    let finished = world.first_with(recorder.wants_stop()).is_none() && sweep::run(&mut transfers, request);
    proxy.sync_clocks(&mut backend, &recorder);

    proxy.watchdog.enter(Phase::Closing);
    let traces = agree(world, recorder.close_trace(finished));
    let (summary, saved) = recorder.close_summary(finished && traces.is_ok());
    let outcome =
        summary.map_or(Ok(()), |summary| conclude(&summary, &hosts, within_host.flatten(), recorder.folder()));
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

fn conclude(
    summary: &Summary,
    hosts: &HostRanks,
    within_host: Option<FlowSpeed>,
    folder: &std::path::Path,
) -> Result<()> {
    let network = summary.network.as_ref().expect("it was set at the start");
    console::result(&format!("\n{}", report::network::text(network)));
    if let Some(fitted) = fitted(summary, network, hosts, within_host) {
        let path = folder.join(NETWORK_FILE);
        std::fs::write(&path, toml::to_string(&fitted)?).with_context(|| format!("cannot write {}", path.display()))?;
    }
    anyhow::ensure!(summary.complete, "stopped before the end; what was measured is in {}", folder.display());
    anyhow::ensure!(network.verdict != NetworkVerdict::Faulty, "{}", report::network::headline(network));
    Ok(())
}

/// A rank gets what a healthy pair reaches, or its share of what its host reached on all rails at once. What could not
/// be measured is taken to be like the other kind of link.
fn fitted(
    summary: &Summary,
    network: &NetworkSummary,
    hosts: &HostRanks,
    within_host: Option<FlowSpeed>,
) -> Option<Network> {
    let link = |FlowSpeed { gb_s, latency }| Link { latency_us: latency.as_f64() / 1e3, bandwidth_gb_s: gb_s };
    let (ranks_per_node, latency) = (hosts.usual_ranks(), median(network.pairs.iter().map(|pair| pair.latency_ns)));
    let share = network
        .load_gb_s
        .iter()
        .map(|gb_s| gb_s / f64::from(ranks_per_node))
        .reduce(f64::max)
        .filter(|_| ranks_per_node > 1);
    let between = network
        .usual_gb_s
        .zip(latency)
        .map(|(gb_s, latency)| FlowSpeed { gb_s: share.map_or(gb_s, |share| share.min(gb_s)), latency });
    let unmeasured =
        [(between, "; nothing was measured between hosts"), (within_host, "; nothing was measured within a host")];
    let unmeasured = String::from_iter(unmeasured.iter().filter(|(speed, _)| speed.is_none()).map(|(_, words)| *words));
    Some(Network {
        name: "measured".to_owned(),
        source: format!("netcheck on {} at {}{unmeasured}", summary.backend, summary.started),
        ranks_per_node,
        within_host: link(within_host.or(between)?),
        between_hosts: link(between.or(within_host)?),
        noise: Default::default(),
    })
}
