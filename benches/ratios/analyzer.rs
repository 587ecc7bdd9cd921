//! The analyzer on a profile of a million kernels.

use std::time::Instant;

use anyhow::{Result, ensure};

use crate::measure::{Bench, Cost, SKEWBENCH, best};
use crate::profiles::{self, COLLECTIVES, RANKS};

/// nccl-skew-analyzer takes 7.4 times a bare scan, so a quarter of its time is this many scans.
const SCANS: f64 = 1.85;
/// A third of its 223 MB.
const MEGABYTES: f64 = 74.0;

pub fn analyze(bench: &Bench, path: &str) -> Result<Cost> {
    let found = bench.json(&format!("analyze {path}"))?;
    ensure!(
        found["totals"]["collectives"] == COLLECTIVES && found["verdict"] == "healthy",
        "a quick wrong answer: {}",
        found["totals"]
    );
    let cost = best(&mut bench.command(SKEWBENCH, &format!("analyze {path}")))?;
    println!("  analyze: {:.3} s, {:.0} MB", cost.seconds, cost.megabytes);
    Ok(cost)
}

pub fn nsys(bench: &mut Bench) -> Result<()> {
    profiles::write_nsys(&bench.path("job.sqlite"))?;
    let ours = analyze(bench, "job.sqlite")?;
    if let Ok(peer) = std::env::var("SKEWBENCH_PEER_ANALYZER") {
        let theirs = best(&mut bench.command(&peer, "job.sqlite"))?;
        println!("  peer: {:.3} s, {:.0} MB", theirs.seconds, theirs.megabytes);
        bench.check("times faster than the peer", theirs.seconds / ours.seconds, 4.0..);
        bench.check("share of the peer's memory", ours.megabytes / theirs.megabytes, ..=0.333);
    } else {
        let scan = (0..5).map(|_| bare_scan(bench)).try_fold(f64::MAX, |least, time| anyhow::Ok(least.min(time?)))?;
        bench.check("time over a bare SQLite scan of the NCCL rows", ours.seconds / scan, ..=SCANS);
        bench.check("MB", ours.megabytes, ..=MEGABYTES);
    }
    Ok(())
}

fn bare_scan(bench: &Bench) -> Result<f64> {
    let began = Instant::now();
    let database = rusqlite::Connection::open(bench.path("job.sqlite"))?;
    let mut query = database.prepare(
        "SELECT start, end, globalPid, shortName FROM CUPTI_ACTIVITY_KIND_KERNEL \
         WHERE shortName IN (SELECT id FROM StringIds WHERE value LIKE 'nccl%')",
    )?;
    let rows = query.query_map([], |row| <(i64, i64, i64, i64)>::try_from(row))?.collect::<Result<Vec<_>, _>>()?;
    ensure!(rows.len() as i64 == RANKS * COLLECTIVES, "the scan missed rows");
    Ok(began.elapsed().as_secs_f64())
}
