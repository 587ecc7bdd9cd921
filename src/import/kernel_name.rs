//! What a GPU kernel's name says: whether it communicates, and perhaps how. Algorithm and protocol
//! are not read from it, since NCCL's names do not tell them truly.

use std::sync::LazyLock;

use super::kernel_list::KernelList;
use crate::units::OpKind;

static BUILT_IN: LazyLock<KernelList> = LazyLock::new(|| {
    KernelList::parse(include_str!("../../configs/kernels.toml")).expect("the files in configs/ are valid")
});

/// As the GNU demangler and NVIDIA's spell it.
const ANONYMOUS_NAMESPACES: [&str; 2] = ["(anonymous namespace)::", "<unnamed>::"];

/// The name without its return type and arguments, which vary between tools.
pub fn short(name: &str) -> &str {
    split(name).0
}

/// The short name, and the arguments that follow it.
pub fn split(name: &str) -> (&str, &str) {
    let name = without_return_type(name.trim());
    let name = after_anonymous_namespace(name).unwrap_or(name);
    let mut rest = name;
    while let Some(bracket) = rest.find(['(', '<']) {
        let end = name.len() - rest.len() + bracket;
        match after_anonymous_namespace(&name[end..]) {
            Some(after) => rest = after,
            None if end > 0 => return name.split_at(end),
            None => break,
        }
    }
    (name, "")
}

fn without_return_type(name: &str) -> &str {
    let after_condition = || Some(name.strip_prefix("std::enable_if<")?.split_once(">::type ")?.1);
    name.strip_prefix("void ").or_else(after_condition).unwrap_or(name)
}

fn after_anonymous_namespace(name: &str) -> Option<&str> {
    ANONYMOUS_NAMESPACES.iter().find_map(|namespace| name.strip_prefix(namespace))
}

/// `None` for a kernel that configs/kernels.toml does not list.
pub fn listed_kind(name: &str) -> Option<OpKind> {
    let (name, arguments) = split(name);
    BUILT_IN.kind(name, arguments)
}

pub fn kind(name: &str) -> OpKind {
    listed_kind(name).unwrap_or(OpKind::Compute)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_generation_of_names_is_recognised() {
        for (name, expected) in [
            ("ncclAllReduceRingLLKernel_sum_f32(ncclColl)", OpKind::AllReduce),
            ("ncclKernel_Broadcast_RING_LL_Sum_int8_t(ncclDevComm*, unsigned long, ncclWork*)", OpKind::Broadcast),
            ("ncclKernel_Reduce_RING_LL_Sum___nv_bfloat16", OpKind::Reduce),
            ("ncclDevKernel_ReduceScatter_Sum_f32_RING_LL(ncclDevKernelArgsStorage<4096ul>)", OpKind::ReduceScatter),
            ("ncclDevKernel_SendRecv(ncclDevKernelArgsStorage<(unsigned long)4096>)", OpKind::SendRecv),
            ("ncclSymDevKernel_AllGather_STMC", OpKind::AllGather),
            ("ncclSymkDevKernel_AllReduce_AGxLL_R_sum_bf16", OpKind::AllReduce),
            ("ncclDevKernel_Generic(ncclDevComm*, channelMasks, ncclWork*)", OpKind::Unknown),
            ("void rcclGenericKernel<1, false>(ncclDevKernelArgsStorage<4096ul>)", OpKind::Unknown),
            ("void at::native::reduce_kernel<512, 1>(ncclKernel)", OpKind::Compute),
            ("(anonymous namespace)::AllReduceKernel()", OpKind::Compute),
        ] {
            assert_eq!(kind(name), expected, "{name}");
        }
    }

    #[test]
    fn other_libraries_are_recognised_and_their_local_kernels_are_not() {
        for (name, expected) in [
            ("void vllm::cross_device_reduce_2stage<half, 8>(vllm::RankData*)", OpKind::AllReduce),
            ("void flashinfer::trtllm::allreduce_fusion_kernel_oneshot_lamport<1>(P)", OpKind::AllReduce),
            ("void flashinfer::trtllm::lamport_initialize_kernel<half>(half*)", OpKind::Compute),
            ("tensorrt_llm::kernels::moeA2ADispatchKernel<4>(P)", OpKind::AllToAll),
            ("tensorrt_llm::kernels::moeA2APrepareDispatchKernel(int*)", OpKind::Compute),
            ("void deep_ep::internode_ll::dispatch<true, 7168>(void*)", OpKind::AllToAll),
            ("void deep_ep::legacy::intranode::combine<half, 8>(half*)", OpKind::AllToAll),
            ("void deep_ep::elastic::hybrid_combine_impl<8>(void*)", OpKind::AllToAll),
            ("void deep_ep::intranode::cached_notify_combine<8>(void**)", OpKind::Unknown),
            ("void deep_ep::layout::get_dispatch_layout<256, 4, 8>(long const*)", OpKind::Compute),
            ("void deep_ep::elastic::dispatch_copy_epilogue_impl<8>(void*)", OpKind::Compute),
            ("void moe::dispatch<8>(int*)", OpKind::Compute),
            ("void rdxn_on_stream_kernel<float, (rdxn_ops_t)5>(int)", OpKind::AllReduce),
            ("void barrier_on_stream_kernel_threadgroup<(threadgroup_t)1>(int)", OpKind::Unknown),
            ("nvshmemi_signal_wait_until_on_stream_kernel(unsigned long*)", OpKind::Wait),
            ("void (anonymous namespace)::two_shot_all_reduce_kernel<float, 16, 8, false, false>()", OpKind::AllReduce),
            ("void <unnamed>::two_shot_all_reduce_kernel<float, 16, 8, (bool)1, (bool)0>()", OpKind::ReduceScatter),
            ("void userbuffers_fp16_sum_inplace_gpu_rr_rs_oop<8>(int)", OpKind::ReduceScatter),
            ("void userbuffers_fp16_sum_inplace_gpu_mc<8>(int)", OpKind::AllReduce),
            ("kuserbuffers_pushrecv(int, int)", OpKind::Wait),
            ("void mscclpp::collective::allreducePacket<half>(half*)", OpKind::AllReduce),
            ("void rccl_main_kernel<2>(ncclDevComm*)", OpKind::Unknown),
        ] {
            assert_eq!(kind(name), expected, "{name}");
        }
    }

    #[test]
    fn a_short_name_still_tells_kernels_apart() {
        for (name, expected) in [
            ("void (anonymous namespace)::x_kernel<float, 2>(float*)", "x_kernel"),
            ("void at::(anonymous namespace)::y_kernel(int)", "at::(anonymous namespace)::y_kernel"),
            ("void at::<unnamed>::y_kernel<(int)4>(int)", "at::<unnamed>::y_kernel"),
            ("std::enable_if<!(false), void>::type internal::gemvx::kernel<int>(P)", "internal::gemvx::kernel"),
            ("<lambda>", "<lambda>"),
        ] {
            assert_eq!((short(name), short(expected)), (expected, expected));
        }
    }
}
