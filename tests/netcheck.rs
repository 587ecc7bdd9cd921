//! `netcheck` on one machine: what it prints and leaves. Its verdicts are tested in src/fabric and tests/real_network.rs.
#![cfg(feature = "netcheck")]

mod common;

use common::{Finished, Scratch, run};
use serde_json::{Value, json};

const NETCHECK: &str = env!("CARGO_BIN_EXE_netcheck");
const SKEWBENCH: &str = env!("CARGO_BIN_EXE_skewbench");

fn netcheck(scratch: &Scratch, ranks: u32, flags: &str) -> Finished {
    run(&mut scratch.mpirun(NETCHECK, &[(ranks, &format!("--seconds 0.005 --out run {flags}"))]))
}

fn column(rows: &Value, fields: &[&str]) -> Vec<Value> {
    rows.as_array().unwrap().iter().map(|row| fields.iter().map(|&field| row[field].clone()).collect()).collect()
}

#[test]
fn every_pair_is_measured_on_every_rail_and_the_fit_can_be_simulated() {
    let scratch = Scratch::new();
    std::fs::write(scratch.path("topology.conf"), "\u{feff}SwitchName=s Nodes=virtual[0-1]\r\n").unwrap();
    let flags = "--ranks-per-node 2 --tests pairs,load --expect-gb-s 100000 --topology topology.conf";
    let finished = netcheck(&scratch, 5, flags);
    finished.refused(1, &["the network has"]);
    assert!(finished.stderr.contains("no switch in --topology has virtual2"), "{finished:#?}");
    let summary = scratch.summary("run");
    let (on_first, on_second) = ([(0, 1), (0, 2), (1, 0), (1, 2), (2, 0), (2, 1)], [(0, 1), (1, 0)]);
    let pairs = on_first.map(|pair| (pair, 0)).into_iter().chain(on_second.map(|pair| (pair, 1)));
    let pairs =
        Vec::from_iter(pairs.map(|((from, to), rail)| json!([format!("virtual{from}"), format!("virtual{to}"), rail])));
    assert_eq!(column(&summary["pairs"], &["from", "to", "rail"]), pairs);
    assert!(
        column(&summary["faults"], &["kind", "expected_gb_s"]).contains(&json!(["below_expected", 1e5])),
        "{summary}"
    );
    assert_eq!(json!([summary["verdict"], summary["complete"], summary["sweep"]]), json!(["faulty", true, []]));

    let words = "simulate dp --ranks 4 --model tiny.toml --network run/network.toml --out simulated";
    run(&mut scratch.alone(SKEWBENCH, words)).succeeded();
    let simulated = scratch.summary("simulated");
    assert!(simulated["flags"]["network"]["between_hosts"]["bandwidth_gb_s"].as_f64().unwrap() > 0.0, "{simulated}");
    let found = scratch.analysis("run");
    assert_eq!(
        json!([found["verdict"], found["findings"], found["totals"]["unmatched_events"]]),
        json!(["undecided", [], 0])
    );
    assert_eq!(scratch.json("info run")["traffic"], json!([]));
    assert_eq!(scratch.json("compare run run")["new_faults"], json!([]));
    run(&mut scratch.alone(SKEWBENCH, "compare run simulated")).refused(1, &["only some runs are netcheck's"]);
}

#[test]
fn the_file_has_the_librarys_efficiency_in_each_shape_of_group() {
    let scratch = Scratch::new();
    let _ = netcheck(&scratch, 4, "--ranks-per-node 2 --op all_reduce,all_gather -b 1K -e 2K");
    let words = "simulate dp --ranks 4 --model tiny.toml --network run/network.toml --out simulated";
    run(&mut scratch.alone(SKEWBENCH, words)).succeeded();
    let library = &scratch.summary("simulated")["flags"]["network"]["library"];
    let curves = [(2, 1), (2, 2), (4, 2)]
        .map(|(ranks, hosts)| ["all_reduce", "all_gather"].map(|op| json!([op, ranks, hosts, [1024, 2048]])));
    assert_eq!(column(&library["efficiency"], &["op", "ranks", "hosts", "bytes"]), curves.as_flattened());
    assert_eq!(json!([library["name"], library["by_netcheck"]]), json!(["mpi_cpu", true]));
}

