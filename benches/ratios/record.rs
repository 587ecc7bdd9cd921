//! What `skewbench record` costs, beside Debian's EZTrace: on LAMMPS, and on calls that do next to nothing.

use std::path::Path;

use anyhow::{Context, Result};

use crate::measure::{Bench, SKEWBENCH, median, output};

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/record");
/// LAMMPS's standard benchmark has these 32,000 atoms and 100 steps.
const LAMMPS: &str = "lmp -in melt -var cells 20 -var steps 100 -log none";
const LAMMPS_ROUNDS: usize = 15;
const CALLS: &str = "./program calls 3000";
const CALL_ROUNDS: usize = 5;
const TRACES: &str = "traces";

/// What one round gives: of the program alone, with us, and with EZTrace.
type Round<T> = [T; 3];

/// Gives what each run printed, and the bytes of the last round's traces.
fn rounds(bench: &Bench, program: &str, count: usize) -> Result<(Vec<Round<String>>, Round<f64>)> {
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
            round[tool] = output(&mut command)?;
            bytes[tool] = size(&bench.path(TRACES))? as f64;
            std::fs::remove_dir_all(bench.path(TRACES))?;
        }
    }
    Ok((rounds, bytes))
}

fn size(path: &Path) -> Result<u64> {
    if path.is_dir() { path.read_dir()?.map(|entry| size(&entry?.path())).sum() } else { Ok(path.metadata()?.len()) }
}

/// The number that one tool's runs printed after `words`.
fn figures(rounds: &[Round<String>], tool: usize, words: &str) -> Result<Vec<f64>> {
    let figure = |output: &str| output.split_once(words)?.1.split_whitespace().next()?.parse().ok();
    rounds.iter().map(|round| figure(&round[tool]).with_context(|| format!("a run printed no `{words}`"))).collect()
}

/// Other work only ever adds time.
fn quickest(rounds: &[Round<String>], words: &str) -> Result<Round<f64>> {
    let least = |tool| figures(rounds, tool, words).map(|times| times.into_iter().fold(f64::INFINITY, f64::min));
    Ok([least(0)?, least(1)?, least(2)?])
}

/// Makes `./program`.
pub fn compile(bench: &Bench) -> Result<()> {
    output(bench.command("mpicc", "-O2 -pthread -o program").arg(format!("{SOURCES}/program.c"))).map(drop)
}

pub fn run(bench: &mut Bench) -> Result<()> {
    std::fs::copy(format!("{SOURCES}/melt.lammps"), bench.path("melt"))?;
    compile(bench)?;

    // Each rank's writer shares its core. It runs too seldom to be in the median batch, and is in all other figures.
    let (runs, _) = rounds(bench, CALLS, CALL_ROUNDS)?;
    let [plain, ours, theirs] = quickest(&runs, "median")?;
    println!("  a call: {plain:.0} ns; recorded: {ours:.0} ns; with EZTrace: {theirs:.0} ns");
    bench.check("ns added to a call", ours - plain, ..150.0);
    let [plain, ours, theirs] = quickest(&runs, "mean")?;
    println!("  with the writing of it: {plain:.0} ns; recorded: {ours:.0} ns; with EZTrace: {theirs:.0} ns");
    bench.check("what that adds over what EZTrace does", (ours - plain) / (theirs - plain), ..=1.0);

    let (runs, [_, our_bytes, their_bytes]) = rounds(bench, LAMMPS, LAMMPS_ROUNDS)?;
    let [plain, ours, theirs] = quickest(&runs, "Loop time of")?;
    let noise = median(figures(&runs, 0, "Loop time of")?) / plain - 1.0;
    println!(
        "  LAMMPS's steps: {plain:.4} s, and {:.1}% more in the median run; recorded: {ours:.4} s and {our_bytes} \
         bytes; with EZTrace: {theirs:.4} s and {their_bytes} bytes",
        100.0 * noise
    );
    bench.check("recorded over plain", ours / plain, ..1.01);
    bench.check("recorded over with EZTrace", ours / theirs, ..=1.0);
    bench.check("EZTrace's bytes over ours", their_bytes / our_bytes, 5.0..);
    Ok(())
}
