//! `analyze` under a real mpirun.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use crate::common::{Finished, launcher, mpirun, run};
use crate::support::job::{Job, lockstep};
use crate::support::kineto::{Traces, file};
use crate::support::{MS, cluster, nsys, skewbench};

const SKEWBENCH: &str = env!("CARGO_BIN_EXE_skewbench");
/// In a shell, under Open MPI or MPICH.
const RANK: &str = "${OMPI_COMM_WORLD_RANK-$PMI_RANK}";

fn job() -> Job {
    lockstep(4, 40, 1, |rank, _| if rank == 2 { 13 * MS } else { 10 * MS })
}

fn analyze(mut command: Command, folder: &Path) -> Finished {
    run(command.args(["analyze", ".", "--all", "--json"]).current_dir(folder))
}

#[track_caller]
fn assert_same(folder: &Path) {
    let (alone, shared) = (analyze(skewbench(), folder).succeeded(), analyze(mpirun(3, SKEWBENCH), folder).succeeded());
    assert_eq!((shared.stdout, shared.stderr), (alone.stdout, alone.stderr));
}

#[test]
fn pytorch_traces_give_the_same_bytes_even_when_damaged() {
    let job = job();
    let cut = |rank, text: String| if rank == 1 { text[..text.len() * 3 / 4].to_owned() } else { text };
    assert_same(Traces::new(&job).with_metadata().save_edited(cut).path());
    assert_same(crate::support::gloo::save(&job, &[("dp", vec![job.everyone()])], true).path());
}

#[test]
fn nsys_exports_give_the_same_bytes_with_their_warnings() {
    let (job, folder) = (job(), TempDir::new().unwrap());
    for rank in 0..4 {
        let path = folder.path().join(format!("{rank}.sqlite"));
        nsys::write(&path, &job, &[rank], 0);
        rusqlite::Connection::open(path).unwrap().execute_batch("DROP TABLE PROCESSES").unwrap();
    }
    assert_same(folder.path());
}

#[test]
fn reports_logs_dumps_and_traces_give_the_same_bytes() {
    let reports = TempDir::new().unwrap();
    for (name, ranks) in [("a.csv", [0, 1]), ("b.csv", [2, 3])] {
        fs::write(reports.path().join(name), crate::nsys::csv::spelled(&ranks, ",", 0, |time| time.to_string()))
            .unwrap();
    }
    assert_same(reports.path());
    assert_same(crate::inspector::save(true, |_, _| true).path());
    let entries = |rank| {
        [crate::flight::entry(0, 1, true), crate::flight::entry(0, 2, false)][..1 + usize::from(rank != 3)].to_vec()
    };
    assert_same(crate::flight::save(|rank| Some(entries(rank))).path());
    assert_same(Path::new("tests/fixtures/v1"));
}

/// Reports of the job's four hosts, and an `nsys` that runs `script` before it exports one.
fn with_nsys(script: &str) -> impl Fn(Command) -> (Finished, String) {
    let mut job = job();
    job.per_host = 1;
    let (exports, folder) = (cluster::exports(&job), TempDir::new().unwrap());
    fs::create_dir(folder.path().join("job")).unwrap();
    for export in exports.path().read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        let report = folder.path().join("job").join(export.with_extension("nsys-rep").file_name().unwrap());
        fs::write(report, format!("NVIDIA Tegra Profiler Report \n{}", export.display())).unwrap();
    }
    let nsys = folder.path().join("nsys");
    fs::write(&nsys, format!("#!/bin/sh\n{script}\necho {RANK} >> ../readers\ncp \"$(tail -n 1 \"$8\")\" \"$7\""))
        .unwrap();
    fs::set_permissions(nsys, Permissions::from_mode(0o755)).unwrap();
    move |mut command| {
        let (_kept, readers) = (&exports, folder.path().join("readers"));
        fs::write(&readers, "").unwrap();
        command.env("PATH", format!("{}:{}", folder.path().display(), std::env::var("PATH").unwrap()));
        command.env("TMPDIR", folder.path());
        let finished = analyze(command, &folder.path().join("job"));
        let mut readers = Vec::from_iter(fs::read_to_string(readers).unwrap().lines().map(str::to_owned));
        readers.sort();
        (finished, readers.concat())
    }
}

