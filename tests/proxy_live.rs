//! What happens while a proxy runs: hangs, deaths, full disks, hints and rebalancing.
#![cfg(all(feature = "dp", feature = "fsdp", feature = "dp_pp", feature = "dp_pp_tp", feature = "dp_pp_moe"))]

mod common;
#[path = "common/page.rs"]
mod page;

use std::path::Path;

use common::{Finished, Running, Scratch, eventually, run, start};
use rustix::process::{Pid, Resource, Rlimit, Signal, kill_process, prlimit};
use serde_json::{Value, json};

const DP: &str = env!("CARGO_BIN_EXE_dp");
const SKEWBENCH: &str = env!("CARGO_BIN_EXE_skewbench");

fn binary(mode: &str) -> String {
    Path::new(DP).with_file_name(mode).to_str().unwrap().to_owned()
}

fn column(rows: &Value, field: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[field].clone()).collect()
}

fn has_warning(document: &Value, kind: &str) -> bool {
    document["warnings"].as_array().unwrap().iter().any(|warning| warning["kind"] == kind)
}

/// Checks that the job and the analyzer blame `rank` in the same words, and returns the analysis.
#[track_caller]
fn blames(scratch: &Scratch, finished: &Finished, rank: u32) -> Value {
    finished.refused(1, &[&format!("rank {rank} never arrived")]);
    let text = run(&mut scratch.alone(SKEWBENCH, "analyze run --details")).succeeded().stdout;
    let details: Vec<&str> = finished.stderr.lines().filter(|line| line.starts_with("  Rank")).collect();
    assert!(details.len() >= 2 && details.iter().all(|line| text.contains(line)), "{text}{finished:#?}");
    run(&mut scratch.alone(SKEWBENCH, "report run -o run.html")).succeeded();
    let shown = page::summary(&std::fs::read_to_string(scratch.path("run.html")).unwrap());
    assert_eq!(shown["verdict"], "hang");
    let found = scratch.analysis("run");
    assert_eq!((&found["verdict"], column(&found["hang"]["culprits"], "rank")), (&json!("hang"), json!([rank])));
    assert!(scratch.summary("run")["complete"] == false && !has_warning(&found, "skipped_files"));
    found
}

#[track_caller]
fn hung(mode: &str, ranks: u32, flags: &str, rank: u32, iteration: u32) -> (Scratch, Value) {
    let job = "--model experts.toml --forward-ms 2 -w 1 --timeout 2 --out run";
    let (scratch, flags) = (Scratch::new(), format!("{job} {flags} --inject rank={rank},hang={iteration}"));
    let found = blames(&scratch, &run(&mut scratch.mpirun(&binary(mode), &[(ranks, &flags)])), rank);
    assert_eq!(found["hang"]["culprits"][0]["phase"], format!("iteration {iteration}"));
    assert!(scratch.summary("run")["iterations"] == iteration && found["totals"]["unmatched_events"] == 0);
    let waits = |other: &u32| {
        let lists = column(&found["hang"]["waits"], "ranks");
        lists.as_array().unwrap().iter().any(|ranks| ranks.as_array().unwrap().contains(&json!(other)))
    };
    assert!((0..ranks).all(|other| waits(&other) == (other != rank)), "{found}");
    (scratch, found)
}

#[test]
fn a_hang_names_its_culprit_and_a_missing_file_is_not_blamed() {
    let (scratch, found) = hung("dp", 3, "", 1, 2);
    let operation = json!({"op": "all_reduce", "index": 0, "group": "dp", "members": [0, 1, 2]});
    let wait = json!({"ranks": [0, 2], "phase": "iteration 2", "operation": operation, "waiting_for": [1]});
    assert_eq!(found["hang"]["waits"], json!([wait]));

    std::fs::remove_file(scratch.path("run/rank-1.trace")).unwrap();
    let hang = &scratch.analysis("run")["hang"];
    assert_eq!([&hang["culprits"], &hang["unseen"], &hang["waits"]], [&json!([]), &json!([1]), &json!([wait])]);
}

