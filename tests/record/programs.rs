//! What is recorded of programs that run to their end.

use std::collections::BTreeMap;

use serde_json::json;

use crate::common::run;
use crate::support::{Job, SKEWBENCH, each, shape};

/// How many collectives of each name, members and size there are, where all members have that size.
fn counted(job: &Job) -> BTreeMap<(String, Vec<u32>, Option<u64>), usize> {
    job.skewbench("export run --format csv -o tables").succeeded();
    let mut collectives = BTreeMap::<String, (String, Vec<u32>, Option<u64>)>::new();
    let mut table = csv::Reader::from_path(job.scratch.path("tables/events.csv")).unwrap();
    for row in table.deserialize::<BTreeMap<String, String>>().map(Result::unwrap) {
        if !row["collective"].is_empty() {
            let own = (row["name"].clone(), Vec::new(), row["bytes"].parse().ok());
            let known = collectives.entry(row["collective"].clone()).or_insert(own.clone());
            assert_eq!((&known.0, known.2), (&own.0, own.2));
            known.1.push(row["rank"].parse().unwrap());
            known.1.sort_unstable();
        }
    }
    let mut counts = BTreeMap::new();
    collectives.into_values().for_each(|key| *counts.entry(key).or_default() += 1);
    counts
}

pub fn every_call_is_matched_with_its_size(mpi: &'static str) {
    let job = Job::in_c(mpi);
    job.record(4, "-- ./program everything").succeeded();
    job.matched();
    let mut expected = BTreeMap::new();
    let mut expect = |name: &str, ranks: &[u32], integers: Option<u64>| {
        *expected.entry((name.to_owned(), ranks.to_vec(), integers.map(|count| 4 * count))).or_default() += 1;
    };
    let of_all = "Barrier:0 Barrier:0 Barrier:0 Bcast:3 Reduce:5 Allreduce:7 Scan:1 Allgather:8 Allgatherv:4 \
                  Alltoall:12 Reduce_scatter_block:16 Gather:24 Scatter:32 Gatherv: Iallreduce:9 Ibarrier:0 \
                  Iallreduce:24 Iallreduce:25";
    for (name, integers) in of_all.split(' ').map(|one| one.split_once(':').unwrap()) {
        expect(&format!("MPI_{name}"), &[0, 1, 2, 3], integers.parse().ok());
    }
    for pair in [[0, 1], [1, 2], [2, 3], [0, 3]] {
        (1..=13).for_each(|length| expect("MPI send and receive", &pair, Some(length)));
    }
    [[0, 2], [1, 3]].iter().for_each(|half| expect("MPI send and receive", half, Some(21)));
    for (ranks, length) in [(&[0, 2][..], 20), (&[1, 3], 20), (&[0, 1], 22), (&[2, 3], 22), (&[0, 1, 3], 23)] {
        expect("MPI_Allreduce", ranks, Some(length));
    }
    assert_eq!(counted(&job), expected);
}

pub fn threads_have_their_own_loops(mpi: &'static str) {
    let job = Job::in_c(mpi);
    job.record(2, "-- ./program threads").succeeded();
    assert_eq!(job.matched()["totals"]["collectives"], 60);
    let loops = &job.scratch.json("info run")["loops"];
    assert_eq!([each(loops, "thread"), each(loops, "count")], [json!([0, 1, 2, 3]), json!([3, 20, 20, 20])]);
}

#[test]
fn collectives_messages_and_communicators() {
    every_call_is_matched_with_its_size("");
}

#[test]
fn several_threads() {
    threads_have_their_own_loops("");
}

