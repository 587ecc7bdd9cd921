//! The logs of NCCL's Inspector plugin: a line of JSON for each collective that a process finished.

mod log;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::PathBuf;

use anyhow::Result;

pub use self::log::InspectorLog;
use self::log::LogLine;
use crate::ids::{StreamId, ids};
use crate::import::format::{Importer, InputFormat};
use crate::import::profile::durations::{self, TimedEvent};
use crate::import::profile::{self, DeviceRecord, Profile, Readers, RecordBuilder};
use crate::numbering::Numbering;
use crate::stats::share;
use crate::text::{counted, decode};
use crate::trace::{Capabilities, ComputeRecord, Omission, Process, RecordedEvent, Recording};
use crate::units::Rank;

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
            let series = series.number((&line.header.id, &line.coll_perf.coll)).0;
            TimedEvent { series, number: line.coll_perf.coll_sn, kernel: line, call: line.call() }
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
