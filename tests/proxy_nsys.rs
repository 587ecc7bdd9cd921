//! The proxies under the real Nsight Systems, whose profile must agree with their own trace.
#![cfg(all(feature = "dp", feature = "dp_pp"))]

mod common;

use common::{Scratch, run};
use serde_json::Value;

const RUNS: u64 = 8;
/// Rank 2's lateness is far above the tolerance.
const FLAGS: &str = "--model tiny.toml --forward-ms 10 --backward-ms 20 --inject rank=2,slow=2 -w 1 --out run";
const TOLERANCE_NS: i64 = 500_000;

fn list(value: &Value) -> impl Iterator<Item = &Value> + Clone {
    value.as_array().unwrap().iter()
}

fn number(value: &Value, field: &str) -> i64 {
    value[field].as_i64().unwrap()
}

fn agrees(program: &str, flags: &str, export_flag: &str) {
    let scratch = Scratch::new();
    let job = scratch.mpirun(program, &[(4, &format!("{FLAGS} -r {RUNS} {flags}"))]);
    let profile = "profile --trace=mpi --mpi-impl=openmpi --sample=none --cpuctxsw=none -o job";
    let mut nsys = scratch.alone("nsys", profile);
    nsys.arg(job.get_program())
        .args(job.get_args())
        .envs(job.get_envs().filter_map(|(name, value)| Some((name, value?))));
    run(&mut nsys).succeeded();
    run(&mut scratch.alone("nsys", &format!("export --type sqlite {export_flag} true job.nsys-rep"))).succeeded();
    let [own, theirs] = ["run", "job.sqlite"].map(|path| scratch.json(&format!("analyze {path} --all --threshold 0")));
    assert_eq!(theirs["totals"]["unmatched_events"], 0);

    // nsys sees the warm-up too, and the proxy's own calls among all ranks and between those that compare clocks.
    for group in list(&own["groups"]) {
        let count = |of: &Value| -> i64 {
            let alike = list(&of["groups"]).filter(|other| other["ranks"] == group["ranks"]);
            alike.map(|other| number(other, "collectives")).sum()
        };
        let extra = count(&theirs) - count(&own) / RUNS as i64 * (RUNS as i64 + 1);
        match list(&group["ranks"]).map(|rank| rank.as_u64().unwrap()).collect::<Vec<_>>()[..] {
            [0, 1 | 2] | [1, 3] => assert_eq!(extra, 160, "{group}"),
            [_, _] => assert_eq!(extra, 0, "{group}"),
            _ => assert!(extra >= 2 * RUNS as i64, "{group}"),
        }
    }

    // The two count from different zeros. A rank may lose its core between its own timestamp and that of nsys, so
    // only a majority is asked for.
    let skewed = Vec::from_iter(list(&own["occurrences"]).filter(|it| number(it, "skew_ns") > 4 * TOLERANCE_NS));
    let agreeing = |own: &Value| -> Vec<i64> {
        let is_alike = |other: &&Value| {
            other["ranks"] == own["ranks"] && (number(other, "skew_ns") - number(own, "skew_ns")).abs() < TOLERANCE_NS
        };
        let alike = list(&theirs["occurrences"]).filter(is_alike);
        alike.map(|other| number(other, "start_ns") - number(own, "start_ns")).collect()
    };
    let offsets: Vec<Vec<i64>> = skewed.iter().map(|own| agreeing(own)).collect();
    let found_at =
        |zero: &i64| offsets.iter().filter(|all| all.iter().any(|at| (at - zero).abs() < TOLERANCE_NS)).count();
    let found = offsets.iter().flatten().map(found_at).max().unwrap_or(0);
    assert!(2 * found > skewed.len(), "{found} of {} skews agree", skewed.len());
}

#[test]
#[ignore = "needs nsys and Open MPI"]
fn nsys_sees_what_the_proxies_record() {
    agrees(env!("CARGO_BIN_EXE_dp"), "--buckets 3", "--include-json");
    agrees(env!("CARGO_BIN_EXE_hybrid_2d"), "--pp 2 --batch-size 4 --microbatches 2", "--include-blobs");
}
