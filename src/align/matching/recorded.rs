//! Matches the collectives of communicators that the profile names.
//!
//! Who takes part is known, so only the events have to be paired: by their numbers if all have one, and otherwise by
//! order and time, once the members' clocks are roughly aligned.

use std::collections::BTreeMap;

use rayon::prelude::*;

use super::candidate::{CandidateGroup, MatchRule};
use super::series::{self, KernelSeries};
use super::shift::{self, PartnersMust};
use super::thresholds::{END_TOLERANCE, MIN_MATCHED_SHARE_WITHOUT_OFFSET};
use super::votes;
use crate::align::clocks::{ClockErrors, ClockModel};
use crate::align::matched::{EventId, MatchedCollectives};
use crate::ids::{CommunicatorId, NameId, OpId, StreamId, TiVec, TrackId, par_enumerated, par_map, ti_vec};
use crate::stats::share;
use crate::trace::{Communicator, Op, RecordedTrack, RecordedTracks, Recording};
use crate::units::{Nanos, OpKind};

/// What is ordered alike on all members: a communicator's collectives, or its sends from one track to the other.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum OrderedTraffic {
    Collectives,
    /// Sends both ways, where kernels do not say which way.
    Exchanges,
    SendsFrom(TrackId),
}

/// What the tracks show of a communicator.
struct CommunicatorUse<'a> {
    recorded: &'a Communicator,
    /// Ascending.
    tracks: Vec<TrackId>,
    /// Whether all its sends and receives say which they are.
    is_directed: bool,
}

/// With an error for the clock of each track whose match could be off by some iterations.
pub fn collectives(recording: &Recording) -> (Vec<MatchedCollectives>, ClockErrors) {
    let by_traffic = series_by_traffic(recording).into_par_iter();
    let found: Vec<_> = by_traffic.map(|(_, members)| pair_events(&recording.tracks, members)).collect();
    let mut clock_errors: ClockErrors = ti_vec![Nanos::ZERO; recording.tracks.len()];
    for (collectives, error) in &found {
        collectives.tracks.iter().for_each(|&track| clock_errors[track] = clock_errors[track].max(*error));
    }
    (found.into_iter().map(|(collectives, _)| collectives).filter(|one| one.len() > 0).collect(), clock_errors)
}

/// Only the traffic that every member with a file has a series of.
fn series_by_traffic(recording: &Recording) -> BTreeMap<(CommunicatorId, OrderedTraffic), Vec<KernelSeries>> {
    let tracks = &recording.tracks;
    let of_ops = par_map(tracks, |_, track| communicators_of_ops(track));
    let unused = |recorded| CommunicatorUse { recorded, tracks: Vec::new(), is_directed: true };
    let mut uses: TiVec<CommunicatorId, CommunicatorUse<'_>> = recording.communicators.iter().map(unused).collect();
    for (track_id, track) in tracks.iter_enumerated() {
        for (op, id) in track.ops.iter().zip(&of_ops[track_id]) {
            if let Some(id) = *id {
                uses[id].add(track_id, op.kind);
            }
        }
    }
    let key = &|track: TrackId, id: OpId, op: &Op| {
        of_ops[track][id].and_then(|id| Some((Some(id), (id, uses[id].traffic(track, op.kind)?))))
    };
    let all = par_enumerated(tracks)
        .flat_map_iter(|(id, track)| series::split(id, track, move |op_id, op| key(id, op_id, op), |_| false));
    let mut by_traffic: BTreeMap<_, Vec<KernelSeries>> = BTreeMap::new();
    all.collect::<Vec<_>>().into_iter().for_each(|(key, series)| by_traffic.entry(key).or_default().push(series));
    by_traffic.retain(|&(id, _), members| members.len() > 1 && uses[id].are_all_members(tracks, members));
    by_traffic
}

impl CommunicatorUse<'_> {
    fn add(&mut self, track: TrackId, kind: OpKind) {
        self.is_directed &= !matches!(kind, OpKind::SendRecv | OpKind::Unknown);
        if self.tracks.last() != Some(&track) {
            self.tracks.push(track);
        }
    }

    /// Who sends to whom within a communicator of more than two is left to inference.
    fn traffic(&self, track: TrackId, kind: OpKind) -> Option<OrderedTraffic> {
        match self.tracks[..] {
            _ if !kind.is_point_to_point() => Some(OrderedTraffic::Collectives),
            [a, b] if self.recorded.known_size().is_none_or(|size| size == 2) => Some(match kind {
                _ if !self.is_directed => OrderedTraffic::Exchanges,
                OpKind::Send => OrderedTraffic::SendsFrom(track),
                _ => OrderedTraffic::SendsFrom(if track == a { b } else { a }),
            }),
            _ => None,
        }
    }

    fn are_all_members(&self, tracks: &RecordedTracks, members: &[KernelSeries]) -> bool {
        let found = members.iter().map(|series| series.track);
        match &self.recorded.ranks {
            Some(ranks) => found.eq(ranks.iter().filter_map(|&rank| tracks.of_rank(rank))),
            None => found.eq(self.tracks.iter().copied()),
        }
    }
}

