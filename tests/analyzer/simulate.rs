//! `skewbench simulate`, and what the analyzer makes of its runs.

use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{MS, Outcome, analysis, analyze, assert_near, column, skewbench, warns};

/// In each, rank 5 has a peer that does the same work.
const JOBS: [&str; 11] = [
    "dp --ranks 12",
    "fsdp --ranks 12",
    "fsdp --ranks 12 --shard 4",
    "hybrid_2d --ranks 12 --pp 3 --schedule gpipe",
    "hybrid_2d --ranks 12 --pp 3",
    "hybrid_2d --ranks 12 --pp 3 --schedule interleaved",
    "hybrid_3d --ranks 16 --tp 2 --pp 2",
    "hybrid_3d --ranks 16 --tp 2 --pp 2 --pattern dlnetbench",
    "hybrid_3d --ranks 16 --tp 4 --pp 2 --sequence-parallel --shard 2",
    "hybrid_3d_moe --ranks 16 --ep 4 --pp 2",
    "hybrid_3d_moe --ranks 16 --ep 4 --pp 2 --imbalance 2",
];

/// Its layers have all of its arithmetic, so that stages take equally long.
const EVEN_MODEL: &str = "family = 'totals'\nlayers = 32\nhidden = 64\npositions = 16\nparameters = 3_840_000\n";
/// A byte a nanosecond between hosts.
const NETWORK: &str = "ranks_per_node = 1\n[within_host]\nlatency_us = 0\nbandwidth_gb_s = 100\n\
                       [between_hosts]\nlatency_us = 10\nbandwidth_gb_s = 1\n";

/// A working folder with even.toml and net.toml.
pub struct Scratch(TempDir);

impl Scratch {
    pub fn new() -> Self {
        let scratch = Self(TempDir::new().unwrap());
        std::fs::write(scratch.path("even.toml"), EVEN_MODEL).unwrap();
        std::fs::write(scratch.path("net.toml"), NETWORK).unwrap();
        scratch
    }

    pub fn path(&self, name: &str) -> std::path::PathBuf {
        self.0.path().join(name)
    }

    fn outcome(&self, out: &str, words: &str) -> Outcome {
        Outcome::of(skewbench().arg("simulate").args(words.split(' ')).args(["--out", out]).current_dir(&self.0))
    }

    #[track_caller]
    pub fn simulate(&self, out: &str, words: &str) -> Value {
        self.outcome(out, words).text();
        self.summary(out)
    }

    fn summary(&self, out: &str) -> Value {
        serde_json::from_slice(&std::fs::read(self.path(out).join("summary.json")).unwrap()).unwrap()
    }
}

#[track_caller]
fn summary(words: &str) -> Value {
    Scratch::new().simulate("run", &format!("{words} --no-trace"))
}

pub fn total_time(summary: &Value) -> f64 {
    summary["iteration_ns"].as_array().unwrap().iter().map(|time| time.as_f64().unwrap()).sum()
}

#[test]
fn pipelines_on_the_ideal_network_take_what_the_closed_forms_say() {
    let unchunked = [(4, 8), (4, 2), (4, 3), (2, 1), (8, 32)];
    let cases = ["gpipe", "1f1b"].into_iter().flat_map(|name| unchunked.map(|(p, m)| (name, p, m, 1)));
    let chunked = [(4, 8, 2), (8, 32, 4), (2, 2, 2), (4, 4, 4), (2, 6, 8)].map(|(p, m, v)| ("interleaved", p, m, v));
    for (schedule, p, m, v) in cases.chain(chunked) {
        // A microbatch takes a stage 1 ms forward and 2 ms backward.
        let job = format!(
            "hybrid_2d --ranks {} --network ideal --model even.toml --schedule {schedule} --pp {p} --microbatches {m} \
             --chunks {v} --forward-ms {} -r 2",
            2 * p,
            p * m
        );
        let (found, compute, bubble) = (summary(&job), 3 * MS * m, 3 * MS * (p - 1) / v);
        assert_eq!(found["iteration_ns"], json!([compute + bubble, compute + bubble]), "{job}");
        let parts = ["compute_ns", "bubble_ns", "exposed_ns"].map(|field| found[field].as_i64().unwrap());
        assert_eq!(parts, [compute, bubble, 0], "{job}");
    }
}

