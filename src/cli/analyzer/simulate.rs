//! `skewbench simulate`.

use std::io::Write;
use std::path::Path;

use anyhow::Result;
use serde_json::json;

use super::job::{CheckedJob, JobArgs, check_size, hide_run_flags};
use super::output;
use crate::cleanup::Temporary;
use crate::cli::run::{ComputeKind, USUAL_BUFFER_MB};
use crate::cli::usage;
use crate::cli::values::{flag_map, number_within};
use crate::program::Injection;
use crate::results::{self, Job, folder};
use crate::simulate::{Network, Simulation};
use crate::text::{counted, printable};
use crate::trace::summary::Summary;
use crate::units::Nanos;
use crate::workload::catalog;

const FAULTS: &str = "A fault, such as rank=3,slow=1.5[,from=10][,until=20], rank=3|all|rotate,delay=2ms[,every=4], \
                      rank=3,work=1.5, stage=1,work=1.5 or host=2,bandwidth=0.5. Can be repeated";

/// Run a proxy on a model of a network, and write an ordinary run folder
#[derive(clap::Args)]
#[command(
    mut_args(|arg| hide_run_flags(arg, &["runs", "min_time", "ranks_per_node", "no_overlap", "out", "no_trace"])),
    mut_arg("ranks_per_node", |arg| arg.help("Ranks on each host [default: the network's]")),
    mut_arg("inject", |arg| arg.help(FAULTS)),
    mut_arg("min_time", |arg| arg.help("Go on until this much simulated time has passed")),
    after_help = "Examples:
  # One slow rank
  skewbench simulate dp --ranks 64 --inject rank=3,slow=1.5 --out run
  # One host with half its bandwidth
  skewbench simulate hybrid_3d --ranks 512 --model llama3-8b --tp 8 --pp 4 \\
      --inject host=2,bandwidth=0.5 --out run
  # A real job, with twice its replicas, on another network
  skewbench simulate replay --profile traces --ranks 16 --network a100-hdr"
)]
pub struct Args {
    /// h100-ndr, a100-hdr, pcie-100gbe, ideal, or a network file [default: h100-ndr; for replay, transfers take their recorded time]
    #[arg(long, value_name = "NAME|FILE")]
    network: Option<String>,

    /// Compute and transfers take up to this share longer, at random. 0 is no noise [default: the network's]
    #[arg(long, value_name = "X", value_parser = share, allow_negative_numbers = true)]
    noise: Option<f64>,

    #[command(flatten)]
    job: JobArgs,
}

fn share(text: &str) -> Result<f64, String> {
    number_within(text, 0.0, 1.0)
}

impl Args {
    /// `None` where a replay keeps its recorded transfers.
    fn chosen_network(&self, checked: &mut CheckedJob) -> Result<Option<Network>> {
        let named = || catalog::find::<Network>(self.network.as_deref().unwrap_or(Network::DEFAULT));
        let CheckedJob::Replay(job) = checked else { return named().map(Some) };
        let keeps_transfers = self.network.is_none() && job.source.keep_recorded_transfers();
        job.warnings.extend(job.source.warnings());
        if keeps_transfers {
            return Ok(None);
        }
        job.source.require_sizes()?;
        Ok(Some(job.source.library().into_iter().fold(named()?, Network::for_library)))
    }

    /// With the flags applied. A fault that it could not show is refused.
    fn adjusted(&self, mut network: Network, job: &Job) -> Result<Network> {
        network.ranks_per_node = self.job.run.ranks_per_node.unwrap_or(network.ranks_per_node);
        self.noise.into_iter().for_each(|share| network.noise.set(share));
        let hosts = job.source.world_size().div_ceil(network.ranks_per_node);
        for host in job.injections.0.iter().filter_map(Injection::host) {
            let why = if host >= hosts {
                format!("the job has {}, counted from 0", counted(hosts, "host"))
            } else if hosts == 1 {
                "no traffic leaves the job's only host; lower --ranks-per-node".to_owned()
            } else if network.between_hosts.bandwidth_gb_s.is_infinite() {
                "the bandwidth between hosts is infinite; choose another --network".to_owned()
            } else {
                continue;
            };
            return Err(usage(format!("--inject names host {host}, but {why}")));
        }
        Ok(network)
    }
}

pub fn run(args: &Args) -> Result<()> {
    let run = &args.job.run;
    let mut checked = args.job.check(&[
        (run.endless, "--loop", "a simulation ends after --runs or --min-time"),
        (run.live, "--live", "a simulation announces nothing. `skewbench analyze` finds its stragglers"),
        (run.compute == ComputeKind::Gemm, "--compute", "in a simulation, --accelerator says how fast compute is"),
        (run.energy, "--energy", "a simulation has no meters"),
        (run.buffer_mb != USUAL_BUFFER_MB, "--buffer-mb", "a simulation sends every message whole"),
        (args.job.backend.is_some(), "--backend", "in a simulation, --network says how fast messages go"),
    ])?;
    let chosen = args.chosen_network(&mut checked)?;
    let (job, is_recorded) = (checked.job(), chosen.is_none());
    if job.injections.hangs().next().is_some() {
        return Err(usage("a simulation cannot hang; --inject rank=R,hang=N is for the proxies"));
    }
    let network = args.adjusted(chosen.map_or_else(|| catalog::find("ideal"), Ok)?, job)?;
    check_size(&job.source)?;
    let length = args.job.length();
    length.check_reaches(&job.injections)?;
    job.warnings.extend(network.warning(job.source.world_size()));
    output::warn(&job.warnings);

    job.flags.extend(flag_map([
        ("network", json!((!is_recorded).then_some(&network))),
        ("ranks-per-node", json!(network.ranks_per_node)),
        ("min-time", json!(length.min_time.map(Nanos::as_seconds))),
        ("runs", json!(length.runs())),
        ("no-overlap", json!(run.no_overlap)),
        ("no-trace", json!(run.no_trace)),
    ]));
    let simulation = Simulation {
        job,
        network: &network,
        seed: args.job.workload.seed,
        overlaps: !run.no_overlap,
        runs: length.runs(),
        min_time: length.min_time.unwrap_or_default(),
        traced: !run.no_trace,
    };
    simulation.check()?;
    let default;
    let out = match &run.out {
        Some(out) => out,
        None => {
            default = Temporary::new(|| folder::create_default(args.job.mode.name()), |out| std::fs::remove_dir(out))?;
            default.path()
        }
    };
    let summary = simulation.run(out)?;
    print_results(job, (!is_recorded).then_some(&network), &summary, out)
}

fn print_results(job: &Job, network: Option<&Network>, summary: &Summary, out: &Path) -> Result<()> {
    let on =
        network.map_or("with the recorded transfers".to_owned(), |network| format!("on the network {}", network.name));
    let mut lines = vec![
        format!("Simulated:  {} {on}; nothing was measured", summary.mode),
        format!("Ranks:      {} on {}", summary.world_size, counted(summary.hosts.len(), "host")),
    ];
    lines.extend(network.map(|network| format!("Links:      {}", network.describe_links())));
    lines.push(format!("Layout:     {}", job.source.describe_layout()));
    lines.extend(job.describe());
    lines.push(format!("Results:    {}", out.display()));
    output::print(|out| {
        lines.iter().try_for_each(|line| writeln!(out, "{}", printable(line)))?;
        writeln!(out, "\n{}", results::text(summary))
    })
}
