//! A job without NCCL kernels, from its MPI calls. Each process is a rank, and each thread a stream.

mod calls;
mod communicators;
mod threads;

use std::collections::VecDeque;

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};

use self::calls::{Call, Role};
use self::communicators::{Communicators, Known, id_of};
use super::Member;
use super::database::Database;
use super::session::Session;
use crate::import::profile::{Capture, Kernel, pair};
use crate::numbering::Numbering;
use crate::trace::{Communicator, Event};
use crate::units::{OpKind, Span};

/// Both sides of a message need one name, whichever calls they used.
const MESSAGE: &str = "MPI send and receive";

/// The ranks, and how many the job had.
pub fn read(database: &Database, session: &Session) -> Result<(Vec<Member>, Option<u32>)> {
    let (processes, names) = calls::read(database)?;
    let communicators = Communicators::read(database)?;
    let member = |&process: &i64| Member { process: Some(process), ..Member::default() };
    let mut members: Vec<Member> = processes.keys().map(member).collect();
    session.number(&mut members);
    for (Member { capture, .. }, (process, calls)) in members.iter_mut().zip(processes) {
        let known = |call: &Call| communicators.at(capture.rank?, call.handle?, call.start);
        let mut walk = Walk::default();
        for call in &calls {
            let name = names.get(&call.name).map_or("", String::as_str);
            let kernel = match call.role {
                Role::Collective(kind) | Role::Message(kind) => kernel(call, name, kind, known(call)),
                _ => None,
            };
            walk.add(call, kernel, name.ends_with("_init"));
        }
        let is_whole = calls.iter().any(|call| call.role == Role::Init);
        *capture = Capture { process: Some(session.process(process)), ..walk.finish(session, is_whole) };
    }
    members.retain(|member| member.capture.communicates());
    Ok((members, communicators.largest()))
}

/// `None` for what involves no other rank.
fn kernel(call: &Call, name: &str, kind: OpKind, known: Option<&Known>) -> Option<Kernel> {
    let (size, place) = known.map_or((None, None), |known| (known.size, known.place));
    let id = id_of(call.uid).or_else(|| known?.id.clone()).map(|id| format!("mpi {id}"));
    let stream = (call.thread & 0xff_ffff) as u32;
    let mut kernel = Kernel { kind, ..Kernel::named(if kind.is_point_to_point() { MESSAGE } else { name }, stream) };
    let [sent, received] = [call.sent, call.received].map(|bytes| u64::try_from(bytes?).ok());
    if kind.is_point_to_point() {
        kernel.peer = call.peer?.try_into().ok();
        kernel.communicator = id.zip(place.zip(kernel.peer)).map(|(id, (own, peer))| pair(&id, own, peer));
        // A receive that has not ended knows only its buffer's size.
        kernel.bytes = sent.filter(|_| kind == OpKind::Send || call.request.is_none());
    } else {
        kernel.communicator = id.map(|id| Communicator { id, size, ..Communicator::default() });
        let name = name.to_lowercase();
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

#[derive(Default)]
struct Thread {
    /// How many of the requests that it began are open.
    open: usize,
    /// When it last left MPI.
    left_at: i64,
}

/// Goes through one process's calls in order of time.
#[derive(Default)]
struct Walk {
    kernels: Numbering<Kernel>,
    /// Start, end and kernel.
    events: Vec<(i64, i64, u32)>,
    /// The open events of each handle, and their threads. All that ended at once may share a handle.
    requests: FxHashMap<i64, VecDeque<(usize, i64)>>,
    persistent: FxHashMap<i64, Kernel>,
    threads: FxHashMap<i64, Thread>,
}

impl Walk {
    fn add(&mut self, call: &Call, mut kernel: Option<Kernel>, is_persistent: bool) {
        let thread = self.threads.entry(call.thread).or_default();
        // Between a request and its wait the rank works, though its operation is under way.
        if thread.open > 0 && thread.left_at < call.start {
            let work = self.kernels.number(Kernel::named("outside MPI", (call.thread & 0xff_ffff) as u32));
            self.events.push((thread.left_at, call.start, work));
        }
        thread.left_at = call.end;
        match (call.role, call.request) {
            (Role::Finish, Some(request)) => {
                if let Some((event, thread)) = self.requests.get_mut(&request).and_then(VecDeque::pop_front) {
                    self.events[event].1 = self.events[event].1.max(call.end);
                    self.threads.entry(thread).or_default().open -= 1;
                }
            }
            (Role::Start, Some(request)) => kernel = self.persistent.get(&request).cloned(),
            (_, Some(request)) if is_persistent => {
                self.persistent.remove(&request);
                self.persistent.extend(kernel.take().map(|kernel| (request, kernel)));
            }
            _ => {}
        }
        let Some(kernel) = kernel else { return };
        if let Some(request) = call.request {
            self.requests.entry(request).or_default().push_back((self.events.len(), call.thread));
            self.threads.entry(call.thread).or_default().open += 1;
        }
        self.events.push((call.start, call.end, self.kernels.number(kernel)));
    }

    /// In a capture that `is_whole`, every member counts a communicator's operations from the first.
    fn finish(self, session: &Session, is_whole: bool) -> Capture {
        let mut kernels = self.kernels.keys;
        // A call of unknown communicator may belong to any series of its sort, whose count is then off.
        let strays = kernels.iter().filter(|kernel| kernel.kind.is_communication() && kernel.communicator.is_none());
        let uncounted: FxHashSet<bool> = strays.map(|kernel| kernel.kind.is_point_to_point()).collect();
        let mut series = Numbering::default();
        let series_of = |kernel: &mut Kernel| {
            let direction = kernel.kind.is_point_to_point().then_some(kernel.kind);
            kernel.numbered = is_whole && kernel.communicator.is_some() && !uncounted.contains(&direction.is_some());
            series.number((kernel.communicator.clone(), direction)) as usize
        };
        let series: Vec<usize> = kernels.iter_mut().map(series_of).collect();
        let mut counts = vec![0; kernels.len()];
        let event = |(start, end, op): (i64, i64, u32)| {
            let count = &mut counts[series[op as usize]];
            *count += 1;
            Event { span: Span { start: session.time(start), end: session.time(end) }, op, sequence: *count - 1 }
        };
        Capture { events: self.events.into_iter().map(event).collect(), kernels, ..Capture::default() }
    }
}
