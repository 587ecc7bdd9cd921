//! What each rank computed in each period, kernel by kernel, and how to give that other lengths.

use std::sync::{Mutex, PoisonError};

use anyhow::Result;
use rustc_hash::FxHashSet;

use super::periods::{self, PeriodId, Periods};
use crate::analysis::kernel_totals::{KernelTotals, Launches, WorkKey};
use crate::analysis::sweep::each_compute;
use crate::ids::{NameId, TiVec, TrackId, ids, ti_vec, try_par_map};
use crate::numbering::Numbering;
use crate::trace::{Op, Timeline};
use crate::units::{Nanos, Span};

ids! {
    /// Ranks whose compute has the same plan share one. A rank without a plan has its own.
    pub struct PlanId;
}

pub struct KernelLog {
    pub plans: TiVec<TrackId, PlanId>,
    totals: TiVec<PlanId, TiVec<PeriodId, KernelTotals>>,
    /// The kernels of which it is recorded how much work they were given.
    pub sized: FxHashSet<NameId>,
}

impl KernelLog {
    pub fn of(timeline: &Timeline, periods: &Periods) -> Result<Self> {
        // Numbered as they are read, so that only distinct plans are kept.
        let known = Mutex::new(Numbering::default());
        let plans = try_par_map(&timeline.tracks, |track, _| {
            let plan = plan(timeline, track)?.ok_or(track);
            Ok(known.lock().unwrap_or_else(PoisonError::into_inner).number(plan))
        })?;
        let mut one_each = ti_vec![TrackId(0); known.into_inner().unwrap_or_else(PoisonError::into_inner).keys.len()];
        plans.iter_enumerated().for_each(|(track, &plan): (_, &PlanId)| one_each[plan] = track);
        let totals = try_par_map(&one_each, |_, &track| {
            let mut totals = ti_vec![KernelTotals::default(); periods.len()];
            each_launch(timeline, periods, track, |period, key, op, span| {
                let launch = Launches::one(op, span.length());
                period.into_iter().for_each(|period| totals[period].entry(key).or_default().add(launch));
            })?;
            Ok(totals)
        })?;
        let ops = timeline.tracks.iter().flat_map(|track| &track.ops);
        let sized = ops.filter(|op| op.work_size.is_some() || op.planned.is_some()).map(|op| op.name).collect();
        Ok(Self { plans, totals, sized })
    }

    pub fn totals(&self, track: TrackId) -> &TiVec<PeriodId, KernelTotals> {
        &self.totals[self.plans[track]]
    }

    /// Leaves out so many first periods.
    pub fn drop_first(&mut self, count: usize) {
        self.totals.iter_mut().for_each(|totals| drop(totals.raw.drain(..count)));
    }
}

/// One iteration's compute, if there is some and all of it is planned.
fn plan(timeline: &Timeline, track: TrackId) -> Result<Option<Vec<(NameId, Nanos)>>> {
    let mut plan = Vec::new();
    if timeline.capabilities.plans_compute() {
        each_compute(timeline, track, |op, _| plan.push(op.planned.map(|planned| (op.name, planned))))?;
    }
    Ok(plan.into_iter().collect::<Option<Vec<_>>>().filter(|plan| !plan.is_empty()))
}

pub fn each_launch(
    timeline: &Timeline,
    periods: &Periods,
    track: TrackId,
    mut visit: impl FnMut(Option<PeriodId>, WorkKey, &Op, Span),
) -> Result<()> {
    let (mut place, mut period) = (0, PeriodId(0));
    each_compute(timeline, track, |op, span| {
        let holds = |period: PeriodId| {
            let own = periods[period].ranks[track].span;
            (own.start..own.end).contains(&span.start)
        };
        if !holds(period) {
            period = periods::nearest(periods, track, span.start);
        }
        let within = Some(period).filter(|&period| holds(period));
        visit(within, WorkKey { name: op.name, place }, op, span);
        place += u32::from(op.planned.is_some());
    })
}
