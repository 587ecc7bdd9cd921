//! Data parallelism as PyTorch's DistributedDataParallel runs it. Under `no_sync`, only the last backward pass reduces.

use super::hooks::GradientSync;
use crate::program::{Comm, Traffic};
use crate::units::{MIB, Rank};
use crate::workload::cost::{Pass, split_evenly};
use crate::workload::partition::Partition;
use crate::workload::schedule::Task;
use crate::workload::spec::{Buckets, Workload};
use crate::workload::tensors::ModelBlocks;
use crate::workload::writer::{BucketEvent, BucketEvents, PassWriter};

/// PyTorch keeps the first bucket small so that communication starts early.
const FIRST_BUCKET_BYTES: u64 = MIB;

pub struct Ddp {
    reductions: BucketEvents,
    passes_left: u64,
}

/// The elements of each, and the FLOPs of the backward pass by which it is full.
fn buckets(job: &Workload, blocks: &ModelBlocks) -> Vec<(u64, f64)> {
    let later_bytes = match job.buckets {
        Buckets::Equal(count) => {
            let (sizes, each) = (split_evenly(blocks.parameters(), count.into()), blocks.flops() / f64::from(count));
            return sizes.zip((1..).map(|filled: u32| f64::from(filled) * each)).collect();
        }
        Buckets::AtLeastBytes(bytes) => bytes,
        Buckets::Megatron => unreachable!("those have a file of their own"),
    };
    let (mut closed, mut elements, mut flops) = (Vec::new(), 0, 0.0);
    for tensor in blocks.tensors().rev() {
        (elements, flops) = (elements + tensor.elements, flops + tensor.flops);
        let threshold = if closed.is_empty() { FIRST_BUCKET_BYTES } else { later_bytes };
        // Buckets are cut by the parameters' own type, whatever type they are reduced in.
        if elements > 0 && elements * job.dtype.bytes() >= threshold {
            closed.push((std::mem::take(&mut elements), flops));
        }
    }
    closed.extend((elements > 0).then_some((elements, flops)));
    closed
}

impl Ddp {
    pub fn new(job: &Workload, partition: &Partition, rank: Rank) -> Self {
        let (group, dtype) = (job.mesh.dp_group(rank), job.reduce_dtype);
        let reduce =
            |(elements, at)| (at, BucketEvent::Reduce(Comm { group, dtype, traffic: Traffic::AllReduce(elements) }));
        Self {
            reductions: buckets(job, &partition.blocks).into_iter().map(reduce).collect(),
            passes_left: job.passes(),
        }
    }
}

impl GradientSync for Ddp {
    fn before_task(&mut self, writer: &mut PassWriter, task: Task) {
        self.passes_left -= u64::from(task.pass == Pass::Backward);
        if self.passes_left == 0 {
            writer.set_events(std::mem::take(&mut self.reductions));
        }
    }
}
