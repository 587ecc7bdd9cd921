//! A proxy's start-up on many ranks, beside a program that only starts MPI.

use std::process::Command;

use anyhow::{Context, Result};
use mpi::Threading;
use mpi::traits::CommunicatorCollectives;

use crate::measure::{Bench, SKEWBENCH, cost, median};
use crate::proxies::{DP, TINY};

pub const COMMAND: &str = "--start-mpi";
const HYBRID: &str = env!("CARGO_BIN_EXE_hybrid_3d");
const REPLAY: &str = env!("CARGO_BIN_EXE_replay");
const RANKS: [u32; 3] = [8, 32, 128];
const ROUNDS: usize = 3;
/// So small that its one iteration is next to nothing.
const MODEL: &str = "--model tiny.toml --forward-ms 1 --backward-ms 1";
const LAYOUT: &str = "--tp 2 --pp 2 --microbatches 2";

/// The baseline, which runs under mpirun.
pub fn start_mpi() -> Result<()> {
    let (universe, _) = mpi::initialize_with_threading(Threading::Multiple).context("MPI did not start")?;
    universe.world().barrier();
    Ok(())
}

/// The ranks share the cores, so a job's time is the work of all of them together.
fn crowded(bench: &Bench, ranks: u32, program: &str, words: &str) -> Command {
    let mut command = bench.command("mpirun", &format!("-n {ranks} --bind-to none"));
    command.arg(program).args(words.split_whitespace()).envs([
        ("OMPI_ALLOW_RUN_AS_ROOT", "1"),
        ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"),
        ("OMPI_MCA_rmaps_base_oversubscribe", "1"),
        ("PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe"),
        ("OMPI_MCA_mpi_yield_when_idle", "1"),
    ]);
    command
}

/// The median seconds of the baseline and of each proxy, which take turns.
fn seconds(bench: &mut Bench, ranks: u32) -> Result<[f64; 4]> {
    let simulate = format!("simulate hybrid_3d --ranks {ranks} {MODEL} {LAYOUT} -r 3");
    let (profile, ..) = bench.run(bench.command(SKEWBENCH, &simulate))?;
    let proxies =
        [(DP, MODEL.to_owned()), (HYBRID, format!("{MODEL} {LAYOUT}")), (REPLAY, format!("--profile {profile}"))];
    let mut times = [const { Vec::new() }; 4];
    for _ in 0..ROUNDS {
        times[0].push(cost(&mut crowded(bench, ranks, &std::env::current_exe()?.to_string_lossy(), COMMAND))?.seconds);
        for (times, (program, words)) in times[1..].iter_mut().zip(&proxies) {
            times.push(bench.run(crowded(bench, ranks, program, &format!("{words} -w 0 -r 1")))?.2.seconds);
        }
    }
    Ok(times.map(median))
}

pub fn run(bench: &mut Bench) -> Result<()> {
    std::fs::write(bench.path("tiny.toml"), TINY)?;
    let mut over_baseline = Vec::new();
    for ranks in RANKS {
        let [bare, dp, hybrid, replay] = seconds(bench, ranks)?;
        println!("  {ranks} ranks: MPI alone {bare:.2} s, dp {dp:.2} s, hybrid_3d {hybrid:.2} s, replay {replay:.2} s");
        over_baseline.push([dp, hybrid, replay].map(|ours| ours / bare));
    }
    for (place, name) in ["dp", "hybrid_3d", "replay"].into_iter().enumerate() {
        let growth = over_baseline[2][place] / over_baseline[1][place];
        bench.check(&format!("{name}'s growth from 32 to 128 ranks, over that of MPI alone"), growth, ..=1.25);
    }
    Ok(())
}
