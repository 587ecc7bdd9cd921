//! Megatron-LM's buckets, with and without its distributed optimizer, and with both its overlaps.

use super::hooks::GradientSync;
use crate::program::{Comm, RankGroup, Traffic};
use crate::units::Rank;
use crate::workload::cost::Pass;
use crate::workload::partition::Partition;
use crate::workload::schedule::Task;
use crate::workload::spec::Workload;
use crate::workload::tensors::{Block, ModelUnit, Tensor};
use crate::workload::writer::{BucketEvent, BucketEvents, PassWriter};

/// A bucket closes at so many elements, or so many for each rank of the gradients' group if that is more.
const BUCKET_ELEMENTS: u64 = 40_000_000;
const BUCKET_ELEMENTS_PER_RANK: u64 = 1_000_000;
/// With the distributed optimizer, a tensor starts and a bucket ends on a multiple of so many elements.
const TENSOR_ALIGNMENT: u64 = 64;
const BUCKET_ALIGNMENT: u64 = 128;

/// One of Megatron-LM's tensors on this rank.
#[derive(Clone, Copy)]
struct BufferedTensor {
    elements: u64,
    is_apart: bool,
    /// The FLOPs of the chunk's forward pass before its first use.
    start: f64,
    is_own_bucket: bool,
}

struct MegatronBucket {
    group: RankGroup,
    elements: u64,
    start: f64,
}

pub struct MegatronBuckets {
    /// For each chunk: the gathers that have yet to start, each with where it is needed; the events of its first forward
    /// pass; and those of a backward pass that reduces.
    gathers: Vec<Vec<(f64, Comm)>>,
    needs: Vec<BucketEvents>,
    reductions: Vec<BucketEvents>,
    passes_left: Vec<u64>,
    reduces_every_pass: bool,
}

/// In the order of its parameters, which has attention's output first, fused projections, and each expert's own.
fn tensors_of_block(job: &Workload, block: &Block, start: &mut f64) -> Vec<BufferedTensor> {
    let mut fused: Vec<(&Tensor, u64, f64)> = Vec::new();
    for tensor in &block.tensors {
        match fused.iter_mut().rfind(|(earlier, ..)| tensor.is_fused && earlier.split == tensor.split) {
            Some((_, elements, _)) => *elements += tensor.held(&job.mesh),
            None => fused.push((tensor, tensor.held(&job.mesh), *start)),
        }
        *start += tensor.flops;
    }
    let output = fused.iter().position(|(tensor, ..)| tensor.is_scores);
    fused.rotate_left(output.unwrap_or(0));
    let each = fused.into_iter().filter(|&(_, elements, _)| elements > 0).flat_map(|(tensor, elements, start)| {
        let (count, is_apart) = ((tensor.experts / u64::from(job.mesh.ep)).max(1), tensor.is_apart(&job.mesh));
        let one = BufferedTensor { elements: elements / count, is_apart, start, is_own_bucket: false };
        std::iter::repeat_n(one, count as usize)
    });
    each.collect()
}

