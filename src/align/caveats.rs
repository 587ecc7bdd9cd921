//! What matching leaves unsure: groups that rest on timing alone, and communication that is in no group.

use std::collections::{BTreeMap, BTreeSet};

use rayon::prelude::*;

use super::matched::{Claimed, EventId, MatchedCollectives};
use super::matching::thresholds::{MIN_SERIES_EVENTS, MIN_UNPLACED_SHARE};
use crate::ids::{CommunicatorId, GroupId, OpId, TiSlice, TiVec, TrackId, par_enumerated, ti_vec};
use crate::sets::{Sets, ascending, holds};
use crate::stats::share;
use crate::text::rank_list;
use crate::trace::{
    Caveats, Communicator, Group, HOW_TO_RECORD_GROUPS, Omission, Op, RecordedTrack, RecordedTracks, Recording,
    Warning, WarningKind,
};
use crate::units::Rank;

/// Only of those that matching inferred. The advice that goes with them does not fit those that an importer did.
pub fn of_inferred_groups(
    tracks: &RecordedTracks,
    matched: &[MatchedCollectives],
    groups: &TiSlice<GroupId, Group>,
) -> impl Iterator<Item = Warning> + use<> {
    let ranks = |collectives: &MatchedCollectives| ascending(collectives.tracks.iter().map(|&id| tracks[id].rank));
    let by_matching: BTreeSet<Vec<Rank>> = matched.iter().filter(|one| one.inferred).map(ranks).collect();
    let mut inferred = groups.iter().filter(|group| group.inferred && by_matching.contains(&group.ranks)).peekable();
    let any = inferred.peek().map(|_| groups_inferred());
    let is_within = |inner: &[Rank], outer: &[Rank]| inner.len() < outer.len() && holds(outer, inner);
    let nested = inferred
        .find(|outer| outer.ranks.len() > 2 && groups.iter().any(|inner| is_within(&inner.ranks, &outer.ranks)));
    any.into_iter().chain(nested.map(groups_nested))
}

pub fn of_unmatched_events(recording: &Recording, matched: &[MatchedCollectives], claimed: &Claimed) -> Caveats {
    let (tracks, any_recorded) = (&recording.tracks, !recording.communicators.is_empty());
    let lacks_ranks = recording.caveats.completeness.lacks_ranks();
    let unplaced = par_enumerated(tracks).filter(|&(id, track)| has_unplaced_series(recording, track, &claimed[id]));
    let mut undecided: Vec<Rank> = unplaced.map(|(_, track)| track.rank).collect();
    let without_partners = match (any_recorded, lacks_ranks) {
        (false, _) => Vec::new(),
        (true, true) => undecided.clone(),
        (true, false) => ranks_without_partners(recording),
    };
    undecided.retain(|rank| without_partners.binary_search(rank).is_err());

    let mut caveats = Caveats::default();
    let has_events = tracks.iter().any(|track| !track.events.is_empty());
    if has_events && without_partners.is_empty() && undecided.is_empty() {
        let islands = Sets::connected(tracks.len(), matched.iter().map(|one| &one.tracks)).into_lists().len();
        caveats.extend((islands > 1).then_some(Omission::Disconnected { islands }));
    }
    caveats.extend((!without_partners.is_empty()).then_some(Omission::MissingPartners(without_partners)));
    caveats.extend((!undecided.is_empty()).then_some(Omission::UndecidedGroups { ranks: undecided, any_recorded }));
    if recording.job.ranks_assumed && (lacks_ranks || caveats.completeness.is_partial()) {
        caveats.warnings.push(ranks_assumed());
    }
    caveats
}

