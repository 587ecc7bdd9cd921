//! A run's structure and totals, without its times.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use serde::Serialize;

use super::job::StepSource;
use super::native::{Repeat, ThreadStructure};
use super::timeline::Timeline;
use super::warning::Warning;
use crate::units::Rank;

#[derive(Default, Serialize)]
pub struct RunInfo {
    pub source: String,
    pub simulated: bool,
    /// Whether every rank's record is there and whole.
    pub complete: bool,
    /// How many have a record.
    pub ranks: usize,
    pub world_size: Option<u32>,
    /// `None` where a rank has neither a host's name nor a device's number.
    pub hosts: Option<usize>,
    /// The most of any rank of a proxy, or a profile's steps.
    pub iterations: Option<u64>,
    /// False where they were found from repetition.
    pub iterations_marked: bool,
    /// Whether `traffic` is that of one iteration.
    #[serde(skip)]
    pub is_per_iteration: bool,
    /// Over all ranks, compute included.
    pub operations: u64,
    pub file_bytes: u64,
    pub first_rank: Rank,
    /// The first rank's: in one iteration of a proxy, or in the whole of a profile.
    pub traffic: Vec<TrafficTotal>,
    /// The first rank's outermost, if it is of a recorded program. `operations` and `traffic` then count its calls.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub loops: Option<Vec<LoopInfo>>,
    pub warnings: Vec<Warning>,
}

#[derive(Serialize)]
pub struct LoopInfo {
    pub count: u64,
    /// In one pass, with those of inner loops.
    pub calls: u64,
    pub first_call: String,
    pub thread: u32,
    pub loops: Vec<LoopInfo>,
}

impl LoopInfo {
    pub fn among(repeats: &[Repeat], structure: &ThreadStructure, thread: u32) -> Vec<Self> {
        Vec::from_iter(repeats.iter().filter(|repeat| repeat.1 > 1).map(|&Repeat(symbol, count)| Self {
            count,
            calls: structure.calls_in(symbol),
            first_call: structure.first_call(symbol).function.clone(),
            thread,
            loops: Self::among(structure.body(symbol), structure, thread),
        }))
    }
}

#[derive(Serialize)]
pub struct TrafficTotal {
    pub name: String,
    pub count: u64,
    pub bytes: Option<u64>,
}

impl TrafficTotal {
    /// Takes each operation's name and size.
    pub fn by_name<N: Ord + Into<String>>(operations: impl Iterator<Item = (N, Option<u64>)>) -> Vec<Self> {
        let mut sums = BTreeMap::new();
        for (name, bytes) in operations {
            let (count, sum) = sums.entry(name).or_insert((0, Some(0u64)));
            (*count, *sum) = (*count + 1, sum.zip(bytes).map(|(sum, bytes)| sum.saturating_add(bytes)));
        }
        sums.into_iter().map(|(name, (count, bytes))| Self { name: name.into(), count, bytes }).collect()
    }
}

impl RunInfo {
    /// Of a profile, which has a track at least.
    pub fn of(timeline: &Timeline) -> Result<Self> {
        let (tracks, first, job) = (&timeline.tracks, &timeline.tracks.raw[0], &timeline.job);
        let events = first.events.all()?;
        let ops = events.iter().map(|event| &first.ops[event.op]).filter(|op| op.kind.is_communication());
        let steps = BTreeSet::from_iter(tracks.iter().flat_map(|track| &track.steps).map(|step| step.number));
        let files = BTreeSet::from_iter(tracks.iter().map(|track| &track.file));
        let are_placed = tracks.iter().all(|track| track.host.is_some() || track.device.is_some());
        Ok(Self {
            source: job.source.clone(),
            simulated: job.simulated,
            complete: !timeline.completeness.has_lost_data(),
            ranks: tracks.len(),
            world_size: job.world_size.filter(|_| !job.size_is_least),
            hosts: are_placed.then(|| tracks.hosts().first_track.len()),
            iterations: Some(steps.len() as u64).filter(|&count| count > 0),
            iterations_marked: timeline.step_source != StepSource::Repetition,
            is_per_iteration: false,
            operations: tracks.iter().map(|track| Ok(track.events.all()?.len() as u64)).sum::<Result<u64>>()?,
            file_bytes: files.into_iter().filter_map(|file| file.metadata().ok()).map(|file| file.len()).sum(),
            first_rank: first.rank,
            traffic: TrafficTotal::by_name(ops.map(|op| (timeline.names.get(op.name), op.bytes))),
            loops: None,
            warnings: timeline.warnings.clone(),
        })
    }
}
