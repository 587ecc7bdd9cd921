//! The trace files of one run: what they hold, and what they lack.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rayon::prelude::*;

use crate::progress;
use crate::text::counted;
use crate::trace::native::{Header, RECORDED, TraceFile};
use crate::trace::network::NETCHECK;
use crate::trace::{Caveats, LoopInfo, Omission, RunInfo, TrafficTotal, Warning};
use crate::units::Rank;

pub fn describe(files: &[TraceFile]) -> String {
    let Header { simulated, mode, model, backend, .. } = &files[0].header;
    if mode == RECORDED {
        return format!("recording of {model}");
    }
    let iterations = counted(files.iter().map(|file| file.iterations).max().unwrap_or(0), "iteration");
    let model = if model.is_empty() { String::new() } else { format!(", model {model}") };
    format!("{} of {mode}{model}, {backend}, {iterations}", if *simulated { "simulated run" } else { "run" })
}

/// The files of one run, in order of rank; never none.
pub fn open_run(paths: &[PathBuf], open: fn(&Path) -> Result<Option<TraceFile>>) -> Result<(Vec<TraceFile>, Caveats)> {
    let open = |path: &PathBuf| open(path).with_context(|| format!("cannot use {}", path.display()));
    progress::counted_stage("Reading files", paths.len() as u64);
    let opened: Vec<_> = paths.par_iter().map(open).inspect(|_| progress::advance(1)).collect();
    let (mut files, mut headless) = (Vec::new(), Vec::new());
    for (path, file) in paths.iter().zip(opened) {
        match file? {
            Some(file) => files.push(file),
            None => headless.push(path.clone()),
        }
    }
    ensure!(!files.is_empty(), "{} is cut short or damaged within its header; copy it again", paths[0].display());
    files.sort_by_key(|file| file.header.rank);
    for pair in files.windows(2) {
        let [a, b] = [&pair[0], &pair[1]].map(|file| file.path.display());
        let [ours, theirs] = [&pair[0].header, &pair[1].header];
        if (&ours.run, ours.world_size) != (&theirs.run, theirs.world_size) {
            bail!("{a} and {b} are of different runs; give one run at a time");
        }
        ensure!(ours.rank != theirs.rank, "{a} and {b} both claim rank {}; give only one of them", ours.rank);
    }
    if files.iter().all(|file| file.iterations == 0 && file.operations == 0 && file.last_state.is_none())
        && let Some(why) = &files[0].incomplete
    {
        let unit = if files[0].header.mode == RECORDED { "call" } else { "iteration" };
        bail!("{} holds no whole {unit}: {why}. Copy it again, or repeat the run", files[0].path.display());
    }
    Ok((files, Caveats::from_iter((!headless.is_empty()).then_some(Omission::UnreadableFiles(headless)))))
}

pub fn file_of(files: &[TraceFile], rank: Rank) -> Option<&TraceFile> {
    files.binary_search_by_key(&rank, |file| file.header.rank).ok().map(|index| &files[index])
}

pub fn missing(files: &[TraceFile]) -> Option<Omission> {
    Omission::missing_ranks(files[0].header.world_size, false, |rank| file_of(files, rank).is_some())
}

pub fn incomplete(files: &[TraceFile]) -> impl Iterator<Item = Omission> {
    let mut by_cause: BTreeMap<String, Vec<Rank>> = BTreeMap::new();
    for file in files {
        if let Some(why) = &file.incomplete {
            by_cause.entry(why.clone()).or_default().push(file.header.rank);
        }
    }
    by_cause.into_iter().map(|(why, ranks)| Omission::EndsEarly { ranks, why })
}

/// From the first and last blocks of its traces.
pub fn run_info(paths: &[PathBuf]) -> Result<RunInfo> {
    let (files, mut caveats) = open_run(paths, TraceFile::outline)?;
    let (first, world_size) = (&files[0], files[0].header.world_size);
    caveats.warnings.extend(first.header.simulated.then(Warning::simulated));
    caveats.extend(incomplete(&files).chain(missing(&files)));
    // No two of its iterations are alike.
    let typical = first.sequences.first().filter(|_| first.header.mode != NETCHECK);
    let operations = typical.into_iter().flat_map(|sequence| {
        let in_groups = sequence.in_order().filter(|op| op.op.is_communication());
        in_groups.filter_map(|op| {
            Some((format!("{} ({})", op.op.name(), sequence.groups[op.group? as usize].label), op.bytes))
        })
    });
    let info = RunInfo {
        source: describe(&files),
        simulated: first.header.simulated,
        complete: !caveats.completeness.has_lost_data(),
        ranks: files.len(),
        world_size: Some(world_size),
        hosts: Some(BTreeSet::from_iter(files.iter().map(|file| &file.header.host)).len()),
        iterations: files.iter().map(|file| file.iterations).max(),
        iterations_marked: true,
        is_per_iteration: true,
        operations: files.iter().map(|file| file.operations).fold(0, u64::saturating_add),
        file_bytes: paths.iter().filter_map(|path| path.metadata().ok()).map(|file| file.len()).sum(),
        first_rank: first.header.rank,
        traffic: TrafficTotal::by_name(operations),
        loops: None,
        warnings: caveats.warnings,
    };
    Ok(if first.header.mode == RECORDED { with_calls(info, first) } else { info })
}

/// From the structure alone, which has no sizes.
fn with_calls(info: RunInfo, first: &TraceFile) -> RunInfo {
    let (mut calls, mut loops) = (BTreeMap::<&str, u64>::new(), Vec::new());
    for (&thread, record) in &first.threads {
        let structure = &record.structure;
        for (symbol, &count) in structure.counts().iter_enumerated().filter(|(id, _)| structure.body(*id).is_empty()) {
            *calls.entry(&structure.first_call(symbol).function).or_default() += count;
        }
        loops.extend(LoopInfo::among(&structure.order, structure, thread));
    }
    let traffic = calls.into_iter().map(|(name, count)| TrafficTotal { name: name.to_owned(), count, bytes: None });
    let (traffic, loops) = (traffic.collect(), Some(loops));
    RunInfo { iterations: None, iterations_marked: false, is_per_iteration: false, traffic, loops, ..info }
}
