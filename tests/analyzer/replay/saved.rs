//! The file of `plan --save`.

use serde_json::Value;

use super::Bench;
use super::profiles::{late_rank, save};

#[test]
fn it_names_nothing_and_replays_as_its_profile_does_however_it_was_saved() {
    let bench = Bench::new();
    save(&bench, ["secret_host", "secret_other"], late_rank("all_reduce", Some(1000)));
    let planned = bench.json("plan replay --profile traces --save job.plan");
    let text = bench.read("job.plan");
    assert!(!["secret", "traces", "/"].iter().any(|word| text.contains(word)), "{text}");
    let pretty = serde_json::to_string_pretty(&serde_json::from_str::<Value>(&text).unwrap()).unwrap();
    let windows = format!("\u{feff}{}", pretty.replace('\n', "\r\n"));
    for bytes in [text.into_bytes(), windows.encode_utf16().flat_map(u16::to_le_bytes).collect(), windows.into_bytes()]
    {
        bench.write("job.plan", bytes);
        let found = bench.json("plan replay --profile job.plan");
        assert_eq!([&found["ops"], &found["layout"]], [&planned["ops"], &planned["layout"]]);
    }
}

#[test]
fn it_replaces_only_a_plan_and_a_later_version_is_refused() {
    let bench = Bench::new();
    bench.refuses("plan dp -n 2 --save slow.toml", 1, "slow.toml exists and is no plan");
    bench.refuses("plan dp -n 2 --save nowhere/job.plan", 1, "cannot write nowhere/job.plan");
    ["dp", "fsdp"].iter().for_each(|mode| _ = bench.run(&format!("plan {mode} -n 2 --save job.plan")).text());
    assert!(bench.read("job.plan").contains("all_gather"));
    bench.write("job.plan", r#"{"skewbench_plan": 2}"#);
    bench.refuses("plan replay --profile job.plan", 1, "upgrade skewbench");
}

#[test]
fn one_whose_keys_were_sorted_is_the_same_plan() {
    let bench = Bench::new();
    bench.run("plan hybrid_2d -n 4 --save job.plan").text();
    let mut plan: Value = serde_json::from_str(&bench.read("job.plan")).unwrap();
    plan.sort_all_objects();
    bench.write("sorted.plan", format!("{plan:#}"));
    let [saved, sorted] =
        ["job", "sorted"].map(|name| bench.run(&format!("plan replay --profile {name}.plan --all")).text());
    assert_eq!(saved, sorted);

    bench.write("other.json", r#"{"groups": []}"#);
    bench.refuses("plan dp -n 2 --save other.json", 1, "other.json exists and is no plan");
}

#[test]
fn one_with_a_changed_number_runs_or_is_refused_by_name() {
    let (bench, mut random) = (Bench::new(), fastrand::Rng::with_seed(1));
    let model = "family = 'llama'\nlayers = 2\nhidden = 8\nheads = 2\nffn = 8\nvocab = 8\npositions = 8\nexperts = 2\nexperts_per_token = 1\n";
    bench.write("tiny.toml", model);
    bench
        .run("plan hybrid_3d_moe --model tiny.toml -n 4 --pp 2 --ep 2 --imbalance 1.5 --microbatches 2 --save job.plan")
        .text();
    let text = bench.read("job.plan");
    let digits = Vec::from_iter(text.match_indices(|c: char| c.is_ascii_digit()).map(|(at, _)| at));
    let mut refused = 0;
    for _ in 0..150 {
        let at = digits[random.usize(..digits.len())];
        let number = ["0", "1", "2", "3", "255", "4294967295", "18446744073709551615", "-1"][random.usize(..8)];
        bench.write("changed.plan", format!("{}{number}{}", &text[..at], &text[at + 1..]));
        _ = std::fs::remove_dir_all(bench.0.path().join("run"));
        let outcome = bench.run("simulate replay --profile changed.plan -r 1 --out run");
        let is_named = outcome.status == Some(1) && outcome.stderr.starts_with("error: changed.plan is ");
        assert!(outcome.status == Some(0) || is_named, "{number} at {at}: {}", outcome.stderr);
        refused += usize::from(is_named);
    }
    assert!((50..140).contains(&refused), "{refused}");
}
