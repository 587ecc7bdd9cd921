//! Hangs in profiles.

use serde_json::json;

use crate::support::job::{ALL_REDUCE, Job, Kernel};
use crate::support::kineto;
use crate::support::marked::*;
use crate::support::{MS, analysis, analyze, column};

/// Each of `waiting` is in one more kernel like its last of this name, for `nanos`.
pub fn stuck(job: &mut Job, waiting: &[usize], name: &str, nanos: i64) {
    for &rank in waiting {
        let last = job.ranks[rank].iter().rfind(|kernel| kernel.name.contains(name)).unwrap().clone();
        let start = job.ranks[rank].last().unwrap().end + MS;
        job.ranks[rank].push(Kernel { start, end: start + nanos, ..last });
    }
}

#[test]
fn a_collective_that_a_rank_never_entered_is_a_hang() {
    let mut job = layered(4, 6, 1, NO_FAULT);
    stuck(&mut job, &[0, 1, 3], ALL_REDUCE, 600_000 * MS);
    for folder in [traces(&job).save(), kineto::Traces::new(&job).save()] {
        let found = analysis(folder.path(), &[]);
        assert_eq!(json!([outcome(&found), column(&found["hang"]["culprits"], "rank")]), json!([["hang", []], [2]]));
        assert_eq!(found["hang"]["waits"][0]["ranks"], json!([0, 1, 3]));
        assert!(analyze(folder.path(), &[]).text().contains("rank 2 never arrived"));
        assert_eq!(analysis(folder.path(), &["--to", "90ms"])["verdict"], "healthy");
    }
}

#[test]
fn waiting_is_followed_across_groups() {
    let mut job = pipeline(2, 6, 1, NO_FAULT);
    stuck(&mut job, &[0], "SendRecv", 9_000 * MS);
    stuck(&mut job, &[1, 3], ALL_REDUCE, 9_000 * MS);
    let hang = &judged(&job)["hang"];
    assert_eq!(
        json!([column(&hang["culprits"], "rank"), column(&hang["waits"], "waiting_for")]),
        json!([[2], [[2], [2], [0]]])
    );
}

#[test]
fn a_rank_without_a_file_is_waited_for_and_not_named() {
    let mut job = layered(4, 6, 1, NO_FAULT);
    stuck(&mut job, &[0, 1, 3], ALL_REDUCE, 9_000 * MS);
    let folder = traces(&job).save();
    std::fs::remove_file(kineto::file(folder.path(), 2)).unwrap();
    let found = analysis(folder.path(), &[]);
    assert_eq!(
        json!([found["verdict"], found["hang"]["culprits"], found["hang"]["waits"][0]["waiting_for"]]),
        json!(["hang", [], [2]])
    );
}

#[test]
fn a_capture_that_ends_early_and_a_long_wait_that_ends_are_no_hang() {
    let mut early = layered(4, 6, 1, NO_FAULT);
    stuck(&mut early, &[0, 1, 3], ALL_REDUCE, MS);
    assert_eq!(judged(&early)["verdict"], "healthy");
    let mut late = layered(4, 6, 1, NO_FAULT);
    late.idle(2, 9_000 * MS);
    late.blocking(ALL_REDUCE, &late.everyone(), MS);
    assert_eq!(outcome(&judged(&late)), json!(["imbalance", []]));
}
