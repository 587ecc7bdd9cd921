//! The one definition of each table that CSV, Parquet and Python hand out. Scripts rely on these columns: add to
//! them, and never rename or remove one. docs/export.md describes them.

mod batch;
mod diagnosis;
mod windows;

use anyhow::Result;

#[cfg(any(feature = "parquet", feature = "python"))]
pub use self::batch::Batch;
use self::batch::TableColumns;
pub use self::batch::{ColumnValues, Sink};
use crate::analysis::listing::{ListedCollective, ListedEvent, each_listed_collective, each_listed_event};
use crate::analysis::windows::{Rail, Rails};
use crate::analysis::{Cost, Findings, Straggler};
use crate::ids::{GroupId, TiVec, TrackId, ti_vec};
use crate::trace::{Group, Op, Timeline, Warning};
use crate::units::Rank;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Table {
    Events,
    Collectives,
    Ranks,
    Groups,
    Stragglers,
    Findings,
    Breakdown,
    Steps,
    Bandwidth,
    Totals,
    Warnings,
    Windows,
    #[value(name = "node_windows", alias = "node-windows")]
    NodeWindows,
}

impl Table {
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Whether its rows come from `ExportedRun::rails`.
    pub fn is_of_rails(self) -> bool {
        matches!(self, Self::Windows | Self::NodeWindows)
    }
}

/// What there is to export.
pub struct ExportedRun<'a> {
    pub timeline: &'a Timeline,
    pub findings: &'a Findings,
    /// None, unless a table of windows is wanted.
    rails: &'a [Rail],
    /// Each group's place among the `groups` of `analyze --json`.
    group_numbers: TiVec<GroupId, Option<usize>>,
}

impl<'a> ExportedRun<'a> {
    pub fn new(timeline: &'a Timeline, findings: &'a Findings) -> Self {
        let mut group_numbers = ti_vec![None; timeline.groups.len()];
        for (number, group) in timeline.communicating_groups().into_iter().enumerate() {
            group_numbers[group] = Some(number);
        }
        Self { timeline, findings, rails: &[], group_numbers }
    }

    pub fn with_rails(self, found: Option<&'a Rails>) -> Self {
        Self { rails: found.map_or(&[], |found| &found.rails), ..self }
    }

    pub fn rank(&self, track: TrackId) -> Rank {
        self.timeline.tracks[track].rank
    }

    /// The number and the group that `op` is known to belong to.
    pub fn group_of(&self, op: &Op) -> Option<(usize, &'a Group)> {
        let group = self.timeline.group_of(op.queue?);
        Some((self.group_numbers[group]?, &self.timeline.groups[group]))
    }

    pub fn stream(&self, table: Table, sink: Sink<'_>) -> Result<()> {
        match table {
            Table::Events => self.events(sink),
            Table::Collectives => self.collectives(sink),
            Table::Ranks => self.ranks(sink),
            Table::Groups => self.groups(sink),
            Table::Stragglers => self.stragglers(sink),
            Table::Findings => diagnosis::findings(self.timeline, self.findings, sink),
            Table::Breakdown => diagnosis::breakdown(self.timeline, self.findings, sink),
            Table::Steps => diagnosis::steps(self.timeline, self.findings, sink),
            Table::Bandwidth => diagnosis::bandwidth(self.timeline, self.findings, sink),
            Table::Totals => diagnosis::totals(self.timeline, self.findings, sink),
            Table::Warnings => self.warnings(sink),
            Table::Windows => windows::of_rails(self.rails, self.timeline.job.simulated, sink),
            Table::NodeWindows => windows::of_nodes(self.rails, self.timeline.job.simulated, sink),
        }
    }

    fn events(&self, sink: Sink<'_>) -> Result<()> {
        let timeline = self.timeline;
        TableColumns::<ListedEvent<'_>>::new()
            .int("rank", |event| Some(self.rank(event.track).0))
            .int("stream", |event| Some(event.op.stream.0))
            .int("iteration", |event| event.iteration)
            .text("name", |event| Some(timeline.names.get(event.op.name)))
            .text("op", |event| Some(event.op.kind.name()))
            .time("start_ns", |event| event.span.start)
            .time("end_ns", |event| event.span.end)
            .time("duration_ns", |event| event.span.length())
            .int("bytes", |event| event.op.bytes)
            .int("group", |event| Some(self.group_of(event.op)?.0))
            .bool("inferred", |event| Some(self.group_of(event.op)?.1.inferred))
            .bool("matched", ListedEvent::is_matched)
            .int("collective", |event| Some(event.part?.collective))
            .time("wait_ns", |event| Some(event.part?.wait))
            .time("transfer_ns", |event| Some(event.part?.transfer))
            .bool("simulated", |_| timeline.job.simulated)
            .stream(sink, |push| each_listed_event(timeline, self.findings.options.window, push))
    }

