//! `skewbench layouts`.

use anyhow::{Context, Result, anyhow};
use clap::{Args as _, Command, FromArgMatches, value_parser};

use super::output;
use crate::cli::require;
use crate::cli::values::number_within;
use crate::cli::workload::{WorkloadArgs, degree};
use crate::layouts::{LayoutCandidate, LayoutChoices, LayoutSearch, LayoutSpace};
use crate::report::layouts::{LayoutRow, LayoutsReport};
use crate::simulate::Network;
use crate::text::{counted, quoted};
use crate::trace::WarningKind;
use crate::units::{Bytes, Dtype};
use crate::workload::schedule::PipelineSchedule;
use crate::workload::{Accelerator, Framework, Model, Recompute, Workload, catalog, memory};

/// Each kind of transfer is simulated on all ranks, so the search's time grows with them.
const MAX_RANKS: u32 = 1 << 17;
/// With more, a search can be so slow that it seems to hang.
const QUICK_RANKS: u32 = 1024;
const MAX_BATCH: i64 = 1 << 20;

/// List the layouts of a job that fit in memory, fastest first
#[derive(clap::Args)]
#[command(after_help = "Examples:
  skewbench layouts --model llama3-70b --ranks 512
  # Long sequences on another cluster, with no pipeline
  skewbench layouts --model llama3-8b --ranks 64 --seq-len 65536 --pp 1 \\
      --accelerator a100 --network a100-hdr --global-batch 32")]
pub struct Args {
    /// A built-in model, a model file, or a Hugging Face config.json
    #[arg(long, value_name = "NAME|FILE")]
    model: String,

    /// How many ranks it would run on
    #[arg(long, short = 'n', value_name = "N", value_parser = value_parser!(u32).range(1..=i64::from(MAX_RANKS)))]
    ranks: u32,

    /// Samples of all replicas in one iteration [default: --ranks]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=MAX_BATCH))]
    global_batch: Option<u32>,

    /// Tokens in a sample [default: the model's own]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..=1 << 24))]
    seq_len: Option<u64>,

    /// Type of parameters and activations [default: bf16]
    #[arg(long, value_name = "TYPE", ignore_case = true)]
    dtype: Option<Dtype>,

    /// Type of gradient reductions [default: f32]
    #[arg(long, value_name = "TYPE", ignore_case = true)]
    reduce_dtype: Option<Dtype>,

    /// The profile that gives compute times and memory [default: h100]
    #[arg(long, value_name = "NAME|FILE")]
    accelerator: Option<String>,

    /// The most that a rank may need [default: the accelerator's]
    #[arg(long, value_name = "GIB", value_parser = gibibytes, allow_negative_numbers = true)]
    memory_gib: Option<f64>,

    /// h100-ndr, a100-hdr, pcie-100gbe, ideal, or a network file
    #[arg(long, value_name = "NAME|FILE", default_value = Network::DEFAULT)]
    network: String,

    /// Ranks on each host [default: the network's]
    #[arg(long, value_name = "N", value_parser = degree())]
    ranks_per_node: Option<u32>,

    /// Simulate all ranks of the N fastest. Other times are estimates [default: as many as take a second or two]
    #[arg(long, value_name = "N")]
    simulate: Option<usize>,

    /// List this many. The JSON has all
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = value_parser!(u32).range(1..))]
    top: u32,

    /// List every layout
    #[arg(long, conflicts_with = "top")]
    all: bool,

    /// Print JSON instead of text
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    choices: LayoutChoiceFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "What to try")]
struct LayoutChoiceFlags {
    /// Tensor-parallel degrees [default: all that divide the heads]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = degree())]
    tp: Vec<u32>,

    /// Pipeline stages [default: up to one for each layer]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = degree())]
    pp: Vec<u32>,

    /// Context-parallel degrees [default: all that leave a rank 2048 tokens of a sample]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = degree())]
    cp: Vec<u32>,

    /// Expert-parallel degrees [default: all that divide the experts]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = degree())]
    ep: Vec<u32>,

    /// Frameworks, which shard the optimizer or the parameters too
    #[arg(long, value_name = "LIST", value_delimiter = ',', ignore_case = true, default_value = "megatron,torchtitan")]
    like: Vec<Framework>,

    /// Schedules of a pipeline
    #[arg(long, value_name = "LIST", value_delimiter = ',', ignore_case = true, default_value = "1f1b,interleaved")]
    schedule: Vec<PipelineSchedule>,

    /// What the backward pass may compute again
    #[arg(long, value_name = "LIST", value_delimiter = ',', ignore_case = true, default_value = "none,full")]
    recompute: Vec<Recompute>,

    /// Samples in a microbatch [default: chosen for each layout]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=MAX_BATCH))]
    microbatch_size: Option<u32>,
}

fn gibibytes(text: &str) -> Result<f64, String> {
    number_within(text, 0.001, 1e9)
}

impl Args {
    fn choices(&self) -> LayoutChoices {
        let LayoutChoiceFlags { tp, pp, cp, ep, like, schedule, recompute, microbatch_size } = &self.choices;
        let [tp, pp, cp, ep] = [tp, pp, cp, ep].map(Vec::clone);
        let (frameworks, schedules, recompute) = (like.clone(), schedule.clone(), recompute.clone());
        LayoutChoices { tp, cp, pp, ep, frameworks, schedules, recompute, microbatch_size: *microbatch_size }
    }

