//! An OTF2 archive: a process for each rank, a location for each stream, and a communicator for each queue.
//!
//! Ranks are written one after another, since the library holds megabytes and a file for each open location.

mod library;
mod matches;

use std::path::Path;

use anyhow::Result;

use self::library::{Definition, Definitions, MAX_STRING_CHARS, Otf2Archive, Otf2Record, PARADIGM_MPI, UNDEFINED};
use self::matches::MatchIndex;
use super::file::CREATOR;
use super::viewers::{StreamRows, rank_name};
use crate::ids::{GroupId, NameId, QueueId, TiVec, TrackId, ids};
use crate::numbering::Numbering;
use crate::report::tables::ExportedRun;
use crate::text::{printable, rank_list};
use crate::trace::exported::{ExportedJob, ExportedOp, ExportedRank, RANK_PROPERTY, READS_BACK};
use crate::trace::{Event, Op, Timeline};
use crate::units::{Nanos, OpKind, Span};

const PARADIGM_USER: u8 = 1;
const GROUP_COMM_LOCATIONS: u8 = 4;
const GROUP_COMM: u8 = 5;

/// Its `OTF2_RegionRole`, and its `OTF2_CollectiveOp` if it is one.
fn codes(kind: OpKind) -> (u8, Option<u8>) {
    const FUNCTION: u8 = 1;
    const ONE_TO_ALL: u8 = 23;
    const ALL_TO_ONE: u8 = 24;
    const ALL_TO_ALL: u8 = 25;
    const OTHER_COLLECTIVE: u8 = 26;
    const POINT_TO_POINT: u8 = 28;
    match kind {
        OpKind::Compute | OpKind::Boundary | OpKind::Wait => (FUNCTION, None),
        OpKind::Broadcast => (ONE_TO_ALL, Some(1)),
        OpKind::AllGather => (ALL_TO_ALL, Some(6)),
        OpKind::AllToAll => (ALL_TO_ALL, Some(8)),
        OpKind::AllReduce => (ALL_TO_ALL, Some(11)),
        OpKind::Reduce => (ALL_TO_ONE, Some(12)),
        OpKind::ReduceScatter => (ALL_TO_ALL, Some(13)),
        // Who sent to whom is unknown, which is what MPI_Alltoallv allows.
        OpKind::SendRecv => (POINT_TO_POINT, Some(9)),
        OpKind::Send | OpKind::Recv => (POINT_TO_POINT, None),
        OpKind::Unknown => (OTHER_COLLECTIVE, None),
    }
}

ids! {
    /// In `ArchiveWriter::regions`.
    struct RegionId;
    /// In `ArchiveWriter::comms`.
    struct CommId;
}

struct ClosedLocation {
    id: u64,
    name: String,
    records: u64,
}

struct ArchiveWriter<'a> {
    timeline: &'a Timeline,
    period: Span,
    shift: Nanos,
    matches: MatchIndex,
    group_tracks: TiVec<GroupId, Vec<TrackId>>,
    /// Each is a name, what it does, and whether it is communication that was not matched.
    regions: Numbering<RegionId, (NameId, ExportedOp, bool)>,
    comms: Numbering<CommId, QueueId>,
    locations: TiVec<TrackId, Vec<ClosedLocation>>,
    pauses: TiVec<TrackId, Vec<Span>>,
    extent: Option<Span>,
}

/// Writes `anchor`, and beside it a `.def` file and a folder of the same stem. `shift` is added to every time.
pub fn write(anchor: &Path, run: &ExportedRun<'_>, shift: Nanos) -> Result<()> {
    let (timeline, period) = (run.timeline, run.findings.options.window);
    let mut description = format!("{READS_BACK} of {}", printable(&timeline.job.source));
    for warning in &run.findings.warnings {
        description += &format!("\nwarning: {}", printable(&warning.message));
    }
    let mut writer = ArchiveWriter {
        timeline,
        period,
        shift,
        matches: MatchIndex::new(timeline, period)?,
        group_tracks: timeline.group_tracks(),
        regions: Numbering::default(),
        comms: Numbering::default(),
        locations: TiVec::new(),
        pauses: TiVec::new(),
        extent: None,
    };
    let archive = Otf2Archive::create(anchor, CREATOR, &description)?;
    timeline.tracks.keys().try_for_each(|track| writer.events(&archive, track))?;
    let mut definitions = archive.definitions()?;
    writer.define_places(&mut definitions)?;
    writer.define_operations(&mut definitions)?;
    archive.close()
}

