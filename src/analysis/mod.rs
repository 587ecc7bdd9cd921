//! From a `Timeline` to `Findings`: what is wrong with a job, what that costs, and how sure it is.
//! docs/method.md gives the method.

mod arrivals;
mod bandwidth;
mod breakdown;
pub mod compare;
mod delays;
mod distribution;
pub mod evidence;
#[cfg(test)]
mod example;
mod finding;
pub mod hang;
mod host;
mod imbalance;
mod kernel_totals;
mod links;
mod occurrences;
pub mod overview;
mod pricing;
mod rerun;
mod skew;
pub mod steps;
mod stragglers;
mod sweep;
mod thresholds;
pub mod typical_step;
mod what_if;
pub mod windows;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::{Result, anyhow};

use self::arrivals::LatestArrival;
pub use self::bandwidth::Bandwidth;
use self::bandwidth::BandwidthSums;
pub use self::breakdown::Breakdown;
use self::evidence::{Evidence, Hang, SlowTransfers};
pub use self::evidence::{Lateness, Straggler};
pub use self::finding::{Cause, Explanation, Verdict};
use self::finding::{Cleared, Detector, Diagnosis, Finding, SweptJob};
pub use self::occurrences::Occurrence;
use self::occurrences::WorstOccurrences;
pub use self::skew::Skews;
use self::steps::Steps;
use self::sweep::SweepTotals;
pub use self::sweep::{TimeSpent, listing};
use self::thresholds::MAX_UNMATCHED_SHARE;
pub use self::what_if::Cost;
use crate::ids::{GroupId, TiVec, TrackId, ti_vec};
use crate::sets::ascending;
use crate::text::percent;
use crate::trace::{Timeline, Warning, WarningKind};
use crate::units::{Nanos, Rank, Span};

/// Every cause that is looked for. Each may use what those before it have put in the `Diagnosis`.
fn detectors(timeline: &Timeline) -> impl Detector {
    stragglers::StragglerDetector::new(timeline)
        .then(links::LinkDetector::new(timeline))
        .then(hang::HangDetector)
        .then(imbalance::ImbalanceDetector)
}

#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// Occurrences with more skew than this are listed.
    pub threshold: Nanos,
    /// How many of each kind; `None` for all.
    pub top: Option<usize>,
    pub window: Span,
}

impl Options {
    /// For those who want the figures, and no list of occurrences.
    pub fn listing_none(window: Span) -> Self {
        Self { threshold: Nanos::MAX, top: Some(0), window }
    }
}

pub struct Findings {
    pub options: Options,
    pub verdict: Verdict,
    /// The costliest first.
    pub all: Vec<Finding>,
    costs: pricing::JobCosts,
    pub cleared: Cleared,
    pub steps: Steps,
    /// The ranks that do the same work, in order of the lowest of each.
    pub stages: Vec<Vec<TrackId>>,
    pub breakdown: Breakdown,
    /// The most time first.
    pub bandwidth: Vec<Bandwidth>,
    /// Its kinds have the most skew first, and those that are only pairs last.
    pub skews: Skews,
    pub occurrences: Vec<Occurrence>,
    pub unmatched_events: u64,
    /// The idle gaps of the ranks that wait for others outside any recorded communication.
    pub unrecorded_waits: BTreeMap<TrackId, Vec<Span>>,
    /// The timeline's, and those of the analysis.
    pub warnings: Vec<Warning>,
}

pub fn analyze(timeline: &Timeline, options: Options) -> Result<Findings> {
    analyze_watched(timeline, options, |_| ())
}

