//! What a `torch.distributed` call says of the kernel that it launched.

use super::event::RawCall;
use super::number::integer;
use crate::import::profile::Kernel;
use crate::import::profile::torch::{TorchOperation, element_bytes};
use crate::units::OpKind;

/// Gives `kernel` the kind and size that were recorded.
pub fn apply(call: &RawCall, kernel: &mut Kernel) {
    // Kineto marks every kernel of the call, PyTorch's own helpers too. A group of one only copies.
    let is_helper = kernel.name.starts_with("at::") || kernel.name.contains("checkForNaN");
    if kernel.kind == OpKind::Compute && (is_helper || call.group_size == b"1") {
        return;
    }
    let operation = TorchOperation::of(call.collective);
    let (kind, elements) = match (operation.name, operation.kind) {
        // NCCL runs these as others.
        ("barrier", _) => (OpKind::AllReduce, None),
        ("gather" | "scatter", _) | (_, OpKind::SendRecv) => (OpKind::SendRecv, None),
        (_, OpKind::Unknown) => return,
        (_, kind @ (OpKind::AllGather | OpKind::Recv)) => (kind, integer::<u64>(call.elements_out)),
        (_, kind) => (kind, integer(call.elements_in)),
    };
    kernel.kind = kind;
    kernel.bytes = elements.zip(element_bytes(call.dtype)).and_then(|(count, each)| count.checked_mul(each));
}

#[cfg(test)]
mod tests {
    use super::*;

    fn applied(name: &str, collective: &str, elements: [&str; 2], dtype: &str) -> (OpKind, Option<u64>) {
        let [elements_in, elements_out] = elements.map(str::as_bytes);
        let (collective, dtype) = (collective.as_bytes(), dtype.as_bytes());
        let mut kernel = Kernel::named(name, Default::default());
        apply(&RawCall { collective, elements_in, elements_out, dtype, ..RawCall::default() }, &mut kernel);
        (kernel.kind, kernel.bytes)
    }

    #[test]
    fn sizes_are_the_whole_array_on_one_rank() {
        for (collective, elements, dtype, expected) in [
            ("allreduce", ["10", "10"], "Float", (OpKind::AllReduce, Some(40))),
            ("_allgather_base", ["10", "80"], "BFloat16", (OpKind::AllGather, Some(160))),
            ("all_gather", ["10", "80"], "Float8_e4m3fn", (OpKind::AllGather, Some(80))),
            ("reduce_scatter_tensor_coalesced", ["80", "10"], "Half", (OpKind::ReduceScatter, Some(160))),
            ("all_to_allv", ["30", "50"], "Long", (OpKind::AllToAll, Some(240))),
            ("reduce", ["3000000000", "3000000000"], "Int", (OpKind::Reduce, Some(12_000_000_000))),
            ("recv", ["7", "7"], "Double", (OpKind::Recv, Some(56))),
            ("barrier", ["0", "0"], "Byte", (OpKind::AllReduce, None)),
            ("gather", ["5", "20"], "Float", (OpKind::SendRecv, None)),
            ("broadcast", ["-5", "-5"], "Float", (OpKind::Broadcast, None)),
            ("send", ["5", "5"], "Float5", (OpKind::Send, None)),
            ("novel", ["5", "5"], "Float", (OpKind::Unknown, None)),
        ] {
            assert_eq!(applied("ncclDevKernel_Generic", collective, elements, dtype), expected, "{collective}");
        }
    }

    #[test]
    fn a_call_makes_any_kernel_communication_but_pytorchs_own() {
        let kind = |name| applied(name, "allreduce", ["1", "1"], "Float").0;
        assert_eq!(kind("mscclKernel_Sum_half_LL(ncclDevComm*)"), OpKind::AllReduce);
        assert_eq!(kind("void c10d::checkForNaN<float>(float*, unsigned long)"), OpKind::Compute);
        assert_eq!(kind("void at::native::vectorized_elementwise_kernel<4>(int)"), OpKind::Compute);
    }
}
