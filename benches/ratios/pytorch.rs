//! The analyzer on PyTorch traces, beside a bare scan of the same bytes, HTA and TraceLens.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use flate2::read::GzDecoder;
use rayon::prelude::*;

use crate::analyzer::analyze;
use crate::job::{Job, SLOW_RANK};
use crate::kineto::{self, KERNELS_IN_LAYER, LAYERS, RANKS, STEPS};
use crate::measure::{Bench, SKEWBENCH, best, cost, output};

/// Each peer's name, the variable for a Python that has it, and a program that ends by printing the straggler.
const PEERS: [(&str, &str, &str); 2] = [
    (
        "HTA",
        "SKEWBENCH_PEER_HTA",
        "from hta.trace_analysis import TraceAnalysis
print(TraceAnalysis(trace_dir='steps').get_potential_stragglers(num_candidates=1)[0])",
    ),
    (
        "TraceLens",
        "SKEWBENCH_PEER_TRACELENS",
        "import glob, TraceLens
files = sorted(glob.glob('steps/*'))
print(TraceLens.NcclAnalyser(files, len(files), use_multiprocessing=True).build_df_straggler_summary()['rank'].iloc[0])",
    ),
];

pub fn run(bench: &mut Bench) -> Result<()> {
    kineto::write(Job::MILLION, &bench.path("pytorch"))?;
    let ours = analyze(bench, "pytorch")?;
    let gzip = best(bench.command("gzip", "-dc").args((0..RANKS).map(|rank| format!("pytorch/rank_{rank}.json.gz"))))?;
    bench.check("time over that of gzip -dc", ours.seconds / gzip.seconds, ..=1.0);
    println!("  time over a bare scan: {:.1}", ours.seconds / bare_scan(&bench.path("pytorch"))?);
    beside_peers(bench)
}

/// The peers need steps, operators and launches, which the job of a million kernels lacks.
fn beside_peers(bench: &mut Bench) -> Result<()> {
    kineto::write_steps(&bench.path("steps"))?;
    let found = bench.json("analyze steps")?;
    ensure!(
        found["totals"]["collectives"] == STEPS * LAYERS && found["stragglers"][0]["rank"] == SLOW_RANK,
        "a quick wrong answer: {} {}",
        found["totals"],
        found["stragglers"]
    );
    let (ours, scan) = (best(&mut bench.command(SKEWBENCH, "analyze steps"))?, bare_scan(&bench.path("steps"))?);
    println!("  analyze, with operators and launches: {:.3} s, {:.0} MB", ours.seconds, ours.megabytes);
    println!("  time over a bare scan: {:.1}", ours.seconds / scan);
    for (name, variable, program) in PEERS {
        let Ok(python) = std::env::var(variable) else { continue };
        let mut peer = bench.command(&python, "-c");
        // This run also lets Python compile the peer's modules.
        let said = output(peer.arg(program))?;
        ensure!(said.lines().last() == Some(&SLOW_RANK.to_string()), "{name} did not name rank {SLOW_RANK}: {said}");
        let theirs = cost(&mut peer)?;
        println!("  {name}: {:.2} s, {:.0} MB in its largest process", theirs.seconds, theirs.megabytes);
        bench.check(&format!("times faster than {name}"), theirs.seconds / ours.seconds, 10.0..);
    }
    Ok(())
}

/// The best of five times to inflate every file and count its braces, with our library and on all cores.
fn bare_scan(folder: &Path) -> Result<f64> {
    let braces = |rank: i64| {
        let file = File::open(folder.join(format!("rank_{rank}.json.gz")))?;
        let (mut text, mut count) = (BufReader::with_capacity(256 << 10, GzDecoder::new(file)), 0);
        while let piece @ [_, ..] = text.fill_buf()? {
            let length = piece.len();
            count += memchr::memchr_iter(b'{', piece).count();
            text.consume(length);
        }
        ensure!(count as i64 > STEPS * LAYERS * KERNELS_IN_LAYER, "the scan missed events");
        Ok(())
    };
    (0..5).try_fold(f64::MAX, |least, _| {
        let began = Instant::now();
        (0..RANKS).into_par_iter().try_for_each(braces)?;
        Ok(least.min(began.elapsed().as_secs_f64()))
    })
}
