//! Walks one file from end to end, and finds its way back after damage.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use rustc_hash::FxHashSet;

use super::collector::{Collector, Operators};
use super::device::TraceDevice;
use super::event::RawEvent;
use super::number::integer;
use super::process_group::ProcessGroup;
use super::source::JsonSource;
use crate::import::profile::Reduced;
use crate::import::profile::json::{self, JsonCursor, Scan, ScanError, text};
use crate::import::profile::limits::{MAX_GROUP_MEMBERS, MAX_RANKS};
use crate::units::{Nanos, Rank};

/// Small enough to stay in a core's cache between inflating and scanning.
const WINDOW_BYTES: usize = 256 << 10;
/// Top-level keys, at which reading can take up again.
const TOP_LEVEL_KEYS: [&[u8]; 5] =
    [b"traceEvents", b"baseTimeNanoseconds", b"distributedInfo", b"host_name", b"traceName"];

/// What one file says, or one rank's part of a merged file.
#[derive(Default, serde::Serialize, serde::Deserialize)]
pub struct TraceDocument {
    pub path: PathBuf,
    pub host: Option<String>,
    /// What its times count from.
    pub base: Option<Nanos>,
    /// That of its first event, or of its first step on a CPU.
    pub first_time: Option<Nanos>,
    pub job: DistributedInfo,
    pub devices: Vec<TraceDevice>,
    /// Whether it has Gloo operations and no NCCL kernel, so that its operators matter.
    pub is_of_gloo: bool,
    /// How many events were skipped, and where the first begins.
    pub damage: Option<(u64, String)>,
    /// Where the file ends, if too soon.
    pub cut: Option<String>,
}

/// `distributedInfo`.
#[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
pub struct DistributedInfo {
    pub rank: Option<Rank>,
    pub world_size: Option<u32>,
    pub groups: Vec<ProcessGroup>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Nesting {
    Top,
    Events,
    Nothing,
}

struct DocumentReader {
    document: TraceDocument,
    collector: Collector,
    within: Nesting,
    /// What encloses the events, once they have begun.
    around_events: Option<Nesting>,
    events_begin_again: bool,
}

impl Reduced for TraceDocument {
    const FORMAT: &str = "PyTorch";

    fn read(path: &Path) -> Result<Self> {
        let read = |operators| Self::from_source(JsonSource::open(path, WINDOW_BYTES)?, operators);
        // Operators are most of any trace, and come before what tells whether they are needed.
        let first = read(Operators::Skipped)?;
        Ok(Self { path: path.to_owned(), ..if first.is_of_gloo { read(Operators::Kept)? } else { first } })
    }
}

impl TraceDocument {
    pub fn from_source(mut source: JsonSource, operators: Operators) -> Result<Self> {
        let (within, around_events) = match source.peek()? {
            Some(b'{') => (Nesting::Top, None),
            Some(b'[') => (Nesting::Events, Some(Nesting::Nothing)),
            _ => bail!("there is no JSON at {}; export it again", source.place()),
        };
        source.advance(1);
        let (document, collector) = (Self::default(), Collector::new(operators));
        let mut reader = DocumentReader { document, collector, within, around_events, events_begin_again: false };
        reader.run(&mut source)?;

        let DocumentReader { mut document, collector, within, .. } = reader;
        let DistributedInfo { rank, world_size, .. } = document.job;
        ensure!(
            world_size.unwrap_or(0) <= MAX_RANKS && rank.is_none_or(|rank| rank.0 < world_size.unwrap_or(MAX_RANKS)),
            "its distributedInfo has a rank outside its world, or a world of over {MAX_RANKS} ranks; export it again"
        );
        document.cut = (source.is_cut || within != Nesting::Nothing).then(|| source.place_of_end());
        document.is_of_gloo = collector.is_of_gloo();
        document.devices = collector.finish();
        // Host events are written thread by thread, so a cut may take those of any time.
        for device in document.devices.iter_mut().filter(|_| document.is_of_gloo && document.cut.is_some()) {
            device.record.gaps.extend(device.record.extent());
        }
        let called = document.devices.iter().flat_map(|device| &device.calls).map(|call| &call.group);
        let groups: FxHashSet<&ProcessGroup> = called.chain(&document.job.groups).collect();
        let members: u64 = groups.iter().filter_map(|group| group.size).map(u64::from).sum();
        ensure!(
            members <= MAX_GROUP_MEMBERS,
            "its process groups have over {MAX_GROUP_MEMBERS} members in all; export it again"
        );
        Ok(document)
    }
}

impl DocumentReader {
    fn run(&mut self, source: &mut JsonSource) -> Result<()> {
        while let Some(byte) = source.peek()? {
            let outcome = match (self.within, byte) {
                (Nesting::Events, b'{') => source.scan(|cursor| self.event(cursor, false))?,
                (Nesting::Top, b'"') => source.scan(|cursor| self.member(cursor, false))?,
                (Nesting::Top | Nesting::Events, b',') | (Nesting::Events, b']') | (Nesting::Top, b'}') => {
                    self.within = match byte {
                        b',' => self.within,
                        b']' => self.around_events.unwrap_or(Nesting::Top),
                        _ => Nesting::Nothing,
                    };
                    source.advance(1);
                    Ok(())
                }
                _ => Err(ScanError::Damaged),
            };
            match outcome {
                Ok(()) => {}
                Err(ScanError::Unfinished) => break,
                Err(_) => {
                    let place = source.place();
                    source.advance(1);
                    let lost = self.recover(source)?;
                    self.document.damage.get_or_insert((0, place)).0 += lost.max(1);
                }
            }
            ensure!(
                !self.events_begin_again,
                "a second list of events begins at {}; give each trace in a file of its own",
                source.place()
            );
            ensure!(
                !self.collector.is_overfull(),
                "by {} it has too many distinct kernels or GPUs; capture fewer iterations",
                source.place()
            );
        }
        Ok(())
    }

