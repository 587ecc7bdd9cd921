//! The layouts that are tried, and each as a proxy's flags.

use clap::ValueEnum;

use crate::sets::{ascending, distinct};
use crate::text::value_name;
use crate::workload::schedule::{ChunkPlacement, PipelineSchedule, one_f_one_b};
use crate::workload::{Axis, Framework, Mode, Model, Recompute, divisors};

/// A rank's tokens in a microbatch. An accelerator has one efficiency here, which real ones do not reach on small
/// matrices, so without a floor the finest division would win on paper alone.
const MIN_TOKENS: u64 = 2048;
/// So many leave an eighth of the bubble, and each one more adds a round of messages.
const MAX_CHUNKS: u32 = 8;

/// What the user narrows the search to. An empty list of degrees leaves them open.
pub struct LayoutChoices {
    pub tp: Vec<u32>,
    pub cp: Vec<u32>,
    pub pp: Vec<u32>,
    pub ep: Vec<u32>,
    pub frameworks: Vec<Framework>,
    pub schedules: Vec<PipelineSchedule>,
    pub recompute: Vec<Recompute>,
    pub microbatch_size: Option<u32>,
}

#[derive(Clone, Copy)]
pub struct LayoutSpace<'a> {
    pub model: &'a Model,
    pub ranks: u32,
    pub global_batch: u32,
    pub seq_len: u64,
    pub choices: &'a LayoutChoices,
}

/// One row of the result.
#[derive(Clone, Copy)]
pub struct LayoutDegrees {
    like: Framework,
    dp: u32,
    tp: u32,
    cp: u32,
    pp: u32,
    /// EP and ETP, where the model has experts.
    experts: Option<(u32, u32)>,
}

/// One way to run those degrees.
#[derive(Clone, Copy)]
pub struct LayoutVariant {
    /// `--shard`, where fewer than all replicas share a copy.
    partial_shard: Option<u32>,
    schedule: PipelineSchedule,
    chunks: u32,
}

#[derive(Clone, Copy)]
pub struct LayoutCandidate {
    degrees: LayoutDegrees,
    variant: LayoutVariant,
    recompute: Recompute,
    batch_size: u32,
    pub microbatch_size: u32,
    divides_sequence: bool,
}

/// The divisors of `ranks` that were chosen or, if none were, that are usual.
fn open(chosen: &[u32], ranks: u32, is_usual: impl Fn(u32) -> bool) -> Vec<u32> {
    ascending(divisors(ranks).filter(|&n| if chosen.is_empty() { is_usual(n) } else { chosen.contains(&n) }))
}

