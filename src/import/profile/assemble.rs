//! Makes one `Recording` of the `Profile`s of a job's files.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use rayon::prelude::*;

use super::claims::check_claims;
use super::host_spans::{NamedSpan, drop_outer};
use super::limits::MAX_RANKS;
use super::order;
use super::record::{DeviceRecord, Kernel, Profile};
use crate::ids::{ClockId, CommunicatorId};
use crate::numbering::Numbering;
use crate::text::{path_list, some_of};
use crate::trace::{
    Capabilities, Clock, Communicator, ComputeRecord, HostSpan, HostSpans, Op, OpMetadata, RecordedTrack, Recording,
    Warning, WarningKind,
};
use crate::units::{OpKind, Rank};

/// `source` is what reports call the files, such as "2 nsys exports".
pub fn assemble(source: String, capabilities: Capabilities, mut profiles: Vec<Profile>) -> Result<Recording> {
    let clocks = clocks_of(&profiles);
    drop_non_ranks(&mut profiles);
    let mut assembler = Assembler::default();
    for (profile, clock) in profiles.iter_mut().zip(clocks) {
        assembler.add(profile, clock);
    }
    let Assembler { mut recording, recorded_ranks, silent_files, .. } = assembler;
    // A profile may have been filtered. What lies between its collectives is then no idling.
    let has_compute = recording.tracks.iter().flat_map(|track| &track.ops).any(|op| op.kind == OpKind::Compute);
    let compute = if has_compute { capabilities.compute } else { ComputeRecord::Absent };
    recording.capabilities = Capabilities { compute, ..capabilities };
    recording.job.source = source;
    recording.job.world_size = profiles.iter().filter_map(|profile| profile.world_size).max();
    recording.caveats.warnings.extend(no_communication(&silent_files));
    if recorded_ranks == recording.tracks.len() {
        keep_ranks(&mut recording)?;
    } else {
        number_ranks(&mut recording, recorded_ranks > 0);
    }
    // Times since the epoch and times since a capture began do not compare.
    let wall_clock = recording.tracks.first().map(|first| first.wall_clock);
    let comparable = profiles.iter().filter(|profile| Some(profile.wall_clock) == wall_clock);
    recording.origin = comparable.filter_map(|profile| profile.origin).min().unwrap_or_default();
    order::sort(&mut recording);
    recording.tracks.raw.par_iter_mut().for_each(drop_outer);
    Ok(recording)
}

/// The files of one host share its wall clock, unless two records there have one device and one process id. Those are
/// containers, and may be on one machine or on several, so their clocks are aligned and not taken for one.
fn clocks_of(profiles: &[Profile]) -> Vec<ClockId> {
    let records = profiles.iter().flat_map(|profile| profile.records.iter().map(|record| (&profile.host, record)));
    let places = records.filter_map(|(host, record)| Some((host.as_ref()?, record.device, record.pid()?)));
    let (mut seen, mut clocks) = (HashSet::new(), Numbering::default());
    let ambiguous: HashSet<&String> = places.filter(|&place| !seen.insert(place)).map(|(host, ..)| host).collect();
    let hosts = profiles.iter().map(|one| one.host.as_ref().filter(|host| one.wall_clock && !ambiguous.contains(host)));
    hosts.zip(profiles).map(|(host, profile)| clocks.number(host.ok_or(&profile.file))).collect()
}

/// Data loaders and launchers may touch a GPU too, and are no ranks. Where no kernel is known to communicate, which
/// ones do is found later.
fn drop_non_ranks(profiles: &mut [Profile]) {
    let any_communicates = profiles.iter().flat_map(|profile| &profile.records).any(DeviceRecord::communicates);
    for Profile { records, .. } in profiles {
        records.retain(|record| if any_communicates { record.communicates() } else { !record.events.is_empty() });
    }
}

#[derive(Default)]
struct Assembler {
    recording: Recording,
    communicators: HashMap<String, CommunicatorId>,
    /// How many tracks have their rank recorded.
    recorded_ranks: usize,
    silent_files: Vec<PathBuf>,
}