/// Whether, amid what was matched, a good part of some kernel's events on some stream was not.
fn has_unplaced_series(recording: &Recording, track: &RecordedTrack, claimed: &TiSlice<EventId, bool>) -> bool {
    let first = claimed.raw.iter().position(|&is_claimed| is_claimed).unwrap_or(0);
    let end = claimed.raw.iter().rposition(|&is_claimed| is_claimed).map_or(claimed.len(), |last| last + 1);
    let events = track.events[first..end].iter().zip(&claimed.raw[first..end]);
    let mut counts: TiVec<OpId, [usize; 2]> = ti_vec![[0; 2]; track.ops.len()];
    events.clone().for_each(|(event, &is_claimed)| counts[event.op][usize::from(is_claimed)] += 1);

    let mut by_series = BTreeMap::<_, (usize, usize)>::new();
    for (op, [unmatched, matched]) in track.ops.iter().zip(counts).filter(|(op, _)| op.kind.is_communication()) {
        let (unplaced, all) = by_series.entry((op.stream, op.metadata.kernel)).or_default();
        *unplaced += if is_only_member_here(recording, op) { 0 } else { unmatched };
        *all += unmatched + matched;
    }
    // A member whose capture began late leaves a run of unmatched events, but not in the middle third.
    let third = (end - first) / 3;
    let mut middle = events.take(end - first - third).skip(third);
    recording.tracks.len() > 1
        && by_series.values().any(|&(count, all)| count >= MIN_SERIES_EVENTS && share(count, all) >= MIN_UNPLACED_SHARE)
        && middle.any(|(event, is_claimed)| !is_claimed && track.ops[event.op].kind.is_communication())
}

fn is_only_member_here(recording: &Recording, op: &Op) -> bool {
    let listed = op.metadata.communicator.and_then(|id| recording.communicators[id].ranks.as_ref());
    listed.is_some_and(|ranks| ranks.iter().filter_map(|&rank| recording.tracks.of_rank(rank)).nth(1).is_none())
}

/// The ranks in a communicator that has more members than files, or that send in one where no other has a file.
fn ranks_without_partners(recording: &Recording) -> Vec<Rank> {
    let Recording { tracks, communicators, .. } = recording;
    let mut members: TiVec<CommunicatorId, BTreeSet<TrackId>> = ti_vec![BTreeSet::new(); communicators.len()];
    for (track_id, track) in tracks.iter_enumerated() {
        communicators_used(track).for_each(|(id, _)| _ = members[id].insert(track_id));
    }
    let lacks = |(one, members): (_, BTreeSet<_>)| [false, true].map(|sends| lacks(tracks, one, members.len(), sends));
    let lacks_members: TiVec<CommunicatorId, [bool; 2]> = communicators.iter().zip(members).map(lacks).collect();
    let mut ranks = Vec::new();
    for track in tracks {
        let lacking = communicators_used(track).filter(|&(id, sends)| lacks_members[id][usize::from(sends)]);
        let lacking: BTreeSet<CommunicatorId> = lacking.map(|(id, _)| id).collect();
        let of_events = track.events.iter().filter_map(|event| track.ops[event.op].metadata.communicator);
        // A few events may just lie beyond a partner's capture.
        if !lacking.is_empty() && of_events.filter(|id| lacking.contains(id)).nth(MIN_SERIES_EVENTS - 1).is_some() {
            ranks.push(track.rank);
        }
    }
    ranks
}

/// For each op, with whether it is a send or a receive.
fn communicators_used(track: &RecordedTrack) -> impl Iterator<Item = (CommunicatorId, bool)> {
    let ops = track.ops.iter().filter(|op| op.kind.is_communication());
    ops.filter_map(|op| Some((op.metadata.communicator?, op.kind.is_point_to_point())))
}

/// Whether a communicator that `seen` tracks use lacks a member for its `sends`, or else for its collectives.
fn lacks(tracks: &RecordedTracks, communicator: &Communicator, seen: usize, sends: bool) -> bool {
    match &communicator.ranks {
        Some(ranks) => ranks.iter().any(|&rank| tracks.of_rank(rank).is_none()),
        // A rank's capture may hold no send of a larger communicator, though its file is here.
        None if sends => seen == 1 && communicator.size.is_none_or(|size| size == 2),
        None => communicator.known_size().is_some_and(|size| seen < size),
    }
}

fn groups_inferred() -> Warning {
    WarningKind::GroupsInferred.saying(format!(
        "groups were inferred from timing, as the profile does not record them. {HOW_TO_RECORD_GROUPS}"
    ))
}

fn groups_nested(outer: &Group) -> Warning {
    WarningKind::GroupsNested.saying(format!(
        "the inferred group of {} holds a smaller one, so it could also be several groups that end together. Its \
         count and skew would then be those of all at once",
        rank_list(outer.ranks.iter().copied())
    ))
}

fn ranks_assumed() -> Warning {
    WarningKind::RanksAssumed.saying(
        "the files record no rank numbers and some may be missing, so these numbers may not be the job's: go by host, \
         device and process id",
    )
}
