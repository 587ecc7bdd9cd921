//! What is imported from small exports. Each has two processes, with a GPU each.

use std::path::PathBuf;

use rusqlite::Connection;

use crate::import::Inputs;
use crate::trace::{Omission, RecordedTrack, Recording};
use crate::units::{OpKind, Rank};

const TABLES: &str = "
    PRAGMA synchronous = off;
    CREATE TABLE StringIds (id INTEGER PRIMARY KEY, value TEXT UNIQUE);
    CREATE TABLE ANALYSIS_DETAILS AS SELECT 7000000 AS startTime, 7009000 AS stopTime;
    CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL (start INT, end INT, globalPid INT, deviceId INT, streamId INT,
        correlationId INT, shortName INT, gridX INT, gridY INT, gridZ INT);
    CREATE TABLE CUPTI_ACTIVITY_KIND_RUNTIME (start INT, globalTid INT, correlationId INT);
    CREATE TABLE CUPTI_ACTIVITY_KIND_GRAPH_TRACE (start INT, end INT, globalPid INT, deviceId INT);
    CREATE TABLE NVTX_EVENTS (start INT, end INT, eventType INT, globalTid INT, domainId INT, text TEXT, textId INT,
        int64Value INT);
    CREATE TABLE MPI_OTHER_EVENTS (start INT, end INT, globalTid INT, textId INT);";
const NCCL: &str = "ncclDevKernel_AllReduce";

/// SQL that gives both processes the same rows.
#[derive(Default)]
struct TestRows(String);

impl TestRows {
    /// In `values`, `pid` is the process, `device` its GPU, and `id` stands for `name`.
    fn add(mut self, table: &str, name: &str, values: &str) -> Self {
        self.0 += &format!(
            "INSERT OR IGNORE INTO StringIds (value) VALUES ('{name}');
             INSERT INTO {table} SELECT {values} FROM StringIds,
                 (SELECT 1 << 24 AS pid, 0 AS device UNION SELECT 2 << 24, 1) WHERE value = '{name}';"
        );
        self
    }

    fn kernel(self, name: &str, launch: i64, start: i64, end: i64) -> Self {
        let correlation = launch + 1;
        self.add(
            "CUPTI_ACTIVITY_KIND_KERNEL",
            name,
            &format!("{start}, {end}, pid, device, 7, {correlation}, id, 2, 3, 4"),
        )
        .add("CUPTI_ACTIVITY_KIND_RUNTIME", name, &format!("{launch}, pid + 1, {correlation}"))
    }

    fn call(self, name: &str, start: i64, end: i64) -> Self {
        self.add("MPI_OTHER_EVENTS", name, &format!("{start}, {end}, pid + 1, id"))
    }

    /// One in each of three steps of 1000, from `start` to `end` within it. `{}` in the name is 40, 41 and 42.
    fn ranges(self, name: &str, start: i64, end: i64) -> Self {
        (0..3).fold(self, |rows, step| {
            let (name, at) = (name.replace("{}", &(40 + step).to_string()), 1000 * step);
            rows.add("NVTX_EVENTS", &name, &format!("{}, {}, 59, pid + 1, 0, value, NULL, NULL", at + start, at + end))
        })
    }

    fn sql(self, sql: &str) -> Self {
        Self(self.0 + sql + ";")
    }

    fn read_with<T>(self, read: impl Fn(&[PathBuf]) -> anyhow::Result<T>) -> anyhow::Result<T> {
        let file = tempfile::NamedTempFile::new().unwrap();
        Connection::open(file.path()).unwrap().execute_batch(&format!("{TABLES} {}", self.0)).unwrap();
        read(&[file.path().to_owned()])
    }

    fn load(self) -> Recording {
        self.read_with(|files| super::load(files, crate::import::Readers::ALONE)).unwrap()
    }
}

/// Three steps of 1000, whose last kernel ends 200 into the next.
fn job() -> TestRows {
    let step = |rows: TestRows, at: i64| {
        rows.kernel("gemm", at + 10, at + 210, at + 900).kernel(NCCL, at + 800, at + 1050, at + 1200)
    };
    [0, 1000, 2000].into_iter().fold(TestRows::default(), step)
}

