//! The logs of NCCL's Inspector plugin: a line of JSON for each collective that a process finished.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::ids::{StreamId, ids};
use crate::import::compression;
use crate::import::format::{Importer, InputFormat};
use crate::import::profile::durations::{self, TimedCall, TimedEvent};
use crate::import::profile::limits::{MAX_RANKS, check_size};
use crate::import::profile::{self, DeviceRecord, Kernel, Profile, Readers, RecordBuilder, Reduced, pair};
use crate::numbering::Numbering;
use crate::stats::share;
use crate::text::{counted, decode};
use crate::trace::{Capabilities, Communicator, ComputeRecord, Omission, Process, RecordedEvent, Recording};
use crate::units::{MIB, Nanos, OpKind, Rank, Span};

/// A line with all its channels takes a few KB.
const MAX_LINE_BYTES: u64 = MIB;

pub static LOG: InputFormat = InputFormat {
    noun: "an NCCL Inspector log",
    listed_as: "an NCCL Inspector log",
    recognise: |_, head| {
        io::read_to_string(decode(head)).is_ok_and(|text| text.contains("\"inspector_output_format_version\""))
    },
    importer: Importer::Unmatched(load),
    reads_compressed: true,
    how_to_capture: "no collective of two ranks or more is in it. Set NCCL_INSPECTOR_DUMP_THREAD_INTERVAL_MICROSECONDS=500 \
        and NCCL_INSPECTOR_DUMP_VERBOSE=1",
};

ids! {
    /// A communicator's operations of one kind, which NCCL counts apart.
    struct CountedId;
}

#[derive(Serialize, Deserialize)]
struct LogLine {
    header: LineHeader,
    metadata: LineMetadata,
    #[serde(alias = "p2p_perf")]
    coll_perf: LinePerformance,
}

#[derive(Serialize, Deserialize)]
struct LineHeader {
    id: String,
    rank: u32,
    n_ranks: u32,
}

#[derive(Serialize, Deserialize)]
struct LineMetadata {
    hostname: String,
    pid: u32,
    dump_timestamp_us: i64,
}

#[derive(Serialize, Deserialize)]
struct LinePerformance {
    #[serde(alias = "p2p")]
    coll: String,
    #[serde(alias = "p2p_sn")]
    coll_sn: u64,
    #[serde(alias = "p2p_msg_size_bytes")]
    coll_msg_size_bytes: u64,
    #[serde(alias = "p2p_exec_time_us")]
    coll_exec_time_us: f64,
    p2p_peer: Option<u32>,
    event_trace_ts: Option<LineTimes>,
}

#[derive(Serialize, Deserialize)]
struct LineTimes {
    #[serde(default)]
    kernel_events: Vec<ChannelTimes>,
}

#[derive(Serialize, Deserialize)]
struct ChannelTimes {
    kernel_start_ts: i64,
    kernel_stop_ts: i64,
}

fn micros(micros: i64) -> Nanos {
    Nanos(micros.saturating_mul(1000))
}

impl LogLine {
    /// Over all channels, where the log is verbose.
    fn span(&self) -> Option<Span> {
        let channels = self.coll_perf.event_trace_ts.iter().flat_map(|times| &times.kernel_events);
        let spans = channels.map(|one| Span { start: micros(one.kernel_start_ts), end: micros(one.kernel_stop_ts) });
        spans.filter(|span| Nanos::ZERO < span.start && span.start <= span.end).reduce(Span::union)
    }

    fn kernel(&self, stream: StreamId) -> Kernel {
        let (LineHeader { id, rank, n_ranks }, LinePerformance { coll, p2p_peer, .. }) =
            (&self.header, &self.coll_perf);
        // The size is one rank's share of some.
        let (kind, shares) = match &*coll.to_lowercase() {
            "allreduce" => (OpKind::AllReduce, 1),
            "allgather" => (OpKind::AllGather, *n_ranks),
            "reducescatter" => (OpKind::ReduceScatter, *n_ranks),
            "broadcast" => (OpKind::Broadcast, 1),
            "reduce" => (OpKind::Reduce, 1),
            "send" => (OpKind::Send, 1),
            "recv" => (OpKind::Recv, 1),
            _ => (OpKind::Unknown, 0),
        };
        let whole = || Communicator { id: format!("{id} {coll}"), size: Some(*n_ranks), ..Communicator::default() };
        Kernel {
            communicator: Some(p2p_peer.map_or_else(whole, |peer| pair(id, *rank, peer))),
            peer: *p2p_peer,
            numbered: p2p_peer.is_none(),
            bytes: self.coll_perf.coll_msg_size_bytes.checked_mul(shares.into()).filter(|_| shares > 0),
            ..Kernel::of_kind(kind, if p2p_peer.is_some() { "SendRecv" } else { coll }, stream)
        }
    }
}

/// Its whole lines, and what is said of the others.
#[derive(Serialize, Deserialize)]
pub struct InspectorLog(Vec<LogLine>, Option<Omission>);

impl Reduced for InspectorLog {
    const FORMAT: &str = "Inspector";

    fn read(path: &Path) -> Result<Self> {
        read(path)
    }
}

