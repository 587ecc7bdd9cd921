//! The logs of NCCL's Inspector.

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{MS, analysis, analyze, assert_near, column, survives_damage, warns};

const EPOCH_US: i64 = 1_700_000_000_000_000;

/// Four ranks on two hosts gather and reduce in turn, 30 times each. Each transfer takes 1 ms, and rank 2 comes 5 ms late.
pub fn save(is_verbose: bool, is_kept: impl Fn(usize, i64) -> bool) -> TempDir {
    let folder = TempDir::new().unwrap();
    for rank in 0..4 {
        let (host, pid) = (format!("node{}", rank / 2), 100 + rank);
        let lines = (0..60).filter(|&count| is_kept(rank, count)).map(|count| {
            let (end, length) = (EPOCH_US + 16_000 * count + 10 * (count * count % 17), if rank == 2 { 1000 } else { 6000 });
            let mut line = json!({
                "header": {"id": "0xabc", "rank": rank, "n_ranks": 4, "nnodes": 2},
                "metadata": {"inspector_output_format_version": "v4.0", "dump_timestamp_us": end + 300 + 50 * rank as i64, "hostname": host, "pid": pid},
                "coll_perf": {"coll": (["AllGather", "AllReduce"][count as usize % 2]), "coll_sn": count / 2, "coll_msg_size_bytes": 1000, "coll_exec_time_us": length},
            });
            if is_verbose {
                let channels = [0, 5].map(|early| json!({"kernel_start_ts": end - length + early, "kernel_stop_ts": end - early}));
                line["coll_perf"]["event_trace_ts"] = json!({"coll_start_ts": end - 9000, "kernel_events": channels});
            }
            format!("{line}\n")
        });
        std::fs::write(folder.path().join(format!("{host}-pid{pid}.log")), String::from_iter(lines)).unwrap();
    }
    folder
}

fn outcome(found: &Value) -> Value {
    json!([found["verdict"], column(&found["stragglers"], "rank"), found["totals"]["collectives"]])
}

#[test]
fn skew_comes_from_start_times_or_from_durations_alone() {
    for is_verbose in [true, false] {
        let found = analysis(save(is_verbose, |_, _| true).path(), &[]);
        assert_eq!((outcome(&found), warns(&found, "only_durations")), (json!(["straggler", [2], 60]), !is_verbose));
        assert_near(&found["totals"]["skew_ns"], (60 * 5 * MS) as f64, 1e-6);
        assert_eq!(column(&found["ranks"], "host"), json!(["node0", "node0", "node1", "node1"]));
        let gathers = found["bandwidth"].as_array().unwrap().iter().find(|row| row["op"] == "all_gather").unwrap();
        assert_eq!(gathers["bytes"], 4000);
    }
}

#[test]
fn records_are_matched_by_their_numbers_where_ranks_dropped_different_ones() {
    let found = analysis(save(true, |rank, count| count != 10 + 7 * rank as i64).path(), &[]);
    assert_eq!((outcome(&found), warns(&found, "dropped_collectives")), (json!(["straggler", [2], 56]), true));
    assert_near(&found["totals"]["skew_ns"], (56 * 5 * MS) as f64, 1e-6);
}

#[test]
fn damaged_lines_are_skipped_or_read() {
    for is_verbose in [true, false] {
        let folder = save(is_verbose, |_, count| count < 8);
        survives_damage(folder.path(), &folder.path().join("node0-pid101.log"), 40);
    }
}

#[test]
fn a_log_that_was_indented_is_refused_with_the_form_that_is_needed() {
    let folder = save(true, |_, _| true);
    let log = folder.path().join("node0-pid101.log");
    let records = std::fs::read_to_string(&log).unwrap();
    let indented = records.lines().map(|line| format!("{:#}\n", line.parse::<Value>().unwrap()));
    std::fs::write(log, String::from_iter(indented)).unwrap();
    analyze(folder.path(), &[]).refuses(&["node0-pid101.log", "a record on each line"]);
}

#[test]
fn the_gpus_of_one_process_are_neighbours_and_its_log_counts_once() {
    let (each, folder) = (save(true, |_, _| true), TempDir::new().unwrap());
    for node in 0..2 {
        let (first, second) = (100 + 2 * node, 101 + 2 * node);
        let read = |pid| std::fs::read_to_string(each.path().join(format!("node{node}-pid{pid}.log"))).unwrap();
        let both = read(first) + &read(second).replace(&format!("\"pid\":{second}"), &format!("\"pid\":{first}"));
        std::fs::write(folder.path().join(format!("{first}.log")), both.replace("node1", "node0")).unwrap();
    }
    let found = analysis(folder.path(), &[]);
    assert_eq!((outcome(&found), &found["ranks_assumed"]), (json!(["straggler", [2], 60]), &json!(true)));
    assert_eq!(found["source"], "2 NCCL Inspector logs");
}
