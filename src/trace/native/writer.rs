//! Appends blocks to a new trace file.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use super::block::{MAGIC, MAX_BLOCK_BYTES, frame, kind, pack, put};
use super::calls::CallsEncoder;
use super::energy::EnergyRecord;
use super::last_state::{LastState, hang_block};
use super::records::{GpuRecord, Header, Sequence};
use super::structure::StructureRecord;
use super::times::{Layout, TimesEncoder};
use crate::trace::clock::ClockSample;
use crate::units::{Nanos, Span};

/// A reader holds one block for each rank, so blocks stay small.
const FULL_BLOCK_BYTES: usize = 32 << 10;

/// An earlier skewbench would skip the calls, and find nothing.
const CALLS_VERSION: u32 = 2;

pub struct Writer {
    path: PathBuf,
    /// `None` where it is opened anew for each write.
    file: Option<File>,
    layout: Option<Arc<Layout>>,
    sequences: u32,
    open_block: Option<TimesEncoder>,
    /// Whole blocks that are not in the file yet.
    unwritten: Vec<u8>,
    iterations: u64,
    operations: u64,
}

impl Writer {
    /// Fails if the file exists. `version` is that of the sequences to come.
    pub fn create(path: &Path, header: &Header, version: u32) -> Result<Self> {
        let file = File::create_new(path).with_context(|| format!("cannot create {}", path.display()))?;
        let mut writer = Self {
            path: path.to_owned(),
            file: Some(file),
            layout: None,
            sequences: 0,
            open_block: None,
            unwritten: [&MAGIC[..], &version.to_le_bytes()].concat(),
            iterations: 0,
            operations: 0,
        };
        writer.add_json(kind::HEADER, header)?;
        writer.flush()?;
        Ok(writer)
    }

    /// For a recorded program.
    pub fn for_calls(path: &Path, header: &Header) -> Result<Self> {
        Self::create(path, header, CALLS_VERSION)
    }

    fn add_json(&mut self, kind: u8, record: &impl Serialize) -> Result<()> {
        let json = serde_json::to_vec(record)?;
        ensure!(
            json.len() <= MAX_BLOCK_BYTES,
            "an iteration has too many operations for {}; use --no-trace",
            self.path.display()
        );
        let mut body = Vec::new();
        pack(&mut body, &json);
        self.unwritten.extend(frame(kind, &body));
        Ok(())
    }

    /// Later iterations repeat this sequence.
    pub fn define(&mut self, sequence: &Sequence) -> Result<()> {
        self.close_block();
        self.add_json(kind::SEQUENCE, sequence)?;
        self.layout = Some(Arc::new(Layout::new(sequence)));
        self.sequences += 1;
        Ok(())
    }

    /// For a process that writes thousands of traces. The file is no longer held open, and `share`
    /// may swap the layout for an equal one that other writers use.
    pub fn become_one_of_many(&mut self, share: impl FnOnce(Arc<Layout>) -> Arc<Layout>) {
        self.file = None;
        self.layout = self.layout.take().map(share);
    }

    /// Adds an iteration. `spans` has one entry for each operation that is not fused.
    pub fn iteration(&mut self, begin: Nanos, spans: &[Span]) -> Result<()> {
        let layout = self.layout.as_ref().context("an iteration was recorded before its sequence")?;
        let block = self
            .open_block
            .get_or_insert_with(|| TimesEncoder::new(layout, self.sequences - 1, self.iterations, begin));
        block.push(layout, begin, spans);
        self.iterations += 1;
        self.operations += layout.len() as u64;
        if block.size() >= FULL_BLOCK_BYTES {
            self.flush()?;
        }
        Ok(())
    }

    /// Adds calls of a recorded program, and what they change in its structure.
    pub fn calls(&mut self, structure: &StructureRecord, calls: CallsEncoder) -> Result<()> {
        self.add_json(kind::STRUCTURE, structure)?;
        self.operations += calls.calls;
        self.unwritten.extend(frame(kind::CALLS, &calls.into_body(structure.thread)));
        Ok(())
    }

    pub fn gpu(&mut self, record: &GpuRecord) -> Result<()> {
        self.add_json(kind::GPU, record)
    }

    pub fn energy(&mut self, record: &EnergyRecord) -> Result<()> {
        self.add_json(kind::ENERGY, record)
    }

    pub fn clock(&mut self, sample: ClockSample) {
        let mut body = Vec::new();
        for time in [sample.at, sample.ahead, sample.error] {
            put(&mut body, time.0);
        }
        self.unwritten.extend(frame(kind::CLOCK, &body));
    }

    fn close_block(&mut self) {
        if let Some(block) = self.open_block.take() {
            self.unwritten.extend(frame(kind::TIMES, &block.into_body()));
        }
    }

    /// Hands everything so far to the operating system, where it outlives this process.
    pub fn flush(&mut self) -> Result<()> {
        self.close_block();
        self.with_file(|mut file| file.write_all(&self.unwritten))?;
        self.unwritten = Vec::new();
        Ok(())
    }

    /// Ends the file. `complete` says whether the run did all that it was asked to.
    pub fn finish(&mut self, complete: bool) -> Result<()> {
        self.close_block();
        let body = [&[u8::from(complete)][..], &self.iterations.to_le_bytes(), &self.operations.to_le_bytes()].concat();
        self.unwritten.extend(frame(kind::END, &body));
        self.flush()
    }

    /// Writes where the rank is stuck, or with `None` that it no longer is.
    pub fn last_state(&mut self, state: Option<&LastState>) -> Result<()> {
        self.close_block();
        self.unwritten.extend(hang_block(state)?);
        self.flush()?;
        self.sync()
    }

    pub fn iterations(&self) -> u64 {
        self.iterations
    }

    /// Network file systems report a full disk or quota only here.
    pub fn sync(&self) -> Result<()> {
        self.with_file(File::sync_data)
    }

    fn with_file(&self, act: impl FnOnce(&File) -> std::io::Result<()>) -> Result<()> {
        let done = match &self.file {
            Some(file) => act(file),
            None => File::options().append(true).open(&self.path).and_then(|file| act(&file)),
        };
        done.with_context(|| format!("cannot write {} (free some space, or choose another --out)", self.path.display()))
    }
}