#[test]
fn an_all_reduce_takes_its_latency_and_its_bytes_and_longer_through_a_slow_host() {
    let job = "dp --ranks 4 --network net.toml --model even.toml --buckets 1 --forward-ms 1";
    let (latency, bytes_sent) = (4 * 10_000, 3_840_000 * 4 * 3 / 2);
    let healthy = summary(job);
    assert_eq!((&healthy["bubble_ns"], &healthy["exposed_ns"]), (&json!(0), &json!(latency + bytes_sent)));
    assert_near(&healthy["collectives"][0]["busbw_gb_s"], 1.0, 0.01);
    for host in ["2", "host2"] {
        assert_eq!(
            summary(&format!("{job} --inject host={host},bandwidth=0.5"))["exposed_ns"],
            latency + 2 * bytes_sent
        );
    }
    assert_eq!(summary(&format!("{job} --ranks-per-node 4"))["exposed_ns"], bytes_sent / 100);
}

/// Two stages of two ranks, each stage on a switch of its own. Without compute, both pipelines send at the same times.
#[test]
fn pipelines_that_share_an_uplink_halve_each_others_bandwidth() {
    let scratch = Scratch::new();
    let time = |name: &str, more: &str| {
        std::fs::write(scratch.path(name), format!("{}{more}", NETWORK.replace("= 10\n", "= 0\n"))).unwrap();
        let job = "hybrid_2d --ranks 4 --pp 2 --model even.toml --batch-size 1 --microbatches 1 --forward-ms 0 -r 1";
        total_time(&scratch.simulate(&format!("on-{name}"), &format!("{job} --network {name}")))
    };
    let (activations, gradients) = (16.0 * 64.0 * 4.0, 3_840_000.0 * 4.0 / 2.0);
    assert_eq!(time("flat", ""), 2.0 * activations + gradients);
    assert_eq!(time("wide", "[switches]\nhosts = 2\nuplink_gb_s = 2"), 2.0 * activations + gradients);
    assert_eq!(time("narrow", "[switches]\nhosts = 2\nuplink_gb_s = 1"), 4.0 * activations + gradients);
}

/// Four hosts of `NETWORK`. An all-reduce of 15,360,000 bytes would take 23.08 ms there, and took twice that.
const NCCL_TESTS: &str = "\
# nThread 1 nGpus 1 minBytes 0 maxBytes 15360000 step: 2(factor) warmup iters: 5 iters: 20 validation: 1
#
# Using devices
#  Rank  0 Group  0 Pid   4101 on      gpu-a device  0 [0000:07:00] NVIDIA A100
#  Rank  1 Group  0 Pid    977 on      gpu-b device  0 [0000:07:00] NVIDIA A100
#  Rank  2 Group  0 Pid   1630 on      gpu-c device  0 [0000:07:00] NVIDIA A100
#  Rank  3 Group  0 Pid   2212 on      gpu-d device  0 [0000:07:00] NVIDIA A100
gpu-a:4101:4101 [0] NCCL INFO Using network IB
#                                                              out-of-place                       in-place
#       size         count      type   redop    root     time   algbw   busbw #wrong     time   algbw   busbw #wrong
#        (B)    (elements)                               (us)  (GB/s)  (GB/s)            (us)  (GB/s)  (GB/s)
           0             0     float     sum      -1     0.31    0.00    0.00      0     0.30    0.00    0.00      0
     1920000        480000     float     sum      -1  11680.0    0.16    0.25    N/A  11000.0    0.17    0.26    N/A
    15360000       3840000     float     sum      -1    46160    0.33    0.50      0  4.5e+04    0.34    0.51      0
