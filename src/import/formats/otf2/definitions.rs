//! What an archive says of its ranks, regions and communicators, and of each location's own ids and clock.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustc_hash::FxHashMap;

use super::records::{RecordFields, each_record};
use crate::trace::exported::RANK_PROPERTY;
use crate::units::Nanos;

const PARADIGM_MPI: u8 = 4;
const COMM_LOCATIONS: u8 = 4;
const COMM_GROUP: u8 = 5;
const SUBSTRATE_POSIX: u8 = 1;
const COMPRESSION_NONE: u8 = 1;
/// The format allows none smaller.
const MIN_CHUNK_BYTES: u64 = 256 << 10;
pub const ANCHOR_MARK: &[u8] = b"\x03\x42OTF2\0";
/// All that is needed of it comes first.
const MAX_ANCHOR_BYTES: u64 = 1 << 16;
/// The mark, and five bytes of versions.
const ANCHOR_START_BYTES: usize = 12;

pub struct Anchor {
    pub event_chunk: usize,
    definition_chunk: usize,
    pub creator: String,
    /// Of the locations' files.
    folder: PathBuf,
}

impl Anchor {
    pub fn read(path: &Path) -> Result<Self> {
        let mut bytes = Vec::new();
        File::open(path)?.take(MAX_ANCHOR_BYTES).read_to_end(&mut bytes)?;
        let mut fields = RecordFields(
            bytes.get(ANCHOR_START_BYTES..).filter(|_| bytes.starts_with(ANCHOR_MARK)).unwrap_or_default(),
        );
        let mut read = || {
            let chunks = [fields.full()?, fields.full()?];
            let storage = [fields.byte()?, fields.byte()?];
            let (_locations, _definitions, _machine) = (fields.full()?, fields.full()?, fields.text()?);
            Some((chunks.map(|bytes| bytes as usize), storage, fields.text()?))
                .filter(|_| chunks.iter().all(|&bytes| bytes >= MIN_CHUNK_BYTES))
        };
        let ([event_chunk, definition_chunk], storage, creator) =
            read().context("it is cut short or damaged; copy it again")?;
        ensure!(
            storage == [SUBSTRATE_POSIX, COMPRESSION_NONE],
            "its events are not in plain files; record with SCOREP_TRACING_USE_SION=false"
        );
        Ok(Self { event_chunk, definition_chunk, creator, folder: path.with_extension("") })
    }

    pub fn file_of(&self, location: u64, extension: &str) -> PathBuf {
        self.folder.join(format!("{location}.{extension}"))
    }
}

#[derive(Default)]
pub struct GlobalDefinitions {
    ticks_per_second: u64,
    first_tick: u64,
    strings: FxHashMap<u64, String>,
    /// Each one's name and class.
    nodes: FxHashMap<u64, [u64; 2]>,
    /// Each one's node.
    processes: FxHashMap<u64, u64>,
    /// By process: their names and values.
    properties: FxHashMap<u64, Vec<[u64; 2]>>,
    /// Each one's name and process.
    pub locations: BTreeMap<u64, [u64; 2]>,
    /// Each one's name and description, and its paradigm.
    regions: FxHashMap<u64, ([u64; 2], u8)>,
    /// A location of each rank of MPI's world.
    pub world: Vec<u64>,
    /// Each one's members, as places in `world`.
    groups: FxHashMap<u64, Vec<u64>>,
    /// Each one's name and group.
    communicators: FxHashMap<u64, [u64; 2]>,
}

impl GlobalDefinitions {
    pub fn read(path: &Path, anchor: &Anchor) -> Result<Self> {
        let (file, mut all) = (path.with_extension("def"), Self::default());
        let is_whole = each_record(&file, anchor.definition_chunk, false, |kind, fields| all.add(kind, fields))
            .context("it needs its .def file and its folder beside it, unpacked")?;
        ensure!(is_whole && all.ticks_per_second > 0, "{} is cut short or damaged; copy it again", file.display());
        Ok(all)
    }

    fn add(&mut self, kind: u8, mut fields: RecordFields<'_>) -> Option<()> {
        match kind {
            5 => [self.ticks_per_second, self.first_tick] = fields.numbers()?,
            10 => _ = self.strings.insert(fields.number()?, fields.text()?),
            12 => _ = self.nodes.insert(fields.number()?, fields.numbers()?),
            13 => {
                let ([id, _name], _kind, node) = (fields.numbers()?, fields.byte()?, fields.number()?);
                self.processes.insert(id, node);
            }
            14 => {
                let ([id, name], _kind, [_events, process]) = (fields.numbers()?, fields.byte()?, fields.numbers()?);
                self.locations.insert(id, [name, process]);
            }
            15 => {
                let ([id, name, description], _kind, _source) =
                    (fields.numbers()?, fields.byte()?, fields.numbers::<3>()?);
                let paradigm = fields.number().and(fields.byte()).and(fields.byte());
                self.regions.insert(id, ([name, description], paradigm.unwrap_or_default()));
            }
            18 => {
                let ([id, _name], _kind, count) = (fields.numbers()?, fields.byte()?, fields.number()?);
                let members = (0..count).map(|_| fields.number()).collect::<Option<_>>()?;
                // EZTrace gives one id to a group of each kind.
                match [fields.byte()?, fields.byte()?] {
                    [COMM_LOCATIONS, PARADIGM_MPI] => self.world = members,
                    [COMM_GROUP, PARADIGM_MPI] => _ = self.groups.insert(id, members),
                    _ => {}
                }
            }
            28 => {
                let [process, name, text] = fields.numbers()?;
                self.properties.entry(process).or_default().push([name, text]);
            }
            22 => _ = self.communicators.insert(fields.number()?, fields.numbers()?),
            _ => {}
        }
        Some(())
    }