#[test]
fn each_file_is_read_once_and_the_first_process_reads_what_another_cannot() {
    let analyze = with_nsys("");
    let ((alone, _), (shared, readers)) = (analyze(skewbench()), analyze(mpirun(5, SKEWBENCH)));
    assert_eq!((shared.succeeded().stdout, &*readers), (alone.stdout.clone(), "0123"));

    let (shared, readers) = with_nsys(&format!("test {RANK} != 2 || exit 1"))(mpirun(4, SKEWBENCH));
    assert!(shared.stderr.starts_with("note: the first process also read 1 file for the others"), "{shared:?}");
    assert_eq!((shared.succeeded().stdout, &*readers), (alone.stdout, "0013"));
}

#[test]
fn another_file_of_the_same_name_is_never_taken() {
    let [ours, theirs] = [job(), lockstep(4, 40, 2, |_, _| 10 * MS)].map(|job| Traces::new(&job).save());
    let mut command = launcher();
    for (folder, end) in [(&ours, Some(":")), (&theirs, None)] {
        command
            .args(["-n", "1", "-wdir"])
            .arg(folder.path())
            .args([SKEWBENCH, "analyze", ".", "--mpi", "yes"])
            .args(end);
    }
    let (shared, alone) = (run(&mut command), run(skewbench().args(["analyze", "."]).current_dir(&ours)));
    assert!(shared.stderr.contains("another size or time"), "{shared:?}");
    assert_eq!(shared.succeeded().stdout, alone.stdout);
}

#[test]
fn an_error_is_said_once_and_a_killed_process_ends_the_job() {
    let folder = Traces::new(&job()).save();
    fs::write(file(folder.path(), 2), r#"{"schemaVersion": 1, "traceEvents": [], "traceEvents": []}"#).unwrap();
    let alone = analyze(skewbench(), folder.path());
    analyze(mpirun(3, SKEWBENCH), folder.path()).refused(1, &["second list of events", alone.stderr.trim()]);
    run(mpirun(3, SKEWBENCH).args(["analyze", "absent"])).refused(1, &["cannot read absent"]);
    run(mpirun(3, SKEWBENCH).args(["analyze", ".", "--bogus"])).refused(2, &["--bogus"]);

    let (killed, _) = with_nsys(&format!("test {RANK} != 1 || kill -9 $PPID"))(mpirun(3, SKEWBENCH));
    assert!(killed.code != Some(0) && !killed.stdout.contains("verdict"), "{killed:?}");
}

#[test]
fn a_script_that_calls_it_is_left_to_work_alone() {
    let folder = Traces::new(&job()).save();
    let reports = |script: &str| {
        let script = script.replace("ANALYZE", "$0 analyze . --json").replace("RANK", RANK);
        let finished = run(mpirun(2, "sh").args(["-c", &script, SKEWBENCH]).current_dir(&folder)).succeeded();
        finished.stdout.matches(r#""verdict""#).count()
    };
    assert_eq!(reports("ANALYZE; true"), 2);
    assert_eq!(reports("test RANK = 0 || ANALYZE; true"), 1);
    assert_eq!(reports("ls > /dev/null; unset OMPI_COMMAND; exec ANALYZE"), 2);
    assert_eq!(reports("unset OMPI_COMMAND; ANALYZE; true"), 2);
    assert_eq!(reports("exec ANALYZE --mpi yes --top $((RANK + 1))"), 2);
    assert_eq!(reports("ANALYZE --mpi yes; true"), 1);
    let alone = run(mpirun(2, SKEWBENCH).args(["analyze", ".", "--json", "--mpi", "no"]).current_dir(&folder));
    assert_eq!(alone.stdout.matches(r#""verdict""#).count(), 2);

    // A step of Slurm that offers no MPI.
    let mut task = skewbench();
    task.envs([("SLURM_STEP_NUM_TASKS", "4"), ("SLURM_PROCID", "1")]);
    assert_eq!(analyze(task, folder.path()).succeeded().stdout, analyze(skewbench(), folder.path()).stdout);
}
