//! The JSON of `analyze`. Scripts rely on these names: add to them, and never rename or remove one.

use serde::Serialize;
use serde_json::{Value, json};

use super::{facts, transfers};
use crate::analysis::evidence::{Hang, SlowHost};
use crate::analysis::{Bandwidth, Cost, Findings, Occurrence, ReportedFinding, Skews, Straggler, TimeSpent, Verdict};
use crate::ids::HostId;
use crate::text::sentence;
use crate::trace::{Timeline, Warning};
use crate::units::{Nanos, Rank};

/// Steps and occurrences can run to millions, so they are structs, which take less memory than a `Value`.
#[derive(Serialize)]
pub struct AnalysisDocument<'a> {
    verdict: Verdict,
    source: &'a str,
    simulated: bool,
    threshold_ns: Nanos,
    ranks_assumed: bool,
    links_checked: bool,
    links_note: Option<String>,
    ranks: Vec<Value>,
    steps: Vec<StepEntry>,
    groups: Vec<Value>,
    operations: Vec<Value>,
    bandwidth: &'a [Bandwidth],
    totals: Value,
    occurrences: Vec<OccurrenceEntry<'a>>,
    findings: Vec<Value>,
    stragglers: Vec<Value>,
    slow_hosts: Vec<Value>,
    hang: Option<&'a Hang>,
    warnings: &'a [Warning],
}

#[derive(Serialize)]
struct StepEntry {
    index: u64,
    start_ns: Nanos,
    duration_ns: Nanos,
    marked: bool,
    slow: bool,
    time: TimeEntry,
}

#[derive(Serialize)]
struct TimeEntry {
    compute_ns: Option<Nanos>,
    transfer_ns: Option<Nanos>,
    wait_ns: Option<Nanos>,
    idle_ns: Option<Nanos>,
}

impl TimeEntry {
    fn new(time: Option<TimeSpent>) -> Self {
        let [compute_ns, transfer_ns, wait_ns, idle_ns] = time.map_or([None; 4], |time| facts::parts(time).map(Some));
        Self { compute_ns, transfer_ns, wait_ns, idle_ns }
    }
}

#[derive(Serialize)]
struct OccurrenceEntry<'a> {
    name: &'a str,
    index: u64,
    step: Option<u64>,
    ranks: &'a [Rank],
    start_ns: Option<Nanos>,
    skew_ns: Nanos,
    last_rank: Option<Rank>,
}

pub fn analysis<'a>(timeline: &'a Timeline, findings: &'a Findings) -> AnalysisDocument<'a> {
    AnalysisDocument {
        verdict: findings.verdict,
        source: &timeline.job.source,
        simulated: timeline.job.simulated,
        threshold_ns: findings.options.threshold,
        ranks_assumed: timeline.job.ranks_assumed,
        links_checked: findings.cleared.links_checked,
        links_note: transfers::unchecked(timeline, findings),
        ranks: ranks(timeline, findings),
        steps: steps(findings),
        groups: groups(timeline, findings),
        operations: operations(timeline, &findings.skews),
        bandwidth: &findings.bandwidth,
        totals: totals(findings),
        occurrences: findings.occurrences.iter().map(|one| occurrence(timeline, one)).collect(),
        findings: findings.reported(timeline).iter().map(finding).collect(),
        stragglers: findings.stragglers().map(|(one, cost)| straggler(timeline, one, cost)).collect(),
        slow_hosts: findings.slow_transfers().map_or(Vec::new(), |slow| slow_hosts(timeline, &slow.hosts)),
        hang: findings.hang(),
        warnings: &findings.warnings,
    }
}

fn ranks(timeline: &Timeline, findings @ Findings { skews, .. }: &Findings) -> Vec<Value> {
    Vec::from_iter(timeline.tracks.iter_enumerated().zip(&skews.tracks).map(|((id, track), totals)| {
        json!({
            "rank": track.rank,
            "host": track.host.as_deref(),
            "pid": track.process.as_ref().map(|process| process.pid),
            "device": track.device,
            "clock_ahead_ns": skews.clock_ahead(timeline, id),
            "clock_error_ns": track.clock.error(),
            "collectives": totals.collectives,
            "times_last": totals.times_last,
            "wait_ns": totals.wait,
            "transfer_ns": totals.transfer,
            "time": TimeEntry::new(facts::time_of(findings, id)),
        })
    }))
}