/// The second rank's numbers, and where its steps start on the host and begin on the device.
fn steps(rows: TestRows) -> Vec<(u64, i64, i64)> {
    rows.load().tracks.raw[1].steps.iter().map(|step| (step.number, step.span.start.0, step.begins.0)).collect()
}

fn steps_from(first: u64) -> [(u64, i64, i64); 3] {
    [(first, 0, 0), (first + 1, 1000, 1200), (first + 2, 2000, 2200)]
}

fn spans(track: &RecordedTrack, kind: OpKind) -> Vec<(i64, i64)> {
    let events = track.events.iter().filter(|event| track.ops[event.op].kind == kind);
    events.map(|event| (event.span.start.0, event.span.end.0)).collect()
}

fn gaps(track: &RecordedTrack) -> Vec<(i64, i64)> {
    track.gaps.iter().map(|gap| (gap.start.0, gap.end.0)).collect()
}

fn warns(recording: &Recording, kind: &str) -> bool {
    recording.caveats.warnings.iter().any(|warning| warning.kind.as_ref() == kind)
}

#[test]
fn steps_have_the_numbers_of_their_names_or_payloads_or_are_counted() {
    let unnumbered = || job().ranges("train_step", 0, 990);
    assert_eq!(steps(job().ranges("iteration_{}", 0, 990)), steps_from(40));
    assert_eq!(steps(unnumbered().sql("UPDATE NVTX_EVENTS SET int64Value = 7 + start / 1000")), steps_from(7));
    assert_eq!(steps(unnumbered()), steps_from(0));
    assert_eq!(steps(job().ranges("step 5", 0, 990)), steps_from(0));
    let registered = "UPDATE NVTX_EVENTS SET textId = (SELECT id FROM StringIds WHERE value = text), text = NULL";
    assert_eq!(steps(job().ranges("ProfilerStep#{}", 0, 990).sql(registered)), steps_from(40));
}

#[test]
fn the_outermost_loop_is_the_step_and_its_numbers_are_preferred() {
    let nested = job().ranges("epoch {}", 0, 999).ranges("batch 0", 5, 400).ranges("batch 1", 400, 790);
    assert_eq!(steps(nested.ranges("step", 795, 900).ranges("train_step", 0, 990)), steps_from(0));
    assert_eq!(steps(job().ranges("train_step", 0, 999).ranges("iter{}", 0, 990)), steps_from(40));
}

#[test]
fn ranges_that_are_not_every_ranks_steps_mark_none() {
    let marked = || job().ranges("step {}", 0, 990);
    let in_library = "UPDATE NVTX_EVENTS SET domainId = 3;
        INSERT INTO NVTX_EVENTS SELECT 0, NULL, 75, globalTid, 3, 'NCCL', NULL, NULL FROM NVTX_EVENTS";
    for rows in [
        job().ranges("step", 795, 900),
        marked().sql("DELETE FROM NVTX_EVENTS WHERE globalTid >> 24 = 1"),
        marked().sql("UPDATE NVTX_EVENTS SET eventType = 34, end = NULL"),
        marked().sql(in_library),
    ] {
        assert_eq!(steps(rows), []);
    }
}

#[test]
fn an_mpi_job_has_steps_without_calls_and_a_last_one_that_never_ended() {
    let open = "UPDATE NVTX_EVENTS SET start = 7002000, end = 7002001 WHERE start = 2000";
    let recording = TestRows::default().call("MPI_Allreduce", 900, 950).ranges("timestep {}", 0, 990).sql(open).load();
    let found = recording.tracks.raw[0].steps.iter().map(|step| (step.number, step.begins.0, step.span.end.0));
    assert_eq!(Vec::from_iter(found), [(40, 0, 990), (41, 1000, 1990), (42, 2000, 9000)]);
}

#[test]
fn compute_kernels_have_a_work_size_and_all_keep_their_correlation_ids() {
    let track = &job().sql("UPDATE CUPTI_ACTIVITY_KIND_KERNEL SET gridX = 5 WHERE start > 2000").load().tracks.raw[0];
    let found = track.events.iter().map(|event| (event.number, track.ops[event.op].work_size));
    assert_eq!(
        Vec::from_iter(found),
        [(11, Some(24)), (801, None), (1011, Some(24)), (1801, None), (2011, Some(60)), (2801, None)]
    );
    assert_eq!(track.ops.len(), 3);
}

