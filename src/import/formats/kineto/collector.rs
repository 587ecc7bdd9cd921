//! Sorts a file's events by process and device, and puts each device's record together.

use std::collections::BTreeMap;

use super::device::TraceDevice;
use super::event::{Category, RawEvent};
use super::gloo_calls;
use super::gpus::Gpus;
use super::host::{self, HostEvents};
use super::long_spans::LongSpans;
use super::number::integer;
use crate::import::profile::json::{Scan, ScanError, text};
use crate::import::profile::limits::{MAX_DEVICES, MAX_RANKS};
use crate::sets::distinct;
use crate::trace::Process;
use crate::units::Rank;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Operators {
    #[default]
    Skipped,
    Kept,
}

/// A `pid` as it is written. GPUs have one too.
type PidText = Vec<u8>;

#[derive(Default)]
pub struct Collector {
    operators: Operators,
    gpus: Gpus,
    processes: BTreeMap<PidText, HostEvents>,
    long_spans: LongSpans,
    names: BTreeMap<PidText, String>,
    cpu_rows: Vec<PidText>,
}

impl Collector {
    pub fn new(operators: Operators) -> Self {
        Self { operators, ..Self::default() }
    }

    #[inline]
    pub fn add(&mut self, event: &RawEvent) -> Scan<()> {
        match (event.category, event.phase, event.name) {
            (Category::Kernel, ..) => return self.gpus.add(event).ok_or(ScanError::Damaged),
            (Category::Runtime | Category::Operator | Category::Annotation, b"X", _) => return self.add_on_host(event),
            (Category::Python, b"X", _) => self.long_spans.add(event),
            (_, b"M", b"process_labels") if event.said == b"CPU" => self.cpu_rows.push(event.pid.to_vec()),
            (_, b"M", b"process_name") => self.names.extend(text(event.said).map(|name| (event.pid.to_vec(), name))),
            _ => {}
        }
        Ok(())
    }

    #[inline]
    fn add_on_host(&mut self, event: &RawEvent) -> Scan<()> {
        self.long_spans.add(event);
        let is_kept_operator = self.operators == Operators::Kept && event.category != Category::Runtime;
        if !is_kept_operator && !host::is_always_kept(event) {
            return Ok(());
        }
        let Some(span) = event.span() else {
            return if event.name.starts_with(gloo_calls::PREFIX) { Err(ScanError::Damaged) } else { Ok(()) };
        };
        match self.processes.get_mut(event.pid) {
            Some(process) => process.add(event, span),
            None => self.processes.entry(event.pid.to_vec()).or_default().add(event, span),
        }
        Ok(())
    }

    pub fn is_overfull(&self) -> bool {
        self.gpus.is_overfull() || self.processes.len().max(self.names.len()).max(self.cpu_rows.len()) > MAX_DEVICES
    }

    /// Whether Gloo is all the communication that it holds.
    pub fn is_of_gloo(&self) -> bool {
        !self.gpus.all.iter().any(|gpu| gpu.record.communicates())
            && self.processes.values().any(|process| !process.gloo.is_empty())
    }

    /// The devices that communicate, or all if none does, in order of number. Those of a merged file have the rank
    /// that their row is named for.
    pub fn finish(mut self) -> Vec<TraceDevice> {
        let is_of_gloo = self.is_of_gloo();
        let mut devices = std::mem::take(&mut self.gpus.all.raw);
        if devices.iter().any(|gpu| gpu.record.communicates()) {
            devices.retain(|gpu| gpu.record.communicates());
        }
        if is_of_gloo && devices.is_empty() {
            let with_gloo = self.processes.iter_mut().filter(|(_, process)| !process.gloo.is_empty());
            devices.extend(with_gloo.map(|(row, process)| TraceDevice { row: row.clone(), ..process.cpu() }));
        }
        // A process's Gloo operations go to its busiest device.
        devices.sort_by_key(|device| std::cmp::Reverse(device.record.events.len()));
        devices.iter_mut().for_each(|device| self.complete(device, is_of_gloo));
        devices.sort_by_key(|device| device.record.device);
        devices
    }

    fn complete(&mut self, device: &mut TraceDevice, is_of_gloo: bool) {
        device.record.rank = self.rank_of(&device.row);
        let Some(row) = self.process_of(device) else { return };
        let name = self.names.get(&row).cloned();
        device.record.process = integer(&row).map(|pid| Process { pid, name });
        let Some(process) = self.processes.get_mut(&row) else { return };
        let recorded = std::mem::take(&mut process.gloo);
        if is_of_gloo {
            recorded.add_operations(device);
        } else {
            recorded.add_waits(&mut device.record);
        }
        process.mark_steps(device);
        device.record.host_spans = self.long_spans.of(&row, &process.driving_threads, device.record.device.is_some());
        device.correlations = Vec::new();
    }

    fn rank_of(&self, row: &PidText) -> Option<Rank> {
        self.names.get(row).and_then(|name| rank_in(name)).or_else(|| rank_in(&text(row)?))
    }

    /// The process that is the device, is of its rank, or is the only one.
    fn process_of(&self, device: &TraceDevice) -> Option<PidText> {
        let mut rows = distinct(self.cpu_rows.iter().chain(self.processes.keys()));
        if device.record.device.is_none() && rows.contains(&&device.row) {
            return Some(device.row.clone());
        }
        rows.retain(|row| self.rank_of(row) == device.record.rank);
        if rows.len() > 1 {
            rows.retain(|row| self.processes.get(*row).is_some_and(HostEvents::has_steps));
        }
        (rows.len() == 1).then(|| rows[0].clone())
    }
}

/// The number in a name such as `rank 5`, `Rank_5 GPU` or `[rank5] python`.
fn rank_in(name: &str) -> Option<Rank> {
    let name = name.to_lowercase();
    let after = name.split_once("rank")?.1.trim_start_matches([' ', '_', '-', ':', '=']);
    let digits = after.split(|letter: char| !letter.is_ascii_digit()).next()?;
    digits.parse().ok().filter(|&rank| rank < MAX_RANKS).map(Rank)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_name_their_rank_in_many_ways() {
        let names = ["rank 5", "Rank_12 GPU", "[rank3] python", "rank0_7", "python3", "ranking"];
        assert_eq!(
            names.map(|name| rank_in(name).map(|rank| rank.0)),
            [Some(5), Some(12), Some(3), Some(0), None, None]
        );
    }
}
