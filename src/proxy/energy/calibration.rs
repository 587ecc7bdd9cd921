//! Turns in which all ranks do one kind of operation, or nothing. They vary the mix for the fit.

use anyhow::Result;

use super::Metering;
use crate::backend::process::now;
use crate::backend::{Backend, CallSchedule};
use crate::energy::activity::{KINDS, kind_index};
use crate::executor::Compute;
use crate::program::InstructionId;
use crate::units::{Nanos, OpKind, Span};

/// Several ticks of the slowest meters.
const TURN: Nanos = Nanos::millis(500);
/// Compute runs in steps of the plan's mean length, within these bounds.
const COMPUTE_STEP: (Nanos, Nanos) = (Nanos::millis(1), Nanos::millis(50));
/// Steps that are launched before any is waited for. The watchdog sees only whole batches end.
const BATCH: usize = 16;

impl Metering<'_> {
    /// All ranks call this together. Gives each kind about `each`, and says whether it got to the end.
    /// `step` is the mean length of the plan's compute.
    pub fn calibrate(
        &mut self,
        backend: &mut dyn Backend,
        schedule: &CallSchedule,
        (compute, step): (&mut Compute, Nanos),
        each: Nanos,
        mut show: impl FnMut(u64, u64),
    ) -> Result<bool> {
        let mut used = [0; KINDS.len()];
        let own: [i64; KINDS.len()] = std::array::from_fn(|kind| self.steps_of(kind).next().is_some().into());
        self.world.max(&own, &mut used);
        let mut turns: Vec<Option<usize>> = (0..KINDS.len()).filter(|&kind| used[kind] > 0).map(Some).collect();
        turns.push(None);
        let rounds = (each.as_f64() / TURN.as_f64()).ceil() as u64;
        // The order changes, so that no kind is always the one that follows a hot or a cold turn.
        let mut random = fastrand::Rng::with_seed(0);
        self.rest_until_ticked();
        for round in 1..=rounds {
            show(round, rounds);
            random.shuffle(&mut turns);
            for &kind in &turns {
                let length = each.scaled(1.0 / rounds as f64);
                match kind {
                    None => self.rest(length),
                    Some(kind) if KINDS[kind] == OpKind::Compute => self.compute(backend, compute, step, length)?,
                    Some(kind) => self.communicate(backend, schedule, kind, length)?,
                }
                self.write();
                if self.world.any(self.recorder.wants_stop()) {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    fn steps_of(&self, kind: usize) -> impl Iterator<Item = usize> {
        (0..self.steps.len()).filter(move |&step| kind_index(self.steps[step]) == Some(kind))
    }

    fn compute(&mut self, backend: &mut dyn Backend, compute: &mut Compute, step: Nanos, length: Nanos) -> Result<()> {
        let step = step.clamp(COMPUTE_STEP.0, COMPUTE_STEP.1);
        let (end, mut spans) = (now() + length, [Span::default()]);
        while now() < end {
            backend.begin()?;
            compute.issue(backend, InstructionId(0), step.min(end.since(now())))?;
            backend.finish(spans[..].as_mut())?;
            self.note(Some(OpKind::Compute), spans[0]);
        }
        Ok(())
    }

    /// Repeats an iteration's steps of one kind, in issue order. All ranks leave out the same other
    /// steps, so what remains finishes as a `Program` does.
    fn communicate(
        &mut self,
        backend: &mut dyn Backend,
        schedule: &CallSchedule,
        kind: usize,
        length: Nanos,
    ) -> Result<()> {
        let transfers: Vec<_> = self.steps_of(kind).filter_map(|step| schedule.transfers.raw[step].as_ref()).collect();
        let mut spans = [Span::default(); BATCH];
        let (began, mut done, mut passes) = (now(), 0, 1);
        loop {
            for _ in 0..passes {
                for batch in transfers.chunk_by(|a, b| a.stream == b.stream).flat_map(|run| run.chunks(BATCH)) {
                    let spans = &mut spans[..batch.len()];
                    backend.begin()?;
                    (0..)
                        .map(InstructionId)
                        .zip(batch)
                        .try_for_each(|(id, transfer)| backend.communicate(id, transfer))?;
                    backend.finish(spans.as_mut())?;
                    spans.iter().for_each(|&span| self.note(Some(KINDS[kind]), span));
                }
            }
            done += passes;
            let elapsed = self.world.longest(now() - began);
            // As many as fit into the time that is left, in steps that a wrong guess cannot blow up.
            let left = done as f64 * (length.as_f64() / elapsed.as_f64().max(1.0) - 1.0);
            passes = (left.round() as u64).min(4 * done);
            if passes == 0 {
                return Ok(());
            }
        }
    }
}