/// `watch` is told what became of every communication event, so that it needs no sweep of its own.
fn analyze_watched(
    timeline: &Timeline,
    options: Options,
    watch: impl FnMut(sweep::MatchOutcome<'_>) + Send,
) -> Result<Findings> {
    let window = options.window;
    let mut skews = Skews::new(timeline, options.threshold);
    let mut worst = WorstOccurrences::new(options.threshold, options.top);
    let mut arrival = LatestArrival::default();
    let mut bandwidth = BandwidthSums::new(timeline);
    let mut detectors = detectors(timeline);
    let (totals, steps) = sweep_with_steps(timeline, window, watch, |collective| {
        skews.add(timeline, collective);
        worst.add(timeline, collective);
        arrival.add(timeline, collective);
        bandwidth.add(timeline, collective);
        detectors.add(timeline, collective);
    })?;
    skews.kinds.sort_by_key(|kind| (!kind.all.has_collectives, Reverse(kind.all.skew)));

    let job = SweptJob { timeline, window, steps: &steps, times: &totals.times };
    let mut diagnosis = Diagnosis::default();
    if timeline.job.is_network_check {
        let why = "netcheck's rounds are no training job, and are not judged here. Its own verdict is in summary.json";
        diagnosis.doubt(WarningKind::TooLittleEvidence.saying(why));
    } else if timeline.flight.is_some() && totals.events == 0 {
        let why =
            "these dumps have no times, so they can show a hang and nothing else. TORCH_NCCL_ENABLE_TIMING=1 adds skew";
        diagnosis.doubt(WarningKind::TooLittleEvidence.saying(why));
        hang::HangDetector.detect(&job, &mut diagnosis)?;
    } else {
        detectors.detect(&job, &mut diagnosis)?;
    }
    let costs = pricing::price(&job, &mut diagnosis)?;
    let (verdict, stages) = (verdict(timeline, &totals, &diagnosis), diagnosis.stages());

    let mut warnings = [timeline.warnings.clone(), Vec::from_iter(totals.warning()), diagnosis.warnings].concat();
    if verdict == Verdict::Undecided {
        for finding in diagnosis.findings.iter_mut().filter(|finding| finding.verdict == Some(Verdict::Undecided)) {
            warnings.push(finding.note.insert(time_lost(finding)).clone());
        }
        warnings.extend(diagnosis.unexplained_loss.into_iter().chain(arrival.warning(timeline, &skews)));
    }
    let steps = steps.within(window);
    let idle_gaps = |&track: &TrackId| (track, totals.times[track].idle.iter().map(|gap| gap.span).collect());
    Ok(Findings {
        options,
        verdict,
        all: costliest_first(diagnosis.findings),
        costs,
        cleared: diagnosis.cleared,
        breakdown: Breakdown::new(&totals.accounts, &steps.all),
        bandwidth: bandwidth.finish(),
        steps,
        stages,
        occurrences: worst.finish(skews.kinds.iter().map(|kind| kind.name)),
        skews,
        unmatched_events: totals.unmatched,
        unrecorded_waits: diagnosis.waiting_unrecorded.iter().map(idle_gaps).collect(),
        warnings,
    })
}

fn sweep_with_steps(
    timeline: &Timeline,
    window: Span,
    watch: impl FnMut(sweep::MatchOutcome<'_>) + Send,
    visit: impl FnMut(&sweep::Collective<'_>) + Send,
) -> Result<(SweepTotals, Steps)> {
    let (totals, steps) =
        rayon::join(|| sweep::each_watched_collective(timeline, window, watch, visit), || Steps::of(timeline));
    let (totals, steps) = (totals?, steps?);
    if totals.events == 0 && window != Span::ALWAYS { Err(empty_period(timeline)?) } else { Ok((totals, steps)) }
}

/// With no finding that calls for one, a job is healthy only if enough of it was seen.
fn verdict(timeline: &Timeline, totals: &SweepTotals, diagnosis: &Diagnosis) -> Verdict {
    let is_unseen = timeline.completeness.is_partial()
        || timeline.completeness.ends_early()
        || totals.unmatched as f64 > MAX_UNMATCHED_SHARE * totals.events as f64;
    let is_in_doubt = diagnosis.in_doubt || diagnosis.unexplained_loss.is_some();
    let least = if is_in_doubt || is_unseen { Verdict::Undecided } else { Verdict::Healthy };
    diagnosis.findings.iter().filter_map(|finding| finding.verdict).fold(least, Verdict::max)
}

fn time_lost(finding: &Finding) -> Warning {
    WarningKind::TimeLost.saying(format!(
        "{} of the time is lost, and no one rank is shown to be at fault: {}",
        percent(finding.saving.unwrap_or(0.0)),
        finding.explanation.evidence
    ))
}

/// A hang comes first, and a straggler that could not be priced before whatever could.
fn costliest_first(mut findings: Vec<Finding>) -> Vec<Finding> {
    let saving = |finding: &Finding| finding.saving.unwrap_or(if finding.cause == Cause::Hang { 2.0 } else { 1.0 });
    let alone = |finding: &Finding| finding.cost.map_or(0.0, |cost| cost.slowdown);
    findings.sort_by(|a, b| saving(b).total_cmp(&saving(a)).then(alone(b).total_cmp(&alone(a))));
    findings
}

/// A finding as reports show it. Stragglers of one cause are one, with the words of the worst.
pub struct ReportedFinding<'a> {
    pub cause: Cause,
    pub or_causes: &'a [Cause],
    /// Ascending.
    pub ranks: Vec<Rank>,
    pub saving: Option<f64>,
    pub from_step: Option<u64>,
    pub explanation: &'a Explanation,
}

impl Findings {
    fn standing(&self) -> impl Iterator<Item = &Finding> {
        self.all.iter().filter(|finding| !matches!(finding.evidence, Evidence::Withdrawn))
    }

    /// The costliest first.
    pub fn reported(&self, timeline: &Timeline) -> Vec<ReportedFinding<'_>> {
        let mut sets: Vec<Vec<&Finding>> = Vec::new();
        for finding in self.standing() {
            match sets.iter_mut().find(|set| set[0].goes_with(finding)) {
                Some(set) => set.push(finding),
                None => sets.push(vec![finding]),
            }
        }
        Vec::from_iter(sets.into_iter().map(|set| {
            let &Finding { cause, ref or_causes, saving, from_step, ref explanation, .. } = set[0];
            let tracks = ascending(set.iter().flat_map(|finding| &finding.subject).copied());
            let ranks = tracks.into_iter().map(|track| timeline.tracks[track].rank).collect();
            ReportedFinding { cause, or_causes, ranks, saving, from_step, explanation }
        }))
    }

    /// The worst first, each with its cost had it been the only one.
    pub fn stragglers(&self) -> impl Iterator<Item = (&Straggler, Option<Cost>)> + Clone {
        let mut all = Vec::from_iter(self.all.iter().filter_map(|finding| Some((finding.straggler()?, finding.cost))));
        let slowdown = |cost: Option<Cost>| cost.map_or(0.0, |cost| cost.slowdown);
        all.sort_by(|a, b| slowdown(b.1).total_cmp(&slowdown(a.1)));
        all.into_iter()
    }

    pub fn slow_transfers(&self) -> Option<&SlowTransfers> {
        self.all
            .iter()
            .find_map(|one| if let Evidence::SlowTransfers(slow) = &one.evidence { Some(slow) } else { None })
    }

    pub fn hang(&self) -> Option<&Hang> {
        self.all.iter().find_map(|one| if let Evidence::Hang(hang) = &one.evidence { Some(hang) } else { None })
    }

    /// Of all stragglers together.
    pub fn straggler_cost(&self) -> Option<Cost> {
        self.costs.stragglers
    }

    /// Of the slow transfers that were found. `None` where none was and some could not be checked.
    pub fn transfer_cost(&self) -> Option<Cost> {
        self.costs.transfers.filter(|_| self.cleared.links_checked || self.slow_transfers().is_some())
    }

    /// The job's time over its time with all work spread evenly and every transfer typical.
    pub fn ideal_slowdown(&self) -> Option<f64> {
        self.costs.ideal.map(|cost| cost.slowdown)
    }

    pub fn on_slow_hosts(&self, timeline: &Timeline) -> TiVec<TrackId, bool> {
        let mut is_on = ti_vec![false; timeline.tracks.len()];
        let slow = self.all.iter().filter(|finding| finding.cause == Cause::SlowTransfer);
        slow.flat_map(|finding| &finding.subject).for_each(|&track| is_on[track] = true);
        is_on
    }

    /// For each slow group, its transfers' time over that of like groups.
    pub fn transfer_factors(&self, timeline: &Timeline) -> TiVec<GroupId, Option<f64>> {
        let mut factors = ti_vec![None; timeline.groups.len()];
        let groups = self.slow_transfers().into_iter().flat_map(|slow| &slow.groups);
        groups.for_each(|slow| factors[slow.group] = Some(slow.factor));
        factors
    }
}

fn empty_period(timeline: &Timeline) -> Result<anyhow::Error> {
    let mut whole = None::<Span>;
    sweep::each_collective(timeline, Span::ALWAYS, |collective| {
        whole = Some(whole.map_or(collective.latest.span, |whole| whole.union(collective.latest.span)));
    })?;
    let there = whole.map(|Span { start, end }| {
        format!(" it runs from {:.6}s to {:.6}s, and", start.as_seconds(), end.as_seconds())
    });
    Ok(anyhow!(
        "no communication lies between --from and --to:{} a number without a unit is seconds",
        there.unwrap_or_default()
    ))
}
