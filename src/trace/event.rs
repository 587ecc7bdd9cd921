//! A rank's events, before and after matching, and the ops that many of them share.

use crate::ids::{CommunicatorId, NameId, OpId, QueueId, StreamId};
use crate::units::{Nanos, OpKind, Span};

/// An event of a `Recording`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct RecordedEvent {
    /// On the rank's own clock. `start <= end`.
    pub span: Span,
    pub op: OpId,
    /// The library's count of it in its communicator, if its op is `numbered`.
    pub number: u32,
}

/// An event of a `Timeline`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Event {
    /// On the rank's own clock. `start <= end`.
    pub span: Span,
    pub op: OpId,
    /// The position in the op's queue. Events that share both are one collective.
    pub sequence: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Op {
    pub name: NameId,
    pub kind: OpKind,
    pub stream: StreamId,
    /// `None` in a `Recording`. In a `Timeline`, communication without one is unmatched.
    pub queue: Option<QueueId>,
    pub bytes: Option<u64>,
    pub planned: Option<Nanos>,
    /// How much a compute kernel was given to do: the blocks of its grid, or the elements of an operator's inputs.
    pub work_size: Option<u64>,
    pub metadata: OpMetadata,
}

impl Op {
    /// One of which nothing else is known.
    pub fn plain(name: NameId, kind: OpKind, stream: StreamId) -> Self {
        Self {
            name,
            kind,
            stream,
            queue: None,
            bytes: None,
            planned: None,
            work_size: None,
            metadata: OpMetadata::default(),
        }
    }

    /// The same, where `name` is also that of its kernel or call.
    pub fn of_kernel(name: NameId, kind: OpKind, stream: StreamId) -> Self {
        Self { metadata: OpMetadata { kernel: name, ..OpMetadata::default() }, ..Self::plain(name, kind, stream) }
    }
}

/// What a profile records of an operation's place in the job.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct OpMetadata {
    /// The kernel or call, which is the same on all members.
    pub kernel: NameId,
    pub communicator: Option<CommunicatorId>,
    /// Tells a rank's peers within the communicator apart.
    pub peer: Option<u32>,
    /// Whether all members recorded `RecordedEvent::number` alike.
    pub numbered: bool,
    /// What its group is for, where no communicator says.
    pub label: Option<NameId>,
    /// Whether the library did an all-reduce of the whole array for it.
    pub runs_as_all_reduce: bool,
}