#[test]
fn damaged_kernels_are_counted_and_leave_a_gap() {
    let recording = job()
        .sql("UPDATE CUPTI_ACTIVITY_KIND_KERNEL SET end = 3 WHERE start = 1050 AND deviceId = 0")
        .sql("UPDATE CUPTI_ACTIVITY_KIND_KERNEL SET start = NULL, end = NULL WHERE start = 210 AND deviceId = 1")
        .load();
    assert!(
        recording.caveats.completeness.omissions().any(|one| matches!(one, Omission::DamagedEvents { count: 2, .. }))
    );
    assert_eq!(spans(&recording.tracks.raw[0], OpKind::AllReduce), [(2050, 2200), (3050, 3200)]);
    assert_eq!(gaps(&recording.tracks.raw[0]), [(1050, 1210)]);
}

#[test]
fn graphs_are_gaps_and_the_remedy_is_given() {
    let graph =
        |rows: TestRows, span: &str| rows.add("CUPTI_ACTIVITY_KIND_GRAPH_TRACE", "", &format!("{span}, pid, device"));
    let recording = ["5000, 6000", "4000 + device, 4500", "4200, 4700"].into_iter().fold(job(), graph).load();
    assert_eq!(gaps(&recording.tracks.raw[1]), [(4001, 4700), (5000, 6000)]);
    assert!(warns(&recording, "hidden_kernels") && !warns(&job().load(), "hidden_kernels"));

    let error = graph(TestRows::default().kernel("gemm", 0, 1, 2), "5, 9")
        .read_with(|files| Inputs::find(files)?.read(crate::import::Readers::ALONE))
        .err()
        .unwrap();
    assert!(error.to_string().contains("--cuda-graph-trace=node"), "{error}");
}

#[test]
fn a_file_without_known_communication_is_not_said_to_be_of_mpi() {
    assert!(!warns(&TestRows::default().kernel("gemm", 0, 1, 2).load(), "mpi_calls"));
}

#[test]
fn beside_nccl_every_call_is_a_wait() {
    let rows = job().call("MPI_Init", 0, 100).call("MPI_Barrier", 910, 1040).call("MPI_Finalize", 3300, 4000);
    let recording = rows.load();
    assert_eq!(spans(&recording.tracks.raw[0], OpKind::Wait), [(910, 1040)]);
    assert!(!warns(&recording, "mpi_calls") && !warns(&recording, "incomplete"));
    assert_eq!(spans(&job().call("MPI_Recv", 7003500, 7003500).load().tracks.raw[0], OpKind::Wait), [(3500, 9000)]);
}

#[test]
fn without_nccl_calls_communicate_or_wait_and_kernels_compute() {
    let names = ["Init", "Sendrecv", "Allreduce", "Irecv", "Iallreduce", "Waitall", "Probe", "Win_fence", "Finalize"];
    let call = |rows: TestRows, (at, name): (i64, &str)| rows.call(&format!("MPI_{name}"), 100 * at, 100 * at + 50);
    let recording = (0..).zip(names).fold(TestRows::default().kernel("stencil", 60, 70, 120), call).load();
    let track = &recording.tracks.raw[0];
    assert_eq!((spans(track, OpKind::Compute), spans(track, OpKind::AllReduce)), (vec![(70, 120)], vec![(200, 250)]));
    assert_eq!(spans(track, OpKind::Wait), [0, 100, 300, 400, 500, 600, 700, 800].map(|at| (at, at + 50)));
    assert!(warns(&recording, "mpi_calls") && !warns(&recording, "incomplete"));
}

#[test]
fn a_rank_with_only_unpaired_messages_is_kept() {
    assert_eq!(spans(&TestRows::default().call("MPI_Sendrecv", 1, 5).load().tracks.raw[1], OpKind::SendRecv), [(1, 5)]);
}

#[test]
fn a_call_that_never_returned_lasts_until_the_capture_ends() {
    let without_end =
        || TestRows::default().call("MPI_Allreduce", 500, 0).sql("UPDATE MPI_OTHER_EVENTS SET end = NULL");
    let on_the_timer = TestRows::default().call("MPI_Allreduce", 7000500, 7000500);
    let end_unknown = without_end().call("MPI_Probe", 0, 800).sql("DROP TABLE ANALYSIS_DETAILS");
    for (rows, end) in [(without_end(), 9000), (on_the_timer, 9000), (end_unknown, 800)] {
        assert_eq!(spans(&rows.load().tracks.raw[0], OpKind::AllReduce), [(500, end)]);
    }
}

