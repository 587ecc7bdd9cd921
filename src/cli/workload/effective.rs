//! A checked job as flags again, for its summary and for ranks to compare.

use serde_json::{Map, Value, json};

use super::parallelism;
use crate::cli::values::flag_map;
use crate::program::Injections;
use crate::units::{MIB, Nanos};
use crate::workload::{Axis, Buckets, Dispatch, Recompute, Routing, TrainingStep, Workload};

/// The flags with defaults filled in and files read, each before those that are derived from it.
pub fn flags(workload: &Workload, injections: &Injections) -> Map<String, Value> {
    // No `..`, so that a new field cannot be left out of the comparison between ranks.
    let Workload {
        mode,
        mesh,
        model,
        batch_size,
        seq_len,
        dtype,
        reduce_dtype,
        times,
        accelerator,
        device_memory: _,
        buckets,
        units,
        pipeline,
        sequence_parallel,
        stage_layers,
        context_exchange,
        routing: Routing { imbalance, period, dispatch },
        step: TrainingStep { zero, accumulate, recompute, fp8, like, optimizer_time },
        seed,
    } = workload;
    let (buckets, bucket_mb) = match *buckets {
        Buckets::Equal(count) => (Some(count), None),
        Buckets::AtLeastBytes(bytes) => (None, Some(bytes as f64 / MIB as f64)),
        Buckets::Megatron => (None, None),
    };
    let flags = [
        ("pattern", json!(mesh.pattern)),
        ("model", json!(model)),
        ("tp", json!(mesh.tp)),
        ("ep", json!(mesh.ep)),
        ("pp", json!(mesh.pp)),
        ("shard", json!(mesh.shard)),
        ("schedule", json!(pipeline.schedule.name)),
        ("chunks", json!(pipeline.chunks)),
        ("microbatches", json!(pipeline.microbatches)),
        ("batch-size", json!(batch_size)),
        ("seq-len", json!(seq_len)),
        ("dtype", json!(dtype)),
        ("reduce-dtype", json!(reduce_dtype)),
        ("accelerator", json!(accelerator)),
        ("forward-ms", json!(times.forward.as_f64() / 1e6)),
        ("backward-ms", json!(times.backward.as_f64() / 1e6)),
        ("buckets", json!(buckets)),
        ("bucket-mb", json!(bucket_mb)),
        ("units", json!(units)),
        ("sequence-parallel", json!(sequence_parallel)),
        ("imbalance", json!(imbalance)),
        ("seed", json!(seed)),
        ("inject", json!(injections)),
    ];
    // A summary of an earlier release lacks these, and must compare as equal where they have their defaults.
    let optional = [
        ("like", json!(like), like.is_some()),
        ("cp", json!(mesh.cp), mesh.cp > 1),
        ("cp-comm", json!(context_exchange), mesh.cp > 1),
        ("etp", json!(mesh.etp), workload.has_tp_and_experts()),
        ("stage-layers", json!(stage_layers), stage_layers.is_some()),
        ("routings", json!(period), *period > 1),
        ("dispatch", json!(dispatch), *dispatch != Dispatch::AllToAll),
        ("zero", json!(zero), *zero > 0 || like.is_some()),
        ("accumulate", json!(accumulate), *accumulate > 1),
        ("recompute", json!(recompute), *recompute != Recompute::None),
        ("fp8", json!(fp8), *fp8),
        ("optimizer-ms", json!(optimizer_time.as_f64() / 1e6), *optimizer_time > Nanos::ZERO),
    ];
    let optional = optional.into_iter().filter_map(|(flag, value, is_set)| is_set.then_some((flag, value)));
    let is_listed = |flag: &str| match flag {
        "tp" | "sequence-parallel" => mode.has(Axis::Tensor) || workload.has_tp_and_experts(),
        _ => parallelism::applies(flag, *mode),
    };
    flag_map(optional.chain(flags).filter(|(flag, _)| is_listed(flag)))
}