# Out of bounds values : 0 OK
# Avg bus bandwidth    : 0.25
";
const ONE_ALL_REDUCE: &str = "dp --model even.toml --forward-ms 0 -r 1 --no-trace";

impl Scratch {
    /// Writes with.toml, which names `output` as that of nccl-tests.
    fn with_nccl_tests(&self, name: &str, output: &str) {
        std::fs::write(self.path(name), output).unwrap();
        std::fs::write(self.path("with.toml"), format!("{NETWORK}[library]\nnccl_tests = ['{name}']")).unwrap();
    }
}

#[test]
fn the_output_of_nccl_tests_gives_its_own_times_back_and_says_what_else_is_guessed() {
    let labelled = String::from_iter(NCCL_TESTS.lines().map(|line| format!(" 0: {line}\r\n")));
    let other = format!("# Collective test starting: broadcast_perf\n{}", NCCL_TESTS.replace("0.33", "0.333"));
    let both = format!("{other}# Collective test starting: all_reduce_perf\n{NCCL_TESTS}");
    for (name, output) in [("AllReduce.txt", NCCL_TESTS), ("all_reduce.log", &labelled), ("job.out", &both)] {
        let scratch = Scratch::new();
        scratch.with_nccl_tests(name, output);
        // On two ranks, a member's share is twice the largest that was measured, and takes 15.38 ms at the links' rates.
        for (ranks, buckets, time, basis) in [
            (4, 1, 46.16e6, "given_efficiency"),
            (4, 8, 8.0 * 11.68e6, "given_efficiency"),
            (2, 1, 30.76e6, "extrapolated"),
        ] {
            let job = format!("{ONE_ALL_REDUCE} --network with.toml --ranks {ranks} --buckets {buckets}");
            let found = scratch.simulate(&format!("{ranks}-{buckets}"), &job);
            assert_near(&found["median_iteration_ns"], time, 1e-4);
            assert_eq!(json!([found["prediction"]["basis"], found["prediction"]["worst_error"]]), json!([basis, null]));
        }
    }
}

#[test]
fn output_of_nccl_tests_that_could_mislead_is_refused() {
    let scratch = Scratch::new();
    for (name, output, cause) in [
        ("job.out", NCCL_TESTS.to_owned(), "does not say which collective"),
        ("all_reduce", NCCL_TESTS.replace("Rank", "Rang"), "# Rank N"),
        ("all_reduce", NCCL_TESTS.replace("gpu-b", "gpu-a"), "gpu-a has more ranks than `ranks_per_node`"),
        ("all_reduce", NCCL_TESTS.replace("46160", "46.160"), "line 14: its size, time and algbw"),
        ("all_reduce", NCCL_TESTS.replace("46160", "gpu-a:4101 NCCL INFO"), "line 14: its size, time and algbw"),
        ("all_reduce", NCCL_TESTS.replace("0 OK", "2 FAILED"), "wrong values"),
        ("all_reduce", NCCL_TESTS.replace("46160    0.33", "46.16  332.76"), "do not fit this file's links"),
        ("all_reduce", String::new(), "no results"),
    ] {
        scratch.with_nccl_tests(name, &output);
        scratch.outcome("run", "dp --ranks 4 --network with.toml").refuses(&["with.toml", name, cause]);
    }
}

