//! Gives every track of a profile its training steps, numbered alike on all.
//!
//! The track that marked the most steps is the reference. The others' marks are renumbered to agree with it, and a
//! track without marks borrows its steps. Where nobody marked any, one rank's repeats are the reference.

mod repetition;
mod thresholds;

use anyhow::Result;
use rayon::prelude::*;

use self::thresholds::{MAX_CLOCK_ERROR_IN_STEPS, MAX_REPEAT_COUNT_RATIO, MIN_RENUMBERING_SHARE};
use crate::stats::{median, share};
use crate::trace::{StepMark, StepSource, Timeline, Track};
use crate::units::{Nanos, Span};

/// The tracks' clocks have been aligned.
pub fn complete(timeline: &mut Timeline) -> Result<()> {
    let Some(most_marked) = timeline.tracks.iter().rev().max_by_key(|track| track.steps.len()) else { return Ok(()) };
    let mut reference = on_first_clock(most_marked, &most_marked.steps);
    if reference.is_empty() {
        timeline.step_source = StepSource::Repetition;
        reference = from_repetition(&timeline.tracks.raw)?;
    } else if timeline.tracks.iter().any(|track| track.steps.is_empty()) {
        timeline.step_source = StepSource::SomeRanks;
    }
    let length = median(reference.iter().map(|step| step.ends - step.begins)).unwrap_or_default();
    let are_clocks_sure = timeline.tracks.clock_error() <= length.scaled(MAX_CLOCK_ERROR_IN_STEPS);
    timeline.tracks.raw.par_iter_mut().try_for_each(|track| {
        if track.steps.is_empty() {
            track.steps = borrowed(track, &reference)?;
        } else if are_clocks_sure {
            renumber(track, &reference);
        }
        Ok(())
    })
}

fn from_repetition(tracks: &[Track]) -> Result<Vec<StepMark>> {
    let repeats = |track: &Track| repetition::marks(track).map(|marks| on_first_clock(track, &marks));
    let (first, last) = rayon::join(|| repeats(&tracks[0]), || repeats(&tracks[tracks.len() - 1]));
    let (first, last) = (first?, last?);
    Ok(if last.len() as f64 > MAX_REPEAT_COUNT_RATIO * first.len() as f64 { last } else { first })
}

fn on_first_clock(track: &Track, steps: &[StepMark]) -> Vec<StepMark> {
    steps.iter().map(|step| step.with_times(|time| track.clock.aligned(time))).collect()
}

/// The steps that ran, for the most part, while `track` was recorded.
fn borrowed(track: &Track, reference: &[StepMark]) -> Result<Vec<StepMark>> {
    let events = track.events.all()?;
    let Some((first, last)) = events.first().zip(events.last()) else { return Ok(Vec::new()) };
    let recorded = Span { start: first.span.start, end: last.span.end };
    let own = reference.iter().map(|step| step.with_times(|time| time + track.clock.ahead_at_aligned(time)));
    Ok(own.filter(|step| recorded.contains(middle(step))).collect())
}

/// A profiler counts steps from its own start, which need not be in one step on all ranks.
fn renumber(track: &mut Track, reference: &[StepMark]) {
    let mut offsets = Vec::new();
    for step in on_first_clock(track, &track.steps) {
        let begun = reference.partition_point(|other| other.begins <= middle(&step));
        let meanwhile = reference[..begun].last().filter(|other| middle(&step) <= other.ends);
        offsets.extend(meanwhile.map(|other| other.number.wrapping_sub(step.number).cast_signed()));
    }
    let Some(offset) = median(offsets.iter().copied()) else { return };
    if share(offsets.iter().filter(|&&other| other == offset).count(), track.steps.len()) > MIN_RENUMBERING_SHARE {
        track
            .steps
            .retain_mut(|step| step.number.checked_add_signed(offset).map(|number| step.number = number).is_some());
    }
}

fn middle(step: &StepMark) -> Nanos {
    step.begins + (step.ends - step.begins).scaled(0.5)
}
