//! Finds the groups of events that name no communicator: tries each rule in turn, from the surest to the weakest, and
//! then drops what a pipeline's sends could have faked.

use std::collections::BTreeSet;

use rayon::prelude::*;

use super::agreement::{agreeing_pairs, agreement};
use super::candidate::{CandidateGroup, MatchRule};
use super::domains::ClockDomains;
use super::neighbours::checked;
use super::parts::{GroupParts, PartId, PartSet};
use super::series::{KernelSeries, SeriesId, SeriesTable};
use super::thresholds::*;
use super::{by_end_time, by_overlap, pipeline, ungrouped};
use crate::align::matched::{Claimed, MatchedCollectives};
use crate::ids::{TiVec, TrackId, ti_vec};
use crate::sets::Sets;
use crate::trace::{RecordedTracks, Recording};

struct GroupInference<'a> {
    tracks: &'a RecordedTracks,
    domains: ClockDomains,
    /// The tracks of each group that was matched before.
    settled: Vec<Vec<TrackId>>,
    claimed: &'a mut Claimed,
    groups: Vec<CandidateGroup>,
    /// Those in no group.
    open: Vec<KernelSeries>,
}

/// `open` holds the events that are not in `settled`, each on the clock of its domain. Those that match are claimed.
pub fn collectives(
    recording: &Recording,
    settled: &[MatchedCollectives],
    open: SeriesTable,
    claimed: &mut Claimed,
    domains: ClockDomains,
) -> Vec<MatchedCollectives> {
    let sends: Vec<KernelSeries> = open.iter().filter(|series| series.is_point_to_point()).cloned().collect();
    let (long, short): (SeriesTable, _) = open.into_iter().partition(|series| series.len() >= MIN_SERIES_EVENTS);
    let (groups, unplaced) = by_end_time::groups(long, claimed);
    let open = unplaced.into_iter().chain(short).collect();
    let settled = settled.iter().map(MatchedCollectives::sorted_tracks).collect();

    let mut inference = GroupInference { tracks: &recording.tracks, domains, settled, claimed, groups, open };
    if !inference.open.is_empty() || !inference.are_ranks_connected() {
        inference.join_parts(by_overlap::groups);
        inference.join_parts(ungrouped::groups);
        inference.match_short_series();
    }
    inference.join_parts(by_overlap::of_waiting_parts);
    inference.drop_sends_that_reach_out();
    inference.fill_in_by_order();
    inference.drop_uneven_sends(&sends);

    // A pipeline may show only once clocks are linked and all-to-alls, which use the same kernel, are matched.
    let GroupInference { mut groups, claimed, domains, .. } = inference;
    let open_sends = sends.iter().filter(|series| !series.has_claimed_events(claimed));
    for pair in pipeline::pairs(recording, open_sends, &domains) {
        pair.set_claimed(claimed, true);
        groups.push(pair);
    }
    groups.into_par_iter().filter(|group| group.len() > 0).map(|group| group.into_matched(true)).collect()
}

