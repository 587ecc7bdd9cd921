//! A checked description of one training job.

use clap::ValueEnum;
use serde::Serialize;

use super::accelerator::Accelerator;
use super::cost::PassTimes;
use super::mesh::Mesh;
use super::mode::{Axis, Mode};
use super::model::Model;
use super::schedule::{Pipeline, one_f_one_b};
use super::tensors::{ModelUnit, Tensor, TensorSplit};
use crate::units::{Dtype, Nanos};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Buckets {
    /// This many of equal size.
    Equal(u32),
    /// PyTorch's rule: whole tensors, until a bucket holds at least this many bytes.
    AtLeastBytes(u64),
    Megatron,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum ContextExchange {
    /// Keys and values go round, beside attention
    #[default]
    Ring,
    /// Each rank gathers all keys and values
    AllGather,
    /// Each rank takes some heads of the whole sequence, as Ulysses does
    AllToAll,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Dispatch {
    /// A copy of a token for each of its experts
    #[default]
    AllToAll,
    /// A copy for each node that has any of them, where it is handed on
    Deepep,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Recompute {
    #[default]
    None,
    /// Attention's scores; with --like torchtitan, every second matrix product
    Selective,
    /// Each layer's whole forward pass, with its traffic
    Full,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Framework {
    /// bf16 reduced in f32, --zero 1, sequence parallelism and a ring
    Megatron,
    /// bf16 reduced in f32, all ranks in --shard, sequence parallelism and all-gathers
    Torchtitan,
}

#[derive(Clone, Copy, Debug)]
pub struct Routing {
    /// The busiest expert's load over the mean.
    pub imbalance: f64,
    /// After so many iterations, the same experts are busy again.
    pub period: u32,
    pub dispatch: Dispatch,
}

/// The flags of the same names say more.
#[derive(Clone, Copy, Debug)]
pub struct TrainingStep {
    pub zero: u8,
    pub accumulate: u32,
    pub recompute: Recompute,
    pub fp8: bool,
    pub like: Option<Framework>,
    /// For the whole model on one device.
    pub optimizer_time: Nanos,
}

#[derive(Clone, Debug)]
pub struct Workload {
    pub mode: Mode,
    pub model: Model,
    pub mesh: Mesh,
    /// Samples for one data-parallel replica in one iteration.
    pub batch_size: u64,
    pub seq_len: u64,
    pub dtype: Dtype,
    pub reduce_dtype: Dtype,
    pub times: PassTimes,
    /// What `times` were derived for. `None` where they were given.
    pub accelerator: Option<Accelerator>,
    /// The accelerator's name and bytes, where those are known.
    pub device_memory: Option<(String, u64)>,
    pub buckets: Buckets,
    /// How many pieces `fsdp` gathers the model in, the root included.
    pub units: u32,
    pub pipeline: Pipeline,
    pub sequence_parallel: bool,
    /// Of each stage, or of each chunk in the model's order. `None` for even ones.
    pub stage_layers: Option<Vec<u32>>,
    pub context_exchange: ContextExchange,
    pub routing: Routing,
    pub step: TrainingStep,
    pub seed: u64,
}

impl Workload {
    /// The microbatches of a step.
    pub fn passes(&self) -> u64 {
        u64::from(self.pipeline.microbatches) * u64::from(self.step.accumulate)
    }

    /// On one rank of a context-parallel group.
    pub fn microbatch_tokens(&self) -> u64 {
        self.batch_size / self.passes() * self.seq_len / u64::from(self.mesh.cp)
    }

    /// Whether each unit is gathered for each pass. A pipeline keeps them, and so does a hybrid mode with one stage
    /// unless it is to be like torchtitan.
    pub fn reshards(&self) -> bool {
        let is_unpiped = self.mesh.pp == 1 && self.pipeline.schedule.name == one_f_one_b::SCHEDULE.name;
        self.mode.has(Axis::Fsdp)
            || (self.step.like == Some(Framework::Torchtitan) && is_unpiped && self.mesh.shard > 1)
    }

    /// Whether experts stand beside tensor parallelism, their own or attention's.
    pub fn has_tp_and_experts(&self) -> bool {
        self.mode.has(Axis::Expert) && self.mesh.tp * self.mesh.etp > 1
    }

    /// That is for the large dense matrices of layers.
    pub fn gathers_in_fp8(&self, unit: ModelUnit, tensor: &Tensor) -> bool {
        let is_linear = matches!(tensor.split, TensorSplit::Outputs | TensorSplit::Inputs) && tensor.experts == 0;
        self.step.fp8 && self.mesh.shard > 1 && matches!(unit, ModelUnit::Layer(_)) && is_linear
    }
}