#[test]
fn a_sweep_reads_as_nccl_tests_output_does() {
    let scratch = Scratch::new();
    let said =
        netcheck(&scratch, 3, "--op all_reduce,all_to_all -b 8 -e 0.5k -f 8 --table nccl-tests").succeeded().stdout;
    let rows = said.lines().filter(|line| !line.starts_with('#')).map(|line| Vec::from_iter(line.split_whitespace()));
    let (rows, summary) = (Vec::from_iter(rows), scratch.summary("run"));
    let starts = [
        "8 2 float sum -1",
        "64 16 float sum -1",
        "512 128 float sum -1",
        "60 5 float none -1",
        "504 42 float none -1",
    ];
    assert_eq!(Vec::from_iter(rows.iter().map(|row| row[..5].join(" "))), starts);
    for ((row, saved), factor) in rows.iter().zip(summary["sweep"].as_array().unwrap()).zip([4.0, 4.0, 4.0, 2.0, 2.0]) {
        let algbw = saved["bytes"].as_f64().unwrap() / saved["ns"].as_f64().unwrap();
        for (cell, right) in row[5..8].iter().zip([saved["ns"].as_f64().unwrap() / 1e3, algbw, algbw * factor / 3.0]) {
            assert!((cell.parse::<f64>().unwrap() / right - 1.0).abs() < 1e-3, "{row:?} {saved}");
        }
        assert_eq!((row.len(), row[8], row[12]), (13, "0", "0"));
    }
    for line in ["# Out of bounds values : 0 OK", "# Avg bus bandwidth    : ", "# Collective test starting: "] {
        assert_eq!(said.matches(line).count(), 2, "{said}");
    }
    assert_eq!(summary["verdict"], "undecided");
    let links =
        "within_host = { latency_us = 0, bandwidth_gb_s = 1 }\nbetween_hosts = { latency_us = 0, bandwidth_gb_s = 1 }";
    std::fs::write(scratch.path("said"), &said).unwrap();
    std::fs::write(scratch.path("net.toml"), format!("{links}\nlibrary.nccl_tests = ['said']")).unwrap();
    run(&mut scratch.alone(SKEWBENCH, "simulate dp --ranks 3 --model tiny.toml --network net.toml --out told"))
        .succeeded();
    let curves =
        column(&scratch.summary("told")["flags"]["network"]["library"]["efficiency"], &["op", "ranks", "bytes"]);
    assert_eq!(curves, [json!(["all_reduce", 3, [8, 64, 512]]), json!(["all_to_all", 3, [60, 504]])]);
    netcheck(&Scratch::new(), 3, "-b 1 -e 8")
        .refused(1, &["gives all_gather a whole f32 for each of 3 ranks. Raise -e"]);
}

#[test]
fn a_sweep_that_fell_makes_the_gate_unsure_until_earlier_runs_show_its_noise() {
    let scratch = Scratch::new();
    let _ = netcheck(&scratch, 3, "--ranks-per-node 1 --op all_reduce -e 8");
    let mut summary = scratch.summary("run");
    summary["pairs"].as_array_mut().unwrap().iter_mut().for_each(|pair| pair["gb_s"] = json!(1.0));
    for (name, busbw) in [("history/a", 1.0), ("history/b", 1.01), ("history/c", 0.99), ("today", 0.5)] {
        (summary["run"], summary["sweep"][0]["busbw_gb_s"]) = (json!(name), json!(busbw));
        std::fs::create_dir_all(scratch.path(name)).unwrap();
        std::fs::write(scratch.path(name).join("summary.json"), summary.to_string()).unwrap();
    }
    let outcome = |runs: &str| {
        let said = run(&mut scratch.alone(SKEWBENCH, &format!("compare {runs} --fail-above 5 --json")));
        serde_json::from_str::<Value>(&said.stdout).unwrap_or_else(|_| panic!("{said:#?}"))["gate"]["outcome"].clone()
    };
    assert_eq!(["history/a history/c", "history/a today", "history today"].map(outcome), ["pass", "unsure", "fail"]);
}

#[test]
fn wrong_flags_and_files_are_refused() {
    let scratch = Scratch::new();
    std::fs::write(scratch.path("bad.conf"), "SwitchName=s Nodes=n[1-\n").unwrap();
    for (flags, code, words) in [
        ("-b 2M -e 1M", 2, "-b is 2.0 MiB"),
        ("-f 1", 2, "--stepfactor"),
        ("--tests sweep --expect-gb-s 1", 2, "add `pairs`"),
        ("--topology bad.conf", 1, "bad.conf as a topology.conf: line 1"),
        ("", 1, "two ranks or more"),
    ] {
        run(&mut scratch.alone(NETCHECK, flags)).refused(code, &[words]);
    }
}

#[test]
fn a_rank_that_srun_started_without_pmix_says_so_first() {
    let scratch = Scratch::new();
    let warns = |launcher: &str| {
        let mut command = scratch.alone(NETCHECK, "");
        run(command.envs([("SLURM_PROCID", "0"), ("SLURM_STEP_NUM_TASKS", "1"), (launcher, "0")]))
            .stderr
            .contains("srun --mpi=pmix")
    };
    let is_open_mpi = netcheck(&scratch, 2, "--tests sweep -e 8").succeeded().stdout.contains("Open MPI");
    assert_eq!([warns("SLURM_LOCALID"), warns("OMPI_COMM_WORLD_RANK")], [is_open_mpi, false]);
}
