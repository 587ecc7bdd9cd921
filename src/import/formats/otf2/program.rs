//! An MPI program's archive. Each call is communication or waiting, and each thread is a stream.

use anyhow::Result;
use rayon::prelude::*;
use rustc_hash::FxHashSet;

use super::archive::{self, OpenArchive};
use super::location::{LocationEvents, RecordedTraffic};
use super::operations::{self, NumberedOperation};
use crate::ids::StreamId;
use crate::import::profile::{self, DeviceRecord, Kernel, MPI_MESSAGE, OUTSIDE_MPI, Profile, RecordBuilder, pair};
use crate::text::counted;
use crate::trace::{Capabilities, Communicator, ComputeRecord, RecordedEvent, Recording, WarningKind};
use crate::units::{Nanos, OpKind, Rank, Span};

pub fn recording(archive: &OpenArchive<'_>) -> Result<Recording> {
    let (OpenArchive { path, anchor, all }, locations) = (archive, archive.locations(false)?);
    let (operations, ranks) =
        (operations::number(all, &locations), Vec::from_iter((0..all.world.len() as u32).map(Rank)));
    let is_one_clock = locations.iter().flatten().any(|one| one.has_clock_offsets);
    let profiles = Vec::from_iter(archive.processes()).into_par_iter().enumerate().map(|(place, process)| Profile {
        // Ranks of one file are taken to have one clock.
        file: if is_one_clock { path.to_path_buf() } else { anchor.file_of(all.world[place], "evt") },
        host: all.host(process).map(str::to_owned),
        origin: Some(Nanos::ZERO),
        world_size: Some(ranks.len() as u32),
        records: vec![record(archive, ranks[place], &locations[place], &operations[place])],
        ..Profile::default()
    });
    let capabilities = Capabilities { compute: ComputeRecord::Absent, ..Capabilities::default() };
    let mut recording = profile::assemble(archive::NOUN.to_owned(), capabilities, profiles.collect())?;
    recording.job.has_steady_clocks = true;
    recording.caveats.extend(archive::cut_short(&ranks, &locations));
    let unpaired = operations.iter().flatten().filter(|one| one.number.is_none()).count();
    recording.caveats.warnings.extend((unpaired > 0).then(|| {
        WarningKind::MpiCalls.saying(format!(
            "the other side of {} is not recorded, as with EZTrace's MPI_Irecv, so those count as waiting in MPI",
            counted(unpaired, "message")
        ))
    }));
    Ok(recording)
}

fn record(
    archive: &OpenArchive<'_>,
    rank: Rank,
    locations: &[LocationEvents],
    operations: &[NumberedOperation<'_>],
) -> DeviceRecord {
    let (mut record, mut used) = (RecordBuilder::default(), FxHashSet::default());
    let mut under_way = vec![Vec::new(); locations.len()];
    for one in operations.iter().filter(|one| one.peer != Some(rank.0.into())) {
        let Some(number) = one.number else { continue };
        let (name, _) = archive.all.region(locations[one.location].calls[one.recorded.calls[0]].region);
        let op = record.kernels.number(kernel(archive, rank, name, one));
        record.events.push(RecordedEvent { span: one.span, op, number });
        used.extend(one.recorded.calls.map(|call| (one.location, call)));
        under_way[one.location].push(one.recorded.calls);
    }
    for ((location, own), under_way) in locations.iter().enumerate().zip(under_way) {
        let (stream, mut begun, mut reach) = (StreamId(location as u32), under_way.into_iter().peekable(), 0);
        for (at, call) in own.calls.iter().enumerate() {
            // Between a request and its wait the rank works, though its operation is under way.
            if at > 0 && reach >= at && own.calls[at - 1].span.end < call.span.start {
                record.push(
                    Span { start: own.calls[at - 1].span.end, end: call.span.start },
                    Kernel::of_kind(OpKind::Compute, OUTSIDE_MPI, stream),
                );
            }
            reach = std::iter::from_fn(|| begun.next_if(|calls| calls[0] <= at))
                .fold(reach, |reach, calls| reach.max(calls[1]));
            if !used.contains(&(location, at)) {
                record.push(call.span, Kernel::of_kind(OpKind::Wait, archive.all.region(call.region).0, stream));
            }
        }
    }
    record.events.sort_by_key(|event| event.span.start);
    DeviceRecord { rank: Some(rank), ..record.finish() }
}

fn kernel(archive: &OpenArchive<'_>, rank: Rank, name: &str, one: &NumberedOperation<'_>) -> Kernel {
    let (id, peer) = (one.recorded.communicator.to_string(), one.peer.map(|peer| peer as u32));
    let (kind, name, bytes, communicator) = match one.recorded.traffic {
        RecordedTraffic::Message { sends, bytes, .. } => (
            if sends { OpKind::Send } else { OpKind::Recv },
            MPI_MESSAGE,
            Some(bytes),
            pair(&id, rank.0, peer.unwrap_or_default()),
        ),
        RecordedTraffic::Collective { op, bytes } => {
            let size =
                archive.all.communicator(one.recorded.communicator).map_or(1, |(_, members)| members.len() as u32);
            // Score-P counts an all-reduce's array once for each member.
            let (kind, bytes) =
                collective(op, bytes, if archive.anchor.creator.starts_with("Score-P") { size } else { 1 });
            (kind, name, bytes, Communicator { id, size: Some(size), ..Communicator::default() })
        }
    };
    let (communicator, stream) = (Some(communicator), StreamId(one.location as u32));
    Kernel { communicator, bytes, peer, numbered: true, ..Kernel::of_kind(kind, name, stream) }
}

/// Of an `OTF2_CollectiveOp`, with the whole array on one rank where that is the same on all members. Gathers, scatters
/// and scans count as reductions and broadcasts: some members only send.
fn collective(op: u8, [sent, received]: [u64; 2], copies: u32) -> (OpKind, Option<u64>) {
    match op {
        1 => (OpKind::Broadcast, Some(received)),
        4 | 5 => (OpKind::Broadcast, None),
        2 | 3 | 14 | 15 => (OpKind::Reduce, None),
        6 => (OpKind::AllGather, Some(received)),
        7 => (OpKind::AllGather, None),
        8 => (OpKind::AllToAll, Some(sent)),
        9 | 10 => (OpKind::AllToAll, None),
        11 => (OpKind::AllReduce, Some(sent / u64::from(copies))),
        12 => (OpKind::Reduce, Some(sent)),
        13 | 16 => (OpKind::ReduceScatter, None),
        _ => (OpKind::Unknown, None),
    }
}
