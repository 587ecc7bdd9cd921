//! Finds a hang's cause in flight-recorder dumps: follows who waits for whom, to the ranks that wait for nobody.

use std::collections::{BTreeMap, BTreeSet};

use super::chain::along_the_chain;
use super::mismatch::{self, Mismatch};
use super::progress::{JobProgress, RankProgress};
use crate::analysis::evidence::{Culprit, CulpritFault, DumpedFault, Hang, HangWait, HungOperation};
use crate::sets::{Sets, distinct};
use crate::text::{counted, rank_list, some_of};
use crate::trace::flight::{EntryState, FlightCall, FlightDumps, FlightEntry, FlightGroupId};
use crate::units::{Nanos, OpKind, Rank};

/// An operation that some rank has not got past: a group's collective, or the next message of two of its members.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum OpenOperation {
    Collective(FlightGroupId, u64),
    Message(FlightGroupId, [Rank; 2]),
}

/// `None` if no rank has anything left to finish.
pub fn diagnose(flight: &FlightDumps) -> Option<Hang> {
    let job = JobProgress::of(flight);
    let (mismatches, open) = (mismatch::first_of_each_group(&job), open_operations(&job));
    if open.is_empty() && mismatches.is_empty() {
        return None;
    }
    let awaited = BTreeSet::from_iter(open.iter().flat_map(|(&operation, inside)| absent(&job, operation, inside)));
    let timed_out =
        flight.dumps.iter().filter(|dump| dump.entries.iter().any(|entry| entry.state == EntryState::TimedOut));
    let mut hang = Hang {
        quiet_ns: timed_out.filter_map(|dump| dump.timeout).min().unwrap_or(Nanos::ZERO),
        unseen: (0..flight.world_size).map(Rank).filter(|&rank| job.of_rank(rank).is_none()).collect(),
        ..Hang::default()
    };
    mismatches.iter().for_each(|one| add_mismatch(&job, one, &mut hang));
    if mismatches.is_empty() {
        hang.culprits = stopped_devices(&job, &open);
        let stopped = awaited.iter().filter_map(|&rank| job.of_rank(rank)).filter(|own| own.open.is_empty());
        if has_unrecorded_traffic(&job) {
            hang.suspects = stopped.map(|own| own.dump.rank).collect();
            hang.doubt = (!hang.suspects.is_empty()).then(|| {
                let ranks = rank_list(hang.suspects.iter().copied());
                format!("{ranks} never arrived, but may be waiting in a send or a receive, which Gloo does not record")
            });
        } else {
            let last = |own: &RankProgress<'_>| own.dump.entries.len().checked_sub(1);
            hang.culprits.extend(stopped.map(|own| culprit(&job, own, last(own), CulpritFault::NeverArrived)));
        }
    }
    hang.culprits.sort_by_key(|culprit| culprit.rank);
    hang.culprits.dedup_by_key(|culprit| culprit.rank);
    hang.waits = along_the_chain(waits(&job, &open, &hang.culprits), &hang.culprits);
    if hang.culprits.is_empty() && hang.suspects.is_empty() {
        let waited_for = hang.waits.iter().flat_map(|wait| &wait.waiting_for).copied();
        hang.suspects = distinct(waited_for.filter(|&rank| job.of_rank(rank).is_none()));
        hang.doubt = (!hang.suspects.is_empty()).then(|| {
            format!("the others wait for {}, whose dump is missing", rank_list(hang.suspects.iter().copied()))
        });
    }
    Some(hang)
}

impl OpenOperation {
    fn of(job: &JobProgress<'_>, rank: Rank, entry: &FlightEntry) -> Self {
        if !job.is_message(entry) {
            return Self::Collective(entry.group, entry.number);
        }
        let members = job.members(rank, entry);
        Self::Message(entry.group, [members[0], members[members.len() - 1]])
    }
}

/// Each with the ranks that are in it, ascending, and the places of their entries.
type OpenOperations = BTreeMap<OpenOperation, Vec<(Rank, usize)>>;

fn open_operations(job: &JobProgress<'_>) -> OpenOperations {
    let mut all = OpenOperations::new();
    for RankProgress { dump, open, .. } in &job.ranks {
        for &place in open {
            all.entry(OpenOperation::of(job, dump.rank, &dump.entries[place])).or_default().push((dump.rank, place));
        }
    }
    all
}

/// The members that have a dump and never issued it.
fn absent(job: &JobProgress<'_>, operation: OpenOperation, inside: &[(Rank, usize)]) -> Vec<Rank> {
    let seen = |ranks: &[Rank]| Vec::from_iter(ranks.iter().filter_map(|&rank| job.of_rank(rank)));
    let members = match operation {
        OpenOperation::Collective(group, number) => {
            let mut members = seen(&job.flight.groups[group].ranks);
            members.retain(|own| own.count(group).issued < number);
            members
        }
        OpenOperation::Message(_, pair) => seen(&pair),
    };
    let is_outside = |rank: &Rank| inside.binary_search_by_key(rank, |&(rank, _)| rank).is_err();
    members.into_iter().map(|own| own.dump.rank).filter(is_outside).collect()
}

