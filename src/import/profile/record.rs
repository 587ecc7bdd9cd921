//! What an importer fills in.

use std::borrow::Cow;
use std::hash::Hash;
use std::path::PathBuf;

use super::host_spans::NamedSpan;
use crate::ids::{OpId, StreamId, TiVec};
use crate::import::kernels::{built_in_kind, name};
use crate::numbering::Numbering;
use crate::trace::{Caveats, Communicator, Process, RecordedEvent, StepMark};
use crate::units::{Nanos, OpKind, Rank, Span};

/// Both sides of a message need one name, whichever calls they used.
pub const MPI_MESSAGE: &str = "MPI send and receive";
/// A rank's work between a request and its wait.
pub const OUTSIDE_MPI: &str = "outside MPI";

/// The contents of one file.
#[derive(Default, serde::Serialize, serde::Deserialize)]
pub struct Profile {
    pub file: PathBuf,
    pub host: Option<String>,
    /// The time that the profiler shows as zero, on the clock of the events.
    pub origin: Option<Nanos>,
    /// Whether times count from the epoch, and so compare with those of the host's other files.
    pub wall_clock: bool,
    pub world_size: Option<u32>,
    pub records: Vec<DeviceRecord>,
    pub caveats: Caveats,
}

/// What one GPU ran, or one process that has none. Copies are left out: they run beside kernels, so a long one would
/// make a rank that waits for a collective look busy.
#[derive(Default, serde::Serialize, serde::Deserialize)]
pub struct DeviceRecord {
    pub rank: Option<Rank>,
    pub process: Option<Process>,
    pub device: Option<u32>,
    pub kernels: TiVec<OpId, Kernel>,
    /// In any order.
    pub events: Vec<RecordedEvent>,
    pub steps: Vec<StepMark>,
    /// As `RecordedTrack::gaps`.
    pub gaps: Vec<Span>,
    /// In any order.
    pub host_spans: Vec<NamedSpan>,
}

/// What many launches have in common.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct Kernel {
    /// Without arguments.
    pub name: String,
    /// From the metadata where there is any, and otherwise from the name.
    #[serde(with = "kind_or_wait")]
    pub kind: OpKind,
    pub stream: StreamId,
    pub communicator: Option<Communicator>,
    /// Within the communicator, of a send or receive that has just one.
    pub peer: Option<u32>,
    /// Whether `RecordedEvent::number` is a number that all members recorded alike.
    pub numbered: bool,
    /// The whole array on one rank, as nccl-tests counts it.
    pub bytes: Option<u64>,
    /// As `Op::work_size`.
    pub work_size: Option<u64>,
    /// What its group is for, where no communicator says.
    pub label: Option<String>,
    /// As in `OpMetadata`.
    pub runs_as_all_reduce: bool,
}

/// `OpKind` refuses to be read as `Wait`, which no trace may hold.
mod kind_or_wait {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use crate::units::OpKind;

    pub fn serialize<S: Serializer>(kind: &OpKind, out: S) -> Result<S::Ok, S::Error> {
        Some(kind).filter(|&&kind| kind != OpKind::Wait).serialize(out)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<OpKind, D::Error> {
        Ok(Option::deserialize(input)?.unwrap_or(OpKind::Wait))
    }
}

impl Kernel {
    /// One of which only the name is known.
    pub fn named(name: &str, stream: StreamId) -> Self {
        Self::of_kind(built_in_kind(name).unwrap_or_default(), name, stream)
    }

    pub fn of_kind(kind: OpKind, name: &str, stream: StreamId) -> Self {
        Self { name: name::short(name).to_owned(), kind, stream, ..Self::default() }
    }

    /// Its name, with the operation added where the name does not tell it truly.
    pub fn title(&self) -> Cow<'_, str> {
        let named =
            if self.kind == OpKind::Compute { self.kind } else { built_in_kind(&self.name).unwrap_or_default() };
        let is_told = named == self.kind
            || named == OpKind::Compute
            || (named == OpKind::SendRecv && self.kind.is_point_to_point());
        let kind = if self.kind.is_point_to_point() { OpKind::SendRecv } else { self.kind };
        if is_told { Cow::Borrowed(&self.name) } else { Cow::Owned(format!("{} ({})", self.name, kind.name())) }
    }
}

impl DeviceRecord {
    pub fn communicates(&self) -> bool {
        self.kernels.iter().any(|kernel| kernel.kind.is_communication())
    }

    /// From its first start to its last end.
    pub fn extent(&self) -> Option<Span> {
        self.events.iter().map(|event| event.span).reduce(Span::union)
    }

    pub fn pid(&self) -> Option<u32> {
        self.process.as_ref().map(|process| process.pid)
    }

    /// Adds more of the same rank's events.
    pub fn append(&mut self, more: Self) {
        let ops: TiVec<OpId, OpId> = more.kernels.into_iter().map(|one| self.kernels.push_and_get_key(one)).collect();
        self.events.extend(more.events.iter().map(|event| RecordedEvent { op: ops[event.op], ..*event }));
        self.gaps.extend(more.gaps);
    }

    /// Parts each kernel by the `details` of its launches, one for each event. `refine` adds them to the kernel.
    pub fn refine_kernels<D: Hash + Eq + Clone>(&mut self, details: Vec<D>, refine: impl Fn(Kernel, D) -> Kernel) {
        let mut variants = Numbering::default();
        for (event, detail) in self.events.iter_mut().zip(details) {
            event.op = variants.number((event.op, detail));
        }
        self.kernels = variants.keys.into_iter().map(|(op, detail)| refine(self.kernels[op].clone(), detail)).collect();
    }
}

/// Gathers launches, and keeps each distinct kernel once.
#[derive(Default)]
pub struct RecordBuilder {
    pub kernels: Numbering<OpId, Kernel>,
    pub events: Vec<RecordedEvent>,
}

impl RecordBuilder {
    pub fn push(&mut self, span: Span, kernel: Kernel) {
        self.events.push(RecordedEvent { span, op: self.kernels.number(kernel), number: 0 });
    }

    pub fn finish(self) -> DeviceRecord {
        DeviceRecord { kernels: self.kernels.keys, events: self.events, ..DeviceRecord::default() }
    }
}

impl FromIterator<(Span, Kernel)> for DeviceRecord {
    fn from_iter<I: IntoIterator<Item = (Span, Kernel)>>(launches: I) -> Self {
        let mut builder = RecordBuilder::default();
        launches.into_iter().for_each(|(span, kernel)| builder.push(span, kernel));
        builder.finish()
    }
}

/// A communicator for two members of another.
pub fn pair(id: &str, a: u32, b: u32) -> Communicator {
    let size = Some(if a == b { 1 } else { 2 });
    Communicator { id: format!("{id}:{}-{}", a.min(b), a.max(b)), size, ..Communicator::default() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_reaches_another_process_as_a_wait() {
        for kind in [OpKind::Compute, OpKind::Unknown, OpKind::Wait] {
            let kernel = Kernel::of_kind(kind, "MPI_Wait", StreamId(3));
            assert_eq!(postcard::from_bytes(&postcard::to_stdvec(&kernel).unwrap()), Ok(kernel));
        }
    }
}
