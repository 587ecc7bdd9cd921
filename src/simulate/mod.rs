//! Runs a job's `Program`s on a model of a network. Memory follows one iteration, however many are run.

mod accuracy;
mod calibrate;
mod contention;
mod cost;
mod engine;
mod library;
mod nccl_tests;
mod network;
mod network_file;
mod route;
mod template;

use std::hash::BuildHasher;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;
use rustc_hash::FxBuildHasher;
use serde_json::json;

pub use self::calibrate::GroupTimes;
use self::engine::Engine;
pub use self::library::{LibraryProfile, NetworkShape};
pub use self::network::{Link, LinkKind, ListedSwitch, Network, SlowLink, Switches};
use self::template::{Pool, RankProgram};
use crate::program::{Injections, Program, ProgramSource};
use crate::results::sequence::sequence_of;
use crate::results::summary::SummaryBuilder;
use crate::results::{Job, folder};
use crate::trace::Warning;
use crate::trace::native::{Header, Writer};
use crate::trace::summary::Summary;
use crate::units::{Nanos, Rank};
use crate::{progress, whole};

/// Fewer ranks than this are not worth another thread.
const RANKS_PER_TASK: usize = 32;
/// The summary lists every iteration, and more would make it hundreds of megabytes.
const MAX_ITERATIONS: u64 = 10_000_000;
/// Over all ranks and iterations. So many take about an hour, and their traces over 100 GB.
const MAX_INSTRUCTIONS_IN_ALL: u64 = 1 << 35;

/// Of the first iteration, with no noise.
fn first_iteration(
    ranks: impl IntoParallelIterator<Item = Rank>,
    program: impl Fn(Rank) -> Program + Sync,
    network: &Network,
    injections: &Injections,
) -> Result<Nanos> {
    let templates = Pool::new();
    let programs = ranks.into_par_iter().map(|rank| RankProgram::new(rank, &program(rank), &templates)).collect();
    Engine::new(programs, network, injections, None).iterate(Nanos::ZERO, 0)
}

fn all_ranks(count: u32) -> impl ParallelIterator<Item = Rank> {
    (0..count).into_par_iter().map(Rank)
}

/// How long rank 0 would wait for the other stages of its pipeline, in an iteration, even if messages took no time.
pub fn bubble(source: &dyn ProgramSource) -> Result<Nanos> {
    let link = Link { latency_us: 0.0, bandwidth_gb_s: f64::INFINITY };
    let free = Network::of_links(1, link, link);
    let end = first_iteration(source.pipeline(), |rank| source.program(rank), &free, &Injections::default())?;
    Ok(end.since(source.program(Rank::ROOT).compute_time()))
}

/// Of so many `ranks`, with no noise and no faults.
pub fn iteration_time(ranks: u32, program: impl Fn(Rank) -> Program + Sync, network: &Network) -> Result<Nanos> {
    first_iteration(all_ranks(ranks), program, network, &Injections::default())
}

fn millis(time: Nanos) -> u64 {
    time.to_duration().as_millis() as u64
}

/// Equal settings give equal traces, so they name the run.
fn run_name(summary: &Summary) -> String {
    let settings = json!([summary.versions.skewbench, summary.mode, summary.world_size, summary.flags]);
    format!("{:032x}", FxBuildHasher.hash_one(settings.to_string()))
}

pub struct Simulation<'a> {
    pub job: &'a Job,
    pub network: &'a Network,
    pub seed: u64,
    pub overlaps: bool,
    /// It goes on until both are reached.
    pub runs: u64,
    pub min_time: Nanos,
    pub traced: bool,
}

