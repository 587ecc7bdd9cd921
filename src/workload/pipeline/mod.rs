//! A rank's step: its passes in the order of the schedule, and the messages between stages, if there are several.

mod overlapped;
mod stage;
mod timetable;

use anyhow::Result;

use self::stage::Stage;
use self::timetable::Timetable;
use super::cost::Pass;
use super::partition::Partition;
use super::schedule::StageMessages;
use super::spec::Workload;
use super::{optimizer, streams};
use crate::program::Program;
use crate::units::{Nanos, Rank};

pub fn program(job: &Workload, rank: Rank, iteration: u64) -> Program {
    let partition = Partition::new(job);
    let stage = Stage::new(job, &partition, rank, iteration);
    let table = timetable(&stage);
    step(stage, table.as_ref())
}

/// The programs of rank 0's pipeline, many times shorter: a pass through a layer, with the operations within it, is
/// compute that lasts as long as `time_of` says. That holds only where all experts have the same load.
pub fn programs_with_timed_layers(job: &Workload, time_of: impl Fn(Program) -> Result<Nanos>) -> Result<Vec<Program>> {
    let partition = Partition::new(job);
    let mut stages =
        Vec::from_iter(job.mesh.pp_group(Rank::ROOT).ranks().map(|rank| Stage::new(job, &partition, rank, 0)));
    let (layer_times, table) = (Some(stages[0].time_layers(time_of)?), timetable(&stages[0]));
    stages.iter_mut().for_each(|stage| stage.layer_times = layer_times);
    Ok(stages.into_iter().map(|stage| step(stage, table.as_ref())).collect())
}

/// It is the same on every stage.
fn timetable(stage: &Stage<'_>) -> Option<Timetable> {
    (stage.job.pipeline.schedule.messages == StageMessages::Overlapped).then(|| overlapped::timetable(stage))
}

fn step(mut stage: Stage<'_>, table: Option<&Timetable>) -> Program {
    let Stage { job, rank, partition, .. } = stage;
    optimizer::begin_step(job, rank, &mut stage.writer);
    stage.gradients.before_step(&mut stage.writer);
    for left in (0..job.step.accumulate).rev() {
        match table {
            Some(table) => overlapped::run(&mut stage, table),
            None => run_blocking(&mut stage),
        }
        stage.gradients.after_microbatches(&mut stage.writer, left == 0);
    }
    optimizer::end_step(job, partition, rank, &mut stage.writer);
    stage.writer.finish()
}

/// Between two tasks a stage sends one's result and receives the other's input;
/// where both go to the same neighbour they are one exchange, or the two would wait for each other.
fn run_blocking(stage: &mut Stage<'_>) {
    let (index, stages) = (stage.index, stage.job.mesh.pp);
    let (previous, next) = (index.checked_sub(1), Some(index + 1).filter(|&next| next < stages));
    let tasks = stage.job.pipeline.tasks(index, stages);
    // The turn from the last forward pass of a warm-up meets a plain receive, and a plain send.
    let pairs = stage.job.pipeline.schedule.messages == StageMessages::Paired;
    let is_steady = pairs && tasks.len() > 2 * (stages - index - 1) as usize;
    let mut unsent = None;
    for (position, &task) in tasks.iter().enumerate() {
        let (from, to) = if task.pass == Pass::Forward { (previous, next) } else { (next, previous) };
        let both = position > 0 && is_steady && unsent == from;
        for (peer, send, recv) in [(unsent.filter(|_| !both), true, false), (from, both, true)] {
            if let Some(peer) = peer {
                stage.writer.blocking(streams::PIPELINE, stage.exchange(peer, send, recv));
            }
        }
        stage.run(&[task]);
        unsent = to;
    }
    if let Some(peer) = unsent {
        stage.writer.blocking(streams::PIPELINE, stage.exchange(peer, true, false));
    }
}
