//! OTF2 archives of MPI programs, as Score-P, EZTrace and our own export write them.

mod definitions;
mod location;
mod operations;
mod records;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use self::definitions::{Anchor, GlobalDefinitions};
use self::location::{LocationEvents, RecordedTraffic};
use self::operations::NumberedOperation;
use crate::ids::StreamId;
use crate::import::format::{Importer, InputFormat};
use crate::import::profile::limits::MAX_RANKS;
use crate::import::profile::{self, DeviceRecord, Kernel, MPI_MESSAGE, OUTSIDE_MPI, Profile, RecordBuilder, pair};
use crate::sets::distinct;
use crate::text::counted;
use crate::trace::{Capabilities, Communicator, ComputeRecord, Omission, RecordedEvent, Recording, WarningKind};
use crate::units::{Nanos, OpKind, Rank, Span};

pub static ARCHIVE: InputFormat = InputFormat {
    noun: "an OTF2 archive",
    listed_as: "an OTF2 archive",
    recognise: |_, head| head.strip_prefix(&records::CHUNK_START).is_some_and(|rest| rest.starts_with(b"OTF2\0")),
    importer: Importer::Unmatched(load),
    reads_compressed: false,
    how_to_capture: "it has no MPI message or collective. Record a program of 2 ranks or more with MPI's calls on",
};

/// Whether `path` is the definitions or the folder of the archive whose anchor file is `anchor`.
pub fn is_part_of(path: &Path, anchor: &Path) -> bool {
    ["", "def", "marker"].iter().any(|extension| path == anchor.with_extension(extension))
}

struct OpenArchive<'a> {
    path: &'a Path,
    anchor: Anchor,
    all: GlobalDefinitions,
    /// Our export has a rank's kernels and its own number, and sizes as we count them.
    is_ours: bool,
    /// For each place in MPI's world.
    ranks: Vec<Rank>,
}

fn load(files: &[PathBuf]) -> Result<Recording> {
    let [path] = files else {
        bail!("{} and {} are two OTF2 archives; give one", files[0].display(), files[1].display())
    };
    OpenArchive::open(path)
        .and_then(|archive| archive.recording())
        .with_context(|| format!("cannot use {}", path.display()))
}

impl<'a> OpenArchive<'a> {
    fn open(path: &'a Path) -> Result<Self> {
        let anchor = Anchor::read(path)?;
        let (all, is_ours) = (GlobalDefinitions::read(path, &anchor)?, anchor.creator.starts_with("skewbench "));
        let processes = Vec::from_iter(all.world.iter().filter_map(|first| all.locations.get(first)));
        ensure!(!processes.is_empty(), "it defines no MPI ranks; record an MPI program");
        ensure!(
            distinct(processes.iter()).len() == all.world.len(),
            "its MPI ranks are not each a process; copy it again"
        );
        let own_number = |process: u64| {
            all.process(process).0.split(' ').nth(1)?.parse().ok().filter(|&rank| is_ours && rank < MAX_RANKS)
        };
        let ranks = (0..).zip(processes).map(|(place, &process)| Rank(own_number(process).unwrap_or(place))).collect();
        Ok(Self { path, anchor, all, is_ours, ranks })
    }

    fn recording(&self) -> Result<Recording> {
        let Self { all, anchor, is_ours, .. } = self;
        let mut of_processes = FxHashMap::<u64, Vec<u64>>::default();
        all.locations.iter().for_each(|(&location, &process)| of_processes.entry(process).or_default().push(location));
        let read = |first: &u64| -> Result<Vec<_>> {
            of_processes[&all.locations[first]]
                .iter()
                .map(|&one| LocationEvents::read(anchor, all, one, *is_ours))
                .collect()
        };
        let locations: Vec<Vec<LocationEvents>> = all.world.par_iter().map(read).collect::<Result<_>>()?;
        let operations = operations::number(all, &locations);
        let is_one_clock = *is_ours || locations.iter().flatten().any(|one| one.has_clock_offsets);
        let profiles = all.world.par_iter().enumerate().map(|(place, &first)| Profile {
            // Ranks of one file are taken to have one clock.
            file: if is_one_clock { self.path.to_owned() } else { anchor.file_of(first, "evt") },
            host: all
                .process(all.locations[&first])
                .1
                .filter(|host| !host.starts_with("unnamed host "))
                .map(str::to_owned),
            origin: Some(Nanos::ZERO),
            world_size: (!is_ours).then_some(all.world.len() as u32),
            records: vec![self.record(place, &locations[place], &operations[place])],
            ..Profile::default()
        });
        let has_work = locations.iter().flatten().flat_map(|one| &one.calls).any(|call| !call.is_mpi);
        let compute = if has_work { ComputeRecord::Measured } else { ComputeRecord::Absent };
        let mut recording =
            profile::assemble("", Capabilities { compute, ..Capabilities::default() }, profiles.collect())?;
        recording.job.source = "an OTF2 archive".to_owned();

        let cut = self.ranks.iter().zip(&locations).filter(|(_, own)| own.iter().any(|one| !one.is_whole));
        let (ranks, why) = (
            Vec::from_iter(cut.map(|(&rank, _)| rank)),
            "its events' file is missing, cut short or damaged".to_owned(),
        );
        recording.caveats.extend((!ranks.is_empty()).then_some(Omission::EndsEarly { ranks, why }));
        let unpaired = operations.iter().flatten().filter(|one| one.number.is_none()).count();
        recording.caveats.warnings.extend((unpaired > 0).then(|| {
            WarningKind::UnmatchedEvents.saying(format!(
                "the other side of {} is not recorded, as with EZTrace's MPI_Irecv, so those count as waiting in MPI",
                counted(unpaired, "message")
            ))
        }));
        Ok(recording)
    }