    fn collectives(&self, sink: Sink<'_>) -> Result<()> {
        let timeline = self.timeline;
        let group = |row: &ListedCollective| &timeline.groups[row.group];
        TableColumns::<ListedCollective>::new()
            .int("collective", |row| Some(row.id))
            .text("name", |row| Some(timeline.names.get(row.name)))
            .text("op", |row| Some(row.kind.name()))
            .int("index", |row| Some(row.index))
            .int("group", |row| self.group_numbers[row.group])
            .text("label", |row| group(row).label.as_deref())
            .bool("inferred", |row| group(row).inferred)
            .int("members", |row| Some(row.members))
            .int("missing_members", |row| {
                group(row).size.unwrap_or(group(row).ranks.len()).checked_sub(row.members as usize)
            })
            .int("bytes", |row| row.bytes)
            .time("start_ns", |row| row.span.start)
            .time("last_start_ns", |row| row.last_start)
            .time("end_ns", |row| row.span.end)
            .time("skew_ns", ListedCollective::skew)
            .time("clock_error_ns", |row| row.clock_error)
            .int("last_rank", |row| Some(self.rank(row.last_track?).0))
            .time("wait_ns", |row| row.wait)
            .time("transfer_ns", |row| row.transfer)
            .bool("simulated", |_| timeline.job.simulated)
            .stream(sink, |push| each_listed_collective(timeline, self.findings.options.window, push))
    }

    fn ranks(&self, sink: Sink<'_>) -> Result<()> {
        let (tracks, totals) = (&self.timeline.tracks, &self.findings.skews.tracks);
        TableColumns::<TrackId>::new()
            .int("rank", |&track| Some(tracks[track].rank.0))
            .text("host", |&track| tracks[track].host.as_deref())
            .int("pid", |&track| Some(tracks[track].process.as_ref()?.pid))
            .text("process", |&track| tracks[track].process.as_ref()?.name.as_deref())
            .int("device", |&track| tracks[track].device)
            .text("file", |&track| Some(tracks[track].file.to_string_lossy()))
            .time("clock_ahead_ns", |&track| self.findings.skews.clock_ahead(self.timeline, track))
            .time("clock_error_ns", |&track| tracks[track].clock.error())
            .int("collectives", |&track| Some(totals[track].collectives))
            .int("times_last", |&track| Some(totals[track].times_last))
            .time("wait_ns", |&track| totals[track].wait)
            .time("transfer_ns", |&track| totals[track].transfer)
            .bool("simulated", |_| self.timeline.job.simulated)
            .list(sink, tracks.keys())
    }

    fn groups(&self, sink: Sink<'_>) -> Result<()> {
        let groups = &self.timeline.groups;
        let members = |group: GroupId| groups[group].ranks.iter().map(move |&rank| (group, rank));
        TableColumns::<(GroupId, Rank)>::new()
            .int("group", |&(group, _)| self.group_numbers[group])
            .text("label", |&(group, _)| groups[group].label.as_deref())
            .bool("inferred", |&(group, _)| groups[group].inferred)
            .int("rank", |&(_, rank)| Some(rank.0))
            .bool("missing", |&(_, rank)| self.timeline.tracks.of_rank(rank).is_none())
            .list(sink, self.timeline.communicating_groups().into_iter().flat_map(members))
    }

    fn stragglers(&self, sink: Sink<'_>) -> Result<()> {
        let tracks = &self.timeline.tracks;
        TableColumns::<(&Straggler, Option<Cost>)>::new()
            .int("rank", |(straggler, _)| Some(tracks[straggler.track].rank.0))
            .text("host", |(straggler, _)| tracks[straggler.track].host.as_deref())
            .text("kind", |(straggler, _)| Some(<&str>::from(straggler.kind)))
            .float("factor", |(straggler, _)| straggler.factor)
            .int("stalls", |(straggler, _)| Some(straggler.stalls.count))
            .time("stalled_ns", |(straggler, _)| straggler.stalls.time)
            .time("caused_wait_ns", |&(_, cost)| Some(cost?.wait))
            .float("slowdown", |&(_, cost)| Some(cost?.slowdown))
            .bool("simulated", |_| self.timeline.job.simulated)
            .int("from_step", |(straggler, _)| straggler.from_step)
            .float("tflops", |(straggler, _)| straggler.tflops(self.timeline.job.tflops))
            .float("peer_tflops", |_| self.timeline.job.tflops)
            .list(sink, self.findings.stragglers())
    }

    fn warnings(&self, sink: Sink<'_>) -> Result<()> {
        TableColumns::<&Warning>::new()
            .text("kind", |warning| Some(warning.kind.as_ref()))
            .text("message", |warning| Some(warning.to_string()))
            .list(sink, &self.findings.warnings)
    }
}
