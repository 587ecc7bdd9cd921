//! Which rank reads which meter. Each is read by the lowest of the ranks that it serves.

use anyhow::{Result, anyhow, ensure};

use crate::backend::World;
use crate::backend::process::now;
use crate::energy::coverage::{self, MeterCoverage};
use crate::energy::meters::{self, Sampler};
use crate::proxy::agreement::{Stopped, agree};
use crate::text::{counted, some_of};
use crate::trace::Warning;
use crate::trace::native::{GpuRecord, MeterRecord};
use crate::units::Rank;

pub struct Meters {
    /// The sets of this host's ranks that share meters. All of them have the same list.
    pub sharing_sets: Vec<Vec<Rank>>,
    /// Those that this rank reads, in the order of those sets.
    pub own: Vec<(MeterRecord, Option<Sampler>)>,
    /// Those of all ranks, on rank 0.
    all: Vec<MeterRecord>,
}

impl Meters {
    /// All ranks call this together. It fails if no host has a meter that works.
    pub fn start(world: &World, host: &str, gpu: Option<&GpuRecord>) -> Result<Self, Stopped> {
        let built_in = cfg!(feature = "energy").then_some(());
        agree(world, built_in.ok_or_else(|| anyhow!("--energy is not built in; build with the feature `energy`")))?;
        let ranks = Vec::from_iter(world.local_gather(world.rank().0.into()).into_iter().map(|rank| Rank(rank as u32)));
        let whole_gpu = gpu.map(|gpu| meters::whole_gpu(&gpu.bus_id)).unwrap_or_default();
        let gpus = world.local_gather(crc32fast::hash(whole_gpu.as_bytes()).into());
        let sharers = |key: &i64| Vec::from_iter(ranks.iter().zip(&gpus).filter(|on| on.1 == key).map(|on| *on.0));
        let mut sharing_sets = vec![ranks.clone()];
        for set in gpus.iter().map(sharers) {
            sharing_sets.extend((!sharing_sets.contains(&set)).then_some(set));
        }

        let own_gpu = sharers(&gpus[world.local_rank() as usize]);
        let of_host = if ranks[0] == world.rank() { meters::of_host() } else { Vec::new() };
        let of_gpu = gpu.filter(|_| own_gpu[0] == world.rank()).map(|gpu| meters::of_gpu(&gpu.bus_id, &gpu.runtime));
        let found = of_host.into_iter().map(|meter| (meter, &ranks[..]));
        let own = meters::start(found.chain(of_gpu.map(|meter| (meter, &own_gpu[..]))), host, now);
        let all = world.gather(&Vec::from_iter(own.iter().map(|(record, _)| record.clone()))).concat();
        agree(world, if world.is_root() { check_some_work(&all, gpu.is_some()) } else { Ok(()) })?;
        Ok(Self { sharing_sets, own, all })
    }

    /// On rank 0.
    pub fn warnings(&self, world: &World) -> Vec<Warning> {
        MeterCoverage::of(&self.all, world.size()).warnings
    }

    /// On rank 0.
    pub fn describe(&self) -> String {
        let working = || self.all.iter().filter(|meter| meter.failure.is_none());
        let names = some_of(working().map(|meter| format!("{} on {}", meter.name, meter.host)));
        format!("Meters:     {}: {names}", counted(working().count(), "meter"))
    }
}

fn check_some_work(meters: &[MeterRecord], has_gpus: bool) -> Result<()> {
    ensure!(
        meters.iter().any(|meter| meter.failure.is_none()),
        "--energy found no meter that it can read. It tried {}.{} Make one readable, or leave out --energy",
        coverage::failures(meters),
        if has_gpus { "" } else { " NVML and amdgpu's sysfs files do not apply, as this backend uses no GPU." }
    );
    Ok(())
}
