//! A job that no workload wrote, run and simulated.

use super::*;
use crate::executor::tests::{rank_argument, start_ranks};
use crate::program::Injections;
use crate::program::examples::PingPong;
use crate::simulate::{Network, Simulation};
use crate::trace::summary::Summary;
use crate::units::{Nanos, OpKind};
use crate::workload::catalog;

fn job() -> Box<Job> {
    Box::new(Job {
        injections: Injections::default(),
        warnings: Vec::new(),
        flags: Default::default(),
        source: PingPong,
    })
}

fn check_three_round_trips(summary: &Summary) {
    assert_eq!((&*summary.mode, summary.complete, summary.bubble_ns), ("ping_pong", true, Nanos::ZERO));
    let rows = Vec::from_iter(summary.collectives.iter().map(|row| (row.op, row.count, row.bytes)));
    assert_eq!(rows, [(OpKind::Send, 3, 12_000), (OpKind::Recv, 3, 12_000)]);
}

#[test]
fn a_ping_pong_runs() {
    let Some(out) = rank_argument() else {
        let out = tempfile::tempdir().unwrap();
        start_ranks(2, "proxy::tests::a_ping_pong_runs", out.path().to_str().unwrap());
        return check_three_round_trips(&Summary::read(&out.path().join(Summary::FILE)).unwrap());
    };
    let out = Some(out.into());
    let settings = ProxySettings { runs: 3, verify: true, buffer_bytes: 1000, out, ..ProxySettings::default() };
    assert_eq!(main(Ok((settings, |_: &World| Ok(job())))), ExitCode::SUCCESS);
}

#[test]
fn a_ping_pong_is_simulated() {
    let (out, mut network) = (tempfile::tempdir().unwrap(), catalog::find::<Network>("ideal").unwrap());
    (network.within_host.latency_us, network.within_host.bandwidth_gb_s) = (1.0, 1.0);
    let (job, network, min_time) = (&*job(), &network, Nanos::ZERO);
    let simulation = Simulation { job, network, seed: 0, overlaps: true, runs: 3, min_time, traced: true };
    let summary = simulation.run(out.path()).unwrap();
    check_three_round_trips(&summary);
    // Compute, and each way a microsecond's latency and 4,000 bytes at one a nanosecond.
    assert_eq!(summary.iteration_ns, [Nanos::micros(10 + 2 * (1 + 4)); 3]);
}
