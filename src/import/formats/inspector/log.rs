//! One process's file.

use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::ids::StreamId;
use crate::import::compression;
use crate::import::profile::durations::TimedCall;
use crate::import::profile::limits::{MAX_RANKS, check_size};
use crate::import::profile::{Kernel, Reduced, pair};
use crate::text::decode;
use crate::trace::{Communicator, Omission};
use crate::units::{MIB, Nanos, OpKind, Span};

/// A line with all its channels takes a few KB.
const MAX_LINE_BYTES: u64 = MIB;

#[derive(Serialize, Deserialize)]
pub struct LogLine {
    pub header: LineHeader,
    pub metadata: LineMetadata,
    #[serde(alias = "p2p_perf")]
    pub coll_perf: LinePerformance,
}

#[derive(Serialize, Deserialize)]
pub struct LineHeader {
    pub id: String,
    pub rank: u32,
    n_ranks: u32,
}

#[derive(Serialize, Deserialize)]
pub struct LineMetadata {
    pub hostname: String,
    pub pid: u32,
    dump_timestamp_us: i64,
}

#[derive(Serialize, Deserialize)]
pub struct LinePerformance {
    #[serde(alias = "p2p")]
    pub coll: String,
    #[serde(alias = "p2p_sn")]
    pub coll_sn: u64,
    #[serde(alias = "p2p_msg_size_bytes")]
    coll_msg_size_bytes: u64,
    #[serde(alias = "p2p_exec_time_us")]
    coll_exec_time_us: f64,
    pub p2p_peer: Option<u32>,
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
    pub fn span(&self) -> Option<Span> {
        let channels = self.coll_perf.event_trace_ts.iter().flat_map(|times| &times.kernel_events);
        let spans = channels.map(|one| Span { start: micros(one.kernel_start_ts), end: micros(one.kernel_stop_ts) });
        spans.filter(|span| Nanos::ZERO < span.start && span.start <= span.end).reduce(Span::union)
    }

    pub fn call(&self) -> TimedCall {
        let length = Nanos::from_f64(self.coll_perf.coll_exec_time_us.max(0.0) * 1e3);
        TimedCall { length, ended_by: micros(self.metadata.dump_timestamp_us) }
    }

    pub fn kernel(&self, stream: StreamId) -> Kernel {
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
pub struct InspectorLog(pub Vec<LogLine>, pub Option<Omission>);

impl Reduced for InspectorLog {
    const FORMAT: &str = "Inspector";

    fn read(path: &Path) -> Result<Self> {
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
        Ok(Self(lines, damaged.map(omission)))
    }
}
