//! Puts ranks that behave alike in one row.

use super::bins::{TimeGrid, TimeSplit};
use super::thresholds::{DIFFERENCE_GROWTH, MAX_PART_LEEWAY, MAX_PARTS, MAX_ROWS, MAX_TOTAL_DIFFERENCE};
use super::view::{Overview, RankFold, TrackView};
use crate::analysis::Findings;
use crate::ids::TrackId;
use crate::trace::Timeline;

struct RankBehaviour {
    on_slow_host: bool,
    totals: Vec<f64>,
    parts: Vec<f32>,
}

impl RankBehaviour {
    fn new(view: &TrackView, grid: TimeGrid, on_slow_host: bool) -> Self {
        let (length, bins) = (grid.span.length(), grid.count.div_ceil(MAX_PARTS));
        let lateness = view.total_lateness.as_f64() / length.as_f64().max(1.0);
        let shares = |part: &[TimeSplit]| TimeSplit::sum(part).shares(grid.step().scaled(bins as f64));
        Self {
            on_slow_host,
            totals: TimeSplit::sum(&view.bins).shares(length).into_iter().chain([lateness.ln_1p()]).collect(),
            parts: view.bins.chunks(bins).flat_map(shares).map(|share| share as f32).collect(),
        }
    }

    fn is_like(&self, other: &Self, tolerance: f64) -> bool {
        let apart = || self.parts.iter().zip(&other.parts).map(|(a, b)| (a - b).abs()).sum::<f32>();
        self.on_slow_host == other.on_slow_host
            && self.totals.iter().zip(&other.totals).all(|(a, b)| (a - b).abs() <= tolerance)
            // Time that goes to another use shows twice among a part's four shares.
            && 2.0 * f64::from(apart()) / self.parts.len() as f64 <= MAX_PART_LEEWAY * tolerance
    }
}

pub fn of(timeline: &Timeline, findings: &Findings, overview: &Overview) -> Vec<RankFold> {
    let tracks = &timeline.tracks;
    if tracks.len() <= MAX_ROWS {
        return tracks.keys().map(|track| RankFold { tracks: vec![track], is_outlier: false }).collect();
    }
    let culprits = findings.hang().into_iter().flat_map(|hang| &hang.culprits);
    let mut named: Vec<TrackId> = culprits.filter_map(|culprit| tracks.of_rank(culprit.rank)).collect();
    for (straggler, _) in findings.stragglers() {
        named.extend((!named.contains(&straggler.track)).then_some(straggler.track));
    }
    let on_slow_host = findings.on_slow_hosts(timeline);
    let behaviour = |id: TrackId| (id, RankBehaviour::new(&overview.tracks[id], overview.bins, on_slow_host[id]));
    let others: Vec<_> = tracks.keys().filter(|track| !named.contains(track)).map(behaviour).collect();
    let mut tolerances = std::iter::successors(Some(MAX_TOTAL_DIFFERENCE), |last| Some(last * DIFFERENCE_GROWTH));
    let mut sets = tolerances.find_map(|tolerance| gather(&others, tolerance)).unwrap_or_default();
    sets.sort_by_key(|tracks| tracks.len() > 1);
    let sets = named.into_iter().map(|track| vec![track]).chain(sets);
    sets.map(|tracks| RankFold { is_outlier: tracks.len() == 1, tracks }).collect()
}

/// Each track joins the first set whose first it is like. `None` if that takes too many.
fn gather(tracks: &[(TrackId, RankBehaviour)], tolerance: f64) -> Option<Vec<Vec<TrackId>>> {
    let mut sets: Vec<(&RankBehaviour, Vec<TrackId>)> = Vec::new();
    for (track, behaviour) in tracks {
        match sets.iter().position(|(first, _)| first.is_like(behaviour, tolerance)) {
            Some(set) => sets[set].1.push(*track),
            None if sets.len() == MAX_ROWS => return None,
            None => sets.push((behaviour, vec![*track])),
        }
    }
    Some(sets.into_iter().map(|(_, tracks)| tracks).collect())
}