#[test]
fn a_file_can_take_the_efficiency_of_another_and_a_prediction_says_what_it_rests_on() {
    let scratch = Scratch::new();
    let library = "[library]\nname = 'mpi_cpu'\nby_netcheck = true\n[[library.efficiency]]\n\
                   op = 'all_reduce'\nranks = 4\nhosts = 4\nbytes = [16_000_000]\nvalues = [0.25]";
    std::fs::create_dir(scratch.path("files")).unwrap();
    std::fs::write(scratch.path("files/measured"), format!("{NETWORK}{library}")).unwrap();
    let promised = format!("{}[library]\nfrom = 'measured'", NETWORK.replace("gb_s = 1\n", "gb_s = 2\n"));
    std::fs::write(scratch.path("files/promised"), promised).unwrap();
    for (network, time, basis, is_checked) in [
        ("net.toml", 23_080_000, "link_rates", true),
        ("files/measured", 4 * 23_080_000, "netcheck", true),
        ("files/promised", 4 * 11_560_000, "given_efficiency", false),
    ] {
        let said =
            scratch.outcome(basis, &format!("{ONE_ALL_REDUCE} --ranks 4 --buckets 1 --network {network}")).text();
        let found = scratch.summary(basis);
        let prediction = &found["prediction"];
        assert_eq!(json!([found["median_iteration_ns"], prediction["basis"]]), json!([time, basis]));
        assert_eq!(prediction["worst_error"].as_f64() > Some(0.0), is_checked, "{prediction}");
        assert!(said.contains(&format!("Accuracy:   {}", prediction["note"].as_str().unwrap())), "{said}");
    }
}

/// The recipe of docs/simulate.md, with one simulated network as the cluster.
#[test]
fn a_network_file_made_from_two_runs_foretells_the_others() {
    let scratch = Scratch::new();
    let write = |name: &str, key: &str, within: f64, between: f64| {
        let link = |gb_s| format!("latency_us = 3\nbandwidth_gb_s = {gb_s}\n");
        let text = format!("{key} = 4\n[within_host]\n{}[between_hosts]\n{}", link(within), link(between));
        std::fs::write(scratch.path(name), text).unwrap();
    };
    write("cluster", "ranks_per_host", 180.0, 11.5);
    let busbw = |ranks: u32| {
        let job = format!("dp --ranks {ranks} --network cluster --model gpt --buckets 1");
        scratch.simulate(&format!("on-{ranks}"), &job)["collectives"][0]["busbw_gb_s"].as_f64().unwrap()
    };
    write("fitted", "ranks_per_node", busbw(4), busbw(8) / 4.0);
    for (index, job) in JOBS.into_iter().enumerate() {
        let [real, told] = ["cluster", "fitted"].map(|network| {
            scratch
                .simulate(&format!("{network}{index}"), &format!("{job} --network {network} --forward-ms 0 --no-trace"))
        });
        assert_near(&told["median_iteration_ns"], real["median_iteration_ns"].as_f64().unwrap(), 0.01);
    }
    let text = scratch.outcome("shown", "dp --ranks 8 --network cluster").text();
    assert!(text.contains("between hosts 11.5 GB/s for each rank, so 46 for a full host"), "{text}");
}

#[test]
fn a_proxys_line_can_be_pasted_after_plan_and_simulate() {
    let scratch = Scratch::new();
    let print = |words: &str| Outcome::of(skewbench().args(words.split(' ')).current_dir(&scratch.0));
    let idle = "--verify --timeout 30 -w 1 -d 0,1";
    print(&format!("simulate fsdp --ranks 4 {idle} -o pasted")).text();
    assert_eq!(scratch.summary("pasted")["iteration_ns"], summary("fsdp --ranks 4")["iteration_ns"]);

    let more = "--ranks-per-node 2 --loop --live --energy --backend nccl --buffer-mb 8 --no-overlap --no-trace -o run";
    let pasted = print(&format!("plan fsdp --ranks 4 {idle} {more}"));
    assert!(pasted.stderr.contains("nothing is written") && !scratch.path("run").exists(), "{}", pasted.stderr);
    assert_eq!(pasted.text(), print("plan fsdp --ranks 4").text());
    for (flags, cause) in [("--rebalance", "leave out --rebalance"), ("gpt 10 . --backend nccl", "Give --dtype")] {
        let refusal = print(&format!("plan dp --ranks 4 {flags}"));
        assert!(refusal.status == Some(2) && refusal.stderr.contains(cause), "{}", refusal.stderr);
    }
}

