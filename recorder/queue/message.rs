//! What the library tells the writer. Handles are the program's own, and ranks are those within a communicator.

/// An MPI function's name without `MPI_`, padded with zeros.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C, align(8))]
pub struct FunctionName([u8; 32]);

impl FunctionName {
    pub const fn new(name: &str) -> Self {
        let mut bytes = [0; 32];
        bytes.split_at_mut(name.len()).0.copy_from_slice(name.as_bytes());
        Self(bytes)
    }
}

impl std::fmt::Display for FunctionName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "MPI_{}", String::from_utf8_lossy(&self.0).trim_end_matches('\0'))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Traffic {
    Send,
    Receive,
    AllReduce,
    AllGather,
    ReduceScatter,
    AllToAll,
    /// From one member to all.
    Broadcast,
    /// From all members to one, or along them.
    Reduce,
    OtherCollective,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Peer {
    Member(u32),
    /// Of a collective, or `MPI_ANY_SOURCE`.
    Any,
    /// `MPI_PROC_NULL`.
    Nobody,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Operation {
    pub communicator: u64,
    /// Negative where the call does not tell.
    pub bytes: i64,
    pub peer: Peer,
    pub tag: i32,
    pub traffic: Traffic,
}

/// Only that of a receive has a source, a tag and a size.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Status {
    pub bytes: i64,
    pub source: i32,
    pub tag: i32,
    pub cancelled: bool,
}

/// A call is `Enter`, what is known before it, what is known after it, and `Leave`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Message {
    /// One more rank of the job, for the `Started` or `Created` that follows.
    Member(u32),
    /// The members are the ranks of this host. `origin` is on rank 0's clock, and `world` a handle.
    Started {
        rank: u32,
        size: u32,
        local_cores: u32,
        world: u64,
        origin: i64,
    },
    /// It precedes `Started`, and is the same on all ranks: when rank 0 began, and its process id.
    Run {
        unix_seconds: i64,
        pid: u32,
    },
    Clock {
        at: i64,
        ahead: i64,
        error: i64,
    },
    /// `site` tells apart the places in the program from which a function is called.
    Enter {
        site: u32,
        function: FunctionName,
    },
    /// The call begins this. It also completes it, unless a `Request` follows.
    Begins(Operation),
    /// The call begins what a persistent request stands for.
    Starts(u64),
    Awaits(u64),
    /// The call is `MPI_Finalize`.
    Finalizes,
    /// Of the receive that the call began.
    Received(Status),
    /// What the call began goes on under this handle.
    Request(u64),
    /// This handle can begin the operation, any number of times.
    Persistent(u64),
    /// Names the operation of the `Persistent` that follows.
    Defines(Operation),
    /// A probe found a message.
    Probed,
    Renamed {
        message: u64,
        request: u64,
    },
    Completed {
        request: u64,
        status: Status,
    },
    RequestFreed(u64),
    /// With no members where this rank is in none. `tag` counts if only the members made the call.
    Created {
        parent: u64,
        communicator: u64,
        only_members: bool,
        tag: i32,
    },
    CommunicatorFreed(u64),
    /// The call returned an error, so what it began did not take place.
    Failed,
    Leave {
        start: i64,
        end: i64,
    },
    Finished,
}
