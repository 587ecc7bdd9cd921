//! Small jobs for unit tests. Each rank has a host and a GPU of its own, and all read one clock.

use crate::ids::{ClockId, GroupId, NameId, OpId, QueueId, StreamId, TiVec, TrackId};
use crate::numbering::Numbering;
use crate::trace::{
    Chunks, Clock, Event, EventSource, Events, Group, MatchQueue, Op, OpMetadata, StepMark, Timeline, Track,
};
use crate::units::{MIB, Nanos, OpKind, Rank, Span};

#[derive(Default)]
pub struct ExampleJob {
    ranks: TiVec<TrackId, ExampleRank>,
    groups: Numbering<GroupId, Vec<u32>>,
    collectives: u32,
}

#[derive(Default)]
struct ExampleRank {
    now: Nanos,
    ops: Numbering<OpId, Op>,
    events: Vec<Event>,
    steps: Vec<StepMark>,
}

/// So that a sweep can stop anywhere.
struct OneAtATime(Vec<Event>);

impl EventSource for OneAtATime {
    fn chunks(&self, _most: usize) -> Chunks<'_> {
        Box::new(self.0.iter().map(|&event| Ok(vec![event].into())))
    }
}

pub fn op(kind: OpKind) -> Op {
    let (name, stream, metadata) = (NameId(0), StreamId(kind as u32), OpMetadata::default());
    Op { name, kind, stream, queue: None, bytes: Some(MIB), planned: None, work_size: None, metadata }
}

impl ExampleJob {
    pub fn new(ranks: usize) -> Self {
        Self { ranks: (0..ranks).map(|_| ExampleRank::default()).collect(), ..Self::default() }
    }

    pub fn add(&mut self, rank: u32, op: Op, span: Span) {
        let rank = &mut self.ranks[TrackId(rank)];
        rank.events.push(Event { span, op: rank.ops.number(op), sequence: self.collectives });
        rank.now = span.end;
    }

    /// Each rank computes for its number of milliseconds.
    pub fn compute(mut self, millis: &[i64]) -> Self {
        for (rank, &millis) in (0..).zip(millis) {
            let start = self.ranks[TrackId(rank)].now;
            self.add(rank, op(OpKind::Compute), Span { start, end: start + Nanos::millis(millis) });
        }
        self
    }

    /// It ends so many milliseconds after its last member arrives.
    pub fn all_reduce(mut self, members: &[u32], millis: i64) -> Self {
        let queue = Some(QueueId(self.groups.number(members.to_vec()).0));
        let starts = Vec::from_iter(members.iter().map(|&rank| self.ranks[TrackId(rank)].now));
        let end = *starts.iter().max().unwrap() + Nanos::millis(millis);
        for (&rank, start) in members.iter().zip(starts) {
            self.add(rank, Op { queue, ..op(OpKind::AllReduce) }, Span { start, end });
        }
        self.collectives += 1;
        self
    }

    /// The job after so many marked steps. `step` is given the number of each.
    pub fn steps(mut self, count: usize, step: impl Fn(Self, usize) -> Self) -> Timeline {
        for number in 0..count {
            let starts = Vec::from_iter(self.ranks.iter().map(|rank| rank.now));
            self = step(self, number);
            for (rank, start) in self.ranks.iter_mut().zip(starts) {
                let span = Span { start, end: rank.now };
                rank.steps.push(StepMark { number: number as u64, span, begins: start, ends: span.end });
            }
        }
        self.finish()
    }

    pub fn finish(self) -> Timeline {
        let mut timeline = Timeline::default();
        timeline.names.intern("kernel");
        for (group, members) in self.groups.keys.into_iter_enumerated() {
            let ranks = members.into_iter().map(Rank).collect();
            timeline.groups.push(Group { ranks, size: None, label: None, inferred: false });
            timeline.queues.push(MatchQueue { group });
        }
        timeline.tracks.extend((0..).zip(self.ranks).map(|(number, rank)| Track {
            rank: Rank(number),
            file: Default::default(),
            host: Some(format!("node{number}")),
            process: None,
            device: Some(0),
            clock_id: ClockId(0),
            wall_clock: false,
            clock: Clock::default(),
            ops: rank.ops.keys,
            events: Events::Streamed(Box::new(OneAtATime(rank.events))),
            steps: rank.steps,
            gaps: Vec::new(),
            host_spans: Default::default(),
        }));
        timeline
    }
}
