//! Each family of models, tensor by tensor.

use super::model::{Model, ModelFamily};
use super::tensors::TensorSplit::{Inputs, Not, Outputs, Rows};
use super::tensors::{Block, ModelBlocks, Tensor, TensorSplit};

fn vector(length: u64, split: TensorSplit) -> Tensor {
    Tensor::table(length, 1, split)
}

fn fused(tensor: Tensor) -> Tensor {
    Tensor { is_fused: true, ..tensor }
}

impl Model {
    pub fn blocks(&self, seq_len: u64) -> ModelBlocks {
        let (attention, mlp) = match self.family {
            ModelFamily::Gpt2 | ModelFamily::Bert | ModelFamily::Vit => self.classic_layer(seq_len),
            ModelFamily::Llama => (self.rotary_attention(seq_len), self.usual_gated_mlp()),
            ModelFamily::Totals => self.even_layer(),
        };
        let (embedding, head) = self.ends(seq_len, attention.iter().chain(&mlp).map(|tensor| tensor.elements).sum());
        let dense = [vector(self.hidden, Not)].into_iter().chain(self.gated(self.dense_ffn)).collect();
        let mut mlp_of_layer = vec![0; self.layers as usize];
        self.dense_layers.iter().for_each(|&layer| mlp_of_layer[layer as usize] = 1);
        let [embedding, attention, head] = [embedding, attention, head].map(Block::new);
        ModelBlocks { embedding, attention, mlps: [mlp, dense].map(Block::new), mlp_of_layer, head }
    }

    pub fn parameters(&self) -> u64 {
        self.blocks(1).parameters()
    }

    /// The output layer, as it is where it is not shared with the embedding.
    pub fn output_layer(&self) -> Tensor {
        Tensor::matrix(self.hidden, self.vocab, Outputs)
    }

    /// Scores and their weighted sum, with no saving for a causal mask.
    fn attention_scores(&self, seq_len: u64) -> Tensor {
        let flops = 2.0 * (seq_len * self.heads * (self.head_size() + self.value_size())) as f64;
        Tensor { flops, is_scores: true, ..vector(0, Rows) }
    }

    fn classic_layer(&self, seq_len: u64) -> (Vec<Tensor>, Vec<Tensor>) {
        let (h, ffn) = (self.hidden, self.ffn);
        let norm = vec![vector(h, Not); 2];
        let widen = |outputs| [Tensor::matrix(h, outputs, Outputs), vector(outputs, Rows)];
        let narrow = |inputs| [Tensor::matrix(inputs, h, Inputs), vector(h, Not)];
        let projections = match self.family {
            ModelFamily::Gpt2 => widen(3 * h).to_vec(),
            _ => [widen(h), widen(h).map(fused), widen(h).map(fused)].concat(),
        };
        let attention = [&projections[..], &[self.attention_scores(seq_len)], &narrow(h)].concat();
        let mlp = [widen(ffn), narrow(ffn)].concat();
        let is_post_norm = self.family == ModelFamily::Bert;
        let normed = |block| if is_post_norm { [block, norm.clone()] } else { [norm.clone(), block] }.concat();
        (normed(attention), normed(mlp))
    }

    fn rotary_attention(&self, seq_len: u64) -> Vec<Tensor> {
        let projections = if self.kv_rank > 0 { self.latent_projections() } else { self.grouped_projections() };
        let output = Tensor::matrix(self.heads * self.value_size(), self.hidden, Inputs);
        [vec![vector(self.hidden, Not)], projections, vec![self.attention_scores(seq_len), output]].concat()
    }

    fn grouped_projections(&self) -> Vec<Tensor> {
        let mut tensors = Vec::new();
        for (heads, is_fused) in [(self.heads, false), (self.kv_heads(), true), (self.kv_heads(), true)] {
            let outputs = heads * self.head_size();
            tensors.push(Tensor { is_fused, ..Tensor::matrix(self.hidden, outputs, Outputs) });
            tensors.extend(self.qkv_bias.then(|| Tensor { is_fused, ..vector(outputs, Rows) }));
        }
        tensors.extend(vec![vector(self.head_size(), Not); if self.qk_norm { 2 } else { 0 }]);
        tensors
    }

