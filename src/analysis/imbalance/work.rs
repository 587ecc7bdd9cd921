//! What the searches for each kind of imbalance share.

use anyhow::Result;
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::kernels::{self, KernelLog};
use super::periods::{self, JobPeriod, PeriodId, Periods};
use crate::analysis::finding::{Diagnosis, SweptJob};
use crate::analysis::kernel_totals::{self, KernelTotals, WorkKey};
use crate::analysis::what_if::{Rescaling, WorkChange};
use crate::ids::{TiVec, TrackId, ti_vec};
use crate::trace::Timeline;
use crate::units::Nanos;

pub struct JobWork<'a> {
    pub timeline: &'a Timeline,
    /// At least one.
    pub periods: Periods,
    pub kernels: KernelLog,
    /// The ranks that do the same work: all of them, or each stage's of a pipeline.
    pub stages: Vec<Vec<TrackId>>,
    /// A straggler's loss has its finding already.
    pub is_straggler: TiVec<TrackId, bool>,
    /// What comes before this is of start-up.
    pub warm_from: Nanos,
    pub start_up: Vec<JobPeriod>,
}

impl<'a> JobWork<'a> {
    /// `None` if no whole step lies in the window.
    pub fn of(job: &SweptJob<'a>, diagnosis: &Diagnosis) -> Result<Option<Self>> {
        let (timeline, periods) = (job.timeline, periods::of(job)?);
        if periods.is_empty() {
            return Ok(None);
        }
        let mut is_straggler = ti_vec![false; timeline.tracks.len()];
        diagnosis.findings.iter().filter_map(|one| one.straggler()).for_each(|one| is_straggler[one.track] = true);
        let (kernels, stages) = (KernelLog::of(timeline, &periods)?, diagnosis.stages());
        Ok(Some(Self { timeline, periods, kernels, stages, is_straggler, warm_from: Nanos::MIN, start_up: Vec::new() }))
    }

    /// Leaves out so many first periods.
    pub fn drop_start_up(&mut self, count: usize) {
        self.start_up = self.periods.raw.drain(..count).collect();
        self.kernels.drop_first(count);
        self.warm_from = self.periods.raw[0].ranks.iter().map(|rank| rank.span.start).min().unwrap_or_default();
    }

    /// The stages without their stragglers. None is empty.
    pub fn healthy_stages(&self) -> Vec<Vec<TrackId>> {
        let healthy =
            |stage: &Vec<TrackId>| Vec::from_iter(stage.iter().copied().filter(|&one| !self.is_straggler[one]));
        self.stages.iter().map(healthy).filter(|stage| !stage.is_empty()).collect()
    }

    /// What an average one of these ranks computed, in all periods.
    pub fn mean_totals(&self, tracks: &[TrackId]) -> KernelTotals {
        let mut totals = kernel_totals::sum(tracks.iter().flat_map(|&track| self.kernels.totals(track).iter()));
        totals.values_mut().for_each(|launches| *launches = launches.scaled(1.0 / tracks.len() as f64));
        totals
    }

    /// Each launch of a track takes `factor` times as long. That is told its period, if it lies in one. On a CPU,
    /// start-up lengthens the operators themselves, so those are left as they were.
    pub fn rescaled(&self, track: TrackId, factor: impl Fn(Option<PeriodId>, WorkKey) -> f64) -> Result<WorkChange> {
        let mut rescaling = Rescaling::new(self.timeline.capabilities.plans_compute());
        let from = if self.timeline.tracks[track].device.is_some() { Nanos::MIN } else { self.warm_from };
        kernels::each_launch(self.timeline, &self.periods, track, |period, key, _, span| {
            rescaling.push(span.length(), if span.start < from { 1.0 } else { factor(period, key) });
        })?;
        Ok(rescaling.finish())
    }

    /// The `change` of each of some `tracks`. It is worked out once for those that have the same plan.
    pub fn changes(
        &self,
        tracks: &[TrackId],
        change: impl Fn(TrackId) -> Result<WorkChange> + Sync,
    ) -> Result<Vec<(TrackId, WorkChange)>> {
        let plans = &self.kernels.plans;
        let one_each = FxHashMap::from_iter(tracks.iter().map(|&track| (plans[track], track)));
        let changes = one_each.into_par_iter().map(|(plan, track)| Ok((plan, change(track)?)));
        let changes = changes.collect::<Result<FxHashMap<_, _>>>()?;
        Ok(tracks.iter().map(|&track| (track, changes[&plans[track]].clone())).collect())
    }

    pub fn is_on_gpus(&self) -> bool {
        self.timeline.tracks.iter().all(|track| track.device.is_some())
    }
}