/// In the order in which they fill, and the chunk's FLOPs. Only the chunk with the embedding is cut by size.
fn buckets(job: &Workload, partition: &Partition, rank: Rank, units: &[ModelUnit]) -> (Vec<MegatronBucket>, f64) {
    let (mut tensors, mut flops) = (Vec::new(), 0.0);
    for block in units.iter().flat_map(|&unit| partition.blocks.of(unit)) {
        tensors.extend(tensors_of_block(job, block, &mut flops));
    }
    let (is_first, is_padded) = (units.first() == Some(&ModelUnit::Embedding), job.step.zero > 0);
    // Both ends must divide a tied embedding's state among their replicas alike.
    if is_padded && partition.tied_copy.is_some() {
        tensors.first_mut().filter(|_| is_first).into_iter().for_each(|words| words.is_own_bucket = true);
        let copy = tensors.last_mut().filter(|_| units.last() == Some(&ModelUnit::Head));
        copy.into_iter().for_each(|copy| copy.is_own_bucket = true);
    }
    let full = BUCKET_ELEMENTS.max(BUCKET_ELEMENTS_PER_RANK * u64::from(job.mesh.dp_group(rank).size));
    let mut all = Vec::new();
    for is_apart in [false, true] {
        let group = job.mesh.copies(rank, is_apart).replicas;
        let own = Vec::from_iter(tensors.iter().rev().filter(|tensor| tensor.is_apart == is_apart));
        let (mut elements, mut start) = (0u64, flops);
        for (place, tensor) in own.iter().enumerate() {
            elements = elements.next_multiple_of(if is_padded { TENSOR_ALIGNMENT } else { 1 }) + tensor.elements;
            start = start.min(tensor.start);
            if (is_first && elements >= full)
                || tensor.is_own_bucket
                || own.get(place + 1).is_none_or(|next| next.is_own_bucket)
            {
                let size = u64::from(group.size);
                let multiple = size * (BUCKET_ALIGNMENT >> size.trailing_zeros()).max(1);
                let elements = std::mem::take(&mut elements).next_multiple_of(if is_padded { multiple } else { 1 });
                all.extend((group.size > 1).then_some(MegatronBucket { group, elements, start }));
            }
        }
    }
    all.sort_by(|a, b| b.start.total_cmp(&a.start));
    (all, flops)
}

impl MegatronBuckets {
    pub fn new(job: &Workload, partition: &Partition, rank: Rank) -> Self {
        let chunks =
            Vec::from_iter(partition.of_rank(job, rank).iter().map(|units| buckets(job, partition, rank, units)));
        let comm = |bucket: &MegatronBucket, dtype, traffic: fn(u64) -> Traffic| Comm {
            group: bucket.group,
            dtype,
            traffic: traffic(bucket.elements),
        };
        let sum = if job.step.zero > 0 { Traffic::ReduceScatter } else { Traffic::AllReduce };
        let reductions = Vec::from_iter(chunks.iter().map(|(buckets, flops)| {
            buckets
                .iter()
                .map(|one| (flops - one.start, BucketEvent::Reduce(comm(one, job.reduce_dtype, sum))))
                .collect()
        }));

        let gathers = Vec::from_iter(chunks.iter().map(|(buckets, _)| {
            let gathered = buckets.iter().rev().filter(|_| job.step.zero > 0);
            gathered.map(|one| (one.start, comm(one, job.dtype, Traffic::AllGather))).collect()
        }));
        let (needs, passes_left) = (vec![BucketEvents::new(); chunks.len()], vec![job.passes(); chunks.len()]);
        Self { gathers, needs, reductions, passes_left, reduces_every_pass: job.step.zero > 1 }
    }

    fn start_gathers(&mut self, writer: &mut PassWriter, chunk: usize) {
        for (at, comm) in self.gathers.get_mut(chunk).map(std::mem::take).unwrap_or_default() {
            writer.start_gather(comm);
            self.needs[chunk].push_back((at, BucketEvent::Need { next: None }));
        }
    }
}

impl GradientSync for MegatronBuckets {
    /// One chunk gathers one bucket ahead of that in use. Of several, the schedule starts two at once, and each later one
    /// with the chunk before it.
    fn before_step(&mut self, writer: &mut PassWriter) {
        if let [only] = &mut self.gathers[..] {
            let (needed, comms): (Vec<f64>, Vec<Comm>) = std::mem::take(only).into_iter().unzip();
            let next = comms.into_iter().map(Some).chain([None]).map(|next| BucketEvent::Need { next });
            self.needs[0] = needed.first().into_iter().chain(&needed).copied().zip(next).collect();
        }
        (0..2).for_each(|chunk| self.start_gathers(writer, chunk));
    }

    fn before_task(&mut self, writer: &mut PassWriter, task: Task) {
        let chunk = task.chunk as usize;
        if task.pass == Pass::Forward {
            self.start_gathers(writer, chunk + 1);
            writer.set_events(std::mem::take(&mut self.needs[chunk]));
        } else if task.pass != Pass::Inputs {
            self.passes_left[chunk] -= 1;
            if self.reduces_every_pass || self.passes_left[chunk] == 0 {
                writer.set_events(self.reductions[chunk].clone());
            }
        }
    }
}
