//! Rules that give kernels a kind by their names: configs/kernels.toml, and a user's file for `--kernels`.
//! Algorithm and protocol are not read from a name, since NCCL's do not tell them truly.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Context, Result, anyhow, ensure};
use serde::Deserialize;

use super::name;
use crate::text::{decode, from_toml};
use crate::trace::{Op, OpMetadata, Recording};
use crate::units::{Bytes, OpKind};

/// Ten thousand rules fit. More is some other file, given by mistake.
const MAX_FILE_BYTES: u64 = 1 << 20;
const EXAMPLE: &str = r#"kernels = [{ name = "my_all_reduce*", kind = "all_reduce" }]"#;
const KINDS: [OpKind; 10] = [
    OpKind::AllReduce,
    OpKind::AllGather,
    OpKind::ReduceScatter,
    OpKind::AllToAll,
    OpKind::SendRecv,
    OpKind::Broadcast,
    OpKind::Reduce,
    OpKind::Unknown,
    OpKind::Wait,
    OpKind::Compute,
];

static BUILT_IN: LazyLock<KernelList> = LazyLock::new(|| {
    KernelList::parse(include_str!("../../../configs/kernels.toml")).expect("the files in configs/ are valid")
});

/// `None` for a kernel that configs/kernels.toml does not list.
pub fn built_in_kind(name: &str) -> Option<OpKind> {
    let (name, arguments) = name::split(name);
    BUILT_IN.kind(name, arguments)
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KernelList {
    kernels: Vec<KernelRule>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct KernelRule {
    name: NamePattern,
    /// For what follows the name.
    template: Option<NamePattern>,
    kind: RuleKind,
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
struct RuleKind(OpKind);

impl TryFrom<String> for RuleKind {
    type Error = String;

    fn try_from(word: String) -> Result<Self, String> {
        let kind = KINDS.into_iter().find(|kind| kind.name() == word).map(Self);
        kind.ok_or_else(|| format!("`{word}` is none of the kinds {}", KINDS.map(OpKind::name).join(", ")))
    }
}

/// The pieces of a text between its `*`s, each of which stands for anything. There is at least one.
#[derive(Deserialize)]
#[serde(from = "String")]
struct NamePattern(Vec<String>);

impl From<String> for NamePattern {
    fn from(text: String) -> Self {
        Self(text.trim().split('*').map(str::to_owned).collect())
    }
}

impl NamePattern {
    fn matches(&self, text: &str) -> bool {
        let [first, between @ .., last] = &self.0[..] else { return self.0[0] == text };
        let inner = text.strip_prefix(first.as_str()).and_then(|rest| rest.strip_suffix(last.as_str()));
        let skip = |inner| between.iter().try_fold(inner, |rest: &str, piece| Some(rest.split_once(piece.as_str())?.1));
        inner.and_then(skip).is_some()
    }

    /// Whether it matches all of `name`, or what follows one of its namespaces.
    fn matches_name(&self, name: &str) -> bool {
        let is_anchored = !self.0[0].is_empty();
        let mut inner_names = std::iter::successors(Some(name), |name| name.split_once(':')?.1.strip_prefix(':'));
        if is_anchored { inner_names.any(|name| self.matches(name)) } else { self.matches(name) }
    }
}

impl KernelList {
    pub fn read(path: &Path) -> Result<Self> {
        let list = read_text(path).and_then(|text| Self::parse(&text)).and_then(Self::without_arguments);
        list.with_context(|| format!("cannot use the kernel list {}", path.display()))
    }

    fn parse(text: &str) -> Result<Self> {
        from_toml(text).map_err(|why| anyhow!("{why}; write it as {EXAMPLE}"))
    }

    /// A user's rules meet short names, so one that speaks of arguments would never match.
    fn without_arguments(self) -> Result<Self> {
        for rule in &self.kernels {
            let name = rule.name.0.join("*");
            let short = name::short(&name);
            ensure!(!name.is_empty(), "a rule's name is empty; write it as {EXAMPLE}");
            ensure!(
                short == name && rule.template.is_none(),
                "kernels are told by name alone, without return type, template or arguments; write just `{short}`"
            );
        }
        Ok(self)
    }

    /// By the first rule that matches. `name` is a short one.
    pub fn kind(&self, name: &str, arguments: &str) -> Option<OpKind> {
        let fits_arguments =
            |rule: &&KernelRule| rule.template.as_ref().is_none_or(|template| template.matches(arguments));
        self.kernels.iter().filter(fits_arguments).find(|rule| rule.name.matches_name(name)).map(|rule| rule.kind.0)
    }

    /// Gives a profile's operations the kinds of these rules.
    pub fn apply(&self, recording: &mut Recording) {
        for op in recording.tracks.iter_mut().flat_map(|track| &mut track.ops) {
            if let Some(kind) = self.kind(recording.names.get(op.metadata.kernel), "") {
                overrule(op, kind);
            }
        }
    }
}

fn overrule(op: &mut Op, kind: OpKind) {
    let kernel = op.metadata.kernel;
    if !kind.is_communication() {
        *op = Op { name: kernel, kind, bytes: None, metadata: OpMetadata { kernel, ..OpMetadata::default() }, ..*op };
    } else if op.metadata.communicator.is_none() {
        // One kernel may serve several operations, so where its call was recorded that says which.
        *op = Op { name: kernel, kind, ..*op };
    }
}

fn read_text(path: &Path) -> Result<String> {
    let mut text = String::new();
    let decoded = decode(File::open(path)?);
    let length = decoded.take(MAX_FILE_BYTES).read_to_string(&mut text).context("cannot read it as UTF-8 text")?;
    ensure!((length as u64) < MAX_FILE_BYTES, "it is over {}; write it as {EXAMPLE}", Bytes(MAX_FILE_BYTES));
    Ok(text)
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
            assert_eq!(built_in_kind(name).unwrap_or(OpKind::Compute), expected, "{name}");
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
            assert_eq!(built_in_kind(name).unwrap_or(OpKind::Compute), expected, "{name}");
        }
    }

    #[test]
    fn a_pattern_covers_the_whole_name_but_for_its_namespaces() {
        let matches = |pattern: &str, name| NamePattern::from(pattern.to_owned()).matches_name(name);
        assert!(matches("sync", "a::b::sync") && matches("b::s*c", "a::b::sync") && matches("*y*", "a::sync"));
        assert!(!matches("sync", "async") && !matches("sync", "sync_all") && !matches("ab*ba", "aba"));
    }
}
