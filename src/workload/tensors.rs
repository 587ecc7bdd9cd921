//! A transformer's tensors, and one rank's part of them.

use super::mesh::Mesh;

/// How tensor parallelism divides a tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TensorSplit {
    /// Every rank holds all of it.
    Not,
    /// A matrix that takes its block's input. The gradient of that input is reduced while its own is computed.
    Outputs,
    /// A matrix that gives its block's output.
    Inputs,
    /// A bias or a lookup table.
    Rows,
}

/// One parameter tensor, or attention's scores, which have none.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tensor {
    pub elements: u64,
    /// Its first dimension in PyTorch, or that of each expert's. `None` where a model gives only totals.
    pub rows: Option<u64>,
    /// Forward arithmetic for one token.
    pub flops: f64,
    pub split: TensorSplit,
    /// How many routed experts' tensors it stands for. 0 for any other.
    pub experts: u64,
    pub is_scores: bool,
    /// Whether Megatron-LM holds it as one with the last tensor that is split alike.
    pub is_fused: bool,
}

impl Tensor {
    /// No arithmetic to speak of.
    pub fn table(rows: u64, columns: u64, split: TensorSplit) -> Self {
        let (elements, rows) = (rows * columns, Some(rows));
        Self { elements, rows, flops: 0.0, split, experts: 0, is_scores: false, is_fused: false }
    }

    pub fn matrix(inputs: u64, outputs: u64, split: TensorSplit) -> Self {
        Self { flops: 2.0 * (inputs * outputs) as f64, ..Self::table(outputs, inputs, split) }
    }

    /// Whether it lies on the experts' grid of ranks, and not on that of all other tensors.
    pub fn is_apart(&self, mesh: &Mesh) -> bool {
        self.experts > 0 && mesh.has_expert_grid()
    }

    fn slices(&self, mesh: &Mesh) -> u64 {
        match self.split {
            TensorSplit::Not => 1,
            _ => if self.is_apart(mesh) { mesh.etp } else { mesh.tp }.into(),
        }
    }

    /// Its elements on one rank, before any sharding.
    pub fn held(&self, mesh: &Mesh) -> u64 {
        self.elements.div_ceil(self.slices(mesh)) / if self.is_apart(mesh) { mesh.ep.into() } else { 1 }
    }

    /// The same, with its rows padded so that `shards` get equally many, as FSDP2 does.
    pub fn padded(&self, mesh: &Mesh, shards: u32) -> u64 {
        let Some(rows) = self.rows.filter(|&rows| rows > 0 && shards > 1) else { return self.held(mesh) };
        let rows = if self.split == TensorSplit::Inputs { rows } else { rows.div_ceil(self.slices(mesh)) };
        self.held(mesh).div_ceil(rows) * rows.next_multiple_of(shards.into())
    }
}

/// The forward arithmetic of some tensors, for one token.
#[derive(Clone, Copy, Debug, Default)]
pub struct BlockFlops {
    /// Of the matrices that take the block's input.
    pub inputs: f64,
    pub scores: f64,
    pub rest: f64,
}

impl BlockFlops {
    fn of<'a>(tensors: impl Iterator<Item = &'a Tensor>) -> Self {
        let mut flops = Self::default();
        for tensor in tensors {
            *match tensor.split {
                _ if tensor.is_scores => &mut flops.scores,
                TensorSplit::Outputs => &mut flops.inputs,
                _ => &mut flops.rest,
            } += tensor.flops;
        }
        flops
    }

    pub fn all(self) -> f64 {
        self.inputs + self.scores + self.rest
    }
}

#[derive(Clone, Debug, Default)]
pub struct Block {
    /// In the order in which the forward pass uses them.
    pub tensors: Vec<Tensor>,
    pub flops: BlockFlops,
    /// Without the routed experts.
    pub unrouted: BlockFlops,
}

impl Block {
    pub fn new(tensors: Vec<Tensor>) -> Self {
        let unrouted = BlockFlops::of(tensors.iter().filter(|tensor| tensor.experts == 0));
        Self { flops: BlockFlops::of(tensors.iter()), unrouted, tensors }
    }

    pub fn routed_flops(&self) -> f64 {
        self.flops.all() - self.unrouted.all()
    }
}

/// What a stage takes whole, and FSDP gathers as one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ModelUnit {
    Embedding,
    Layer(u32),
    Head,
}

/// A model is its embedding, attention and an MLP for each layer, and its head.
#[derive(Clone, Debug)]
pub struct ModelBlocks {
    pub embedding: Block,
    pub attention: Block,
    /// The usual one, and that of dense layers among expert layers.
    pub mlps: [Block; 2],
    /// For each layer, its place in `mlps`.
    pub mlp_of_layer: Vec<usize>,
    /// A tied output layer has arithmetic here, and elements only if it is a copy.
    pub head: Block,
}

impl ModelBlocks {
    pub fn mlp(&self, layer: u32) -> &Block {
        &self.mlps[self.mlp_of_layer[layer as usize]]
    }

    fn units(&self) -> impl DoubleEndedIterator<Item = ModelUnit> + use<> {
        let layers = (0..self.mlp_of_layer.len() as u32).map(ModelUnit::Layer);
        [ModelUnit::Embedding].into_iter().chain(layers).chain([ModelUnit::Head])
    }

    pub fn of(&self, unit: ModelUnit) -> impl DoubleEndedIterator<Item = &Block> {
        let blocks = match unit {
            ModelUnit::Embedding => [Some(&self.embedding), None],
            ModelUnit::Layer(layer) => [Some(&self.attention), Some(self.mlp(layer))],
            ModelUnit::Head => [Some(&self.head), None],
        };
        blocks.into_iter().flatten()
    }

    pub fn tensors_of(&self, unit: ModelUnit) -> impl DoubleEndedIterator<Item = &Tensor> {
        self.of(unit).flat_map(|block| &block.tensors)
    }

    /// In forward order.
    pub fn tensors(&self) -> impl DoubleEndedIterator<Item = &Tensor> {
        self.units().flat_map(|unit| self.tensors_of(unit))
    }

    pub fn parameters(&self) -> u64 {
        self.tensors().map(|tensor| tensor.elements).sum()
    }

    pub fn flops_of(&self, unit: ModelUnit) -> f64 {
        self.of(unit).map(|block| block.flops.all()).sum()
    }

    /// The forward pass, for one token.
    pub fn flops(&self) -> f64 {
        self.units().map(|unit| self.flops_of(unit)).sum()
    }
}
