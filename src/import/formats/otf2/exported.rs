//! Our own export, in which collectives are matched and clocks aligned already.

use anyhow::{Context, Result, ensure};
use rustc_hash::FxHashMap;

use super::archive::{self, OpenArchive};
use super::location::{LocationEvents, RecordedTraffic};
use crate::ids::{ClockId, GroupId, OpId, QueueId, StreamId};
use crate::import::profile::limits::MAX_RANKS;
use crate::numbering::Numbering;
use crate::trace::exported::{ExportedJob, ExportedOp, ExportedRank};
use crate::trace::{
    Caveats, Clock, ClockSample, Event, Events, Group, JobInfo, MatchQueue, Omission, Op, Timeline, Track, Warning,
};
use crate::units::{Nanos, OpKind, Rank, Span};

const DAMAGED: &str = "its definitions are damaged; export it again";

struct ExportReader<'a> {
    archive: &'a OpenArchive<'a>,
    ranks: Vec<Rank>,
    timeline: Timeline,
    groups: Numbering<GroupId, (Vec<Rank>, Option<String>)>,
    /// By communicator. The pauses have none.
    queues: FxHashMap<Option<u64>, QueueId>,
}

pub fn timeline(archive: &OpenArchive<'_>) -> Result<Timeline> {
    let facts =
        archive.processes().map(|process| serde_json::from_str(&archive.all.property(process)).context(DAMAGED));
    let facts: Vec<ExportedRank> = facts.collect::<Result<_>>()?;
    let (ranks, job) = (Vec::from_iter(facts.iter().map(|one| one.rank)), facts[0].job);
    let ExportedJob { world_size, simulated, is_network_check, capabilities, step_source, is_partial, ends_early } =
        job;
    let fits = |size: u32| size <= MAX_RANKS && ranks.iter().all(|rank| rank.0 < size);
    ensure!(ranks.is_sorted_by(|a, b| a < b) && fits(world_size.unwrap_or(MAX_RANKS)), DAMAGED);

    let (locations, mut caveats) = (archive.locations(true)?, Caveats::default());
    caveats.warnings.extend(simulated.then(Warning::simulated));
    caveats.extend(archive::cut_short(&ranks, &locations));
    caveats.extend(
        world_size.and_then(|size| Omission::missing_ranks(size, false, |rank| ranks.binary_search(&rank).is_ok())),
    );
    let why = "so was the run that this was exported from".to_owned();
    let is_unsaid = ends_early || (is_partial && !caveats.completeness.is_partial());
    caveats.extend(is_unsaid.then(|| Omission::EndsEarly { ranks: ranks.clone(), why }));
    let job =
        JobInfo { source: "an OTF2 export".to_owned(), world_size, simulated, is_network_check, ..JobInfo::default() };
    let Caveats { completeness, warnings } = caveats;
    let timeline = Timeline { job, capabilities, step_source, completeness, warnings, ..Timeline::default() };
    let mut reader =
        ExportReader { archive, ranks, timeline, groups: Numbering::default(), queues: FxHashMap::default() };
    for ((process, facts), locations) in archive.processes().zip(facts).zip(locations) {
        reader.add(process, facts, &locations).context(DAMAGED)?;
    }
    Ok(reader.timeline)
}