impl LayoutSpace<'_> {
    pub(super) fn degrees(&self) -> Vec<LayoutDegrees> {
        let (Self { model, ranks, choices, .. }, mut all) = (*self, Vec::new());
        for pp in open(&choices.pp, ranks, |pp| pp <= model.layers) {
            for tp in open(&choices.tp, ranks / pp, |tp| model.splits_heads(tp)) {
                for cp in open(&choices.cp, ranks / pp / tp, |cp| cp == 1 || self.seq_len / u64::from(cp) >= MIN_TOKENS)
                {
                    let dp = ranks / pp / tp / cp;
                    let frameworks =
                        Framework::value_variants().iter().filter(|like| choices.frameworks.contains(like));
                    let dense = frameworks.map(|&like| LayoutDegrees { like, dp, tp, cp, pp, experts: None });
                    all.extend(dense.flat_map(|dense| self.with_experts(dense)));
                }
            }
        }
        all.retain(|degrees| self.global_batch.is_multiple_of(degrees.dp));
        all
    }

    /// Experts are whole, or split as attention is.
    fn with_experts(&self, dense: LayoutDegrees) -> Vec<LayoutDegrees> {
        if self.model.experts == 0 {
            return vec![dense];
        }
        let grids = distinct([1, dense.tp].into_iter()).into_iter().flat_map(|etp| {
            let degrees =
                open(&self.choices.ep, self.ranks / dense.pp / etp, |ep| self.model.experts.is_multiple_of(ep.into()));
            degrees.into_iter().map(move |ep| (ep, etp))
        });
        grids.map(|grid| LayoutDegrees { experts: Some(grid), ..dense }).collect()
    }

    /// Megatron-LM shards only the optimizer. torchtitan shards the parameters too, among any number of the replicas; a
    /// pipeline keeps them gathered, so it gains nothing from fewer than all. An interleaved stage's chunks divide its
    /// layers.
    pub(super) fn variants(&self, LayoutDegrees { like, dp, cp, pp, .. }: LayoutDegrees) -> Vec<LayoutVariant> {
        let plain = LayoutVariant { partial_shard: None, schedule: one_f_one_b::SCHEDULE, chunks: 1 };
        if pp == 1 {
            let shards = open(&[], dp * cp, |shard| like == Framework::Torchtitan && 1 < shard && shard < dp * cp);
            let partial = shards.into_iter().map(|shard| LayoutVariant { partial_shard: Some(shard), ..plain });
            return [plain].into_iter().chain(partial).collect();
        }
        let of_schedule = |&schedule: &PipelineSchedule| {
            let counts = match schedule.placement {
                ChunkPlacement::Single => vec![1],
                ChunkPlacement::V => vec![2],
                ChunkPlacement::Looped => open(&[], self.model.layers.div_ceil(pp), |n| (2..=MAX_CHUNKS).contains(&n)),
            };
            counts.into_iter().map(move |chunks| LayoutVariant { schedule, chunks, ..plain })
        };
        self.choices.schedules.iter().flat_map(of_schedule).collect()
    }

    /// A list for each kind of recomputation, the least first, and in each the largest microbatch first.
    pub(super) fn candidates(&self, degrees: LayoutDegrees, variant: LayoutVariant) -> Vec<Vec<LayoutCandidate>> {
        let (batch_size, sizes) = (self.global_batch / degrees.dp, self.microbatch_sizes(degrees, variant));
        let divides_sequence = self.seq_len.is_multiple_of((degrees.tp * degrees.cp).into());
        let of_kind = |recompute| {
            let candidate = |&microbatch_size: &u32| LayoutCandidate {
                degrees,
                variant,
                recompute,
                batch_size,
                microbatch_size,
                divides_sequence,
            };
            sizes.iter().rev().map(candidate).collect()
        };
        distinct(self.choices.recompute.iter().copied()).into_iter().map(of_kind).collect()
    }

    /// Ascending. Without a pipeline, larger is faster. With one it adds to the bubble, so the sizes end at the first
    /// with `MIN_TOKENS`, and before a stage would lack a microbatch.
    fn microbatch_sizes(&self, LayoutDegrees { dp, cp, pp, .. }: LayoutDegrees, variant: LayoutVariant) -> Vec<u32> {
        let batch = self.global_batch / dp;
        let mut sizes = open(self.choices.microbatch_size.as_slice(), batch, |size| size == 1 || batch / size >= pp);
        if variant.schedule.placement == ChunkPlacement::Looped {
            sizes.retain(|size| (batch / size).is_multiple_of(pp));
        }
        if pp > 1 {
            sizes.truncate(
                1 + sizes.partition_point(|&size| u64::from(size) * self.seq_len / u64::from(cp) < MIN_TOKENS),
            );
        }
        sizes
    }
}

impl LayoutCandidate {
    pub fn ranks(&self) -> u32 {
        let LayoutDegrees { dp, tp, cp, pp, .. } = self.degrees;
        dp * tp * cp * pp
    }

    /// The simplest that has its axes.
    pub fn mode(&self) -> Mode {
        match self.degrees {
            LayoutDegrees { experts: Some(_), .. } => Mode::Hybrid3dMoe,
            LayoutDegrees { tp: 2.., .. } => Mode::Hybrid3d,
            LayoutDegrees { pp: 2.., .. } => Mode::Hybrid2d,
            LayoutDegrees { like: Framework::Torchtitan, .. } => Mode::Fsdp,
            LayoutDegrees { like: Framework::Megatron, .. } => Mode::Dp,
        }
    }

    /// All that the proxy's defaults would not give.
    pub fn flags(&self) -> String {
        let (LayoutDegrees { like, tp, cp, pp, experts, .. }, LayoutVariant { partial_shard, schedule, chunks }) =
            (self.degrees, self.variant);
        let (passes, (ep, etp)) = (self.batch_size / self.microbatch_size, experts.unwrap_or((1, tp)));
        let (microbatches, accumulate) = if pp > 1 { (passes, 1) } else { (1, passes) };
        let is_hybrid = self.mode().has(Axis::Pipeline);
        let flags = [
            (true, format!("--like {}", value_name(like))),
            (tp > 1, format!("--tp {tp}")),
            (!self.divides_sequence, "--no-sequence-parallel".to_owned()),
            (cp > 1, format!("--cp {cp}")),
            (is_hybrid, format!("--pp {pp}")),
            (experts.is_some(), format!("--ep {ep}")),
            (etp != tp, format!("--etp {etp}")),
            (partial_shard.is_some(), format!("--shard {}", partial_shard.unwrap_or_default())),
            (true, format!("--batch-size {}", self.batch_size)),
            (is_hybrid, format!("--microbatches {microbatches}")),
            (accumulate > 1, format!("--accumulate {accumulate}")),
            (schedule.name != one_f_one_b::SCHEDULE.name, format!("--schedule {}", schedule.name)),
            (schedule.placement == ChunkPlacement::Looped, format!("--chunks {chunks}")),
            (self.recompute != Recompute::None, format!("--recompute {}", value_name(self.recompute))),
        ];
        Vec::from_iter(flags.into_iter().filter_map(|(is_needed, flag)| is_needed.then_some(flag))).join(" ")
    }
}
