//! `--energy`: the writer of a host's lowest rank reads its meters.

use std::time::Duration;

use anyhow::Result;

use crate::backend::process::now;
use crate::energy::coverage::MeterCoverage;
use crate::energy::meters::{self, Sampler};
use crate::proxy::console;
use crate::trace::native::{EnergyRecord, Header, MeterRecord, UnmeasuredInterval, Writer};
use crate::units::{Nanos, Rank};

/// Before and after the program. Even slow meters then have ticks on both sides of it, and show the idle power.
pub const REST: Duration = Duration::from_secs(1);

pub struct HostMeters {
    samplers: Vec<Option<Sampler>>,
    unwritten: EnergyRecord,
}

fn rest_now() -> UnmeasuredInterval {
    let at = now();
    UnmeasuredInterval { op: None, start_ns: at, end_ns: at, active_ns: Nanos::ZERO }
}

impl HostMeters {
    /// `ranks` are those of the host.
    pub fn start(header: &Header, ranks: &[Rank]) -> Self {
        let unmeasured = vec![rest_now()];
        let (meters, samplers): (Vec<MeterRecord>, Vec<_>) =
            meters::start(meters::of_host().into_iter().map(|meter| (meter, ranks)), &header.host, now)
                .into_iter()
                .unzip();
        MeterCoverage::of(&meters, 0).warnings.iter().for_each(|warning| console::warn(&warning.message));
        Self { samplers, unwritten: EnergyRecord { meters, unmeasured, ticks: Vec::new() } }
    }

    /// `has_rested` says that the program is over, and that the host has been idle since.
    pub fn write(&mut self, trace: &mut Writer, has_rested: bool) -> Result<()> {
        let mut record = std::mem::take(&mut self.unwritten);
        record.unmeasured.extend(has_rested.then(rest_now));
        record.ticks.extend(self.samplers.iter_mut().map(|one| one.as_mut().map_or(Vec::new(), Sampler::new_ticks)));
        trace.energy(&record)
    }
}
