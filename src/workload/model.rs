//! A transformer's dimensions.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::text::{counted, is_default};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ModelFamily {
    /// Decoders with biases, LayerNorm and learned positions.
    #[default]
    Gpt2,
    /// The same layers as an encoder, with a pooler.
    Bert,
    /// The same over image patches.
    Vit,
    /// Decoders with gated MLPs, RMSNorm and rotary positions, with or without experts.
    Llama,
    /// Only `parameters` and `expert_parameters` are known, and are spread evenly over the layers.
    Totals,
}

/// The contents of a model file. A zero stands for what a family lacks, or for the usual value.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Model {
    #[serde(default)]
    pub name: String,
    #[serde(default, skip_serializing)]
    pub aliases: Vec<String>,
    pub family: ModelFamily,
    pub layers: u32,
    pub hidden: u64,
    /// The longest sequence.
    pub positions: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub heads: u64,
    /// Usually `heads`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub kv_heads: u64,
    /// Usually `hidden / heads`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub head_size: u64,
    /// Of one expert, where there are experts.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ffn: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub vocab: u64,
    /// The default sequence length. Usually `positions`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub seq_len: u64,
    /// Whether the output layer shares the embedding. Usually only GPT-2's does.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tied: Option<bool>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub qk_norm: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub qkv_bias: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub experts: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub experts_per_token: u64,
    /// Those that every token visits, beside its routed ones.
    #[serde(default, skip_serializing_if = "is_default")]
    pub shared_experts: u64,
    /// A token's experts lie in `groups_per_token` of so many groups, each of which is a node.
    #[serde(default, skip_serializing_if = "is_default")]
    pub expert_groups: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub groups_per_token: u64,
    /// The layers, from 0, that have one MLP of `dense_ffn` in place of experts.
    #[serde(default, skip_serializing_if = "is_default")]
    pub dense_layers: Vec<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub dense_ffn: u64,
    /// Latent attention: the narrow layers of keys with values and of queries, and the rotary part of a head.
    #[serde(default, skip_serializing_if = "is_default")]
    pub kv_rank: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub query_rank: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub rope_size: u64,
    /// Usually `head_size`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub value_size: u64,
    /// BERT's segment embeddings.
    #[serde(default, skip_serializing_if = "is_default")]
    pub token_types: u64,
    /// The values in one of ViT's patches: its pixels times its channels.
    #[serde(default, skip_serializing_if = "is_default")]
    pub patch_values: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub parameters: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub expert_parameters: u64,
    /// Says which sizes its file left out, and what was taken for them.
    #[serde(skip)]
    pub assumed: Option<String>,
}

fn or_usual(value: u64, usual: u64) -> u64 {
    if value == 0 { usual } else { value }
}

impl Model {
    /// Refuses sizes that are no model's, which also keeps the bytes of all its parameters within 64 bits.
    pub fn check(&self) -> Result<()> {
        use ModelFamily::{Bert, Gpt2, Llama, Totals, Vit};
        let of = |families: &[ModelFamily]| families.contains(&self.family);
        let (shaped, has_experts) = (!of(&[Totals]), self.experts > 0);
        let (is_sparse, is_latent) = (has_experts && of(&[Llama]), self.kv_rank > 0);
        // Each field, its value and its limit; whether the family has it, and whether it must be given.
        let sizes = [
            ("layers", u64::from(self.layers), 4096, true, true),
            ("hidden", self.hidden, 1 << 17, true, true),
            ("positions", self.positions, 1 << 24, true, true),
            ("seq_len", self.seq_len, self.positions, true, false),
            ("heads", self.heads, 4096, shaped, true),
            ("kv_heads", self.kv_heads, self.heads, of(&[Llama]) && !is_latent, false),
            ("head_size", self.head_size, 4096, of(&[Llama]), false),
            ("ffn", self.ffn, 1 << 19, shaped, true),
            ("vocab", self.vocab, 1 << 24, of(&[Gpt2, Bert, Llama]), true),
            ("tied", self.tied.is_some().into(), 1, of(&[Gpt2, Llama]), false),
            ("qk_norm", self.qk_norm.into(), 1, of(&[Llama]) && !is_latent, false),
            ("qkv_bias", self.qkv_bias.into(), 1, of(&[Llama]) && !is_latent, false),
            ("experts", self.experts, 1024, of(&[Llama, Totals]), false),
            ("experts_per_token", self.experts_per_token, self.experts, has_experts, true),
            ("shared_experts", self.shared_experts, 64, is_sparse, false),
            ("expert_groups", self.expert_groups, self.experts, is_sparse, false),
            ("groups_per_token", self.groups_per_token, self.expert_groups, self.expert_groups > 0, true),
            ("dense_layers", self.dense_layers.len() as u64, self.layers.into(), is_sparse, false),
            ("dense_ffn", self.dense_ffn, 1 << 19, !self.dense_layers.is_empty(), true),
            ("kv_rank", self.kv_rank, 1 << 17, of(&[Llama]), false),
            ("query_rank", self.query_rank, 1 << 17, is_latent, false),
            ("rope_size", self.rope_size, self.head_size(), is_latent, true),
            ("value_size", self.value_size, 4096, is_latent, false),
            ("token_types", self.token_types, 1 << 16, of(&[Bert]), false),
            ("patch_values", self.patch_values, 1 << 24, of(&[Vit]), true),
            ("parameters", self.parameters, 1 << 50, !shaped, true),
            ("expert_parameters", self.expert_parameters, self.parameters, !shaped && has_experts, true),
        ];
        for (field, value, most, applies, required) in sizes {
            ensure!(applies || value == 0, "`{field}` means nothing to this kind of model; leave it out");
            ensure!(!(applies && required && value == 0), "`{field}` is missing or 0; it must be from 1 to {most}");
            ensure!(value <= most, "`{field}` is {value}; it must be from 1 to {most}");
        }
        self.check_proportions(shaped)
    }

