//! Each importer on an input of a usual size, and on one ten times as long.

use std::path::Path;

use anyhow::{Result, ensure};

use crate::exports::{self, Groups};
use crate::job::{Job, Shape};
use crate::measure::{Bench, Cost, SKEWBENCH, best_of, output};
use crate::{kineto, record, texts};

const INPUT: &str = "input";

/// Writes `INPUT` at so many times the usual size, and says how many collectives it has, where that is known.
type Writer<'a> = &'a dyn Fn(&Bench, i64) -> Result<Option<i64>>;

pub fn run(bench: &mut Bench) -> Result<()> {
    type Saver = fn(Job, &Path) -> Result<i64>;
    let profiles: [(&str, Job, Saver); 5] = [
        ("nsys", Job::MILLION, |job, folder| exports::write(job, Groups::Unrecorded, folder)),
        ("PyTorch", Job::MILLION, kineto::write),
        ("CSV", Job::MILLION, texts::csv),
        ("Inspector", Job { shape: Shape::Plain(64), steps: 2_000 }, texts::inspector),
        ("flight recorder", Job { shape: Shape::Plain(64), steps: 2_000 }, texts::flight),
    ];
    for (name, job, save) in profiles {
        grow(bench, name, &|bench, times| save(Job { steps: job.steps * times, ..job }, &bench.path(INPUT)).map(Some))?;
    }
    let simulate = |bench: &Bench, times: i64, out: &str| {
        let words =
            format!("simulate hybrid_3d --model llama3-8b --ranks 64 --tp 8 --pp 4 -r {} --out {out}", 10 * times);
        output(&mut bench.command(SKEWBENCH, &words)).map(|_| None)
    };
    grow(bench, "a proxy's trace", &|bench, times| simulate(bench, times, INPUT))?;
    record::compile(bench)?;
    grow(bench, "a recording", &|bench, times| {
        output(&mut bench.mpirun(SKEWBENCH, &format!("record --out {INPUT} -- ./program calls {}", 300 * times)))
            .map(|_| None)
    })?;
    if !cfg!(feature = "otf2") {
        println!("  OTF2: left out, since this build lacks it");
        return Ok(());
    }
    grow(bench, "OTF2", &|bench, times| {
        simulate(bench, times, "simulated")?;
        output(&mut bench.command(SKEWBENCH, &format!("export simulated --format otf2 --out {INPUT}")))?;
        Ok(std::fs::remove_dir_all(bench.path("simulated")).map(|()| None)?)
    })
}

fn grow(bench: &mut Bench, name: &str, write: Writer<'_>) -> Result<()> {
    let ((usual, few), (long, many)) = (analyze(bench, write, 1)?, analyze(bench, write, 10)?);
    ensure!(many > 9 * few, "{name}: {many} collectives in the longer, and {few} in the shorter");
    println!("  {name}: {few} collectives in {usual}; {many} in {long}");
    bench.check("  time for ten times as much", long.seconds / usual.seconds, ..=12.0);
    bench.check("  memory for ten times as much", long.megabytes / usual.megabytes, ..=10.0);
    Ok(())
}

/// With how many collectives it found.
fn analyze(bench: &Bench, write: Writer<'_>, times: i64) -> Result<(Cost, i64)> {
    let written = write(bench, times)?;
    let found = bench.json(&format!("analyze {INPUT}"))?["totals"]["collectives"].as_i64().unwrap_or(0);
    ensure!(
        found > 0 && written.is_none_or(|written| written == found),
        "a quick wrong answer: {found} of {written:?}"
    );
    let cost = best_of(2, &mut bench.command(SKEWBENCH, &format!("analyze {INPUT}")))?;
    std::fs::remove_dir_all(bench.path(INPUT))?;
    Ok((cost, found))
}
