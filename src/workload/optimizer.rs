//! What surrounds a step's passes: the last sums of gradients, the update, and a framework's small all-reduces.

use super::partition::Partition;
use super::spec::{Framework, Workload};
use super::streams;
use super::tensors::{ModelUnit, TensorSplit};
use super::writer::PassWriter;
use crate::program::{Comm, RankGroup, Traffic};
use crate::units::{Dtype, Nanos, Rank};

fn sum(group: RankGroup, dtype: Dtype, elements: u64) -> Comm {
    Comm { group, dtype, traffic: Traffic::AllReduce(elements) }
}

/// torchtitan counts the tokens by which it will divide the loss.
pub fn begin_step(job: &Workload, rank: Rank, writer: &mut PassWriter) {
    if job.step.like == Some(Framework::Torchtitan) {
        writer.blocking(streams::REDUCE, sum(job.mesh.dp_group(rank), Dtype::I64, 1));
    }
}

pub fn end_step(job: &Workload, partition: &Partition, rank: Rank, writer: &mut PassWriter) {
    let update =
        job.step.optimizer_time.scaled(updated_parameters(job, partition, rank) / partition.parameters() as f64);
    let program = writer.program();
    [streams::SHARD, streams::REDUCE].into_iter().for_each(|stream| program.wait_for_stream(stream));
    for comm in last_gradients(job, partition, rank).into_iter().chain(gradient_norm(job, rank)) {
        program.blocking(streams::REDUCE, comm);
    }
    if update > Nanos::ZERO {
        program.compute(update);
    }
    after_update(job, partition, rank).into_iter().for_each(|comm| program.blocking(streams::REDUCE, comm));
}

/// Those of which this rank has the optimizer's state.
pub fn updated_parameters(job: &Workload, partition: &Partition, rank: Rank) -> f64 {
    let sharers = [false, true].map(|is_apart| {
        let copies = job.mesh.copies(rank, is_apart);
        f64::from(if job.step.zero > 0 { copies.replicas } else { copies.shards }.size)
    });
    let tensors = partition.units_of_rank(job, rank).flat_map(|unit| partition.blocks.tensors_of(unit));
    tensors.map(|tensor| tensor.held(&job.mesh) as f64 / sharers[usize::from(tensor.is_apart(&job.mesh))]).sum()
}

/// Of tensors that TP does not divide, whose ranks each saw a part of the sequence; and of a tied embedding.
fn last_gradients(job: &Workload, partition: &Partition, rank: Rank) -> Vec<Comm> {
    let (mesh, mut sums) = (&job.mesh, Vec::new());
    if job.sequence_parallel && job.step.like == Some(Framework::Megatron) {
        let units = partition.units_of_rank(job, rank).filter(|&unit| unit != ModelUnit::Embedding);
        let whole =
            units.flat_map(|unit| partition.blocks.tensors_of(unit)).filter(|one| one.split == TensorSplit::Not);
        sums.push((mesh.tp_group(rank), whole.map(|tensor| tensor.padded(mesh, mesh.shard)).sum()));
    }
    sums.extend(mesh.embedding_group(rank).zip(partition.tied_copy.map(|copy| copy.padded(mesh, mesh.shard))));
    let sums = sums.into_iter().filter(|&(_, elements)| elements > 0);
    sums.map(|(group, elements)| sum(group, job.reduce_dtype, elements.div_ceil(mesh.shard.into()))).collect()
}

/// In f16, Megatron-LM first asks whether any gradient overflowed.
fn gradient_norm(job: &Workload, rank: Rank) -> Vec<Comm> {
    let mesh = &job.mesh;
    let groups = match job.step.like {
        Some(Framework::Megatron) => {
            let is_sharded = job.step.zero > 0 || mesh.shard > 1;
            let group = if is_sharded { mesh.world_group() } else { mesh.model_group(rank) };
            vec![group; if job.dtype == Dtype::F16 { 2 } else { 1 }]
        }
        Some(Framework::Torchtitan) => vec![mesh.copies(rank, false).shards, mesh.tp_group(rank), mesh.pp_group(rank)],
        None => Vec::new(),
    };
    groups.into_iter().map(|group| sum(group, Dtype::F32, 1)).collect()
}

/// The scale of each weight that is gathered in fp8. Then, for Megatron-LM's log: whether the update succeeded, the
/// norm, and the loss with its count of tokens.
fn after_update(job: &Workload, partition: &Partition, rank: Rank) -> Vec<Comm> {
    let (mesh, units) = (&job.mesh, || partition.units_of_rank(job, rank));
    let in_fp8 = |unit| partition.blocks.tensors_of(unit).filter(move |one| job.gathers_in_fp8(unit, one));
    let scales = units().flat_map(in_fp8).count() as u64;
    let mut sums = Vec::from_iter((scales > 0).then(|| sum(mesh.copies(rank, false).shards, Dtype::F32, scales)));
    if job.step.like == Some(Framework::Megatron) {
        sums.extend(vec![sum(mesh.model_group(rank), Dtype::F32, 1); 2]);
        sums.extend(units().filter(|&unit| unit == ModelUnit::Head).map(|_| sum(mesh.dp_group(rank), Dtype::F32, 2)));
    }
    sums
}
