//! Dumps of PyTorch's flight recorder: a pickle or JSON for each rank.

mod dump;
mod entry;
mod pickle;
mod tree;

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use memchr::memmem;
use rustc_hash::FxHashMap;

pub use self::dump::DumpFile;
use self::dump::NamedGroup;
use crate::ids::{StreamId, TiVec};
use crate::import::format::{Importer, InputFormat};
use crate::import::profile::durations::{self, TimedCall, TimedEvent};
use crate::import::profile::limits::{MAX_GROUP_MEMBERS, MAX_RANKS};
use crate::import::profile::{self, DeviceRecord, Kernel, Profile, Readers, RecordBuilder};
use crate::numbering::Numbering;
use crate::progress;
use crate::sets::distinct;
use crate::text::{counted, decode, first_json_key, some_of};
use crate::trace::flight::{FlightCall, FlightCallId, FlightDumps, FlightGroup, FlightGroupId};
use crate::trace::{Capabilities, Communicator, ComputeRecord, Recording, WarningKind};
use crate::units::{OpKind, Rank};

/// So many files are held as they were read.
const FILES_AT_ONCE: usize = 256;

pub static DUMP: InputFormat = InputFormat {
    noun: "a flight-recorder dump",
    listed_as: "a flight-recorder dump",
    recognise: is_dump,
    importer: Importer::Unmatched(load),
    reads_compressed: true,
    how_to_capture: "the flight recorder was off. Set TORCH_FR_BUFFER_SIZE=2000 (in older releases \
        TORCH_NCCL_TRACE_BUFFER_SIZE) and TORCH_NCCL_DUMP_ON_TIMEOUT=1",
};

/// A profiler's trace has a `pg_config` too, but does not begin with one of a dump's keys.
fn is_dump(_: &Path, head: &[u8]) -> bool {
    const KEYS: [&str; 6] =
        ["pg_config", "pg_status", "nccl_comm_state", "comm_lib_version", "nccl_version", "entries"];
    let has = |bytes: &[u8], word: &&str| memmem::find(bytes, word.as_bytes()).is_some();
    let has_marks =
        |bytes: &[u8]| KEYS[..5].iter().chain(&["seq_id", "record_id", "frames"]).any(|word| has(bytes, word));
    if head.first() == Some(&pickle::PROTO) {
        return has_marks(head);
    }
    let text = io::read_to_string(decode(head).take(1024)).unwrap_or_default();
    first_json_key(&text).is_some_and(|key| key == "version" || KEYS.contains(&key)) && has_marks(text.as_bytes())
}

#[derive(Default)]
struct JobDumps {
    flight: FlightDumps,
    names: Numbering<FlightGroupId, String>,
    calls: Numbering<FlightCallId, (FlightCall, Option<u64>)>,
    /// For each dump, its file and its timed collectives.
    timed: Vec<(PathBuf, Vec<(usize, TimedCall)>)>,
}

fn load(paths: &[PathBuf], readers: Readers) -> Result<Recording> {
    let mut files = paths.iter().map(|path| Ok((dump::rank_of(path)?, path))).collect::<Result<Vec<_>>>()?;
    files.sort_unstable();
    // A rank may have saved both forms.
    files.dedup_by(|(_, later), (_, first)| later.with_extension("") == **first);
    profile::check_claims(files.iter().map(|(rank, path)| (*rank, path.as_path())))?;
    let (mut job, mut damaged) = (JobDumps::default(), Vec::new());
    progress::counted_stage("Reading files", files.len() as u64);
    for some in files.chunks(FILES_AT_ONCE) {
        let read = readers.try_each(&Vec::from_iter(some.iter().map(|&(_, path)| path.clone())));
        for (&(rank, path), file) in some.iter().zip(read) {
            job.flight.world_size = job.flight.world_size.max(rank.0 + 1);
            match file {
                Ok(file) => job.add(path, file),
                Err(error) => damaged.push(format!("{} ({error:#})", path.display())),
            }
        }
    }
    ensure!(!job.timed.is_empty(), "cannot use {}; dump or copy it again", some_of(&damaged));
    job.find_members(files[0].1)?;
    let (profiles, times) = job.profiles();
    let capabilities = Capabilities { compute: ComputeRecord::Absent, ..Capabilities::default() };
    let mut recording = profile::assemble(counted(profiles.len(), "flight-recorder dump"), capabilities, profiles)?;
    durations::note(&mut recording, times);
    recording.caveats.warnings.extend((!damaged.is_empty()).then(|| {
        WarningKind::UnreadableFiles
            .saying(format!("skipped {}, as if missing; dump or copy it again", some_of(&damaged)))
    }));
    recording.flight = Some(job.flight);
    Ok(recording)
}