fn read(path: &Path) -> Result<InspectorLog> {
    check_size(path)?;
    let mut reader = BufReader::new(decode(compression::open_bounded(path)?.reader));
    let (mut lines, mut damaged, mut text) = (Vec::new(), None, Vec::new());
    for number in 1u64.. {
        text.clear();
        // What precedes damage to a compressed file is kept.
        let read = reader.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut text);
        let read = match read {
            Err(error) if error.kind() == io::ErrorKind::FileTooLarge => bail!(error),
            read => read,
        };
        let is_sound = |line: &LogLine| line.header.rank < line.header.n_ranks && line.header.n_ranks <= MAX_RANKS;
        match serde_json::from_slice(&text).ok().filter(is_sound) {
            Some(line) => lines.push(line),
            None if read.is_ok() && text.trim_ascii().is_empty() => {}
            None => damaged.get_or_insert((0, number)).0 += 1,
        }
        if !matches!(read, Ok(1..)) {
            break;
        }
    }
    ensure!(
        !lines.is_empty(),
        "none of its lines is a whole record. Give it as the plugin wrote it: a record on each line, with its numbers unchanged"
    );
    lines.retain(|line| line.header.n_ranks > 1);
    let omission =
        |(count, first)| Omission::DamagedEvents { file: path.to_owned(), count, first: format!("line {first}") };
    Ok(InspectorLog(lines, damaged.map(omission)))
}

/// A rank's host and process, and which of that process's GPUs it is.
type LoggedRank<'a> = (&'a str, u32, u32);

/// Each rank's file, and its lines in order of series and number.
fn by_rank<'a>(
    files: &'a [PathBuf],
    logs: &'a [Vec<LogLine>],
) -> BTreeMap<LoggedRank<'a>, (&'a PathBuf, Vec<&'a LogLine>)> {
    let communicator = |line: &'a LogLine| (&*line.metadata.hostname, line.metadata.pid, &*line.header.id);
    let mut own_ranks = BTreeMap::<_, BTreeSet<u32>>::new();
    logs.iter()
        .flatten()
        .for_each(|line| _ = own_ranks.entry(communicator(line)).or_default().insert(line.header.rank));
    let mut ranks = BTreeMap::<_, (_, Vec<&LogLine>)>::new();
    for (file, line) in files.iter().zip(logs).flat_map(|(file, lines)| lines.iter().map(move |line| (file, line))) {
        let device = own_ranks[&communicator(line)].range(..line.header.rank).count() as u32;
        ranks.entry((&*line.metadata.hostname, line.metadata.pid, device)).or_insert((file, Vec::new())).1.push(line);
    }
    for (_, lines) in ranks.values_mut() {
        let key = |line: &&'a LogLine| {
            (&line.header.id, &line.coll_perf.coll, line.coll_perf.p2p_peer, line.coll_perf.coll_sn)
        };
        lines.sort_by_key(key);
        lines.dedup_by_key(|line| key(line));
    }
    ranks
}

fn load(files: &[PathBuf], readers: Readers) -> Result<Recording> {
    let (logs, damage): (Vec<_>, Vec<_>) =
        readers.read_each(files)?.into_iter().map(|InspectorLog(lines, damage)| (lines, damage)).unzip();
    let (ranks, mut series) = (by_rank(files, &logs), Numbering::<CountedId, _>::default());
    let is_collective = |line: &&LogLine| line.coll_perf.p2p_peer.is_none();
    let has_starts = logs.iter().flatten().filter(is_collective).all(|line| line.span().is_some());
    let events = Vec::from_iter(ranks.values().map(|(_, lines)| {
        // Only their times pair sends with receives.
        let usable =
            lines.iter().copied().filter(|line| if has_starts { line.span().is_some() } else { is_collective(line) });
        Vec::from_iter(usable.map(|line| {
            let LinePerformance { ref coll, coll_sn: number, coll_exec_time_us: length, .. } = line.coll_perf;
            let call = TimedCall {
                length: Nanos::from_f64(length.max(0.0) * 1e3),
                ended_by: micros(line.metadata.dump_timestamp_us),
            };
            TimedEvent { series: series.number((&line.header.id, coll)).0, number, kernel: line, call }
        }))
    }));
    // They are numbered here, since a `device` counts only within its process.
    let (ends, mut numbers) = (durations::common_ends(&events), (0..).map(Rank));
    let profiles = ranks.iter().zip(&events).map(|((&(host, pid, device), (file, _)), events)| {
        let mut record = RecordBuilder::default();
        for event in events {
            let placed = event.placed(record.kernels.number(event.kernel.kernel(StreamId(event.series))), &ends);
            record.events.push(RecordedEvent {
                span: event.kernel.span().filter(|_| has_starts).unwrap_or(placed.span),
                ..placed
            });
        }
        let origin = record.events.iter().map(|event| event.span.start).min();
        let (process, device) = (Some(Process { pid, name: None }), (device > 0).then_some(device));
        let rank = origin.and_then(|_| numbers.next());
        let records = vec![DeviceRecord { rank, process, device, ..record.finish() }];
        Profile {
            file: (*file).clone(),
            host: Some(host.to_owned()),
            origin,
            wall_clock: true,
            records,
            ..Profile::default()
        }
    });
    let capabilities = Capabilities { compute: ComputeRecord::Absent, ..Capabilities::default() };
    let mut recording =
        profile::assemble(counted(files.len(), "NCCL Inspector log"), capabilities, profiles.collect())?;
    recording.job.ranks_assumed = true;
    if !has_starts {
        durations::note(&mut recording, true);
    }
    recording.caveats.extend(damage.into_iter().flatten().chain(dropped(&events)));
    Ok(recording)
}

/// The plugin overwrites what it has not yet written, and skips small messages.
fn dropped(events: &[Vec<TimedEvent<&LogLine>>]) -> Option<Omission> {
    let pairs = events.iter().flat_map(|own| own.windows(2));
    // In a series, the lines without a peer come first.
    let counted = pairs.filter(|pair| pair[0].series == pair[1].series && pair[1].kernel.coll_perf.p2p_peer.is_none());
    let (kept, all) = counted.fold((0, 0usize), |(kept, all), pair| {
        (kept + 1, all.saturating_add((pair[1].number - pair[0].number) as usize))
    });
    (kept < all).then(|| Omission::DroppedCollectives { share: 1.0 - share(kept, all) })
}