    /// The proxy's words, but for the model and the accelerator. None of them needs quotes.
    fn flags(&self, candidate: &LayoutCandidate) -> String {
        let given = [
            self.seq_len.map(|tokens| format!("--seq-len {tokens}")),
            self.dtype.map(|dtype| format!("--dtype {dtype}")),
            self.reduce_dtype.map(|dtype| format!("--reduce-dtype {dtype}")),
        ];
        Vec::from_iter(given.into_iter().flatten().chain([candidate.flags()])).join(" ")
    }

    fn command(&self, candidate: &LayoutCandidate) -> String {
        let named = [("model", Some(&self.model)), ("accelerator", self.accelerator.as_ref())];
        let named = named.into_iter().filter_map(|(flag, name)| {
            let joint = if name?.starts_with('-') { '=' } else { ' ' };
            Some(format!("--{flag}{joint}{} ", quoted(name?)))
        });
        let (mode, flags) = (candidate.mode().name(), self.flags(candidate));
        format!("mpirun -n {} {mode} {}{flags}", self.ranks, String::from_iter(named))
    }

    /// Parses what would be printed, so that no command is listed that the proxy refuses or reads otherwise.
    fn check(&self, candidate: &LayoutCandidate, model: &Model, accelerator: &Accelerator) -> Result<Workload> {
        let parser = WorkloadArgs::augment_args(Command::new("proxy").no_binary_name(true));
        let flags = WorkloadArgs::from_arg_matches(&parser.try_get_matches_from(self.flags(candidate).split(' '))?)?;
        flags.workload(candidate.mode(), candidate.ranks(), model.clone(), accelerator.clone(), None)
    }
}

/// Says what stands in the way, and what would fit.
fn why_none(args: &Args, search: &LayoutSearch<'_>) -> anyhow::Error {
    let LayoutSpace { model, ranks, global_batch, .. } = search.space;
    let job = format!("{} on {}", model.name, counted(ranks, "rank"));
    let smallest = match search.smallest() {
        Some(Ok(smallest)) => smallest,
        Some(Err(refusal)) => return refusal,
        None => {
            return anyhow!(
                "no layout of {job} divides a global batch of {global_batch} evenly, with the degrees and microbatches \
                 that may be tried; give a --global-batch that is a multiple of the ranks, or other --tp, --pp, --cp or \
                 --microbatch-size"
            );
        }
    };
    let mut doubled =
        std::iter::successors(Some(2 * ranks), |more| Some(2 * more)).take_while(|&more| more <= MAX_RANKS);
    let enough = doubled.find(|&ranks| {
        let space = LayoutSpace { ranks, global_batch: args.global_batch.unwrap_or(ranks), ..search.space };
        matches!(LayoutSearch { space, ..*search }.smallest(), Some(Ok(one)) if one.memory_bytes <= search.memory_bytes)
    });
    let remedy = enough.map_or_else(
        || "More ranks would not help; lower --seq-len, or leave more of the layout open".to_owned(),
        |ranks| format!("One fits with --ranks {ranks}"),
    );
    let [room, need] = [search.memory_bytes, smallest.memory_bytes].map(Bytes);
    anyhow!("no layout of {job} fits in {room}: the smallest needs {need} ({}). {remedy}", smallest.candidate.flags())
}

pub fn run(args: &Args) -> Result<()> {
    let (model, choices): (Model, _) = (catalog::find(&args.model)?, args.choices());
    require(model.experts > 0 || choices.ep.is_empty(), || format!("{} has no experts; leave --ep out", model.name))?;
    let accelerator: Accelerator = catalog::find(args.accelerator.as_deref().unwrap_or(Accelerator::DEFAULT))?;
    let memory_gib = args.memory_gib.or(accelerator.memory_gib);
    let memory_gib =
        memory_gib.with_context(|| format!("{} has no `memory_gib`; give --memory-gib", accelerator.name))?;
    let mut network: Network = catalog::find(&args.network)?;
    network.ranks_per_node = args.ranks_per_node.unwrap_or(network.ranks_per_node);
    let assumed = model.assumed.iter().map(|sizes| WarningKind::AssumedSizes.saying(sizes));
    let warnings = Vec::from_iter(assumed.chain(network.warning(args.ranks)));
    output::warn(&warnings);

    let search = LayoutSearch {
        space: LayoutSpace {
            model: &model,
            ranks: args.ranks,
            global_batch: args.global_batch.unwrap_or(args.ranks),
            seq_len: args.seq_len.unwrap_or(model.default_seq_len()),
            choices: &choices,
        },
        memory_bytes: memory::bytes_of_gib(memory_gib),
        check: &|candidate| args.check(candidate, &model, &accelerator),
    };
    if args.ranks > QUICK_RANKS {
        output::note("note: with so many ranks this can take minutes. --tp, --pp, --cp and --ep narrow the search");
    }
    let ranked = search.ranked(&network, args.simulate)?;
    if ranked.is_empty() {
        return Err(why_none(args, &search));
    }
    let rows = ranked.iter().map(|timed| LayoutRow::new(timed, args.command(&timed.layout.candidate))).collect();
    let report = LayoutsReport::new(&search, &accelerator, &network.name, rows, &warnings);
    let most = if args.all { usize::MAX } else { args.top as usize };
    output::print_json_or_text(args.json, &report, |out| report.write(out, most))
}