impl ExportReader<'_> {
    fn add(&mut self, process: u64, facts: ExportedRank, locations: &[LocationEvents]) -> Option<()> {
        let (all, mut ops) = (&self.archive.all, Numbering::<OpId, Op>::default());
        let time = |ticks: Nanos| ticks + all.nanos(0);
        let span = |span: &Span| Span { start: time(span.start), end: time(span.end.max(span.start)) };
        let mut events = Vec::new();
        for (pause, sequence) in facts.pauses.iter().zip(0..) {
            let (name, queue) = (self.timeline.names.intern(OpKind::Boundary.name()), self.queue(None, facts.rank));
            let op = Op { queue, ..Op::plain(name, OpKind::Boundary, StreamId(u32::MAX)) };
            events.push((Event { span: span(pause), op: ops.number(op), sequence }, false));
        }
        for location in locations {
            self.add_events(facts.rank, location, &mut ops, &mut events)?;
        }
        events.sort_by_key(|(event, _)| (event.span.start, event.span.end));
        let mut counts = FxHashMap::default();
        for (event, _) in events.iter_mut().filter(|(_, is_counted)| *is_counted) {
            event.sequence = *counts.entry(ops.keys[event.op].queue).and_modify(|count| *count += 1).or_insert(0);
        }
        let hang_state = facts.hang_state.filter(|state| state.fits(facts.rank, self.timeline.job.world_size));
        self.timeline.hang_states.extend(hang_state);
        let clock_id = ClockId(facts.clock.min(self.timeline.tracks.len() as u32));
        self.timeline.tracks.push(Track {
            rank: facts.rank,
            file: self.archive.path.to_owned(),
            host: all.host(process).filter(|host| !host.starts_with("unnamed host ")).map(str::to_owned),
            process: None,
            device: facts.device,
            clock_id,
            wall_clock: false,
            clock: Clock::new(vec![ClockSample { at: Nanos::ZERO, ahead: Nanos::ZERO, error: facts.clock_error_ns }]),
            ops: ops.keys,
            events: Events::Loaded(events.into_iter().map(|(event, _)| event).collect()),
            steps: facts.steps.iter().map(|step| step.with_times(time)).collect(),
            gaps: facts.gaps.iter().map(span).collect(),
            host_spans: Default::default(),
        });
        Some(())
    }

    /// Each event comes with whether it is a collective, whose number is its place in its queue.
    fn add_events(
        &mut self,
        rank: Rank,
        own: &LocationEvents,
        ops: &mut Numbering<OpId, Op>,
        events: &mut Vec<(Event, bool)>,
    ) -> Option<()> {
        let all = &self.archive.all;
        let stream =
            StreamId(all.location_name(own.id).split([' ', ',']).nth(1).and_then(|id| id.parse().ok()).unwrap_or(0));
        let (mut operations, mut of_regions) = (own.operations.iter().peekable(), FxHashMap::default());
        for (place, call) in own.calls.iter().enumerate() {
            let mut op = (*of_regions.entry(call.region).or_insert_with(|| {
                let ExportedOp { op, planned_ns: planned, work_size } =
                    serde_json::from_str(all.description(call.region)).ok()?;
                let name = self.timeline.names.intern(all.region(call.region).0.trim_end_matches(" (unmatched)"));
                Some(Op { planned, work_size, ..Op::of_kernel(name, op.unwrap_or(OpKind::Wait), stream) })
            }))?;
            let (mut sequence, mut is_counted) = (0, false);
            while let Some(operation) = operations.next_if(|one| one.calls[1] <= place) {
                let bytes;
                (bytes, sequence, is_counted) = match operation.traffic {
                    RecordedTraffic::Collective { bytes: [bytes, _], .. } => (bytes, 0, true),
                    RecordedTraffic::Message { tag, bytes, .. } => (bytes, tag as u32, false),
                };
                (op.queue, op.bytes) =
                    (Some(self.queue(Some(operation.communicator), rank)?), (bytes > 0).then_some(bytes));
            }
            events.push((Event { span: call.span, op: ops.number(op), sequence }, is_counted));
        }
        Some(())
    }

    /// `None` unless `rank` is a member.
    fn queue(&mut self, communicator: Option<u64>, rank: Rank) -> Option<QueueId> {
        let queue = self.queues.get(&communicator).copied().or_else(|| self.add_queue(communicator))?;
        self.timeline.groups[self.timeline.group_of(queue)].ranks.binary_search(&rank).ok().map(|_| queue)
    }

    fn add_queue(&mut self, communicator: Option<u64>) -> Option<QueueId> {
        let (name, ranks) = match communicator {
            None => ("world: ranks", self.ranks.clone()),
            Some(id) => {
                let (name, members) = self.archive.all.communicator(id)?;
                (name, members.iter().map(|&place| self.ranks.get(place as usize).copied()).collect::<Option<_>>()?)
            }
        };
        let (label, inferred) =
            (name.rsplit_once(": rank").map(|(label, _)| label.to_owned()), name.ends_with(" (inferred)"));
        let group = ranks.is_sorted_by(|a, b| a < b).then(|| self.groups.number((ranks.clone(), label.clone())))?;
        let is_new = group == self.timeline.groups.next_key();
        self.timeline.groups.extend(is_new.then_some(Group { ranks, size: None, label, inferred }));
        let queue = self.timeline.queues.push_and_get_key(MatchQueue { group });
        self.queues.insert(communicator, queue);
        Some(queue)
    }
}
