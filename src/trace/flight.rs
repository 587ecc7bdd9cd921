//! What PyTorch's flight recorder kept of each rank's last calls. They have numbers and states, and often no times.

use crate::ids::{TiVec, ids};
use crate::units::{Nanos, OpKind, Rank};

ids! {
    /// In `FlightDumps::groups`.
    pub struct FlightGroupId;
    /// In `FlightDumps::calls`.
    pub struct FlightCallId;
}

#[derive(Default)]
pub struct FlightDumps {
    /// The fewest ranks that would explain the dumps.
    pub world_size: u32,
    pub groups: TiVec<FlightGroupId, FlightGroup>,
    pub calls: TiVec<FlightCallId, FlightCall>,
    /// In order of rank.
    pub dumps: Vec<RankDump>,
}

pub struct FlightGroup {
    /// Its description, or else its name.
    pub label: String,
    /// Ascending. Where they are not recorded, those who used it.
    pub ranks: Vec<Rank>,
    pub is_default: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct FlightCall {
    /// As recorded, such as `nccl:_all_gather_base`.
    pub name: String,
    pub kind: OpKind,
    /// Of the whole array, where all members must give the same.
    pub elements: Option<u64>,
    pub dtype: Option<String>,
    /// Of a send or a receive: the other's place in the group.
    pub peer: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum EntryState {
    Completed,
    Unfinished,
    TimedOut,
    /// Gloo's word for one that is over, whether it completed or timed out.
    Retired,
}

#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub struct FlightEntry {
    pub group: FlightGroupId,
    pub call: FlightCallId,
    /// The count of the group's collectives, which is the same on all members; or that of the rank's own messages.
    pub number: u64,
    pub state: EntryState,
}

/// The counts of a group's collectives on one rank.
#[derive(Clone, Copy, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct GroupCounts {
    pub issued: u64,
    pub completed: u64,
}

#[derive(serde::Serialize, serde::Deserialize)]
pub struct RankDump {
    pub rank: Rank,
    /// The oldest first. Earlier ones may have been overwritten, and finished ones left out.
    pub entries: Vec<FlightEntry>,
    pub counts: Vec<(FlightGroupId, GroupCounts)>,
    /// Whether its library records sends and receives.
    pub records_messages: bool,
    /// The shortest of its entries' timeouts.
    pub timeout: Option<Nanos>,
    /// Those of a few entries, by their places: the last, and each group's first that did not complete. The innermost
    /// frame comes first.
    pub stacks: Vec<(usize, Vec<String>)>,
}
