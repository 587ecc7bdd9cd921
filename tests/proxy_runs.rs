//! What a proxy measures and leaves behind.
#![cfg(feature = "dp")]

mod common;

use std::collections::HashMap;
use std::path::Path;

use common::{Scratch, eventually, run, start};
use serde_json::{Value, json};

const DP: &str = env!("CARGO_BIN_EXE_dp");
const QUICK: &str = "--model tiny.toml --out run --buckets 4 --forward-ms 1 --backward-ms 2";

fn iteration_ms(summary: &Value) -> Vec<f64> {
    summary["iteration_ns"].as_array().unwrap().iter().map(|time| time.as_f64().unwrap() / 1e6).collect()
}

fn has_warning(document: &Value, kind: &str) -> bool {
    document["warnings"].as_array().unwrap().iter().any(|warning| warning["kind"] == kind)
}

fn size(file: &Path) -> u64 {
    std::fs::metadata(file).map_or(0, |file| file.len())
}

#[test]
fn gpt_runs_verified_and_every_bucket_is_matched() {
    let scratch = Scratch::new();
    let flags = "--model gpt --out run --forward-ms 5 --backward-ms 10 -w 0 -r 2 --verify --buffer-mb 32";
    let finished = run(&mut scratch.mpirun(DP, &[(2, flags)])).succeeded();
    for part in ["Ranks:      2", "MPI_THREAD_", "Verified:   13 operations", "Exposed:", "busbw GB/s"] {
        assert_eq!(finished.stdout.matches(part).count(), 1, "{part} in {}", finished.stdout);
    }
    let summary = scratch.summary("run");
    let expected = json!({
        "schema": 1, "mode": "dp", "backend": "mpi_cpu", "model": "gpt2", "world_size": 2,
        "layout": {"dp": 2, "pp": 1, "tp": 1, "ep": 1, "shard": 1},
        "simulated": false, "complete": true, "iterations": 2, "compute_ns": 15_000_000, "bubble_ns": 0,
    });
    expected.as_object().unwrap().iter().for_each(|(field, value)| assert_eq!(&summary[field], value, "{field}"));
    let (times, reductions) = (iteration_ms(&summary), &summary["collectives"][0]);
    assert!((summary["exposed_ns"].as_f64().unwrap() / 1e6 - ((times[0] + times[1]) / 2.0 - 15.0)).abs() < 1e-3);
    assert_eq!((&reductions["count"], &reductions["bytes"]), (&json!(26), &json!(2 * 497_759_232)));
    assert!(has_warning(&summary, "sent_in_pieces"));

    let totals = &scratch.analysis("run")["totals"];
    assert_eq!((&totals["collectives"], &totals["unmatched_events"]), (&json!(26), &json!(0)));
}

#[test]
fn sixteen_bit_sums_are_right_on_an_odd_number_of_ranks() {
    for (flags, bytes) in
        [("--dtype float16", 2), ("--dtype bf16 --no-overlap", 2), ("--dtype bf16 --reduce-dtype f32", 4)]
    {
        let scratch = Scratch::new();
        run(&mut scratch.mpirun(DP, &[(3, &format!("{QUICK} -r 1 --verify {flags}"))])).succeeded();
        let summary = scratch.summary("run");
        assert_eq!(summary["collectives"][0]["bytes"], 116_480 * bytes, "{flags}");
        assert_eq!(has_warning(&summary, "no_overlap"), flags.contains("--no-overlap"));
    }
}

#[test]
fn injected_faults_lengthen_iterations_but_not_the_planned_compute() {
    let scratch = Scratch::new();
    let flags = format!("{QUICK} -r 4 --inject rank=0,slow=10 --inject rank=1,delay=150ms,every=2");
    run(&mut scratch.mpirun(DP, &[(2, &flags)])).succeeded();
    let summary = scratch.summary("run");
    let times = iteration_ms(&summary);
    assert!(times.iter().zip([153.0, 30.0, 153.0, 30.0]).all(|(time, least)| *time >= least), "{times:?}");
    assert_eq!((times.len(), &summary["compute_ns"]), (4, &json!(3_000_000)));
}

