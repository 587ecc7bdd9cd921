//! A real PyTorch job on Gloo, with and without a fault. Its times are the machine's, so nothing else may run beside it.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

/// What a script prints on 4 ranks.
fn torchrun(words: &[&str]) -> String {
    let mut job = Command::new("target/pytorch/bin/python");
    job.args("-m torch.distributed.run --standalone --local-addr 127.0.0.1 --nproc-per-node 4".split(' ')).args(words);
    let job = job.envs([("GLOO_SOCKET_IFNAME", "lo"), ("TORCH_FR_BUFFER_SIZE", "2000")]);
    let job = job.output().expect("scripts/fetch-pytorch.sh installs it");
    assert!(job.status.success(), "{}", String::from_utf8_lossy(&job.stderr));
    String::from_utf8(job.stdout).unwrap()
}

fn json_of(words: &[&str], path: &Path) -> Value {
    let output = Command::new(env!("CARGO_BIN_EXE_skewbench")).args(words).arg(path).arg("--json").output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

/// The analysis, and the mean step in seconds as the job itself timed it. Also checks that a step replays in its time.
fn train(flags: &str) -> (Value, f64) {
    let traces = tempfile::tempdir().unwrap();
    let words = ["examples/train.py", "--out", traces.path().to_str().unwrap()];
    let log = torchrun(&Vec::from_iter(words.into_iter().chain(flags.split_whitespace())));
    let seconds = log.split_once("mean step: ").unwrap().1.split(' ').next().unwrap().parse().unwrap();
    let layout = &json_of(&["plan", "replay", "--profile"], traces.path())["layout"];
    let [replayed, recorded] = ["replayed_step_ns", "step_ns"].map(|field| layout[field].as_f64().unwrap());
    assert!((replayed / recorded - 1.0).abs() < 0.03, "{layout}");
    (json_of(&["analyze"], traces.path()), seconds)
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

#[test]
#[ignore = "needs make test-real"]
fn a_real_jobs_dumps_name_the_rank_that_stopped() {
    let dumps = tempfile::tempdir().unwrap();
    torchrun(&["examples/hang.py", dumps.path().to_str().unwrap()]);
    // Of a rank's two forms the pickle is read, until it is gone.
    for has_stack in [true, false] {
        let culprits = &json_of(&["analyze"], dumps.path())["hang"]["culprits"];
        assert_eq!(column(culprits, "rank"), [2]);
        assert_eq!(culprits[0]["stack"].to_string().contains("hang.py"), has_stack, "{culprits}");
        (0..4).for_each(|rank| _ = std::fs::remove_file(dumps.path().join(format!("rank_{rank}"))));
    }
}
