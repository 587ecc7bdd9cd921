//! What matching by end time leaves for the weaker rules: pieces that may each be only a part of a group, such as its
//! members on one host. A part is the series that end together, or one series alone.

use super::domains::ClockDomains;
use super::series::KernelSeries;
use super::thresholds::{ARRIVAL_SAMPLES, MIN_ARRIVAL_TO_END_RATIO};
use super::{neighbours, shift};
use crate::ids::{TiVec, TrackId, ids};
use crate::sets::ascending;
use crate::stats::spread_over;
use crate::trace::RecordedTracks;
use crate::units::{Nanos, Span};

ids! {
    /// In `GroupParts::series`.
    pub struct PartId;
}

/// Parts that make one group.
pub type PartSet = Vec<PartId>;

pub struct GroupParts<'a> {
    pub tracks: &'a RecordedTracks,
    pub series: TiVec<PartId, Vec<&'a KernelSeries>>,
    pub domains: &'a ClockDomains,
    /// The tracks of each group that is settled.
    pub settled: &'a [Vec<TrackId>],
}

impl GroupParts<'_> {
    /// The series that stands for it.
    pub fn first(&self, part: PartId) -> &KernelSeries {
        self.series[part][0]
    }

    pub fn has_several_series(&self, part: PartId) -> bool {
        self.series[part].len() > 1
    }

    pub fn tracks_of(&self, parts: &[PartId]) -> Vec<TrackId> {
        ascending(parts.iter().flat_map(|&part| &self.series[part]).map(|series| series.track))
    }

    /// How close two parts' ends are, if they could be of one group and ran at the same time throughout.
    pub fn distance(&self, a: PartId, b: PartId) -> Option<Nanos> {
        let (a, b) = (&self.series[a], &self.series[b]);
        let (_, scatter) = a[0].may_pair_with(b[0]).then(|| shift::on_one_clock(a[0], b[0]))??;
        ascending(a.iter().chain(b).map(|series| series.track)).is_sorted_by(|a, b| a < b).then_some(scatter)
    }

    /// Whether two parts end far closer than their last members arrive, so that one must have waited for the other.
    pub fn wait_for_each_other(&self, a: PartId, b: PartId) -> bool {
        let (mut starts, mut ends) = (Nanos::ZERO, Nanos::ZERO);
        let during = self.first(a).during(self.first(b));
        for time in spread_over(during.len(), ARRIVAL_SAMPLES).map(|at| self.first(a).end(during.start + at)) {
            let nearest = |series: &&KernelSeries| series.events[series.nearest(time)].span;
            let latest = |a: Span, b: Span| Span { start: a.start.max(b.start), end: a.end.max(b.end) };
            let [a, b] = [a, b].map(|part| self.series[part].iter().map(nearest).reduce(latest).unwrap_or_default());
            (starts, ends) = (starts + (a.start - b.start).abs(), ends + (a.end - b.end).abs());
        }
        starts > ends.scaled(MIN_ARRIVAL_TO_END_RATIO)
    }

    /// Of the `wanted` parts, the likely partners that have a `distance`, the closest first.
    pub fn closest_pairs(
        &self,
        wanted: impl Iterator<Item = PartId>,
        distance: impl Fn(PartId, PartId) -> Option<Nanos> + Sync,
    ) -> Vec<(Nanos, PartId, PartId)> {
        let pairs = neighbours::compared(&Vec::from_iter(wanted.map(|part| (part, self.first(part)))), distance);
        ascending(pairs.into_iter().map(|(a, b, distance)| (distance, a, b)))
    }
}
