//! How an export names processes, threads and launches.

use crate::ids::StreamId;

/// Of a `globalTid`, for the thread and then for the process. The rest names the machine.
const ID_BITS: u32 = 24;
const ID_MASK: i64 = (1 << ID_BITS) - 1;

/// A `globalTid`, or a `globalPid`, which is that of thread 0.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
pub struct GlobalTid(pub i64);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
pub struct ProcessKey(i64);

/// A process, and the correlation id that ties one of its calls to the kernel that it launched.
pub type Correlation = (ProcessKey, u32);

impl GlobalTid {
    pub fn process(self) -> ProcessKey {
        ProcessKey(self.0 >> ID_BITS)
    }

    pub fn as_stream(self) -> StreamId {
        StreamId((self.0 & ID_MASK) as u32)
    }
}

impl ProcessKey {
    pub fn of(global_id: i64) -> Self {
        GlobalTid(global_id).process()
    }

    pub fn pid(self) -> u32 {
        (self.0 & ID_MASK) as u32
    }
}