#[test]
fn loops_outlast_changing_sizes_and_tags_and_give_the_steps() {
    let job = Job::in_c("");
    job.record(3, "-- ./program steps 30 slow").succeeded();
    assert_eq!(shape(&job.scratch.json("info run")["loops"]), json!([[30, 5, [[4, 1, []]]]]));
    assert!(
        job.skewbench("info run").succeeded().stdout.contains("\n  30 x 5 calls, from MPI_Sendrecv\n    4 x 1 call")
    );
    let found = job.matched();
    assert_eq!((each(&found["stragglers"], "rank"), found["steps"].as_array().unwrap().len()), (json!([1]), 30));
    job.skewbench("report run -o run.html").succeeded();
    #[cfg(feature = "replay")]
    run(&mut job.scratch.mpirun(env!("CARGO_BIN_EXE_replay"), &[(3, "--profile run --verify -w 0 -r 1")])).succeeded();
}

/// Of `program steps 30 slow` and `program overlapped 30`, on an idle machine. Rank 1 takes 30 ms and the others 10.
#[test]
fn neither_the_wait_for_another_request_nor_work_before_a_wait_is_a_transfer() {
    for fixture in ["v2-record-slow", "v2-record-overlapped"] {
        let job = Job::of_fixture(fixture);
        let found = job.matched();
        let saving = found["findings"][0]["saving"].as_f64().unwrap();
        assert!((0.6..0.67).contains(&saving) && found["findings"][0]["ranks"] == json!([1]), "{}", found["findings"]);
        let time = |part: &str| found["ranks"][0]["time"][part].as_f64().unwrap();
        assert!(time("transfer_ns") < 0.05 * time("wait_ns"), "{}", found["ranks"]);
        job.skewbench("simulate replay --profile run --healed --out healed").succeeded();
        let healed = job.scratch.summary("healed")["iteration_ns"][0].as_f64().unwrap();
        assert!((10e6..11e6).contains(&healed), "{fixture}: {healed}");
    }
}

#[test]
fn output_status_and_children_are_the_programs_own() {
    let job = Job::in_c("");
    let [plain, recorded] = [&[][..], &[SKEWBENCH, "record", "--out", "run", "--"]].map(|before| {
        let finished =
            run(job.mpirun(1).args(["sh", "-c", "\"$@\" ./program status; echo status $?", "sh"]).args(before));
        (finished.stdout, finished.stderr)
    });
    assert_eq!(plain.0, "children: 0\nstatus 7\n");
    assert_eq!((recorded, &job.scratch.json("info run")["operations"]), (plain, &json!(2)));
}

#[test]
#[ignore = "needs permission for unshare --time"]
fn clocks_that_differ_are_measured() {
    let job = Job::in_c("");
    let script = "[ ${OMPI_COMM_WORLD_RANK:-$PMI_RANK} != 1 ] || exec unshare --time --fork --monotonic=1000 \"$@\"";
    run(&mut job.command(2, script, "-- ./program steps 3")).succeeded();
    let rank = &job.matched()["ranks"][1];
    let [ahead, error] = ["clock_ahead_ns", "clock_error_ns"].map(|field| rank[field].as_i64().unwrap());
    assert!((ahead - 1_000_000_000_000).abs() <= error && error < 1_000_000_000, "{rank}");
}

#[test]
#[cfg(feature = "energy")]
fn a_hosts_energy_is_measured_once() {
    let job = Job::in_c("");
    let command = job.command(2, "", "--energy -- ./program steps 100");
    crate::common::meters::with_meters(&job.scratch, &[("intel-rapl:0", "package-0", 80.0)], command, run)
        .0
        .succeeded();
    let energy = job.scratch.json("energy run");
    let [joules, nanos] = ["measured_joules", "measured_ns"].map(|field| energy[field].as_f64().unwrap());
    assert!(nanos > 1e9 && (joules / (80e-9 * nanos) - 1.0).abs() < 0.3, "{energy}");
    assert_eq!((each(&energy["meters"], "ranks"), &energy["whole"]), (json!([[0, 1]]), &json!(true)));
}

#[test]
fn a_recording_of_version_2_still_opens() {
    let job = Job::of_fixture("v2-record");
    // It is of `program everything 6`: the 77 collectives above, and 17 in each step.
    assert_eq!(job.matched()["totals"]["collectives"], 77 + 6 * 17);
}
