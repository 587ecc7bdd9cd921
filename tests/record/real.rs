//! Debian's LAMMPS and HPCC, as they are installed; and MPICH and Fortran.

use serde_json::{Value, json};

use crate::common::run;
use crate::programs::{every_call_is_matched_with_its_size, threads_have_their_own_loops};
use crate::support::{Job, SOURCES, each, shape};

/// Suspends rank 1 for half of the time.
const SLOW_RANK_1: &str = "[ $OMPI_COMM_WORLD_RANK != 1 ] ||
    (while kill -STOP $$; do sleep 0.01; kill -CONT $$; sleep 0.01; done) >/dev/null 2>&1 &";

/// Runs the program plainly, and recorded with a slow rank. `results` reads what a run has computed.
fn analysis_with_same_results(job: &Job, program: &str, results: impl Fn(&str) -> Vec<String>) -> Value {
    let plain = results(&run(job.mpirun(2).args(program.split(' '))).succeeded().stdout);
    let recorded = results(&run(&mut job.command(2, SLOW_RANK_1, &format!("-- {program}"))).succeeded().stdout);
    assert!(plain.len() >= 5, "{plain:?}");
    assert_eq!(recorded, plain);
    let found = job.matched();
    assert_eq!(each(&found["stragglers"], "rank"), json!([1]), "{}", found["warnings"]);
    found
}

#[test]
#[ignore = "needs make test-real"]
fn lammps() {
    let job = Job::new("");
    std::fs::copy(format!("{SOURCES}/melt.lammps"), job.scratch.path("melt")).unwrap();
    let found = analysis_with_same_results(&job, "lmp -in melt -var cells 16 -var steps 210 -log none", |output| {
        let table = output.lines().skip_while(|line| !line.starts_with("Step"));
        table.take_while(|line| !line.starts_with("Loop time")).map(str::to_owned).collect()
    });
    assert_eq!(found["steps"].as_array().unwrap().len(), 210);
}

#[test]
#[ignore = "needs make test-real"]
fn hpcc() {
    let job = Job::new("");
    // HPL's settings, one to a line: a matrix of order 1,000 in blocks of 80, on a grid of 1 by 2.
    let settings = "- - out 8 1 1000 1 80 0 1 1 2 16.0 1 2 1 4 1 2 1 1 1 1 1 1 2 64 0 0 1 8 - 0 1 0 1 ";
    std::fs::write(job.scratch.path("hpccinf.txt"), settings.replace(' ', "\n")).unwrap();
    analysis_with_same_results(&job, "hpcc", |_| {
        let path = job.scratch.path("hpccoutf.txt");
        let output = std::fs::read_to_string(&path).unwrap();
        std::fs::remove_file(path).unwrap();
        assert!(output.contains("\nSuccess=1\n"));
        let is_result =
            |line: &&str| ["norm", "residual=", "_Errors=", "maxErr="].iter().any(|word| line.contains(word));
        output.lines().filter(is_result).map(str::to_owned).collect()
    });
}

#[test]
#[ignore = "needs make test-real"]
fn the_same_library_serves_mpich() {
    every_call_is_matched_with_its_size(".mpich");
    threads_have_their_own_loops(".mpich");
}

#[test]
#[ignore = "needs make test-real"]
fn fortran_is_recorded_once_through_each_binding() {
    for mpi in ["", ".mpich"] {
        for binding in ["-DBINDING=mpi -DREQUEST=integer", "-DBINDING=mpi_f08 -DREQUEST=type(MPI_Request)"] {
            let job = Job::new(mpi);
            job.compile("mpif90", "program.F90", binding);
            assert_eq!(job.record(2, "-- ./program").succeeded().stdout, "1\n");
            assert_eq!(job.matched()["totals"]["collectives"], 6 + 2 * 6);
            assert_eq!(shape(&job.scratch.json("info run")["loops"]), json!([[6, 4, []]]));
        }
    }
}
