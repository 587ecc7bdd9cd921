//! Finds the collectives for which members called different things.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::progress::JobProgress;
use crate::trace::flight::{EntryState, FlightCall, FlightEntry, FlightGroupId, RankDump};
use crate::units::{OpKind, Rank};

pub struct Mismatch<'a> {
    pub group: FlightGroupId,
    pub number: u64,
    /// Those who called the same, each with the place of its entry. The most first.
    pub sides: Vec<(&'a FlightCall, Vec<(Rank, usize)>)>,
}

/// What all members must agree on. PyTorch has several names for one operation.
fn signature(call: &FlightCall) -> (OpKind, Option<u64>, Option<&str>) {
    (call.kind, call.elements, call.dtype.as_deref())
}

/// The first of each group, since the rest follow from it. One that every member completed did no harm.
pub fn first_of_each_group<'a>(job: &JobProgress<'a>) -> Vec<Mismatch<'a>> {
    let flight = job.flight;
    // A batch has several entries of one number, which are compared by their first.
    let collectives = |dump: &'a RankDump| {
        let all = dump.entries.iter().enumerate().filter(|(_, entry)| !job.is_message(entry));
        let mut before = None;
        all.filter(move |(_, entry)| before.replace((entry.group, entry.number)) != Some((entry.group, entry.number)))
    };
    // The first call that was seen, whether another differs, and whether any did not complete.
    let mut seen = FxHashMap::default();
    for (_, &FlightEntry { group, call, number, state }) in flight.dumps.iter().flat_map(collectives) {
        let (first, differs, is_open) = seen.entry((group, number)).or_insert((call, false, false));
        *differs |= call != *first && signature(&flight.calls[call]) != signature(&flight.calls[*first]);
        *is_open |= state != EntryState::Completed;
    }
    let mut first = BTreeMap::<FlightGroupId, Mismatch<'_>>::new();
    for (&(group, number), _) in seen.iter().filter(|(_, (_, differs, is_open))| *differs && *is_open) {
        let known = first.entry(group).or_insert(Mismatch { group, number, sides: Vec::new() });
        known.number = known.number.min(number);
    }
    for dump in &flight.dumps {
        for (place, entry) in collectives(dump) {
            let Some(Mismatch { sides, .. }) = first.get_mut(&entry.group).filter(|one| one.number == entry.number)
            else {
                continue;
            };
            let call = &flight.calls[entry.call];
            match sides.iter_mut().find(|(other, _)| signature(other) == signature(call)) {
                Some((_, ranks)) => ranks.push((dump.rank, place)),
                None => sides.push((call, vec![(dump.rank, place)])),
            }
        }
    }
    first.values_mut().for_each(|one| one.sides.sort_by_key(|(_, ranks)| std::cmp::Reverse(ranks.len())));
    first.into_values().collect()
}
