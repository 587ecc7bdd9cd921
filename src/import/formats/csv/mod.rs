//! The `cuda_gpu_trace` report of `nsys stats`, as CSV.

mod header;
pub mod labelled;
mod number;
mod rows;
mod thresholds;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use rustc_hash::FxHashMap;

use self::rows::{CsvRows, KernelRow};
use self::thresholds::MAX_OVERLAPPING_SHARE;
use super::nsys;
use crate::ids::StreamId;
use crate::import::format::{Importer, InputFormat};
use crate::import::profile::limits::check_counts;
use crate::import::profile::{self, DeviceRecord, Kernel, MAX_ROUNDING, Profile, Readers, RecordBuilder, Reduced};
use crate::text::counted;
use crate::trace::{Capabilities, RecordedEvent, Recording};
use crate::units::Nanos;

pub static REPORT: InputFormat = InputFormat {
    noun: "a cuda_gpu_trace CSV",
    listed_as: "a cuda_gpu_trace CSV",
    recognise: |path, _| rows::is_report(path),
    importer: Importer::Unmatched(load),
    ..nsys::EXPORT
};

#[derive(Default)]
struct GpuRows {
    record: RecordBuilder,
    /// By whole name, since looking one up in the list of kernels takes longer than reading a row.
    named: FxHashMap<String, Kernel>,
}

impl GpuRows {
    fn add(&mut self, row: &KernelRow<'_>) {
        // `cuda_gpu_trace:nvtx-name` puts a range's name and a slash in front.
        let name = row.name.rfind("/nccl").map_or(row.name, |slash| &row.name[slash + 1..]);
        let mut kernel = Kernel { stream: row.stream, ..self.named(name) };
        if kernel.kind.is_communication() {
            (kernel.label, kernel.bytes) = (row.parallelism.map(str::to_lowercase), row.bytes);
        }
        self.record.push(row.span, kernel);
    }

    fn named(&mut self, name: &str) -> Kernel {
        if let Some(kernel) = self.named.get(name) {
            return kernel.clone();
        }
        self.named.entry(name.to_owned()).or_insert(Kernel::named(name, StreamId(0))).clone()
    }
}

#[derive(serde::Serialize, serde::Deserialize)]
pub struct CsvProfile(Profile);

impl Reduced for CsvProfile {
    const FORMAT: &str = "CSV";

    fn read(path: &Path) -> Result<Self> {
        read(path).map(Self)
    }
}

fn load(files: &[PathBuf], readers: Readers) -> Result<Recording> {
    let profiles = readers.read_each(files)?.into_iter().map(|CsvProfile(profile)| profile).collect();
    profile::assemble(counted(files.len(), "cuda_gpu_trace CSV"), Capabilities::default(), profiles)
}

fn read(path: &Path) -> Result<Profile> {
    let mut rows = CsvRows::open(path)?;
    let mut gpus: BTreeMap<u32, GpuRows> = BTreeMap::new();
    while let Some(row) = rows.next_row()? {
        // Copies and memsets.
        if row.name.starts_with("[CUDA ") {
            continue;
        }
        let gpu = gpus.entry(row.device).or_default();
        gpu.add(&row);
        let kernels = gpu.record.kernels.keys.len().max(gpu.named.len());
        check_counts(gpus.len(), kernels)?;
    }
    let mut records = Vec::new();
    for (device, gpu) in gpus {
        let record = DeviceRecord { device: Some(device), ..gpu.record.finish() };
        ensure!(
            !rows.has_streams() || !is_several_gpus(&record),
            "its NCCL kernels overlap on one stream of device {device}, so several processes call their GPU by that \
             number, and a CSV does not tell them apart. Give the SQLite export instead"
        );
        records.push(record);
    }
    Ok(Profile { file: path.to_owned(), origin: Some(Nanos::ZERO), records, ..Profile::default() })
}

/// A stream runs one NCCL kernel at a time.
fn is_several_gpus(record: &DeviceRecord) -> bool {
    let kernel = |event: &RecordedEvent| &record.kernels[event.op];
    let communication = record.events.iter().filter(|event| kernel(event).kind.is_communication());
    let mut spans: Vec<_> =
        communication.map(|event| (kernel(event).stream, event.span.start, event.span.end)).collect();
    spans.sort_unstable();
    let overlapping = spans.windows(2).filter(|pair| pair[0].0 == pair[1].0 && pair[1].1 + MAX_ROUNDING < pair[0].2);
    overlapping.count() as f64 > MAX_OVERLAPPING_SHARE * spans.len() as f64
}
