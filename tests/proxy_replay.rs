//! `replay` under a real mpirun.
#![cfg(feature = "replay")]

mod common;

use common::{Scratch, run};
use serde_json::json;

const REPLAY: &str = env!("CARGO_BIN_EXE_replay");

#[test]
fn a_runs_traffic_is_sent_again_on_its_ranks_or_on_more_replicas() {
    let scratch = Scratch::new();
    let job = "hybrid_2d --model tiny.toml --pp 2 --forward-ms 2";
    let simulate = |ranks, out| {
        run(&mut scratch.alone(env!("CARGO_BIN_EXE_skewbench"), &format!("simulate {job} -n {ranks} -r 2 --out {out}")))
    };
    let volume = |folder| {
        let rows = scratch.summary(folder)["collectives"].as_array().unwrap().clone();
        Vec::from_iter(rows.iter().map(|row| json!([row["op"], row["group"], row["count"], row["bytes"]])))
    };
    simulate(4, "job").succeeded();
    for (ranks, out) in [(4, "same"), (6, "wider")] {
        run(&mut scratch.mpirun(REPLAY, &[(ranks, &format!("--profile job --verify -w 0 -r 2 --out {out}"))]))
            .succeeded();
        scratch.assert_matched_whole(out);
        assert_eq!(volume(out), volume("job"));
    }
    run(&mut scratch.mpirun(REPLAY, &[(3, "--profile job")])).refused(2, &["has 4 ranks", "cannot run on 3"]);
    run(&mut scratch.mpirun(REPLAY, &[(2, "--profile absent")])).refused(1, &["absent"]);
}

#[test]
fn a_group_that_no_stride_gives_is_run_and_traced() {
    let scratch = Scratch::new();
    let all_gather =
        json!({"stream": 1, "after": [0], "comm": {"group": 0, "dtype": "f32", "traffic": {"all_gather": 30}}});
    let ranks =
        [0, 0, 1, 0].map(|program| json!({"program": program, "groups": if program == 0 { vec![0] } else { vec![] }}));
    let programs = json!([[{"ns": 1000}, all_gather], [{"ns": 1000}]]);
    let plan = json!({"skewbench_plan": 1, "groups": [{"label": "dp", "ranks": [0, 1, 3]}], "ranks": ranks, "programs": programs});
    std::fs::write(scratch.path("job.plan"), plan.to_string()).unwrap();
    run(&mut scratch.mpirun(REPLAY, &[(4, "--profile job.plan --verify -w 0 -r 2 --out run")])).succeeded();
    let group = &scratch.analysis("run")["groups"][0];
    assert_eq!(json!([group["ranks"], group["collectives"]]), json!([[0, 1, 3], 2]));
    let version = |rank| std::fs::read(scratch.path(&format!("run/rank-{rank}.trace"))).unwrap()[8];
    assert_eq!([0, 2].map(version), [2, 1]);
}
