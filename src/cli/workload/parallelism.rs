//! The flags that say how a job is spread over its ranks.

use anyhow::Result;
use clap::{Args, Command, ValueEnum, value_parser};

use crate::cli::values::number_within;
use crate::cli::{require, usage};
use crate::units::{MAX_RANKS, MIB};
use crate::workload::schedule::{Pipeline, PipelineSchedule, gpipe};
use crate::workload::{
    Axis, Buckets, ContextExchange, Dispatch, Framework, Mesh, MeshRequest, Mode, Model, Routing, TrafficPattern,
    TrainingStep,
};

/// Bounds the memory that one rank's plan takes.
const MAX_LAYER_PASSES: u64 = 1 << 20;
pub const MAX_PIECES: u32 = 1 << 16;
/// Under DLNetBench's pattern, whose buckets are always equal.
const DLNETBENCH_BUCKETS: u64 = 10;
/// A proxy works out the calls of each before it starts.
const MAX_ROUTINGS: i64 = 64;

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Parallelism")]
pub struct ParallelismArgs {
    /// Reduce gradients in this many equal buckets, instead of by PyTorch's rule
    #[arg(long, value_name = "N", conflicts_with = "bucket_mb", value_parser = count())]
    pub buckets: Option<u32>,

    /// PyTorch's bucket_cap_mb: a bucket closes once it holds this many MiB [default: 25]
    #[arg(long, value_name = "MIB", value_parser = mebibytes, allow_negative_numbers = true)]
    pub bucket_mb: Option<u64>,

    /// Gather the model in this many units, the root included [default: one for each layer, and the root]
    #[arg(long, value_name = "N", value_parser = count())]
    pub units: Option<u32>,

    /// Data- and context-parallel ranks that share one copy of the parameters [default: all in fsdp, otherwise 1]
    #[arg(long, value_name = "N", value_parser = degree())]
    pub shard: Option<u32>,

    /// Pipeline stages [default: the fewest above 1 that fit]
    #[arg(long, value_name = "N", value_parser = degree())]
    pub pp: Option<u32>,

    /// Pieces that a replica's batch is cut into [default: up to 4 for each stage]
    #[arg(long, value_name = "N", value_parser = count())]
    pub microbatches: Option<u32>,

    /// The order of a stage's passes [default: 1f1b; gpipe in DLNetBench's pattern]
    #[arg(long, value_name = "NAME", ignore_case = true)]
    pub schedule: Option<PipelineSchedule>,

    /// Pieces of the model on each stage of an interleaved pipeline [default: 2]
    #[arg(long, value_name = "N", value_parser = count())]
    pub chunks: Option<u32>,

    /// The layers of each stage, or of each chunk in the model's order [default: even]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    pub stage_layers: Option<Vec<u32>>,

    /// Tensor-parallel ranks [default: the fewest above 1 that fit; 1 in hybrid_3d_moe]
    #[arg(long, value_name = "N", value_parser = degree())]
    pub tp: Option<u32>,

    /// Divide activations among the tensor-parallel ranks between blocks. --like and experts imply it
    #[arg(long, overrides_with = "no_sequence_parallel")]
    pub sequence_parallel: bool,

    /// Do not, whatever --like says
    #[arg(long)]
    pub no_sequence_parallel: bool,

    /// Context-parallel ranks, which divide each sequence [default: 1]
    #[arg(long, value_name = "N", value_parser = degree())]
    pub cp: Option<u32>,

    /// How they exchange what attention needs [default: ring]
    #[arg(long, value_name = "NAME", ignore_case = true)]
    pub cp_comm: Option<ContextExchange>,

    /// Ranks that hold the experts between them [default: the fewest above 1 that fit]
    #[arg(long, value_name = "N", value_parser = degree())]
    pub ep: Option<u32>,

    /// Ranks that split each expert [default: --tp]
    #[arg(long, value_name = "N", value_parser = degree())]
    pub etp: Option<u32>,

