//! The traces of the proxies and of `record`. They record groups and clocks, so nothing is left to infer.

mod events;
mod products;
mod recorded;
mod run;
mod timeline;
mod track;

use anyhow::bail;

pub use self::recorded::calls_by_kind;
pub use self::run::{file_of, incomplete, missing, open_run, run_info};
use crate::import::format::{Importer, InputFormat};
use crate::text::path_list;

pub static TRACE: InputFormat = InputFormat {
    noun: "a skewbench trace",
    listed_as: "a skewbench trace",
    recognise: |_, head| head.starts_with(crate::trace::native::MAGIC),
    importer: Importer::Matched(timeline::load),
    reads_compressed: false,
    how_to_capture: "the run had one rank, or ended before its first iteration. Run it on 2 ranks or more",
};

/// It holds no events, and counts only where it is named or lies with its run's traces, so it is in no table.
pub static SUMMARY: InputFormat = InputFormat {
    noun: "a run's summary",
    recognise: |_, _| false,
    importer: Importer::Matched(|files| bail!("{} holds no events: {}", path_list(files), SUMMARY.how_to_capture)),
    how_to_capture: "give the run's traces. A run with --no-trace writes none",
    ..TRACE
};