impl Simulation<'_> {
    /// Refuses a simulation that would not end in any useful time.
    pub fn check(&self) -> Result<()> {
        let (root, ranks) = (self.program(Rank::ROOT, 0), self.job.source.world_size());
        let most =
            MAX_ITERATIONS.min(MAX_INSTRUCTIONS_IN_ALL / (root.instructions.len() as u64 * u64::from(ranks)).max(1));
        ensure!(
            self.runs <= most,
            "--runs is {}, and at most {most} iterations of this job can be simulated; lower it",
            self.runs
        );
        let is_enough = |iteration: Nanos| iteration.scaled(most as f64) >= self.min_time;
        if is_enough(root.compute_time()) {
            return Ok(());
        }
        let iteration =
            first_iteration(all_ranks(ranks), |rank| self.program(rank, 0), self.network, &self.job.injections)?;
        ensure!(
            iteration > Nanos::ZERO,
            "an iteration takes no time, so --min-time would never pass; give --runs instead"
        );
        ensure!(
            is_enough(iteration),
            "an iteration takes {iteration}, and at most {most} of this job can be simulated; lower --min-time to {:.0} or less",
            (iteration.as_f64() * most as f64 / 1e9).floor()
        );
        Ok(())
    }

    /// Fills the folder `out`, once `check` has passed.
    pub fn run(&self, out: &Path) -> Result<Summary> {
        let mut summary = self.job.blank_summary();
        summary.warnings.push(Warning::simulated());
        summary.simulated = true;
        summary.backend = "simulator".to_owned();
        summary.run = run_name(&summary);
        let hosts = summary.world_size.div_ceil(self.network.ranks_per_node);
        summary.hosts = (0..hosts).map(|host| format!("host{host}")).collect();
        summary.bubble_ns = bubble(&self.job.source)?;
        folder::check_unused(out)?;
        let _reserved = folder::reserve(out)?;
        let traced = (0..summary.world_size).filter(|_| self.traced);
        let traces = traced.map(|rank| folder::trace_path(Path::new(""), Rank(rank), summary.world_size).into());
        let names = Vec::from_iter(traces.chain([Summary::FILE.into()]));
        whole::write_files(out, &names, |drafts| self.fill(summary, whole::folder_of(&drafts[0])))
            .with_context(|| format!("cannot simulate into {}", out.display()))
    }

    fn fill(&self, summary: Summary, out: &Path) -> Result<Summary> {
        progress::counted_stage("Planning ranks", summary.world_size.into());
        let (programs, mut traces) = self.prepare(&summary, out)?;
        self.begin_progress();
        let mut engine = self.engine(programs);
        let mut builder = SummaryBuilder::new(summary, &self.program(Rank::ROOT, 0), usize::MAX);
        let (mut begin, mut done) = (Nanos::ZERO, 0);
        while done < self.runs || begin < self.min_time {
            if done > 0 && self.job.source.period() > 1 {
                drop(engine);
                engine = self.engine(self.change_programs(&mut traces, done)?);
                builder.resize(&self.program(Rank::ROOT, done));
            }
            let end = engine.iterate(begin, done)?;
            let ranks = traces.par_iter_mut().zip(engine.spans()).with_min_len(RANKS_PER_TASK);
            ranks.try_for_each(|(trace, spans)| trace.iteration(begin, spans))?;
            builder.add(end - begin, engine.shortest());
            progress::advance(if self.min_time > Nanos::ZERO { millis(end) - millis(begin) } else { 1 });
            (begin, done) = (end, done + 1);
        }
        progress::stage("Writing");
        traces.par_iter_mut().try_for_each(|trace| trace.finish(true))?;
        traces.par_iter().try_for_each(Writer::sync)?;
        builder.summary_mut().prediction = Some(accuracy::prediction(self.network, engine.totals()));
        let summary = builder.summary(true);
        summary.save(out)?;
        Ok(summary)
    }

    fn begin_progress(&self) {
        match self.min_time > Nanos::ZERO {
            true => progress::counted_stage("Simulating milliseconds", millis(self.min_time)),
            false => progress::counted_stage("Simulating iterations", self.runs),
        }
    }

    fn engine(&self, programs: Vec<RankProgram>) -> Engine<'_> {
        Engine::new(programs, self.network, &self.job.injections, Some(self.seed))
    }

    fn program(&self, rank: Rank, iteration: u64) -> Program {
        let program = self.job.program_in(rank, iteration);
        if self.overlaps { program } else { program.serial() }
    }

    /// Every rank's program, and its trace if there are to be any.
    fn prepare(&self, summary: &Summary, out: &Path) -> Result<(Vec<RankProgram>, Vec<Writer>)> {
        let (templates, layouts) = (Pool::new(), Pool::new());
        let prepared = all_ranks(summary.world_size).map(|rank| {
            let program = self.program(rank, 0);
            let open = || folder::open_trace(out, &self.header(summary, rank), None, &program);
            let mut trace = self.traced.then(open).transpose()?;
            trace.iter_mut().for_each(|trace| trace.become_one_of_many(|layout| layouts.share(layout)));
            progress::advance(1);
            Ok((RankProgram::new(rank, &program, &templates), trace))
        });
        let (programs, traces): (Vec<_>, Vec<_>) = prepared.collect::<Result<_>>()?;
        Ok((programs, traces.into_iter().flatten().collect()))
    }

    /// `traces` has every rank's, or none.
    fn change_programs(&self, traces: &mut [Writer], iteration: u64) -> Result<Vec<RankProgram>> {
        let (templates, layouts, ranks) = (Pool::new(), Pool::new(), self.job.source.world_size() as usize);
        let traces = Vec::from_iter(traces.iter_mut().map(Some).chain(std::iter::repeat_with(|| None)).take(ranks));
        let changed = traces.into_par_iter().enumerate().map(|(rank, trace)| {
            let (rank, program) = (Rank(rank as u32), self.program(Rank(rank as u32), iteration));
            if let Some(trace) = trace {
                trace.define(&sequence_of(&program))?;
                trace.flush()?;
                trace.become_one_of_many(|layout| layouts.share(layout));
            }
            Ok(RankProgram::new(rank, &program, &templates))
        });
        changed.collect()
    }

    fn header(&self, summary: &Summary, rank: Rank) -> Header {
        let per_host = self.network.ranks_per_node;
        let host = rank.0 / per_host;
        let local_ranks = per_host.min(summary.world_size - host * per_host);
        Header {
            host: summary.hosts[host as usize].clone(),
            device: Some(rank.0 % per_host),
            clock: Some("simulated".to_owned()),
            local_ranks,
            local_cores: local_ranks,
            ..summary.header(rank)
        }
    }
}