#[test]
fn a_seed_fixes_every_byte_of_the_traces() {
    let scratch = Scratch::new();
    let traces = |out: &str, seed: u32| {
        let job = format!("hybrid_3d_moe --ranks 80 --imbalance 2 --noise 0.1 -r 2 --seed {seed}");
        let times = scratch.simulate(out, &job)["iteration_ns"].clone();
        let read = |rank| std::fs::read(scratch.path(&format!("{out}/rank-{rank:02}.trace"))).unwrap();
        (times, (0..80).map(read).collect::<Vec<_>>())
    };
    let first = traces("first", 1);
    assert!(first == traces("again", 1));
    assert_ne!(first.0, traces("other", 2).0);
    assert_ne!(first.0[0], first.0[1]);
    assert_eq!(
        summary("dp --ranks 9 --noise 0 --seed 1")["iteration_ns"],
        summary("dp --ranks 9 --noise 0")["iteration_ns"]
    );
}

#[test]
fn a_run_is_marked_as_simulated_wherever_it_is_shown() {
    let scratch = Scratch::new();
    assert!(scratch.outcome("run", "dp --ranks 5 --ranks-per-node 2").text().starts_with("Simulated:"));
    assert!(analyze(scratch.path("run"), &[]).text().starts_with("Verdict (simulated run)"));
    let found = analysis(scratch.path("run"), &[]);
    for document in [&scratch.summary("run"), &found] {
        assert!(document["simulated"] == true && warns(document, "simulated"), "{document}");
    }
    assert_eq!(column(&found["ranks"], "host"), json!(["host0", "host0", "host1", "host1", "host2"]));
}

#[test]
fn every_mode_matches_whole_and_its_slowed_rank_is_named_with_its_cost() {
    for job in JOBS {
        let scratch = Scratch::new();
        let healthy = scratch.simulate("healthy", job);
        let slowed = scratch.simulate("slowed", &format!("{job} --inject rank=5,slow=2"));
        for (out, named) in [("healthy", json!([])), ("slowed", json!([5]))] {
            let found = analysis(scratch.path(out), &[]);
            assert_eq!(found["totals"]["unmatched_events"], 0, "{job}");
            assert_eq!(column(&found["stragglers"], "rank"), named, "{job}");
            if out == "slowed" {
                let (slowdown, ratio) = (&found["totals"]["slowdown"], total_time(&slowed) / total_time(&healthy));
                assert!((slowdown.as_f64().unwrap() / ratio - 1.0).abs() < 0.02, "{job}: {slowdown}, not {ratio}");
            }
        }
    }
}

#[test]
fn more_ranks_than_open_files() {
    let scratch = Scratch::new();
    let script = r#"ulimit -n 64 && "$0" simulate dp --ranks 200 -r 2 --out run && "$0" analyze run"#;
    let mut shell = Command::new("sh");
    shell.args(["-c", script, env!("CARGO_BIN_EXE_skewbench")]).env("RAYON_NUM_THREADS", "4").current_dir(&scratch.0);
    let text = Outcome::of(&mut shell).text();
    assert!(text.contains("Matched: 26 collectives"), "{text}");
}

#[test]
fn min_time_is_simulated_time() {
    assert_eq!(summary("dp --ranks 2 --network ideal --forward-ms 100 -m 1")["iterations"], 4);
    let late = summary("dp --ranks 2 --network ideal --forward-ms 0 -m 1 --inject rank=1,delay=400ms");
    assert_eq!(late["iterations"], 3);

    let empty = TempDir::new().unwrap();
    for out in ["", "--out run"] {
        let words = format!("simulate dp --ranks 2 --network ideal --forward-ms 0 -m 1 {out}");
        Outcome::of(skewbench().args(words.split_whitespace()).current_dir(&empty)).refuses(&["--min-time"]);
        assert_eq!(empty.path().read_dir().unwrap().count(), 0);
    }
}

