//! From a `Timeline` to `Findings`: data with its doubts attached. docs/analysis.md gives the method.

mod blame;
mod clocks;
pub mod compare;
mod distribution;
pub mod energy;
pub mod hang;
mod links;
mod matching;
mod occurrences;
pub mod overview;
mod replay;
mod sets;
mod skew;
mod sweep;
pub mod windows;

use anyhow::{Result, anyhow};
use serde::Serialize;

use self::blame::Evidence;
pub use self::blame::{Lateness, Stalls};
pub use self::links::Links;
use self::links::Transfers;
pub use self::matching::prepare;
pub use self::occurrences::Occurrence;
use self::occurrences::Worst;
pub use self::replay::Cost;
pub use self::skew::Skews;
pub use self::sweep::listing;
use crate::trace::{Timeline, Warning, Work};
use crate::units::{Nanos, Span};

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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Healthy,
    Straggler,
    SlowTransfer,
    Hang,
    Undecided,
}

pub struct Straggler {
    pub track: usize,
    pub kind: Lateness,
    /// Its own work's time over a healthy rank's, stalls apart.
    pub factor: f64,
    pub stalls: Stalls,
    /// Had it been the only one.
    pub cost: Option<Cost>,
}

pub struct Findings {
    pub options: Options,
    pub verdict: Verdict,
    pub hang: Option<hang::Hang>,
    /// The worst first.
    pub stragglers: Vec<Straggler>,
    /// Of all stragglers together.
    pub cost: Option<Cost>,
    /// The track and factor of the slowest rank that was cleared.
    pub slowest_cleared: Option<(usize, f64)>,
    pub links: Links,
    /// Whether any host would have shown, had its transfers taken 1.25 times as long.
    pub links_checked: bool,
    /// Of the slow transfers that were found. `None` where none was and some could not be judged.
    pub transfer_cost: Option<Cost>,
    /// Its kinds have the most skew first, and those that are only pairs last.
    pub skews: Skews,
    pub occurrences: Vec<Occurrence>,
    pub unmatched_events: u64,
    /// The timeline's, and those of the analysis.
    pub warnings: Vec<Warning>,
}

/// `timeline` has been through `prepare`.
pub fn analyze(timeline: &Timeline, options: Options) -> Result<Findings> {
    let mut skews = Skews::new(timeline, options.threshold);
    let mut worst = Worst::new(options.threshold, options.top);
    let mut evidence = Evidence::new(timeline);
    let mut transfers = Transfers::new(timeline);
    let matched = sweep::each_collective(timeline, options.window, |collective| {
        skews.add(timeline, collective);
        worst.add(timeline, collective);
        evidence.add(timeline, collective);
        transfers.add(timeline, collective);
    })?;
    if matched.events == 0 && options.window != Span::ALWAYS {
        return Err(empty_period(timeline)?);
    }
    skews.kinds.sort_by_key(|kind| (!kind.all.has_collectives, std::cmp::Reverse(kind.all.skew)));

    let blame = evidence.judge(timeline, options.window)?;
    // Ranks that take turns on a core transfer as fast as the scheduler lets them, and groups that
    // were inferred only in part may be unlike in ways that do not show.
    let is_partial = timeline.warnings.iter().any(Warning::leaves_job_partial);
    let is_crowded = timeline.work == Work::Emulated { oversubscribed: true };
    let is_unsure = is_crowded || (is_partial && timeline.groups.iter().any(|group| group.inferred));
    let links = if is_unsure { Links::default() } else { transfers.judge(timeline, &blame.peers) };
    // Waiting in collectives that were not matched would stay in the replay, and understate the cost.
    let costs = if is_partial { None } else { replay::costs(timeline, options.window, &blame.suspects, &links)? };
    let straggler = |(index, suspect): (usize, &blame::Suspect)| Straggler {
        track: suspect.track,
        kind: suspect.kind,
        factor: suspect.factor,
        stalls: suspect.stalls,
        cost: costs.as_ref().and_then(|costs| costs.alone.get(index).copied()),
    };
    let mut stragglers: Vec<Straggler> = blame.suspects.iter().enumerate().map(straggler).collect();
    let slowdown = |straggler: &Straggler| straggler.cost.map_or(0.0, |cost| cost.slowdown);
    stragglers.sort_by(|a, b| slowdown(b).total_cmp(&slowdown(a)));

    let mut warnings = timeline.warnings.clone();
    warnings.extend(matched.warning());
    warnings.extend(blame.warnings);
    warnings.extend(links.waiting_group.map(|slow| {
        let group = &timeline.groups[slow.group];
        let missing = group.ranks.iter().copied().filter(|&rank| timeline.track_of(rank).is_none()).collect();
        Warning::WaitsForMissing { group: group.ranks.clone(), missing, factor: slow.factor }
    }));
    let hang = timeline.world_size.and_then(|size| hang::diagnose(size, &timeline.witnesses));
    let verdict = if hang.is_some() {
        Verdict::Hang
    } else if !stragglers.is_empty() {
        Verdict::Straggler
    } else if !links.slow_groups.is_empty() {
        Verdict::SlowTransfer
    } else if blame.in_doubt || is_partial || 2 * matched.unmatched > matched.events {
        Verdict::Undecided
    } else {
        Verdict::Healthy
    };
    let links_checked = !is_unsure && !timeline.lacks_ranks() && links.unchecked_hosts.is_empty();
    let is_judged = links_checked || !links.slow_groups.is_empty();
    Ok(Findings {
        options,
        links_checked,
        transfer_cost: costs.as_ref().filter(|_| is_judged).map(|costs| costs.transfers),
        verdict,
        hang,
        stragglers,
        cost: costs.map(|costs| costs.together),
        slowest_cleared: blame.slowest_cleared,
        occurrences: worst.finish(skews.kinds.iter().map(|kind| kind.name)),
        links,
        skews,
        unmatched_events: matched.unmatched,
        warnings,
    })
}

fn empty_period(timeline: &Timeline) -> Result<anyhow::Error> {
    let mut whole = None::<Span>;
    sweep::each_collective(timeline, Span::ALWAYS, |collective| {
        whole = Some(whole.map_or(collective.latest.span, |whole| whole.union(collective.latest.span)));
    })?;
    let seconds = |time: Nanos| time.as_f64() / 1e9;
    let there =
        whole.map(|Span { start, end }| format!(" it runs from {:.6}s to {:.6}s, and", seconds(start), seconds(end)));
    Ok(anyhow!(
        "no communication lies between --from and --to:{} a number without a unit is seconds",
        there.unwrap_or_default()
    ))
}
