//! What the executor asks of a backend, and what the proxy asks of its library.

use std::sync::Arc;

use anyhow::Result;

use super::matrices::{CPU_LIBRARY, Matrix};
use super::mpi::World;
use super::schedule::{CallSchedule, Transfer};
use crate::program::{InstructionId, InstructionSpans, Product, ProgramStreamId};
use crate::trace::Warning;
use crate::trace::native::GpuRecord;
use crate::units::Nanos;

/// One of the arenas that a `CallSchedule` sizes.
#[derive(Clone, Copy, Debug)]
pub enum Arena {
    Send,
    Receive(ProgramStreamId),
    Matrix(Matrix),
}

/// Says from any thread whether an instruction has ended, given whether it is compute. It may be asked only
/// of this iteration's instructions whose calls have returned. It calls no MPI, but a GPU's driver may block it.
pub type Probe = Box<dyn Fn(InstructionId, bool) -> bool + Send>;

/// Instructions are enqueued in dispatch order between `begin` and `finish`. Any call may return at once or
/// block until its instruction has ended, and none allocates. All times are on `process::now`'s clock.
pub trait Backend {
    /// All ranks call this together, once, when all have opened. A failure may leave others waiting.
    fn connect(&mut self, _world: &World) -> Result<()> {
        Ok(())
    }

    /// What was found amiss on opening it, on this rank of `host`.
    fn warning(&self, _host: &str) -> Option<Warning> {
        None
    }

    /// It must be dropped before the backend.
    fn probe(&self) -> Probe;

    /// Starts an iteration, and says when.
    fn begin(&mut self) -> Result<Nanos>;

    /// Holds back what `stream` is given next until `earlier` has ended.
    fn wait(&mut self, stream: ProgramStreamId, earlier: InstructionId) -> Result<()>;

    /// Occupies the compute stream.
    fn delay(&mut self, id: InstructionId, length: Nanos) -> Result<()>;

    /// Likewise, where the schedule has matrices.
    fn multiply(&mut self, id: InstructionId, products: &[Product]) -> Result<()>;

    fn communicate(&mut self, id: InstructionId, transfer: &Arc<Transfer>) -> Result<()>;

    /// Waits for the first `spans.len()` instructions, and says when each ran.
    fn finish(&mut self, spans: &mut InstructionSpans) -> Result<()>;

    /// How far the times since the last call can be off, where they were read from another clock.
    fn clock_error(&mut self) -> Nanos {
        Nanos::ZERO
    }

    /// Only between iterations, like `read`.
    fn write(&mut self, arena: Arena, at: usize, bytes: &[u8]) -> Result<()>;

    fn read(&mut self, arena: Arena, at: usize, bytes: &mut [u8]) -> Result<()>;
}

/// A backend's libraries, found and loaded, before anything is allocated or connected.
pub trait Library {
    /// Its name and version.
    fn version(&self) -> String;

    /// This rank's GPU, as it is now.
    fn gpu(&self) -> Option<GpuRecord> {
        None
    }

    /// What is amiss on this rank, which runs on `host`. Each thing that can be has the same place on all ranks.
    fn warnings(&self, _host: &str, _schedule: &CallSchedule) -> Vec<Option<Warning>> {
        Vec::new()
    }

    /// Loads what multiplies matrices, and gives its name and version.
    fn load_blas(&mut self) -> Result<String> {
        Ok(CPU_LIBRARY.to_owned())
    }

    /// Refuses a schedule that it cannot carry out.
    fn check(&self, _schedule: &CallSchedule) -> Result<()> {
        Ok(())
    }

    /// All ranks call this together. `spin` says whether a rank has a core to spin on.
    fn open(&self, world: &World, schedule: &CallSchedule, spin: bool) -> Result<Box<dyn Backend>>;
}
