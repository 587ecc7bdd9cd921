//! PyTorch's names for operations and types, in its traces and its dumps alike.

use crate::units::OpKind;

#[derive(Clone, Copy)]
pub struct TorchOperation {
    /// One for all its spellings, and for both sides of a message.
    pub name: &'static str,
    /// Gathers and scatters count as reductions and broadcasts: some members only send.
    pub kind: OpKind,
    /// Whether all members must give the same size.
    pub has_one_size: bool,
}

/// How names begin in lower case and without underscores. Longer words come before those that they begin with.
const OPERATIONS: [(&str, &str, OpKind, bool); 14] = [
    ("allreducebarrier", "all_reduce", OpKind::AllReduce, false),
    ("allreduce", "all_reduce", OpKind::AllReduce, true),
    ("sparseallreduce", "all_reduce", OpKind::AllReduce, false),
    ("allgather", "all_gather", OpKind::AllGather, true),
    ("reducescatter", "reduce_scatter", OpKind::ReduceScatter, true),
    ("alltoall", "all_to_all", OpKind::AllToAll, false),
    ("broadcast", "broadcast", OpKind::Broadcast, true),
    ("scatter", "scatter", OpKind::Broadcast, false),
    ("reduce", "reduce", OpKind::Reduce, true),
    ("gather", "gather", OpKind::Reduce, false),
    ("barrier", "barrier", OpKind::Unknown, false),
    ("sendrecv", "send_recv", OpKind::SendRecv, false),
    ("send", "send_recv", OpKind::Send, false),
    ("recv", "send_recv", OpKind::Recv, false),
];

impl TorchOperation {
    /// `recorded` is without its prefix, such as `_allgather_base`.
    pub fn of(recorded: &[u8]) -> Self {
        let word = str::from_utf8(recorded).unwrap_or_default().replace('_', "").to_lowercase();
        let known = OPERATIONS.into_iter().find(|(start, ..)| word.starts_with(start));
        let (_, name, kind, has_one_size) = known.unwrap_or(("", "unknown", OpKind::Unknown, false));
        Self { name, kind, has_one_size }
    }
}

/// By the names of `c10::ScalarType`.
pub fn element_bytes(dtype: &[u8]) -> Option<u64> {
    Some(match dtype {
        b"Byte" | b"Char" | b"Bool" | b"QInt8" | b"QUInt8" | b"Bits8" | b"Float4_e2m1fn_x2" => 1,
        b"Half" | b"BFloat16" | b"Short" | b"UInt16" | b"Bits16" => 2,
        b"Float" | b"Int" | b"UInt32" | b"QInt32" | b"ComplexHalf" => 4,
        b"Double" | b"Long" | b"UInt64" | b"ComplexFloat" => 8,
        b"ComplexDouble" => 16,
        _ if dtype.starts_with(b"Float8_") => 1,
        _ => return None,
    })
}
