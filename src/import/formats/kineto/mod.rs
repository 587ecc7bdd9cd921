//! Traces of the PyTorch profiler (Kineto): JSON, plain or compressed, a file for each process or several merged.

mod call;
mod collector;
mod communicators;
mod device;
mod document;
mod event;
mod gloo_calls;
mod gloo_groups;
mod gpus;
mod host;
mod long_spans;
mod merged;
mod number;
mod process_group;
mod ranks;
mod recognise;
mod shapes;
mod source;
#[cfg(test)]
mod tests;
mod thresholds;
mod times;

use std::path::PathBuf;

use anyhow::{Result, bail};

pub use self::document::TraceDocument;
use self::ranks::RankOrigin;
use crate::import::format::{Importer, InputFormat};
use crate::import::profile::{self, HostClaim, Profile, Readers};
use crate::text::counted;
use crate::trace::{Capabilities, Omission, Recording};

pub static TRACE: InputFormat = InputFormat {
    noun: "a PyTorch trace",
    listed_as: "a PyTorch trace",
    recognise: |path, _| recognise::is_trace(path),
    importer: Importer::Unmatched(load),
    reads_compressed: true,
    how_to_capture: "there is no NCCL kernel and no Gloo call. Capture a job of 2 ranks or more while it trains, with \
        `torch.profiler.profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA])` on every rank, \
        and call `profiler.step()` after each step. If it communicates in kernels of its own, name them with --kernels",
};

fn load(files: &[PathBuf], readers: Readers) -> Result<Recording> {
    let mut documents = merged::split(readers.read_each(files)?)?;
    keep_communicating_devices(&mut documents)?;
    let mut warnings = profile::drop_false_names(documents.iter_mut().map(host_claim))?;
    let origin = ranks::assign(&mut documents, &mut warnings)?;
    warnings.extend(times::place(&mut documents));
    warnings.extend(gloo_groups::assign(&mut documents));
    communicators::assign(&mut documents, origin);

    let profiles = documents.into_iter().map(|document| profile_of(document, origin)).collect();
    let mut recording = profile::assemble(counted(files.len(), "PyTorch trace"), Capabilities::default(), profiles)?;
    recording.caveats.warnings.extend(warnings);
    Ok(recording)
}

/// Or all, if none is known to communicate.
fn keep_communicating_devices(documents: &mut [TraceDocument]) -> Result<()> {
    if documents.iter().flat_map(|document| &document.devices).any(|device| device.record.communicates()) {
        documents.iter_mut().for_each(|document| document.devices.retain(|device| device.record.communicates()));
    } else if let Some((file, place)) = documents.iter().find_map(|one| Some((&one.path, one.cut.as_ref()?))) {
        bail!("{} is cut short at {place}, before any NCCL kernel; copy or export it again", file.display());
    }
    Ok(())
}

fn host_claim(TraceDocument { path, host, devices, .. }: &mut TraceDocument) -> HostClaim<'_> {
    HostClaim { file: path, name: host, gpu_ids: &[], records: devices.iter().map(|device| &device.record).collect() }
}

fn profile_of(document: TraceDocument, origin: RankOrigin) -> Profile {
    Profile {
        caveats: damage(&document).collect(),
        origin: document.first_time,
        file: document.path,
        host: document.host,
        wall_clock: document.base.is_some(),
        world_size: document.job.world_size.filter(|_| origin != RankOrigin::ByGpu),
        records: document.devices.into_iter().map(|device| device.record).collect(),
    }
}

fn damage(TraceDocument { path, job, devices, damage, cut, .. }: &TraceDocument) -> impl Iterator<Item = Omission> {
    let skipped = damage.clone().map(|(count, first)| Omission::DamagedEvents { file: path.clone(), count, first });
    let mut ranks = Vec::from_iter(devices.iter().filter_map(|device| device.record.rank));
    ranks.extend(job.rank.filter(|_| ranks.is_empty()));
    skipped.into_iter().chain(cut.as_ref().map(|place| match ranks.is_empty() {
        true => Omission::UnreadableFiles(vec![path.clone()]),
        false => Omission::EndsEarly { ranks, why: format!("{} is cut short at {place}", path.display()) },
    }))
}
