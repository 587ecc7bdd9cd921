//! One pass through a unit of the model, with the operations of every axis that works within a layer.

mod context;
mod experts;
mod routing;
mod tensor_parallel;

use self::context::ContextParallel;
use self::experts::Experts;
use self::tensor_parallel::TensorParallel;
use super::cost::Pass;
use super::mode::Axis;
use super::spec::{Framework, Recompute, Workload};
use super::tensors::{ModelBlocks, ModelUnit};
use super::writer::PassWriter;
use crate::units::Rank;

/// What of a layer's forward pass is done again before its backward pass.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Redone {
    Nothing,
    Scores,
    EverySecondProduct,
    All,
}

pub struct LayerAxes<'a> {
    job: &'a Workload,
    blocks: &'a ModelBlocks,
    tensor: TensorParallel,
    context: ContextParallel,
    experts: Option<Experts>,
    redone: Redone,
}

impl<'a> LayerAxes<'a> {
    pub fn new(job: &'a Workload, blocks: &'a ModelBlocks, rank: Rank, iteration: u64) -> Self {
        let is_routed = job.mode.has(Axis::Expert) && (job.mesh.has_expert_grid() || job.mesh.tp > 1);
        let redone = match job.step.recompute {
            Recompute::None => Redone::Nothing,
            Recompute::Selective if job.step.like == Some(Framework::Torchtitan) => Redone::EverySecondProduct,
            Recompute::Selective => Redone::Scores,
            Recompute::Full => Redone::All,
        };
        let (tensor, context) = (TensorParallel::new(job, rank), ContextParallel::new(job, rank));
        Self { job, blocks, tensor, context, experts: is_routed.then(|| Experts::new(job, rank, iteration)), redone }
    }

    pub fn boundary_elements(&self) -> u64 {
        self.tensor.boundary_elements()
    }

    /// A unit's FLOPs that have no weights, and those that are done again.
    pub fn scores_and_redone(&self, unit: ModelUnit) -> [f64; 2] {
        let ModelUnit::Layer(_) = unit else { return [0.0; 2] };
        let (all, scores) = (self.blocks.flops_of(unit), self.blocks.attention.flops.scores);
        let redone = match self.redone {
            Redone::Nothing => 0.0,
            Redone::Scores => scores,
            Redone::EverySecondProduct => (all - scores) / 2.0,
            Redone::All => all,
        };
        [scores, redone]
    }

    pub fn pass_through(&mut self, writer: &mut PassWriter, pass: Pass, unit: ModelUnit) {
        let (Workload { model, sequence_parallel, .. }, ModelBlocks { embedding, head, .. }) = (self.job, self.blocks);
        match unit {
            ModelUnit::Embedding if model.vocab > 0 || *sequence_parallel => {
                self.tensor.embedding(writer, pass, embedding.flops, model.vocab > 0);
            }
            ModelUnit::Head if model.predicts_tokens() => self.tensor.output(writer, pass, head.flops),
            ModelUnit::Embedding | ModelUnit::Head => writer.compute(pass, self.blocks.flops_of(unit)),
            ModelUnit::Layer(layer) if pass == Pass::Forward => {
                self.attention(writer, pass);
                self.mlp(writer, pass, layer);
            }
            ModelUnit::Layer(layer) => {
                if pass != Pass::Weights {
                    writer.again(|writer| self.recompute(writer, layer));
                }
                self.mlp(writer, pass, layer);
                self.attention(writer, pass);
            }
        }
    }

    fn recompute(&mut self, writer: &mut PassWriter, layer: u32) {
        match self.redone {
            Redone::All => self.pass_through(writer, Pass::Forward, ModelUnit::Layer(layer)),
            Redone::EverySecondProduct => {
                for block in self.blocks.of(ModelUnit::Layer(layer)) {
                    if self.experts.is_none() || block.unrouted.inputs > 0.0 {
                        self.tensor.gather_sequence(writer);
                    }
                    writer.compute(Pass::Forward, (block.flops.inputs + block.flops.rest) / 2.0);
                }
                self.context.gather(writer);
            }
            Redone::Nothing | Redone::Scores => {}
        }
    }

    fn attention(&self, writer: &mut PassWriter, pass: Pass) {
        let flops = self.blocks.attention.flops;
        self.tensor.block(writer, pass, flops, |writer| {
            if self.redone == Redone::Scores && pass.gives_input_gradient() {
                writer.again(|writer| self.context.scores(writer, Pass::Forward, flops.scores));
            }
            self.context.scores(writer, pass, flops.scores);
        });
    }

    fn mlp(&mut self, writer: &mut PassWriter, pass: Pass, layer: u32) {
        let (block, tensor) = (self.blocks.mlp(layer), &self.tensor);
        let Some(experts) = self.experts.as_mut().filter(|_| block.routed_flops() > 0.0) else {
            return tensor.block(writer, pass, block.flops, |_| ());
        };
        // Shared experts are a dense MLP beside the router.
        let unrouted = |writer: &mut PassWriter| match block.unrouted.inputs > 0.0 {
            true => tensor.block(writer, pass, block.unrouted, |_| ()),
            false => writer.compute(pass, block.unrouted.all()),
        };
        if pass == Pass::Forward {
            unrouted(writer);
        }
        experts.routed(writer, pass, block.routed_flops(), layer);
        if pass != Pass::Forward {
            unrouted(writer);
        }
    }
}
