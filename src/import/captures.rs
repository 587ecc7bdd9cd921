//! Tells apart the captures that files are of, by their step numbers and times, so that they are never mixed.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::time::UNIX_EPOCH;

use anyhow::Result;
use rayon::prelude::*;

use super::format::ProfileImporter;
use super::profile::{ClaimedTwice, Readers};
use crate::ids::ClockId;
use crate::text::{counted, some_of};
use crate::trace::{RecordedTrack, Recording, WarningKind};
use crate::units::{Nanos, Rank, Span};

/// Of the shorter of two records. Captures that follow each other overlap by less, even where clocks are a little off.
const MIN_SHARED_TIME: f64 = 0.5;

/// What one file shows of its capture.
struct FileCoverage {
    path: PathBuf,
    ranks: usize,
    clock: ClockOwner,
    /// The first and the last.
    steps: Option<(u64, u64)>,
    /// Since the epoch, where its times count from that.
    time: Option<Span>,
}

/// Files that share one can be compared by their times.
#[derive(PartialEq, Eq, Hash)]
enum ClockOwner {
    /// As `RecordedTrack::clock_id`, among files that were read together.
    Shared(ClockId),
    Host(String),
    Rank(Rank),
}

/// The files of one capture; never none.
struct FileSet<'a>(Vec<&'a FileCoverage>);

/// Reads `files`, or if they are of several captures, those of the most complete.
pub fn read_one(import: ProfileImporter, paths: &[PathBuf], readers: Readers) -> Result<Recording> {
    let all = import(paths, readers);
    let files = match &all {
        Ok(recording) => coverage_of(recording, |track| ClockOwner::Shared(track.clock_id)),
        Err(error) if error.is::<ClaimedTwice>() => coverage_of_each(import, paths)?,
        Err(_) => return all,
    };
    let mut captures: Vec<FileSet> = split_by_steps(&files).into_iter().flat_map(split_by_time).collect();
    captures.sort_by_key(FileSet::merit);
    let Some(used) = captures.pop().filter(|_| !captures.is_empty()) else { return all };
    drop(all);

    let left_out: HashSet<&PathBuf> = captures.iter().flat_map(|set| &set.0).map(|file| &file.path).collect();
    let mut recording =
        import(&Vec::from_iter(paths.iter().filter(|path| !left_out.contains(path)).cloned()), readers)?;
    let warning = WarningKind::SeveralCaptures.saying(format!(
        "the files are of {} captures, which are never mixed. This report is of {}, and leaves out {}. Give the files \
         of one capture",
        captures.len() + 1,
        used.describe(),
        some_of(captures.iter().map(FileSet::describe))
    ));
    recording.caveats.warnings.insert(0, warning);
    Ok(recording)
}

/// For files that cannot be read together.
fn coverage_of_each(import: ProfileImporter, paths: &[PathBuf]) -> Result<Vec<FileCoverage>> {
    let owner = |track: &RecordedTrack| track.host.clone().map_or(ClockOwner::Rank(track.rank), ClockOwner::Host);
    let read = |path: &PathBuf| Ok(coverage_of(&import(std::slice::from_ref(path), Readers::ALONE)?, owner));
    Ok(paths.par_iter().map(read).collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
}

fn coverage_of(recording: &Recording, owner: fn(&RecordedTrack) -> ClockOwner) -> Vec<FileCoverage> {
    let mut tracks: Vec<&RecordedTrack> = recording.tracks.iter().collect();
    tracks.sort_by_key(|track| &track.file);
    tracks.chunk_by(|a, b| a.file == b.file).map(|tracks| FileCoverage::of(tracks, owner(tracks[0]))).collect()
}

impl FileCoverage {
    fn of(tracks: &[&RecordedTrack], clock: ClockOwner) -> Self {
        let numbers = tracks.iter().flat_map(|track| &track.steps).map(|step| step.number);
        let ends = tracks.iter().flat_map(|track| [track.events.first(), track.events.last()]);
        Self {
            path: tracks[0].file.clone(),
            ranks: tracks.len(),
            clock,
            steps: numbers.clone().min().zip(numbers.max()),
            time: ends.flatten().map(|event| event.span).reduce(Span::union).filter(|_| tracks[0].wall_clock),
        }
    }
}

/// Captures share no step. Files that were recorded at the same time are one all the same: their ranks count
/// differently.
fn split_by_steps(files: &[FileCoverage]) -> Vec<FileSet<'_>> {
    let numbered = files.iter().filter_map(|file| Some((file.steps?, file)));
    let mut sets: Vec<FileSet> = Vec::new();
    overlapping(numbered.collect()).into_iter().for_each(|set| set.join_simultaneous(&mut sets));
    if sets.len() < 2 {
        return Vec::from_iter((!files.is_empty()).then(|| FileSet(files.iter().collect())));
    }
    // A file without steps joins a capture only on the evidence of its times.
    let unnumbered = overlapping_in_time(files.iter().filter(|file| file.steps.is_none()));
    unnumbered.into_iter().for_each(|set| set.join_simultaneous(&mut sets));
    sets
}