impl JobDumps {
    fn add(&mut self, path: &Path, DumpFile { mut dump, groups, calls, timed }: DumpFile) {
        let groups: TiVec<FlightGroupId, _> = groups.into_iter().map(|group| self.group(group)).collect();
        let calls: TiVec<FlightCallId, _> = calls.into_iter().map(|call| self.calls.number(call)).collect();
        dump.entries.iter_mut().for_each(|entry| (entry.group, entry.call) = (groups[entry.group], calls[entry.call]));
        dump.counts.iter_mut().for_each(|(group, _)| *group = groups[*group]);
        self.flight.dumps.push(dump);
        self.timed.push((path.to_owned(), timed));
    }

    fn group(&mut self, NamedGroup { name, description, ranks }: NamedGroup) -> FlightGroupId {
        let (id, groups) = (self.names.number(name.clone()), &mut self.flight.groups);
        let is_default = description == "default_pg";
        let label = if matches!(&*description, "" | "undefined") { format!("pg {name}") } else { description };
        groups.extend((id == groups.next_key()).then(|| FlightGroup { label, ranks: Vec::new(), is_default }));
        if groups[id].ranks.is_empty() {
            let numbers = ranks.split(['[', ',', ']']).filter_map(|rank| rank.trim().parse().ok());
            groups[id].ranks = distinct(numbers.filter(|&rank| rank < MAX_RANKS).map(Rank));
            self.flight.world_size = self.flight.world_size.max(groups[id].ranks.last().map_or(0, |last| last.0 + 1));
        }
        id
    }

    /// Gloo lists no group's members.
    fn find_members(&mut self, first_file: &Path) -> Result<()> {
        let FlightDumps { world_size, groups, dumps, calls } = &mut self.flight;
        *calls = self.calls.keys.iter().map(|(call, _)| call.clone()).collect();
        let of_all = groups.iter().filter(|group| group.is_default && group.ranks.is_empty()).count() as u64;
        ensure!(
            of_all * u64::from(*world_size) <= MAX_GROUP_MEMBERS,
            "the process groups of the job of {} have over {MAX_GROUP_MEMBERS} members in all; dump it again",
            first_file.display()
        );
        let is_listed: TiVec<FlightGroupId, bool> = groups.iter().map(|group| !group.ranks.is_empty()).collect();
        for dump in dumps {
            let unlisted = dump.entries.iter().map(|entry| entry.group).filter(|&group| !is_listed[group]);
            distinct(unlisted).into_iter().for_each(|group| groups[group].ranks.push(dump.rank));
        }
        let unlisted = groups.iter_mut().zip(is_listed).filter(|(group, is_listed)| group.is_default && !is_listed);
        unlisted.for_each(|(group, _)| group.ranks = (0..*world_size).map(Rank).collect());
        Ok(())
    }

    /// Also says whether any has times.
    fn profiles(&self) -> (Vec<Profile>, bool) {
        let of_dumps = self.flight.dumps.iter().zip(&self.timed).map(|(dump, (_, timed))| {
            let events = timed.iter().map(|&(at, call)| (dump.entries[at], call));
            let mut events = Vec::from_iter(events.map(|(entry, call)| TimedEvent {
                series: entry.group.0,
                number: entry.number,
                kernel: entry.call,
                call,
            }));
            // A batch has one number.
            events.dedup_by_key(|event| (event.series, event.number));
            events
        });
        let events = Vec::from_iter(of_dumps);
        let (ends, mut is_listed) = (durations::common_ends(&events), vec![false; self.flight.groups.len()]);
        let origin = ends.earliest();
        let profiles = self.flight.dumps.iter().zip(&self.timed).zip(&events).map(|((dump, (file, _)), events)| {
            let mut record = RecordBuilder::default();
            // A rank without times keeps its place by this.
            record.kernels.number(Kernel::of_kind(OpKind::Unknown, "collective", StreamId(0)));
            let mut ops = FxHashMap::default();
            let events = Vec::from_iter(events.iter().map(|event| {
                let lists_ranks = || !std::mem::replace(&mut is_listed[event.series as usize], true);
                let add = || record.kernels.number(self.kernel(FlightGroupId(event.series), event.kernel, lists_ranks));
                event.placed(*ops.entry((event.series, event.kernel)).or_insert_with(add), &ends)
            }));
            let record = DeviceRecord { rank: Some(dump.rank), events, ..record.finish() };
            Profile {
                file: file.clone(),
                world_size: Some(self.flight.world_size),
                records: vec![record],
                origin,
                ..Profile::default()
            }
        });
        (profiles.collect(), origin.is_some())
    }

    /// One mention of a group's ranks is enough, and a large job has many.
    fn kernel(&self, id: FlightGroupId, call: FlightCallId, lists_ranks: impl FnOnce() -> bool) -> Kernel {
        let (group, (call, bytes)) = (&self.flight.groups[id], &self.calls.keys[call]);
        let (ranks, label) =
            (lists_ranks().then(|| group.ranks.clone()), (!group.is_default).then(|| group.label.clone()));
        let communicator =
            Some(Communicator { id: self.names.keys[id].clone(), ranks, label, ..Communicator::default() });
        Kernel { communicator, numbered: true, bytes: *bytes, ..Kernel::of_kind(call.kind, &call.name, StreamId(id.0)) }
    }
}
