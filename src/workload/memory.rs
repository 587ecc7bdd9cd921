//! What the real job would need on a rank's device, by Megatron-LM's estimate. docs/modes.md gives the sums.

use super::cost::Pass;
use super::optimizer::updated_parameters;
use super::partition::Partition;
use super::spec::{Recompute, Workload};
use super::tensors::ModelUnit;
use crate::units::{Bytes, Dtype, MIB, Rank};

/// Published runs differ from the estimate by about this share.
const ERROR: f64 = 0.1;
/// A parameter, its gradient and Adam's two moments are each this long in f32.
const F32: f64 = 4.0;

pub struct MemoryNeed {
    /// Parameters, gradients and the optimizer's state.
    pub state: u64,
    /// At their peak.
    pub activations: u64,
}

impl MemoryNeed {
    pub fn of(job: &Workload, rank: Rank) -> Self {
        Self::in_partition(job, &Partition::new(job), rank)
    }

    fn in_partition(job: &Workload, partition: &Partition, rank: Rank) -> Self {
        let [state, activations] = [state, activations].map(|bytes| bytes(job, partition, rank).round() as u64);
        Self { state, activations }
    }

    /// That of the stage which needs most, and its first rank.
    pub fn fullest(job: &Workload) -> (Self, Rank) {
        let (partition, stages) = (Partition::new(job), job.mesh.pp_group(Rank::ROOT).ranks());
        let needs = stages.map(|rank| (Self::in_partition(job, &partition, rank), rank));
        needs.max_by_key(|(need, _)| need.total()).expect("a job has a stage")
    }

    pub fn total(&self) -> u64 {
        self.state.saturating_add(self.activations)
    }
}

pub fn bytes_of_gib(gib: f64) -> u64 {
    (gib * 1024.0) as u64 * MIB
}

/// Says so if the fullest stage clearly does not fit.
pub fn shortage(job: &Workload) -> Option<String> {
    let ((device, room), (need, rank)) = (job.device_memory.as_ref()?, MemoryNeed::fullest(job));
    let remedy = match need.state > need.activations {
        true => "Divide the model among more ranks, with --zero, --shard, --tp or --pp",
        false => "Use smaller microbatches, --recompute full or --cp",
    };
    (need.total() as f64 > (1.0 + ERROR) * *room as f64).then(|| {
        let [total, room, state] = [need.total(), *room, need.state].map(Bytes);
        format!(
            "the real job would not fit: rank {rank} needs about {total}, {state} of it for parameters and their \
             state, and {device} has {room}. {remedy}"
        )
    })
}

fn state(job: &Workload, partition: &Partition, rank: Rank) -> f64 {
    let held = |unit: ModelUnit| partition.blocks.tensors_of(unit).map(|one| one.held(&job.mesh) as f64).sum::<f64>();
    let all: f64 = partition.units_of_rank(job, rank).map(held).sum();
    let (updated, weight) = (updated_parameters(job, partition, rank), job.dtype.bytes() as f64);
    if job.mesh.shard == 1 {
        let master_copy = if job.dtype == Dtype::F32 { 0.0 } else { F32 };
        return weight * all
            + F32 * if job.step.zero > 1 { updated } else { all }
            + (2.0 * F32 + master_copy) * updated;
    }
    let whole = if job.reshards() {
        // The root, the unit at work and the next.
        let layers = job.model.layers.min(2 * job.model.layers.div_ceil((job.units - 1).max(1)));
        let largest = (0..job.model.layers).map(|layer| held(ModelUnit::Layer(layer))).fold(0.0, f64::max);
        weight * (held(ModelUnit::Embedding) + held(ModelUnit::Head) + f64::from(layers) * largest)
    } else {
        (weight + job.reduce_dtype.bytes() as f64) * all
    };
    4.0 * F32 * updated + whole
}

fn activations(job: &Workload, partition: &Partition, rank: Rank) -> f64 {
    let Workload { model, mesh, .. } = job;
    let (tp, tokens, hidden) = (f64::from(mesh.tp), job.microbatch_tokens() as f64, model.hidden as f64);
    // The estimate counts bytes of 16-bit values.
    let input = tokens * hidden * job.dtype.bytes() as f64 / 2.0;
    let whole = |layer: u32| match job.sequence_parallel || mesh.tp == 1 {
        true => input * (18.0 + 4.0 * model.active_ffn(layer) as f64 / hidden) / tp,
        false => input * (10.0 + 24.0 / tp),
    };
    let is_redone = job.step.recompute == Recompute::Full;
    let kept =
        |layer| if is_redone { 2.0 * input / if job.sequence_parallel { tp } else { 1.0 } } else { whole(layer) };
    let layers = |units: &[ModelUnit]| {
        Vec::from_iter(
            units.iter().filter_map(|&unit| if let ModelUnit::Layer(layer) = unit { Some(layer) } else { None }),
        )
    };
    let chunks = partition.of_rank(job, rank);
    let of_chunk = Vec::from_iter(chunks.iter().map(|units| layers(units).into_iter().map(kept).sum::<f64>()));

    let (mut held, mut peak) = (0.0, 0.0f64);
    for task in job.pipeline.tasks(mesh.stage(rank), mesh.pp) {
        match task.pass {
            Pass::Forward => held += of_chunk[task.chunk as usize],
            Pass::Backward | Pass::Weights => held -= of_chunk[task.chunk as usize],
            Pass::Inputs => {}
        }
        peak = peak.max(held);
    }
    let units = chunks.concat();
    let redone = layers(&units).into_iter().filter(|_| is_redone).map(whole).fold(0.0, f64::max);
    let has_output = model.predicts_tokens() && units.contains(&ModelUnit::Head);
    peak + redone + if has_output { F32 * tokens * (hidden + model.vocab as f64) / tp } else { 0.0 }
}
