//! `--compute gemm`: fits the plan to the job's devices, and says how fast each of them was.

use std::collections::VecDeque;

use anyhow::anyhow;

use super::agreement::{Stopped, agree, or_abort};
use super::console;
use super::recorder::RunRecorder;
use super::setup::{Prepared, Proxy};
use crate::backend::{Backend, Matrices, World};
use crate::executor::{Compute, gemm};
use crate::program::{Action, InstructionSpans, Program};
use crate::results::sequence::sequence_of;
use crate::stats::{median, pace_without_stalls};
use crate::text::{counted, figure};
use crate::trace::native::Sequence;
use crate::trace::summary::GemmSummary;
use crate::trace::{MIN_GPU_STEP, WarningKind};
use crate::units::{Nanos, Rank};

/// Longer compute in an iteration is more likely a surprise than a wish, as with a GPU's batch on a CPU.
const MAX_EXPECTED_COMPUTE: Nanos = Nanos::seconds(10);
/// A run without end remembers so many iterations' paces.
const KEPT_PACES: usize = 1 << 12;

/// What a rank computes in the iterations.
pub struct ComputePlan {
    pub compute: Compute,
    /// The schedule's, with the times that a healthy device takes.
    pub program: Program,
    /// Those times over the schedule's.
    pub scale: f64,
    /// The speed at which the program keeps to them. `None` for delays.
    pub tflops: Option<f64>,
    /// Time taken over time planned, in the latest measured iterations.
    paces: VecDeque<f64>,
}

impl ComputePlan {
    /// All ranks call this together.
    pub fn of(
        proxy: Proxy<'_>,
        prepared: &Prepared,
        backend: &mut dyn Backend,
        recorder: &RunRecorder,
    ) -> Result<Self, Stopped> {
        let (program, paces) = (prepared.schedule.program.clone(), VecDeque::new());
        let mut plan = Self { compute: Compute::Delay, program, scale: 1.0, tflops: None, paces };
        if let Some(matrices) = &prepared.schedule.matrices {
            plan.fit(proxy, matrices, backend)?;
            proxy.watchdog.scale_compute(plan.scale);
            recorder.trace(|trace| trace.define(&plan.sequence(1.0)));
            plan.announce(matrices, recorder);
            let step = plan.program.mean_compute_time();
            if proxy.settings.backend.is_on_gpu() && step > Nanos::ZERO && step < MIN_GPU_STEP {
                recorder.warn(&WarningKind::ShortProducts.saying(format!(
                    "compute comes in steps of {step:#}, so its speed shows how fast the host launches as much as the \
                     GPU, and only a much slower rank is named. To judge GPUs, raise --batch-size or --forward-ms"
                )));
            }
        }
        Ok(plan)
    }

    fn fit(&mut self, proxy: Proxy<'_>, matrices: &Matrices, backend: &mut dyn Backend) -> Result<(), Stopped> {
        let Proxy { world, job, settings, .. } = proxy;
        let assumed = job.source.layer_products().and_then(|layer| layer.flops_per_nano);
        let root = job.source.program(Rank::ROOT);
        let longest_piece = if assumed.is_some() { Nanos::MAX } else { root.mean_compute_time() };
        or_abort(world, gemm::fill(backend, matrices));
        let (mut cycle, timed) = or_abort(world, gemm::calibrate(backend, world, &matrices.products, longest_piece));
        if settings.verify {
            let wrong = or_abort(world, gemm::wrong_product(backend, matrices.dtype, &timed));
            let failure =
                |wrong| anyhow!("--verify failed: its device computes wrongly. {wrong}. Take it out of service");
            agree(world, wrong.map(failure).map_or(Ok(()), Err))?;
            or_abort(world, gemm::fill(backend, matrices));
            if world.is_root() {
                let products = counted(timed.len(), "matrix product");
                console::result(&format!("Verified:   {products}, with the right values on every rank"));
            }
        }
        let scale = |cycle: &gemm::ProductCycle| assumed.map_or(1.0, |assumed| assumed / cycle.flops_per_nano());
        or_abort(world, gemm::refit(backend, world, &mut cycle, &root, scale));
        self.scale = scale(&cycle);
        self.program = self.program.clone().with_compute_scaled(self.scale);
        self.tflops = Some(cycle.flops_of(&self.program) / self.program.compute_time().as_f64().max(1.0) / 1e3);
        self.compute = Compute::Gemm(cycle);
        Ok(())
    }

    fn announce(&self, matrices: &Matrices, recorder: &RunRecorder) {
        let (dtype, planned_tflops) = (matrices.dtype, self.tflops.unwrap_or(0.0));
        recorder.summary(|builder| {
            let summary = builder.summary_mut();
            summary.compute_ns = summary.compute_ns.scaled(self.scale);
            summary.bubble_ns = summary.bubble_ns.scaled(self.scale);
            summary.gemm = Some(GemmSummary { dtype, planned_tflops, tflops: Vec::new() });
            let (time, library) = (summary.compute_ns, summary.versions.blas.as_deref().unwrap_or_default());
            let is_long = self.scale > 1.0 && time > MAX_EXPECTED_COMPUTE;
            console::result(&format!(
                "Products:   {time:#} an iteration at {} TFLOP/s, in {dtype} by {library}{}",
                figure(planned_tflops),
                if is_long { ". For less, give --forward-ms, or lower --batch-size" } else { "" }
            ));
        });
    }

    /// For the trace of a rank that has this `share` of its usual compute.
    pub fn sequence(&self, share: f64) -> Sequence {
        Sequence { tflops: self.tflops, ..sequence_of(&self.program.clone().with_compute_scaled(share)) }
    }

    /// Takes a measured iteration.
    pub fn add(&mut self, spans: &InstructionSpans, share: f64) {
        if self.tflops.is_some() {
            let times = self.program.instructions.iter().zip(spans).filter_map(|(one, span)| match one.action {
                Action::Compute(planned) => Some((planned.scaled(share), span.length())),
                Action::Communicate(_) => None,
            });
            self.paces.extend(pace_without_stalls(times, GemmSummary::STALL_FACTOR));
            self.paces.drain(..self.paces.len().saturating_sub(KEPT_PACES));
        }
    }

    /// All ranks call this together.
    pub fn conclude(&self, world: &World, recorder: &RunRecorder) {
        if let Some(planned) = self.tflops {
            let all = world.gather(
                &median(self.paces.iter().copied()).filter(|&pace| pace > 0.0).map_or(0.0, |pace| planned / pace),
            );
            recorder
                .summary(|builder| builder.summary_mut().gemm.iter_mut().for_each(|gemm| gemm.tflops.clone_from(&all)));
        }
    }
}
