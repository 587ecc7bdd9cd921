//! What each rank does in one iteration, whoever wrote it and whatever runs it.
//!
//! A `Program` must finish even when every rank runs it serially and blocking, in issue order,
//! with unbuffered sends. That one rule makes it safe on every backend.
//!
//! Each stream has its own communicator for a group. So ranks that meet in an operation issue it on
//! the same stream, and a stream that one member uses with a group is used with it by all.

mod comm;
#[cfg(test)]
pub mod examples;
mod group;
mod inject;
mod instructions;
mod products;
mod source;

pub use comm::{Comm, Splits, Traffic};
pub use group::{GroupLabel, RankGroup, RankGroupId};
pub use inject::{Injection, Injections};
pub use instructions::{
    Action, COMPUTE_STREAM, Instruction, InstructionId, InstructionSpans, IssuePoint, Program, ProgramStreamId,
};
pub use products::{LayerProducts, Product};
pub use source::ProgramSource;