    fn string(&self, id: u64) -> &str {
        self.strings.get(&id).map_or("", String::as_str)
    }

    pub fn nanos(&self, ticks: u64) -> Nanos {
        let nanos =
            (i128::from(ticks) - i128::from(self.first_tick)) * 1_000_000_000 / i128::from(self.ticks_per_second);
        Nanos(nanos.clamp(i64::MIN.into(), i64::MAX.into()) as i64)
    }

    /// Of a process. EZTrace puts the program where a host would be.
    pub fn host(&self, process: u64) -> Option<&str> {
        let [name, class] = self.nodes.get(self.processes.get(&process)?)?;
        (self.string(*class) == "node").then(|| self.string(*name))
    }

    /// A process's parts of `RANK_PROPERTY`, joined.
    pub fn property(&self, process: u64) -> String {
        let own = self.properties.get(&process).into_iter().flatten();
        own.filter(|[name, _]| self.string(*name) == RANK_PROPERTY).map(|[_, part]| self.string(*part)).collect()
    }

    pub fn location_name(&self, id: u64) -> &str {
        self.locations.get(&id).map_or("", |[name, _]| self.string(*name))
    }

    /// Its name, and whether it is a call of MPI. EZTrace says that only by the name.
    pub fn region(&self, id: u64) -> (&str, bool) {
        let (name, paradigm) =
            self.regions.get(&id).map_or(("unnamed", 0), |&([name, _], paradigm)| (self.string(name), paradigm));
        (name, paradigm == PARADIGM_MPI || name.get(..4).is_some_and(|start| start.eq_ignore_ascii_case("mpi_")))
    }

    pub fn description(&self, region: u64) -> &str {
        self.regions.get(&region).map_or("", |([_, description], _)| self.string(*description))
    }

    /// Its name, and its members as places in `world`.
    pub fn communicator(&self, id: u64) -> Option<(&str, &[u64])> {
        let [name, group] = self.communicators.get(&id)?;
        Some((self.string(*name), self.groups.get(group)?))
    }
}

/// A location may number regions and communicators in its own way, and have a clock of its own.
#[derive(Default)]
pub struct LocalDefinitions {
    regions: FxHashMap<u64, u64>,
    communicators: FxHashMap<u64, u64>,
    /// At some ticks, ascending: what must be added to them.
    pub offsets: Vec<(u64, i64)>,
}

impl LocalDefinitions {
    pub fn read(anchor: &Anchor, location: u64) -> Result<Self> {
        let (file, mut own) = (anchor.file_of(location, "def"), Self::default());
        let is_whole =
            !file.exists() || each_record(&file, anchor.definition_chunk, false, |kind, fields| own.add(kind, fields))?;
        ensure!(is_whole, "{} is cut short or damaged; copy it again", file.display());
        own.offsets.sort_unstable();
        own.offsets.dedup_by_key(|(tick, _)| *tick);
        Ok(own)
    }

    fn add(&mut self, kind: u8, mut fields: RecordFields<'_>) -> Option<()> {
        match (kind, fields) {
            (5, RecordFields([mapped @ (3 | 6), ..])) => {
                let (_, count, is_sparse) = (fields.byte(), fields.number()?, fields.byte()? != 0);
                let map = if *mapped == 3 { &mut self.regions } else { &mut self.communicators };
                for place in 0..count {
                    map.insert(if is_sparse { fields.number()? } else { place }, fields.number()?);
                }
            }
            (6, _) => self.offsets.push((fields.full()?, fields.number()?.cast_signed())),
            _ => {}
        }
        Some(())
    }

    pub fn region(&self, id: u64) -> u64 {
        self.regions.get(&id).copied().unwrap_or(id)
    }

    pub fn communicator(&self, id: u64) -> u64 {
        self.communicators.get(&id).copied().unwrap_or(id)
    }

    /// On the line through the nearest two offsets.
    pub fn corrected(&self, tick: u64) -> u64 {
        let after = self.offsets.partition_point(|&(at, _)| at < tick).min(self.offsets.len().saturating_sub(1)).max(1);
        let Some(&[(from, low), (to, high)]) = self.offsets.get(after - 1..=after) else { return tick };
        let drift = (high as f64 - low as f64) * tick.wrapping_sub(from).cast_signed() as f64 / (to - from) as f64;
        tick.wrapping_add_signed(low.saturating_add(drift.round() as i64))
    }
}
