//! DLNetBench's positional command lines and stats files, as the flags that they stand for.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::args::WorkloadArgs;
use super::parallelism::MAX_PIECES;
use crate::cli::{require, usage};
use crate::text::printable;
use crate::units::{Dtype, MAX_RANKS};
use crate::workload::dlnetbench::Stats;
use crate::workload::{Axis, Mode, Model, PassTimes, TrafficPattern};

/// The flags that the numbers between MODEL and BASE stand for.
fn numbered_flags(mode: Mode) -> Vec<&'static str> {
    let of_axes = mode.preset().axes.iter().map(|axis| match axis {
        Axis::Ddp => &["buckets"][..],
        Axis::Fsdp => &["units", "shard"],
        Axis::Shard => &[],
        Axis::Pipeline => &["pp", "microbatches"],
        Axis::Tensor => &["tp"],
        Axis::Expert => &["ep"],
    });
    of_axes.flatten().copied().collect()
}

/// Such as `MODEL BUCKETS BASE`.
pub fn positional_form(mode: Mode) -> String {
    format!("MODEL {} BASE", numbered_flags(mode).join(" ").to_uppercase())
}

/// What a stats file adds to the flags.
pub struct FromStats {
    pub model: Model,
    /// `None` where flags say what compute takes.
    pub times: Option<PassTimes>,
}

impl WorkloadArgs {
    fn stats_in_model_flag(&self) -> Option<&Path> {
        Stats::file_named(self.model.as_deref()?)
    }

    pub(super) fn is_positional(&self) -> bool {
        !self.positional.is_empty()
    }

    /// Whether the job is given as DLNetBench takes it, so that its defaults apply.
    pub(super) fn is_from_dlnetbench(&self) -> bool {
        self.is_positional() || self.stats_in_model_flag().is_some()
    }

    pub fn takes_dtype_from_backend(&self) -> bool {
        self.is_from_dlnetbench() && self.dtype.is_none()
    }

    /// Fills in the flags that a positional command line and a stats file imply, if there are any.
    pub(super) fn adopt_dlnetbench(&mut self, mode: Mode, wire_type: Dtype) -> Result<Option<FromStats>> {
        let path = match self.stats_in_model_flag() {
            _ if self.is_positional() => self.adopt_positional(mode)?,
            Some(path) => path.to_owned(),
            None => return Ok(None),
        };
        let pattern = *self.parallelism.pattern.get_or_insert(TrafficPattern::Dlnetbench);
        self.dtype.get_or_insert(wire_type);
        let has_pieces = mode.has(Axis::Ddp) || (mode.has(Axis::Fsdp) && self.parallelism.units.is_some());
        let needs_layers = pattern == TrafficPattern::Framework || !has_pieces;
        let Stats { model, batch_size, times } = Stats::read(&path, needs_layers)?;
        let batches = *self.batch_size.get_or_insert(batch_size) as f64 / batch_size as f64;
        if self.forward_ms.or(self.backward_ms).is_some() || self.accelerator.is_some() {
            return Ok(Some(FromStats { model, times: None }));
        }
        require(self.seq_len.is_none_or(|seq_len| seq_len == model.positions), || {
            let (path, tokens) = (path.display(), model.positions);
            format!("the times in {path} hold for --seq-len {tokens}; for another, give --forward-ms or --accelerator")
        })?;
        let times = PassTimes { forward: times.forward.scaled(batches), backward: times.backward.scaled(batches) };
        Ok(Some(FromStats { model, times: Some(times) }))
    }

    /// Returns the stats file.
    fn adopt_positional(&mut self, mode: Mode) -> Result<PathBuf> {
        let (flags, form) = (numbered_flags(mode), positional_form(mode));
        let (name, numbers, base) = match &self.positional[..] {
            [name, numbers @ .., base] if numbers.len() == flags.len() => (name, numbers, base),
            words => {
                let (mode, words) = (mode.name(), words.join(" "));
                let words = printable(&words);
                return Err(usage(format!("unexpected `{words}`; {mode} takes flags, or DLNetBench's `{form}`")));
            }
        };
        let repeated = |flag: &str| format!("`{form}` already gives --{flag}; leave the flag out");
        require(self.model.is_none(), || repeated("model"))?;
        for (&flag, text) in flags.iter().zip(numbers) {
            let given = &mut self.parallelism;
            let (value, most) = match flag {
                "buckets" => (&mut given.buckets, MAX_PIECES),
                "units" => (&mut given.units, MAX_PIECES),
                "microbatches" => (&mut given.microbatches, MAX_PIECES),
                "shard" => (&mut given.shard, MAX_RANKS),
                "pp" => (&mut given.pp, MAX_RANKS),
                "tp" => (&mut given.tp, MAX_RANKS),
                _ => (&mut given.ep, MAX_RANKS),
            };
            require(value.is_none(), || repeated(flag))?;
            *value = text.parse().ok().filter(|number| (1..=most).contains(number));
            require(value.is_some(), || {
                let (word, text) = (flag.to_uppercase(), printable(text));
                format!("in `{form}`, {word} is `{text}`; give a whole number from 1 to {most}")
            })?;
        }
        require(self.parallelism.bucket_mb.is_none() || !mode.has(Axis::Ddp), || {
            format!("`{form}` asks for equal buckets; leave --bucket-mb out")
        })?;
        Stats::locate(name, Path::new(base))
    }
}