    /// How tokens get to their experts [default: all-to-all]
    #[arg(long, value_name = "NAME", ignore_case = true)]
    pub dispatch: Option<Dispatch>,

    /// Iterations take so many routings in turn, each with other busy experts [default: 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=MAX_ROUTINGS))]
    pub routings: Option<u32>,

    /// The busiest expert's load over the mean [default: 1]
    #[arg(long, value_name = "X", value_parser = imbalance, allow_negative_numbers = true)]
    pub imbalance: Option<f64>,

    /// Whose traffic to send [default: framework; dlnetbench with a stats file]
    #[arg(long, value_name = "NAME", ignore_case = true)]
    pub pattern: Option<TrafficPattern>,
}

pub fn count() -> clap::builder::RangedI64ValueParser<u32> {
    value_parser!(u32).range(1..=i64::from(MAX_PIECES))
}

pub fn degree() -> clap::builder::RangedI64ValueParser<u32> {
    value_parser!(u32).range(1..=i64::from(MAX_RANKS))
}

fn mebibytes(text: &str) -> Result<u64, String> {
    number_within(text, 0.0, 1e9).map(|size| (size * MIB as f64) as u64)
}

fn imbalance(text: &str) -> Result<f64, String> {
    number_within(text, 1.0, 1024.0)
}

/// Whether `flag` means something to `mode`.
pub fn applies(flag: &str, mode: Mode) -> bool {
    match flag {
        "buckets" | "bucket-mb" => mode.has(Axis::Ddp),
        "units" => mode.has(Axis::Fsdp),
        "shard" => mode.has(Axis::Shard),
        "pp" | "microbatches" | "schedule" | "chunks" | "stage-layers" => mode.has(Axis::Pipeline),
        "tp" | "sequence-parallel" | "no-sequence-parallel" => mode.has(Axis::Tensor) || mode.has(Axis::Expert),
        "ep" | "etp" | "imbalance" | "dispatch" | "routings" => mode.has(Axis::Expert),
        _ => true,
    }
}

/// Other modes' flags are still parsed, so that the error can say whose they are.
pub fn hide_other_modes(command: Command, mode: Mode) -> Command {
    command.mut_args(|arg| if arg.get_long().is_none_or(|flag| applies(flag, mode)) { arg } else { arg.hide(true) })
}

pub struct CheckedParallelism {
    pub mesh: Mesh,
    pub batch_size: u64,
    pub buckets: Buckets,
    pub units: u32,
    pub pipeline: Pipeline,
    pub routing: Routing,
    pub sequence_parallel: bool,
    pub context_exchange: ContextExchange,
}

impl ParallelismArgs {
    pub(super) fn refuse_other_modes(&self, mode: Mode) -> Result<()> {
        let above_one = |value: Option<u32>| value.is_some_and(|value| value > 1);
        let given = [
            ("buckets", self.buckets.is_some()),
            ("bucket-mb", self.bucket_mb.is_some()),
            ("units", self.units.is_some()),
            ("shard", above_one(self.shard)),
            ("pp", above_one(self.pp)),
            ("microbatches", above_one(self.microbatches)),
            ("schedule", self.schedule.is_some()),
            ("chunks", above_one(self.chunks)),
            ("stage-layers", self.stage_layers.is_some()),
            ("etp", above_one(self.etp)),
            ("dispatch", self.dispatch.is_some()),
            ("routings", above_one(self.routings)),
            ("tp", above_one(self.tp)),
            ("sequence-parallel", self.sequence_parallel),
            ("ep", above_one(self.ep)),
            ("imbalance", self.imbalance.is_some_and(|imbalance| imbalance > 1.0)),
        ];
        let Some((flag, _)) = given.into_iter().find(|&(flag, given)| given && !applies(flag, mode)) else {
            return Ok(());
        };
        let modes = Mode::value_variants().iter().filter(|&&mode| applies(flag, mode));
        let modes: Vec<&str> = modes.map(|mode| mode.name()).collect();
        Err(usage(format!("--{flag} means nothing to {}; it is for {}", mode.name(), modes.join(", "))))
    }

