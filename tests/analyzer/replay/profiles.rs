//! Replays of PyTorch traces that are small enough to work out by hand.

use serde_json::{Value, json};

use super::{Bench, traffic};
use crate::support::assert_near;

/// On the main thread, an operator's start and end in ms; or those of a collective, with its call and its floats.
#[derive(Clone, Copy)]
pub enum Span {
    Work(f64, f64),
    Gloo(&'static str, f64, f64, Option<u64>),
}
use Span::{Gloo, Work};

/// Two ranks' traces, in `traces/`, of five steps of 100 ms. `step` is given the rank and the step's number.
pub fn save(bench: &Bench, hosts: [&str; 2], step: impl Fn(usize, usize) -> Vec<Span>) {
    for (rank, host) in hosts.into_iter().enumerate() {
        let mut events = Vec::new();
        for number in 0..5 {
            let mut add = |category: &str, name: &str, thread: usize, [start, end]: [f64; 2], args: Value| {
                let (ts, dur) = (1e3 * (100.0 * number as f64 + start), 1e3 * (end - start));
                events.push(json!({"ph": "X", "cat": category, "name": name, "pid": rank + 1, "tid": thread, "ts": ts, "dur": dur, "args": args}));
            };
            add("user_annotation", &format!("ProfilerStep#{number}"), 1, [0.0, 100.0], json!({}));
            for span in step(rank, number) {
                match span {
                    Work(start, end) => add("cpu_op", "secret_kernel", 1, [start, end], json!({})),
                    Gloo(call, start, end, floats) => {
                        let shapes = floats
                            .map_or(json!({}), |floats| json!({"Input Dims": [[floats]], "Input type": ["float"]}));
                        let runs_as = if call == "reduce_scatter" { "all_reduce" } else { call };
                        add("cpu_op", &format!("c10d::{call}"), 1, [start - 0.001, start], shapes.clone());
                        add("user_annotation", &format!("gloo:{runs_as}"), 2, [start, end], shapes);
                    }
                }
            }
        }
        let group = json!({"pg_name": "0", "pg_desc": "secret_group", "pg_size": 2, "ranks": [0, 1]});
        let info = json!({"backend": "gloo", "rank": rank, "world_size": 2, "pg_config": [group]});
        let trace = json!({"schemaVersion": 1, "distributedInfo": info, "host_name": host, "baseTimeNanoseconds": 1_700_000_000_000_000_000u64, "traceEvents": events});
        bench.write(&format!("traces/{rank}.json"), trace.to_string());
    }
}

/// Rank 0 computes for 60 ms and waits for rank 1, which takes 80. The transfer takes 10, and the optimizer 10.
pub fn late_rank(call: &'static str, floats: Option<u64>) -> impl Fn(usize, usize) -> Vec<Span> {
    move |rank, _| {
        let ready = [60.0, 80.0][rank];
        vec![Work(0.0, ready - 0.002), Gloo(call, ready, 90.0, floats), Work(90.0, 100.0)]
    }
}

#[test]
fn waiting_for_others_is_not_replayed_as_a_ranks_own_time() {
    let bench = Bench::new();
    save(&bench, ["a", "b"], late_rank("all_reduce", Some(1_000_000)));
    let own_ms = |rank| {
        json!(bench.json(&format!("plan replay --profile traces --rank {rank}"))["compute_ns"].as_f64().unwrap() / 1e6)
    };
    assert_eq!([own_ms(0), own_ms(1)], [70.0, 90.0]);
    assert_eq!(bench.replay_ms("--profile traces"), 100.0);
    assert_near(&bench.replay_ms("--profile traces --healed"), 80.0, 0.001);
    // Each rank sends 4 MB.
    assert_near(&bench.replay_ms("--profile traces --network slow.toml"), 90.0 + 40.0, 0.001);
}

#[test]
fn gloos_reduce_scatter_is_sent_as_the_all_reduce_that_it_runs() {
    let bench = Bench::new();
    save(&bench, ["a", "b"], late_rank("reduce_scatter", Some(1_000_000)));
    assert_eq!(traffic(&bench.json("plan replay --profile traces")), ["all_reduce dp [0,1] 4000000"]);
}

#[test]
fn what_gloo_takes_within_a_host_beyond_copying_stays_on_any_network() {
    let bench = Bench::new();
    // Copying the 4 MB takes 4 of the 10 ms.
    save(&bench, ["a", "a"], late_rank("all_reduce", Some(1_000_000)));
    assert_eq!(bench.replay_ms("--profile traces"), 100.0);
    assert_eq!(bench.replay_ms("--profile traces --network ideal"), 96.0);
}

#[test]
fn a_bucket_that_once_ends_between_two_operators_still_overlaps() {
    let bench = Bench::new();
    for odd_step in 0..5 {
        save(&bench, ["a", "b"], |_, step| {
            let first = Gloo("all_reduce", 20.0, if step == odd_step { 30.4 } else { 29.0 }, Some(1_000_000));
            let last = Gloo("all_reduce", 80.0, 90.0, Some(1_000_000));
            vec![Work(0.0, 19.99), first, Work(20.01, 30.0), Work(30.5, 79.99), last, Work(90.0, 100.0)]
        });
        // The first takes 40 ms, and is hidden all the same.
        assert_near(&bench.replay_ms("--profile traces --network slow.toml"), 90.0 + 40.0, 0.001);
    }
}

#[test]
fn without_sizes_only_the_recorded_transfers_can_be_replayed() {
    let bench = Bench::new();
    save(&bench, ["a", "b"], late_rank("all_reduce", None));
    assert_eq!(bench.replay_ms("--profile traces"), 100.0);
    for words in ["plan replay", "simulate replay --network ideal", "simulate replay --ranks 4"] {
        bench.refuses(&format!("{words} --profile traces"), 1, "record_shapes=True");
    }
}
