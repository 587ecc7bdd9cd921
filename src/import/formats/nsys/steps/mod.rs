//! The steps that a job marked with NVTX ranges. A job may have several families of ranges with such names, and one is
//! chosen for all ranks.

mod name;
mod ranges;

use rayon::prelude::*;

pub use self::name::{StepName, without_suffixes};
pub use self::ranges::{LongRange, read_launches, read_ranges};
use super::member::{NsysRank, StepRange};
use super::thresholds::{MIN_COVERED_SHARE, MIN_SAME_LOOP_SHARE};
use crate::import::profile::steps::{self, KernelLaunch};
use crate::stats::both_medians;
use crate::units::{Nanos, Span};

struct RangeFamily {
    name: String,
    /// Whether every rank's numbers rise. Those of microbatches begin again in each step.
    is_numbered: bool,
    median_length: Nanos,
}

impl RangeFamily {
    /// `None` unless all `ranks` have it, and it may be their steps.
    fn of(name: &str, ranks: &[&mut NsysRank]) -> Option<Self> {
        let all: Vec<&Vec<StepRange>> = ranks.iter().map(|rank| rank.step_ranges.get(name)).collect::<Option<_>>()?;
        let rises =
            |ranges: &&Vec<StepRange>| ranges[0].number.is_some() && ranges.is_sorted_by(|a, b| a.number < b.number);
        let is_numbered = all.iter().all(rises);
        let lengths: Vec<Nanos> = all.iter().copied().flatten().map(|range| range.span.length()).collect();
        let covered: Nanos = lengths.iter().copied().sum();
        let whole: Nanos = all.iter().map(|ranges| ranges[ranges.len() - 1].span.end - ranges[0].span.start).sum();
        let is_part = name::is_bare(name) && !is_numbered && covered < whole.scaled(MIN_COVERED_SHARE);
        let (_, median_length) = both_medians(lengths)?;
        (!is_part).then(|| Self { name: name.to_owned(), is_numbered, median_length })
    }
}

/// Fills `DeviceRecord::steps`. `is_mpi` says that the ranks are processes, which work on the host too.
pub fn mark(ranks: &mut [&mut NsysRank], is_mpi: bool) {
    if let Some(family) = choose(ranks) {
        ranks.par_iter_mut().for_each(|rank| mark_rank(rank, &family, is_mpi));
    }
}

/// The outermost loop, and of its families one with numbers.
fn choose(ranks: &[&mut NsysRank]) -> Option<RangeFamily> {
    let names = ranks.first()?.step_ranges.keys();
    let families: Vec<RangeFamily> = names.filter_map(|name| RangeFamily::of(name, ranks)).collect();
    let shortest = families.iter().map(|family| family.median_length).max()?.scaled(MIN_SAME_LOOP_SHARE);
    let outermost = families.into_iter().filter(|family| family.median_length > shortest);
    outermost.max_by_key(|family| (family.is_numbered, family.median_length, family.name.clone()))
}

fn mark_rank(rank: &mut NsysRank, family: &RangeFamily, is_mpi: bool) {
    rank.driving_threads.push(rank.step_threads[&family.name]);
    let ranges = &rank.step_ranges[&family.name];
    let numbered =
        |(range, count): (&StepRange, u64)| (range.number.filter(|_| family.is_numbered).unwrap_or(count), range.span);
    let kernels = rank
        .launches
        .iter()
        .zip(&rank.record.events[rank.on_gpu.clone()])
        .map(|(&at, event)| KernelLaunch { at, ran: event.span });
    // The host's own work begins with the range, whether or not it makes a call there.
    let starts = ranges.iter().filter(|_| is_mpi).map(|range| range.span.start);
    let on_host = starts.map(|at| KernelLaunch { at, ran: Span { start: at, end: at } });
    rank.record.steps = steps::marks(ranges.iter().zip(0..).map(numbered).collect(), kernels.chain(on_host));
}
