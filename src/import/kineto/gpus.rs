//! Gathers the kernels of each GPU from a file's events.

use rustc_hash::FxHashMap;

use super::call;
use super::event::{Category, RawEvent};
use super::groups::ProcessGroup;
use super::json::{Scan, Stop, text};
use super::number::{integer, micros};
use crate::import::limits::MOST_DEVICES;
use crate::import::profile::{Capture, Kernel};
use crate::trace::{Event, Process};
use crate::units::{Nanos, Rank, Span};

/// For the names and metadata of one file's distinct kernels.
const MOST_KERNEL_BYTES: usize = 256 << 20;

#[derive(Default)]
pub struct Gpu {
    pub capture: Capture,
    pub calls: Vec<Call>,
}

/// A kernel's place in the job, which takes all files to make a communicator of.
pub struct Call {
    /// In `Capture::kernels`.
    pub kernel: usize,
    pub group: ProcessGroup,
    pub peer: Option<Rank>,
}

#[derive(Default)]
pub struct Collector {
    gpus: Vec<Gpu>,
    devices: FxHashMap<Option<u32>, usize>,
    /// From all that launches of a kernel have in common, to its GPU and its place there.
    kernels: FxHashMap<Vec<u8>, (usize, u32)>,
    key: Vec<u8>,
    kernel_bytes: usize,
    pid: Option<u32>,
    process_name: Option<String>,
}

impl Collector {
    #[inline]
    pub fn add(&mut self, event: &RawEvent) -> Scan<()> {
        match (event.category, event.phase, event.name) {
            (Category::Kernel, ..) => return self.add_launch(event).ok_or(Stop::Damaged),
            (_, b"M", b"process_labels") if event.said == b"CPU" => self.pid = self.pid.or(integer(event.pid)),
            (_, b"M", b"process_name") if self.process_name.is_none() => self.process_name = text(event.said),
            _ => {}
        }
        Ok(())
    }

    #[inline]
    fn add_launch(&mut self, event: &RawEvent) -> Option<()> {
        let (start, duration) = (micros(event.start)?, micros(event.duration)?);
        if event.phase != b"X" || duration < Nanos::ZERO || event.name.is_empty() {
            return None;
        }
        let device = if event.device.is_empty() { event.pid } else { event.device };
        let stream = if event.stream.is_empty() { event.tid } else { event.stream };
        let sequence = if event.sequence.is_empty() { None } else { integer::<u32>(event.sequence) };
        self.key.clear();
        self.key.push(u8::from(sequence.is_some()));
        let mut append = |field: &[u8]| {
            self.key.extend_from_slice(field);
            self.key.push(0);
        };
        [event.name, device, stream].into_iter().for_each(&mut append);
        if event.call.is_recorded() {
            event.call.fields().into_iter().for_each(append);
        }
        let (gpu, op) = match self.kernels.get(&self.key) {
            Some(&known) => known,
            None => self.add_kernel(event, device, stream, sequence.is_some()),
        };
        let span = Span { start, end: start + duration };
        self.gpus[gpu].capture.events.push(Event { span, op, sequence: sequence.unwrap_or(0) });
        Some(())
    }

    #[cold]
    fn add_kernel(&mut self, event: &RawEvent, device: &[u8], stream: &[u8], numbered: bool) -> (usize, u32) {
        // Old traces write "stream 7".
        let last_word = |field: &[u8]| integer::<i64>(field.rsplit(|&byte| byte == b' ').next()?);
        let device = last_word(device).and_then(|device| device.try_into().ok());
        let index = *self.devices.entry(device).or_insert_with(|| {
            self.gpus.push(Gpu { capture: Capture { device, ..Capture::default() }, calls: Vec::new() });
            self.gpus.len() - 1
        });
        let Gpu { capture, calls } = &mut self.gpus[index];
        let mut kernel = Kernel::named(&text(event.name).unwrap_or_default(), last_word(stream).unwrap_or(0) as u32);
        if event.call.is_recorded() {
            call::apply(&event.call, &mut kernel);
        }
        if let Some(group) = ProcessGroup::of_call(&event.call).filter(|_| kernel.kind.is_communication()) {
            // Sends and receives are counted on each rank alone, over all its peers.
            kernel.numbered = numbered && !kernel.kind.is_point_to_point();
            calls.push(Call { kernel: capture.kernels.len(), group, peer: integer(event.call.peer).map(Rank) });
        }
        let place = (index, capture.kernels.len() as u32);
        capture.kernels.push(kernel);
        self.kernel_bytes += self.key.len() + size_of::<Kernel>();
        self.kernels.insert(self.key.clone(), place);
        place
    }

    pub fn is_overfull(&self) -> bool {
        self.kernel_bytes > MOST_KERNEL_BYTES || self.gpus.len() > MOST_DEVICES
    }

    /// The GPUs that communicate, in order of device. `rank` is their process's.
    pub fn finish(mut self, rank: Option<Rank>) -> Vec<Gpu> {
        let process = self.pid.map(|pid| Process { pid, name: self.process_name });
        self.gpus.retain(|gpu| gpu.capture.communicates());
        self.gpus.sort_by_key(|gpu| gpu.capture.device);
        for Gpu { capture, .. } in &mut self.gpus {
            (capture.rank, capture.process) = (rank, process.clone());
        }
        self.gpus
    }
}
