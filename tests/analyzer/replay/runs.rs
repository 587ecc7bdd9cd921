//! Replays of simulated runs, where simulating the proxy itself gives the right answer.

use super::{Bench, traffic};
use crate::support::assert_near;

const MODEL: &str = "--model gpt --seq-len 64 --forward-ms 300 --noise 0 -r 3";

fn millis(summary: &serde_json::Value) -> f64 {
    summary["iteration_ns"][0].as_f64().unwrap() / 1e6
}

#[test]
fn a_run_on_one_network_predicts_the_same_job_on_another() {
    let bench = Bench::new();
    for job in [
        "dp",
        "fsdp",
        "dp --zero 1",
        "dp --cp 2",
        "hybrid_2d --pp 2",
        "hybrid_2d --pp 2 --schedule zbv",
        "hybrid_3d --tp 2 --pp 2",
    ] {
        let times =
            ["fast", "slow"].map(|on| millis(&bench.simulate(&format!("{job} -n 8 {MODEL} --network {on}.toml"), on)));
        assert!(times[1] > 2.0 * times[0], "{job}: the network must matter, and gives {times:?}");
        for (recorded_on, time) in ["fast", "slow"].into_iter().zip(times) {
            println!("{job}, recorded on {recorded_on}");
            assert_near(&bench.replay_ms(&format!("--profile {recorded_on}")), time, 0.001);
            for (on, time) in ["fast", "slow"].into_iter().zip(times) {
                assert_near(&bench.replay_ms(&format!("--profile {recorded_on} --network {on}.toml")), time, 0.05);
            }
        }
    }
}

#[test]
fn healing_gives_the_job_without_its_fault() {
    let bench = Bench::new();
    for (job, fault) in [("dp", "rank=1,slow=1.5"), ("hybrid_2d --pp 2", "rank=2,delay=300ms")] {
        let job = format!("{job} -n 4 {MODEL} -r 6 --network fast.toml");
        let [healthy, faulty] =
            [job.clone(), format!("{job} --inject {fault}")].map(|job| millis(&bench.simulate(&job, "run")));
        assert!(faulty > 1.2 * healthy);
        bench.run("plan replay --profile run --save job.plan").text();
        for profile in ["run", "job.plan"] {
            assert_near(&bench.replay_ms(&format!("--profile {profile}")), faulty, 0.001);
            assert_near(&bench.replay_ms(&format!("--profile {profile} --healed")), healthy, 0.001);
        }
    }
}

#[test]
fn a_slow_ranks_time_is_planned_work_in_its_replay() {
    let bench = Bench::new();
    bench.simulate(&format!("dp -n 4 {MODEL} -r 6 --network fast.toml --inject rank=1,slow=1.5"), "run");
    bench.simulate("replay --profile run", "replayed");
    let report = bench.run("analyze replayed").text();
    assert!(report.contains("Load imbalance on rank 1 ") && report.contains("its peers, as planned."), "{report}");
}

#[test]
fn more_ranks_are_the_same_job_with_more_replicas() {
    let bench = Bench::new();
    for (job, recorded, wider) in [
        ("dp", 2, 5),
        ("fsdp --shard 2", 4, 6),
        ("hybrid_3d --tp 2 --pp 2", 8, 12),
        ("hybrid_3d_moe --pp 2 --ep 2", 8, 16),
    ] {
        bench.run(&format!("plan {job} -n {recorded} --save job.plan")).text();
        for rank in [0, wider / 2 + 1, wider - 1] {
            let [found, planned] = ["replay --profile job.plan", job]
                .map(|job| bench.json(&format!("plan {job} -n {wider} --rank {rank}")));
            assert_eq!(traffic(&found), traffic(&planned), "{job}, rank {rank}");
        }
    }
    bench.refuses("plan replay --profile job.plan -n 12", 2, "use 8, or more replicas with 16 or 24");
    bench.refuses("plan replay --profile job.plan -n 4", 2, "cannot run on 4");
    bench.run("plan hybrid_3d -n 8 --model llama3-8b --tp 2 --pp 2 --microbatches 1 --save job.plan").text();
    // Each rank is in three groups.
    bench.refuses("plan replay --profile job.plan -n 4194304", 2, "use 1398100 or fewer");
    bench.run("plan hybrid_2d -n 4 --pp 4 --save job.plan").text();
    bench.refuses("plan replay --profile job.plan -n 8", 2, "no data-parallel axis");

    let job = format!("dp {MODEL} --network slow.toml");
    bench.simulate(&format!("{job} -n 2"), "run");
    let wide = millis(&bench.simulate(&format!("{job} -n 8"), "wide"));
    assert_near(&bench.replay_ms("--profile run -n 8 --network slow.toml"), wide, 0.01);
}

#[test]
fn flags_that_a_replay_has_no_use_for_are_refused() {
    let bench = Bench::new();
    bench.simulate("dp -n 2 -r 2", "run");
    bench.refuses("plan replay", 2, "needs --profile");
    bench.refuses("plan replay --profile run --tp 2", 2, "cannot be used with");
    bench.refuses("plan dp -n 2 --profile run", 2, "--profile is for replay");
    bench.refuses("simulate replay --profile run --inject rank=2,slow=2", 2, "names rank 2");
    std::fs::remove_file(bench.0.path().join("run/rank-1.trace")).unwrap();
    bench.refuses("plan replay --profile run", 1, "missing rank 1");
}
