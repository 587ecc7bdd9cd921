//! Jobs of any size, as their ranks' kernels. They are made as they are written.

use std::collections::HashMap;

use anyhow::Result;

/// When every job begins.
pub const EPOCH_NS: i64 = 1_790_000_000_000_000_000;
const US: i64 = 1_000;
const MICROBATCHES: i64 = 4;
const LAYERS: i64 = 2;
/// In a `Shape::Layered` job, it computes 1.3 times as long as the others.
pub const SLOW_RANK: i64 = 5;

#[derive(Clone, Copy)]
pub struct Job {
    pub shape: Shape,
    pub steps: i64,
}

#[derive(Clone, Copy)]
pub enum Shape {
    /// So many healthy ranks compute and all-reduce, once a step.
    Plain(i64),
    /// A pipeline of microbatches, with ranks in Megatron's order.
    Layered { tp: i64, dp: i64, pp: i64 },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Work {
    Compute,
    AllReduce,
    Send,
    Recv,
}

/// Evenly spaced ranks.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Group {
    pub first: i64,
    pub stride: i64,
    pub size: i64,
}

#[derive(Clone, Copy)]
pub struct Kernel {
    pub rank: i64,
    /// Among its rank's.
    pub number: i64,
    pub work: Work,
    pub stream: i64,
    /// Its rank alone, for compute.
    pub group: Group,
    pub start: i64,
    pub end: i64,
}

impl Work {
    pub const ALL: [Self; 4] = [Self::Compute, Self::AllReduce, Self::Send, Self::Recv];

    /// The kernel's, and what its demangled name has after that.
    pub fn name(self) -> (&'static str, &'static str) {
        let arguments = "(ncclDevKernelArgsStorage<(unsigned long)4096>)";
        match self {
            Self::Compute => ("ampere_bf16_s16816gemm_bf16_128x128_ldg8_f2f_tn", ""),
            Self::AllReduce => ("ncclDevKernel_AllReduce_Sum_bf16_RING_LL", arguments),
            Self::Send | Self::Recv => ("ncclDevKernel_SendRecv", arguments),
        }
    }
}

impl Group {
    fn ranks(self) -> impl Iterator<Item = i64> {
        (0..self.size).map(move |place| self.first + place * self.stride)
    }
}

impl Job {
    /// 1,024,000 kernels.
    pub const MILLION: Self = Self { shape: Shape::Plain(8), steps: 64_000 };

    pub const fn ranks(self) -> i64 {
        match self.shape {
            Shape::Plain(ranks) => ranks,
            Shape::Layered { tp, dp, pp } => tp * dp * pp,
        }
    }

    /// Each rank's are in order. Says how many collectives they make.
    pub fn each_kernel(self, write: impl FnMut(Kernel) -> Result<()>) -> Result<i64> {
        let (ranks, random) = (vec![RankState::default(); self.ranks() as usize], fastrand::Rng::with_seed(1));
        let mut run = Run { ranks, random, collectives: 0, write };
        for step in 0..self.steps {
            match self.shape {
                Shape::Plain(size) => {
                    (0..size).try_for_each(|rank| run.compute(rank, 1_000 * US * (1 + step / 8 % 2)))?;
                    run.communicate(Group { first: 0, stride: 1, size }, 250 * US, |_| Work::AllReduce)?;
                }
                Shape::Layered { tp, dp, pp } => run.layered_step(tp, dp, pp)?,
            }
        }
        Ok(run.collectives)
    }
}

#[derive(Clone, Default)]
struct RankState {
    now: i64,
    kernels: i64,
    streams: HashMap<Group, i64>,
}

struct Run<Write> {
    ranks: Vec<RankState>,
    random: fastrand::Rng,
    collectives: i64,
    write: Write,
}

impl<Write: FnMut(Kernel) -> Result<()>> Run<Write> {
    fn layered_step(&mut self, tp: i64, dp: i64, pp: i64) -> Result<()> {
        let (stage_size, paced) =
            (tp * dp, |rank: i64, time: i64| if rank == SLOW_RANK { time * 13 / 10 } else { time });
        for (time, onward) in [(1_000 * US, 1), (2_000 * US, -1)] {
            for place in (0..MICROBATCHES).flat_map(|_| 0..pp) {
                let first = stage_size * if onward > 0 { place } else { pp - 1 - place };
                for _ in 0..LAYERS {
                    (first..first + stage_size).try_for_each(|rank| self.compute(rank, paced(rank, time)))?;
                    for replica in 0..dp {
                        let group = Group { first: first + replica * tp, stride: 1, size: tp };
                        self.communicate(group, 250 * US, |_| Work::AllReduce)?;
                    }
                }
                for sender in (first..first + stage_size).filter(|_| place + 1 < pp) {
                    let pair = Group { first: sender.min(sender + onward * stage_size), stride: stage_size, size: 2 };
                    self.communicate(pair, 700 * US, |rank| if rank == sender { Work::Send } else { Work::Recv })?;
                }
            }
        }
        for _ in 0..2 * LAYERS {
            (0..stage_size * pp).try_for_each(|rank| self.compute(rank, paced(rank, 300 * US)))?;
            for first in (0..pp).flat_map(|stage| stage * stage_size..stage * stage_size + tp) {
                self.communicate(Group { first, stride: tp, size: dp }, 3_000 * US, |_| Work::AllReduce)?;
            }
        }
        Ok(())
    }

    fn compute(&mut self, rank: i64, time: i64) -> Result<()> {
        let end = self.ranks[rank as usize].now + time + self.random.i64(0..time / 15);
        self.launch(rank, Work::Compute, Group { first: rank, stride: 1, size: 1 }, end)
    }

    fn communicate(&mut self, group: Group, time: i64, work: impl Fn(i64) -> Work) -> Result<()> {
        if group.size == 1 {
            return Ok(());
        }
        let last_start = group.ranks().map(|rank| self.ranks[rank as usize].now).fold(0, i64::max);
        let end = last_start + time + self.random.i64(-time / 12..time / 12);
        self.collectives += 1;
        group.ranks().try_for_each(|rank| {
            let own_end = end + self.random.i64(0..4 * US);
            self.launch(rank, work(rank), group, own_end)
        })
    }

    fn launch(&mut self, rank: i64, work: Work, group: Group, end: i64) -> Result<()> {
        let RankState { now, kernels, streams } = &mut self.ranks[rank as usize];
        let next_stream = 7 + 10 * streams.len() as i64;
        let (stream, start) = (*streams.entry(group).or_insert(next_stream), std::mem::replace(now, end + 2 * US));
        *kernels += 1;
        (self.write)(Kernel { rank, number: *kernels, work, stream, group, start, end })
    }
}