#[test]
fn what_cannot_be_simulated_is_refused_before_a_folder_is_made() {
    let scratch = Scratch::new();
    std::fs::write(scratch.path("stopped.toml"), NETWORK.replace("= 100", "= 0")).unwrap();
    std::fs::write(scratch.path("bits.toml"), NETWORK.replace("gb_s = 100", "gbps = 100")).unwrap();
    let curve = "[library]\nname = 'nccl'\n[[library.efficiency]]\nop = 'all_reduce'\nranks = 2\nhosts = 2\nbytes = [8, 16]\nvalues";
    for (name, more) in [
        ("percent", &*format!("{curve} = [80, 90]")),
        ("short", &format!("{curve} = [0.8]")),
        ("empty", "[switches]\nhosts = 0\nuplink_gb_s = 1"),
        ("nobody", "[[slow_links]]\nbandwidth_gb_s = 1"),
        ("itself", "[library]\nfrom = 'itself'"),
    ] {
        std::fs::write(scratch.path(name), format!("{NETWORK}{more}")).unwrap();
    }
    for (words, status, cause) in [
        ("dp --ranks 2 --network percent", 1, "all_reduce on 2 ranks needs `values` from"),
        ("dp --ranks 2 --network short", 1, "as many `values` as `bytes`"),
        ("dp --ranks 2 --network empty", 1, "`switches.hosts` is 0"),
        ("dp --ranks 2 --network nobody", 1, "needs a host as `from`"),
        ("dp --ranks 2 --network itself", 1, "lists no efficiency"),
        ("dp --ranks 2 --runs 1000000000", 1, "at most 10000000 iterations"),
        ("dp --ranks 4096 --runs 1000000", 1, "--runs is 1000000"),
        ("dp --ranks 2 --forward-ms 1 --min-time 1000000", 1, "lower --min-time"),
        ("dp --ranks 16 --inject host=2,bandwidth=0.5", 2, "the job has 2 hosts"),
        ("dp --ranks 8 --inject host=0,bandwidth=0.5", 2, "--ranks-per-node"),
        ("dp --ranks 16 --inject host=0,bandwidth=0.5 --network ideal", 2, "infinite"),
        ("dp --ranks 2 --inject rank=1,slow=2,from=5", 2, "--runs is only 5"),
        ("dp --ranks 2 --inject rank=1,hang=1", 2, "cannot hang"),
        ("dp --ranks 2 --inject rank=2,work=2", 2, "the job has 2 ranks"),
        ("dp --ranks 2 --inject stage=0,work=2", 2, "no pipeline"),
        ("hybrid_2d --ranks 4 --pp 2 --inject stage=2,work=2", 2, "the job has 2 stages"),
        ("dp --ranks 2 --loop", 2, "leave out --loop"),
        ("dp --ranks 2 --live", 2, "leave out --live"),
        ("dp --ranks 2 --rebalance", 2, "leave out --rebalance"),
        ("dp --ranks 2 --energy", 2, "leave out --energy"),
        ("dp --ranks 2 --buffer-mb 1", 2, "leave out --buffer-mb"),
        ("dp --ranks 2 --backend nccl", 2, "leave out --backend"),
        ("hybrid_3d --ranks 4000000", 2, "lower --ranks"),
        ("dp --ranks 2 --network h100", 1, "h100-ndr"),
        ("dp --ranks 2 --network stopped.toml", 1, "`within_host.bandwidth_gb_s` is 0"),
        ("dp --ranks 2 --network bits.toml", 1, "line 4: unknown field `bandwidth_gbps`"),
    ] {
        let outcome = scratch.outcome("run", words);
        assert!(outcome.status == Some(status) && outcome.stderr.contains(cause), "{words}: {}", outcome.stderr);
        assert!(!scratch.path("run").exists(), "{words}");
    }
    let first = scratch.simulate("run", "dp --ranks 2");
    scratch.outcome("run", "dp --ranks 3").refuses(&["run is not empty"]);
    assert_eq!(scratch.summary("run"), first);
}