#[test]
fn a_process_that_never_finalized_is_incomplete_unless_the_capture_had_a_time_limit() {
    let incomplete = |millis: u32| {
        let rows = TestRows::default().call("MPI_Init", 0, 5).call("MPI_Barrier", 10, 20).call("MPI_Finalize", 30, 40);
        let rows = rows.sql("DELETE FROM MPI_OTHER_EVENTS WHERE start = 30 AND globalTid >> 24 = 2");
        let limit = format!("CREATE TABLE META_DATA_CAPTURE AS SELECT 'RUN_DURATION_MS' AS name, '{millis}' AS value");
        rows.sql(&limit).load().caveats.completeness.omissions().find_map(|omission| match omission {
            Omission::EndsEarly { ranks, .. } => Some(ranks.clone()),
            _ => None,
        })
    };
    assert_eq!((incomplete(6227), incomplete(5000)), (Some(vec![Rank(1)]), None));
}

#[test]
fn the_last_recorded_call_of_a_killed_process_is_left_out() {
    let rows = TestRows::default().call("MPI_Init", 0, 5).call("MPI_Allreduce", 10, 20);
    let track = &rows.call("MPI_Allreduce", 7000500, 7000500).load().tracks.raw[0];
    assert_eq!((spans(track, OpKind::AllReduce), spans(track, OpKind::Wait)), (vec![(10, 20)], vec![(0, 5)]));
}

#[test]
fn long_ranges_and_calls_of_the_threads_that_drive_a_gpu_are_its_host_spans() {
    let columns =
        "ALTER TABLE CUPTI_ACTIVITY_KIND_RUNTIME ADD end INT; ALTER TABLE CUPTI_ACTIVITY_KIND_RUNTIME ADD nameId INT";
    let mut rows = TestRows::default().kernel(NCCL, 9_000_000, 9_100_000, 9_200_000).sql(columns);
    rows = rows.sql("DELETE FROM ANALYSIS_DETAILS");
    // Thread 1 marks the step, thread 2 launches, and thread 3 works in the background. Times are in microseconds.
    for (name, thread, domain, start, end) in [
        ("epoch 0", 1, 0, 0, 90_000),
        ("step 4", 1, 0, 0, 10_000),
        ("loader, op_id = 7", 1, 0, 1000, 1500),
        ("brief", 1, 0, 2000, 2499),
        ("API Group", 2, 3, 3000, 4000),
        ("nccl:all_reduce", 2, 0, 3000, 4000),
        ("batch", 3, 0, 5000, 7000),
        ("decode", 3, 0, 5000, 6000),
        ("save", 1, 0, 10_000, 80_000),
    ] {
        let values = format!("{start}000, {end}000, 59, pid + {thread}, {domain}, value, NULL, NULL");
        rows = rows.add("NVTX_EVENTS", name, &values);
    }
    for (name, thread, start, end) in [
        ("cudaLaunchKernel_v7000", 2, 3000, 3005),
        ("cudaMalloc_v3020", 2, 4000, 5000),
        ("cudaHostAlloc_v3020", 3, 4000, 5000),
    ] {
        rows = rows.add("CUPTI_ACTIVITY_KIND_RUNTIME", name, &format!("{start}000, pid + {thread}, 0, {end}000, id"));
    }
    let recording = rows
        .add("NVTX_EVENTS", "NCCL", "0, NULL, 75, pid + 2, 3, value, NULL, NULL")
        .sql("UPDATE NVTX_EVENTS SET textId = (SELECT id FROM StringIds WHERE value = text), text = NULL WHERE text = 'save'")
        .sql("DELETE FROM NVTX_EVENTS WHERE text LIKE 'loader%' AND globalTid >> 24 = 1")
        .load();
    let expected = [("loader", 1000, 1500), ("cudaMalloc", 4000, 5000), ("save", 10_000, 80_000)];
    let found = [0, 1].map(|track| recording.tracks.raw[track].host_spans.listed(&recording.names));
    assert_eq!(found, [&expected[1..], &expected[..]]);
}