#[test]
fn rank_0_hangs_before_any_iteration_is_whole_and_without_traces() {
    hung("fsdp", 4, "--shard 2", 0, 0);
    let (_, found) = hung("hybrid_2d", 3, "--pp 3 --no-trace --ranks-per-node 2", 2, 1);
    assert_eq!(found["hang"]["culprits"][0]["host"], "virtual1");
}

#[test]
fn waiting_is_followed_through_several_groups() {
    for (mode, flags, group) in [("hybrid_3d", "--tp 2", "tp"), ("hybrid_3d_moe", "--ep 2", "ep")] {
        let (_, found) = hung(mode, 4, &format!("--pp 2 {flags}"), 1, 1);
        let groups = column(&column(&found["hang"]["waits"], "operation"), "group");
        assert!([group, "pp"].iter().all(|group| groups.as_array().unwrap().contains(&json!(group))), "{found}");
    }
}

#[test]
fn compute_longer_than_the_timeout_is_no_hang() {
    let flags = "--model tiny.toml --pp 2 --microbatches 1 --forward-ms 200 --backward-ms 1 -w 0 -r 1 --timeout 2";
    let (scratch, flags) = (Scratch::new(), format!("{flags} --inject rank=0,slow=30 --out run"));
    run(&mut scratch.mpirun(&binary("hybrid_2d"), &[(2, &flags)])).succeeded();
    assert_eq!(scratch.analysis("run")["hang"], Value::Null);
}

#[test]
fn a_hang_that_cannot_happen_is_refused() {
    let scratch = Scratch::new();
    run(&mut scratch.alone(DP, "--inject rank=0,hang=5")).refused(2, &["hang=5", "--runs"]);
    run(&mut scratch.alone(SKEWBENCH, "simulate dp --ranks 2 --inject rank=0,hang=1")).refused(2, &["cannot hang"]);
}

/// Starts three ranks, and returns once all have written an iteration, with the process of rank 1.
fn under_way(scratch: &Scratch, flags: &str) -> (Running, Pid) {
    let flags = format!("--model tiny.toml --out run --buckets 2 --forward-ms 5 -w 0 {flags}");
    let running = start(&mut scratch.mpirun(DP, &[(3, &flags)]));
    let mut found = Value::Null;
    let is_under_way = eventually(|| {
        found =
            serde_json::from_str(&run(&mut scratch.alone(SKEWBENCH, "analyze run --json")).stdout).unwrap_or_default();
        (0..3).all(|rank| found["ranks"][rank]["collectives"].as_u64() > Some(0))
    });
    assert!(is_under_way, "{:?}", running.finish());
    (running, Pid::from_raw(found["ranks"][1]["pid"].as_i64().unwrap() as i32).unwrap())
}

#[test]
fn a_stopped_rank_is_named_by_its_silence() {
    let scratch = Scratch::new();
    let (running, rank) = under_way(&scratch, "--loop --timeout 2");
    kill_process(rank, Signal::STOP).unwrap();
    let found = blames(&scratch, &running.finish(), 1);
    assert_eq!((&found["hang"]["silent"], &found["hang"]["culprits"][0]["phase"]), (&json!([1]), &Value::Null));
}

#[test]
fn a_killed_rank_leaves_a_run_that_opens_as_incomplete() {
    let scratch = Scratch::new();
    let (running, rank) = under_way(&scratch, "--loop");
    kill_process(rank, Signal::KILL).unwrap();
    assert_ne!(running.finish().code, Some(0));
    let found = scratch.analysis("run");
    assert!(has_warning(&found, "incomplete") && found["totals"]["collectives"].as_u64() > Some(0), "{found}");
    assert_eq!(scratch.summary("run")["complete"], false);
}

