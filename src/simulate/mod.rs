//! Runs a job's `Program`s on a model of a network. Memory follows one iteration, however many are run.

mod engine;
mod model;
mod network;
mod template;

use std::hash::BuildHasher;
use std::path::Path;

use anyhow::{Result, ensure};
use rayon::prelude::*;
use rustc_hash::FxBuildHasher;
use serde_json::json;

use self::engine::Engine;
use self::model::{NetworkModel, NetworkNoise};
pub use self::network::{Link, Network};
use self::template::{Pool, RankProgram};
use crate::program::{Injections, Program, ProgramSource};
use crate::results::sequence::sequence_of;
use crate::results::summary::SummaryBuilder;
use crate::results::{Job, folder};
use crate::trace::Warning;
use crate::trace::native::{Header, Writer};
use crate::trace::summary::Summary;
use crate::units::{Nanos, Rank};

/// Fewer ranks than this are not worth another thread.
const RANKS_PER_TASK: usize = 32;

/// How long rank 0 would wait for the other stages of its pipeline, in an iteration, even if messages took no time.
pub fn bubble(source: &dyn ProgramSource) -> Result<Nanos> {
    let (templates, stages) = (Pool::new(), source.pipeline().into_iter());
    let programs = stages.map(|rank| RankProgram::new(rank, &source.program(rank), &templates)).collect();
    let mut engine = Engine::new(programs, |_| Box::new(|_, _| Nanos::ZERO), NetworkNoise::default(), 0);
    let end = engine.iterate(Nanos::ZERO, 0, &Injections::default())?;
    Ok(end.since(source.program(Rank::ROOT).compute_time()))
}

/// Of the first iteration, with no noise and no faults.
pub fn iteration_time(source: &dyn ProgramSource, network: &Network) -> Result<Nanos> {
    let (templates, ranks, faults) = (Pool::new(), (0..source.world_size()).into_par_iter(), Injections::default());
    let programs = ranks.map(Rank).map(|rank| RankProgram::new(rank, &source.program(rank), &templates)).collect();
    let mut engine = Engine::new(programs, |ranks| network.transfer_time(ranks, &faults), NetworkNoise::default(), 0);
    engine.iterate(Nanos::ZERO, 0, &faults)
}

/// Equal settings give equal traces, so they name the run.
fn run_name(summary: &Summary) -> String {
    let settings = json!([summary.versions.skewbench, summary.mode, summary.world_size, summary.flags]);
    format!("{:032x}", FxBuildHasher.hash_one(settings.to_string()))
}

pub struct Simulation<'a> {
    pub job: &'a Job,
    pub network: &'a dyn NetworkModel,
    pub seed: u64,
    pub overlaps: bool,
    /// It goes on until both are reached.
    pub runs: u64,
    pub min_time: Nanos,
    pub traced: bool,
}

impl Simulation<'_> {
    /// Refuses a simulation that would never end.
    pub fn check(&self) -> Result<()> {
        if self.min_time == Nanos::ZERO || self.program(Rank::ROOT, 0).compute_time() > Nanos::ZERO {
            return Ok(());
        }
        let (templates, ranks) = (Pool::new(), (0..self.job.source.world_size()).into_par_iter().map(Rank));
        let programs = ranks.map(|rank| RankProgram::new(rank, &self.program(rank, 0), &templates)).collect();
        ensure!(
            self.engine(programs, 0).iterate(Nanos::ZERO, 0, &self.job.injections)? > Nanos::ZERO,
            "an iteration takes no time, so --min-time would never pass; give --runs instead"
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
        let hosts = summary.world_size.div_ceil(self.network.ranks_per_node());
        summary.hosts = (0..hosts).map(|host| format!("host{host}")).collect();
        summary.bubble_ns = bubble(&self.job.source)?;
        folder::check_unused(out)?;
        folder::claim(out, &summary)?;

        let (programs, mut traces) = self.prepare(&summary, out)?;
        let mut engine = self.engine(programs, 0);
        let mut builder = SummaryBuilder::new(summary, &self.program(Rank::ROOT, 0), usize::MAX);
        let (mut begin, mut done) = (Nanos::ZERO, 0);
        while done < self.runs || begin < self.min_time {
            if done > 0 && self.job.source.period() > 1 {
                drop(engine);
                engine = self.engine(self.change_programs(&mut traces, done)?, done);
                builder.resize(&self.program(Rank::ROOT, done));
            }
            let end = engine.iterate(begin, done, &self.job.injections)?;
            let ranks = traces.par_iter_mut().zip(engine.spans()).with_min_len(RANKS_PER_TASK);
            ranks.try_for_each(|(trace, spans)| trace.iteration(begin, spans))?;
            builder.add(end - begin, engine.shortest().iter().copied());
            (begin, done) = (end, done + 1);
        }
        traces.par_iter_mut().try_for_each(|trace| trace.finish(true))?;
        traces.par_iter().try_for_each(Writer::sync)?;
        let summary = builder.summary(true);
        summary.save(out)?;
        Ok(summary)
    }

    fn engine(&self, programs: Vec<RankProgram>, iteration: u64) -> Engine {
        let Self { job, network, seed, .. } = *self;
        Engine::new(
            programs,
            |ranks| network.transfer_time(ranks, &job.injections),
            network.noise(),
            seed ^ iteration << 32,
        )
    }

    fn program(&self, rank: Rank, iteration: u64) -> Program {
        let program = self.job.program_in(rank, iteration);
        if self.overlaps { program } else { program.serial() }
    }

    /// Every rank's program, and its trace if there are to be any.
    fn prepare(&self, summary: &Summary, out: &Path) -> Result<(Vec<RankProgram>, Vec<Writer>)> {
        let (templates, layouts) = (Pool::new(), Pool::new());
        let prepared = (0..summary.world_size).into_par_iter().map(Rank).map(|rank| {
            let program = self.program(rank, 0);
            let open = || folder::open_trace(out, &self.header(summary, rank), None, &program);
            let mut trace = self.traced.then(open).transpose()?;
            trace.iter_mut().for_each(|trace| trace.become_one_of_many(|layout| layouts.share(layout)));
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
        let per_host = self.network.ranks_per_node();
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
