//! One rank of one file, while it is being read.

use std::collections::HashMap;
use std::ops::Range;

use super::ids::{GlobalTid, ProcessKey};
use crate::import::profile::{DeviceRecord, NamedSpan};
use crate::units::{Nanos, Span};

#[derive(Default, serde::Serialize, serde::Deserialize)]
pub struct NsysRank {
    pub process: Option<ProcessKey>,
    pub record: DeviceRecord,
    /// Which of its events are kernels. The others are of MPI calls.
    pub on_gpu: Range<usize>,
    /// By communicator, where recorded: its own rank in it, and how many ranks it has.
    pub places: HashMap<String, u32>,
    pub sizes: HashMap<String, u32>,
    pub splits: Vec<CommSplit>,
    /// Each family of ranges that may be its steps, by name.
    pub step_ranges: HashMap<String, Vec<StepRange>>,
    /// The thread that has each of those families.
    pub step_threads: HashMap<String, GlobalTid>,
    /// Those of its process that launch kernels or mark its steps. The others work in the background.
    pub driving_threads: Vec<GlobalTid>,
    /// Of all threads of its process.
    pub host_spans: Vec<(GlobalTid, NamedSpan)>,
    /// When each of its kernels was launched. Read only if it has `step_ranges`.
    pub launches: Vec<Nanos>,
    pub was_killed: bool,
}

impl NsysRank {
    pub fn into_record(self) -> DeviceRecord {
        let driving = self.host_spans.into_iter().filter(|(thread, _)| self.driving_threads.contains(thread));
        DeviceRecord { host_spans: driving.map(|(_, named)| named).collect(), ..self.record }
    }
}

/// Its part in one `ncclCommSplit`.
#[derive(serde::Serialize, serde::Deserialize)]
pub struct CommSplit {
    pub parent: String,
    /// `None` if it joined no communicator.
    pub child: Option<String>,
    pub key: Option<i32>,
}

#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
pub struct StepRange {
    pub span: Span,
    /// From its name or its payload.
    pub number: Option<u64>,
}
