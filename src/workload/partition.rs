//! Which of a model's units each chunk of a pipeline has.

use super::cost::split_evenly;
use super::spec::Workload;
use super::tensors::{Block, ModelBlocks, ModelUnit, Tensor};
use crate::units::Rank;

pub struct Partition {
    pub blocks: ModelBlocks,
    /// For each stage and chunk, in forward order.
    pub units: Vec<Vec<Vec<ModelUnit>>>,
    /// The last stage's copy of an embedding that is tied to the output layer.
    pub tied_copy: Option<Tensor>,
}

impl Partition {
    pub fn new(job: &Workload) -> Self {
        let (stages, pipeline, mut blocks) = (job.mesh.pp, job.pipeline, job.model.blocks(job.seq_len));
        let (counts, mut first) = (layers_by_place(job), 0);
        let mut units = vec![vec![Vec::new(); pipeline.chunks as usize]; stages as usize];
        for (place, &count) in (0..).zip(&counts) {
            let (stage, chunk) = pipeline.stage_and_chunk(place, stages);
            let own = &mut units[stage as usize][chunk as usize];
            own.extend((place == 0).then_some(ModelUnit::Embedding));
            own.extend((first..first + count).map(ModelUnit::Layer));
            own.extend((place as usize + 1 == counts.len()).then_some(ModelUnit::Head));
            first += count;
        }
        let has_copy = job.model.is_tied() && job.model.predicts_tokens() && pipeline.last_stage(stages) > 0;
        let tied_copy = has_copy.then(|| job.model.output_layer());
        if let Some(copy) = tied_copy {
            blocks.head = Block::new([&blocks.head.tensors[..blocks.head.tensors.len() - 1], &[copy]].concat());
        }
        Self { blocks, units, tied_copy }
    }

    /// The units of each of its chunks.
    pub fn of_rank(&self, job: &Workload, rank: Rank) -> &[Vec<ModelUnit>] {
        &self.units[job.mesh.stage(rank) as usize]
    }

    /// The model's, in which a tied embedding counts once.
    pub fn parameters(&self) -> u64 {
        self.blocks.parameters() - self.tied_copy.map_or(0, |copy| copy.elements)
    }

    pub fn units_of_rank(&self, job: &Workload, rank: Rank) -> impl Iterator<Item = ModelUnit> {
        self.of_rank(job, rank).iter().flatten().copied()
    }
}

/// How many layers each chunk has, in the model's order. Where layers do not divide, earlier chunks take one more. Of a
/// count that is given for the first stage, the later ones do, since its first has the embedding.
fn layers_by_place(job: &Workload) -> Vec<u32> {
    let (stages, chunks) = (job.mesh.pp, job.pipeline.chunks);
    let split = |all: u32, parts: u32| split_evenly(all.into(), parts.into()).map(|count| count as u32);
    match &job.stage_layers {
        None => split(job.model.layers, stages * chunks).collect(),
        Some(counts) if counts.len() != stages as usize => counts.clone(),
        Some(counts) => Vec::from_iter((0..stages * chunks).filter_map(|place| {
            let (stage, chunk) = job.pipeline.stage_and_chunk(place, stages);
            split(counts[stage as usize], chunks).nth(if stage == 0 { chunks - 1 - chunk } else { chunk } as usize)
        })),
    }
}
