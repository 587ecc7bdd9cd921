//! What a schedule is, and two ways to write its order of passes.

use std::collections::VecDeque;

use crate::workload::cost::Pass;

#[derive(Clone, Copy, Debug)]
pub struct PipelineSchedule {
    /// As `--schedule` takes it.
    pub name: &'static str,
    pub help: &'static str,
    pub placement: ChunkPlacement,
    pub min_microbatches_per_stage: u32,
    pub messages: StageMessages,
    /// Every task of a stage once, in an order in which no stage waits for ever for its input.
    pub tasks: fn(pipeline: &Pipeline, stage: u32, stages: u32) -> Vec<Task>,
}

/// Where the model's chunks lie.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChunkPlacement {
    /// One on each stage.
    Single,
    /// Any number, going round the stages.
    Looped,
    /// Two: `DOWN` the stages, and `UP` them again.
    V,
}

pub const DOWN: u32 = 0;
pub const UP: u32 = 1;

/// How activations and their gradients pass between stages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StageMessages {
    /// A blocking receive before each task, and a blocking send after it.
    Blocking,
    /// The same, but a send and the next receive are one exchange where both are with one neighbour.
    Paired,
    /// Launched beside compute. This alone is free of deadlock under any order of tasks, and with chunks.
    Overlapped,
}

#[derive(Clone, Copy, Debug)]
pub struct Pipeline {
    pub schedule: PipelineSchedule,
    pub microbatches: u32,
    pub chunks: u32,
}

/// One pass of one microbatch through one of a stage's chunks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Task {
    pub pass: Pass,
    pub microbatch: u32,
    pub chunk: u32,
    /// Whether it runs together with the next task, and both end at once.
    pub is_beside_next: bool,
}

/// Each task, or each two that run together.
pub fn steps(tasks: &[Task]) -> impl Iterator<Item = &[Task]> {
    tasks.chunk_by(|task, _| task.is_beside_next)
}

/// A stage's tasks of up to two chunks, in which each kind takes its microbatches in order.
#[derive(Default)]
pub struct TaskList {
    pub tasks: Vec<Task>,
    /// For each chunk, its forward passes and those that give an input's gradient.
    counts: [[u32; 2]; 2],
    /// The tasks whose weights are still to come.
    owed: VecDeque<Task>,
}

impl TaskList {
    /// How many microbatches have had all that `pass` gives.
    pub fn count(&self, pass: Pass, chunk: u32) -> u32 {
        let owed = self.owed.iter().filter(|task| pass == Pass::Weights && task.chunk == chunk).count();
        self.counts[chunk as usize][usize::from(pass != Pass::Forward)] - owed as u32
    }

    pub fn add(&mut self, pass: Pass, chunk: u32) -> &mut Task {
        let task = if pass == Pass::Weights {
            let oldest = self.owed.iter().position(|task| task.chunk == chunk).and_then(|at| self.owed.remove(at));
            Task { pass, ..oldest.expect("the gradient of its inputs came first") }
        } else {
            let count = &mut self.counts[chunk as usize][usize::from(pass != Pass::Forward)];
            Task { pass, microbatch: std::mem::replace(count, *count + 1), chunk, is_beside_next: false }
        };
        self.owed.extend((pass == Pass::Inputs).then_some(task));
        self.tasks.push(task);
        self.tasks.last_mut().expect("it was just added")
    }

    /// Says whether any were owed.
    pub fn add_oldest_weights(&mut self) -> bool {
        self.owed.front().map(|task| task.chunk).map(|chunk| self.add(Pass::Weights, chunk)).is_some()
    }

    pub fn repeat(&mut self, times: u32, tasks: &[(Pass, u32)]) {
        (0..times).flat_map(|_| tasks).for_each(|&(pass, chunk)| _ = self.add(pass, chunk));
    }
}

impl Pipeline {
    /// A chunk's place in the model, from 0.
    pub fn place(&self, stage: u32, chunk: u32, stages: u32) -> u32 {
        let runs_up = self.schedule.placement == ChunkPlacement::V && chunk == UP;
        chunk * stages + if runs_up { stages - 1 - stage } else { stage }
    }

    pub fn stage_and_chunk(&self, place: u32, stages: u32) -> (u32, u32) {
        (self.place(place % stages, place / stages, stages) % stages, place / stages)
    }

    /// That with the head.
    pub fn last_stage(&self, stages: u32) -> u32 {
        self.stage_and_chunk(stages * self.chunks - 1, stages).0
    }

    /// How many microbatches go through one chunk before the next: as many as there are stages,
    /// or the next number that leaves no shorter last round.
    pub fn round(&self, stages: u32) -> u32 {
        let all = self.microbatches;
        (stages..all).find(|round| !(1..stages).contains(&(all % round))).unwrap_or(all)
    }

    /// All of a stage's tasks of one pass, a round at a time.
    fn in_rounds(&self, pass: Pass, stages: u32) -> impl Iterator<Item = Task> {
        let (Self { microbatches, chunks, .. }, round) = (*self, self.round(stages));
        (0..microbatches).step_by(round as usize).flat_map(move |first| {
            (0..chunks).flat_map(move |nth| {
                let chunk = if pass == Pass::Forward { nth } else { chunks - 1 - nth };
                (first..microbatches.min(first + round)).map(move |microbatch| Task {
                    pass,
                    microbatch,
                    chunk,
                    is_beside_next: false,
                })
            })
        })
    }

    /// `warm_up` forward passes, then one of each kind in turn, then the backward passes that are left.
    pub fn alternating(&self, warm_up: u32, stages: u32) -> Vec<Task> {
        let [mut forward, mut backward] = [Pass::Forward, Pass::Backward].map(|pass| self.in_rounds(pass, stages));
        let mut tasks: Vec<Task> = forward.by_ref().take(warm_up as usize).collect();
        tasks.extend(forward.zip(backward.by_ref()).flat_map(<[Task; 2]>::from));
        tasks.extend(backward);
        tasks
    }

    pub fn tasks(&self, stage: u32, stages: u32) -> Vec<Task> {
        (self.schedule.tasks)(self, stage, stages)
    }
}
