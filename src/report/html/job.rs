//! A job's figures, for a page. Times of events count from the start of the bins.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::packed::PageOp;
use super::summary::Lead;
use super::{diagnosis, energy, rails};
use crate::analysis::Findings;
use crate::analysis::overview::{Detail, Overview, TimeGrid};
use crate::analysis::windows::Rails;
use crate::energy::Energy;
use crate::ids::{NameId, TiVec, TrackId};
use crate::report::{facts, hang, notes, verdict};
use crate::text::rank_list;
use crate::trace::Timeline;
use crate::units::{Nanos, OpKind};

pub struct JobContents<'a> {
    pub timeline: &'a Timeline,
    pub findings: &'a Findings,
    pub overview: &'a Overview,
    pub detail: &'a Detail,
    pub rails: Option<&'a Rails>,
    pub energy: Option<&'a Energy>,
    /// What writes these findings and this timeline again, but for `-o` and the flags that keep a stretch.
    pub command: &'a str,
}

pub fn lead(&JobContents { timeline, findings, .. }: &JobContents<'_>) -> Lead {
    Lead {
        verdict: json!(findings.verdict),
        words: findings.hang().map_or_else(|| verdict::words(timeline, findings), hang::words_without_waits),
        simulated: timeline.job.simulated,
        facts: facts::of(timeline, findings),
        warnings: notes::besides_the_verdict(findings),
    }
}

pub fn body(contents: &JobContents<'_>, ops: &[PageOp]) -> Value {
    let &JobContents { timeline, findings, overview, detail, .. } = contents;
    let base = overview.bins.span.start;
    let grid = |grid: TimeGrid| json!({"start": grid.edge(0) - base, "step": grid.step(), "count": grid.count});
    let names = ops.iter().map(|op| op.name).chain(overview.collectives.iter().map(|one| one.name));
    let names: BTreeMap<NameId, &str> = names.map(|id| (id, timeline.names.get(id))).collect();
    let folds = overview.folds.iter().map(|fold| {
        let ranks = rank_list(fold.tracks.iter().map(|&track| timeline.tracks[track].rank));
        json!({"tracks": fold.tracks, "ranks": ranks, "outlier": fold.is_outlier})
    });
    let occurrences = overview.occurrences.iter();
    let occurrences = occurrences.map(|one| json!({"collective": overview.kept_ids[&one.key], "pair": one.is_pair}));
    let period = findings.options.window;
    let limits = [("from", period.start, Nanos::MIN), ("to", period.end, Nanos::MAX)];
    let limits = limits.iter().filter(|(_, time, open)| time != open).map(|(word, time, _)| format!("{word} {time}"));
    let mut body = json!({
        "command": contents.command,
        "period": limits.collect::<Vec<_>>().join(" "),
        // A number in JavaScript has too few digits for a time that counts from the epoch.
        "origin": timeline.origin.0.to_string(),
        "base": base.0.to_string(),
        "length": overview.bins.span.length(),
        "events": overview.events,
        "asked": detail.stretch.map(|span| json!({"from": span.start - base, "to": span.end - base, "tracks": detail.tracks})),
        "bins": grid(overview.bins),
        "columns": grid(overview.columns),
        "omits_pairs": overview.omits_pairs,
        "records_compute": timeline.capabilities.records_compute(),
        "findings": diagnosis::findings(timeline, findings, overview),
        "hang": findings.hang().map(|hang| diagnosis::hang(timeline, hang, overview, period)),
        "steps": steps(contents),
        "folds": Value::from_iter(folds),
        "replicas": overview.replicas,
        "kinds": kinds(contents),
        "bandwidth": findings.bandwidth,
        "occurrences": Value::from_iter(occurrences),
        "names": names,
        "rails": contents.rails.map(|found| rails::of(found, findings)),
        "energy": contents.energy.map(energy::of),
    });
    // `json!` would copy these, which are large.
    (body["ranks"], body["groups"], body["ops"]) = (ranks(contents), groups(contents), ops.iter().map(op).collect());
    body
}

fn op(&PageOp { name, kind, stream, bytes }: &PageOp) -> Value {
    let role = match kind {
        OpKind::Compute => "compute",
        OpKind::Wait => "wait",
        _ => "communication",
    };
    json!({"name": name, "role": role, "stream": stream, "bytes": bytes})
}

fn steps(&JobContents { findings: Findings { steps, breakdown, .. }, overview, .. }: &JobContents<'_>) -> Value {
    let bars = overview.step_bars.iter().map(|&place| {
        let (step, base) = (&steps.all[place], overview.bins.span.start);
        json!({
            "number": step.number,
            "from": step.extent.start - base,
            "to": step.extent.end - base,
            "duration": step.duration,
            "slow": breakdown.is_slow(step.number),
            "whole": step.is_whole,
            "time": facts::parts(breakdown.steps[place]),
        })
    });
    json!({
        "marked": steps.marked,
        "median": steps.median_duration(),
        "per_bar": overview.steps_per_bar,
        "bars": Value::from_iter(bars),
    })
}

fn ranks(&JobContents { timeline, findings, .. }: &JobContents<'_>) -> Value {
    let mut marks = TiVec::from_iter(findings.on_slow_hosts(timeline).iter().map(|is_on| is_on.then_some("slow link")));
    findings.stragglers().for_each(|(straggler, _)| marks[straggler.track] = Some("straggler"));
    let culprits = findings.hang().into_iter().flat_map(|hang| &hang.culprits);
    culprits
        .filter_map(|culprit| timeline.tracks.of_rank(culprit.rank))
        .for_each(|track| marks[track] = Some("culprit"));
    Value::from_iter(timeline.tracks.iter_enumerated().map(|(id, track)| {
        json!({
            "rank": track.rank,
            "host": track.host,
            "pid": track.process.as_ref().map(|process| process.pid),
            "process": track.process.as_ref().and_then(|process| process.name.as_ref()),
            "clock_error": timeline.tracks.clock_error_between(TrackId(0), id),
            "mark": marks[id],
            "time": facts::parts(findings.breakdown.ranks[id]),
        })
    }))
}

fn groups(&JobContents { timeline, findings, .. }: &JobContents<'_>) -> Value {
    let (slow, tracks) = (findings.transfer_factors(timeline), timeline.group_tracks());
    Value::from_iter(timeline.groups.iter_enumerated().map(|(id, group)| {
        let totals = &findings.skews.groups[id];
        json!({
            "ranks": rank_list(group.ranks.iter().copied()),
            "tracks": tracks[id],
            "label": group.label,
            "inferred": group.inferred,
            "pair": !totals.has_collectives,
            "count": totals.collectives,
            "skew": totals.skew,
            "wait": totals.wait,
            "transfer": totals.transfer,
            "slow_factor": slow[id],
        })
    }))
}

fn kinds(&JobContents { timeline, findings, overview, .. }: &JobContents<'_>) -> Value {
    Value::from_iter(findings.skews.kinds.iter().map(|kind| {
        json!({
            "name": timeline.names.get(kind.name),
            "count": kind.all.collectives,
            "median": kind.skews.quantile(0.5),
            "p99": kind.skews.quantile(0.99),
            "skew": kind.all.skew,
            "wait": kind.all.wait,
            "transfer": kind.all.transfer,
            "histogram": overview.skews.get(&kind.name).cloned().unwrap_or_default(),
        })
    }))
}
