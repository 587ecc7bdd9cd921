//! Opens a trace: its structure at once, and its timestamps on demand.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use integer_encoding::VarInt;

use super::block::{CHECKSUM_BYTES, MAGIC, MAX_BLOCK_BYTES, PREAMBLE_BYTES, VERSION, from_json, kind, take, unframe};
use super::calls::{self, CallValues};
use super::energy::EnergyRecord;
use super::last_state::{LastState, read_hang};
use super::records::{GroupRecord, Header, Sequence};
use super::structure::{CallRecord, StructureRecord, SymbolId, ThreadStructure};
use super::times::BlockTotals;
use crate::trace::clock::ClockSample;
use crate::units::Nanos;

/// Where a block lies. No file stays open, since a run can have more ranks than a process may have files.
#[derive(Clone, Copy, Debug)]
pub struct BlockLocation {
    pub offset: u64,
    length: u32,
}

impl BlockLocation {
    pub fn read_body(self, path: &Path) -> Result<Vec<u8>> {
        let mut block = vec![0; self.length as usize];
        File::open(path)?.read_exact_at(&mut block, self.offset)?;
        Ok(unframe(&block).context("it changed while it was being read")?.1.to_vec())
    }

    /// The context of an error that is found after the file was opened.
    pub fn unusable(self, path: &Path) -> String {
        format!("cannot use {}: {}", path.display(), self.malformed())
    }

