//! The `cuda_gpu_trace` report of `nsys stats`, as CSV.

mod header;
pub mod labelled;
mod number;
mod rows;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use rustc_hash::FxHashMap;

use self::rows::{Row, Rows};
use super::limits::check_counts;
use super::profile::{self, Capture, Kernel, Profile};
use crate::numbering::Numbering;
use crate::trace::{Event, Timeline};
use crate::units::{Nanos, Span};

pub use self::rows::is_report;

#[derive(Default)]
struct Gpu {
    kernels: Numbering<Kernel>,
    events: Vec<Event>,
    /// By whole name, since looking one up in the list of kernels takes longer than reading a row.
    named: FxHashMap<String, Kernel>,
}

impl Gpu {
    fn add(&mut self, row: &Row<'_>) {
        // `cuda_gpu_trace:nvtx-name` puts a range's name and a slash in front.
        let name = row.name.rfind("/nccl").map_or(row.name, |slash| &row.name[slash + 1..]);
        let mut kernel = Kernel { stream: row.stream, ..self.named(name) };
        if kernel.kind.is_communication() {
            (kernel.label, kernel.bytes) = (row.parallelism.map(str::to_lowercase), row.bytes);
        }
        let op = self.kernels.number(kernel);
        let span = Span { start: row.start, end: row.start + row.duration };
        self.events.push(Event { span, op, sequence: 0 });
    }

    fn named(&mut self, name: &str) -> Kernel {
        if let Some(kernel) = self.named.get(name) {
            return kernel.clone();
        }
        self.named.entry(name.to_owned()).or_insert(Kernel::named(name, 0)).clone()
    }
}

pub fn load(files: &[PathBuf]) -> Result<Timeline> {
    profile::assemble(files, "cuda_gpu_trace CSV", profile::read_each(files, read)?)
}

fn read(path: &Path) -> Result<Profile> {
    let mut rows = Rows::open(path)?;
    let mut gpus: BTreeMap<u32, Gpu> = BTreeMap::new();
    while let Some(row) = rows.next_row()? {
        // Copies and memsets.
        if row.name.starts_with("[CUDA ") {
            continue;
        }
        let gpu = gpus.entry(row.device).or_default();
        gpu.add(&row);
        let kernels = gpu.kernels.keys.len().max(gpu.named.len());
        check_counts(gpus.len(), kernels)?;
    }
    let mut captures = Vec::new();
    for (device, Gpu { kernels, events, .. }) in gpus {
        let capture = Capture { device: Some(device), kernels: kernels.keys, events, ..Capture::default() };
        ensure!(
            !rows.has_streams() || !is_several_gpus(&capture),
            "its NCCL kernels overlap on one stream of device {device}, so several processes call their GPU by that \
             number, and a CSV does not tell them apart. Give the SQLite export instead"
        );
        captures.push(capture);
    }
    Ok(Profile { origin: Some(Nanos::ZERO), captures, ..Profile::default() })
}

/// A stream runs one NCCL kernel at a time.
fn is_several_gpus(capture: &Capture) -> bool {
    let kernel = |event: &Event| &capture.kernels[event.op as usize];
    let communication = capture.events.iter().filter(|event| kernel(event).kind.is_communication());
    let mut spans: Vec<_> =
        communication.map(|event| (kernel(event).stream, event.span.start, event.span.end)).collect();
    spans.sort_unstable();
    let overlap = |pair: &&[(u32, Nanos, Nanos)]| pair[0].0 == pair[1].0 && pair[1].1 + Nanos::micros(5) < pair[0].2;
    4 * spans.windows(2).filter(overlap).count() > spans.len()
}
