//! The kernels of an export, by GPU.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use rustc_hash::FxHashMap;

use super::Member;
use super::database::Database;
use super::session::{Session, process_of};
use crate::import::limits::{MOST_DEVICES, check_counts};
use crate::import::profile::{Capture, Kernel};
use crate::numbering::Numbering;
use crate::trace::Event;
use crate::units::Span;

pub const TABLE: &str = "CUPTI_ACTIVITY_KIND_KERNEL";

#[derive(Default)]
struct Gpu {
    /// By name and stream.
    kernels: Numbering<(Option<i64>, u32)>,
    events: Vec<Event>,
}

impl Gpu {
    fn append(&mut self, later: Self) {
        let ops: Vec<u32> = later.kernels.keys.into_iter().map(|key| self.kernels.number(key)).collect();
        if self.events.is_empty() {
            self.events = later.events;
            return;
        }
        self.events.reserve_exact(later.events.len());
        self.events.extend(later.events.iter().map(|event| Event { op: ops[event.op as usize], ..*event }));
    }
}

#[derive(Default)]
struct Part {
    /// By process and device.
    gpus: FxHashMap<(Option<i64>, Option<i64>), Gpu>,
    damaged: u64,
}

/// The GPUs that ran NCCL kernels. Each event's `sequence` is its launch's correlation id, or 0.
pub fn read(database: &Database, session: &Session) -> Result<Vec<Member>> {
    let name = if database.has_column(TABLE, "shortName")? { "shortName" } else { "demangledName" };
    let columns = ["start", "end", "globalPid", "deviceId", "streamId", name, "correlationId"];
    let parts =
        database.fold(TABLE, columns, |part: &mut Part, [start, end, process, device, stream, name, launch]| {
            let Some((start, end)) = start.zip(end).filter(|(start, end)| start <= end) else {
                part.damaged += 1;
                return;
            };
            if part.gpus.len() <= MOST_DEVICES {
                let gpu = part.gpus.entry((process.map(process_of), device)).or_default();
                let op = gpu.kernels.number((name, stream.unwrap_or(0) as u32));
                let span = Span { start: session.time(start), end: session.time(end) };
                gpu.events.push(Event { span, op, sequence: launch.unwrap_or(0) as u32 });
            }
        })?;
    let damaged: u64 = parts.iter().map(|part| part.damaged).sum();
    ensure!(damaged == 0, "{damaged} of its kernels have no times, or end before they start; export it again");

    let mut gpus: BTreeMap<_, Gpu> = BTreeMap::new();
    for (key, gpu) in parts.into_iter().flat_map(|part| part.gpus) {
        gpus.entry(key).or_default().append(gpu);
    }
    check_counts(gpus.len(), gpus.values().map(|gpu| gpu.kernels.keys.len()).max().unwrap_or(0))?;
    let names = database.strings(gpus.values().flat_map(|gpu| &gpu.kernels.keys).filter_map(|&(name, _)| name))?;
    let kernel = |&(name, stream): &(Option<i64>, u32)| {
        Kernel::named(name.and_then(|id| names.get(&id)).map_or("", String::as_str), stream)
    };
    let member = |((process, device), gpu): ((Option<i64>, Option<i64>), Gpu)| {
        let capture = Capture {
            rank: None,
            process: process.map(|process| session.process(process)),
            device: device.and_then(|device| device.try_into().ok()),
            kernels: gpu.kernels.keys.iter().map(kernel).collect(),
            events: gpu.events,
            ..Capture::default()
        };
        Member { process, capture, ..Member::default() }
    };
    // Data loaders and launchers may touch a GPU too, and are no ranks.
    Ok(gpus.into_iter().map(member).filter(|member| member.capture.communicates()).collect())
}
