//! A trace for Perfetto: a process for each rank, a thread for each stream, and a flow through each collective.

mod encoding;
mod json;
mod protobuf;

use std::path::Path;

use anyhow::Result;

use self::encoding::{Slice, SliceArgument, TraceEncoding, ViewerThread};
use super::file::{is_named, write_file};
use super::viewers::{StreamRows, rank_name};
use crate::analysis::listing::{ListedEvent, each_listed_event};
use crate::ids::{TiVec, TrackId, ti_vec};
use crate::report::tables::ExportedRun;
use crate::units::{Nanos, OpKind};

/// Chrome's JSON if the name ends in `.json`, and otherwise Perfetto's protobuf. `shift` is added to every time.
pub fn write(path: &Path, run: &ExportedRun<'_>, shift: Nanos) -> Result<()> {
    write_file(path, |out| match is_named(path, "json") {
        true => encode(run, shift, &mut json::ChromeJson::new(out, run.timeline, shift)?),
        false => encode(run, shift, &mut protobuf::Protobuf::new(out)?),
    })
}

fn encode(run: &ExportedRun<'_>, shift: Nanos, out: &mut impl TraceEncoding) -> Result<()> {
    let timeline = run.timeline;
    timeline.tracks.iter().try_for_each(|track| out.process(track.rank, &rank_name(timeline, track)))?;
    let mut rows: TiVec<TrackId, _> = ti_vec![(StreamRows::default(), Vec::new()); timeline.tracks.len()];
    let mut last_id = timeline.tracks.last().map_or(0, |track| u64::from(track.rank.0)) + 1;
    let (mut arguments, mut start) = (Vec::new(), None::<Nanos>);
    each_listed_event(timeline, run.findings.options.window, |event| {
        let (rows, threads) = &mut rows[event.track];
        let (row, new_name) = rows.place(event.op.stream, event.span);
        if let Some(name) = new_name {
            last_id += 1;
            threads.push(ViewerThread { rank: run.rank(event.track), id: last_id });
            out.thread(threads[row], &name, event.op.stream)?;
        }
        let span = event.span.later_by(shift);
        start = Some(start.map_or(span.start, |start| start.min(span.start)));
        describe(run, &event, &mut arguments);
        out.slice(&Slice {
            thread: threads[row],
            name: timeline.names.get(event.op.name),
            category: match event.is_matched() {
                None if event.op.kind == OpKind::Wait => "wait",
                None => "compute",
                Some(true) => "collective",
                Some(false) => "unmatched",
            },
            span,
            part: event.part,
            arguments: &arguments,
        })
    })?;
    out.finish(start.unwrap_or_default(), &run.findings.warnings)
}

/// The names are those of the tables' columns.
fn describe<'a>(
    run: &ExportedRun<'a>,
    event: &ListedEvent<'_>,
    arguments: &mut Vec<(&'static str, SliceArgument<'a>)>,
) {
    arguments.clear();
    let count = |name, count: Option<u64>| Some((name, SliceArgument::Number(count?.try_into().ok()?)));
    arguments.extend(count("iteration", event.iteration));
    if !event.op.kind.is_communication() {
        return;
    }
    arguments.push(("op", SliceArgument::Text(event.op.kind.name())));
    arguments.extend(count("bytes", event.op.bytes));
    if let Some((number, group)) = run.group_of(event.op) {
        arguments.extend(count("group", Some(number as u64)));
        arguments.extend(group.label.as_deref().map(|label| ("label", SliceArgument::Text(label))));
        arguments.push(("inferred", SliceArgument::Flag(group.inferred)));
    }
    if let Some(part) = event.part {
        arguments.extend(count("collective", Some(part.collective)));
        let times = [("skew_ns", part.skew), ("wait_ns", part.wait), ("transfer_ns", part.transfer)];
        arguments.extend(times.map(|(name, time)| (name, SliceArgument::Number(time.0))));
    }
}