impl ArchiveWriter<'_> {
    fn ticks(&self, time: Nanos) -> u64 {
        (time + self.shift).0.cast_unsigned()
    }

    fn events(&mut self, archive: &Otf2Archive, id: TrackId) -> Result<()> {
        let track = &self.timeline.tracks[id];
        let (mut rows, mut open, mut pauses) = (StreamRows::default(), Vec::new(), Vec::new());
        for chunk in track.events.chunks() {
            for &event in chunk?.iter() {
                let (op, span) = (&track.ops[event.op], self.timeline.aligned(track, event.span));
                let queue = self.matches.queue(id, op, event);
                let is_wanted =
                    queue.map_or(self.period.contains(span.start), |queue| self.matches.is_wanted(queue, event));
                if op.kind == OpKind::Boundary {
                    pauses.extend(self.period.overlaps(span).then_some(span.later_by(self.shift)));
                }
                if op.kind == OpKind::Boundary || !is_wanted {
                    continue;
                }
                let (row, new_name) = rows.place(op.stream, span);
                if let Some(name) = new_name {
                    open.push((archive.location()?, name));
                }
                self.extent = Some(self.extent.map_or(span, |extent| extent.union(span)));
                let is_unmatched = op.kind.is_communication() && queue.is_none();
                let kind = (op.kind != OpKind::Wait).then_some(op.kind);
                let does = ExportedOp { op: kind, planned_ns: op.planned, work_size: op.work_size };
                let RegionId(region) = self.regions.number((op.name, does, is_unmatched));
                let [first, last] = queue.map_or([None; 2], |queue| self.communication(id, op, event, queue));
                let (location, start, end) = (&mut open[row].0, self.ticks(span.start), self.ticks(span.end));
                location.write(start, Otf2Record::Enter { region })?;
                first.into_iter().try_for_each(|record| location.write(start, record))?;
                last.into_iter().try_for_each(|record| location.write(end, record))?;
                location.write(end, Otf2Record::Leave { region })?;
            }
        }
        self.pauses.push(pauses);
        if open.is_empty() {
            open.push((archive.location()?, "no events".to_owned()));
        }
        let close = |(location, name): (library::Location<'_>, String)| {
            Ok(ClosedLocation { id: location.id, name, records: location.close()? })
        };
        self.locations.push(open.into_iter().map(close).collect::<Result<_>>()?);
        Ok(())
    }

    /// What follows the entry of a matched event, and what precedes its exit.
    fn communication(&mut self, track: TrackId, op: &Op, event: Event, queue: QueueId) -> [Option<Otf2Record>; 2] {
        let members = &self.group_tracks[self.timeline.group_of(queue)];
        let (comm, tag, bytes) = (self.comms.number(queue).0, event.sequence, op.bytes.unwrap_or(0));
        let peer = (members.len() == 2).then(|| u32::from(members[0] == track));
        match (op.kind, codes(op.kind).1) {
            (OpKind::Send, _) => [peer.map(|to| Otf2Record::Send { to, comm, tag, bytes }), None],
            (OpKind::Recv, _) => [None, peer.map(|from| Otf2Record::Receive { from, comm, tag, bytes })],
            (_, Some(op)) => [Some(Otf2Record::CollectiveBegin), Some(Otf2Record::CollectiveEnd { op, comm, bytes })],
            (_, None) => [None, None],
        }
    }

    fn define_places(&self, out: &mut Definitions<'_>) -> Result<()> {
        let (timeline, extent) = (self.timeline, self.extent.unwrap_or_default());
        let (start, length) = (self.ticks(extent.start), extent.length().0.cast_unsigned());
        out.write("", Definition::Clock { start, length })?;
        out.write("job", Definition::Node { id: 0, class: "machine", parent: UNDEFINED })?;
        let hosts = timeline.tracks.hosts();
        for (id, &first) in (1..).zip(&hosts.first_track) {
            let name = timeline.tracks[first].host.clone().unwrap_or_else(|| format!("unnamed host {id}"));
            out.write(&name, Definition::Node { id, class: "node", parent: 0 })?;
        }
        for ((TrackId(id), track), host) in timeline.tracks.iter_enumerated().zip(hosts.of_track) {
            out.write(&rank_name(timeline, track), Definition::Process { id, node: host.0 + 1 })?;
        }
        for track in timeline.tracks.keys() {
            let json = Vec::from_iter(serde_json::to_string(&self.rank_facts(track))?.chars());
            for part in json.chunks(MAX_STRING_CHARS) {
                out.write(RANK_PROPERTY, Definition::Property { process: track.0, value: &String::from_iter(part) })?;
            }
        }
        for (TrackId(process), locations) in self.locations.iter_enumerated() {
            for ClosedLocation { id, name, records } in locations {
                out.write(name, Definition::Location { id: *id, process, records: *records })?;
            }
        }
        Ok(())
    }

    fn rank_facts(&self, id: TrackId) -> ExportedRank {
        let (timeline @ Timeline { job, completeness, .. }, track) = (self.timeline, &self.timeline.tracks[id]);
        let steps = track.steps.iter().map(|step| step.with_times(|time| track.clock.aligned(time) - timeline.origin));
        let steps = steps.filter(|step| self.period.contains(step.begins) && self.period.contains(step.ends));
        ExportedRank {
            rank: track.rank,
            device: track.device,
            clock: track.clock_id.0,
            clock_error_ns: track.clock.error(),
            steps: steps.map(|step| step.with_times(|time| time + self.shift)).collect(),
            gaps: track.gaps.iter().map(|&gap| timeline.aligned(track, gap).later_by(self.shift)).collect(),
            pauses: self.pauses[id].clone(),
            hang_state: timeline.hang_states.get(usize::from(id)).cloned(),
            job: ExportedJob {
                world_size: job.world_size,
                simulated: job.simulated,
                is_network_check: job.is_network_check,
                capabilities: timeline.capabilities,
                step_source: timeline.step_source,
                is_partial: completeness.is_partial(),
                ends_early: completeness.ends_early(),
            },
        }
    }

    fn define_operations(&self, out: &mut Definitions<'_>) -> Result<()> {
        let timeline = self.timeline;
        for (RegionId(id), &(name, does, is_unmatched)) in self.regions.keys.iter_enumerated() {
            let (kind, description) = (does.op.unwrap_or(OpKind::Wait), &serde_json::to_string(&does)?);
            let name = format!("{}{}", timeline.names.get(name), if is_unmatched { " (unmatched)" } else { "" });
            let paradigm = if kind.is_communication() { PARADIGM_MPI } else { PARADIGM_USER };
            out.write(&name, Definition::Region { id, description, role: codes(kind).0, paradigm })?;
        }
        let firsts: Vec<u64> = self.locations.iter().map(|locations| locations[0].id).collect();
        out.write("ranks", Definition::Group { id: 0, kind: GROUP_COMM_LOCATIONS, members: &firsts })?;
        for (CommId(id), &queue) in self.comms.keys.iter_enumerated() {
            let index = timeline.group_of(queue);
            let group = &timeline.groups[index];
            let label = group.label.as_ref().map_or(String::new(), |label| format!("{label}: "));
            let inferred = if group.inferred { " (inferred)" } else { "" };
            let name = format!("{label}{}{inferred}", rank_list(group.ranks.iter().copied()));
            let members: Vec<u64> = self.group_tracks[index].iter().map(|track| track.0.into()).collect();
            out.write(&name, Definition::Group { id: id + 1, kind: GROUP_COMM, members: &members })?;
            out.write(&name, Definition::Comm { id, group: id + 1 })?;
        }
        Ok(())
    }
}
