//! From the flags to a `Job`, or to what is wrong with them.

use anyhow::Result;

use super::args::WorkloadArgs;
use super::effective;
use super::parallelism::CheckedParallelism;
use crate::cli::require;
use crate::cli::values::{MAX_PASS_TIME, check_injected_ranks};
use crate::program::{Injection, Injections};
use crate::results::Job;
use crate::text::counted;
use crate::trace::{Warning, WarningKind};
use crate::units::Dtype;
use crate::workload::schedule::ChunkPlacement;
use crate::workload::{
    Accelerator, Axis, ContextExchange, Dispatch, Mesh, Mode, Model, PassTimes, Routing, Workload, catalog, memory,
};

/// Keeps every message's size within 64 bits.
const MAX_ELEMENTS: u128 = 1 << 56;
const DEEPEP_NODE: u64 = 8;

impl WorkloadArgs {
    /// `wire_type` is what DLNetBench sends on the backend.
    pub fn check(&self, mode: Mode, ranks: u32, wire_type: Dtype) -> Result<Job<Workload>> {
        let mut args = self.clone();
        let usual_model = if mode.has(Axis::Expert) { "moe-small" } else { "gpt" };
        let accelerator = || catalog::find(self.accelerator.as_deref().unwrap_or(Accelerator::DEFAULT));
        let source = match args.adopt_dlnetbench(mode, wire_type)? {
            Some(stats) => args.workload(mode, ranks, stats.model, accelerator()?, stats.times)?,
            None => {
                let model = catalog::find(self.model.as_deref().unwrap_or(usual_model))?;
                self.workload(mode, ranks, model, accelerator()?, None)?
            }
        };
        let injections = Injections(self.inject.clone());
        let assumed = source.model.assumed.iter().map(|sizes| WarningKind::AssumedSizes.saying(sizes));
        let warnings = assumed.chain(unlike_real_jobs(&source)).chain(self.unused_flags(&source)).collect();
        Ok(Job { warnings, flags: effective::flags(&source, &injections), injections, source })
    }

    /// `recorded` is given only where no flag says what compute takes.
    pub fn workload(
        &self,
        mode: Mode,
        ranks: u32,
        model: Model,
        accelerator: Accelerator,
        recorded: Option<PassTimes>,
    ) -> Result<Workload> {
        self.parallelism.refuse_other_modes(mode)?;
        if self.parallelism.is_dlnetbench() {
            self.parallelism.refuse_what_dlnetbench_lacks(mode, self.step.any_given())?;
        }
        let dtype = self.dtype.unwrap_or(if self.step.like.is_some() { Dtype::Bf16 } else { Dtype::F32 });
        let backward = self.backward_ms.or(recorded.map(|times| times.backward));
        let given = self.forward_ms.or(recorded.map(|times| times.forward)).or(backward.map(|time| time.scaled(0.5)));
        let step = self.step.check(mode, &self.parallelism, &model, given.is_none().then_some(&accelerator))?;
        let CheckedParallelism {
            mesh,
            batch_size,
            buckets,
            units,
            pipeline,
            routing,
            sequence_parallel,
            context_exchange,
        } = self.parallelism.check(mode, &model, &step, self.batch_size, ranks)?;
        let seq_len = self.seq_len(&model, &mesh, batch_size)?;
        check_injected_ranks(&self.inject, ranks)?;
        for stage in self.inject.iter().filter_map(Injection::stage) {
            require(mesh.pp > 1, || format!("--inject names stage {stage}, but the job has no pipeline; name a rank"))?;
            require(stage < mesh.pp, || {
                format!("--inject names stage {stage}, but the job has {}, counted from 0", counted(mesh.pp, "stage"))
            })?;
        }

        let flops = model.blocks(seq_len).flops() * (batch_size * seq_len) as f64;
        let forward = given.unwrap_or_else(|| accelerator.time_for(flops, dtype));
        require(forward <= MAX_PASS_TIME, || {
            let device = if given.is_some() { String::new() } else { format!(" on {}", accelerator.name) };
            format!("a forward pass would take over a day{device}; lower --batch-size or --seq-len")
        })?;
        let workload = Workload {
            mode,
            model,
            mesh,
            batch_size,
            seq_len,
            dtype,
            reduce_dtype: self.reduce_dtype.unwrap_or(if step.like.is_some() { Dtype::F32 } else { dtype }),
            times: PassTimes { forward, backward: backward.unwrap_or(forward + forward) },
            device_memory: accelerator.memory_gib.map(|gib| (accelerator.name.clone(), memory::bytes_of_gib(gib))),
            accelerator: given.is_none().then_some(accelerator),
            buckets,
            units,
            pipeline,
            sequence_parallel,
            stage_layers: self.parallelism.stage_layers.clone(),
            context_exchange,
            routing,
            step,
            seed: self.seed,
        };
        check_division(&workload).map(|()| workload)
    }

