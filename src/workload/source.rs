//! A `Workload` as the proxy and the simulator see it.

use serde_json::{Value, json};

use super::mesh::TrafficPattern;
use super::mode::Axis;
use super::schedule::Pipeline;
use super::spec::{Dispatch, Recompute, TrainingStep, Workload};
use super::{dlnetbench, pipeline, products};
use crate::program::{LayerProducts, Program, ProgramSource};
use crate::text::{counted, some_of, value_name};
use crate::units::{Nanos, Rank};

impl ProgramSource for Workload {
    fn mode(&self) -> &str {
        self.mode.name()
    }

    fn world_size(&self) -> u32 {
        self.mesh.world_size()
    }

    fn program(&self, rank: Rank) -> Program {
        self.program_in(rank, 0)
    }

    fn period(&self) -> u32 {
        self.routing.period
    }

    fn program_in(&self, rank: Rank, iteration: u64) -> Program {
        match self.mesh.pattern {
            TrafficPattern::Dlnetbench if self.mode.has(Axis::Pipeline) => dlnetbench::pipeline(self, rank),
            TrafficPattern::Dlnetbench if self.mode.has(Axis::Fsdp) => dlnetbench::sharded(self, rank),
            // DLNetBench's dp differs from PyTorch's only in that its buckets are always equal.
            _ => pipeline::program(self, rank, iteration),
        }
    }

    fn model_and_layout(&self) -> (&str, Value) {
        let mut layout = json!(self.mesh);
        if self.mode.has(Axis::Pipeline) {
            layout["schedule"] = self.pipeline.schedule.name.into();
            layout["microbatches"] = self.pipeline.microbatches.into();
            layout["chunks"] = self.pipeline.chunks.into();
        }
        if self.has_tp_and_experts() {
            layout["etp"] = self.mesh.etp.into();
        }
        (&self.model.name, layout)
    }

    fn describe_layout(&self) -> String {
        let Pipeline { schedule, microbatches, chunks } = self.pipeline;
        let mut parts = vec![self.mesh.to_string()];
        parts.extend(self.mode.has(Axis::Fsdp).then(|| counted(self.units, "unit")));
        if self.mode.has(Axis::Pipeline) {
            let chunks = if chunks > 1 { format!(" in {chunks} chunks") } else { String::new() };
            let plural = if microbatches == 1 { "" } else { "es" };
            parts.push(format!("{microbatches} microbatch{plural}, {}{chunks}", schedule.name));
        }
        parts.extend(self.sequence_parallel.then(|| "sequence parallel".to_owned()));
        parts.extend(self.stage_layers.as_ref().map(|counts| format!("layers {}", some_of(counts))));
        parts.extend((self.mesh.cp > 1).then(|| format!("CP by {}", value_name(self.context_exchange))));
        parts.extend((self.routing.imbalance > 1.0).then(|| format!("imbalance {}", self.routing.imbalance)));
        parts.extend((self.routing.period > 1).then(|| counted(self.routing.period, "routing")));
        parts.extend((self.routing.dispatch == Dispatch::Deepep).then(|| "DeepEP".to_owned()));
        let TrainingStep { zero, accumulate, recompute, fp8, like, .. } = self.step;
        parts.extend((zero > 0).then(|| format!("ZeRO-{zero}")));
        parts.extend((accumulate > 1).then(|| format!("accumulated {accumulate} times")));
        parts.extend((recompute != Recompute::None).then(|| format!("{} recomputation", value_name(recompute))));
        parts.extend(fp8.then(|| "fp8".to_owned()));
        parts.extend(like.map(|like| format!("like {}", value_name(like))));
        parts.extend((self.mesh.pattern == TrafficPattern::Dlnetbench).then(|| "DLNetBench's pattern".to_owned()));
        parts.join(", ")
    }

    fn describe(&self) -> Vec<String> {
        let Self { model, batch_size, seq_len, dtype, reduce_dtype, times, accelerator, .. } = self;
        let source =
            accelerator.as_ref().map_or("as given".to_owned(), |device| format!("derived for {}", device.name));
        let (name, parameters) = (&model.name, model.parameters());
        vec![
            format!("Model:      {name}, {parameters} parameters, batch {batch_size} x {seq_len} tokens"),
            format!("Type:       {dtype}, reduced in {reduce_dtype}"),
            format!("Passes:     {} forward, {} backward, {source}", times.forward, times.backward),
        ]
    }

    fn layer_products(&self) -> Option<LayerProducts> {
        Some(products::of_layer(self))
    }

    fn batch_size(&self) -> u64 {
        self.batch_size
    }

    fn tokens(&self) -> Option<f64> {
        Some(self.batch_size as f64 * self.seq_len as f64 * f64::from(self.mesh.dp))
    }

    fn pipeline(&self) -> Vec<Rank> {
        self.mesh.pp_group(Rank::ROOT).ranks().collect()
    }

    fn stage_of(&self, rank: Rank) -> u32 {
        self.mesh.stage(rank)
    }

    fn longest_compute(&self, _: Rank) -> Nanos {
        let forward = self.times.forward.scaled(if self.step.recompute == Recompute::None { 1.0 } else { 2.0 });
        (forward + self.times.backward).scaled(self.routing.imbalance) + self.step.optimizer_time
    }
}
