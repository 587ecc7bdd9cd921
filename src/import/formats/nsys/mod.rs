//! Nsight Systems SQLite exports.

mod communicators;
mod database;
mod export;
mod graphs;
mod host_spans;
mod ids;
mod kernels;
mod member;
mod metadata;
mod mpi;
mod nccl_ranges;
mod pages;
mod payload;
mod report;
mod session;
mod steps;
#[cfg(test)]
mod tests;
mod thresholds;

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::Result;

use self::database::Database;
use self::export::Communication;
pub use self::export::NsysExport;
use self::member::NsysRank;
use crate::import::format::{Importer, InputFormat};
use crate::import::profile::limits::MAX_RANKS;
use crate::import::profile::{self, HostClaim, Profile, Readers};
use crate::text::counted;
use crate::trace::{Capabilities, ComputeRecord, Omission, RecordedTrack, Recording, WarningKind};

pub static EXPORT: InputFormat = InputFormat {
    noun: "an nsys profile",
    listed_as: "an nsys SQLite export",
    recognise: |_, head| head.starts_with(database::MAGIC),
    importer: Importer::Unmatched(load),
    reads_compressed: false,
    how_to_capture: "there is no NCCL kernel. Capture a job of 2 GPUs or more while it trains, with \
        `nsys profile --trace=cuda,nvtx` (and `--cuda-graph-trace=node` if it uses CUDA graphs; \
        for a job that uses MPI alone, `--trace=mpi` and the SQLite export). \
        If it communicates in kernels of its own, name them with --kernels",
};

pub static REPORT: InputFormat = InputFormat { recognise: |_, head| head.starts_with(report::MAGIC), ..EXPORT };

const ONLY_MPI_CALLS: &str = "there is no NCCL kernel, so MPI calls were read. A rank counts as waiting while any of \
    its threads is in a call and its GPU, if traced, is idle, and a non-blocking call as lasting until its wait \
    returns";

fn load(files: &[PathBuf], readers: Readers) -> Result<Recording> {
    let mut exports: Vec<NsysExport> = readers.read_each(files)?;
    let communication = exports.iter().map(|export| export.communication).max().unwrap_or(Communication::Unknown);
    join_files(&mut exports, communication);
    let shared_names = profile::drop_false_names(exports.iter_mut().map(|export| host_claim(export, communication)))?;
    let hiding = Vec::from_iter(exports.iter().filter(|one| one.hides_kernels).map(|one| one.profile.file.clone()));
    let killed = exports.iter().flat_map(killed_processes).collect();

    let is_mpi = communication == Communication::MpiCalls;
    let compute = if is_mpi { ComputeRecord::Absent } else { ComputeRecord::Measured };
    let capabilities = Capabilities { compute, ..Capabilities::default() };
    let profiles = exports.into_iter().map(profile_of).collect();
    let mut recording = profile::assemble(counted(files.len(), "nsys export"), capabilities, profiles)?;
    recording.job.size_is_least |= communication == Communication::Kernels;
    recording.caveats.warnings.extend(is_mpi.then(|| WarningKind::MpiCalls.saying(ONLY_MPI_CALLS)));
    recording.caveats.warnings.extend(shared_names);
    recording.caveats.extend((!hiding.is_empty()).then_some(Omission::HiddenKernels(hiding)));
    recording.caveats.extend(incomplete(&recording, &killed));
    Ok(recording)
}

/// Whether `path` is a sound SQLite database of something else. A damaged one may be an export, and must not be
/// skipped.
pub fn is_other_database(path: &Path) -> bool {
    Database::open(path).is_ok_and(|database| !database.is_empty() && !database.is_export())
}

/// Adds what only all files together tell. `communication` is the job's.
fn join_files(exports: &mut [NsysExport], communication: Communication) {
    // MPI calls beside a job on GPUs are a launcher's or a loader's.
    let is_aside = |export: &&mut NsysExport| {
        export.communication == Communication::MpiCalls && export.communication != communication
    };
    exports.iter_mut().filter(is_aside).for_each(|export| export.members.clear());
    let of_job = exports.iter_mut().filter(|export| export.communication == communication);
    let mut ranks: Vec<&mut NsysRank> = of_job.flat_map(|export| &mut export.members).collect();
    let mut needed = None;
    match communication {
        Communication::Kernels => {
            needed = communicators::complete(&mut ranks).filter(|&size| size as usize > ranks.len())
        }
        Communication::MpiCalls => mpi::make_waits_of_unpaired(&mut ranks),
        // Which GPUs are ranks is not known yet, and a data loader marks no steps.
        Communication::Unknown => ranks.retain(|gpu| !gpu.step_ranges.is_empty()),
    }
    steps::mark(&mut ranks, communication == Communication::MpiCalls);
    exports[0].profile.world_size = needed.or(exports[0].profile.world_size);
}

fn host_claim(export: &mut NsysExport, communication: Communication) -> HostClaim<'_> {
    let ranks = export.members.iter().filter(|_| export.communication == communication);
    let records = ranks.map(|member| &member.record).collect();
    HostClaim { file: &export.profile.file, name: &mut export.profile.host, gpu_ids: &export.gpus, records }
}

fn profile_of(NsysExport { profile, members, .. }: NsysExport) -> Profile {
    Profile {
        records: members.into_iter().map(NsysRank::into_record).collect(),
        world_size: profile.world_size.filter(|&size| size <= MAX_RANKS),
        ..profile
    }
}

/// By file and process id, since ranks may have no numbers yet.
fn killed_processes(export: &NsysExport) -> impl Iterator<Item = (PathBuf, u32)> {
    let killed = export.members.iter().filter(|member| member.was_killed);
    killed.filter_map(|member| Some((export.profile.file.clone(), member.record.pid()?)))
}

fn incomplete(recording: &Recording, killed: &HashSet<(PathBuf, u32)>) -> Option<Omission> {
    let process = |track: &RecordedTrack| Some((track.file.clone(), track.process.as_ref()?.pid));
    let was_killed = |track: &&RecordedTrack| process(track).is_some_and(|process| killed.contains(&process));
    let ranks = Vec::from_iter(recording.tracks.iter().filter(was_killed).map(|track| track.rank));
    (!ranks.is_empty()).then(|| Omission::EndsEarly { ranks, why: "stopped before MPI_Finalize".to_owned() })
}
