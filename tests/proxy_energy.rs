//! `--energy` under a real mpirun, on a powercap folder that the tests advance.
#![cfg(all(feature = "dp", feature = "dp_pp_moe", feature = "energy"))]

mod common;
#[path = "common/page.rs"]
mod page;

use common::meters::{Held, RANGE, Zones, with_meters};
use common::trace::Trace;
use common::{Finished, Scratch, eventually, run, start};
use rustix::process::{Signal, kill_process};
use serde_json::Value;

const DP: &str = env!("CARGO_BIN_EXE_dp");
const SKEWBENCH: &str = env!("CARGO_BIN_EXE_skewbench");
const QUICK: &str = "--model tiny.toml --forward-ms 0.2 --out run --energy";

fn metered(scratch: &Scratch, zones: Zones, program: &str, ranks: u32, flags: &str) -> (Finished, Held) {
    with_meters(scratch, zones, scratch.mpirun(program, &[(ranks, flags)]), run)
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}

fn close(a: f64, b: f64, within: f64) -> bool {
    (a / b - 1.0).abs() < within
}

fn lacks_its_sum(summary: &Value) -> bool {
    summary["warnings"].as_array().unwrap().iter().any(|warning| warning["kind"] == "energy_not_summed")
}

/// The joules of `skewbench energy`, which its kinds and the summary must agree with.
fn agreed_joules(energy: &Value, summary: &Value) -> f64 {
    let (joules, kinds) = (number(&energy["measured_joules"]), energy["kinds"].as_array().unwrap());
    assert!(close(kinds.iter().map(|kind| number(&kind["joules"])).sum(), joules, 1e-9), "{energy:#}");
    assert!(kinds.iter().all(|kind| kind["estimated"] == true));
    assert!(close(number(&summary["energy"]["measured_joules"]), joules, 1e-6), "{summary:#} {energy:#}");
    assert!(!lacks_its_sum(summary));
    joules
}

#[test]
fn short_operations_on_a_slow_counter_that_wraps_get_estimates_that_add_up() {
    let scratch = Scratch::new();
    let zones =
        [("intel-rapl:0", "package-0", 50.0), ("intel-rapl:0:0", "core", 40.0), ("intel-rapl:0:1", "dram", 10.0)];
    let (finished, held) = metered(&scratch, &zones, DP, 2, &format!("{QUICK} -m 2 --energy-calibration 0.5"));
    let finished = finished.succeeded();
    let [reader, other] = [0, 1].map(|rank| Trace::read(&scratch.path(&format!("run/rank-{rank}.trace"))));
    assert_eq!(Vec::from_iter(reader.meters.iter().map(|meter| &meter["part"])), ["cpu", "dram"]);
    reader.assert_ticks_were_held(0, &held[0]);
    reader.assert_ticks_were_held(1, &held[2]);
    assert!(reader.ticks[0].last() > Some(&RANGE) && other.meters.is_empty());
    assert!(finished.stdout.contains("2 meters") && finished.stdout.contains("J a token"), "{}", finished.stdout);
    let (summary, energy) = (scratch.summary("run"), scratch.json("energy run"));
    let (joules, iterations) = (agreed_joules(&energy, &summary), number(&summary["iterations"]));
    let nanos: f64 = summary["iteration_ns"].as_array().unwrap().iter().map(number).sum();
    // Wide, as a busy machine delays ticks. The core zone or the calibration would add over 60%.
    assert!(close(joules, 60.0 * nanos / 1e9, 0.3) && energy["whole"] == true, "{nanos} ns: {energy:#}");
    assert!(close(number(&summary["energy"]["joules_per_iteration"]), joules / iterations, 1e-6));
    assert!(close(number(&summary["energy"]["joules_per_token"]), joules / iterations / (2.0 * 8.0 * 32.0), 1e-6));
    assert!(run(&mut scratch.alone(SKEWBENCH, "energy run")).succeeded().stdout.contains("Estimates"));
    run(&mut scratch.alone(SKEWBENCH, "report run -o run.html")).succeeded();
    let shown = page::summary(&std::fs::read_to_string(scratch.path("run.html")).unwrap());
    assert_eq!(number(&shown["job"]["energy"]["measured_joules"]), number(&energy["measured_joules"]));
    let calls = &summary["collectives"][0]["count"];
    assert_eq!(&scratch.analysis("run")["totals"]["collectives"], calls, "the calibration is in no figure");

    std::fs::remove_file(scratch.path("run/rank-0.trace")).unwrap();
    run(&mut scratch.alone(SKEWBENCH, "energy run")).refused(1, &["no meter", "whole folder"]);
}

#[test]
fn a_pipeline_with_experts_is_calibrated_and_a_dead_package_leaves_the_total_partial() {
    let scratch = Scratch::new();
    let zones = [("intel-rapl:0", "package-0", 50.0), ("intel-rapl:1", "package-1", 0.0)];
    let flags = format!("{QUICK} --model experts.toml --pp 2 --ep 2 -w 0 -r 2 --energy-calibration 0.05");
    let finished = metered(&scratch, &zones, env!("CARGO_BIN_EXE_hybrid_3d_moe"), 4, &flags).0.succeeded();
    assert!(finished.stderr.contains("did not move") && finished.stdout.contains("ONLY PART"), "{finished:#?}");
    let (summary, energy) = (scratch.summary("run"), scratch.json("energy run"));
    agreed_joules(&energy, &summary);
    assert!(energy["whole"] == false && summary["energy"]["joules_per_token"].is_null());
}

#[test]
fn a_loop_that_is_killed_before_it_adds_up_says_so() {
    let scratch = Scratch::new();
    // The second iteration takes minutes.
    let flags = "--forward-ms 20 --energy-calibration 0 -w 0 --loop --inject rank=0,slow=10000,from=1";
    let job = scratch.alone(DP, &format!("{QUICK} {flags}"));
    with_meters(&scratch, &[("intel-rapl:0", "package-0", 50.0)], job, |job| {
        let running = start(job);
        let info = || run(&mut scratch.alone(SKEWBENCH, "info run --json")).stdout.parse::<Value>().unwrap_or_default();
        assert!(eventually(|| info()["operations"].as_u64() > Some(0)));
        running.terminate();
        assert!(eventually(|| scratch.summary("run")["complete"] == true));
        kill_process(running.pid(), Signal::KILL).unwrap();
        running.finish()
    });
    let summary = scratch.summary("run");
    assert!(summary["energy"].is_null() && lacks_its_sum(&summary), "{summary:#}");
}

#[test]
fn without_a_meter_nothing_runs_and_without_samples_nothing_is_estimated() {
    let scratch = Scratch::new();
    metered(&scratch, &[], DP, 2, QUICK).0.refused(1, &["RAPL", "powercap", "NVML", "amdgpu", "leave out --energy"]);
    assert!(!scratch.path("run").exists());
    run(&mut scratch.mpirun(DP, &[(2, &QUICK.replace("--energy", ""))])).succeeded();
    assert!(scratch.summary("run")["energy"].is_null());
    run(&mut scratch.alone(SKEWBENCH, "energy run")).refused(1, &["no energy samples in run", "--energy"]);
}
