//! What rank 0 says of a run before it begins.

use std::path::Path;

use super::console;
use super::machine::HostMachine;
use super::settings::ProxySettings;
use crate::backend::World;
use crate::results::Job;
use crate::text::{counted, printable, some_of};
use crate::trace::native::GpuRecord;
use crate::trace::summary::Summary;

pub fn print(
    world: &World,
    job: &Job,
    settings: &ProxySettings,
    summary: &Summary,
    machine: &HostMachine,
    gpu: Option<&GpuRecord>,
    out: &Path,
) {
    let binding = if machine.own_cores < machine.cores {
        format!("rank 0 is bound to {} of the {} cores in use on its host", machine.own_cores, machine.cores)
    } else {
        format!("rank 0 may run on all cores in use on its host ({})", machine.cores)
    };
    let devices = if settings.devices.is_empty() || gpu.is_some() { "" } else { "; it has no use for --devices" };
    let library = summary.versions.library.as_deref().unwrap_or_default();
    let (hosts, names) = (counted(summary.hosts.len(), "host"), some_of(&summary.hosts));
    let mut lines = vec![
        format!("Proxy:      {} (skewbench {})", summary.mode, summary.versions.skewbench),
        format!("Ranks:      {} on {hosts}: {names}", summary.world_size),
        format!("Layout:     {}", job.source.describe_layout()),
        format!("Backend:    {} on {library}, {}{devices}", summary.backend, world.thread_level()),
        format!("Binding:    {binding}"),
    ];
    lines.extend(gpu.map(describe_gpu));
    lines.extend(job.describe());
    lines.push(format!("Results:    {}", out.display()));
    lines.iter().for_each(|line| console::result(&printable(line)));
    summary.warnings.iter().for_each(|warning| console::warn(&warning.message));
}

fn describe_gpu(gpu: &GpuRecord) -> String {
    let parts = [
        Some(format!("rank 0 has GPU {}, {} at {}", gpu.device, gpu.name, gpu.bus_id)),
        gpu.driver.as_ref().map(|driver| format!("driver {driver}")),
        gpu.sm_mhz.map(|mhz| format!("SM {mhz} MHz")),
        gpu.memory_mhz.map(|mhz| format!("memory {mhz} MHz")),
        gpu.throttle.as_deref().map(|reasons| match reasons {
            [] => "not throttled".to_owned(),
            _ => format!("clocks held down by {}", reasons.join(" and ")),
        }),
    ];
    format!("GPU:        {}", Vec::from_iter(parts.into_iter().flatten()).join(", "))
}
