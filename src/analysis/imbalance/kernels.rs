//! What each rank computed in each period, kernel by kernel, and how to give that other lengths.

use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};

use super::periods::{self, PeriodId, Periods};
use crate::analysis::kernel_totals::{KernelTotals, Launches, WorkKey};
use crate::analysis::sweep::each_compute;
use crate::ids::{NameId, TiVec, TrackId, par_map, ti_vec};
use crate::trace::{Op, Timeline};
use crate::units::{Nanos, Span};

type TotalsByPeriod = Arc<TiVec<PeriodId, KernelTotals>>;

pub struct KernelLog {
    /// Ranks with the same plan share theirs.
    pub totals: TiVec<TrackId, TotalsByPeriod>,
    /// The kernels of which it is recorded how much work they were given.
    pub sized: FxHashSet<NameId>,
}

impl KernelLog {
    pub fn of(timeline: &Timeline, periods: &Periods) -> Result<Self> {
        let plans = Mutex::new(FxHashMap::<Vec<(NameId, Option<Nanos>)>, TotalsByPeriod>::default());
        let totals = par_map(&timeline.tracks, |track, _| {
            let (mut totals, mut plan) = (ti_vec![KernelTotals::default(); periods.len()], Vec::new());
            each_launch(timeline, periods, track, |period, key, op, span| {
                let launch = Launches::one(op, span.length());
                period.into_iter().for_each(|period| totals[period].entry(key).or_default().add(launch));
                plan.extend(timeline.capabilities.plans_compute().then_some((op.name, op.planned)));
            })?;
            if plan.is_empty() || plan.iter().any(|(_, planned)| planned.is_none()) {
                return Ok(Arc::new(totals));
            }
            Ok(Arc::clone(plans.lock().unwrap_or_else(PoisonError::into_inner).entry(plan).or_insert(Arc::new(totals))))
        });
        let ops = timeline.tracks.iter().flat_map(|track| &track.ops);
        let sized = ops.filter(|op| op.work_size.is_some() || op.planned.is_some()).map(|op| op.name).collect();
        Ok(Self { totals: totals.into_iter().collect::<Result<_>>()?, sized })
    }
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
