//! The host that a rank runs on.

use rustix::thread::{CpuSet, sched_getaffinity};
use serde::{Deserialize, Serialize};

use crate::backend::World;
use crate::backend::process::host_name;
use crate::text::read_text;
use crate::trace::Warning;
use crate::trace::native::GpuRecord;
use crate::trace::summary::RankPlace;
use crate::units::Rank;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HostMachine {
    pub name: String,
    pub ranks: u32,
    /// The cores that any of its ranks may use.
    pub cores: u32,
    /// Those that this rank may use.
    pub own_cores: u32,
}

/// Processes read the same clock if they share a boot and a time namespace.
pub fn clock_identity() -> Option<String> {
    let boot = read_text("/proc/sys/kernel/random/boot_id".as_ref()).ok()?;
    // A kernel without the link has no time namespaces.
    let namespace = std::fs::read_link("/proc/self/ns/time").unwrap_or_default();
    Some(format!("{} {} {}", host_name(), boot.trim(), namespace.display()))
}

/// The real one, or that which `--ranks-per-node` puts the rank on.
pub fn recorded_host(rank: Rank, real: &str, ranks_per_node: Option<u32>) -> String {
    ranks_per_node.map_or_else(|| real.to_owned(), |each| format!("virtual{}", rank.0 / each))
}

impl HostMachine {
    /// All ranks call this together.
    pub fn survey(world: &World) -> Self {
        let usable = std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32);
        let affinity = sched_getaffinity(None).ok();
        let allowed = |core: usize| affinity.map_or(core < usable as usize, |set| set.is_set(core));
        let own: Vec<u64> = (0..CpuSet::MAX_CPU).map(|core| allowed(core).into()).collect();
        let count = |cores: &[u64]| cores.iter().filter(|&&ranks| ranks > 0).count() as u32;
        let (own_cores, cores) = (count(&own), count(&world.local_sum(&own)));
        // Fewer usable than allowed means a container's quota, which all its ranks share.
        let cores = if usable < own_cores { usable } else { cores };
        Self { name: host_name(), ranks: world.local_size(), cores, own_cores: own_cores.min(cores) }
    }

    pub fn place_of(&self, rank: Rank, gpu: Option<&GpuRecord>) -> RankPlace {
        let status = read_text("/proc/self/status".as_ref()).unwrap_or_default();
        let cpus = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:"));
        RankPlace {
            rank,
            host: self.name.clone(),
            cpus: cpus.map(|list| list.trim().to_owned()),
            device: gpu.map(|gpu| gpu.device),
            gpu: gpu.map(|gpu| gpu.name.clone()),
            bus_id: gpu.map(|gpu| gpu.bus_id.clone()),
        }
    }

    pub fn is_crowded(&self) -> bool {
        self.ranks > self.cores
    }

    /// All ranks call this together. Rank 0 gets each host once, and the others nothing.
    pub fn gather(&self, world: &World) -> Vec<Self> {
        world.gather(&(world.local_rank() == 0).then(|| self.clone())).into_iter().flatten().collect()
    }
}

/// The warning for the first host that has too few cores.
pub fn crowding(hosts: &[HostMachine]) -> Option<Warning> {
    let host = hosts.iter().find(|host| host.is_crowded())?;
    Some(Warning::oversubscribed(&host.name, host.ranks, host.cores))
}