    /// Queries, and keys with values, each pass through a narrow layer. The keys' rotary part goes round it.
    fn latent_projections(&self) -> Vec<Tensor> {
        let Self { hidden, heads, query_rank, kv_rank, rope_size, .. } = *self;
        let through = |rank: u64, beside: u64, outputs: u64| {
            vec![Tensor::matrix(hidden, rank + beside, Not), vector(rank, Not), Tensor::matrix(rank, outputs, Outputs)]
        };
        let queries = match query_rank {
            0 => vec![Tensor::matrix(hidden, heads * self.head_size(), Outputs)],
            _ => through(query_rank, 0, heads * self.head_size()),
        };
        [queries, through(kv_rank, rope_size, heads * (self.head_size() - rope_size + self.value_size()))].concat()
    }

    fn gated(&self, ffn: u64) -> [Tensor; 3] {
        let gate = Tensor::matrix(self.hidden, ffn, Outputs);
        [gate, fused(gate), Tensor::matrix(ffn, self.hidden, Inputs)]
    }

    fn usual_gated_mlp(&self) -> Vec<Tensor> {
        let mut mlp = vec![vector(self.hidden, Not)];
        if self.experts == 0 {
            mlp.extend(self.gated(self.ffn));
        } else {
            mlp.push(Tensor::matrix(self.hidden, self.experts, Not));
            mlp.extend(self.gated(self.shared_experts * self.ffn).into_iter().filter(|_| self.shared_experts > 0));
            mlp.extend(self.gated(self.ffn).map(|one| self.for_all_experts(one)));
        }
        mlp
    }

    /// One expert's tensor, stacked with all the others'.
    fn for_all_experts(&self, one: Tensor) -> Tensor {
        let (elements, flops) = (one.elements * self.experts, one.flops * self.experts_per_token as f64);
        Tensor { elements, flops, experts: self.experts, ..one }
    }

    /// In the proportions of a classic layer: a third attention, and two thirds MLP.
    fn even_layer(&self) -> (Vec<Tensor>, Vec<Tensor>) {
        let layers = u64::from(self.layers);
        let dense = (self.parameters - self.expert_parameters) / layers;
        let half = |elements, split| Tensor { rows: None, ..Tensor::matrix(1, elements, split) };
        let halves = |all: u64| vec![half(all / 2, Outputs), half(all - all / 2, Inputs)];
        if self.experts == 0 {
            return (halves(dense / 3), halves(dense - dense / 3));
        }
        let experts = halves(self.expert_parameters / layers / self.experts);
        (halves(dense), experts.into_iter().map(|one| self.for_all_experts(one)).collect())
    }

    /// The tensors before the first layer, and after the last.
    fn ends(&self, seq_len: u64, layer_elements: u64) -> (Vec<Tensor>, Vec<Tensor>) {
        let h = self.hidden;
        let (words, one, table) =
            (Tensor::table(self.vocab, h, Rows), vector(h, Not), |rows| Tensor::table(rows, h, Not));
        let output = self.output_layer();
        let output = Tensor { elements: if self.is_tied() { 0 } else { output.elements }, ..output };
        // It sees one token of each sample.
        let pooler = Tensor { flops: 2.0 * (h * h) as f64 / seq_len as f64, ..table(h) };
        match self.family {
            ModelFamily::Gpt2 => (vec![words, table(self.positions)], vec![one, one, output]),
            ModelFamily::Llama => (vec![words], vec![one, output]),
            ModelFamily::Bert => {
                (vec![words, table(self.token_types), table(self.positions), one, one], vec![pooler, one])
            }
            ModelFamily::Vit => {
                let patches = Tensor::matrix(self.patch_values, h, Not);
                (vec![patches, one, table(1), Tensor::table(1, self.positions * h, Not)], vec![one, one, pooler, one])
            }
            ModelFamily::Totals => {
                let rest = vector(self.parameters - layer_elements * u64::from(self.layers), Not);
                (vec![Tensor { rows: None, ..rest }], Vec::new())
            }
        }
    }
}