fn steps(Findings { steps, breakdown, .. }: &Findings) -> Vec<StepEntry> {
    Vec::from_iter(steps.all.iter().zip(&breakdown.steps).map(|(step, &time)| StepEntry {
        index: step.number,
        start_ns: step.start,
        duration_ns: step.duration,
        marked: steps.marked,
        slow: breakdown.is_slow(step.number),
        time: TimeEntry::new(Some(time)),
    }))
}

fn groups(timeline: &Timeline, findings: &Findings) -> Vec<Value> {
    let factors = findings.transfer_factors(timeline);
    Vec::from_iter(timeline.communicating_groups().into_iter().map(|id| {
        json!({
            "ranks": timeline.groups[id].ranks,
            "label": timeline.groups[id].label.as_deref(),
            "inferred": timeline.groups[id].inferred,
            "collectives": findings.skews.groups[id].collectives,
            "skew_ns": findings.skews.groups[id].skew,
            "slow_transfer": factors[id].is_some(),
            "transfer_factor": factors[id],
        })
    }))
}

fn operations(timeline: &Timeline, skews: &Skews) -> Vec<Value> {
    Vec::from_iter(skews.kinds.iter().map(|kind| {
        json!({
            "name": timeline.names.get(kind.name),
            "count": kind.all.collectives,
            "over_threshold": kind.over_threshold,
            "skew_ns": kind.all.skew,
            "median_skew_ns": kind.skews.quantile(0.5),
            "p99_skew_ns": kind.skews.quantile(0.99),
            "wait_ns": kind.all.wait,
            "transfer_ns": kind.all.transfer,
        })
    }))
}

fn totals(findings: &Findings) -> Value {
    let total = &findings.skews.total;
    json!({
        "collectives": total.collectives,
        "skew_ns": total.skew,
        "wait_ns": total.wait,
        "transfer_ns": total.transfer,
        "unmatched_events": findings.unmatched_events,
        "slowdown": findings.straggler_cost().map(|cost| cost.slowdown),
        "ideal_slowdown": findings.ideal_slowdown(),
        "slow_from_step": findings.breakdown.slow_from_step,
        "time": TimeEntry::new(facts::has_times(findings).then(|| findings.breakdown.mean())),
        "transfer_slowdown": findings.transfer_cost().map(|cost| cost.slowdown),
    })
}

fn occurrence<'a>(timeline: &'a Timeline, occurrence: &Occurrence) -> OccurrenceEntry<'a> {
    OccurrenceEntry {
        name: timeline.names.get(occurrence.name),
        index: occurrence.index,
        step: occurrence.step,
        ranks: &timeline.groups[occurrence.group].ranks,
        start_ns: occurrence.members.last().map(|(_, span)| span.start),
        skew_ns: occurrence.skew,
        last_rank: occurrence.is_certain.then(|| timeline.tracks[occurrence.members[0].0].rank),
    }
}

fn finding(finding: &ReportedFinding<'_>) -> Value {
    json!({
        "cause": finding.cause,
        "or_causes": finding.or_causes,
        "ranks": finding.ranks,
        "saving": finding.saving,
        "from_step": finding.from_step,
        "evidence": sentence(&finding.explanation.evidence),
        "advice": sentence(&finding.explanation.advice),
    })
}

fn straggler(timeline: &Timeline, straggler: &Straggler, cost: Option<Cost>) -> Value {
    json!({
        "rank": timeline.tracks[straggler.track].rank,
        "kind": straggler.kind,
        "factor": straggler.factor,
        "tflops": straggler.tflops(timeline.job.tflops),
        "peer_tflops": timeline.job.tflops,
        "from_step": straggler.from_step,
        "stalls": straggler.stalls.count,
        "stalled_ns": straggler.stalls.time,
        "caused_wait_ns": cost.map(|cost| cost.wait),
        "slowdown": cost.map(|cost| cost.slowdown),
    })
}

/// Those that have a name.
fn slow_hosts(timeline: &Timeline, sets: &[Vec<SlowHost>]) -> Vec<Value> {
    let first_track = timeline.tracks.hosts().first_track;
    let name = |host: HostId| timeline.tracks[first_track[host]].host.as_deref();
    let hosts = sets.iter().flat_map(|set| set.iter().map(|one| (one, set.len() == 1)));
    Vec::from_iter(hosts.filter_map(|(&SlowHost { host, direction, only_peer }, singled_out)| {
        let only_peer = only_peer.and_then(name);
        Some(json!({ "host": name(host)?, "singled_out": singled_out, "direction": direction, "only_peer": only_peer }))
    }))
}
