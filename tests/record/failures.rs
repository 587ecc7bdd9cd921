//! Programs that hang or are killed, and recorders that fail.

use serde_json::json;

use crate::common::{eventually, run, start};
use crate::support::{Job, SKEWBENCH, each};

#[test]
fn a_hang_ends_the_job_and_names_its_rank() {
    let job = Job::in_c("");
    let finished = job.record(3, "--timeout 1 -- ./program steps 10 hang");
    assert!(finished.code != Some(0) && finished.stderr.contains("the job hung: rank 1 never arrived"), "{finished:?}");
    let found = job.scratch.analysis("run");
    assert_eq!((&found["verdict"], each(&found["hang"]["culprits"], "rank")), (&json!("hang"), json!([1])));
    assert_eq!(each(&found["hang"]["waits"], "waiting_for"), json!([[1], [2]]));
}

#[test]
fn long_compute_and_an_idle_rank_are_no_hang() {
    let job = Job::in_c("");
    job.record(3, "--timeout 0.4 -- ./program pauses").succeeded();
    assert!(job.matched()["verdict"] != "hang" && !job.scratch.path("run/hang.txt").exists());
}

#[test]
fn a_killed_rank_loses_no_call_that_had_returned() {
    let job = Job::in_c("");
    assert_ne!(job.record(2, "-- ./program steps 10 kill").code, Some(0));
    let calls = || job.skewbench("info run/rank-1.trace").stdout;
    assert!(eventually(|| calls().contains("Calls:      26,")) && calls().contains("incomplete"), "{}", calls());
}

#[test]
fn a_run_that_is_still_going_can_be_analyzed() {
    let job = Job::in_c("");
    let _running = start(&mut job.command(2, "", "-- ./program steps 4000"));
    assert!(eventually(|| job.skewbench("analyze run").stdout.contains("found from repetition")));
    assert!(each(&job.scratch.analysis("run")["warnings"], "kind").as_array().unwrap().contains(&json!("incomplete")));
}

#[test]
fn a_folder_that_cannot_be_written_gets_one_warning_and_the_program_goes_on() {
    let job = Job::in_c("");
    // It passes for unused, and cannot be created.
    std::os::unix::fs::symlink("nowhere/run", job.scratch.path("run")).unwrap();
    let finished = job.record(3, "-- ./program steps 30").succeeded();
    let lines = Vec::from_iter(finished.stderr.lines());
    assert!(matches!(lines[..], [only] if only.contains("goes on unrecorded: cannot write to run")), "{finished:?}");
}

#[test]
#[ignore = "needs permission for unshare --mount"]
fn a_full_disk_gets_one_warning_and_keeps_what_was_written() {
    let job = Job::in_c("");
    // Several times what fits, since the steadier a machine's times are, the smaller its trace.
    let record = job.command(2, "", "-- ./program calls 5000");
    let script =
        format!("mkdir run && mount -t tmpfs -o size=600k none run && \"$@\" && {SKEWBENCH} info run 2>/dev/null");
    let mut command = job.scratch.alone("unshare", "--mount sh -c");
    command.args([&script, "sh"]).arg(record.get_program()).args(record.get_args());
    let finished = run(command.envs(record.get_envs().map(|(name, value)| (name, value.unwrap())))).succeeded();
    assert!(finished.stdout.contains("incomplete") && finished.stdout.contains("x 3 calls"), "{finished:?}");
    let lines = Vec::from_iter(finished.stderr.lines());
    assert!(matches!(lines[..], [only] if only.contains("free some space")), "{finished:?}");
}

#[test]
fn what_cannot_be_recorded_is_said() {
    let job = Job::new("");
    assert!(job.record(2, "-- true").succeeded().stderr.contains("true did not start MPI"));
    job.record(2, "-- ./absent").refused(1, &["cannot start ./absent"]);
    std::fs::create_dir_all(job.scratch.path("run/earlier")).unwrap();
    job.record(2, "-- touch started").refused(1, &["run is not empty"]);
    assert!(!job.scratch.path("started").exists());
}