#[test]
fn a_queued_operation_starts_as_the_one_before_ends() {
    let scratch = Scratch::new();
    // Rank 0 has issued all four buckets long before rank 1 joins the first.
    let flags = format!("{QUICK} -w 0 -r 1 --inject rank=1,delay=1s");
    run(&mut scratch.mpirun(DP, &[(2, &flags)])).succeeded();
    let export = "export run --format csv --table events -o events.csv";
    run(&mut scratch.alone(env!("CARGO_BIN_EXE_skewbench"), export)).succeeded();
    let mut table = csv::Reader::from_path(scratch.path("events.csv")).unwrap();
    let events = table.deserialize::<HashMap<String, String>>().map(Result::unwrap);
    let buckets = Vec::from_iter(events.filter(|event| event["rank"] == "0" && event["op"] == "all_reduce"));
    assert_eq!(buckets.len(), 4);
    buckets.windows(2).for_each(|pair| assert_eq!(pair[1]["start_ns"], pair[0]["end_ns"]));
}

#[test]
fn one_rank_runs_without_mpirun_into_a_folder_that_it_names() {
    let scratch = Scratch::new();
    let flags = "--model tiny.toml --forward-ms 1 --no-trace -m 0.2 -d 0,1";
    let folder = || {
        let finished = run(&mut scratch.alone(DP, flags)).succeeded();
        finished.stdout.lines().find_map(|line| line.strip_prefix("Results:")).unwrap().trim().to_owned()
    };
    let began = std::time::Instant::now();
    let first = folder();
    assert!(began.elapsed().as_secs_f64() >= 0.2 && first.starts_with("skewbench-dp-") && folder() != first);
    assert_eq!(std::fs::read_dir(scratch.path(&first)).unwrap().count(), 1);
    assert_eq!(scratch.summary(&first)["collectives"], json!([]));
}

#[test]
#[ignore = "needs permission for unshare --time"]
fn clocks_in_other_time_namespaces_are_measured() {
    let shifted = |seconds: i64| format!("--time --fork --monotonic={seconds}");
    // Ranks 3 and 4 learn the time in later rounds, and rank 3 at second hand.
    let (scratch, ahead) = (Scratch::new(), [50, 1050, 7, 300, 50]);
    std::os::unix::fs::symlink(DP, scratch.path("dp")).unwrap();
    let flags = ahead.map(|seconds| format!("{} ./dp {QUICK}", shifted(seconds)));
    run(&mut scratch.mpirun("unshare", &flags.each_ref().map(|flags| (1, flags.as_str())))).succeeded();
    let analysis = scratch.analysis("run");
    for (rank, seconds) in ahead.into_iter().enumerate() {
        let [found, error] =
            ["clock_ahead_ns", "clock_error_ns"].map(|field| analysis["ranks"][rank][field].as_i64().unwrap());
        let wrong_by = (found - (seconds - ahead[0]) * 1_000_000_000).abs();
        assert!(wrong_by <= error && error < 200_000_000, "rank {rank}: {found} +- {error}");
    }
}

/// Starts an endless run, and returns once timestamps have reached the disk.
fn looping(scratch: &Scratch) -> common::Running {
    let flags = "--model tiny.toml --out run --buckets 200 --forward-ms 0 --loop";
    let running = start(&mut scratch.mpirun(DP, &[(2, flags)]));
    let first_size = |rank| size(&scratch.path(&format!("run/rank-{rank}.trace")));
    assert!(eventually(|| first_size(0) > 2000 && first_size(1) > 2000), "{:?}", running.finish());
    running
}

#[test]
fn sigterm_ends_a_loop_with_its_results_written() {
    let scratch = Scratch::new();
    let running = looping(&scratch);
    assert_eq!(scratch.summary("run")["complete"], false);
    running.terminate();
    running.finish();
    let (summary, analysis) = (scratch.summary("run"), scratch.analysis("run"));
    assert!(summary["iterations"].as_u64() > Some(0) && analysis["totals"]["collectives"].as_u64() >= Some(200));
    // On a loaded machine the launcher may kill the ranks first. They must then not claim otherwise.
    if summary["complete"] == true {
        assert!(!has_warning(&analysis, "incomplete"));
        assert_eq!(analysis["totals"]["collectives"], summary["collectives"][0]["count"]);
    }
}

#[test]
fn a_run_that_is_cut_short_by_a_signal_fails_and_keeps_its_iterations() {
    let scratch = Scratch::new();
    let running = start(&mut scratch.alone(DP, "--model tiny.toml --out run --buckets 200 --forward-ms 0 -m 1000"));
    assert!(eventually(|| size(&scratch.path("run/rank-0.trace")) > 2000));
    running.terminate();
    running.finish().refused(1, &["stopped by a signal"]);
    let summary = scratch.summary("run");
    assert!(summary["complete"] == false && !iteration_ms(&summary).is_empty());
}

