//! A rank's operations, from when they are posted until they complete.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::communicators::CommunicatorNames;
use super::queue::{Operation, Peer, Status, Traffic};
use crate::ids::CommunicatorId;
use crate::trace::native::{Begins, BegunOperation, Completion, Ending, GroupRecord, Progress, Series};
use crate::units::{OpKind, Rank};

/// A communicator's collectives, or its messages from one rank to another.
type ProgressKey = (CommunicatorId, Option<[Rank; 2]>);

#[derive(Clone, Copy)]
pub struct Posted {
    pub begins: Begins,
    pub begun: BegunOperation,
    /// `None` until the sender is known.
    series: Option<ProgressKey>,
}

pub struct Requests {
    rank: Rank,
    pub communicators: CommunicatorNames,
    posted: u64,
    /// Oldest first, since all that are complete at once may share a handle. `None` involves no other rank.
    open: FxHashMap<u64, VecDeque<Option<Posted>>>,
    /// With their communicators looked up, since those may be freed before them.
    persistent: FxHashMap<u64, Option<Posted>>,
    /// Only a hang needs it.
    begun: Option<FxHashMap<ProgressKey, u32>>,
}

fn kind(traffic: Traffic) -> OpKind {
    match traffic {
        Traffic::Send => OpKind::Send,
        Traffic::Receive => OpKind::Recv,
        Traffic::AllReduce => OpKind::AllReduce,
        Traffic::AllGather => OpKind::AllGather,
        Traffic::ReduceScatter => OpKind::ReduceScatter,
        Traffic::AllToAll => OpKind::AllToAll,
        Traffic::Broadcast => OpKind::Broadcast,
        Traffic::Reduce => OpKind::Reduce,
        Traffic::OtherCollective => OpKind::Unknown,
    }
}

impl Requests {
    pub fn new(rank: Rank, communicators: CommunicatorNames, counts_progress: bool) -> Self {
        let (open, persistent, begun) =
            (FxHashMap::default(), FxHashMap::default(), counts_progress.then(FxHashMap::default));
        Self { rank, communicators, posted: 0, open, persistent, begun }
    }

    /// `None` if it involves no other rank, or is on a communicator that is not known.
    #[inline(always)]
    pub fn describe(&self, operation: &Operation) -> Option<Posted> {
        let id = self.communicators.get(operation.communicator).filter(|&id| self.communicators.groups[id].size > 1)?;
        let peer = match operation.peer {
            Peer::Member(place) => Some(self.communicators.member(id, place).filter(|&peer| peer != self.rank)?),
            Peer::Any => None,
            Peer::Nobody => return None,
        };
        let op = kind(operation.traffic);
        let series = match op {
            OpKind::Send => Some((id, Some([self.rank, peer?]))),
            OpKind::Recv => peer.map(|peer| (id, Some([peer, self.rank]))),
            _ => Some((id, None)),
        };
        let bytes = operation.bytes.try_into().ok();
        let begun = BegunOperation { number: 0, communicator: id.0, tag: operation.tag.cast_unsigned(), bytes };
        Some(Posted { begins: Begins { op, peer }, begun, series })
    }

    #[inline(always)]
    pub fn post(&mut self, mut posted: Posted) -> Posted {
        self.posted += 1;
        posted.begun.number = self.posted;
        self.count(posted.series, 1);
        posted
    }

    #[inline(always)]
    fn count(&mut self, series: Option<ProgressKey>, change: i32) {
        if let Some((begun, series)) = self.begun.as_mut().zip(series) {
            let count = begun.entry(series).or_default();
            *count = count.wrapping_add_signed(change);
        }
    }

    pub fn define(&mut self, request: u64, operation: Option<Posted>) {
        self.persistent.insert(request, operation);
    }

    pub fn defined(&self, request: u64) -> Option<Posted> {
        *self.persistent.get(&request)?
    }

    #[inline(always)]
    pub fn keep(&mut self, request: u64, posted: Option<Posted>) {
        self.open.entry(request).or_default().push_back(posted);
    }

    #[inline(always)]
    pub fn take(&mut self, request: u64) -> Option<Posted> {
        self.open.get_mut(&request)?.pop_front()?
    }

    pub fn free(&mut self, request: u64) {
        self.persistent.remove(&request);
        self.take(request);
    }

    /// Without a status it failed.
    #[inline(always)]
    pub fn complete(&mut self, posted: Posted, status: Option<Status>) -> Completion {
        let id = CommunicatorId(posted.begun.communicator);
        let received = |status: Status| {
            let source = posted.begins.peer.or_else(|| self.communicators.member(id, status.source.cast_unsigned()))?;
            let bytes = status.bytes.try_into().ok().filter(|_| !status.cancelled && source != self.rank)?;
            Some(Ending::Received { source, tag: status.tag.cast_unsigned(), bytes })
        };
        let ending =
            if posted.begins.op == OpKind::Recv { status.and_then(received) } else { status.map(|_| Ending::Done) };
        match ending {
            None => self.count(posted.series, -1),
            Some(Ending::Received { source, .. }) if posted.series.is_none() => {
                self.count(Some((id, Some([source, self.rank]))), 1);
            }
            Some(_) => {}
        }
        Completion { number: posted.begun.number, ending: ending.unwrap_or(Ending::Void) }
    }

    /// Those under one handle, or with `None` all.
    pub fn open_ones(&self, request: Option<u64>) -> impl Iterator<Item = &Posted> {
        let queues = self.open.iter().filter(move |(handle, _)| request.is_none_or(|request| **handle == request));
        queues.flat_map(|(_, queue)| queue).flatten()
    }

    /// How far each series has got, for a rank that is waiting in these operations.
    pub fn progress(&self, waiting: &[Posted]) -> Vec<Progress> {
        let mut begun = Vec::from_iter(self.begun.iter().flatten().filter(|(_, begun)| **begun > 0));
        begun.sort_unstable();
        Vec::from_iter(begun.into_iter().map(|(&(id, pair), &begun)| {
            let whole = &self.communicators.groups[id];
            let group =
                pair.map_or_else(|| whole.clone(), |[from, to]| GroupRecord::pair(whole.label.clone(), from, to));
            let inside =
                waiting.iter().rfind(|posted| posted.series == Some((id, pair))).map(|posted| posted.begins.op);
            Progress { series: Series { group, stream: 0, pair }, begun, inside }
        }))
    }
}