    /// `place` is the rank's in MPI's world.
    fn record(&self, place: usize, locations: &[LocationEvents], operations: &[NumberedOperation<'_>]) -> DeviceRecord {
        let (mut record, mut used) = (RecordBuilder::default(), FxHashSet::default());
        let mut open_until = vec![Vec::new(); locations.len()];
        for one in operations.iter().filter(|one| one.peer != Some(place as u64)) {
            let Some(number) = one.number else { continue };
            let (name, _) = self.all.region(locations[one.location].calls[one.recorded.calls[0]].region);
            let op = record.kernels.number(self.kernel(place as u32, name, one));
            record.events.push(RecordedEvent { span: one.span, op, number });
            used.extend(one.recorded.calls.map(|call| (one.location, call)));
            open_until[one.location].push(one.recorded.calls);
        }
        for ((location, own), open) in locations.iter().enumerate().zip(open_until) {
            let (stream, mut open, mut reach) = (StreamId(location as u32), open.into_iter().peekable(), 0);
            for (at, call) in own.calls.iter().enumerate() {
                // Between a request and its wait the rank works, though its operation is under way.
                if at > 0 && reach >= at && own.calls[at - 1].span.end < call.span.start {
                    record.push(
                        Span { start: own.calls[at - 1].span.end, end: call.span.start },
                        Kernel::named(OUTSIDE_MPI, stream),
                    );
                }
                reach = std::iter::from_fn(|| open.next_if(|calls| calls[0] <= at))
                    .fold(reach, |reach, calls| reach.max(calls[1]));
                if !used.contains(&(location, at)) {
                    let kind = if call.is_mpi { OpKind::Wait } else { OpKind::Compute };
                    record.push(call.span, Kernel::of_kind(kind, self.all.region(call.region).0, stream));
                }
            }
        }
        record.events.sort_by_key(|event| event.span.start);
        DeviceRecord { rank: Some(self.ranks[place]), ..record.finish() }
    }

    fn kernel(&self, place: u32, name: &str, one: &NumberedOperation<'_>) -> Kernel {
        let (id, stream) = (one.recorded.communicator.to_string(), StreamId(one.location as u32));
        let (title, members) = self.all.communicator(one.recorded.communicator).unwrap_or_default();
        let label = title.split_once(": rank").filter(|_| self.is_ours).map(|(label, _)| label.to_owned());
        let (kind, name, bytes, communicator) = match one.recorded.traffic {
            RecordedTraffic::Message { sends, bytes, .. } => {
                let (kind, both) = (
                    if sends { OpKind::Send } else { OpKind::Recv },
                    pair(&id, place, one.peer.unwrap_or_default() as u32),
                );
                (kind, if self.is_ours { name } else { MPI_MESSAGE }, Some(bytes), both)
            }
            RecordedTraffic::Collective { op, bytes } => {
                let (kind, bytes) = self.collective(op, bytes, members.len() as u64);
                (kind, name, bytes, Communicator { id, size: Some(members.len() as u32), ..Communicator::default() })
            }
        };
        let (communicator, bytes) =
            (Some(Communicator { label, ..communicator }), bytes.filter(|&bytes| bytes > 0 || !self.is_ours));
        Kernel {
            communicator,
            bytes,
            peer: one.peer.map(|peer| peer as u32),
            numbered: true,
            ..Kernel::of_kind(kind, name, stream)
        }
    }

    /// With the whole array on one rank, where that is the same on all members. Gathers, scatters and scans count as
    /// reductions and broadcasts: some members only send.
    fn collective(&self, op: u8, [sent, received]: [u64; 2], members: u64) -> (OpKind, Option<u64>) {
        // Score-P counts an all-reduce's array once for each member.
        let copies = if self.anchor.creator.starts_with("Score-P") { members } else { 1 };
        let (kind, bytes) = match op {
            1 => (OpKind::Broadcast, Some(received)),
            4 | 5 => (OpKind::Broadcast, None),
            2 | 3 | 14 | 15 => (OpKind::Reduce, None),
            6 => (OpKind::AllGather, Some(received)),
            7 => (OpKind::AllGather, None),
            8 => (OpKind::AllToAll, Some(sent)),
            9 if self.is_ours => (OpKind::SendRecv, None),
            9 | 10 => (OpKind::AllToAll, None),
            11 => (OpKind::AllReduce, Some(sent / copies)),
            12 => (OpKind::Reduce, Some(sent)),
            13 | 16 => (OpKind::ReduceScatter, None),
            _ => (OpKind::Unknown, None),
        };
        (kind, if self.is_ours { Some(sent) } else { bytes })
    }
}
