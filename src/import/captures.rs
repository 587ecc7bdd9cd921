//! Tells apart the captures that files are of, by their step numbers and times, so that they are never mixed.

use std::collections::{HashMap, HashSet};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::UNIX_EPOCH;

use anyhow::Result;
use rayon::prelude::*;

use super::formats::Format;
use super::profile::ClaimedTwice;
use crate::text::counted;
use crate::trace::{Timeline, Track, Warning, Work};
use crate::units::{Nanos, Rank, Span};

/// Of the shorter of two records. Captures that follow each other overlap by less, even where clocks are a little off.
const MIN_SHARED_TIME: f64 = 0.5;

/// What one file shows of its capture.
struct Record {
    file: PathBuf,
    ranks: usize,
    clock: ClockOwner,
    steps: Option<RangeInclusive<u64>>,
    /// Since the epoch, where its times count from that.
    time: Option<Span>,
}

/// Files that share one can be compared by their times.
#[derive(PartialEq, Eq, Hash)]
enum ClockOwner {
    /// As `Track::clock_id`, among files that were read together.
    Shared(u32),
    Host(String),
    Rank(Rank),
}

/// The files of one capture; never none.
struct FileSet<'a>(Vec<&'a Record>);

/// Reads `files`, or if they are of several captures, those of the most complete.
pub fn read_one(format: &Format, files: &[PathBuf]) -> Result<Timeline> {
    let all = (format.read)(files);
    let records = match &all {
        Ok(timeline) if timeline.work == Work::Profiled => {
            records_of(timeline, |track| ClockOwner::Shared(track.clock_id))
        }
        Err(error) if error.is::<ClaimedTwice>() => records_of_each(format, files)?,
        _ => return all,
    };
    let mut captures: Vec<FileSet> = split_by_steps(&records).into_iter().flat_map(split_by_time).collect();
    // Of equals the latest is taken, since a job's first steps are its least typical.
    captures.sort_by_key(|set| (set.ranks(), set.step_count(), set.first_step(), set.time().map(|time| time.start)));
    let Some(used) = captures.pop().filter(|_| !captures.is_empty()) else { return all };
    drop(all);

    let left_out: HashSet<&PathBuf> = captures.iter().flat_map(|set| &set.0).map(|record| &record.file).collect();
    let kept: Vec<PathBuf> = files.iter().filter(|file| !left_out.contains(file)).cloned().collect();
    let mut timeline = (format.read)(&kept)?;
    let left_out = captures.iter().map(FileSet::describe).collect();
    timeline.warnings.insert(0, Warning::SeveralCaptures { used: used.describe(), left_out });
    Ok(timeline)
}

/// For files that cannot be read together.
fn records_of_each(format: &Format, files: &[PathBuf]) -> Result<Vec<Record>> {
    let owner = |track: &Track| track.host.clone().map_or(ClockOwner::Rank(track.rank), ClockOwner::Host);
    let read = |file: &PathBuf| Ok(records_of(&(format.read)(std::slice::from_ref(file))?, owner));
    Ok(files.par_iter().map(read).collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
}

fn records_of(timeline: &Timeline, owner: fn(&Track) -> ClockOwner) -> Vec<Record> {
    let mut tracks: Vec<&Track> = timeline.tracks.iter().collect();
    tracks.sort_by_key(|track| &track.file);
    tracks.chunk_by(|a, b| a.file == b.file).map(|tracks| Record::of(tracks, owner(tracks[0]))).collect()
}

impl Record {
    fn of(tracks: &[&Track], clock: ClockOwner) -> Self {
        let numbers = tracks.iter().flat_map(|track| &track.steps).map(|step| step.number);
        let ends = tracks.iter().flat_map(|track| [track.events.loaded().first(), track.events.loaded().last()]);
        Self {
            file: tracks[0].file.clone(),
            ranks: tracks.len(),
            clock,
            steps: numbers.clone().min().zip(numbers.max()).map(|(first, last)| first..=last),
            time: ends.flatten().map(|event| event.span).reduce(Span::union).filter(|_| tracks[0].wall_clock),
        }
    }
}

/// Captures share no step. Files that were recorded at the same time are one all the same: their ranks count differently.
fn split_by_steps(records: &[Record]) -> Vec<FileSet<'_>> {
    let numbered = records.iter().filter_map(|record| Some((record.steps.clone()?, record)));
    let mut sets: Vec<FileSet> = Vec::new();
    for set in overlapping(numbered.collect()) {
        match sets.iter_mut().find(|earlier| earlier.is_simultaneous_with(&set)) {
            Some(earlier) => earlier.0.extend(set.0),
            None => sets.push(set),
        }
    }
    if sets.len() < 2 {
        return Vec::from_iter((!records.is_empty()).then(|| FileSet(records.iter().collect())));
    }
    // A file without steps joins a capture only on the evidence of its times.
    for set in overlapping_in_time(records.iter().filter(|record| record.steps.is_none())) {
        match sets.iter_mut().find(|numbered| numbered.is_simultaneous_with(&set)) {
            Some(numbered) => numbered.0.extend(set.0),
            None => sets.push(set),
        }
    }
    sets
}

