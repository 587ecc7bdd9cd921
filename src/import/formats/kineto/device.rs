//! What one file records of one GPU, or of the CPU of a process that uses none.

use super::process_group::ProcessGroup;
use crate::ids::{OpId, StreamId};
use crate::import::profile::DeviceRecord;
use crate::units::{OpKind, Rank};

#[derive(Default, serde::Serialize, serde::Deserialize)]
pub struct TraceDevice {
    pub record: DeviceRecord,
    /// The `pid` of its events.
    pub row: Vec<u8>,
    /// For each kernel that ran, the id of its launch, or 0.
    pub correlations: Vec<u32>,
    pub calls: Vec<GroupCall>,
    pub gloo: Vec<GlooOperation>,
}

/// A kernel's place in the job, which takes all files to make a communicator of.
#[derive(serde::Serialize, serde::Deserialize)]
pub struct GroupCall {
    pub kernel: OpId,
    pub group: ProcessGroup,
    pub peer: Option<Rank>,
    /// The caller's position in the group.
    pub group_rank: Option<usize>,
}

/// What its event does not hold of a Gloo operation.
#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
pub struct GlooOperation {
    /// In its record's events.
    pub event: usize,
    pub kind: OpKind,
    pub thread: StreamId,
    /// The other side's position in the group, whichever that is.
    pub peer: Option<u32>,
    pub group_size: Option<usize>,
}

impl GlooOperation {
    pub fn is_message(&self) -> bool {
        self.kind.is_point_to_point()
    }
}
