//! Real TCP between hosts with links of a set rate. Its times are the machine's, so nothing else may run beside it.
#![cfg(all(feature = "netcheck", feature = "dp", feature = "dp_pp"))]

mod common;

use common::{Finished, Scratch, run};
use serde_json::{Value, json};

const PIPELINE: &str = "--model vit-b --pp 4 --batch-size 4 --microbatches 4 --forward-ms 8 -w 1 -r 3 --out run";

fn on_hosts(links: &str, program: &str, flags: &str) -> (Scratch, Finished) {
    let scratch = Scratch::new();
    let mut command = scratch.alone(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/hosts.sh"), links);
    let finished = run(command.args(["--", program]).args(flags.split(' ')));
    (scratch, finished)
}

/// The exit status, and each fault's kind and hosts.
fn netcheck(links: &str) -> (Scratch, Value) {
    let (scratch, finished) =
        on_hosts(links, env!("CARGO_BIN_EXE_netcheck"), "--tests pairs,load --timeout 3 --out run");
    assert!(scratch.path("run/summary.json").exists(), "{finished:#?}");
    let summary = scratch.summary("run");
    let faults =
        Vec::from_iter(summary["faults"].as_array().unwrap().iter().map(|one| json!([one["kind"], one["hosts"]])));
    (scratch, json!([finished.code, summary["verdict"], faults]))
}

#[test]
#[ignore = "needs make test-real, and permission for network namespaces"]
fn netcheck_measures_healthy_links_and_compare_sees_what_changes() {
    let (before, found) = netcheck("100:100 100:100 100:100 100:100");
    assert_eq!(found, json!([0, "healthy", []]));
    // Of a frame's 1,514 bytes, 1,448 are data.
    for pair in before.summary("run")["pairs"].as_array().unwrap() {
        assert!((pair["gb_s"].as_f64().unwrap() / (0.0125 * 1448.0 / 1514.0) - 1.0).abs() < 0.05, "{pair}");
    }
    let (after, found) = netcheck("100:100 50:100 100:100 100:70");
    assert_eq!(found, json!([1, "faulty", [["host_send", ["h1"]], ["host_receive", ["h3"]]]]));
    let words = format!("compare {} run --fail-above 5", before.path("run").display());
    let compared = run(&mut after.alone(env!("CARGO_BIN_EXE_skewbench"), &words));
    assert!(compared.code == Some(1) && compared.stdout.contains("Only in B: h1 sends at"), "{compared:#?}");
}

#[test]
#[ignore = "needs make test-real, and permission for network namespaces"]
fn netcheck_names_a_host_that_is_cut_off_from_the_start() {
    assert_eq!(netcheck("100:100 100:100 cut 100:100").1, json!([1, "faulty", [["unreachable", ["h2"]]]]));
}

#[test]
#[ignore = "needs make test-real, and permission for network namespaces"]
fn two_hosts_that_cannot_reach_each_other_are_a_pair_and_neither_is_drained() {
    for (links, pair) in [
        ("100:100 100:100 cut-0 100:100", ["h0", "h2"]),
        ("100:100 100:100 cut-1 100:100", ["h1", "h2"]),
        ("100:100 cut", ["h0", "h1"]),
    ] {
        let (scratch, found) = netcheck(links);
        assert_eq!((found, &scratch.summary("run")["drain"]), (json!([1, "faulty", [["pair", pair]]]), &json!("")));
    }
}

#[test]
#[ignore = "needs make test-real, and permission for network namespaces"]
fn a_pipelines_buffered_sends_show_the_slow_host_and_its_direction() {
    for (link, slow) in
        [("100:100", json!([])), ("50:100", json!([["h2", "send"]])), ("100:50", json!([["h2", "receive"]]))]
    {
        let (scratch, finished) =
            on_hosts(&format!("100:100 100:100 {link} 100:100"), env!("CARGO_BIN_EXE_hybrid_2d"), PIPELINE);
        finished.succeeded();
        let (found, summary) = (scratch.analysis("run"), scratch.summary("run"));
        let hosts = found["slow_hosts"].as_array().unwrap().iter().map(|one| json!([one["host"], one["direction"]]));
        assert_eq!(Value::from_iter(hosts), slow, "{found:#}");
        for row in [&found["bandwidth"], &summary["collectives"]].into_iter().flat_map(|rows| rows.as_array().unwrap())
        {
            assert!(row["algbw_gb_s"].as_f64().unwrap() < 0.0125 * 1.05, "{row}");
        }
    }
}

/// It has 4 MB of gradients. A sample's activations are 1 MB.
const MODEL: &str = "family = 'totals'\nlayers = 4\nhidden = 256\npositions = 1024\nparameters = 1_000_000\n";
const HEALTHY: &str = "200:200 200:200 200:200 200:200";

/// With the recipe of docs/cluster.md, whose limit this is. docs/performance.md has many more runs.
#[test]
#[ignore = "needs make test-real, and permission for network namespaces"]
fn netchecks_file_foretells_real_runs_and_a_promise_is_held_against_them() {
    let (check, finished) = on_hosts(HEALTHY, env!("CARGO_BIN_EXE_netcheck"), "--op all_reduce -b 1M -e 4M --out run");
    finished.succeeded();
    let link = "{ latency_us = 50, bandwidth_gb_s = 0.024 }";
    let promise =
        format!("ranks_per_node = 1\nwithin_host = {link}\nbetween_hosts = {link}\nlibrary.from = 'run/network.toml'");
    std::fs::write(check.path("promised.toml"), promise).unwrap();
    std::fs::write(check.path("model.toml"), MODEL).unwrap();
    let skewbench = |words: &str| run(&mut check.alone(env!("CARGO_BIN_EXE_skewbench"), words));
    let job = |flags: &str| format!("--model {} {flags} -w 1 -r 5", check.path("model.toml").display());
    let real = |links, program, flags: &str| {
        let (scratch, finished) = on_hosts(links, program, &format!("{} --out run", job(flags)));
        finished.succeeded();
        scratch
    };

    let (buckets, stages) = ("--buckets 2 --forward-ms 0", "--pp 4 --batch-size 4 --microbatches 4 --forward-ms 100");
    let runs = [("dp", env!("CARGO_BIN_EXE_dp"), buckets), ("hybrid_2d", env!("CARGO_BIN_EXE_hybrid_2d"), stages)];
    let [healthy, _] = runs.map(|(mode, program, flags)| {
        let real = real(HEALTHY, program, flags);
        skewbench(&format!("simulate {mode} --ranks 4 {} --network run/network.toml --out {mode}", job(flags)))
            .succeeded();
        let [told, took] = [check.summary(mode), real.summary("run")];
        let [told_ns, took_ns] = [&told, &took].map(|summary| summary["median_iteration_ns"].as_f64().unwrap());
        let stated = told["prediction"]["worst_error"].as_f64().unwrap();
        assert!((told_ns / took_ns - 1.0).abs() <= stated, "{mode}: {told_ns} and not {}", took["iteration_ns"]);
        real
    });

    skewbench(&format!("simulate dp --ranks 4 {} --network promised.toml --out promised", job(buckets))).succeeded();
    let bad = real("200:200 200:200 80:80 200:200", env!("CARGO_BIN_EXE_dp"), buckets);
    for (cluster, code) in [(healthy, 0), (bad, 1)] {
        let compared = skewbench(&format!("compare promised {} --fail-above 25", cluster.path("run").display()));
        assert_eq!(compared.code, Some(code), "{compared:#?}");
    }
}

#[test]
#[ignore = "needs make test-real, and permission for network namespaces"]
fn a_real_jobs_profile_foretells_its_step_at_a_quarter_of_the_rate() {
    let root = env!("CARGO_MANIFEST_DIR");
    let train = |rate: u32| {
        let scratch = Scratch::new();
        let script = format!(
            "RANK=$OMPI_COMM_WORLD_RANK WORLD_SIZE=2 MASTER_ADDR=h0 MASTER_PORT=29500 GLOO_SOCKET_IFNAME=wire \
             OMP_NUM_THREADS=1 exec '{root}/target/pytorch/bin/python' '{root}/examples/train.py' --steps 5"
        );
        let links = format!("{rate}:{rate} {rate}:{rate} -- sh -c");
        let printed = run(scratch.alone(&format!("{root}/tests/hosts.sh"), &links).arg(script)).succeeded().stdout;
        let seconds: f64 = printed.split_once("mean step: ").unwrap().1.split(' ').next().unwrap().parse().unwrap();
        (scratch, seconds)
    };
    let ((profiled, fast), (_, slow)) = (train(40), train(10));
    // Of a frame's 1,514 bytes, 1,448 are data.
    let link = format!("{{ latency_us = 50, bandwidth_gb_s = {} }}", 0.00125 * 1448.0 / 1514.0);
    std::fs::write(
        profiled.path("slow.toml"),
        format!("ranks_per_node = 1\nwithin_host = {link}\nbetween_hosts = {link}"),
    )
    .unwrap();
    run(&mut profiled
        .alone(env!("CARGO_BIN_EXE_skewbench"), "simulate replay --profile traces --network slow.toml --out told"))
    .succeeded();
    let told = profiled.summary("told")["median_iteration_ns"].as_f64().unwrap() / 1e9;
    assert!(slow > 2.0 * fast && (told / slow - 1.0).abs() < 0.1, "{told} s, for {slow} s from {fast} s");
}