    pub(super) fn refuse_what_dlnetbench_lacks(&self, mode: Mode, of_step: Option<&str>) -> Result<()> {
        let lacks = [
            (self.bucket_mb.is_some(), "--bucket-mb", "has equal buckets, counted by --buckets"),
            (mode.has(Axis::Pipeline) && self.shard.is_some_and(|n| n > 1), "--shard", "shards only in fsdp"),
            (
                self.schedule.is_some_and(|schedule| schedule.name != gpipe::SCHEDULE.name),
                "--schedule",
                "runs only gpipe",
            ),
            (self.chunks.is_some_and(|chunks| chunks > 1), "--chunks", "runs only gpipe"),
            (self.sequence_parallel, "--sequence-parallel", "has only plain tensor parallelism"),
            (self.imbalance.is_some_and(|imbalance| imbalance > 1.0), "--imbalance", "routes tokens evenly"),
            (self.dispatch == Some(Dispatch::Deepep), "--dispatch", "has plain all-to-alls"),
            (mode.has(Axis::Expert) && self.tp > Some(1), "--tp", "has no tensor parallelism beside experts"),
            (self.etp > Some(1), "--etp", "has no tensor parallelism beside experts"),
            (self.cp > Some(1), "--cp", "has no context parallelism"),
            (self.stage_layers.is_some(), "--stage-layers", "has equal stages"),
            (of_step.is_some(), of_step.unwrap_or_default(), "has one plain step"),
        ];
        lacks.into_iter().try_for_each(|(given, flag, why)| {
            require(!given, || format!("DLNetBench's pattern {why}; leave {flag} out, or use --pattern framework"))
        })
    }

    pub fn check(
        &self,
        mode: Mode,
        model: &Model,
        step: &TrainingStep,
        batch_size: Option<u64>,
        ranks: u32,
    ) -> Result<CheckedParallelism> {
        let routing = self.routing(mode, model)?;
        let (buckets, units) = self.buckets_and_units(model)?;
        let (schedule, chunks) = self.schedule_and_chunks()?;
        let mesh = self.mesh(mode, model, step, (schedule, chunks), ranks)?;
        let is_megatrons = step.zero > 0 || (step.like == Some(Framework::Megatron) && !self.has_buckets());
        let buckets =
            if is_megatrons && mesh.shard == 1 && !mode.has(Axis::Fsdp) { Buckets::Megatron } else { buckets };
        require(
            routing.dispatch != Dispatch::Deepep || u64::from(mesh.ep).is_multiple_of(model.expert_groups),
            || format!("the {} nodes of {} do not divide EP {}; change --ep", model.expert_groups, model.name, mesh.ep),
        )?;
        let stages = mode.has(Axis::Pipeline).then_some(mesh.pp);
        let (batch_size, microbatches) = self.batches(batch_size, step.accumulate, stages, schedule)?;

        let usual =
            if step.like == Some(Framework::Torchtitan) { ContextExchange::AllGather } else { ContextExchange::Ring };
        let context_exchange = self.cp_comm.unwrap_or(usual);
        let layers = self.stage_layers.iter().flatten().copied().fold(model.layers.div_ceil(mesh.pp), u32::max);
        let ring_steps = if context_exchange == ContextExchange::Ring { mesh.cp } else { 1 };
        let factors = [microbatches, step.accumulate, layers, ring_steps];
        require(factors.into_iter().map(u128::from).product::<u128>() <= MAX_LAYER_PASSES.into(), || {
            format!(
                "microbatches times a stage's layers, and a ring's steps, is over the limit of {MAX_LAYER_PASSES}; lower \
                 --microbatches or --accumulate"
            )
        })?;
        let is_demanded = mode.has(Axis::Expert) && mesh.tp > 1;
        require(!is_demanded || !self.no_sequence_parallel, || {
            "experts with --tp need sequence parallelism; leave --no-sequence-parallel out".to_owned()
        })?;
        let is_usual = step.like.is_some() && mesh.tp > 1 && !self.no_sequence_parallel;
        let (pipeline, sequence_parallel) =
            (Pipeline { schedule, microbatches, chunks }, self.sequence_parallel || is_demanded || is_usual);
        Ok(CheckedParallelism {
            mesh,
            batch_size,
            buckets,
            units,
            pipeline,
            routing,
            sequence_parallel,
            context_exchange,
        })
    }

