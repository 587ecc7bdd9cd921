//! The layouts that fit, as text and JSON.

use std::io::{Result, Write};

use serde::Serialize;
use serde_json::Value;

use crate::layouts::{IterationSplit, LayoutSearch, TimedLayout};
use crate::program::ProgramSource;
use crate::text::{counted, printable, table, value_name};
use crate::trace::Warning;
use crate::units::{Bytes, Nanos};
use crate::workload::{Accelerator, Framework};

#[derive(Serialize)]
pub struct LayoutsReport<'a> {
    model: &'a str,
    world_size: u32,
    global_batch: u32,
    seq_len: u64,
    accelerator: &'a str,
    efficiency: f64,
    device_memory_bytes: u64,
    network: &'a str,
    layouts: Vec<LayoutRow>,
    warnings: &'a [Warning],
}

#[derive(Serialize)]
pub struct LayoutRow {
    mode: &'static str,
    like: Option<Framework>,
    layout: Value,
    iteration_ns: Nanos,
    compute_ns: Nanos,
    exposed_ns: Nanos,
    bubble_ns: Nanos,
    memory_bytes: u64,
    estimated: bool,
    command: String,
    #[serde(skip)]
    degrees: String,
}

impl LayoutRow {
    pub fn new(TimedLayout { layout, time, is_estimated }: &TimedLayout, command: String) -> Self {
        let IterationSplit { iteration, compute, bubble } = *time;
        Self {
            mode: layout.job.mode.name(),
            layout: layout.job.model_and_layout().1,
            iteration_ns: iteration,
            compute_ns: compute,
            exposed_ns: time.exposed(),
            bubble_ns: bubble,
            memory_bytes: layout.memory_bytes,
            estimated: *is_estimated,
            command,
            like: layout.job.step.like,
            degrees: layout.job.mesh.to_string(),
        }
    }

    fn cells(&self, place: usize) -> Vec<String> {
        let mut times =
            [self.iteration_ns, self.compute_ns, self.exposed_ns, self.bubble_ns].map(|time| time.to_string());
        if self.estimated {
            times[0].insert(0, '~');
        }
        [place.to_string(), self.degrees.clone(), self.like.map(value_name).unwrap_or_default()]
            .into_iter()
            .chain(times)
            .chain([Bytes(self.memory_bytes).to_string()])
            .collect()
    }
}

impl<'a> LayoutsReport<'a> {
    pub fn new(
        search: &LayoutSearch<'a>,
        accelerator: &'a Accelerator,
        network: &'a str,
        layouts: Vec<LayoutRow>,
        warnings: &'a [Warning],
    ) -> Self {
        Self {
            model: &search.space.model.name,
            world_size: search.space.ranks,
            global_batch: search.space.global_batch,
            seq_len: search.space.seq_len,
            accelerator: &accelerator.name,
            efficiency: accelerator.efficiency,
            device_memory_bytes: search.memory_bytes,
            network,
            layouts,
            warnings,
        }
    }

    pub fn write(&self, out: &mut impl Write, most: usize) -> Result<()> {
        let Self { global_batch, seq_len, efficiency, layouts, .. } = self;
        let [model, accelerator, network] = [self.model, self.accelerator, self.network].map(printable);
        let (ranks, memory) = (counted(self.world_size, "rank"), Bytes(self.device_memory_bytes));
        writeln!(out, "Job:      {model}, a global batch of {global_batch} x {seq_len} tokens")?;
        writeln!(out, "Cluster:  {ranks} of {accelerator} with {memory}, at {efficiency} of its peak, on {network}")?;
        writeln!(
            out,
            "Found:    {}. Times are simulated, or with ~ estimated; nothing was measured",
            counted(layouts.len(), "layout")
        )?;

        let listed = || (1..).zip(layouts.iter().take(most));
        let header = ["", "layout", "like", "iteration", "compute", "exposed", "bubble", "memory"];
        writeln!(out, "\n{}", table(&header, 3, listed().map(|(place, row)| row.cells(place))))?;
        if most < layouts.len() {
            writeln!(out, "  and {} more; --all lists them", layouts.len() - most)?;
        }
        if listed().any(|(_, row)| row.estimated) {
            writeln!(
                out,
                "\nAn estimate is too short where operations compete for a link. --simulate N checks the fastest N."
            )?;
        }
        writeln!(out, "\nAs proxies:")?;
        let width = listed().count().to_string().len();
        listed().try_for_each(|(place, row)| writeln!(out, "  {place:<width$}  {}", printable(&row.command)))
    }
}