impl GroupInference<'_> {
    /// The tracks of the settled groups, and of those found here that are `wanted`.
    fn group_tracks(&self, wanted: impl Fn(&&CandidateGroup) -> bool) -> Vec<Vec<TrackId>> {
        self.groups.iter().filter(wanted).map(CandidateGroup::tracks).chain(self.settled.iter().cloned()).collect()
    }

    fn are_ranks_connected(&self) -> bool {
        Sets::connected(self.tracks.len(), self.group_tracks(|_| true)).into_lists().len() <= 1
    }

    fn drop_groups(&mut self, is_dropped: impl Fn(&CandidateGroup) -> bool) {
        let dropped = self.groups.extract_if(.., |group| is_dropped(group));
        dropped.for_each(|group| group.set_claimed(self.claimed, false));
    }

    /// Makes one group of each set of parts that `rule` names. The groups are the first parts, then the open series.
    fn join_parts(&mut self, rule: fn(&GroupParts<'_>) -> Vec<PartSet>) {
        let of_groups = self.groups.iter().map(|group| group.members.iter().collect());
        let series = of_groups.chain(self.open.iter().map(|series| vec![series])).collect();
        let parts = GroupParts { tracks: self.tracks, series, domains: &self.domains, settled: &self.settled };
        let members = |set: &PartSet| set.iter().flat_map(|&part| &parts.series[part]).copied().cloned().collect();
        let sets = rule(&parts).into_par_iter().filter(|set| set.len() > 1);
        let joined: Vec<_> =
            sets.filter_map(|set| Some((CandidateGroup::by_order(members(&set)).ok()?, set))).collect();

        let mut is_replaced: TiVec<PartId, bool> = ti_vec![false; parts.series.len()];
        let mut added = Vec::new();
        for (group, set) in joined {
            let replaced = set.iter().filter_map(|&part| self.groups.get(usize::from(part)));
            replaced.clone().for_each(|old| old.set_claimed(self.claimed, false));
            // A series that has given events to another group too is not one group's.
            if group.members.iter().any(|series| series.has_claimed_events(self.claimed)) {
                replaced.for_each(|old| old.set_claimed(self.claimed, true));
                continue;
            }
            group.set_claimed(self.claimed, true);
            set.iter().for_each(|&part| is_replaced[part] = true);
            added.push(group);
        }
        let mut is_replaced = is_replaced.into_iter();
        self.groups.retain(|_| is_replaced.next() == Some(false));
        self.open.retain(|_| is_replaced.next() == Some(false));
        self.groups.extend(added);
    }

    /// A few events are matched if they end with those of a group that is known, of all ranks, or very nearly at once.
    fn match_short_series(&mut self) {
        let short: SeriesTable = self.open.extract_if(.., |series| series.len() < MIN_SERIES_EVENTS).collect();
        let pairs = agreeing_pairs(&short, short.keys());
        let are_close = |a: SeriesId, b: SeriesId| {
            a == b || agreement(&short[a], &short[b]).is_some_and(|ends| ends.distance <= STRICT_END_TOLERANCE)
        };
        let known = BTreeSet::from_iter(self.group_tracks(|_| true));
        let sets = Sets::connected(short.len(), pairs.iter().map(|&(a, b, _)| [a, b])).into_lists();
        for set in sets.into_iter().filter(|set: &Vec<SeriesId>| set.len() > 1) {
            let members = set.iter().map(|&series| short[series].clone()).collect();
            let group = CandidateGroup::by_rule(members, MatchRule::EndTime(END_TOLERANCE));
            let tracks = group.tracks();
            let is_strict = group.len() > 1 && checked(&set).all(|a| set.iter().all(|&b| are_close(a, b)));
            let is_known = tracks.len() == self.tracks.len() || known.contains(&tracks);
            if tracks.is_sorted_by(|a, b| a < b) && (is_strict || is_known) {
                group.set_claimed(self.claimed, true);
                self.groups.push(group);
            }
        }
    }

    /// In a very regular job, the sends of a group's members to their next stages end together too.
    /// So sends that tie part of another group to ranks outside it are no sure all-to-all.
    fn drop_sends_that_reach_out(&mut self) {
        let others = self.group_tracks(|group| !group.is_point_to_point());
        self.drop_groups(|group| {
            let tracks = group.tracks();
            let common = |other: &[TrackId]| tracks.iter().filter(|track| other.binary_search(track).is_ok()).count();
            group.is_point_to_point()
                && tracks.len() > 2
                && others.iter().any(|other| (2..tracks.len()).contains(&common(other)))
        });
    }

    /// Adds the collectives whose ends are apart, which no other group has claimed.
    fn fill_in_by_order(&mut self) {
        for group in &mut self.groups {
            let (rows, refuted) = group.rows_between(|track, event| !self.claimed[track][event]);
            let added = rows.len() / group.members.len();
            let is_safe = group.members.len() == self.tracks.len()
                || added as f64 <= (MAX_SHARE_ENDING_APART * group.len() as f64).max(1.0)
                || (added < MIN_SERIES_EVENTS && added as f64 <= MAX_OUTLIER_SHARE * group.len() as f64)
                || (group.is_sending_pair() && refuted as f64 <= MAX_SHARE_ENDING_APART * added as f64);
            if added > 0 && is_safe {
                group.add_rows(&rows);
                group.set_claimed(self.claimed, true);
            }
        }
    }

    /// One uneven group shows an interleaved pipeline, of which no pair is whole.
    /// `sends` are the whole series. What other groups have left of one is uneven anyway.
    fn drop_uneven_sends(&mut self, sends: &[KernelSeries]) {
        let whole: BTreeSet<(TrackId, usize)> = sends.iter().map(|series| (series.track, series.len())).collect();
        let is_whole =
            |series: &KernelSeries| series.is_point_to_point() && whole.contains(&(series.track, series.len()));
        let is_uneven = |group: &CandidateGroup| group.members.iter().all(is_whole) && group.is_uneven();
        if self.groups.iter().any(is_uneven) {
            self.drop_groups(|group| group.is_sending_pair() || is_uneven(group));
        }
    }
}