    /// Reads the next thing that is surely an event or a top-level member. Quotes cannot be counted on to find it.
    /// Says how many events lay before it.
    #[cold]
    fn recover(&mut self, source: &mut JsonSource) -> Result<u64> {
        let mut lost = 0;
        while let Some(byte) = source.seek(|byte| matches!(byte, b'{' | b'"'))? {
            let found = match byte {
                b'"' => source.scan(|cursor| self.member(cursor, true))?,
                _ if self.around_events.is_some() => source.scan(|cursor| self.event(cursor, true))?,
                _ => Err(ScanError::Damaged),
            };
            if found.is_ok() {
                break;
            }
            lost += u64::from(source.unread().starts_with(b"\"ph\""));
            source.advance(1);
        }
        Ok(lost)
    }

    #[inline]
    fn event(&mut self, cursor: &mut JsonCursor, is_lost: bool) -> Scan<()> {
        let mut event = RawEvent::default();
        event.fill(cursor)?;
        if is_lost && event.phase.is_empty() {
            return Err(ScanError::Damaged);
        }
        self.within = Nesting::Events;
        self.collector.add(&event)
    }

    fn member(&mut self, cursor: &mut JsonCursor, is_lost: bool) -> Scan<()> {
        let key = cursor.key()?;
        if is_lost && !TOP_LEVEL_KEYS.contains(&key) {
            return Err(ScanError::Damaged);
        }
        if key == b"traceEvents" {
            cursor.expect(b'[')?;
            self.events_begin_again = self.around_events.replace(Nesting::Top).is_some();
            self.within = Nesting::Events;
            return Ok(());
        }
        let value = cursor.value()?;
        // A bad byte within a number would otherwise pass for its end.
        if !matches!(cursor.peek()?, b',' | b'}') {
            return Err(ScanError::Damaged);
        }
        match key {
            b"baseTimeNanoseconds" => self.document.base = integer(value).map(Nanos),
            b"host_name" => self.document.host = text(value),
            b"distributedInfo" if value.starts_with(b"{") => self.document.job = DistributedInfo::parse(value)?,
            _ => {}
        }
        self.within = Nesting::Top;
        Ok(())
    }
}

impl DistributedInfo {
    fn parse(object: &[u8]) -> Scan<Self> {
        let [rank, world_size, groups] = json::members(object, ["rank", "world_size", "pg_config"])?;
        let groups = json::entries(groups).into_iter().filter_map(ProcessGroup::parse).collect();
        Ok(Self { rank: integer(rank).map(Rank), world_size: integer(world_size), groups })
    }
}
