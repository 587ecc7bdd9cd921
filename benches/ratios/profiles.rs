//! One job of a million kernels, as an nsys export and as PyTorch traces: 8 ranks, each of which
//! computes and then all-reduces, 64,000 times.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::Result;
use flate2::Compression;
use flate2::write::GzEncoder;
use rusqlite::Connection;

pub const RANKS: i64 = 8;
pub const COLLECTIVES: i64 = 64_000;
pub const NAMES: [&str; 2] =
    ["ampere_bf16_s16816gemm_bf16_128x128_ldg8_f2f_tn", "ncclDevKernel_AllReduce_Sum_bf16_RING_LL"];
const ARGUMENTS: [&str; 2] = ["", "(ncclDevKernelArgsStorage<(unsigned long)4096>)"];

/// Calls `write` with each kernel's rank, number, kind (an index into `NAMES`), start and end.
fn each_kernel(mut write: impl FnMut(i64, i64, usize, i64, i64) -> Result<()>) -> Result<()> {
    let (mut random, mut now) = (fastrand::Rng::with_seed(1), 2_000_000_000);
    for step in 0..COLLECTIVES {
        let work = 1_000_000 * (1 + step / 8 % 2);
        let arrivals: Vec<i64> = (0..RANKS).map(|_| now + work + random.i64(0..work / 15)).collect();
        let end = arrivals.iter().max().unwrap_or(&now) + random.i64(230_000..270_000);
        for (rank, &arrival) in (0..).zip(&arrivals) {
            write(rank, 2 * step, 0, now + random.i64(0..4_000), arrival - 2_000)?;
        }
        for (rank, &arrival) in (0..).zip(&arrivals) {
            write(rank, 2 * step + 1, 1, arrival, end + random.i64(0..4_000))?;
        }
        now = end + 6_000;
    }
    Ok(())
}

pub fn write_nsys(path: &Path) -> Result<()> {
    let mut connection = Connection::open(path)?;
    let database = connection.transaction()?;
    database.execute_batch(
        "CREATE TABLE StringIds (id INTEGER PRIMARY KEY, value TEXT NOT NULL);
         CREATE TABLE PROCESSES (globalPid INTEGER, pid INTEGER, name TEXT);
         CREATE TABLE TARGET_INFO_SESSION_START_TIME (utcEpochNs INTEGER);
         INSERT INTO TARGET_INFO_SESSION_START_TIME VALUES (1790000000000000000);
         CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL (start INTEGER, end INTEGER, deviceId INTEGER, contextId INTEGER,
             streamId INTEGER, correlationId INTEGER, globalPid INTEGER, demangledName INTEGER, shortName INTEGER,
             registersPerThread INTEGER, gridX INTEGER, gridY INTEGER, gridZ INTEGER, blockX INTEGER, blockY INTEGER,
             blockZ INTEGER, dynamicSharedMemory INTEGER, graphNodeId INTEGER);",
    )?;
    for (id, (name, arguments)) in (0i64..).zip(NAMES.into_iter().zip(ARGUMENTS)) {
        database.execute("INSERT INTO StringIds VALUES (?1 + 2, ?2), (?1 + 4, ?2 || ?3)", (id, name, arguments))?;
    }
    let process = |rank: i64| (1 << 48) + ((700 + rank) << 24);
    for rank in 0..RANKS {
        database.execute("INSERT INTO PROCESSES VALUES (?, ?, 'python3')", [process(rank), 700 + rank])?;
    }
    let mut insert = database.prepare("INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL VALUES (?, ?, ?, 1, ?, ?, ?, ?, ?, 96, 24, 1, 1, 640, 1, 1, 82240, NULL)")?;
    each_kernel(|rank, number, kind, start, end| {
        let kind = kind as i64;
        insert.execute([start, end, rank, 7 + 20 * kind, number, process(rank), kind + 4, kind + 2])?;
        Ok(())
    })?;
    drop(insert);
    Ok(database.commit()?)
}

pub fn write_pytorch(folder: &Path) -> Result<()> {
    std::fs::create_dir(folder)?;
    let mut files = Vec::new();
    for rank in 0..RANKS {
        let mut file = BufWriter::new(GzEncoder::new(
            File::create(folder.join(format!("{rank}.json.gz")))?,
            Compression::default(),
        ));
        write!(
            file,
            r#"{{"schemaVersion": 1, "distributedInfo": {{"backend": "nccl", "rank": {rank}, "world_size": {RANKS}}}, "traceEvents": ["#
        )?;
        files.push(file);
    }
    each_kernel(|rank, number, kind, start, end| {
        let [ts, dur] = [start, end - start].map(|nanos| nanos as f64 / 1e3);
        let (comma, name, arguments, stream) =
            (if number > 0 { ", " } else { "" }, NAMES[kind], ARGUMENTS[kind], 7 + 20 * kind);
        let file = &mut files[rank as usize];
        write!(
            file,
            r#"{comma}{{"ph": "X", "cat": "kernel", "name": "{name}{arguments}", "pid": {rank}, "tid": {stream}, "ts": {ts}, "dur": {dur}, "#
        )?;
        Ok(write!(file, r#""args": {{"device": {rank}, "stream": {stream}, "correlation": {number}}}}}"#)?)
    })?;
    for mut file in files {
        write!(file, r#"], "baseTimeNanoseconds": 1790000000000000000}}"#)?;
        file.into_inner().map_err(|error| error.into_error())?.finish()?;
    }
    Ok(())
}
