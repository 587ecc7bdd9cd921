//! `--energy`: keeps the meters' ticks and what the ranks did, for the trace and for the summary.

mod calibration;
mod meters;

use bytemuck::{cast_slice, cast_slice_mut};

pub use self::meters::Meters;
use super::agreement::first_warnings;
use super::recorder::RunRecorder;
use crate::backend::process::{now, sleep_until};
use crate::backend::{CallSchedule, World};
use crate::energy::activity::{ActivityBins, ByKind};
use crate::energy::coverage::MeterCoverage;
use crate::energy::metered::{MeasuredIterations, Metered};
use crate::energy::meters::Sampler;
use crate::energy::{FittedMeter, fit_meters};
use crate::program::Action;
use crate::trace::WarningKind;
use crate::trace::native::{EnergyRecord, UnmeasuredInterval};
use crate::trace::summary::EnergySummary;
use crate::units::{Nanos, OpKind, Rank, Span};

const WRITE_PERIOD: Nanos = Nanos::millis(200);
/// Unmeasured operations that fit into so much time are recorded as one stretch.
const STRETCH: Nanos = Nanos::millis(2);
/// A rest that waits for ticks lasts at least the first, as meters lag, and at most the second.
const WAIT_FOR_TICKS: (Nanos, Nanos) = (Nanos::millis(100), Nanos::seconds(3));
const WAIT_STEP: Nanos = Nanos::millis(50);

pub struct Metering<'a> {
    world: &'a World,
    recorder: &'a RunRecorder,
    meters: Meters,
    /// The kind of each step of the plan.
    steps: Vec<OpKind>,
    activity: ActivityBins,
    iterations: MeasuredIterations,
    unwritten: EnergyRecord,
    written_at: Nanos,
}

impl<'a> Metering<'a> {
    /// All ranks call this together. From here on, all that they do must be noted.
    pub fn new(world: &'a World, recorder: &'a RunRecorder, meters: Meters, schedule: &CallSchedule) -> Self {
        let kind = |action: &Action| match action {
            Action::Compute(_) => OpKind::Compute,
            Action::Communicate(comm) => comm.operations().next().map_or(OpKind::SendRecv, |op| op.kind),
        };
        // A summary may be saved at any time, and the launcher may kill the ranks before `conclude`.
        let not_summed = WarningKind::EnergyNotSummed.saying(
            "the run was stopped before its joules were added up, so the summary has none. Try `skewbench energy` on \
             its folder",
        );
        recorder.summary(|builder| _ = builder.warn(&not_summed));
        // A host's ranks share their bins, so that these can be summed.
        let start = Nanos(world.local_gather(now().0)[0]);
        let records = meters.own.iter().map(|(record, _)| record.clone()).collect();
        let mut metering = Self {
            world,
            recorder,
            steps: schedule.program.instructions.iter().map(|step| kind(&step.action)).collect(),
            activity: ActivityBins::starting_at(start),
            iterations: MeasuredIterations::default(),
            unwritten: EnergyRecord { meters: records, ..EnergyRecord::default() },
            written_at: start,
            meters,
        };
        metering.note(None, Span { start, end: start });
        metering
    }

    fn note(&mut self, op: Option<OpKind>, span: Span) {
        let joins = |last: &UnmeasuredInterval| {
            last.op == op && last.start_ns <= span.start && span.end <= last.start_ns + STRETCH
        };
        match self.unwritten.unmeasured.last_mut() {
            Some(last) if joins(last) => {
                last.end_ns = last.end_ns.max(span.end);
                last.active_ns += span.length();
            }
            _ => {
                let stretch =
                    UnmeasuredInterval { op, start_ns: span.start, end_ns: span.end, active_ns: span.length() };
                self.unwritten.unmeasured.push(stretch);
            }
        }
    }

    pub fn warmed_up(&mut self, spans: &[Span]) {
        (0..).zip(spans).for_each(|(step, &span)| self.note(Some(self.steps[step]), span));
        self.write();
    }

    pub fn measured(&mut self, start: Nanos, slowest: Nanos, spans: &[Span]) {
        self.iterations.add(start, slowest);
        self.steps.iter().zip(spans).for_each(|(&op, &span)| self.activity.add_measured(op, span));
        if !self.meters.own.is_empty() && now() >= self.written_at + WRITE_PERIOD {
            self.write();
        }
    }

