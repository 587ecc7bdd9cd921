//! A real PyTorch job on Gloo, with and without a fault. Its times are the machine's, so nothing else may run beside it.

use std::process::Command;

use serde_json::{Value, json};

/// The analysis, and the mean step in seconds as the job itself timed it. Also checks that a step replays in its time.
fn train(flags: &str) -> (Value, f64) {
    let traces = tempfile::tempdir().unwrap();
    let mut job = Command::new("target/pytorch/bin/python");
    job.args(
        "-m torch.distributed.run --standalone --local-addr 127.0.0.1 --nproc-per-node 4 examples/train.py".split(' '),
    );
    let job = job.args(flags.split_whitespace()).arg("--out").arg(traces.path()).env("GLOO_SOCKET_IFNAME", "lo");
    let job = job.output().expect("scripts/fetch-pytorch.sh installs it");
    assert!(job.status.success(), "{}", String::from_utf8_lossy(&job.stderr));
    let log = String::from_utf8(job.stdout).unwrap();
    let seconds = log.split_once("mean step: ").unwrap().1.split(' ').next().unwrap().parse().unwrap();
    let analysis =
        Command::new(env!("CARGO_BIN_EXE_skewbench")).args(["analyze", "--json"]).arg(traces.path()).output().unwrap();
    assert!(analysis.status.success(), "{}", String::from_utf8_lossy(&analysis.stderr));
    let found: Value = serde_json::from_slice(&analysis.stdout).unwrap();
    let mut plan = Command::new(env!("CARGO_BIN_EXE_skewbench"));
    let plan = plan.args(["plan", "replay", "--json", "--profile"]).arg(traces.path()).output().unwrap();
    let layout = &serde_json::from_slice::<Value>(&plan.stdout).unwrap()["layout"];
    let [replayed, recorded] = ["replayed_step_ns", "step_ns"].map(|field| layout[field].as_f64().unwrap());
    assert!((replayed / recorded - 1.0).abs() < 0.03, "{layout}");
    (found, seconds)
}

fn column(list: &Value, field: &str) -> Vec<Value> {
    list.as_array().unwrap().iter().map(|element| element[field].clone()).collect()
}

#[test]
#[ignore = "needs make test-real"]
fn a_real_jobs_slow_rank_is_named_and_nobody_otherwise() {
    for (flags, named) in [("--slow-rank 2", vec![json!(2)]), ("", Vec::new())] {
        let (found, seconds) = train(flags);
        assert_eq!(column(&found["stragglers"], "rank"), named, "{}", found["warnings"]);
        assert_eq!(
            json!([column(&found["groups"], "ranks"), found["totals"]["unmatched_events"]]),
            json!([[[0, 1, 2, 3]], 0])
        );
        assert_eq!(column(&found["steps"], "index"), Vec::from_iter((4..16).map(Value::from)));
        let total: f64 = column(&found["steps"], "duration_ns").iter().map(|nanos| nanos.as_f64().unwrap() / 1e9).sum();
        // Ranks begin and end apart, and the job prints rank 0's time. That is a small part of one step in twelve.
        assert!((total / 12.0 / seconds - 1.0).abs() < 0.03, "{total} s for 12 steps of {seconds} s");
    }
}

#[test]
#[ignore = "needs make test-real"]
fn a_real_jobs_uneven_batches_are_no_ranks_fault() {
    let (found, _) = train("--uneven");
    let answer = json!([found["verdict"], found["findings"][0]["cause"], found["findings"][0]["or_causes"]]);
    assert_eq!(answer, json!(["imbalance", "load_imbalance", []]), "{}", found["findings"]);
}
