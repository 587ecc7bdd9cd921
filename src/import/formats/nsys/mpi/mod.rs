//! MPI calls. Each is communication or waiting, and each thread is a stream.

mod call;
mod calls;
mod communicators;
mod threads;
mod unpaired;
mod walk;

use anyhow::Result;

use self::call::{MpiCall, MpiRole};
use self::calls::MpiCalls;
use self::communicators::{MpiCommunicator, MpiCommunicators, id_of};
pub use self::unpaired::make_waits_of_unpaired;
use self::walk::CallWalk;
use super::database::Database;
use super::member::NsysRank;
use super::session::Session;
use crate::ids::StreamId;
use crate::import::profile::{DeviceRecord, Kernel, MPI_MESSAGE, RecordBuilder, pair};
use crate::trace::Communicator;
use crate::units::{Nanos, OpKind, Span};

/// For a job without communication kernels: its processes that communicate, and how many ranks it had.
pub fn read(database: &Database, session: &Session) -> Result<(Vec<NsysRank>, Option<u32>)> {
    let calls = MpiCalls::of_all_threads(database, session)?;
    let communicators = MpiCommunicators::read(database, session)?;
    let member = |&process| NsysRank { process: Some(process), ..NsysRank::default() };
    let mut members: Vec<NsysRank> = calls.processes.keys().map(member).collect();
    session.number(&mut members);
    for (member, (&process, own)) in members.iter_mut().zip(&calls.processes) {
        let rank = member.record.rank;
        member.was_killed = was_killed(own, session);
        let mut walk = CallWalk::default();
        for rows in distinct(own, session) {
            let name = calls.name(&rows[0]);
            let known = |call: &MpiCall| communicators.at(rank?, call.handle?, call.start);
            walk.add(name, rows, |call| kernel(call, name, known(call)));
        }
        member.record =
            DeviceRecord { rank, process: Some(session.process(process)), ..walk.finish(has(own, MpiRole::Init)) };
        member.on_gpu = member.record.events.len()..member.record.events.len();
    }
    members.retain(|member| member.record.communicates());
    Ok((members, communicators.largest()))
}

/// For a job that communicates in kernels: adds the times in which each GPU's host was in MPI.
pub fn add_waits(database: &Database, session: &Session, gpus: &mut [NsysRank]) -> Result<()> {
    // Another thread may sit in MPI for the whole job, and holds nothing up.
    let calls = MpiCalls::of_main_threads(database, session)?;
    for gpu in gpus {
        let Some(own) = gpu.process.and_then(|process| calls.processes.get(&process)) else { continue };
        let Some(extent) = gpu.record.extent() else { continue };
        // A thread's id may be that of one of the GPU's streams.
        let stream = gpu.record.kernels.iter().map(|kernel| kernel.stream.0.wrapping_add(1)).max().unwrap_or(0);
        let mut waits = RecordBuilder::default();
        for call in distinct(own, session).map(|rows| &rows[0]) {
            // Starting up and shutting down are no part of the GPU's record, but a call that never returned is.
            let end = if call.has_returned { call.end.min(extent.end) } else { call.end.max(extent.end) };
            let span = Span { start: call.start.max(extent.start), end };
            if span.length() > Nanos::ZERO {
                waits.push(span, Kernel::of_kind(OpKind::Wait, calls.name(call), StreamId(stream)));
            }
        }
        gpu.record.append(waits.finish());
        gpu.was_killed = was_killed(own, session);
    }
    Ok(())
}

/// The rows of each call of one process. nsys loses the last events of one that is killed, so the call in which its
/// record breaks off may well have returned, and is left out.
fn distinct<'a>(calls: &'a [MpiCall], session: &Session) -> impl Iterator<Item = &'a [MpiCall]> + use<'a> {
    let was_killed = was_killed(calls, session);
    calls.chunk_by(MpiCall::is_same_call).filter(move |rows| !(was_killed && rows[0].was_closed_by_nsys))
}

fn has(calls: &[MpiCall], role: MpiRole) -> bool {
    calls.iter().any(|call| call.role == role)
}

fn was_killed(calls: &[MpiCall], session: &Session) -> bool {
    has(calls, MpiRole::Init) && !has(calls, MpiRole::Finalize) && !session.has_time_limit
}

/// `None` for what involves no other rank, or cannot be told from other operations.
fn kernel(call: &MpiCall, name: &str, known: Option<&MpiCommunicator>) -> Option<Kernel> {
    let (MpiRole::Collective(kind) | MpiRole::Message(kind)) = call.role else { return None };
    let (size, place) = known.map_or((None, None), |known| (known.size, known.place));
    let id = id_of(call.uid).or_else(|| known?.id.clone()).map(|id| format!("mpi {id}"));
    let mut kernel =
        Kernel::of_kind(kind, if kind.is_point_to_point() { MPI_MESSAGE } else { name }, call.thread.as_stream());
    let [sent, received] = [call.sent, call.received].map(|bytes| u64::try_from(bytes?).ok());
    if kind.is_point_to_point() {
        kernel.peer = call.peer?.try_into().ok();
        kernel.communicator = id.zip(place.zip(kernel.peer)).map(|(id, (own, peer))| pair(&id, own, peer));
        // A receive that has not ended knows only its buffer's size.
        kernel.bytes = sent.filter(|_| kind == OpKind::Send || call.request.is_none());
    } else {
        kernel.communicator = id.map(|id| Communicator { id, size, ..Communicator::default() });
        let name = name.to_lowercase();
        // Only the times at which its members end tell which collective this is, and its end is not recorded.
        if name.starts_with("mpi_i") && call.request.is_none() && kernel.communicator.is_none() {
            return None;
        }
        // Only what is the same on all members.
        kernel.bytes = match kind {
            OpKind::AllReduce => sent.zip(size).map(|(to_all, size)| to_all / u64::from(size)),
            OpKind::AllGather | OpKind::AllToAll if !name.contains(['v', 'w']) => sent,
            OpKind::ReduceScatter if name.contains("block") => sent,
            OpKind::Broadcast if name.contains("bcast") => received,
            OpKind::Reduce if name.contains("reduce") => sent,
            _ => None,
        };
    }
    let is_alone = size == Some(1) || kernel.communicator.as_ref().is_some_and(|own| own.size == Some(1));
    (!is_alone).then_some(kernel)
}