impl Assembler {
    /// Takes the records and caveats out of `profile`.
    fn add(&mut self, profile: &mut Profile, clock_id: ClockId) {
        self.recording.caveats.append(std::mem::take(&mut profile.caveats));
        self.silent_files.extend(profile.records.is_empty().then(|| profile.file.clone()));
        for DeviceRecord { rank, process, device, kernels, events, steps, gaps, host_spans } in
            profile.records.drain(..)
        {
            self.recorded_ranks += usize::from(rank.is_some());
            let ops = kernels.into_iter().map(|kernel| self.op(kernel)).collect();
            let interned = |NamedSpan { span, name }| HostSpan { span, name: self.recording.names.intern(&name) };
            let host_spans = HostSpans::new(host_spans.into_iter().map(interned).collect());
            self.recording.tracks.push(RecordedTrack {
                rank: rank.unwrap_or_default(),
                file: profile.file.clone(),
                host: profile.host.clone(),
                process,
                device,
                clock_id,
                wall_clock: profile.wall_clock,
                clock: Clock::default(),
                ops,
                events,
                steps,
                gaps,
                host_spans,
            });
        }
    }

    fn op(&mut self, kernel: Kernel) -> Op {
        let name = self.recording.names.intern(&kernel.title());
        let Kernel { kind, stream, peer, numbered, bytes, work_size, runs_as_all_reduce, .. } = kernel;
        let metadata = OpMetadata {
            kernel: self.recording.names.intern(&kernel.name),
            communicator: kernel.communicator.map(|seen| self.communicator(seen)),
            peer,
            numbered,
            label: kernel.label.map(|label| self.recording.names.intern(&label)),
            runs_as_all_reduce,
        };
        Op { name, kind, stream, queue: None, bytes, planned: None, work_size, metadata }
    }

    /// Members may each have recorded a part of what is known.
    fn communicator(&mut self, seen: Communicator) -> CommunicatorId {
        let all = &mut self.recording.communicators;
        let id = *self.communicators.entry(seen.id.clone()).or_insert_with(|| all.push_and_get_key(seen.clone()));
        let known = &mut all[id];
        known.ranks = known.ranks.take().or(seen.ranks);
        known.size = known.size.or(seen.size);
        known.label = known.label.take().or(seen.label);
        id
    }
}

/// Drops those that `assemble` kept only because no kernel was known to communicate.
pub fn drop_silent_tracks(recording: &mut Recording) {
    let dropped: Vec<RecordedTrack> = recording.tracks.raw.extract_if(.., |track| !track.communicates()).collect();
    let mut seen: HashSet<&PathBuf> = recording.tracks.iter().map(|track| &track.file).collect();
    let silent = Vec::from_iter(dropped.iter().map(|track| &track.file).filter(|file| seen.insert(file)).cloned());
    recording.caveats.warnings.extend(no_communication(&silent));
    if recording.job.ranks_assumed {
        (0..).zip(recording.tracks.iter_mut()).for_each(|(rank, track)| track.rank = Rank(rank));
    }
}

fn no_communication(files: &[PathBuf]) -> Option<Warning> {
    let message = format!("skipped {}: no communication was captured", path_list(files));
    (!files.is_empty()).then(|| WarningKind::NoCommunication.saying(message))
}

fn number_ranks(recording: &mut Recording, some_were_recorded: bool) {
    recording.tracks.sort_by_cached_key(|track| {
        // A file that names no host stands for one, and its clock's number is its place among the files.
        let file = track.host.is_none().then_some(track.clock_id);
        (track.host.clone(), file, track.device, track.process.as_ref().map(|process| process.pid))
    });
    (0..).zip(recording.tracks.iter_mut()).for_each(|(rank, track)| track.rank = Rank(rank));
    recording.job.ranks_assumed = true;
    if some_were_recorded {
        let given = recording.tracks.iter().map(|track| format!("rank {} is in {}", track.rank, track.file.display()));
        let why = "only some ranks have their number recorded, so all are numbered by host, device and process id";
        recording.caveats.warnings.push(WarningKind::RanksAssumed.saying(format!("{why}: {}", some_of(given))));
    }
}

fn keep_ranks(recording: &mut Recording) -> Result<()> {
    recording.tracks.sort_by_key(|track| track.rank);
    check_claims(recording.tracks.iter().map(|track| (track.rank, track.file.as_path())))?;
    // A gap in the numbers shows that ranks are missing, even where no file tells the job's size.
    if let Some(RecordedTrack { rank, file, .. }) = recording.tracks.last()
        && rank.0 as usize >= recording.tracks.len()
    {
        ensure!(rank.0 < MAX_RANKS, "{} claims rank {rank}, which no job has; export it again", file.display());
        recording.job.size_is_least = recording.job.world_size <= Some(rank.0);
        recording.job.world_size = recording.job.world_size.max(Some(rank.0 + 1));
    }
    Ok(())
}
