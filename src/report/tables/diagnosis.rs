//! The tables of the diagnosis: what was found, and where the time went.

use anyhow::Result;

use super::batch::{Sink, TableColumns};
use crate::analysis::steps::Step;
use crate::analysis::{Bandwidth, Findings, ReportedFinding, TimeSpent};
use crate::ids::TrackId;
use crate::report::facts::time_of;
use crate::text::{sentence, value_name};
use crate::trace::Timeline;

pub fn findings(timeline: &Timeline, findings: &Findings, sink: Sink<'_>) -> Result<()> {
    TableColumns::<ReportedFinding<'_>>::new()
        .text("cause", |row| Some(<&str>::from(row.cause)))
        .text("or_causes", |row| spaced(row.or_causes.iter().map(<&str>::from)))
        .text("ranks", |row| spaced(row.ranks.iter()))
        .float("saving", |row| row.saving)
        .int("from_step", |row| row.from_step)
        .text("evidence", |row| Some(sentence(&row.explanation.evidence)))
        .text("advice", |row| Some(sentence(&row.explanation.advice)))
        .bool("simulated", |_| timeline.job.simulated)
        .list(sink, findings.reported(timeline))
}

pub fn breakdown(timeline: &Timeline, findings: &Findings, sink: Sink<'_>) -> Result<()> {
    let columns = TableColumns::<TrackId>::new().int("rank", |&track| Some(timeline.tracks[track].rank.0));
    with_time(columns, |&track| time_of(findings, track))
        .bool("simulated", |_| timeline.job.simulated)
        .list(sink, timeline.tracks.keys())
}

pub fn steps(timeline: &Timeline, Findings { steps, breakdown, .. }: &Findings, sink: Sink<'_>) -> Result<()> {
    let columns = TableColumns::<(&Step, &TimeSpent)>::new()
        .int("index", |(step, _)| Some(step.number))
        .time("start_ns", |(step, _)| step.start)
        .time("duration_ns", |(step, _)| step.duration)
        .bool("marked", |_| steps.marked)
        .bool("slow", |(step, _)| breakdown.is_slow(step.number));
    with_time(columns, |&(_, &time)| Some(time))
        .bool("simulated", |_| timeline.job.simulated)
        .list(sink, steps.all.iter().zip(&breakdown.steps))
}

pub fn bandwidth(timeline: &Timeline, findings: &Findings, sink: Sink<'_>) -> Result<()> {
    TableColumns::<&Bandwidth>::new()
        .text("op", |row| Some(row.op.name()))
        .text("group", |&row| Some(row.group.as_str()))
        .int("group_size", |row| Some(row.group_size))
        .int("bytes", |row| Some(row.bytes))
        .int("count", |row| Some(row.count))
        .float("algbw_gb_s", |row| row.algbw_gb_s)
        .float("busbw_gb_s", |row| row.busbw_gb_s)
        .bool("simulated", |_| timeline.job.simulated)
        .list(sink, &findings.bandwidth)
}

pub fn totals(timeline: &Timeline, findings: &Findings, sink: Sink<'_>) -> Result<()> {
    TableColumns::<&Findings>::new()
        .text("verdict", |job| Some(value_name(job.verdict)))
        .float("slowdown", |job| Some(job.straggler_cost()?.slowdown))
        .float("transfer_slowdown", |job| Some(job.transfer_cost()?.slowdown))
        .float("ideal_slowdown", |job| job.ideal_slowdown())
        .int("slow_from_step", |job| job.breakdown.slow_from_step)
        .bool("simulated", |_| timeline.job.simulated)
        .list(sink, [findings])
}

fn with_time<'a, R: 'a>(
    columns: TableColumns<'a, R>,
    of: impl Fn(&R) -> Option<TimeSpent> + Copy + 'a,
) -> TableColumns<'a, R> {
    columns
        .time("compute_ns", move |row| Some(of(row)?.compute))
        .time("transfer_ns", move |row| Some(of(row)?.transfer))
        .time("wait_ns", move |row| Some(of(row)?.wait))
        .time("idle_ns", move |row| Some(of(row)?.idle))
}

/// A list in one cell. `None` if it is empty.
fn spaced(items: impl Iterator<Item = impl ToString>) -> Option<String> {
    Some(Vec::from_iter(items.map(|item| item.to_string())).join(" ")).filter(|list| !list.is_empty())
}
