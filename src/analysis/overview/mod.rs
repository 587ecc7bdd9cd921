//! A picture of a whole run whose size does not grow with the run's length. docs/report.md gives the method.

mod bins;
mod census;
mod coverage;
mod finding_views;
mod folds;
mod histogram;
mod kept;
mod log;
mod replicas;
#[cfg(test)]
mod tests;
mod thresholds;
mod view;
mod watcher;

use anyhow::Result;
use rustc_hash::FxHashMap;

pub use self::bins::TimeGrid;
use self::census::TrackCensus;
use self::coverage::CoveragePlan;
use self::finding_views::ViewSearch;
pub use self::histogram::LogHistogram;
use self::log::CollectiveLog;
use self::replicas::ReplicaGrid;
use self::thresholds::{COLLECTIVES_PER_COLUMN, COLUMNS, MAX_STEP_BARS};
pub use self::view::{Detail, FindingView, KeptEvent, Overview, TrackView, ViewSubject};
use self::watcher::{SweepWatcher, WatchedTrack, most_bins, most_columns};
use super::windows::measured::RailFinder;
use super::windows::{GivenLayout, Rails};
use super::{Findings, Options, analyze_watched};
use crate::ids::{TiVec, TrackId, par_map};
use crate::trace::Timeline;
use crate::units::Span;

/// All that one sweep gives.
pub struct PicturedJob {
    pub findings: Findings,
    pub overview: Overview,
    /// Most jobs have none, and this then says why.
    pub rails: Result<Rails>,
}

pub fn picture(timeline: &Timeline, options: Options, layout: GivenLayout, detail: &Detail) -> Result<PicturedJob> {
    let mut watcher = SweepWatcher::new(timeline, options.window);
    let mut rails = RailFinder::new(timeline, layout, options.window);
    let findings = analyze_watched(timeline, options, |outcome| {
        watcher.add(outcome);
        rails.iter_mut().for_each(|rails| rails.add(outcome));
    })?;
    let rails = rails.and_then(|rails| rails.finish(findings.steps.clone()));
    Ok(PicturedJob { overview: overview(timeline, &findings, watcher, detail)?, findings, rails })
}

fn overview(timeline: &Timeline, findings: &Findings, watcher: SweepWatcher<'_>, detail: &Detail) -> Result<Overview> {
    let SweepWatcher { omits_pairs, tracks, skews, mut log, .. } = watcher;
    let replicas = ReplicaGrid::of(timeline, &findings.stages);
    let mut overview = Overview { omits_pairs, skews, replicas, ..Overview::default() };
    add_step_bars(&mut overview, findings);
    add_listed(&mut overview, timeline, findings, &mut log)?;

    let plan = CoveragePlan::new(timeline, findings, &overview.findings, detail);
    let census = par_map(&timeline.tracks, |_, track| TrackCensus::of(timeline, track, &plan.cuts));
    let census: TiVec<TrackId, TrackCensus> = census.into_iter().collect::<Result<_>>()?;
    add_bins(&mut overview, timeline, findings, &census, tracks);
    overview.folds = folds::of(timeline, findings, &overview);
    let covered = plan.cover(&census, &overview);
    overview.tracks.iter_mut().zip(covered).for_each(|(view, covered)| view.covered = covered);
    drop(census);

    let of_findings = overview.findings.iter().filter_map(|view| view.as_ref()?.collective);
    let listed = Vec::from_iter(overview.occurrences.iter().copied().chain(of_findings));
    kept::fill(timeline, &mut overview, &listed, &mut log)?;
    Ok(overview)
}

fn add_step_bars(overview: &mut Overview, Findings { steps, .. }: &Findings) {
    let (count, per_bar) = (steps.all.len(), steps.all.len().div_ceil(MAX_STEP_BARS).max(1));
    let longest = |first: usize| (first..count.min(first + per_bar)).max_by_key(|&place| steps.all[place].duration);
    overview.step_bars = (0..count).step_by(per_bar).filter_map(longest).collect();
    overview.steps_per_bar = per_bar;
}

/// The worst occurrences, and what shows each finding.
fn add_listed(
    overview: &mut Overview,
    timeline: &Timeline,
    findings: &Findings,
    log: &mut CollectiveLog,
) -> Result<()> {
    let keys = findings.occurrences.iter().map(|one| (one.name, one.group, one.index));
    let mut listed = FxHashMap::from_iter(keys.clone().map(|key| (key, None)));
    let reported = findings.reported(timeline);
    let mut searches = Vec::from_iter(reported.iter().map(|finding| ViewSearch::new(timeline, findings, finding)));
    log.for_each(timeline, |one| {
        listed.get_mut(&(one.name, one.group, one.index)).into_iter().for_each(|slot| *slot = Some(one));
        searches.iter_mut().for_each(|search| search.add(one));
    })?;
    overview.occurrences = keys.filter_map(|key| listed[&key]).collect();
    overview.findings = searches.into_iter().map(ViewSearch::finish).collect();
    Ok(())
}

fn add_bins(
    overview: &mut Overview,
    timeline: &Timeline,
    findings: &Findings,
    census: &TiVec<TrackId, TrackCensus>,
    watched: TiVec<TrackId, WatchedTrack>,
) {
    let extent = census.iter().filter_map(|track| track.extent).reduce(Span::union).unwrap_or_default();
    let busiest = findings.skews.tracks.iter().map(|tally| tally.collectives).max().unwrap_or(0) as usize;
    let columns = (busiest / COLLECTIVES_PER_COLUMN).clamp(*COLUMNS.start(), most_columns(timeline));
    let (bins, columns) = (TimeGrid::over(extent, most_bins(timeline)), TimeGrid::over(extent, columns));
    overview.tracks.extend(census.iter().zip(watched).map(|(census, watched)| {
        let end = census.extent.map(|extent| extent.end);
        let mut view = TrackView { total_lateness: watched.total_lateness, end, ..TrackView::default() };
        (view.bins, view.lateness) = (vec![Default::default(); bins.count], vec![None; columns.count]);
        [&census.bins, &watched.held].iter().for_each(|part| part.pour(bins, &mut view.bins));
        watched.lateness.pour(columns, &mut view.lateness);
        view
    }));
    overview.events = census.iter().flat_map(|track| &track.counts).map(|&count| u64::from(count)).sum();
    (overview.bins, overview.columns) = (bins, columns);
}
