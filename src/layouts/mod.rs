//! Every way to spread a job over its ranks that fits in memory, and how long each would take.

mod candidates;
mod estimate;
mod transfers;

use anyhow::Result;
use rayon::prelude::*;

pub use self::candidates::{LayoutCandidate, LayoutChoices, LayoutSpace};
use self::candidates::{LayoutDegrees, LayoutVariant};
pub use self::estimate::IterationSplit;
use self::transfers::TransferTable;
use crate::program::ProgramSource;
use crate::progress;
use crate::simulate::{self, Network};
use crate::units::Rank;
use crate::workload::Workload;
use crate::workload::memory::MemoryNeed;

/// Over all ranks of all layouts. So many take a second or two.
const SIMULATED_INSTRUCTIONS: u64 = 1 << 22;

/// A job that the proxy accepts, with the memory of its fullest stage.
pub struct SizedLayout {
    pub candidate: LayoutCandidate,
    pub job: Workload,
    pub memory_bytes: u64,
}

pub struct TimedLayout {
    pub layout: SizedLayout,
    pub time: IterationSplit,
    /// Otherwise all its ranks were simulated.
    pub is_estimated: bool,
}

pub struct LayoutSearch<'a> {
    pub space: LayoutSpace<'a>,
    /// Of one rank's device.
    pub memory_bytes: u64,
    /// The proxy's own check of a command line.
    pub check: &'a (dyn Fn(&LayoutCandidate) -> Result<Workload> + Sync),
}

impl LayoutSearch<'_> {
    /// Each set of degrees that fits, with its fastest settings. The fastest come first, and `simulated` of them are
    /// simulated in full, or else as many as `SIMULATED_INSTRUCTIONS` allows.
    pub fn ranked(&self, network: &Network, simulated: Option<usize>) -> Result<Vec<TimedLayout>> {
        let transfers = TransferTable::new(network, self.space.ranks);
        let all = self.space.degrees().into_par_iter().with_max_len(1);
        progress::counted_stage("Estimating layouts", all.len() as u64);
        let estimated = all.map(|degrees| self.fastest(degrees, &transfers)).inspect(|_| progress::advance(1));
        let mut timed: Vec<TimedLayout> = estimated.filter_map(Result::transpose).collect::<Result<_>>()?;
        progress::stage("Simulating the fastest layouts");
        let mut instructions = 0;
        loop {
            // One that proves slower than its estimate makes way for another.
            timed.sort_by_key(|one| (one.time.iteration, one.layout.memory_bytes));
            let mut leading = timed.iter_mut().take(simulated.unwrap_or(usize::MAX));
            let Some(next) = leading.find(|one| one.is_estimated) else { return Ok(timed) };
            let job = &next.layout.job;
            instructions += job.program(Rank::ROOT).instructions.len() as u64 * u64::from(self.space.ranks);
            if simulated.is_none() && instructions > SIMULATED_INSTRUCTIONS {
                return Ok(timed);
            }
            next.time.iteration = simulate::iteration_time(self.space.ranks, |rank| job.program(rank), network)?;
            next.is_estimated = false;
        }
    }

    /// That which needs least memory, or else why the proxy takes none. `None` where no degrees are valid.
    pub fn smallest(&self) -> Option<Result<SizedLayout>> {
        let leanest = self.space.degrees().into_par_iter().flat_map_iter(|degrees| {
            let variants = self.space.variants(degrees).into_iter();
            variants
                .flat_map(move |variant| self.space.candidates(degrees, variant))
                .filter_map(|all| all.last().copied())
        });
        leanest
            .map(|candidate| self.sized(candidate))
            .min_by_key(|sized| sized.as_ref().map_or(u64::MAX, |one| one.memory_bytes))
    }

    fn sized(&self, candidate: LayoutCandidate) -> Result<SizedLayout> {
        let job = (self.check)(&candidate)?;
        Ok(SizedLayout { candidate, memory_bytes: MemoryNeed::fullest(&job).0.total(), job })
    }

    fn fastest(&self, degrees: LayoutDegrees, transfers: &TransferTable<'_>) -> Result<Option<TimedLayout>> {
        let mut timed = Vec::new();
        for layout in self.space.variants(degrees).into_iter().flat_map(|variant| self.fitting(degrees, variant)) {
            timed.push((estimate::iteration(&layout.job, transfers)?, layout));
        }
        let Some((iteration, layout)) = timed.into_iter().min_by_key(|(time, _)| *time) else { return Ok(None) };
        Ok(Some(TimedLayout { time: estimate::split(&layout.job, iteration, transfers)?, layout, is_estimated: true }))
    }

    /// For each kind of recomputation, the largest microbatch that fits. More recomputation only costs time, unless it
    /// makes room for a larger one.
    fn fitting(&self, degrees: LayoutDegrees, variant: LayoutVariant) -> Vec<SizedLayout> {
        let mut fitting: Vec<SizedLayout> = Vec::new();
        for candidates in self.space.candidates(degrees, variant) {
            let reached = fitting.last().map_or(0, |last| last.candidate.microbatch_size);
            let larger = candidates.into_iter().take_while(|candidate| candidate.microbatch_size > reached);
            let mut valid = larger.filter_map(|candidate| self.sized(candidate).ok());
            fitting.extend(valid.find(|one| one.memory_bytes <= self.memory_bytes));
        }
        fitting
    }
}
