//! `--live` and `--rebalance`. All ranks check the same readings, so all decide alike, and rank 0 announces it.

mod monitor;
mod split;
mod thresholds;

use std::fs::File;
use std::io::Write;
use std::time::SystemTime;

use anyhow::Context;
use serde_json::{Value, json};

use self::monitor::{ComputeReading, HealthChange, StragglerMonitor};
use self::split::split;
use super::console;
use super::machine::HostMachine;
use super::products::ComputePlan;
use super::recorder::RunRecorder;
use super::setup::Proxy;
use crate::backend::World;
use crate::program::{Action, InstructionSpans, Program};
use crate::text::{printable, some_of};
use crate::trace::Warning;
use crate::trace::native::Sequence;
use crate::trace::summary::HINTS_FILE;
use crate::units::Nanos;

const SCHEMA: u32 = 1;

pub struct Live<'a> {
    world: &'a World,
    recorder: &'a RunRecorder,
    /// An even share of the batch.
    batch_size: u64,
    rebalances: bool,
    monitor: StragglerMonitor,
    samples: Vec<u64>,
    /// Each rank's, on rank 0.
    hosts: Vec<String>,
}

impl<'a> Live<'a> {
    /// All ranks call this together. The file of hints is there from now on, for others to follow.
    pub fn start(proxy: Proxy<'a>, machine: &HostMachine, recorder: &'a RunRecorder) -> Self {
        let Proxy { world, job, settings, .. } = proxy;
        let shares_cores = machine.is_crowded() || (settings.multiplies && !settings.backend.is_on_gpu());
        let (monitor, batch_size) =
            (StragglerMonitor::new(world.size(), world.any(shares_cores)), job.source.batch_size());
        let (samples, hosts) = (vec![batch_size; world.size() as usize], world.gather(&machine.name));
        let live = Self { world, recorder, batch_size, rebalances: settings.rebalance, monitor, samples, hosts };
        live.append("");
        live
    }

    fn own_samples(&self) -> u64 {
        self.samples[self.world.rank().0 as usize]
    }

    /// This rank's compute over that of an even share.
    pub fn share(&self) -> f64 {
        self.own_samples() as f64 / self.batch_size as f64
    }

    /// Every rank's planned and measured compute, with zeros for other ranks, so that the all-reduce
    /// which follows each iteration anyway can carry them.
    pub fn readings(&self, program: &Program, spans: &InstructionSpans) -> Vec<i64> {
        let (share, mut all) = (self.share(), vec![[0; 2]; self.samples.len()]);
        let [planned, took] = &mut all[self.world.rank().0 as usize];
        for (instruction, span) in program.instructions.iter().zip(spans) {
            if let Action::Compute(length) = instruction.action {
                *planned += length.scaled(share).0;
                *took += span.length().0;
            }
        }
        all.into_flattened()
    }

    /// Takes the greatest of all ranks' `readings`, once `iteration` has been recorded.
    pub fn check(&mut self, iteration: u64, readings: &[i64], plan: &ComputePlan) {
        let readings = readings.chunks(2).map(|pair| ComputeReading { planned: Nanos(pair[0]), took: Nanos(pair[1]) });
        let mut readings = Vec::from_iter(readings);
        if plan.tflops.is_some() {
            monitor::replan(&mut readings);
        }
        let changes = self.monitor.add(&readings);
        if self.world.is_root() {
            changes.iter().for_each(|&change| self.announce_change(iteration, change));
        }
        if self.rebalances && !changes.is_empty() {
            self.rebalance(iteration, plan);
        }
    }

    fn announce_change(&self, iteration: u64, change: HealthChange) {
        let (HealthChange::Straggler { rank, .. } | HealthChange::Recovered { rank }) = change;
        let host = &self.hosts[rank.0 as usize];
        let (words, hint) = match change {
            HealthChange::Straggler { factor, .. } => (
                format!("is a straggler: its compute takes {factor:.2} times as long as a healthy rank's"),
                json!({"event": "straggler", "rank": rank, "host": host, "factor": factor}),
            ),
            HealthChange::Recovered { .. } => {
                ("has recovered".to_owned(), json!({"event": "recovered", "rank": rank, "host": host}))
            }
        };
        self.announce(iteration, &format!("rank {rank} on {host} {words}"), hint);
    }

    fn rebalance(&mut self, iteration: u64, plan: &ComputePlan) {
        let samples = split(self.batch_size, &self.monitor.factors());
        if samples == self.samples {
            if self.world.is_root() {
                console::notice(
                    "live: no samples were moved, as no other split is faster. A larger --batch-size divides more finely",
                );
            }
            return;
        }
        self.samples = samples;
        let sequence = Sequence { samples: Some(self.own_samples()), ..plan.sequence(self.share()) };
        self.recorder.trace(|trace| trace.define(&sequence));
        self.recorder.summary(|builder| _ = builder.warn(&Warning::rebalanced()));
        if !self.world.is_root() {
            return;
        }
        let words = format!("the ranks now take {} samples", some_of(&self.samples));
        self.announce(iteration, &words, json!({"event": "rebalanced", "samples": self.samples}));
    }

    fn announce(&self, iteration: u64, words: &str, mut hint: Value) {
        console::notice(&printable(&format!("live: after iteration {iteration}, {words}")));
        hint["iteration"] = iteration.into();
        hint["time"] = humantime::format_rfc3339_millis(SystemTime::now()).to_string().into();
        hint["schema"] = SCHEMA.into();
        self.append(&format!("{hint}\n"));
    }

    /// In one write, and closed at once, so that readers on other hosts see whole lines soon. Only rank 0 writes.
    fn append(&self, line: &str) {
        if !self.world.is_root() {
            return;
        }
        let path = self.recorder.folder().join(HINTS_FILE);
        let file = File::options().create(true).append(true).open(&path);
        let failure = || format!("cannot write {} (free some space, or choose another --out)", path.display());
        if let Err(error) = file.and_then(|mut file| file.write_all(line.as_bytes())).with_context(failure) {
            self.recorder.fail(error);
        }
    }
}
