//! A job as nsys exports, one for each host.

use std::path::Path;

use anyhow::Result;
use rusqlite::Connection;

use crate::job::{Group, Job, Kernel, Work};

const GPUS_PER_HOST: i64 = 8;
/// The first of each kind in `StringIds`, which are followed by those of the other kinds of `Work`.
const SHORT_NAMES: i64 = 10;
const FULL_NAMES: i64 = 20;
const CALL_NAMES: i64 = 30;

const TABLES: &str = "
    PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = 16;
    BEGIN;
    CREATE TABLE StringIds (id INTEGER PRIMARY KEY, value TEXT NOT NULL);
    INSERT INTO StringIds VALUES (1, 'cuLaunchKernelEx');
    CREATE TABLE PROCESSES (globalPid INTEGER, pid INTEGER, name TEXT);
    CREATE TABLE TARGET_INFO_SESSION_START_TIME (utcEpochNs INTEGER);
    INSERT INTO TARGET_INFO_SESSION_START_TIME VALUES (1790000000000000000);
    CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL (start INTEGER, end INTEGER, deviceId INTEGER, contextId INTEGER,
        streamId INTEGER, correlationId INTEGER, globalPid INTEGER, demangledName INTEGER, shortName INTEGER,
        registersPerThread INTEGER, gridX INTEGER, gridY INTEGER, gridZ INTEGER, blockX INTEGER, blockY INTEGER,
        blockZ INTEGER, dynamicSharedMemory INTEGER, graphNodeId INTEGER);";
const GROUP_TABLES: &str = "
    CREATE TABLE CUPTI_ACTIVITY_KIND_RUNTIME (start INTEGER, end INTEGER, globalTid INTEGER, correlationId INTEGER,
        nameId INTEGER);
    CREATE TABLE NVTX_EVENTS (start INTEGER, end INTEGER, eventType INTEGER, text TEXT, globalTid INTEGER,
        textId INTEGER, domainId INTEGER, jsonText TEXT);";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Groups {
    Recorded,
    Unrecorded,
}

/// Says how many collectives they hold.
pub fn write(job: Job, groups: Groups, folder: &Path) -> Result<i64> {
    std::fs::create_dir(folder)?;
    let hosts = (0..job.ranks() / GPUS_PER_HOST).map(|host| begin(&folder.join(format!("{host}.sqlite")), groups));
    let hosts = hosts.collect::<Result<Vec<Connection>>>()?;
    let collectives = job.each_kernel(|kernel| add(&hosts[(kernel.rank / GPUS_PER_HOST) as usize], groups, kernel))?;
    hosts.iter().try_for_each(|host| host.execute_batch("COMMIT"))?;
    Ok(collectives)
}

fn process(device: i64) -> i64 {
    (1 << 48) + ((700 + device) << 24)
}

fn begin(path: &Path, groups: Groups) -> Result<Connection> {
    let database = Connection::open(path)?;
    database.execute_batch(TABLES)?;
    if groups == Groups::Recorded {
        database.execute_batch(GROUP_TABLES)?;
    }
    for (work, call) in Work::ALL.into_iter().zip(["", "ncclAllReduce", "ncclSend", "ncclRecv"]) {
        let (name, arguments) = work.name();
        for (first, text) in [(SHORT_NAMES, name), (FULL_NAMES, &format!("{name}{arguments}")), (CALL_NAMES, call)] {
            database.execute("INSERT INTO StringIds VALUES (?, ?)", (first + work as i64, text))?;
        }
    }
    for device in 0..GPUS_PER_HOST {
        database.execute("INSERT INTO PROCESSES VALUES (?, ?, 'python3')", [process(device), 700 + device])?;
    }
    Ok(database)
}

fn add(database: &Connection, groups: Groups, kernel: Kernel) -> Result<()> {
    let Kernel { rank, number, work, stream, group: Group { first, stride, size }, .. } = kernel;
    // Each host's capture began at another time, which its clock does not show.
    let [start, end] = [kernel.start, kernel.end].map(|time| time + 2_000_000_000 + rank / GPUS_PER_HOST % 7 * 700_000);
    let (device, kind) = (rank % GPUS_PER_HOST, work as i64);
    let sql = "INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL VALUES (?, ?, ?, 1, ?, ?, ?, ?, ?, 96, 24, 1, 1, 640, 1, 1, 82240, NULL)";
    let row = [start, end, device, stream, number, process(device), FULL_NAMES + kind, SHORT_NAMES + kind];
    database.prepare_cached(sql)?.execute(row)?;
    if groups == Groups::Unrecorded || work == Work::Compute {
        return Ok(());
    }
    let (thread, id) = (process(device) + 700 + device, first << 40 | stride << 20 | size);
    let peer =
        if work == Work::AllReduce { String::new() } else { format!(r#", "Peer rank": {}"#, i64::from(rank == first)) };
    let payload = format!(r#"{{"NCCL communicator ID": {id}, "Message size [bytes]": 16777216{peer}}}"#);
    let range = (start - 60_000, start - 20_000, thread, CALL_NAMES + kind, payload);
    database.prepare_cached("INSERT INTO NVTX_EVENTS VALUES (?, ?, 59, NULL, ?, ?, 1, ?)")?.execute(range)?;
    let launch = [start - 40_000, start - 30_000, thread, number];
    database.prepare_cached("INSERT INTO CUPTI_ACTIVITY_KIND_RUNTIME VALUES (?, ?, ?, ?, 1)")?.execute(launch)?;
    Ok(())
}
