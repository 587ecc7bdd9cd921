//! Makes tracks, groups and queues of a run's traces.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Result;
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use super::events::{self, SequenceLayout, TraceEvents};
use super::run::{describe, incomplete, missing, open_run};
use super::track::{self, SharedClocks};
use super::{products, recorded};
use crate::ids::{GroupId, NameId, OpId, QueueId, StreamId, TiVec};
use crate::numbering::Numbering;
use crate::trace::native::{GroupRecord, Header, Layout, OpRecord, RECORDED, RankHangState, Sequence, TraceFile};
use crate::trace::network::NETCHECK;
use crate::trace::{Capabilities, ComputeRecord, Events, Group, JobInfo, MatchQueue, Op, Timeline, Warning};
use crate::units::{OpKind, Rank};

/// No operation runs on it.
const BOUNDARY_STREAM: StreamId = StreamId(1 << u8::BITS);

pub fn load(paths: &[PathBuf]) -> Result<Timeline> {
    let (files, mut caveats) = open_run(paths, TraceFile::open)?;
    let (pace, tflops) = products::healthy_pace(&files).unzip();
    let Header { simulated, world_size, origin_ns, .. } = files[0].header;
    let crowded = files.iter().map(|file| &file.header).find(|header| header.local_ranks > header.local_cores);
    let is_rebalanced = files.iter().flat_map(|file| &file.sequences).any(|sequence| sequence.samples.is_some());
    caveats.warnings.extend(simulated.then(Warning::simulated));
    caveats.warnings.extend(crowded.map(|one| Warning::oversubscribed(&one.host, one.local_ranks, one.local_cores)));
    caveats.extend(incomplete(&files));
    caveats.warnings.extend(is_rebalanced.then(Warning::rebalanced));
    caveats.extend(missing(&files));
    let timeline = Timeline {
        job: JobInfo {
            source: describe(&files),
            world_size: Some(world_size),
            simulated,
            backend: (!simulated).then(|| files[0].header.backend.clone()),
            is_network_check: files[0].header.mode == NETCHECK,
            tflops,
            ..JobInfo::default()
        },
        origin: origin_ns,
        capabilities: Capabilities {
            compute: ComputeRecord::Planned,
            boundary_events: true,
            hang_states: true,
            times_gpus: files.iter().all(products::times_gpu),
            oversubscribed: crowded.is_some(),
            ..Capabilities::default()
        },
        hang_states: hang_states(&files),
        completeness: caveats.completeness,
        warnings: caveats.warnings,
        ..Timeline::default()
    };
    if files[0].header.mode == RECORDED {
        return recorded::complete(timeline, &files);
    }
    let mut builder = RunBuilder { timeline, pace, ..RunBuilder::default() };
    let (mut ops, layouts) = (Vec::from_iter(files.iter().map(|file| builder.ops(file))), Mutex::default());
    let events: Vec<Events> = files.par_iter().zip(&mut ops).map(|(file, ops)| ops.events(file, &layouts)).collect();
    let (mut timeline, mut clocks) = (builder.timeline, SharedClocks::default());
    timeline.tracks.reserve_exact(files.len());
    for ((file, ops), events) in files.into_iter().zip(ops).zip(events) {
        let clock = clocks.of(&file, &timeline.tracks);
        timeline.tracks.push(track::of(&file, clock, ops.all, events));
    }
    Ok(timeline)
}

fn hang_states(files: &[TraceFile]) -> Vec<RankHangState> {
    let hung = files.iter().any(|file| file.last_state.is_some());
    let states = files.iter().filter(|_| hung).map(|file| (&file.header, file.last_state.clone()));
    states.map(|(header, state)| RankHangState { rank: header.rank, host: header.host.clone(), state }).collect()
}

