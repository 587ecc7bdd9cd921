//! What an overview takes from the analysis's own sweep.

use rustc_hash::FxHashMap;

use super::bins::{GrowingBins, TimeSplit, TimeUse};
use super::histogram::LogHistogram;
use super::log::CollectiveLog;
use super::thresholds::{COLUMNS, MAX_BINS, MAX_CELLS, MAX_RANK_BINS, MIN_RANK_BINS};
use crate::analysis::sweep::{Collective, MatchOutcome};
use crate::ids::{NameId, TiVec, TrackId, ti_vec};
use crate::trace::Timeline;
use crate::units::{Nanos, Span};

#[derive(Clone)]
pub struct WatchedTrack {
    /// The time that communication held it up.
    pub held: GrowingBins<TimeSplit>,
    pub lateness: GrowingBins<Option<Nanos>>,
    pub total_lateness: Nanos,
}

pub struct SweepWatcher<'a> {
    timeline: &'a Timeline,
    period: Span,
    /// Whether lateness counts sends with their receives, as it does where there is nothing else.
    counts_pairs: bool,
    /// Whether it has left one out.
    pub omits_pairs: bool,
    pub tracks: TiVec<TrackId, WatchedTrack>,
    pub skews: FxHashMap<NameId, LogHistogram>,
    /// It has those that lie across an edge of the period too, since they are drawn.
    pub log: CollectiveLog,
}

pub fn most_bins(timeline: &Timeline) -> usize {
    (MAX_BINS / timeline.tracks.len()).clamp(MIN_RANK_BINS, MAX_RANK_BINS)
}

pub fn most_columns(timeline: &Timeline) -> usize {
    (MAX_CELLS / timeline.tracks.len()).clamp(*COLUMNS.start(), *COLUMNS.end())
}

impl<'a> SweepWatcher<'a> {
    pub fn new(timeline: &'a Timeline, period: Span) -> Self {
        let (held, lateness) = (GrowingBins::new(most_bins(timeline)), GrowingBins::new(most_columns(timeline)));
        let mut ops = timeline.communication_ops().map(|(group, op)| (timeline.groups[group].ranks.len(), op.kind));
        Self {
            timeline,
            period,
            counts_pairs: ops.all(|(size, kind)| size < 2 || (size == 2 && kind.is_point_to_point())),
            omits_pairs: false,
            tracks: ti_vec![WatchedTrack { held, lateness, total_lateness: Nanos::ZERO }; timeline.tracks.len()],
            skews: FxHashMap::default(),
            log: CollectiveLog::new(),
        }
    }

    pub fn add(&mut self, outcome: MatchOutcome<'_>) {
        let collective = match outcome {
            MatchOutcome::Matched(collective) => collective,
            MatchOutcome::Unmatched(member) => {
                return self.tracks[member.track].held.add(self.period.nearest_to(member.held), TimeUse::Unmatched);
            }
        };
        let latest = collective.latest.span.start;
        let mut is_drawn = false;
        for member in collective.members.iter().filter(|member| member.span.overlaps(self.period)) {
            let (bins, held) = (&mut self.tracks[member.track].held, self.period.nearest_to(member.held));
            bins.add(Span { start: held.start, end: held.end.min(latest) }, TimeUse::Wait);
            bins.add(Span { start: held.start.max(latest), end: held.end }, TimeUse::Transfer);
            is_drawn = true;
        }
        if is_drawn {
            self.log.add(self.timeline, collective);
        }
        if self.period.contains(latest) {
            self.skews.entry(collective.op.name).or_default().add(collective.skew());
            if self.counts_pairs || !collective.is_pair(self.timeline) {
                self.add_lateness(collective);
            } else {
                self.omits_pairs = true;
            }
        }
    }

    fn add_lateness(&mut self, &Collective { earliest, members, .. }: &Collective<'_>) {
        for member in members.iter().filter(|member| member.span.overlaps(self.period)) {
            let late = member.span.start - earliest.span.start;
            let is_sure = late > self.timeline.tracks.clock_error_between(member.track, earliest.track);
            let (late, track) = (if is_sure { late } else { Nanos::ZERO }, &mut self.tracks[member.track]);
            track.lateness.add_at(member.span.start.max(self.period.start), Some(late));
            track.total_lateness += late;
        }
    }
}
