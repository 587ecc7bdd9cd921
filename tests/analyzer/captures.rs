//! Folders that hold more than one capture, and those that only look so.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::job::{Job, lockstep};
use crate::support::kineto::{BASE, START, Traces, micros};
use crate::support::{MS, US, analysis, column, nsys, warns};

const SECOND: i64 = 1000 * MS;

/// Of 20 steps on two hosts.
fn job(slow: usize) -> Job {
    lockstep(4, 20, slow as u64, |rank, _| if rank == slow { 7 * MS } else { 5 * MS })
}

/// Writes the traces of `ranks` as read on a clock that is `ahead`, with steps numbered from `first_step`.
fn save(folder: &Path, name: &str, job: &Job, ranks: &[usize], first_step: Option<usize>, ahead: i64) {
    for &rank in ranks {
        let mut events = String::from("\"traceEvents\": [\n");
        for (number, step) in first_step.into_iter().flat_map(|first| first..).zip(job.ranks[rank].chunks(2)) {
            let (ts, dur) = (micros(START + step[0].start - 10 * US), micros(step[1].end - step[0].start));
            events += &format!(
                r#"{{"ph": "X", "cat": "user_annotation", "name": "ProfilerStep#{number}", "pid": {0}, "tid": {0}, "ts": {ts}, "dur": {dur}}},"#,
                900 + rank
            );
        }
        let text = Traces::new(job).with_metadata().with_host_names().on_hosts(2).text(rank);
        let text =
            text.replace("\"traceEvents\": [\n", &events).replace(&BASE.to_string(), &(BASE + ahead).to_string());
        fs::write(folder.join(format!("{name}{rank}.json")), text).unwrap();
    }
}

#[track_caller]
fn assert_warning(found: &Value, kind: &str, words: &[&str]) {
    let warning = found["warnings"].as_array().unwrap().iter().find(|warning| warning["kind"] == kind);
    let message = warning.unwrap_or_else(|| panic!("no {kind} in {}", found["warnings"]))["message"].to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{message}");
}

#[track_caller]
fn assert_whole(found: &Value, slow: usize) {
    assert_eq!(column(&found["ranks"], "rank"), json!([0, 1, 2, 3]));
    assert_eq!(column(&found["stragglers"], "rank"), json!([slow]));
    assert!(!warns(found, "missing_ranks"));
}

#[test]
fn ranks_of_a_later_capture_count_as_missing() {
    let folder = TempDir::new().unwrap();
    save(folder.path(), "early", &job(1), &[0, 1, 2], Some(3), 0);
    save(folder.path(), "late", &job(3), &[3], Some(1003), 8 * SECOND);
    let found = analysis(folder.path(), &[]);
    assert_warning(
        &found,
        "several_captures",
        &["is of steps 3 to 22 at 2026-", "early0.json and 2 more", "steps 1003 to 1022"],
    );
    assert_warning(&found, "missing_ranks", &["rank 3 of 4"]);
    assert_eq!(column(&found["ranks"], "rank"), json!([0, 1, 2]));
}

#[test]
fn of_two_whole_captures_the_later_is_read() {
    // A repeated schedule, a job that was started again, and one that marks no steps.
    for (first_steps, skew) in [([Some(3), Some(30)], 3600 * SECOND), ([Some(3); 2], MS), ([None; 2], MS)] {
        let folder = TempDir::new().unwrap();
        for (host, ranks) in (0..).zip([[0, 1], [2, 3]]) {
            save(folder.path(), "early", &job(1), &ranks, first_steps[0], host * skew);
            save(folder.path(), "late", &job(3), &ranks, first_steps[1], host * skew + SECOND);
        }
        let found = analysis(folder.path(), &[]);
        assert_whole(&found, 3);
        assert_warning(&found, "several_captures", &["2 captures", "early0.json", "late0.json"]);

        fs::remove_file(folder.path().join("late2.json")).unwrap();
        assert_whole(&analysis(folder.path(), &[]), 1);
    }
}

