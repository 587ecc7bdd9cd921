//! Energy meters: finding them, and reading them from threads of their own.

mod amd;
mod counter;
#[cfg(feature = "nvml")]
mod nvml;
mod rapl;
mod sampler;
mod source;
mod sysfs;

use std::path::{Path, PathBuf};

pub use self::sampler::Sampler;
use self::source::Meter;
use crate::trace::native::{MeterRecord, Part};
use crate::units::{Nanos, Rank};

/// Takes each meter with the ranks that it serves, and waits until it has moved. `now` reads those ranks' clock.
pub fn start<'a>(
    found: impl Iterator<Item = (Meter, &'a [Rank])>,
    host: &str,
    now: fn() -> Nanos,
) -> Vec<(MeterRecord, Option<Sampler>)> {
    // All are started before any is waited for.
    let begin = |(meter, ranks): (Meter, _)| {
        (meter.name, meter.part, ranks, meter.source.and_then(|source| Sampler::start(source, now)))
    };
    Vec::from_iter(Vec::from_iter(found.map(begin)).into_iter().map(|(name, part, ranks, sampler)| {
        let sampler = sampler.and_then(Sampler::probe);
        let failure = sampler.as_ref().err().map(|error| format!("{error:#}"));
        (MeterRecord { name, host: host.to_owned(), part, ranks: Vec::from(ranks), failure }, sampler.ok())
    }))
}

/// Those of the processors and their memory. Where there are none, one that says why.
pub fn of_host() -> Vec<Meter> {
    let root = std::env::var_os("SKEWBENCH_POWERCAP_ROOT").filter(|root| !root.is_empty());
    rapl::zones(&root.map_or("/sys/class/powercap".into(), PathBuf::from))
}

/// The bus id of the GPU that has the meter. HIP gives partitions functions of their own, which the bus lacks.
pub fn whole_gpu(bus_id: &str) -> String {
    bus_id.rsplit_once('.').map_or_else(|| bus_id.to_owned(), |(device, _)| format!("{device}.0"))
}

pub fn of_gpu(bus_id: &str, runtime: &str) -> Meter {
    let bus_id = &whole_gpu(bus_id);
    let (library, source) = match runtime.starts_with("CUDA") {
        #[cfg(feature = "nvml")]
        true => ("NVML", nvml::open(bus_id)),
        #[cfg(not(feature = "nvml"))]
        true => ("NVML", Err(anyhow::anyhow!("it is not built in; build with the feature `nvml`"))),
        false => ("amdgpu", amd::open(Path::new("/sys/bus/pci/devices"), bus_id)),
    };
    Meter { name: format!("{library} {bus_id}"), part: Part::Gpu, source }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_partitions_of_a_gpu_have_its_meter() {
        let names = ["0000:c1:00.0", "0000:c1:00.7", "0000:c2:00.1"].map(|bus_id| of_gpu(bus_id, "HIP 6.3").name);
        assert_eq!(names, ["amdgpu 0000:c1:00.0", "amdgpu 0000:c1:00.0", "amdgpu 0000:c2:00.0"]);
    }
}