    /// They are accepted, so that one line serves for several layouts.
    fn unused_flags(&self, Workload { mesh, step, routing, .. }: &Workload) -> impl Iterator<Item = Warning> + use<> {
        let flags = [
            (self.parallelism.cp_comm.is_some() && mesh.cp == 1, "--cp-comm", "--cp"),
            (self.parallelism.sequence_parallel && mesh.tp == 1, "--sequence-parallel", "--tp"),
            (routing.imbalance > 1.0 && mesh.ep == 1, "--imbalance", "--ep"),
            (step.fp8 && mesh.shard == 1 && mesh.ep == 1, "--fp8", "--shard or --ep"),
        ];
        flags.into_iter().filter(|&(is_unused, ..)| is_unused).map(|(_, flag, needed)| {
            WarningKind::UnusedFlag.saying(format!("{flag} changes nothing here; it needs {needed} above 1"))
        })
    }

    fn seq_len(&self, model: &Model, mesh: &Mesh, batch_size: u64) -> Result<u64> {
        let (name, positions) = (&model.name, model.positions);
        let seq_len = self.seq_len.unwrap_or(model.default_seq_len());
        require(seq_len <= positions || model.has_open_length(), || {
            format!("--seq-len {seq_len} is over the {positions} positions of {name}; lower it, or use a model file")
        })?;
        let attention = model.attention_widths(1).into_iter().filter(|_| mesh.cp > 1);
        let (width, sources) = (attention.fold(model.hidden, u64::max), mesh.ep * mesh.etp);
        // At worst, every token of an expert-parallel group goes to one rank, once for each of its experts.
        let factors = [batch_size, seq_len, width, model.experts_per_token.max(1), sources.into()];
        require(factors.into_iter().map(u128::from).product::<u128>() <= MAX_ELEMENTS, || {
            format!(
                "a batch of {batch_size} x {seq_len} tokens is too large for any message; lower --batch-size or --seq-len"
            )
        })?;
        Ok(seq_len)
    }
}

/// Of a sequence and its heads. Under context parallelism a rank takes an early and a late piece, to even out causal work.
fn check_division(Workload { model, mesh, seq_len, sequence_parallel, context_exchange, .. }: &Workload) -> Result<()> {
    let (tp, cp) = (u64::from(mesh.tp), u64::from(mesh.cp));
    require(cp == 1 || seq_len.is_multiple_of(2 * cp), || {
        format!("2 x CP {cp} = {} does not divide {seq_len} tokens; change --cp or --seq-len", 2 * cp)
    })?;
    require(!sequence_parallel || seq_len.is_multiple_of(tp * cp), || {
        let with_cp = if cp > 1 { format!(" x CP {cp}") } else { String::new() };
        format!(
            "sequence parallelism cannot divide {seq_len} tokens among TP {tp}{with_cp}; change --seq-len, or give \
             --no-sequence-parallel"
        )
    })?;
    let kv_heads = model.kv_heads().div_ceil(tp);
    require(*context_exchange != ContextExchange::AllToAll || kv_heads.is_multiple_of(cp), || {
        let heads = counted(kv_heads, "key-value head");
        format!(
            "CP {cp} does not divide the {heads} that a rank has of {}; use --cp-comm ring, or lower --cp",
            model.name
        )
    })
}

/// Traffic that is well defined, but that no framework would send.
fn unlike_real_jobs(job: &Workload) -> Vec<Warning> {
    let Workload { model, mesh, pipeline, routing: Routing { imbalance, dispatch, .. }, .. } = job;
    let Model { name, heads, experts, experts_per_token, .. } = model;
    let busiest = *experts as f64 / (*experts_per_token).max(1) as f64;
    let reasons = [
        (!model.splits_heads(mesh.tp))
            .then(|| format!("TP {} does not divide the {heads} heads ({} KV) of {name}", mesh.tp, model.kv_heads())),
        (pipeline.schedule.placement == ChunkPlacement::Looped
            && pipeline.chunks > 1
            && pipeline.microbatches < mesh.pp)
            .then(|| "Megatron-LM interleaves only with at least as many microbatches as stages".to_owned()),
        (*dispatch == Dispatch::Deepep && u64::from(mesh.ep * mesh.etp) > DEEPEP_NODE * model.expert_groups).then(
            || {
                format!(
                    "DeepEP's nodes have {DEEPEP_NODE} ranks, and each of the {} groups of experts is on more",
                    model.expert_groups
                )
            },
        ),
        (*imbalance > busiest.max(1.0)).then(|| {
            format!(
                "a token goes to {experts_per_token} different experts, so no load is over {busiest} times the mean"
            )
        }),
    ];
    let warning = |why| WarningKind::UnlikeRealJobs.saying(format!("no real job sends this traffic: {why}"));
    reasons.into_iter().flatten().map(warning).collect()
}
