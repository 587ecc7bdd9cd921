//! Finds which events of a profile are one collective, from the surest evidence to the weakest.
//!
//! What is compared is the `KernelSeries`: one rank's launches of one kernel on one stream. Series that belong together
//! make a `CandidateGroup`, which pairs their events. Which belong together is told by the communicators that the
//! profile records, then by the layout of a pipeline, and for the rest by timing alone.

mod agreement;
mod by_end_time;
mod by_overlap;
mod candidate;
mod clusters;
mod domains;
mod exchanges;
mod inferred;
mod neighbours;
mod parts;
mod pipeline;
mod recorded;
mod series;
mod shared_ends;
mod shift;
#[cfg(test)]
mod tests;
pub mod thresholds;
mod ungrouped;
mod votes;

use rayon::prelude::*;

pub use self::clusters::max_scatter;
use self::series::SeriesTable;
pub use self::series::{KernelSeries, by_stream};
use super::clocks::{self, ClockErrors};
use super::matched::{Claimed, MatchedCollectives};
use crate::ids::{CommunicatorId, TiVec, par_enumerated, ti_vec};
use crate::trace::Recording;

pub struct Matches {
    pub matched: Vec<MatchedCollectives>,
    pub claimed: Claimed,
    /// How far off a wrong match could have put each clock.
    pub clock_errors: ClockErrors,
}

impl Matches {
    pub fn of(recording: &Recording) -> Self {
        let mut matches = Self::of_communicators(recording);
        matches.add_pipelines(recording);
        matches.add_by_timing(recording);
        matches
    }

    pub fn event_count(&self) -> usize {
        self.matched.iter().map(|collectives| collectives.events.len()).sum()
    }

    fn of_communicators(recording: &Recording) -> Self {
        let (matched, clock_errors) = recorded::collectives(recording);
        let mut claimed = recording.tracks.iter().map(|track| ti_vec![false; track.events.len()]).collect();
        matched.iter().for_each(|collectives| collectives.claim(&mut claimed));
        Self { matched, claimed, clock_errors }
    }

    /// These come before other groups are inferred. The sends of a stage's replicas may end together as if they were
    /// one group's, and all stages have one rhythm, which could be taken for an offset between their clocks.
    fn add_pipelines(&mut self, recording: &Recording) {
        let tracks = &recording.tracks;
        if tracks.iter().flat_map(|track| &track.ops).any(|op| op.kind.is_point_to_point()) {
            let mut open = self.open_series(recording);
            let domains = domains::apply(tracks, &mut open, &clocks::estimate(tracks, &self.matched));
            for pair in pipeline::pairs(recording, open.iter(), &domains) {
                pair.set_claimed(&mut self.claimed, true);
                self.matched.push(pair.into_matched(true));
            }
        }
    }

    fn add_by_timing(&mut self, recording: &Recording) {
        let (tracks, mut open) = (&recording.tracks, self.open_series(recording));
        if !open.is_empty() {
            let known = clocks::estimate(tracks, &self.matched);
            let domains = domains::link(tracks, &mut open, &known, &mut self.clock_errors);
            self.matched.extend(inferred::collectives(recording, &self.matched, open, &mut self.claimed, domains));
        }
    }

    /// The events whose groups are still to be found.
    fn open_series(&self, recording: &Recording) -> SeriesTable {
        let mut is_matched: TiVec<CommunicatorId, bool> = ti_vec![false; recording.communicators.len()];
        let recorded = self.matched.iter().filter(|one| !one.inferred);
        recorded.filter_map(|one| one.communicator).for_each(|id| is_matched[id] = true);
        // What a recorded communicator has left over lacks a member, and would only make a part of its group.
        let is_left_over = |series: &KernelSeries, id| is_matched[id] && !series.is_point_to_point();
        let has_one_member = |id: CommunicatorId| recording.communicators[id].known_size() == Some(1);
        let open = par_enumerated(&recording.tracks)
            .flat_map_iter(|(id, track)| by_stream(id, track, |event| self.claimed[id][event]))
            .filter(|series| !series.communicator().is_some_and(|id| is_left_over(series, id) || has_one_member(id)));
        open.collect::<Vec<_>>().into()
    }
}