/// The clocks of two hosts may differ by anything, so times part files only once one clock shows two captures.
fn split_by_time(set: FileSet<'_>) -> Vec<FileSet<'_>> {
    let mut by_clock: HashMap<&ClockOwner, Vec<&FileCoverage>> = HashMap::new();
    for &file in set.0.iter().filter(|file| file.time.is_some()) {
        by_clock.entry(&file.clock).or_default().push(file);
    }
    let shows_several = by_clock.into_values().any(|files| overlapping_in_time(files).len() > 1);
    if shows_several { overlapping_in_time(set.0) } else { vec![set] }
}

/// Files without a wall clock make one set.
fn overlapping_in_time<'a>(files: impl IntoIterator<Item = &'a FileCoverage>) -> Vec<FileSet<'a>> {
    let range = |file: &FileCoverage| file.time.map_or((Nanos::MIN, Nanos::MIN), |time| (time.start, time.end));
    overlapping(files.into_iter().map(|file| (range(file), file)).collect())
}

/// The sets that chains of overlapping ranges make, in order.
fn overlapping<T: Copy + Ord>(mut ranges: Vec<((T, T), &FileCoverage)>) -> Vec<FileSet<'_>> {
    ranges.sort_by_key(|&((start, _), _)| start);
    let (mut sets, mut reach) = (Vec::<FileSet>::new(), None);
    for ((start, end), file) in ranges {
        match sets.last_mut().filter(|_| Some(start) <= reach) {
            Some(set) => set.0.push(file),
            None => sets.push(FileSet(vec![file])),
        }
        reach = reach.max(Some(end));
    }
    sets
}

impl FileSet<'_> {
    /// The first and the last.
    fn steps(&self) -> Option<(u64, u64)> {
        self.0.iter().filter_map(|file| file.steps).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
    }

    /// Of equals the latest is best, since a job's first steps are its least typical.
    fn merit(&self) -> (usize, Option<(u64, u64)>, Option<Nanos>) {
        let steps = self.steps().map(|(first, last)| (last - first, first));
        (self.0.iter().map(|file| file.ranks).sum::<usize>(), steps, self.time().map(|time| time.start))
    }

    /// That of its first file. One for all would span the differences of their clocks.
    fn time(&self) -> Option<Span> {
        self.0.iter().find_map(|file| file.time)
    }

    /// Adds it to the first of `sets` that was recorded at the same time, or else as one more.
    fn join_simultaneous(self, sets: &mut Vec<Self>) {
        match sets.iter_mut().find(|other| other.is_simultaneous_with(&self)) {
            Some(other) => other.0.extend(self.0),
            None => sets.push(self),
        }
    }

    fn is_simultaneous_with(&self, other: &Self) -> bool {
        let Some((ours, theirs)) = self.time().zip(other.time()) else { return false };
        let shared = ours.end.min(theirs.end) - ours.start.max(theirs.start);
        shared > ours.length().min(theirs.length()).scaled(MIN_SHARED_TIME)
    }

    /// "steps 3 to 7 at 2026-07-02T04:51:28.000Z (a.json and 3 more files)".
    fn describe(&self) -> String {
        let steps = self.steps().map_or("the capture".to_owned(), |(first, last)| format!("steps {first} to {last}"));
        let start = self.time().map(|time| humantime::format_rfc3339_millis(UNIX_EPOCH + time.start.to_duration()));
        let start = start.map(|start| format!(" at {start}")).unwrap_or_default();
        let more =
            if self.0.len() > 1 { format!(" and {}", counted(self.0.len() - 1, "more file")) } else { String::new() };
        let first = self.0.iter().map(|file| &file.path).min().expect("a set has files");
        format!("{steps}{start} ({}{more})", first.display())
    }
}
