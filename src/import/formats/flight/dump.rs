//! One rank's file, with groups and calls numbered as it first names them.

use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rustc_hash::{FxHashMap, FxHashSet};

use super::entry::{CallFields, EntryFields};
use super::pickle;
use super::tree::{DumpNode, DumpTree};
use crate::ids::TiVec;
use crate::import::compression;
use crate::import::profile::Reduced;
use crate::import::profile::durations::TimedCall;
use crate::import::profile::limits::MAX_RANKS;
use crate::numbering::Numbering;
use crate::text::decode;
use crate::trace::flight::{EntryState, FlightCall, FlightCallId, FlightEntry, FlightGroupId, GroupCounts, RankDump};
use crate::units::{MIB, Rank};

/// A buffer of 2,000 entries with their stacks takes a few MB.
const MAX_DUMP_BYTES: u64 = 256 * MIB;

#[derive(serde::Serialize, serde::Deserialize)]
pub struct NamedGroup {
    pub name: String,
    pub description: String,
    /// As recorded: `[0, 4]`.
    pub ranks: String,
}

#[derive(serde::Serialize, serde::Deserialize)]
pub struct DumpFile {
    pub dump: RankDump,
    pub groups: TiVec<FlightGroupId, NamedGroup>,
    /// Each with its bytes.
    pub calls: TiVec<FlightCallId, (FlightCall, Option<u64>)>,
    /// The collectives that were timed, with their places among the entries.
    pub timed: Vec<(usize, TimedCall)>,
}

/// The number that a file's name ends in, before any extension.
pub fn rank_of(path: &Path) -> Result<Rank> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let stem = name.trim_end_matches(|letter: char| letter.is_ascii_alphabetic() || letter == '.');
    let number = stem[stem.trim_end_matches(|letter: char| letter.is_ascii_digit()).len()..].parse().ok();
    number.filter(|&rank| rank < MAX_RANKS).map(Rank).with_context(|| {
        format!("only its name tells whose dump {} is; end it in the rank, as in trace_rank_3", path.display())
    })
}

impl Reduced for DumpFile {
    const FORMAT: &str = "flight recorder";

    fn read(path: &Path) -> Result<Self> {
        let fits = |length: u64| {
            ensure!(length <= MAX_DUMP_BYTES, "it is larger than {} MiB", MAX_DUMP_BYTES / MIB);
            Ok(length as usize)
        };
        let mut bytes = Vec::with_capacity(fits(path.metadata()?.len())? + 1);
        compression::open_bounded(path)?.reader.take(MAX_DUMP_BYTES + 1).read_to_end(&mut bytes)?;
        fits(bytes.len() as u64)?;
        let json =
            (bytes.first() != Some(&pickle::PROTO)).then(|| io::read_to_string(decode(&bytes[..]))).transpose()?;
        let mut tree = DumpTree::for_file(bytes.len());
        let root = match &json {
            Some(json) => tree.add_json(json)?,
            None => pickle::read(&bytes, &mut tree)?,
        };
        let file = Self::of(tree.node(root), rank_of(path)?);
        tree.check_visits().and(file)
    }
}

impl DumpFile {
    fn of(root: DumpNode<'_>, rank: Rank) -> Result<Self> {
        let (mut names, mut groups) = (Numbering::<FlightGroupId, &str>::default(), TiVec::new());
        let mut group_of = |name, description: &str, ranks: &str| {
            let id = names.number(name);
            let new = || NamedGroup {
                name: str::to_owned(name),
                description: description.to_owned(),
                ranks: ranks.to_owned(),
            };
            groups.extend((id == groups.next_key()).then(new));
            id
        };
        for (name, group) in root.field("pg_config").into_iter().flat_map(DumpNode::fields) {
            let [description, ranks] =
                ["desc", "ranks"].map(|key| group.field(key).and_then(DumpNode::text).unwrap_or_default());
            group_of(name, description, ranks);
        }
        let mut dump = RankDump {
            rank,
            entries: Vec::new(),
            counts: Vec::new(),
            records_messages: true,
            timeout: None,
            stacks: Vec::new(),
        };
        let (mut calls, mut known) =
            (TiVec::<_, (FlightCall, _)>::new(), FxHashMap::<CallFields<'_>, Option<FlightCallId>>::default());
        let (mut ids, mut stuck, mut timed, mut last) = (FxHashMap::default(), FxHashSet::default(), Vec::new(), None);
        for (place, fields) in
            root.field("entries").into_iter().flat_map(DumpNode::items).map(EntryFields::of).enumerate()
        {
            let add = || fields.call.call().map(|call| calls.push_and_get_key(call));
            let Some(call) = *known.entry(fields.call).or_insert_with(add) else { continue };
            let (kind, state, at) = (calls[call].0.kind, fields.state(), dump.entries.len());
            let number = fields.number(kind).with_context(|| format!("entry {place} lacks its name or its number"))?;
            let group = group_of(fields.group[0], fields.group[1], "");
            ids.extend(fields.group_id.map(|id| (id, group)));
            dump.entries.push(FlightEntry { group, call, number, state });
            dump.records_messages &= !fields.call.is_gloo();
            dump.timeout = dump.timeout.into_iter().chain(fields.timeout).min();
            let is_open = matches!(state, EntryState::Unfinished | EntryState::TimedOut);
            dump.stacks.extend((is_open && stuck.insert(group)).then(|| (at, fields.stack())));
            let timing = fields.timing().filter(|_| !kind.is_point_to_point());
            timed.extend(timing.map(|(length, ended_by)| (at, TimedCall { length, ended_by })));
            last = Some((at, fields));
        }
        dump.stacks.extend(last.map(|(at, fields)| (at, fields.stack())));
        ensure!(!groups.is_empty() || root.field("version").is_some(), "it has neither entries nor groups");
        dump.counts = counts(root, &groups, ids);
        Ok(Self { dump, groups, calls, timed })
    }
}

/// They go by the rank's own ids, which only entries tie to groups, and the rank that stopped may have none. But ids and
/// numeric names are given out in the same order, which is trusted where no entry contradicts it.
fn counts(
    root: DumpNode<'_>,
    groups: &TiVec<FlightGroupId, NamedGroup>,
    mut ids: FxHashMap<i64, FlightGroupId>,
) -> Vec<(FlightGroupId, GroupCounts)> {
    let status = root.field("pg_status").into_iter().flat_map(DumpNode::fields);
    let mut status = Vec::from_iter(status.filter_map(|(id, counts)| Some((id.parse::<i64>().ok()?, counts))));
    status.sort_by_key(|&(id, _)| id);
    let mut by_name =
        Vec::from_iter(groups.iter_enumerated().filter_map(|(id, one)| Some((one.name.parse::<u64>().ok()?, id))));
    by_name.sort_unstable();
    let in_order = status.iter().zip(&by_name).map(|(&(id, _), &(_, group))| (id, group));
    if by_name.len() == status.len() && in_order.clone().all(|(id, group)| ids.get(&id).is_none_or(|&own| own == group))
    {
        ids.extend(in_order);
    }
    let counts = status.iter().filter_map(|&(id, counts)| {
        // -1 stands for none.
        let count = |key| Some(counts.field(key)?.integer()?.max(0).unsigned_abs());
        Some((
            *ids.get(&id)?,
            GroupCounts { issued: count("last_enqueued_collective")?, completed: count("last_completed_collective")? },
        ))
    });
    counts.collect()
}
