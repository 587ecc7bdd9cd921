//! The warm-up and the measured iterations, and the bookkeeping between them.

use anyhow::Result;

use super::energy::{Metering, Meters};
use super::exchange::ResultExchange;
use super::live::Live;
use super::products::ComputePlan;
use super::progress_line::ProgressLine;
use super::recorder::RunRecorder;
use super::setup::{Prepared, Proxy};
use super::watchdog::Phase;
use crate::backend::process::now;
use crate::backend::{Backend, CallSchedule, Library, profiler_range};
use crate::executor::run_iteration;
use crate::ids::{TiVec, ti_vec};
use crate::program::{InstructionId, Program};
use crate::units::{Nanos, Rank, Span};

/// A job that is killed loses about this much.
const FLUSH_PERIOD: Nanos = Nanos::seconds(2);
/// Times between two samples of the clocks are interpolated.
const CLOCK_SYNC_PERIOD: Nanos = Nanos::seconds(10);

pub struct MeasuredRun<'a> {
    proxy: Proxy<'a>,
    schedule: &'a CallSchedule,
    /// Those that the iterations take in turn, each with rank 0's program on that rank. Empty where all are alike.
    turns: Vec<(&'a CallSchedule, Option<Program>)>,
    library: &'a dyn Library,
    recorder: &'a RunRecorder,
    spans: TiVec<InstructionId, Span>,
    plan: ComputePlan,
    progress: ProgressLine,
    energy: Option<Metering<'a>>,
    live: Option<Live<'a>>,
}

impl<'a> MeasuredRun<'a> {
    /// All ranks call this together.
    pub fn new(proxy: Proxy<'a>, prepared: &'a Prepared, recorder: &'a RunRecorder, plan: ComputePlan) -> Self {
        let Proxy { world, job, settings, .. } = proxy;
        let (schedule, library) = (&*prepared.schedule, &*prepared.library);
        let spans = ti_vec![Span::default(); schedule.program.instructions.len()];
        let live = settings.live.then(|| Live::start(proxy, &prepared.machine, recorder));
        let roots = (0..).map(|iteration| world.is_root().then(|| job.source.program_in(Rank::ROOT, iteration)));
        let turns =
            [schedule].into_iter().chain(&prepared.later).filter(|_| !prepared.later.is_empty()).zip(roots).collect();
        Self {
            proxy,
            schedule,
            turns,
            library,
            recorder,
            spans,
            plan,
            progress: ProgressLine::new(world),
            energy: None,
            live,
        }
    }

    /// All ranks call this together. Says whether the run did all that it was asked to.
    pub fn run(mut self, backend: &mut dyn Backend, meters: Option<Meters>) -> Result<bool> {
        let Proxy { world, job, settings, watchdog } = self.proxy;
        if settings.warmup == 0 || meters.is_some() {
            // Libraries connect ranks, and allocate, at the first message.
            watchdog.enter(Phase::Iteration(None));
            run_iteration(backend, self.schedule, &mut self.plan.compute, |_, _| Nanos::ZERO, &mut self.spans)?;
        }
        if let Some((meters, each)) = meters.zip(settings.energy) {
            watchdog.enter(Phase::Energy);
            let energy = self.energy.insert(Metering::new(world, self.recorder, meters, self.schedule));
            let show = |round, rounds| self.progress.show("Calibration", round, Some(rounds));
            let compute = (&mut self.plan.compute, self.plan.program.mean_compute_time());
            if !energy.calibrate(backend, self.schedule, compute, each, show)? {
                return Ok(false);
            }
        }
        for number in 1..=settings.warmup {
            self.progress.show("Warm-up", number, Some(settings.warmup));
            self.iterate(backend, None)?;
            self.energy.iter_mut().for_each(|energy| energy.warmed_up(&self.spans.raw));
            if world.any(self.recorder.wants_stop()) {
                return Ok(false);
            }
        }
        let finished = self.measure(backend)?;
        // The last iterations are saved before waiting for other ranks, which may have been killed.
        self.flush();
        self.plan.conclude(world, self.recorder);
        if let Some(energy) = self.energy.take() {
            watchdog.enter(Phase::Energy);
            energy.conclude(job.source.tokens());
        }
        self.sync_clocks(backend);
        Ok(finished)
    }

