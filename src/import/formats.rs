//! The table of what can be read. A new format is a folder and a row here.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::{csv, kineto, native, nsys};
use crate::text::some_of;
use crate::trace::Timeline;

pub struct Format {
    /// Formats that share it have one importer, and may be given together.
    pub noun: &'static str,
    /// Is given a file, which may be compressed, and the first of its bytes after decompression.
    recognise: fn(&Path, &[u8]) -> bool,
    pub read: fn(&[PathBuf]) -> Result<Timeline>,
    /// Whether `read` decompresses as it goes. Other importers are given an unpacked copy.
    pub reads_compressed: bool,
    /// What to do about files that hold no communication.
    pub how_to_capture: &'static str,
}

pub static NATIVE: Format = Format {
    noun: "a skewbench trace",
    recognise: |_, head| head.starts_with(crate::trace::native::MAGIC),
    read: native::load,
    reads_compressed: false,
    how_to_capture: "the run had one rank, or ended before its first iteration. Run it on 2 ranks or more",
};

pub static NSYS_EXPORT: Format = Format {
    noun: "an nsys profile",
    recognise: |_, head| head.starts_with(nsys::EXPORT_MAGIC),
    read: nsys::load,
    reads_compressed: false,
    how_to_capture: "there is no NCCL kernel. Capture a job of 2 GPUs or more while it trains, with \
        `nsys profile --trace=cuda,nvtx` (and `--cuda-graph-trace=node` if it uses CUDA graphs; \
        for a job that uses MPI alone, `--trace=mpi` and the SQLite export). \
        If it communicates in kernels of its own, name them with --kernels",
};

pub static NSYS_REPORT: Format = Format { recognise: |_, head| head.starts_with(nsys::REPORT_MAGIC), ..NSYS_EXPORT };

pub static KINETO: Format = Format {
    noun: "a PyTorch trace",
    recognise: |path, _| kineto::is_trace(path),
    read: kineto::load,
    reads_compressed: true,
    how_to_capture: "there is no NCCL kernel and no Gloo call. Capture a job of 2 ranks or more while it trains, with \
        `torch.profiler.profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA])` on every rank, \
        and call `profiler.step()` after each step. If it communicates in kernels of its own, name them with --kernels",
};

pub static NSYS_CSV: Format =
    Format { noun: "a cuda_gpu_trace CSV", recognise: |path, _| csv::is_report(path), read: csv::load, ..NSYS_EXPORT };

/// Of a proxy's run. It holds no events, and counts only where it is named or lies with that run's traces.
pub static SUMMARY: Format = Format {
    noun: "a run's summary",
    recognise: |_, _| false,
    read: refuse_summary,
    reads_compressed: false,
    how_to_capture: "give the run's traces. A run with --no-trace writes none",
};

/// In the order in which they are tried: those with a signature first.
static FORMATS: [&Format; 5] = [&NATIVE, &NSYS_EXPORT, &NSYS_REPORT, &KINETO, &NSYS_CSV];

pub const ANY_FORMAT: &str = "a skewbench trace, a PyTorch trace, an nsys SQLite export or a cuda_gpu_trace CSV";

impl Format {
    pub fn of(path: &Path, head: &[u8]) -> Option<&'static Self> {
        FORMATS.into_iter().find(|format| (format.recognise)(path, head))
    }

    pub fn is(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

fn refuse_summary(files: &[PathBuf]) -> Result<Timeline> {
    bail!("{} holds no events: {}", some_of(files.iter().map(|file| file.display())), SUMMARY.how_to_capture)
}
