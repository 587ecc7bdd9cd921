//! Nsight Systems SQLite exports.

mod communicators;
mod database;
mod kernels;
mod link;
mod mpi;
mod pages;
mod payload;
mod ranges;
mod report;
mod session;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use self::database::Database;
use self::ranges::Ranges;
use self::session::Session;
use super::hosts::{self, Machine};
use super::limits::MOST_RANKS;
use super::profile::{self, Capture, Profile};
use crate::trace::{Timeline, Warning};

pub use self::database::MAGIC as EXPORT_MAGIC;
pub use self::report::MAGIC as REPORT_MAGIC;

/// One file, before it is held against the others.
struct Export {
    /// Without its captures, which are in `members`.
    profile: Profile,
    members: Vec<Member>,
    is_mpi: bool,
    /// The unique ids of its machine's GPUs.
    gpus: Vec<String>,
}

/// One rank of a file.
#[derive(Default)]
struct Member {
    process: Option<i64>,
    capture: Capture,
    /// By communicator, where recorded: its own rank in it, and how many ranks it has.
    places: HashMap<String, u32>,
    sizes: HashMap<String, u32>,
}

pub fn load(files: &[PathBuf]) -> Result<Timeline> {
    let mut exports = profile::read_each(files, read)?;
    let has_nccl = exports.iter().any(|export| !export.is_mpi && !export.members.is_empty());
    let mut warnings = Vec::new();
    if has_nccl {
        exports.iter_mut().filter(|export| export.is_mpi).for_each(|export| export.members.clear());
        let mut members: Vec<&mut Member> = exports.iter_mut().flat_map(|export| &mut export.members).collect();
        let (present, needed) = (members.len() as u32, communicators::complete(&mut members));
        exports[0].profile.world_size = needed.filter(|&needed| needed > present);
    } else {
        warnings.push(Warning::MpiCalls);
    }
    let machines = files.iter().zip(&mut exports).map(|(file, Export { profile, members, gpus, .. })| Machine {
        file,
        name: &mut profile.host,
        gpu_ids: gpus,
        captures: members.iter().map(|member| &member.capture).collect(),
    });
    warnings.extend(hosts::drop_false_names(machines)?);
    let profile = |Export { profile, members, .. }| Profile {
        captures: members.into_iter().map(|member| member.capture).collect(),
        world_size: profile.world_size.filter(|&size| size <= MOST_RANKS),
        ..profile
    };
    let mut timeline = profile::assemble(files, "nsys export", exports.into_iter().map(profile).collect())?;
    timeline.size_is_least |= has_nccl;
    timeline.warnings.extend(warnings);
    Ok(timeline)
}

fn is_export(database: &Database) -> bool {
    database.has("StringIds") || database.has(kernels::TABLE)
}

/// Whether `path` is a sound SQLite database of something else. A damaged one may be an export, and must not be skipped.
pub fn is_other_database(path: &Path) -> bool {
    Database::open(path).is_ok_and(|database| !database.is_empty() && !is_export(&database))
}

fn read(path: &Path) -> Result<Export> {
    let export = report::export_if_needed(path)?;
    let database = Database::open(export.as_ref().map_or(path, |export| export.path()))?;
    ensure!(
        is_export(&database),
        "it is an SQLite database, but no nsys export; make one with `nsys export --type sqlite`"
    );
    let session = Session::read(&database)?;
    let mut expected = vec![
        ("PROCESSES", "process names are unknown"),
        (session::START_TABLE, "its times do not compare with other files' until clocks are aligned"),
    ];
    let (mut members, mut world_size) = (kernels::read(&database, &session)?, None);
    let is_mpi = members.is_empty();
    if is_mpi {
        (members, world_size) = mpi::read(&database, &session)?;
    } else {
        let ranges = Ranges::read(&database)?;
        if !ranges.is_empty() {
            expected.push((link::TABLE, "its kernels cannot be tied to their communicators"));
            link::add_metadata(&database, &ranges, &mut members)?;
        }
    }
    session.number(&mut members);
    let missing = expected.into_iter().filter(|(table, _)| !database.has(table));
    let profile = Profile {
        warnings: missing
            .map(|(table, effect)| Warning::MissingTable { file: path.to_owned(), table, effect })
            .collect(),
        host: session.host,
        origin: Some(session.start.unwrap_or_default()),
        wall_clock: session.start.is_some(),
        world_size,
        ..Profile::default()
    };
    Ok(Export { profile, members, is_mpi, gpus: session.gpus })
}
