//! What `skewbench record` costs, beside Debian's EZTrace: on LAMMPS, and on calls that do next to nothing.

use std::path::Path;

use anyhow::{Context, Result};

use crate::measure::{Bench, SKEWBENCH, median, output};

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/record");
/// LAMMPS's standard benchmark has these 32,000 atoms and 100 steps.
const LAMMPS: &str = "lmp -in melt -var cells 20 -var steps 100 -log none";
const LAMMPS_ROUNDS: usize = 15;
const CALLS: &str = "./program calls 300000";
const CALL_ROUNDS: usize = 5;
const TRACES: &str = "traces";

/// What one round gives: of the program alone, with us, and with EZTrace.
type Round = [f64; 3];

/// Each rank's writer shares its core, so its time is in the figures. Gives the last round's bytes too.
fn rounds(bench: &Bench, program: &str, count: usize, figure: fn(&str) -> Option<f64>) -> Result<(Vec<Round>, Round)> {
    let (mut rounds, mut bytes) = (vec![Round::default(); count], Round::default());
    for (number, round) in rounds.iter_mut().enumerate() {
        // Each goes first in turn.
        for tool in (0..3).map(|place| (place + number) % 3) {
            let mut command = match tool {
                0 => bench.mpirun("env", program),
                1 => bench.mpirun(SKEWBENCH, &format!("record --out {TRACES} -- {program}")),
                _ => bench.mpirun("eztrace", &format!("-t openmpi -o {TRACES} {program}")),
            };
            std::fs::create_dir(bench.path(TRACES))?;
            round[tool] = figure(&output(&mut command)?).with_context(|| format!("{command:?} printed no time"))?;
            bytes[tool] = size(&bench.path(TRACES))? as f64;
            std::fs::remove_dir_all(bench.path(TRACES))?;
        }
    }
    Ok((rounds, bytes))
}

fn size(path: &Path) -> Result<u64> {
    if path.is_dir() { path.read_dir()?.map(|entry| size(&entry?.path())).sum() } else { Ok(path.metadata()?.len()) }
}

fn loop_seconds(output: &str) -> Option<f64> {
    output.split_once("Loop time of ")?.1.split(' ').next()?.parse().ok()
}

/// Other work only ever adds time.
fn quickest(rounds: &[Round]) -> Round {
    [0, 1, 2].map(|tool| rounds.iter().map(|round| round[tool]).fold(f64::INFINITY, f64::min))
}

pub fn run(bench: &mut Bench) -> Result<()> {
    std::fs::copy(format!("{SOURCES}/melt.lammps"), bench.path("melt"))?;
    output(bench.command("mpicc", "-O2 -pthread -o program").arg(format!("{SOURCES}/program.c")))?;

    let (calls, _) = rounds(bench, CALLS, CALL_ROUNDS, |output| output.lines().find_map(|line| line.parse().ok()))?;
    let [plain, ours, theirs] = quickest(&calls);
    println!("  a call: {plain:.0} ns; recorded: {ours:.0} ns; with EZTrace: {theirs:.0} ns");
    bench.check("ns added to a call", ours - plain, ..150.0);
    bench.check("that over what EZTrace adds", (ours - plain) / (theirs - plain), ..=1.0);

    let (runs, [_, our_bytes, their_bytes]) = rounds(bench, LAMMPS, LAMMPS_ROUNDS, loop_seconds)?;
    let [plain, ours, theirs] = quickest(&runs);
    let noise = median(runs.iter().map(|round| round[0]).collect()) / plain - 1.0;
    println!(
        "  LAMMPS's steps: {plain:.4} s, and {:.1}% more in the median run; recorded: {ours:.4} s and {our_bytes} bytes; \
         with EZTrace: {theirs:.4} s and {their_bytes} bytes",
        100.0 * noise
    );
    bench.check("recorded over plain", ours / plain, ..1.01);
    bench.check("recorded over with EZTrace", ours / theirs, ..=1.0);
    bench.check("EZTrace's bytes over ours", their_bytes / our_bytes, 5.0..);
    Ok(())
}