    fn write(&mut self) {
        let mut record = std::mem::take(&mut self.unwritten);
        for stretch in &record.unmeasured {
            self.activity.add(stretch.op, stretch.span(), stretch.active_ns);
        }
        for (_, sampler) in &mut self.meters.own {
            record.ticks.push(sampler.as_mut().map_or(Vec::new(), Sampler::new_ticks));
        }
        self.written_at = now();
        self.recorder.trace(|trace| trace.energy(&record));
    }

    fn rest(&mut self, length: Nanos) {
        let start = now();
        self.note(None, Span { start, end: sleep_until(start + length, Nanos::ZERO) });
    }

    /// All ranks call this together. Afterwards every meter has a tick that saw nothing but rest.
    fn rest_until_ticked(&mut self) {
        let (least, most) = (now() + WAIT_FOR_TICKS.0, now() + WAIT_FOR_TICKS.1);
        loop {
            let mut samplers = self.meters.own.iter().filter_map(|(_, sampler)| sampler.as_ref());
            let waits = now() < most && samplers.any(|sampler| sampler.latest() < Some(least));
            if !self.world.any(waits) {
                return self.rest(Nanos::ZERO);
            }
            self.rest(WAIT_STEP);
        }
    }

    /// All ranks call this together, after the last iteration. The figures are those that
    /// `skewbench energy` finds, but need neither traces nor a shared file system.
    pub fn conclude(mut self, tokens: Option<f64>) {
        self.rest_until_ticked();
        self.write();
        let fitted: Vec<FittedMeter> =
            self.meters.sharing_sets.iter().flat_map(|set| self.fitted_meters(set)).collect();
        let own: Vec<_> = fitted.iter().map(|meter| (meter.outcome(), meter.joules())).collect();
        let (records, joules): (Vec<_>, Vec<_>) = self.world.gather(&own).into_iter().flatten().unzip();
        let few_ticks = first_warnings(self.world, vec![fitted.iter().find_map(FittedMeter::too_few_ticks)]);

        let MeterCoverage { parts, whole, warnings } = MeterCoverage::of(&records, self.world.size());
        let energy = joules.into_iter().flatten().reduce(|sum, joules| sum + joules).map(|measured_joules| {
            let joules_per_iteration = whole.then(|| measured_joules / self.iterations.count as f64);
            let joules_per_token = joules_per_iteration.zip(tokens).map(|(joules, tokens)| joules / tokens);
            EnergySummary { measured_joules, joules_per_iteration, joules_per_token, parts, whole }
        });
        self.recorder.summary(|builder| {
            let summary = builder.summary_mut();
            summary.energy = energy;
            summary.warnings.retain(|warning| warning.kind != WarningKind::EnergyNotSummed);
        });
        warnings.iter().chain(&few_ticks).for_each(|warning| self.recorder.warn(warning));
    }

    /// All ranks of a host call this together. The set's first rank gets what its meters say.
    fn fitted_meters(&self, set: &[Rank]) -> Vec<FittedMeter> {
        let activity = if set.len() == 1 { self.activity.clone() } else { self.summed(set) };
        let own = self.meters.own.iter().filter(|(record, _)| record.ranks == set);
        let meters = own.map(|(record, one)| (record.clone(), one.as_ref().map_or(Vec::new(), Sampler::given_ticks)));
        fit_meters(&Metered { meters: meters.collect(), activity, ranks: set.len(), iterations: self.iterations })
    }

    fn summed(&self, set: &[Rank]) -> ActivityBins {
        let longest = self.world.local_gather(self.activity.bins.len() as i64).into_iter().max().unwrap_or(0) as usize;
        // The measured times travel as one more bin.
        let mut bins = vec![ByKind::default(); longest + 1];
        if set.contains(&self.world.rank()) {
            bins[..self.activity.bins.len()].copy_from_slice(&self.activity.bins);
            bins[longest] = self.activity.measured;
        }
        let sums = self.world.local_sum(cast_slice(&bins));
        cast_slice_mut(&mut bins).copy_from_slice(&sums);
        ActivityBins { known: self.activity.known, measured: bins.pop().unwrap_or_default(), bins }
    }
}