#[test]
fn a_trace_that_cannot_grow_fails_the_run_and_still_opens() {
    let scratch = Scratch::new();
    let (running, rank) = under_way(&scratch, "--loop");
    let most = Some(scratch.path("run/rank-1.trace").metadata().unwrap().len() + 9);
    prlimit(Some(rank), Resource::Fsize, Rlimit { current: most, maximum: most }).unwrap();
    running.finish().refused(1, &["rank 1", "cannot write", "rank-1.trace"]);
    assert!(has_warning(&scratch.analysis("run"), "incomplete") && scratch.summary("run")["complete"] == false);
}

#[test]
fn a_loop_that_is_killed_within_a_long_iteration_is_complete() {
    let scratch = Scratch::new();
    let (running, _) = under_way(&scratch, "--loop --inject rank=2,slow=10000,from=1");
    let pids = column(&scratch.analysis("run")["ranks"], "pid");
    let signal_all = |signal| {
        let pids = pids.as_array().unwrap().iter().map(|pid| Pid::from_raw(pid.as_i64().unwrap() as i32).unwrap());
        // The launcher may have ended the later ones already.
        pids.for_each(|pid| _ = kill_process(pid, signal));
    };
    signal_all(Signal::TERM);
    assert!(eventually(|| scratch.summary("run")["complete"] == true));
    signal_all(Signal::KILL);
    running.finish();
    assert!(scratch.summary("run")["iterations"] == 1 && !has_warning(&scratch.analysis("run"), "incomplete"));
}

/// The hints of a run on four ranks, whose compute is long enough to stand out on a busy machine.
fn hints(mode: &str, flags: &str) -> (Scratch, Value) {
    let job = "--model tiny.toml --forward-ms 80 --batch-size 66 -w 0 --out run";
    let scratch = Scratch::new();
    let finished = run(&mut scratch.mpirun(&binary(mode), &[(4, &format!("{job} {flags}"))])).succeeded();
    let lines = std::fs::read_to_string(scratch.path("run/hints.jsonl")).unwrap();
    assert_eq!(finished.stderr.matches("live: after iteration").count(), lines.lines().count());
    (scratch, lines.lines().map(|line| line.parse::<Value>().unwrap()).collect())
}

#[test]
fn a_straggler_and_its_recovery_are_announced_and_nothing_else() {
    let (_, found) = hints("dp", "--live -r 15 --inject rank=2,slow=2,from=4,until=10");
    assert_eq!((column(&found, "event"), column(&found, "rank")), (json!(["straggler", "recovered"]), json!([2, 2])));
    let [onset, recovery] = [0, 1].map(|line| found[line]["iteration"].as_u64().unwrap());
    assert!((4..9).contains(&onset) && (10..15).contains(&recovery), "{found}");
    assert_eq!(hints("dp", "--rebalance -r 6").1, json!([]));
}

#[test]
fn rebalancing_keeps_the_batch_and_the_trace_still_names_the_slow_rank() {
    for mode in ["dp", "fsdp"] {
        let (scratch, found) = hints(mode, "--rebalance -r 7 --inject rank=1,slow=2");
        let samples: [u64; 4] = serde_json::from_value(found[1]["samples"].clone()).unwrap();
        assert!(samples.iter().sum::<u64>() == 4 * 66 && (30..46).contains(&samples[1]), "{found}");
        // A busy machine moves the factor that is measured, but not the share that follows from it.
        let share = 4.0 * 66.0 / (1.0 + 3.0 * found[0]["factor"].as_f64().unwrap());
        assert!((samples[1] as f64 - share).abs() <= 1.0, "{found}");
        let analysis = scratch.analysis("run");
        assert_eq!(
            (column(&analysis["stragglers"], "rank"), &analysis["totals"]["unmatched_events"]),
            (json!([1]), &json!(0))
        );
        assert!(has_warning(&analysis, "rebalanced") && has_warning(&scratch.summary("run"), "rebalanced"));
        assert!(!has_warning(&analysis, "skipped_files"));
    }
    run(&mut Scratch::new().alone(&binary("hybrid_2d"), "--rebalance")).refused(2, &["--rebalance is for dp and fsdp"]);
}