    fn check_proportions(&self, shaped: bool) -> Result<()> {
        ensure!(
            !shaped || self.head_size > 0 || self.hidden.is_multiple_of(self.heads),
            "`hidden` ({}) is no multiple of `heads` ({}); correct one of them",
            self.hidden,
            self.heads
        );
        ensure!(
            self.heads.is_multiple_of(self.kv_heads()),
            "`heads` ({}) is no multiple of `kv_heads` ({}); correct one of them",
            self.heads,
            self.kv_heads
        );
        ensure!(
            self.experts.is_multiple_of(self.expert_groups.max(1)),
            "`experts` ({}) is no multiple of `expert_groups` ({}); correct one of them",
            self.experts,
            self.expert_groups
        );
        ensure!(
            self.dense_layers.iter().all(|&layer| layer < self.layers),
            "`dense_layers` counts from 0, and `layers` is {}; correct one of them",
            self.layers
        );
        // Layers without parameters would have no arithmetic to share the compute time by.
        ensure!(
            shaped || self.parameters > u64::from(self.layers) * (self.experts + 1),
            "`parameters` ({}) is too few for {}; give the whole count, not millions or billions",
            self.parameters,
            counted(self.layers, "layer")
        );
        Ok(())
    }

    pub fn kv_heads(&self) -> u64 {
        or_usual(self.kv_heads, self.heads)
    }

    pub fn head_size(&self) -> u64 {
        or_usual(self.head_size, self.hidden / self.heads.max(1))
    }

    pub fn value_size(&self) -> u64 {
        or_usual(self.value_size, self.head_size())
    }

    /// Of a token's queries, keys, values and weighted sum on one of `tp` ranks. Each rank has a whole head of keys at
    /// least. A model that gives only totals has those of a classic layer, here and below.
    pub fn attention_widths(&self, tp: u32) -> [u64; 4] {
        let [heads, kv_heads] = [self.heads, self.kv_heads()].map(|all| all.div_ceil(tp.into()));
        match self.family {
            ModelFamily::Totals => [self.hidden.div_ceil(tp.into()); 4],
            _ => [
                heads * self.head_size(),
                kv_heads * self.head_size(),
                kv_heads * self.value_size(),
                heads * self.value_size(),
            ],
        }
    }

    pub fn usual_ffn(&self) -> u64 {
        or_usual(self.ffn, 4 * self.hidden)
    }

    /// The inner width of all the MLPs that a token passes in a layer.
    pub fn active_ffn(&self, layer: u32) -> u64 {
        match self.dense_layers.contains(&layer) {
            true => self.dense_ffn,
            false => self.usual_ffn() * (self.experts_per_token.max(1) + self.shared_experts),
        }
    }

    pub fn default_seq_len(&self) -> u64 {
        or_usual(self.seq_len, self.positions)
    }

    /// Whether positions have no table, so that a sequence may be longer than `positions`.
    pub fn has_open_length(&self) -> bool {
        matches!(self.family, ModelFamily::Llama | ModelFamily::Totals)
    }

    /// Whether it ends in an output layer and a loss over the vocabulary.
    pub fn predicts_tokens(&self) -> bool {
        matches!(self.family, ModelFamily::Gpt2 | ModelFamily::Llama)
    }

    pub fn is_tied(&self) -> bool {
        self.tied.unwrap_or(self.family == ModelFamily::Gpt2)
    }

    /// Whether `ranks` tensor-parallel ranks get whole attention heads, as frameworks demand.
    pub fn splits_heads(&self, ranks: u32) -> bool {
        let (ranks, kv_heads) = (u64::from(ranks), self.kv_heads());
        self.heads.is_multiple_of(ranks) && (kv_heads.is_multiple_of(ranks) || ranks.is_multiple_of(kv_heads))
    }
}
