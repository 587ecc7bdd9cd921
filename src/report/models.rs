//! Models and accelerators, as text and JSON.

use std::io::{Result, Write};

use serde::Serialize;

use crate::text::table;
use crate::workload::{Accelerator, Model, ModelFamily};

#[derive(Serialize)]
pub struct CatalogListing<'a> {
    models: Vec<ModelRow<'a>>,
    accelerators: &'a [Accelerator],
}

#[derive(Serialize)]
struct ModelRow<'a> {
    name: &'a str,
    aliases: &'a [String],
    family: ModelFamily,
    parameters: u64,
    layers: u32,
    hidden: u64,
    experts: u64,
    experts_per_token: u64,
    seq_len: u64,
}

impl<'a> ModelRow<'a> {
    fn new(model: &'a Model) -> Self {
        let Model { ref name, ref aliases, family, layers, hidden, experts, experts_per_token, .. } = *model;
        let (parameters, seq_len) = (model.parameters(), model.default_seq_len());
        Self { name, aliases, family, parameters, layers, hidden, experts, experts_per_token, seq_len }
    }

    fn cells(&self) -> Vec<String> {
        vec![
            self.name.to_owned(),
            self.aliases.join(", "),
            in_thousands(self.parameters),
            self.layers.to_string(),
            self.hidden.to_string(),
            if self.experts > 0 { format!("{} of {}", self.experts_per_token, self.experts) } else { "-".to_owned() },
            self.seq_len.to_string(),
        ]
    }
}

impl<'a> CatalogListing<'a> {
    pub fn new(models: &'a [Model], accelerators: &'a [Accelerator]) -> Self {
        Self { models: models.iter().map(ModelRow::new).collect(), accelerators }
    }

    pub fn write(&self, out: &mut impl Write) -> Result<()> {
        let header = ["name", "also", "parameters", "layers", "hidden", "experts", "sequence"];
        writeln!(out, "Models (--model)\n{}", table(&header, 2, self.models.iter().map(ModelRow::cells)))?;
        if self.accelerators.is_empty() {
            return Ok(());
        }
        let peaks = self.accelerators.iter().map(|each| {
            let figures = [each.f32_tflops, each.f16_tflops, each.bf16_tflops, each.efficiency];
            let figures = figures.into_iter().chain(each.memory_gib).chain(each.memory_gb_s);
            std::iter::once(each.name.clone()).chain(figures.map(|figure| figure.to_string())).collect()
        });
        let header = ["name", "f32", "f16", "bf16", "efficiency", "GiB", "GB/s"];
        writeln!(out, "\nAccelerators (--accelerator), peaks in TFLOP/s, and memory\n{}", table(&header, 1, peaks))?;
        let sources = self.accelerators.iter().map(|each| vec![each.name.clone(), each.source.clone()]);
        writeln!(out, "\n{}", table(&["name", "source"], 2, sources))
    }
}

fn in_thousands(number: u64) -> String {
    match number / 1000 {
        0 => number.to_string(),
        thousands => format!("{},{:03}", in_thousands(thousands), number % 1000),
    }
}
