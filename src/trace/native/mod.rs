//! The native trace format, which docs/trace-format.md specifies.

mod block;
mod calls;
mod energy;
mod last_state;
mod reader;
mod records;
mod structure;
pub mod tail;
mod times;
mod writer;

pub use block::{MAGIC, put as put_varint};
pub use calls::{BegunOperation, CallValues, CallsEncoder, Completion, Ending};
pub use energy::{EnergyRecord, MeterRecord, Part, Tick, UnmeasuredInterval};
pub use last_state::{Activity, LastState, Progress, RankHangState, Series};
pub use reader::{TimesBlock, TraceFile};
pub use records::{GpuRecord, GroupRecord, Header, OpRecord, RECORDED, Sequence};
pub use structure::{Begins, CallRecord, MAX_BLOCK_CALLS, Repeat, StructureRecord, Symbol, SymbolId, ThreadStructure};
pub use times::{Layout, Repetitions};
pub use writer::Writer;

#[cfg(test)]
mod tests;