/// A member cannot complete these before all have given their part, so one that lags has a GPU that stopped reporting.
/// Where most lag, it is more likely that the transfer broke off.
fn stopped_devices(job: &JobProgress<'_>, open: &OpenOperations) -> Vec<Culprit> {
    let mut culprits = Vec::new();
    for (&operation, inside) in open {
        let OpenOperation::Collective(group, number) = operation else { continue };
        let members = job.flight.groups[group].ranks.iter().filter_map(|&rank| job.of_rank(rank));
        let completed = members.clone().filter(|own| own.count(group).completed >= number).count();
        let is_minority = completed > 0 && 2 * completed >= members.count();
        for &(rank, place) in inside.iter().filter(|_| is_minority) {
            let progress = job.of_rank(rank).expect("it has entries");
            let kind = job.flight.calls[progress.dump.entries[place].call].kind;
            let needs_all =
                matches!(kind, OpKind::AllReduce | OpKind::AllGather | OpKind::ReduceScatter | OpKind::AllToAll);
            culprits
                .extend(needs_all.then(|| (place, culprit(job, progress, Some(place), CulpritFault::DeviceStopped))));
        }
    }
    culprits.sort_by_key(|&(place, _)| place);
    culprits.into_iter().map(|(_, culprit)| culprit).collect()
}

/// Under Gloo, a pipeline's stages show no sign of each other. A group that was only used to start up does not count.
fn has_unrecorded_traffic(job: &JobProgress<'_>) -> bool {
    let dumps = &job.flight.dumps;
    if dumps.iter().all(|dump| dump.records_messages) {
        return false;
    }
    let lately =
        dumps.iter().flat_map(|dump| distinct(dump.entries[dump.entries.len() / 2..].iter().map(|entry| entry.group)));
    let place = |rank: &Rank| dumps.binary_search_by_key(rank, |dump| dump.rank).ok();
    let groups = distinct(lately)
        .into_iter()
        .map(|group| Vec::from_iter(job.flight.groups[group].ranks.iter().filter_map(place)));
    Sets::<usize>::connected(dumps.len(), groups).into_lists().len() > 1
}

fn add_mismatch(job: &JobProgress<'_>, Mismatch { group, number, sides }: &Mismatch<'_>, hang: &mut Hang) {
    let [(usual, most), (_, next), ..] = &sides[..] else { return };
    if most.len() == next.len() {
        let called = sides
            .iter()
            .map(|(call, ranks)| format!("{} on {}", describe(call), rank_list(ranks.iter().map(|one| one.0))));
        let (label, called) = (&job.flight.groups[*group].label, some_of(called));
        hang.doubt = Some(format!("members of the {label} group called different things as #{number}: {called}"));
        hang.suspects =
            distinct(hang.suspects.iter().copied().chain(sides.iter().flat_map(|(_, ranks)| ranks).map(|one| one.0)));
        return;
    }
    for &(rank, place) in sides[1..].iter().flat_map(|(_, ranks)| ranks) {
        let mut own = culprit(job, job.of_rank(rank).expect("it has entries"), Some(place), CulpritFault::OtherCall);
        own.dumped.iter_mut().for_each(|dumped| dumped.expected_call = Some(describe(usual)));
        hang.culprits.push(own);
    }
}

fn describe(FlightCall { name, elements, dtype, .. }: &FlightCall) -> String {
    match (elements, dtype) {
        (Some(elements), Some(dtype)) => format!("{name} of {}", counted(*elements, &format!("{dtype} element"))),
        (None, Some(dtype)) => format!("{name} of {dtype}"),
        _ => name.clone(),
    }
}

/// `place` is that of the entry that shows its fault.
fn culprit(
    job: &JobProgress<'_>,
    RankProgress { dump, .. }: &RankProgress<'_>,
    place: Option<usize>,
    fault: CulpritFault,
) -> Culprit {
    let call = place.map(|place| {
        let FlightEntry { group, call, number, .. } = dump.entries[place];
        format!("{} (#{number} of the {} group)", describe(&job.flight.calls[call]), job.flight.groups[group].label)
    });
    let stack = dump.stacks.iter().find(|(at, _)| Some(*at) == place).map(|(_, stack)| stack.clone());
    let dumped = Some(DumpedFault { fault, call, expected_call: None, stack: stack.unwrap_or_default() });
    Culprit { dumped, ..Culprit::absent(dump.rank, None, None) }
}

/// A host issues far ahead of its GPU, so a rank is in the oldest operation that it has not got past.
fn waits(job: &JobProgress<'_>, open: &OpenOperations, culprits: &[Culprit]) -> Vec<HangWait> {
    let is_culprit = |rank: &Rank| culprits.binary_search_by_key(rank, |culprit| culprit.rank).is_ok();
    let is_oldest =
        |&&(rank, place): &&(Rank, usize)| job.of_rank(rank).is_some_and(|own| own.open.first() == Some(&place));
    let waits = open.iter().filter_map(|(&operation, inside)| {
        let &(first, place) = inside.iter().filter(is_oldest).find(|(rank, _)| !is_culprit(rank))?;
        let entry = &job.of_rank(first)?.dump.entries[place];
        let (members, within) =
            (job.members(first, entry), Vec::from_iter(inside.iter().filter(is_oldest).map(|one| one.0)));
        let those = |test: &dyn Fn(&Rank) -> bool| Vec::from_iter(members.iter().copied().filter(test));
        let is_elsewhere = |rank: &Rank| {
            let has_passed =
                |own: &RankProgress<'_>| !job.is_message(entry) && own.count(entry.group).completed >= entry.number;
            within.binary_search(rank).is_err()
                && job.of_rank(*rank).is_some_and(|own| !own.open.is_empty() && !has_passed(own))
        };
        let not_there =
            distinct(absent(job, operation, inside).into_iter().chain(those(&is_elsewhere)).chain(those(&is_culprit)));
        let waiting_for = if not_there.is_empty() { those(&|&rank| job.of_rank(rank).is_none()) } else { not_there };
        let (op, group) = (job.flight.calls[entry.call].kind, job.flight.groups[entry.group].label.clone());
        let operation = Some(HungOperation { op, index: entry.number, group, members });
        Some(HangWait {
            ranks: within.into_iter().filter(|rank| !is_culprit(rank)).collect(),
            phase: String::new(),
            operation,
            waiting_for,
        })
    });
    waits.collect()
}
