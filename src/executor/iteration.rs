//! One iteration.

use anyhow::Result;

use super::gemm::ProductCycle;
use crate::backend::{Backend, CallSchedule};
use crate::program::{Action, InstructionId, InstructionSpans};
use crate::units::{Nanos, Span};

/// What a backend does for a length of compute.
pub enum Compute {
    Delay,
    Gemm(ProductCycle),
}

impl Compute {
    pub fn issue(&mut self, backend: &mut dyn Backend, id: InstructionId, length: Nanos) -> Result<()> {
        match self {
            Self::Delay => backend.delay(id, length),
            Self::Gemm(cycle) => backend.multiply(id, cycle.take(length)),
        }
    }
}

/// Runs one iteration, fills in each instruction's span, and returns the iteration's own. `length` is given
/// each compute instruction's planned time and whether it is the first, and says how long it really takes.
pub fn run_iteration(
    backend: &mut dyn Backend,
    schedule: &CallSchedule,
    compute: &mut Compute,
    length: impl Fn(Nanos, bool) -> Nanos,
    spans: &mut InstructionSpans,
) -> Result<Span> {
    if let Compute::Gemm(cycle) = compute {
        cycle.restart();
    }
    let start = backend.begin()?;
    let mut is_first = true;
    for &id in &schedule.dispatch_order {
        let (instruction, transfer) = (&schedule.program.instructions[id], &schedule.transfers[id]);
        for &earlier in &instruction.after {
            backend.wait(instruction.stream, earlier)?;
        }
        if let Action::Compute(planned) = instruction.action {
            compute.issue(backend, id, length(planned, std::mem::take(&mut is_first)))?;
        } else if let Some(transfer) = transfer {
            backend.communicate(id, transfer)?;
        }
    }
    backend.finish(spans)?;
    Ok(spans.iter().copied().fold(Span { start, end: start }, Span::union))
}
