//! Reads one file, before it is held against the others.

use std::path::Path;

use anyhow::{Result, ensure};

use super::database::{Database, RUNTIME_TABLE};
use super::member::NsysRank;
use super::nccl_ranges::NcclRanges;
use super::session::{self, Session};
use super::{graphs, host_spans, kernels, metadata, mpi, report, steps};
use crate::import::profile::{Profile, Reduced};
use crate::trace::{Caveats, Warning, WarningKind};
use crate::units::Span;

/// What a file's ranks are known to communicate in.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub enum Communication {
    /// Some of its kernels may yet turn out to be waits.
    Unknown,
    MpiCalls,
    Kernels,
}

#[derive(serde::Serialize, serde::Deserialize)]
pub struct NsysExport {
    /// Without its captures, which are in `members`.
    pub profile: Profile,
    pub members: Vec<NsysRank>,
    pub communication: Communication,
    pub hides_kernels: bool,
    /// The unique ids of its machine's GPUs.
    pub gpus: Vec<String>,
}

impl Reduced for NsysExport {
    const FORMAT: &str = "nsys";

    fn read(path: &Path) -> Result<Self> {
        read(path)
    }
}

fn read(path: &Path) -> Result<NsysExport> {
    let export = report::export_if_needed(path)?;
    let database = &Database::open(export.as_ref().map_or(path, |(export, _folder)| export))?;
    ensure!(
        database.is_export(),
        "it is an SQLite database, but no nsys export; make one with `nsys export --type sqlite`"
    );
    let session = Session::read(database)?;
    let (gpus, damage) = kernels::read(database, &session)?;
    let (communication, mut members, world_size) = ranks(database, &session, gpus)?;
    let ranges =
        if communication == Communication::Kernels { NcclRanges::read(database)? } else { NcclRanges::default() };
    if !ranges.is_empty() {
        metadata::add(database, &ranges, &mut members)?;
    }
    if communication != Communication::MpiCalls {
        mpi::add_waits(database, &session, &mut members)?;
    }
    let long_ranges = steps::read_ranges(database, &session, &mut members)?;
    steps::read_launches(database, &session, &mut members)?;
    host_spans::read(database, &session, &long_ranges, &mut members)?;
    session.number(&mut members);
    let hides_kernels = graphs::add_gaps(database, &session, &mut members)?;
    members.iter_mut().for_each(|member| merge(&mut member.record.gaps));

    let mut caveats = Caveats { warnings: missing_tables(database, path, !ranges.is_empty()), ..Caveats::default() };
    caveats.extend(damage.omission(path));
    let profile = Profile {
        file: path.to_owned(),
        caveats,
        host: session.host,
        origin: Some(session.start.unwrap_or_default()),
        wall_clock: session.start.is_some(),
        world_size,
        ..Profile::default()
    };
    Ok(NsysExport { profile, members, communication, hides_kernels, gpus: session.gpus })
}

fn missing_tables(database: &Database, path: &Path, has_ranges: bool) -> Vec<Warning> {
    let tables = [
        ("PROCESSES", true, "process names are unknown"),
        (session::START_TABLE, true, "its times do not compare with other files' until clocks are aligned"),
        (RUNTIME_TABLE, has_ranges, "its kernels cannot be tied to their communicators"),
    ];
    let missing = tables.into_iter().filter(|&(table, is_needed, _)| is_needed && !database.has(table));
    let messages = missing.map(|(table, _, effect)| format!("{} has no {table} table, so {effect}", path.display()));
    messages.map(|message| WarningKind::MissingTable.saying(message)).collect()
}

/// The ranks are the GPUs that communicate, or else the processes that do. The number is the job's size, if recorded.
fn ranks(
    database: &Database,
    session: &Session,
    mut gpus: Vec<NsysRank>,
) -> Result<(Communication, Vec<NsysRank>, Option<u32>)> {
    if gpus.iter().any(|gpu| gpu.record.communicates()) {
        // Data loaders and launchers may touch a GPU too, and are no ranks.
        gpus.retain(|gpu| gpu.record.communicates());
        return Ok((Communication::Kernels, gpus, None));
    }
    let (mut processes, world_size) = mpi::read(database, session)?;
    if processes.is_empty() {
        return Ok((Communication::Unknown, gpus, world_size));
    }
    // A rank that is in a call while its GPU is busy is not held up by that call.
    for gpu in gpus {
        if let Ok(index) = processes.binary_search_by_key(&gpu.process, |rank| rank.process) {
            let rank = &mut processes[index];
            rank.record.append(gpu.record);
            rank.on_gpu.end = rank.record.events.len();
        }
    }
    Ok((Communication::MpiCalls, processes, world_size))
}

/// Puts them in order, and makes one of those that overlap.
fn merge(spans: &mut Vec<Span>) {
    spans.sort_unstable_by_key(|span| span.start);
    spans.dedup_by(|later, earlier| {
        let overlaps = later.start <= earlier.end;
        earlier.end = if overlaps { earlier.end.max(later.end) } else { earlier.end };
        overlaps
    });
}