/// A kernel without metadata is taken to be of the communicator that all others on its stream are of, if any of those
/// has its name. Matching then checks it by its time.
fn communicators_of_ops(track: &RecordedTrack) -> TiVec<OpId, Option<CommunicatorId>> {
    let mut on_stream: BTreeMap<StreamId, Vec<(CommunicatorId, NameId)>> = BTreeMap::new();
    for op in &track.ops {
        on_stream.entry(op.stream).or_default().extend(op.metadata.communicator.map(|id| (id, op.metadata.kernel)));
    }
    let of_stream = |op: &Op| only_communicator(&on_stream[&op.stream], op.metadata.kernel);
    let of_op = |op: &Op| op.kind.is_communication().then(|| op.metadata.communicator.or_else(|| of_stream(op)))?;
    track.ops.iter().map(of_op).collect()
}

fn only_communicator(known: &[(CommunicatorId, NameId)], kernel: NameId) -> Option<CommunicatorId> {
    let &(only, _) = known.iter().find(|(_, other)| *other == kernel)?;
    known.iter().all(|(id, _)| *id == only).then_some(only)
}

/// Also says how far off a wrong shift could have put the members' clocks.
fn pair_events(tracks: &RecordedTracks, mut members: Vec<KernelSeries>) -> (MatchedCollectives, Nanos) {
    if members.iter().all(|series| is_numbered(&tracks[series.track], series)) {
        let number = |track: TrackId, event: EventId| tracks[track].events_by_id()[event].number;
        return (CandidateGroup::by_number(members, number).into_matched(false), Nanos::ZERO);
    }
    let longest = (0..members.len()).rev().max_by_key(|&member| members[member].len()).unwrap_or(0);
    members.swap(0, longest);
    let (are_all_moved, clock_error) = move_onto_first_clock(tracks, &mut members);
    let group = CandidateGroup::by_order(members).unwrap_or_else(|members| despite_losses(members, are_all_moved));
    (group.into_matched(false), clock_error)
}

fn is_numbered(track: &RecordedTrack, series: &KernelSeries) -> bool {
    let events = series.events.iter().map(|event| &track.events_by_id()[event.id]);
    events.clone().all(|event| track.ops[event.op].metadata.numbered) && events.is_sorted_by(|a, b| a.number < b.number)
}

/// Says whether every clock's offset was found, and how far off any could be.
fn move_onto_first_clock(tracks: &RecordedTracks, members: &mut [KernelSeries]) -> (bool, Nanos) {
    let (first, others) = members.split_first_mut().expect("a group has two members or more");
    let mut models = BTreeMap::from([(tracks[first.track].clock_id, Some((ClockModel::default(), Nanos::ZERO)))]);
    for series in others.iter() {
        let wall_clocks = tracks[first.track].wall_clock && tracks[series.track].wall_clock;
        let known = models.entry(tracks[series.track].clock_id).or_default();
        *known = known.or_else(|| clock_model(first, series, wall_clocks));
    }
    for series in others {
        models[&tracks[series.track].clock_id].inspect(|(model, _)| series.undo(model));
    }
    let clock_error = models.values().flatten().map(|(_, error)| *error).max().unwrap_or_default();
    (models.values().all(Option::is_some), clock_error)
}

/// Of `b`'s clock against `a`'s, and how far off it could be.
fn clock_model(a: &KernelSeries, b: &KernelSeries, wall_clocks: bool) -> Option<(ClockModel, Nanos)> {
    let by_order = shift::across_clocks(a, b, PartnersMust::Overlap, wall_clocks);
    let end_together = by_order.is_some_and(|fit| fit.scatter <= END_TOLERANCE);
    let voted = if end_together { None } else { votes::on_offset(a, b, wall_clocks) };
    voted.map(|(model, _)| (model, Nanos::ZERO)).or(by_order.map(|fit| (fit.model, fit.clock_error)))
}

/// Where lost events spoil the order, time pairs what it can, and order fills in between.
fn despite_losses(members: Vec<KernelSeries>, are_on_one_clock: bool) -> CandidateGroup {
    let shortest = members.iter().map(KernelSeries::len).min().unwrap_or(0);
    let mut group = CandidateGroup::by_rule(members, MatchRule::EndTimeOrOverlap(END_TOLERANCE));
    group.add_rows(&group.rows_between(|_, _| true).0);
    let is_chance = !are_on_one_clock && share(group.len(), shortest) < MIN_MATCHED_SHARE_WITHOUT_OFFSET;
    if is_chance { CandidateGroup::with_rows(group.members, Vec::new()) } else { group }
}