    fn malformed(self) -> String {
        format!("the block at byte {} is malformed, or needs a later skewbench", self.offset)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct TimesBlock {
    pub place: BlockLocation,
    pub sequence: u32,
}

/// One thread of a recorded program.
#[derive(Debug, Default)]
pub struct ThreadRecord {
    pub structure: ThreadStructure,
    blocks: Vec<BlockLocation>,
    /// In those blocks. Where the file is cut short, the structure may have more.
    timed_calls: u64,
}

#[derive(Debug)]
pub struct TraceFile {
    pub path: PathBuf,
    pub header: Header,
    pub sequences: Vec<Sequence>,
    pub clock: Vec<ClockSample>,
    pub blocks: Vec<TimesBlock>,
    pub energy: Vec<BlockLocation>,
    /// Of a recorded program.
    pub communicators: Vec<GroupRecord>,
    pub threads: BTreeMap<u32, ThreadRecord>,
    pub iterations: u64,
    /// Over all iterations, compute included. Of a recorded program, its calls.
    pub operations: u64,
    /// Why the file is not the whole record of a finished run.
    pub incomplete: Option<String>,
    pub last_state: Option<LastState>,
}

const NOT_ENDED: &str = "the run did not end";

impl TraceFile {
    /// Reads up to the last whole block. `None` if not even the header is whole.
    pub fn open(path: &Path) -> Result<Option<Self>> {
        Self::read(path, None)
    }

    /// The same without `blocks` and `clock`, and with the first sequence only. It takes no longer
    /// for a long run, unless the file lacks its end.
    pub fn outline(path: &Path) -> Result<Option<Self>> {
        Self::read(path, EndBlock::of_file(path)?)
    }

    /// `None` if it is not whole.
    pub fn header(path: &Path) -> Result<Option<Header>> {
        Ok(Self::begin(path)?.map(|(header, _)| header))
    }

    /// In file order.
    pub fn energy_records(&self) -> impl Iterator<Item = Result<EnergyRecord>> {
        let read = |place: &BlockLocation| from_json(&place.read_body(&self.path)?);
        self.energy.iter().map(move |place| read(place).with_context(|| place.unusable(&self.path)))
    }

    /// Those of one of `threads`, in order.
    pub fn each_call(
        &self,
        thread: u32,
        mut visit: impl FnMut(SymbolId, &CallRecord, &CallValues) -> Result<()>,
    ) -> Result<()> {
        let ThreadRecord { structure, blocks, .. } = &self.threads[&thread];
        let mut order = structure.in_order().map(|(symbol, call)| (call.begins.len(), (symbol, call)));
        for place in blocks {
            let visit = |(symbol, call), timed: &CallValues| visit(symbol, call, timed);
            let read = place.read_body(&self.path).and_then(|body| calls::decode(&body, || order.next(), visit));
            read.with_context(|| place.unusable(&self.path))?;
        }
        Ok(())
    }

    fn begin(path: &Path) -> Result<Option<(Header, BlockReader)>> {
        let mut blocks =
            BlockReader { input: BufReader::new(File::open(path)?), offset: PREAMBLE_BYTES, block: Vec::new() };
        let mut preamble = Vec::new();
        blocks.input.by_ref().take(PREAMBLE_BYTES).read_to_end(&mut preamble)?;
        let Ok(preamble) = <[u8; PREAMBLE_BYTES as usize]>::try_from(preamble) else { return Ok(None) };
        let [magic @ .., a, b, c, d] = preamble;
        ensure!(&magic == MAGIC, "it is not a skewbench trace");
        let version = u32::from_le_bytes([a, b, c, d]);
        ensure!(
            (1..=VERSION).contains(&version),
            "it has trace format version {version}, and this skewbench reads up to version {VERSION}; upgrade skewbench"
        );

        let NextBlock::Block(kind::HEADER, body, _) = blocks.next()? else { return Ok(None) };
        let header: Header = from_json(body).context("its header is malformed")?;
        header.check()?;
        Ok(Some((header, blocks)))
    }

    fn read(path: &Path, end: Option<EndBlock>) -> Result<Option<Self>> {
        let Some((header, mut blocks)) = Self::begin(path)? else { return Ok(None) };
        let incomplete = Some(NOT_ENDED.to_owned());
        let mut file = Self {
            path: path.to_owned(),
            header,
            sequences: Vec::new(),
            clock: Vec::new(),
            blocks: Vec::new(),
            energy: Vec::new(),
            communicators: Vec::new(),
            threads: BTreeMap::new(),
            iterations: 0,
            operations: 0,
            incomplete,
            last_state: None,
        };
        loop {
            if let Some(EndBlock { complete, iterations, operations }) = end.filter(|_| !file.sequences.is_empty()) {
                return Ok(Some(Self { iterations, operations, incomplete: stopped_early(complete), ..file }));
            }
            let offset = blocks.offset;
            let why = match blocks.next()? {
                NextBlock::Block(kind, body, place) => {
                    file.add(kind, body, place).with_context(|| place.malformed())?;
                    continue;
                }
                NextBlock::End => return Ok(Some(file)),
                NextBlock::CutShort => "cut short",
                NextBlock::Damaged => "damaged",
            };
            file.incomplete = Some(format!("{} is {why} at byte {offset}", path.display()));
            return Ok(Some(file));
        }
    }

    fn add(&mut self, kind: u8, mut body: &[u8], place: BlockLocation) -> Result<()> {
        match kind {
            kind::SEQUENCE => {
                let mut sequence: Sequence = from_json(body)?;
                sequence.check(&self.header)?;
                // Those of all ranks are held at once.
                sequence.ops.shrink_to_fit();
                sequence.order.shrink_to_fit();
                self.sequences.push(sequence);
            }
            kind::TIMES => {
                let totals = BlockTotals::read(&mut body)?;
                ensure!((totals.sequence as usize) < self.sequences.len(), "it repeats a sequence that is not defined");
                ensure!(
                    totals.first_iteration == self.iterations,
                    "it does not follow on from iteration {}",
                    self.iterations
                );
                self.iterations = self.iterations.saturating_add(totals.repetitions);
                let each = self.sequences[totals.sequence as usize].order.len() as u64;
                self.operations = self.operations.saturating_add(totals.repetitions.saturating_mul(each));
                self.blocks.push(TimesBlock { place, sequence: totals.sequence });
                self.incomplete.get_or_insert_with(|| NOT_ENDED.to_owned());
            }
            kind::STRUCTURE => {
                let record: StructureRecord = from_json(body)?;
                self.communicators.extend_from_slice(&record.communicators);
                self.threads.entry(record.thread).or_default().structure.add(record, &self.header)?;
            }
            kind::CALLS => {
                let (thread, calls) = calls::totals(&mut body)?;
                let thread = self.threads.entry(thread).or_default();
                thread.timed_calls = thread.timed_calls.saturating_add(calls);
                ensure!(thread.timed_calls == thread.structure.calls(), "its calls are not those of its structure");
                thread.blocks.push(place);
                self.operations += calls;
                self.incomplete.get_or_insert_with(|| NOT_ENDED.to_owned());
            }
            kind::CLOCK => {
                let mut time = || take(&mut body).map(Nanos);
                self.clock.push(ClockSample { at: time()?, ahead: time()?, error: time()? });
            }
            kind::END => self.incomplete = stopped_early(body.first() == Some(&1)),
            kind::HANG => {
                self.last_state = read_hang(body)?;
                self.last_state.iter().try_for_each(|state| state.check(self.header.rank, self.header.world_size))?;
            }
            kind::ENERGY => self.energy.push(place),
            kind::HEADER => bail!("it is a second header"),
            // A later release may add kinds; they never change the meaning of these.
            _ => {}
        }
        Ok(())
    }
}

fn stopped_early(complete: bool) -> Option<String> {
    (!complete).then(|| "the run was stopped early".to_owned())
}

/// The last block of a whole file. Its length is fixed, so that it is found without reading the rest.
#[derive(Clone, Copy)]
pub(super) struct EndBlock {
    pub complete: bool,
    pub iterations: u64,
    operations: u64,
}

impl EndBlock {
    pub fn of_file(path: &Path) -> Result<Option<Self>> {
        let (file, mut block) = (File::open(path)?, [0; 2 + 17 + CHECKSUM_BYTES]);
        let Some(offset) = file.metadata()?.len().checked_sub(block.len() as u64) else { return Ok(None) };
        file.read_exact_at(&mut block, offset)?;
        let Some((kind::END, [complete, counts @ ..])) = unframe(&block) else { return Ok(None) };
        let (&[iterations, operations], _) = counts.as_chunks() else { return Ok(None) };
        Ok(Some(Self {
            complete: *complete == 1,
            iterations: u64::from_le_bytes(iterations),
            operations: u64::from_le_bytes(operations),
        }))
    }
}

enum NextBlock<'a> {
    Block(u8, &'a [u8], BlockLocation),
    End,
    CutShort,
    Damaged,
}

struct BlockReader {
    input: BufReader<File>,
    offset: u64,
    block: Vec<u8>,
}

impl BlockReader {
    /// Whether there were `count` more bytes to read.
    fn extend(&mut self, count: usize) -> Result<bool> {
        Ok(self.input.by_ref().take(count as u64).read_to_end(&mut self.block)? == count)
    }

    fn next(&mut self) -> Result<NextBlock<'_>> {
        self.block.clear();
        if !self.extend(1)? {
            return Ok(NextBlock::End);
        }
        let length = loop {
            if !self.extend(1)? {
                return Ok(NextBlock::CutShort);
            }
            match u64::decode_var(&self.block[1..]) {
                Some((length, _)) if length <= MAX_BLOCK_BYTES as u64 => break length as usize,
                None if self.block.len() < 6 => {}
                _ => return Ok(NextBlock::Damaged),
            }
        };
        if !self.extend(length + CHECKSUM_BYTES)? {
            return Ok(NextBlock::CutShort);
        }
        let place = BlockLocation { offset: self.offset, length: self.block.len() as u32 };
        self.offset += self.block.len() as u64;
        Ok(unframe(&self.block).map_or(NextBlock::Damaged, |(kind, body)| NextBlock::Block(kind, body, place)))
    }
}
