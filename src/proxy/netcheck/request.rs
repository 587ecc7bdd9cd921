//! What `netcheck` is asked to do. The flags of the same names say more.

use anyhow::{Result, bail, ensure};
use serde_json::{Map, Value};

use super::transfers::{ELEMENT, group_through, largest_round};
use crate::fabric::topology::LeafSwitches;
use crate::program::{Program, ProgramSource};
use crate::proxy::settings::ProxySettings;
use crate::results::Job;
use crate::sets::distinct;
use crate::trace::network::NETCHECK;
use crate::units::{Nanos, OpKind, Rank};

pub struct CheckRequest {
    pub settings: ProxySettings,
    /// As the summary records them.
    pub flags: Map<String, Value>,
    pub pairs: bool,
    pub load: bool,
    pub sweep: SweepRequest,
    pub seconds: Nanos,
    pub topology: Option<LeafSwitches>,
    pub expected_gb_s: Option<f64>,
}

pub struct SweepRequest {
    /// Empty for no sweep.
    pub ops: Vec<OpKind>,
    /// In bytes, ascending.
    pub sizes: Vec<u64>,
    /// Whether it ends at the first size whose call takes longer than a measurement may.
    pub may_end_early: bool,
    pub as_nccl_tests: bool,
}

impl SweepRequest {
    /// As in nccl-tests, a size is rounded down to what the ranks can share.
    pub fn sizes_of(&self, op: OpKind, ranks: u32) -> Vec<u64> {
        let unit = ELEMENT * if op == OpKind::AllReduce { 1 } else { u64::from(ranks) };
        distinct(self.sizes.iter().map(|bytes| bytes - bytes % unit).filter(|&bytes| bytes > 0))
    }
}

impl CheckRequest {
    pub fn job(&self, ranks: u32) -> Result<Box<Job>> {
        ensure!(ranks > 1, "netcheck needs two ranks or more. Start it with a launcher, such as `mpirun -n 16`");
        if let Some(op) = self.sweep.ops.iter().find(|&&op| self.sweep.sizes_of(op, ranks).is_empty()) {
            bail!("no size of the sweep gives {} a whole f32 for each of {ranks} ranks. Raise -e", op.name());
        }
        let source = LargestRound { ranks, bytes: self.settings.buffer_bytes };
        Ok(Box::new(Job { injections: Default::default(), warnings: Vec::new(), flags: self.flags.clone(), source }))
    }
}

struct LargestRound {
    ranks: u32,
    bytes: u64,
}

impl ProgramSource for LargestRound {
    fn mode(&self) -> &str {
        NETCHECK
    }

    fn world_size(&self) -> u32 {
        self.ranks
    }

    fn program(&self, _: Rank) -> Program {
        largest_round(group_through(Rank::ROOT, 1, self.ranks), self.bytes)
    }

    fn describe_layout(&self) -> String {
        "a rail for each rank of a host".to_owned()
    }

    fn longest_compute(&self, _: Rank) -> Nanos {
        Nanos::ZERO
    }
}