    fn measure(&mut self, backend: &mut dyn Backend) -> Result<bool> {
        let (Proxy { world, job, settings, watchdog }, recorder) = (self.proxy, self.recorder);
        let mut exchange = ResultExchange::new(&job.source.program(Rank::ROOT), &self.schedule.program, world.rank());
        exchange.clock_ahead = self.sync_clocks(backend);
        let planned = (!settings.endless && settings.min_time.is_none()).then_some(settings.runs);
        let (began, mut done) = (now(), 0);
        let (mut flush_at, mut sync_at) = (Nanos::ZERO, CLOCK_SYNC_PERIOD);
        loop {
            self.progress.show("Iteration", done + 1, planned);
            self.take_turn(done);
            let span = self.iterate(backend, Some(done))?;
            done += 1;
            exchange.readings =
                self.live.as_ref().map(|live| live.readings(&self.plan.program, &self.spans)).unwrap_or_default();
            self.plan.add(&self.spans, self.live.as_ref().map_or(1.0, Live::share));
            let shared = exchange.share(world, span.length(), recorder.wants_stop(), now() - began, &self.spans);
            watchdog.enter(Phase::Writing);
            recorder.trace(|trace| trace.iteration(span.start, &self.spans.raw));
            self.energy.iter_mut().for_each(|energy| energy.measured(span.start, shared.slowest, &self.spans.raw));
            recorder.summary(|builder| builder.add(shared.slowest, shared.times.iter().copied()));
            if let Some(live) = &mut self.live {
                live.check(done - 1, shared.readings, &self.plan);
            }

            let enough = done >= settings.runs && shared.elapsed >= settings.min_time.unwrap_or_default();
            if shared.stop || (enough && !settings.endless) {
                return Ok(enough || settings.endless);
            }
            let elapsed = shared.elapsed;
            if elapsed >= sync_at {
                sync_at = elapsed + CLOCK_SYNC_PERIOD;
                exchange.clock_ahead = self.sync_clocks(backend);
            }
            if elapsed >= flush_at {
                flush_at = elapsed + FLUSH_PERIOD;
                self.flush();
            }
        }
    }

    fn take_turn(&mut self, iteration: u64) {
        let turn = iteration.checked_rem(self.turns.len() as u64).filter(|_| iteration > 0);
        if let Some((schedule, root)) = turn.map(|turn| &self.turns[turn as usize]) {
            self.schedule = schedule;
            self.plan.program = schedule.program.clone().with_compute_scaled(self.plan.scale);
            self.recorder.trace(|trace| trace.define(&self.plan.sequence(1.0)));
            self.recorder.summary(|builder| root.iter().for_each(|root| builder.resize(root)));
        }
    }

    /// Starts with a barrier, so that the bookkeeping before it is no rank's lateness.
    fn iterate(&mut self, backend: &mut dyn Backend, measured: Option<u64>) -> Result<Span> {
        let Proxy { world, job, watchdog, .. } = self.proxy;
        let (rank, ranks, injections) = (world.rank(), world.size(), &job.injections);
        let share = self.live.as_ref().map_or(1.0, Live::share) * self.plan.scale;
        let length =
            |planned: Nanos, is_first| injections.compute_time(rank, ranks, planned.scaled(share), measured, is_first);
        let hangs = injections.hangs().any(|(stopped, iteration)| stopped == rank && measured == Some(iteration));
        watchdog.enter(Phase::Barrier(measured));
        world.barrier();
        watchdog.enter(Phase::Iteration(measured));
        if hangs {
            loop {
                std::thread::park();
            }
        }
        let _range = match measured {
            Some(number) => profiler_range(format_args!("iteration {number}")),
            None => profiler_range(format_args!("warm-up")),
        };
        let span = run_iteration(backend, self.schedule, &mut self.plan.compute, length, &mut self.spans)?;
        watchdog.enter(Phase::Exchange(measured));
        Ok(span)
    }

    fn flush(&self) {
        self.proxy.watchdog.enter(Phase::Writing);
        self.recorder.trace(|trace| {
            // Without NVML there is nothing that changes.
            self.library.gpu().filter(|gpu| gpu.driver.is_some()).map_or(Ok(()), |gpu| trace.gpu(&gpu))?;
            trace.flush()
        });
    }

    fn sync_clocks(&self, backend: &mut dyn Backend) -> Nanos {
        self.proxy.sync_clocks(backend, self.recorder)
    }
}