#[test]
fn one_hosts_times_tell_captures_apart_without_steps() {
    let folder = TempDir::new().unwrap();
    save(folder.path(), "early", &job(1), &[0, 2, 3], None, 0);
    save(folder.path(), "late", &job(1), &[1], None, SECOND);
    let found = analysis(folder.path(), &[]);
    assert!(warns(&found, "several_captures"));
    assert_eq!(column(&found["ranks"], "rank"), json!([0, 2, 3]));
}

#[test]
fn other_clocks_late_starts_and_other_counts_are_one_capture() {
    let mut late = job(1);
    late.ranks.iter_mut().for_each(|kernels| drop(kernels.drain(..2 * 4)));
    for (second_host, first_steps, ahead) in [
        (job(1), [Some(0); 2], 3 * SECOND),
        (job(1), [None; 2], -7200 * SECOND),
        (job(1), [Some(0), None], 3 * SECOND),
        (late, [Some(0), Some(4)], 7200 * SECOND),
        (job(1), [Some(0), Some(500)], MS),
    ] {
        let folder = TempDir::new().unwrap();
        save(folder.path(), "rank", &job(1), &[0, 1], first_steps[0], 0);
        save(folder.path(), "rank", &second_host, &[2, 3], first_steps[1], ahead);
        let found = analysis(folder.path(), &[]);
        assert!(!warns(&found, "several_captures"), "{}", found["warnings"]);
        assert_whole(&found, 1);
    }
}

#[test]
fn nsys_exports_of_two_captures_are_not_mixed() {
    let gpu_ids = "CREATE TABLE TARGET_INFO_GPU AS SELECT 'c0ffee' AS uuid";
    let own_name = "UPDATE TARGET_INFO_SYSTEM_ENV SET value = 'h' || (SELECT min(pid) FROM PROCESSES)";
    for (ranks_per_file, sql) in [(1, ""), (4, gpu_ids), (2, own_name)] {
        let folder = TempDir::new().unwrap();
        for (name, job, later) in [("early", job(1), 0), ("late", job(3), 60 * SECOND)] {
            for ranks in job.everyone().chunks(ranks_per_file) {
                let path = folder.path().join(format!("{name}{}.sqlite", ranks[0]));
                nsys::write(&path, &job, ranks, 0);
                let sql = format!("UPDATE TARGET_INFO_SESSION_START_TIME SET utcEpochNs = utcEpochNs + {later}; {sql}");
                rusqlite::Connection::open(path).unwrap().execute_batch(&sql).unwrap();
            }
        }
        let found = analysis(folder.path(), &[]);
        assert_whole(&found, 3);
        assert_warning(&found, "several_captures", &["early0.sqlite", "late0.sqlite"]);
    }
}

#[test]
fn one_file_of_many_names_the_missing_ranks() {
    let folder = TempDir::new().unwrap();
    save(folder.path(), "rank", &job(1), &[1], None, 0);
    assert_warning(&analysis(folder.path(), &[]), "missing_ranks", &["ranks 0, 2, 3 of 4"]);

    let export = folder.path().join("rank2.sqlite");
    nsys::write(&export, &job(1), &[2], 0);
    assert_warning(&analysis(export, &[]), "missing_ranks", &["ranks 0, 1 of 3 or more"]);

    let first = folder.path().join("rank0.sqlite");
    nsys::write(&first, &job(1), &[0], 0);
    assert_warning(&analysis(first, &[]), "missing_ranks", &["rank 0 is with ranks that have no file"]);
}

#[test]
fn hosts_that_ran_at_other_times_and_fit_only_roughly_name_nobody() {
    let of_seed = |seed| lockstep(4, 20, seed, |rank, _| if rank == 1 { 14 * MS } else { 10 * MS });
    let folder = TempDir::new().unwrap();
    save(folder.path(), "early", &of_seed(1), &[0, 1], None, 0);
    save(folder.path(), "late", &of_seed(2), &[2, 3], None, 600 * SECOND);
    let found = analysis(folder.path(), &[]);
    assert_warning(&found, "several_captures", &["ranks 2, 3", "may be of different captures"]);
    assert_eq!(json!([found["verdict"], found["stragglers"]]), json!(["undecided", []]));
}