#[derive(Default)]
struct RunBuilder {
    timeline: Timeline,
    /// By which planned times are multiplied.
    pace: Option<f64>,
    groups: FxHashMap<GroupRecord, GroupId>,
    /// By group, stream, and for sends the sender.
    queues: FxHashMap<(GroupId, StreamId, Option<Rank>), QueueId>,
}

struct FileOps {
    all: TiVec<OpId, Op>,
    /// For each sequence, those of its records.
    ids: Vec<Vec<OpId>>,
}

impl FileOps {
    /// The ranks of a stage share their `layouts`.
    fn events(&mut self, file: &TraceFile, layouts: &Mutex<FxHashSet<Arc<SequenceLayout>>>) -> Events {
        let layout = |(sequence, ids): (&Sequence, Vec<OpId>)| {
            let order = sequence.order.iter().map(|&op| ids[op as usize]);
            let own = Arc::new(SequenceLayout::new(Layout::new(sequence), order, &self.all));
            let mut known = layouts.lock().unwrap_or_else(PoisonError::into_inner);
            known.get(&own).cloned().unwrap_or_else(|| {
                known.insert(Arc::clone(&own));
                own
            })
        };
        let layouts = file.sequences.iter().zip(std::mem::take(&mut self.ids)).map(layout).collect();
        Events::Streamed(Box::new(TraceEvents { path: file.path.clone(), layouts, blocks: file.blocks.clone() }))
    }
}

impl RunBuilder {
    fn ops(&mut self, TraceFile { header, sequences, .. }: &TraceFile) -> FileOps {
        let world = GroupRecord::line("world".to_owned(), Rank::ROOT, 1, header.world_size);
        let mut ops = Numbering::default();
        let name = self.timeline.names.intern(OpKind::Boundary.name());
        let queue = Some(self.queue(world, BOUNDARY_STREAM, None));
        let boundary = ops.number(Op { queue, ..Op::plain(name, OpKind::Boundary, BOUNDARY_STREAM) });
        debug_assert_eq!(boundary, events::BOUNDARY_OP);
        let mut ids = Vec::new();
        for sequence in sequences {
            ids.push(sequence.ops.iter().map(|op| ops.number(self.op(header, sequence, op))).collect());
        }
        ops.keys.shrink_to_fit();
        FileOps { all: ops.keys, ids }
    }

    fn op(&mut self, header: &Header, sequence: &Sequence, record: &OpRecord) -> Op {
        let stream = StreamId(record.stream.into());
        let mut op = Op {
            bytes: record.bytes,
            planned: record.planned_ns.map(|planned| self.pace.map_or(planned, |pace| planned.scaled(pace))),
            ..Op::plain(NameId::default(), record.op, stream)
        };
        let group = record.group.filter(|_| record.op.is_communication());
        let Some(mut group) = group.map(|group| sequence.groups[group as usize].clone()) else {
            op.name = self.timeline.names.intern(record.op.name());
            return op;
        };
        let (mut kind, mut sender) = (record.op, None);
        if let Some(peer) = record.peer.filter(|_| kind.is_point_to_point()) {
            sender = Some(if kind == OpKind::Send { header.rank } else { peer });
            kind = OpKind::SendRecv;
            group = GroupRecord::pair(group.label, peer, header.rank);
        }
        op.name = self.timeline.names.intern(&format!("{} ({})", kind.name(), group.label));
        op.queue = Some(self.queue(group, stream, sender));
        op
    }

    fn queue(&mut self, record: GroupRecord, stream: StreamId, sender: Option<Rank>) -> QueueId {
        let timeline = &mut self.timeline;
        let group = *self.groups.entry(record).or_insert_with_key(|record| {
            timeline.groups.push_and_get_key(Group {
                ranks: record.ranks().collect(),
                size: Some(record.size as usize),
                label: Some(record.label.clone()),
                inferred: false,
            })
        });
        *self
            .queues
            .entry((group, stream, sender))
            .or_insert_with(|| timeline.queues.push_and_get_key(MatchQueue { group }))
    }
}