/// The clocks of two hosts may differ by anything, so times part files only once one clock shows two captures.
fn split_by_time(set: FileSet<'_>) -> Vec<FileSet<'_>> {
    let mut by_clock: HashMap<&ClockOwner, Vec<&Record>> = HashMap::new();
    for &record in set.0.iter().filter(|record| record.time.is_some()) {
        by_clock.entry(&record.clock).or_default().push(record);
    }
    let shows_several = by_clock.into_values().any(|records| overlapping_in_time(records).len() > 1);
    if shows_several { overlapping_in_time(set.0) } else { vec![set] }
}

/// Records without a wall clock make one set.
fn overlapping_in_time<'a>(records: impl IntoIterator<Item = &'a Record>) -> Vec<FileSet<'a>> {
    let range = |record: &Record| record.time.map_or(Nanos::MIN..=Nanos::MIN, |time| time.start..=time.end);
    overlapping(records.into_iter().map(|record| (range(record), record)).collect())
}

/// The sets that chains of overlapping ranges make, in order.
fn overlapping<T: Copy + Ord>(mut ranges: Vec<(RangeInclusive<T>, &Record)>) -> Vec<FileSet<'_>> {
    ranges.sort_by_key(|(range, _)| *range.start());
    let (mut sets, mut reach) = (Vec::<FileSet>::new(), None);
    for (range, record) in ranges {
        match sets.last_mut().filter(|_| Some(*range.start()) <= reach) {
            Some(set) => set.0.push(record),
            None => sets.push(FileSet(vec![record])),
        }
        reach = reach.max(Some(*range.end()));
    }
    sets
}

impl FileSet<'_> {
    fn ranks(&self) -> usize {
        self.0.iter().map(|record| record.ranks).sum()
    }

    fn first_step(&self) -> Option<u64> {
        self.0.iter().filter_map(|record| Some(*record.steps.as_ref()?.start())).min()
    }

    fn last_step(&self) -> Option<u64> {
        self.0.iter().filter_map(|record| Some(*record.steps.as_ref()?.end())).max()
    }

    fn step_count(&self) -> u64 {
        self.first_step().zip(self.last_step()).map_or(0, |(first, last)| (last - first).saturating_add(1))
    }

    /// That of its first file. One for all would span the differences of their clocks.
    fn time(&self) -> Option<Span> {
        self.0.iter().find_map(|record| record.time)
    }

    fn is_simultaneous_with(&self, other: &Self) -> bool {
        let Some((ours, theirs)) = self.time().zip(other.time()) else { return false };
        let shared = ours.end.min(theirs.end) - ours.start.max(theirs.start);
        shared > ours.length().min(theirs.length()).scaled(MIN_SHARED_TIME)
    }

    /// "steps 3 to 7 at 2026-07-02T04:51:28.000Z (a.json and 3 more files)".
    fn describe(&self) -> String {
        let steps = self.first_step().zip(self.last_step());
        let steps = steps.map_or("the capture".to_owned(), |(first, last)| format!("steps {first} to {last}"));
        let start = self.time().map(|time| humantime::format_rfc3339_millis(UNIX_EPOCH + time.start.to_duration()));
        let start = start.map(|start| format!(" at {start}")).unwrap_or_default();
        let more =
            if self.0.len() > 1 { format!(" and {}", counted(self.0.len() - 1, "more file")) } else { String::new() };
        let first = self.0.iter().map(|record| &record.file).min().expect("a set has files");
        format!("{steps}{start} ({}{more})", first.display())
    }
}
