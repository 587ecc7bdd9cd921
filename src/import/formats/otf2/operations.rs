//! Numbers the operations of all ranks, so that those of one collective or message agree.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::definitions::GlobalDefinitions;
use super::location::{LocationEvents, LocationOperation, RecordedTraffic};
use crate::units::Span;

pub struct NumberedOperation<'a> {
    /// The place of its location among its rank's.
    pub location: usize,
    pub recorded: &'a LocationOperation,
    pub span: Span,
    /// Of a message: the other's rank.
    pub peer: Option<u64>,
    /// `None` for one that has no partner on record.
    pub number: Option<u32>,
}

/// For each rank, in order of start. `ranks` has the locations of each.
pub fn number<'a>(all: &GlobalDefinitions, ranks: &'a [Vec<LocationEvents>]) -> Vec<Vec<NumberedOperation<'a>>> {
    let mut ranks = Vec::from_iter(ranks.iter().map(|locations| in_order(all, locations)));
    // By communicator, sender, receiver and tag: the sends that await their receives, each with its place and number.
    let mut sends = FxHashMap::<_, VecDeque<(usize, u32)>>::default();
    for (rank, operations) in (0..).zip(&mut ranks) {
        let mut counts = FxHashMap::default();
        for (place, one) in operations.iter_mut().enumerate() {
            let (communicator, peer) = (one.recorded.communicator, one.peer);
            let mut next = || *counts.entry((communicator, peer)).and_modify(|count| *count += 1).or_insert(0);
            match one.recorded.traffic {
                RecordedTraffic::Collective { .. } => one.number = Some(next()),
                RecordedTraffic::Message { sends: true, tag, .. } => {
                    sends.entry((communicator, Some(rank), peer, tag)).or_default().push_back((place, next()))
                }
                RecordedTraffic::Message { .. } => {}
            }
        }
    }
    for rank in 0..ranks.len() {
        for place in 0..ranks[rank].len() {
            let NumberedOperation { recorded, peer, .. } = ranks[rank][place];
            let RecordedTraffic::Message { sends: false, tag, .. } = recorded.traffic else { continue };
            let waiting = sends.get_mut(&(recorded.communicator, peer, Some(rank as u64), tag));
            if let Some(((send, number), sender)) = waiting.and_then(VecDeque::pop_front).zip(peer) {
                ranks[rank][place].number = Some(number);
                ranks[sender as usize][send].number = Some(number);
            }
        }
    }
    ranks
}

/// Without those that involve no other rank.
fn in_order<'a>(all: &GlobalDefinitions, locations: &'a [LocationEvents]) -> Vec<NumberedOperation<'a>> {
    let mut operations = Vec::new();
    for (location, LocationEvents { calls, operations: own, .. }) in locations.iter().enumerate() {
        operations.extend(own.iter().filter_map(|recorded| {
            let (_, members) = all.communicator(recorded.communicator).filter(|(_, members)| members.len() > 1)?;
            let peer = match recorded.traffic {
                RecordedTraffic::Message { peer, .. } => Some(*members.get(usize::try_from(peer).ok()?)?),
                RecordedTraffic::Collective { .. } => None,
            };
            let span = calls[recorded.calls[0]].span.union(calls[recorded.calls[1]].span);
            Some(NumberedOperation { location, recorded, span, peer, number: None })
        }));
    }
    operations.sort_by_key(|one| one.span.start);
    operations
}
