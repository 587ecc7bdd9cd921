//! How far each rank had got in each group when its flight recorder was dumped.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::ids::{TiVec, ti_vec};
use crate::sets::distinct;
use crate::trace::flight::{EntryState, FlightDumps, FlightEntry, FlightGroup, FlightGroupId, GroupCounts, RankDump};
use crate::units::Rank;

pub struct RankProgress<'a> {
    pub dump: &'a RankDump,
    /// Of collectives. A group that is not here may have any, before the oldest entry.
    pub counts: FxHashMap<FlightGroupId, GroupCounts>,
    /// The places of the entries that it has not got past: the first of each group and peer, the oldest first.
    pub open: Vec<usize>,
}

pub struct JobProgress<'a> {
    pub flight: &'a FlightDumps,
    /// In order of rank.
    pub ranks: Vec<RankProgress<'a>>,
}

impl<'a> JobProgress<'a> {
    pub fn of(flight: &'a FlightDumps) -> Self {
        // A send writes its own count over its group's.
        let mut has_messages: TiVec<FlightGroupId, bool> = ti_vec![false; flight.groups.len()];
        for entry in flight.dumps.iter().flat_map(|dump| &dump.entries) {
            has_messages[entry.group] |= flight.calls[entry.call].kind.is_point_to_point();
        }
        let ranks = flight.dumps.iter().map(|dump| RankProgress {
            dump,
            counts: counts(flight, dump, &has_messages),
            open: Vec::new(),
        });
        let mut job = Self { flight, ranks: ranks.collect() };
        let issued_by_all = |(id, group): (FlightGroupId, &FlightGroup)| {
            group.ranks.iter().filter_map(|&rank| job.of_rank(rank)).map(|own| own.count(id).issued).min().unwrap_or(0)
        };
        let issued_by_all: TiVec<FlightGroupId, u64> = flight.groups.iter_enumerated().map(issued_by_all).collect();
        for RankProgress { dump, open, .. } in &mut job.ranks {
            let mut seen = FxHashSet::default();
            let is_open = |entry: &FlightEntry| match entry.state {
                EntryState::Completed => false,
                EntryState::Retired => entry.number > issued_by_all[entry.group],
                EntryState::Unfinished | EntryState::TimedOut => true,
            };
            let places = dump.entries.iter().enumerate().filter(|(_, entry)| is_open(entry));
            *open = places
                .filter(|(_, entry)| seen.insert((entry.group, flight.calls[entry.call].peer)))
                .map(|(at, _)| at)
                .collect();
        }
        job
    }

    pub fn of_rank(&self, rank: Rank) -> Option<&RankProgress<'a>> {
        self.ranks.binary_search_by_key(&rank, |one| one.dump.rank).ok().map(|place| &self.ranks[place])
    }

    /// Ascending: those of its group, or the two of a message.
    pub fn members(&self, rank: Rank, entry: &FlightEntry) -> Vec<Rank> {
        let (call, group) = (&self.flight.calls[entry.call], &self.flight.groups[entry.group].ranks);
        if !call.kind.is_point_to_point() {
            return group.clone();
        }
        distinct(call.peer.and_then(|peer| group.get(peer as usize)).copied().into_iter().chain([rank]))
    }

    pub fn is_message(&self, entry: &FlightEntry) -> bool {
        self.flight.calls[entry.call].kind.is_point_to_point()
    }
}

impl RankProgress<'_> {
    pub fn count(&self, group: FlightGroupId) -> GroupCounts {
        self.counts.get(&group).copied().unwrap_or_default()
    }
}

/// From its entries, and from the counts that it recorded.
fn counts(
    flight: &FlightDumps,
    dump: &RankDump,
    has_messages: &TiVec<FlightGroupId, bool>,
) -> FxHashMap<FlightGroupId, GroupCounts> {
    let recorded = dump.counts.iter().copied().filter(|&(group, _)| !has_messages[group]);
    // Gloo counts one that timed out as completed.
    let trusted = |counts: GroupCounts| GroupCounts {
        completed: if dump.records_messages { counts.completed } else { 0 },
        ..counts
    };
    let mut all = FxHashMap::from_iter(recorded.map(|(group, counts)| (group, trusted(counts))));
    for entry in dump.entries.iter().filter(|entry| !flight.calls[entry.call].kind.is_point_to_point()) {
        let own = all.entry(entry.group).or_default();
        own.issued = own.issued.max(entry.number);
        own.completed = own.completed.max(if entry.state == EntryState::Completed { entry.number } else { 0 });
    }
    all
}