#[test]
fn a_long_run_takes_at_most_6_bytes_an_operation() {
    let scratch = Scratch::new();
    run(&mut scratch.mpirun(DP, &[(2, "--model tiny.toml --out run --buckets 20 --forward-ms 1 -r 100")])).succeeded();
    let bytes = size(&scratch.path("run/rank-1.trace"));
    assert!((4100..=6 * 4100).contains(&bytes), "{bytes} bytes for 4100 operations");
}

#[test]
fn the_analyzer_names_the_injected_rank_and_otherwise_nobody() {
    for (inject, named) in [
        ("", json!([])),
        ("--inject rank=2,slow=1.5", json!([[2, "steady"]])),
        ("--inject rank=1,delay=400ms,every=3", json!([[1, "intermittent"]])),
    ] {
        let scratch = Scratch::new();
        let flags = format!("--model tiny.toml --buckets 8 --forward-ms 80 -w 0 -r 4 --out run {inject}");
        run(&mut scratch.mpirun(DP, &[(3, &flags)])).succeeded();
        let found = scratch.analysis("run");
        let stragglers = found["stragglers"].as_array().unwrap().iter().map(|one| json!([one["rank"], one["kind"]]));
        assert_eq!(stragglers.collect::<Value>(), named, "{found}");
    }
}

#[test]
fn delays_of_all_ranks_and_more_work_are_nobodys_fault() {
    for (inject, cause, ranks) in [
        ("rank=all,delay=300ms", "host_delay", json!([0, 1])),
        ("rank=rotate,delay=300ms", "pauses", json!([0, 1])),
        ("rank=1,work=3", "load_imbalance", json!([1])),
    ] {
        let scratch = Scratch::new();
        let flags = format!("--model tiny.toml --buckets 4 --forward-ms 60 -w 0 -r 4 --out run --inject {inject}");
        run(&mut scratch.mpirun(DP, &[(2, &flags)])).succeeded();
        let found = scratch.analysis("run");
        let first = &found["findings"][0];
        let diagnosis = json!([found["verdict"], found["stragglers"], first["cause"], first["ranks"]]);
        assert_eq!(diagnosis, json!(["imbalance", [], cause, ranks]), "{found}");
        assert_eq!(scratch.summary("run")["compute_ns"], 180_000_000);
    }
}

#[test]
fn a_damaged_run_is_used_as_far_as_it_is_whole() {
    let scratch = Scratch::new();
    run(&mut scratch.mpirun(DP, &[(3, "--model tiny.toml --buckets 2 --forward-ms 1 --out run")])).succeeded();
    let trace = scratch.path("run/rank-1.trace");
    std::fs::File::options().write(true).open(&trace).unwrap().set_len(size(&trace) - 3).unwrap();
    let found = scratch.analysis("run");
    assert!(has_warning(&found, "incomplete") && found["totals"]["collectives"] == 10, "{found}");

    std::fs::remove_file(trace).unwrap();
    let found = scratch.analysis("run");
    assert!(has_warning(&found, "missing_ranks") && found["verdict"] != "healthy", "{found}");
}

#[test]
fn products_on_a_cpu_are_verified_and_their_speed_is_recorded() {
    let scratch = Scratch::new();
    let finished = run(&mut scratch.mpirun(DP, &[(2, &format!("{QUICK} --compute gemm --verify --dtype bf16"))]));
    let said = finished.succeeded().stdout;
    for part in ["Verified:   6 matrix products", "in f32 by matrixmultiply", "TFLOP/s on the median rank"] {
        assert!(said.contains(part), "{part} in {said}");
    }
    let summary = scratch.summary("run");
    assert!([0, 1].iter().all(|&rank| summary["gemm"]["tflops"][rank].as_f64().unwrap() > 0.0), "{summary}");
    scratch.assert_matched_whole("run");
}

#[test]
fn a_summary_has_the_cpus_that_a_rank_may_use() {
    let (scratch, status) = (Scratch::new(), std::fs::read_to_string("/proc/self/status").unwrap());
    let last = status.lines().find(|line| line.starts_with("Cpus_allowed_list")).unwrap();
    let last = last.rsplit(|c: char| !c.is_ascii_digit()).next().unwrap();
    run(&mut scratch.alone("taskset", &format!("-c {last} {DP} {QUICK}"))).succeeded();
    let place = &scratch.summary("run")["ranks"][0];
    assert_eq!(json!([place["rank"], place["cpus"], place["bus_id"]]), json!([0, last, null]));
}
