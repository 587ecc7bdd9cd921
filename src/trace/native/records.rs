//! The structure of a trace: who wrote it, and which operations it repeats.
//!
//! A field that is added needs `#[serde(default)]`, so that earlier traces still open.

use anyhow::{Result, ensure};
use serde::{Deserialize, Deserializer, Serialize};

use crate::units::{Dtype, MAX_RANKS, Nanos, OpKind, Rank};

/// Of all groups of a sequence together, since a few bytes stand for a group of any size.
const MAX_MEMBERS: u64 = 1 << 26;

/// The `mode` of a recorded program, whose `model` is its name.
pub const RECORDED: &str = "record";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Header {
    /// The same in all files of one run, and in no other run's.
    pub run: String,
    pub rank: Rank,
    pub world_size: u32,
    pub host: String,
    pub pid: Option<u32>,
    pub device: Option<u32>,
    /// Ranks with the same value read the very same clock.
    pub clock: Option<String>,
    /// The start of the run on rank 0's clock.
    pub origin_ns: Nanos,
    pub mode: String,
    pub model: String,
    pub backend: String,
    pub simulated: bool,
    /// How many ranks shared how many cores on this rank's machine.
    pub local_ranks: u32,
    pub local_cores: u32,
}

impl Header {
    pub fn check(&self) -> Result<()> {
        let (rank, size) = (self.rank, self.world_size);
        ensure!(rank.0 < size && size <= MAX_RANKS, "it claims to be rank {rank} of {size}");
        Ok(())
    }
}

/// A rank's GPU at one moment. What is optional needs NVML.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GpuRecord {
    pub at_ns: Nanos,
    /// Its number among those that the rank sees.
    pub device: u32,
    pub name: String,
    pub bus_id: String,
    pub runtime: String,
    pub driver: Option<String>,
    pub sm_mhz: Option<u32>,
    pub memory_mhz: Option<u32>,
    /// Why its clocks are held down.
    pub throttle: Option<Vec<String>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct GroupRecord {
    pub label: String,
    pub first: Rank,
    pub stride: u32,
    /// So many neighbours begin at each stride.
    #[serde(default = "one", skip_serializing_if = "is_one")]
    pub width: u32,
    pub size: u32,
    /// Its members, ascending, where no stride gives them. That takes version 2.
    #[serde(default, rename = "ranks", skip_serializing_if = "Vec::is_empty")]
    pub listed: Vec<Rank>,
}

fn one() -> u32 {
    1
}

fn is_one(width: &u32) -> bool {
    *width == 1
}

impl GroupRecord {
    pub fn line(label: String, first: Rank, stride: u32, size: u32) -> Self {
        Self { label, first, stride, width: 1, size, listed: Vec::new() }
    }

    pub fn pair(label: String, a: Rank, b: Rank) -> Self {
        Self::line(label, a.min(b), a.0.abs_diff(b.0), 2)
    }

    /// `position` is below `size`.
    pub fn member(&self, position: u32) -> Rank {
        if self.width == 1 && self.listed.is_empty() {
            return Rank(self.first.0 + position * self.stride);
        }
        let even = || Rank(self.first.0 + position / self.width * self.stride + position % self.width);
        self.listed.get(position as usize).copied().unwrap_or_else(even)
    }

    pub fn ranks(&self) -> impl Iterator<Item = Rank> {
        (0..self.size).map(|position| self.member(position))
    }

    pub fn contains(&self, rank: Rank) -> bool {
        if !self.listed.is_empty() {
            return self.listed.binary_search(&rank).is_ok();
        }
        let distance = rank.0.checked_sub(self.first.0);
        distance.is_some_and(|distance| {
            distance % self.stride < self.width && distance / self.stride < self.size / self.width
        })
    }

    /// After this, each has `rank` among its members, and all of those are in the job.
    pub fn check_all<'a>(groups: impl IntoIterator<Item = &'a Self>, rank: Rank, world_size: u32) -> Result<()> {
        let mut members = 0;
        for group in groups {
            members += u64::from(group.size);
            ensure!(members <= MAX_MEMBERS, "its groups have over {MAX_MEMBERS} members in all");
            ensure!(group.fits(world_size) && group.contains(rank), "its group `{}` does not fit the job", group.label);
        }
        Ok(())
    }

    fn fits(&self, world_size: u32) -> bool {
        let Self { first, stride, width, size, ref listed, .. } = *self;
        let last_run = u64::from(first.0) + u64::from(stride) * u64::from((size / width.max(1)).saturating_sub(1));
        let lists_all =
            |last: &Rank| last.0 < world_size && listed.len() == size as usize && listed.is_sorted_by(|a, b| a < b);
        (1..=stride).contains(&width)
            && size.is_multiple_of(width)
            && last_run + u64::from(width) <= u64::from(world_size)
            && listed.last().is_none_or(lists_all)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct OpRecord {
    pub op: OpKind,
    pub stream: u8,
    /// How many places back, in the sequence, the operations are that it waits for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<u32>,
    /// It was launched together with the operation before it, and has the same times.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub fused: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub planned_ns: Option<Nanos>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peer: Option<Rank>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bytes: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "dtype_if_known")]
    pub dtype: Option<Dtype>,
}

/// No figure depends on it, so a later version may add types.
fn dtype_if_known<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Dtype>, D::Error> {
    Ok(Dtype::deserialize(serde_json::Value::deserialize(deserializer)?).ok())
}

/// One iteration's operations.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sequence {
    pub groups: Vec<GroupRecord>,
    /// Each distinct operation, once.
    pub ops: Vec<OpRecord>,
    /// Indices into `ops`, in issue order.
    pub order: Vec<u32>,
    /// This rank's share of the batch, once that has been rebalanced.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub samples: Option<u64>,
    /// Where compute is matrix products: the speed at which they keep to the plan.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tflops: Option<f64>,
}

impl Sequence {
    pub fn in_order(&self) -> impl Iterator<Item = &OpRecord> {
        self.order.iter().map(|&op| &self.ops[op as usize])
    }

    /// The earliest of the format that can hold it, so that an earlier skewbench reads all that it can.
    pub fn version(&self) -> u32 {
        if self.groups.iter().all(|group| group.listed.is_empty()) { 1 } else { 2 }
    }

    /// After this, every index in the sequence can be followed.
    pub fn check(&self, header: &Header) -> Result<()> {
        GroupRecord::check_all(&self.groups, header.rank, header.world_size)?;
        for op in self.ops.iter().filter(|op| op.op != OpKind::Compute) {
            let group = op.group.and_then(|group| self.groups.get(group as usize));
            let has_peer =
                |group: &GroupRecord| op.peer.is_some_and(|peer| peer != header.rank && group.contains(peer));
            let whole = group.is_some_and(|group| !op.op.is_point_to_point() || has_peer(group));
            ensure!(
                whole && op.op.is_communication(),
                "one of its {} operations lacks its group or peer",
                op.op.name()
            );
        }
        ensure!(
            self.order.iter().all(|&op| (op as usize) < self.ops.len()),
            "it repeats an operation that it does not define"
        );
        for (position, op) in self.in_order().enumerate() {
            let reaches = |back: &u32| (1..=position).contains(&(*back as usize));
            ensure!(
                op.after.iter().all(reaches) && (position > 0 || !op.fused),
                "operation {position} follows one that does not exist"
            );
        }
        Ok(())
    }
}
