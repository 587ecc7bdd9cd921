//! An iteration's time, at a small part of the cost of simulating all ranks.
//!
//! The ranks of a stage are alike, so one stands for them, and its operations take the times of the `TransferTable`.
//! That leaves out how operations of different kinds compete for a link, and how replicas differ in their hosts.

use anyhow::Result;

use super::transfers::TransferTable;
use crate::program::{Action, Comm, Program, ProgramSource, RankGroup, RankGroupId, Traffic};
use crate::simulate::{self, Network};
use crate::units::{GroupRank, Nanos, Rank};
use crate::workload::schedule::Pipeline;
use crate::workload::{PassTimes, TrainingStep, Workload, programs_with_timed_layers};

/// Microbatches for each stage. Every schedule is in its steady state by the first, and from there each further one
/// adds the same time, so a longer iteration is extrapolated from these two.
const STEADY_ROUNDS: [u64; 2] = [2, 4];

/// The parts are rank 0's, as in a run's summary.
pub struct IterationSplit {
    pub iteration: Nanos,
    pub compute: Nanos,
    pub bubble: Nanos,
}

impl IterationSplit {
    pub fn exposed(&self) -> Nanos {
        self.iteration.since(self.compute + self.bubble)
    }
}

type TimeOfComm<'a> = &'a dyn Fn(Rank, RankGroup, &Comm<RankGroupId>) -> Result<Nanos>;

pub fn iteration(job: &Workload, transfers: &TransferTable<'_>) -> Result<Nanos> {
    let time_of = |rank, group, comm: &_| transfers.time(rank, group, comm);
    Ok(extrapolated(job, transfers.network, &time_of)?[0])
}

pub fn split(job: &Workload, iteration: Nanos, transfers: &TransferTable<'_>) -> Result<IterationSplit> {
    let [with_free_messages, compute] = extrapolated(job, transfers.network, &|_, _, _| Ok(Nanos::ZERO))?;
    Ok(IterationSplit { iteration, compute, bubble: with_free_messages.since(compute) })
}

/// An iteration; and, where messages are free, rank 0's compute in it.
fn extrapolated(job: &Workload, network: &Network, time_of: TimeOfComm<'_>) -> Result<[Nanos; 2]> {
    let [few, more] = STEADY_ROUNDS.map(|rounds| rounds * u64::from(job.mesh.pp));
    if job.passes() <= few + more {
        return simulated(job, network, time_of);
    }
    let [short, long] = [few, more].map(|passes| simulated(&with_passes(job, passes), network, time_of));
    let (short, long, beyond) = (short?, long?, (job.passes() - more) as f64 / (more - few) as f64);
    Ok([0, 1].map(|part| long[part] + (long[part] - short[part]).scaled(beyond)))
}

/// With fewer microbatches of the same size.
fn with_passes(job: &Workload, passes: u64) -> Workload {
    let share = passes as f64 / job.passes() as f64;
    let (microbatches, accumulate) = if job.mesh.pp > 1 { (passes as u32, 1) } else { (1, passes as u32) };
    Workload {
        batch_size: job.batch_size / job.passes() * passes,
        times: PassTimes { forward: job.times.forward.scaled(share), backward: job.times.backward.scaled(share) },
        pipeline: Pipeline { microbatches, ..job.pipeline },
        step: TrainingStep { accumulate, ..job.step },
        ..job.clone()
    }
}

fn simulated(job: &Workload, network: &Network, time_of: TimeOfComm<'_>) -> Result<[Nanos; 2]> {
    let run = |programs: Vec<Program>| {
        let stages =
            programs.into_iter().zip(job.pipeline()).map(|(program, rank)| of_stage(job, rank, program, time_of));
        let stages = stages.collect::<Result<Vec<_>>>()?;
        let of_rank = |rank: Rank| stages[rank.0 as usize].clone();
        Ok([simulate::iteration_time(stages.len() as u32, of_rank, network)?, stages[0].compute_time()])
    };
    run(programs_with_timed_layers(job, |layer| Ok(run(vec![layer])?[0]))?)
}

/// `rank`'s program in a job whose ranks are the stages. An operation within the stage only holds up its stream.
fn of_stage(job: &Workload, rank: Rank, mut program: Program, time_of: TimeOfComm<'_>) -> Result<Program> {
    let of_stages = program.groups.iter().map(|&group| stages_of(job, group)).collect();
    let groups = std::mem::replace(&mut program.groups, of_stages);
    for instruction in &mut program.instructions {
        let Action::Communicate(comm) = &mut instruction.action else { continue };
        let time = time_of(rank, groups[comm.group], comm)?;
        if program.groups[comm.group].size == 1 {
            instruction.action = Action::Compute(time);
            continue;
        }
        if let Traffic::Exchange { peer, .. } = &mut comm.traffic {
            *peer = Rank(job.stage_of(*peer));
        }
        instruction.recorded_transfer = Some(time);
    }
    Ok(program)
}

/// A group lies in one stage, in the two ends, or in all.
fn stages_of(job: &Workload, group: RankGroup) -> RankGroup {
    let ends = [0, group.size - 1].map(|place| job.stage_of(group.member(GroupRank(place))));
    let size = if ends[0] == ends[1] { 1 } else { group.size.min(job.mesh.pp) };
    RankGroup::through(Rank(ends[0]), group.label, if size == 2 { ends[1] - ends[0] } else { 1 }, size)
}
