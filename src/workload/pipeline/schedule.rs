//! The order in which a stage takes its microbatches, as Megatron-LM has it.

use crate::workload::script::Pass;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Schedule {
    /// All forward passes, then all backward passes
    Gpipe,
    /// One forward and one backward pass in turn
    #[value(name = "1f1b")]
    OneForwardOneBackward,
    /// The same, with several chunks of the model on each stage
    Interleaved,
}

impl Schedule {
    pub fn name(self) -> &'static str {
        match self {
            Self::Gpipe => "gpipe",
            Self::OneForwardOneBackward => "1f1b",
            Self::Interleaved => "interleaved",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pipeline {
    pub schedule: Schedule,
    pub microbatches: u32,
    pub chunks: u32,
}

/// One pass of one microbatch through one of a stage's chunks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Task {
    pub pass: Pass,
    pub microbatch: u32,
    pub chunk: u32,
}

impl Pipeline {
    /// How many microbatches go through one chunk before the next: as many as there are stages,
    /// or the next number that leaves no shorter last round.
    fn round(&self, stages: u32) -> u32 {
        let all = self.microbatches;
        (stages..all).find(|round| !(1..stages).contains(&(all % round))).unwrap_or(all)
    }

    pub fn tasks(&self, stage: u32, stages: u32) -> Vec<Task> {
        let Self { schedule, microbatches, chunks } = *self;
        let round = self.round(stages);
        let later_stages = stages - stage - 1;
        let warm_up = match schedule {
            Schedule::Gpipe => microbatches,
            Schedule::OneForwardOneBackward => later_stages,
            Schedule::Interleaved => 2 * later_stages + (chunks - 1) * round,
        };
        let in_order = |pass: Pass| {
            (0..microbatches).step_by(round as usize).flat_map(move |first| {
                (0..chunks).flat_map(move |nth| {
                    let chunk = if pass == Pass::Forward { nth } else { chunks - 1 - nth };
                    (first..microbatches.min(first + round)).map(move |microbatch| Task { pass, microbatch, chunk })
                })
            })
        };
        let (mut forward, mut backward) = (in_order(Pass::Forward), in_order(Pass::Backward));
        let mut tasks: Vec<Task> = forward.by_ref().take(warm_up as usize).collect();
        tasks.extend(forward.zip(backward.by_ref()).flat_map(<[Task; 2]>::from));
        tasks.extend(backward);
        tasks
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn schedules_warm_up_as_megatrons_do() {
        let order = |schedule, microbatches, chunks, stage| {
            let tasks = Pipeline { schedule, microbatches, chunks }.tasks(stage, 4).into_iter();
            let words = tasks.map(|task| {
                format!(
                    "{}{}",
                    ["FG", "BC"][usize::from(task.pass == Pass::Backward)].as_bytes()[task.chunk as usize] as char,
                    task.microbatch
                )
            });
            words.collect::<Vec<_>>().join(" ")
        };
        assert_eq!(order(Schedule::Gpipe, 3, 1, 3), "F0 F1 F2 B0 B1 B2");
        assert_eq!(order(Schedule::OneForwardOneBackward, 5, 1, 1), "F0 F1 F2 B0 F3 B1 F4 B2 B3 B4");
        assert_eq!(order(Schedule::OneForwardOneBackward, 2, 1, 0), "F0 F1 B0 B1");
        // G and C are the second chunk's passes.
        assert_eq!(order(Schedule::Interleaved, 4, 2, 3), "F0 F1 F2 F3 G0 C0 G1 C1 G2 C2 G3 C3 B0 B1 B2 B3");
    }
}
