//! `skewbench layouts`, held against `plan` and `simulate` of the commands that it prints.

use std::fs;
use std::process::Command;

use serde_json::Value;

use crate::simulate::Scratch;
use crate::support::{Outcome, assert_near, column, skewbench};

/// A shell would trip over its name.
const MODEL: &str = "it's $(a) model.toml";
const DENSE: &str =
    "family = 'llama'\nlayers = 4\nhidden = 2048\nheads = 2\nffn = 4096\nvocab = 9000\npositions = 4096\n";

fn layouts(scratch: &Scratch, model: &str, words: &str) -> Outcome {
    fs::write(scratch.path(MODEL), model).unwrap();
    Outcome::of(skewbench().args(["layouts", "--model", MODEL]).args(words.split(' ')).current_dir(scratch.path("")))
}

fn listed(scratch: &Scratch, model: &str, words: &str) -> Vec<Value> {
    let document: Value = serde_json::from_str(&layouts(scratch, model, &format!("{words} --json")).text()).unwrap();
    document["layouts"].as_array().unwrap().clone()
}

/// Has a shell run a layout's command, with `skewbench SUBCOMMAND` for the launcher. It must not warn.
fn run_as(scratch: &Scratch, layout: &Value, subcommand: &str, flags: &str) -> String {
    let command = layout["command"].as_str().unwrap().strip_prefix("mpirun ").unwrap();
    let script = format!("\"$0\" {subcommand} {command} {flags}");
    let mut shell = Command::new("sh");
    let outcome =
        Outcome::of(shell.args(["-c", &script, env!("CARGO_BIN_EXE_skewbench")]).current_dir(scratch.path("")));
    assert_eq!(outcome.stderr, "", "{command}");
    outcome.text()
}

fn simulated(scratch: &Scratch, layout: &Value) -> Value {
    run_as(scratch, layout, "simulate", "--ranks-per-node 2 --noise 0 --runs 1 --no-trace --out run");
    let summary = serde_json::from_slice(&fs::read(scratch.path("run/summary.json")).unwrap()).unwrap();
    fs::remove_dir_all(scratch.path("run")).unwrap();
    summary
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

#[test]
fn estimates_agree_with_simulations_of_the_commands() {
    let (scratch, experts) = (Scratch::new(), format!("{DENSE}experts = 2\nexperts_per_token = 1\n"));
    // The first two have so many microbatches that their times are extrapolated. Left out is CP between hosts beside
    // FSDP's gathers, since an estimate does not see them compete.
    let searches = [
        (DENSE, "--global-batch 32 --microbatch-size 1 --cp 1", 32.0, 10),
        (DENSE, "--global-batch 16 --microbatch-size 1 --cp 2 --like megatron", 16.0, 3),
        (&experts[..], "--global-batch 8 --pp 2 --cp 1 --like megatron --schedule dualpipev --recompute full", 8.0, 5),
        (DENSE, "--pp 2 --schedule zb-h1 --dtype f32", 4.0, 6),
    ];
    for (model, words, global_batch, count) in searches {
        let found = listed(&scratch, model, &format!("--ranks 4 --ranks-per-node 2 --simulate 0 {words}"));
        assert_eq!(found.len(), count, "{words}");
        assert!(found.is_sorted_by_key(|layout| layout["iteration_ns"].as_u64()));
        for layout in found {
            let (summary, iteration) = (simulated(&scratch, &layout), number(&layout["iteration_ns"]));
            assert_eq!([&layout["layout"], &layout["estimated"]], [&summary["layout"], &Value::Bool(true)]);
            assert_eq!(number(&summary["flags"]["batch-size"]) * number(&summary["layout"]["dp"]), global_batch);
            assert_near(&summary["iteration_ns"][0], iteration, 0.03);
            for part in ["compute_ns", "bubble_ns"] {
                assert!((number(&layout[part]) - number(&summary[part])).abs() < 0.001 * iteration, "{layout}");
            }
            assert_eq!(
                ["compute_ns", "exposed_ns", "bubble_ns"].map(|part| number(&layout[part])).iter().sum::<f64>(),
                iteration
            );
        }
    }
}

#[test]
fn the_fastest_are_simulated_in_full() {
    let scratch = Scratch::new();
    let found = listed(&scratch, DENSE, "--ranks 6 --ranks-per-node 2 --simulate 2");
    assert_eq!(column(&Value::from(&found[..2]), "estimated"), Value::from([false, false]));
    assert_eq!(found[found.len() - 1]["estimated"], true);
    found[..2].iter().for_each(|one| assert_eq!(one["iteration_ns"], simulated(&scratch, one)["iteration_ns"][0]));
}

#[test]
fn less_memory_leaves_fewer_layouts_and_makes_them_recompute() {
    let scratch = Scratch::new();
    let [roomy, tight] =
        [80, 2].map(|gib| listed(&scratch, DENSE, &format!("--ranks 4 --memory-gib {gib} --simulate 0")));
    let recomputes = |layout: &Value| layout["command"].as_str().unwrap().contains("--recompute full");
    assert!(tight.len() < roomy.len() && tight.iter().any(recomputes) && !roomy.iter().any(recomputes));
    for layout in tight {
        let plan = |rank| run_as(&scratch, &layout, "plan", &format!("--rank {rank} --json"));
        let need = |rank| serde_json::from_str::<Value>(&plan(rank)).unwrap()["memory_bytes"].as_u64();
        let fullest = (0..4).map(need).max().unwrap();
        assert!(fullest == layout["memory_bytes"].as_u64() && fullest <= Some(2 << 30), "{layout}");
    }
}

#[test]
fn where_nothing_fits_it_says_what_would() {
    let scratch = Scratch::new();
    let refused = |words: &str, says: &[&str]| layouts(&scratch, DENSE, words).refuses(says);
    let on = |ranks: u32| layouts(&scratch, DENSE, &format!("--ranks {ranks} --memory-gib 1 --simulate 0"));
    let enough: u32 = on(1).stderr.split_once("One fits with --ranks ").unwrap().1.trim().parse().unwrap();
    on(enough).text();
    on(enough / 2).refuses(&["fits in 1.0 GiB", "the smallest needs", &format!("--ranks {enough}")]);
    refused("--ranks 2 --memory-gib 0.001", &["More ranks would not help"]);
    refused("--ranks 7 --global-batch 3", &["global batch of 3", "--global-batch"]);
    let too_long = Outcome::of(skewbench().args("layouts --model gpt --ranks 2 --seq-len 2000".split(' ')));
    assert!(too_long.status == Some(2) && too_long.stderr.contains("1024 positions"), "{}", too_long.stderr);
}
