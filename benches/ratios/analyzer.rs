//! The analyzer on a profile of a million kernels.

use std::time::Instant;

use anyhow::{Result, ensure};

use crate::exports::{self, Groups};
use crate::job::Job;
use crate::measure::{Bench, Cost, SKEWBENCH, best, serial_share};

const EXPORT: &str = "nsys/0.sqlite";
/// nccl-skew-analyzer takes 7.4 times a bare scan, so a tenth of its time is this many scans.
const SCANS: f64 = 0.74;
/// A third of its 223 MB.
const MEGABYTES: f64 = 74.0;

pub fn analyze(bench: &Bench, path: &str) -> Result<Cost> {
    let found = bench.json(&format!("analyze {path}"))?;
    ensure!(
        found["totals"]["collectives"] == Job::MILLION.steps && found["verdict"] == "healthy",
        "a quick wrong answer: {}",
        found["totals"]
    );
    let cost = best(&mut bench.command(SKEWBENCH, &format!("analyze {path}")))?;
    println!("  analyze: {cost}");
    println!("  serial share: {:.2}", serial_share(bench.command(SKEWBENCH, &format!("analyze {path}")), 5)?);
    Ok(cost)
}

pub fn nsys(bench: &mut Bench) -> Result<()> {
    exports::write(Job::MILLION, Groups::Unrecorded, &bench.path("nsys"))?;
    let ours = analyze(bench, EXPORT)?;
    if let Ok(peer) = std::env::var("SKEWBENCH_PEER_ANALYZER") {
        let theirs = best(&mut bench.command(&peer, EXPORT))?;
        println!("  peer: {theirs}");
        bench.check("times faster than the peer", theirs.seconds / ours.seconds, 10.0..);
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
    let database = rusqlite::Connection::open(bench.path(EXPORT))?;
    let mut query = database.prepare(
        "SELECT start, end, globalPid, shortName FROM CUPTI_ACTIVITY_KIND_KERNEL \
         WHERE shortName IN (SELECT id FROM StringIds WHERE value LIKE 'nccl%')",
    )?;
    let rows = query.query_map([], |row| <(i64, i64, i64, i64)>::try_from(row))?.collect::<Result<Vec<_>, _>>()?;
    ensure!(rows.len() as i64 == Job::MILLION.ranks() * Job::MILLION.steps, "the scan missed rows");
    Ok(began.elapsed().as_secs_f64())
}