    fn mesh(
        &self,
        mode: Mode,
        model: &Model,
        step: &TrainingStep,
        (schedule, chunks): (PipelineSchedule, u32),
        ranks: u32,
    ) -> Result<Mesh> {
        let Self { tp, cp, ep, etp, shard, .. } = *self;
        let is_torchtitans = step.like == Some(Framework::Torchtitan) && step.zero == 0 && mode.has(Axis::Shard);
        let request = MeshRequest {
            mode,
            pattern: self.pattern.unwrap_or_default(),
            model,
            chunks: if self.stage_layers.is_some() { 0 } else { chunks },
            shards_all: mode.has(Axis::Fsdp) || is_torchtitans,
            nodes: if self.dispatch == Some(Dispatch::Deepep) { model.expert_groups } else { 1 },
            pp: self.stages(model, schedule, chunks)?,
            tp,
            cp,
            ep,
            etp: etp.filter(|_| mode.has(Axis::Expert)),
            shard: shard.filter(|_| mode.has(Axis::Shard)),
        };
        request.mesh(ranks).map_err(usage)
    }

    pub(super) fn is_dlnetbench(&self) -> bool {
        self.pattern == Some(TrafficPattern::Dlnetbench)
    }

    /// Whether PyTorch's are asked for.
    pub(super) fn has_buckets(&self) -> bool {
        self.buckets.is_some() || self.bucket_mb.is_some()
    }

    fn routing(&self, mode: Mode, Model { name, experts, expert_groups, .. }: &Model) -> Result<Routing> {
        // To DLNetBench, a dense model has one expert.
        require(!mode.has(Axis::Expert) || *experts > 0 || (self.is_dlnetbench() && self.ep == Some(1)), || {
            format!("{name} has no experts; use hybrid_2d, or a model such as moe-small or mixtral-8x7b")
        })?;
        let imbalance = self.imbalance.unwrap_or(1.0);
        require(imbalance <= (*experts).max(1) as f64, || {
            format!("with {experts} experts, --imbalance is at most {experts}, where one expert gets every token")
        })?;
        let (period, dispatch) = (self.routings.unwrap_or(1), self.dispatch.unwrap_or_default());
        require(period == 1 || imbalance > 1.0, || {
            "even routings are all alike; give --imbalance with --routings".to_owned()
        })?;
        require(dispatch != Dispatch::Deepep || *expert_groups > 0, || {
            format!("{name} does not limit a token to some nodes; for deepep, give a model file with `expert_groups`")
        })?;
        Ok(Routing { imbalance, period, dispatch })
    }

    fn buckets_and_units(&self, model: &Model) -> Result<(Buckets, u32)> {
        let (Model { name, layers, .. }, parameters) = (model, model.parameters());
        let units = self.units.unwrap_or(layers + 1);
        require(units <= layers + 1 || self.is_dlnetbench(), || {
            format!("{name} has {layers} layers and a root, so --units is at most {}", layers + 1)
        })?;
        require(self.buckets.max(self.units).is_none_or(|pieces| u64::from(pieces) <= parameters), || {
            format!("{name} has only {parameters} parameters; cut it into fewer pieces")
        })?;
        let equal = self.buckets.or(self.is_dlnetbench().then(|| DLNETBENCH_BUCKETS.min(parameters) as u32));
        Ok((equal.map_or(Buckets::AtLeastBytes(self.bucket_mb.unwrap_or(25 * MIB)), Buckets::Equal), units))
    }
}
