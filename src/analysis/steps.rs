//! A job's training steps: as it marked them, or else as found from repetition. Every command takes them from here.

use anyhow::Result;
use rayon::prelude::*;

use super::thresholds::{MIN_ONSET_SHARE, MIN_STEPS_AROUND_SLOWDOWN};
use crate::ids::TrackId;
use crate::stats::{median, midpoint_median};
use crate::trace::{StepMark, StepSource, Timeline, Track};
use crate::units::{Nanos, OpKind, Span};

/// Times are on the axis that all tracks share.
#[derive(Clone, Copy, Debug)]
pub struct Step {
    /// The job's own, where it has one.
    pub number: u64,
    pub start: Nanos,
    /// In a proxy, whose ranks begin it together, the slowest rank's. In a profile, until ranks begin the next on
    /// average, and for the last step the median of the ranks'.
    pub duration: Nanos,
    /// From when the first rank's events begin. In a proxy until the last rank's end, and in a profile until the next
    /// step.
    pub extent: Span,
    /// Whether every rank recorded it.
    pub is_whole: bool,
}

#[derive(Clone)]
pub struct Steps {
    /// In order.
    pub all: Vec<Step>,
    /// False where they were found from repetition.
    pub marked: bool,
}

impl Steps {
    pub fn of(timeline: &Timeline) -> Result<Self> {
        let all =
            if timeline.capabilities.boundary_events { between_boundaries(timeline)? } else { of_marks(timeline) };
        Ok(Self { all, marked: timeline.step_source != StepSource::Repetition })
    }

    pub fn median_duration(&self) -> Option<Nanos> {
        median(self.all.iter().map(|step| step.duration))
    }

    /// Those that lie in `period`, wholly or in part.
    pub fn within(mut self, period: Span) -> Self {
        self.all.retain(|step| step.extent.start <= period.end && period.start < step.extent.end);
        self
    }
}

/// The times on the shared axis at which a profile's track goes from one step to the next, with the first step's
/// beginning and the last one's end. A proxy has an event for each instead.
pub fn borders(timeline: &Timeline, track: &Track) -> Vec<Nanos> {
    let times = track.steps.iter().map(|step| step.begins).chain(track.steps.last().map(|last| last.ends));
    let mut borders: Vec<Nanos> = times.map(|time| track.clock.aligned(time) - timeline.origin).collect();
    (1..borders.len()).for_each(|index| borders[index] = borders[index].max(borders[index - 1]));
    borders
}

/// Each of a track's steps, with the period between its borders.
pub fn periods<'a>(timeline: &Timeline, track: &'a Track) -> impl Iterator<Item = (&'a StepMark, Span)> + use<'a> {
    let borders = borders(timeline, track);
    track.steps.iter().enumerate().map(move |(at, mark)| (mark, Span { start: borders[at], end: borders[at + 1] }))
}

/// Of a track's record. A rank may wait for its data before its first event.
pub fn beginning(timeline: &Timeline, track: &Track) -> Result<Option<Nanos>> {
    let is_marked = timeline.step_source == StepSource::EveryRank;
    let first_step = borders(timeline, track).first().copied().filter(|_| is_marked);
    Ok(timeline.start_of(track)?.into_iter().chain(first_step).min())
}

/// The place of the step with which a loss began, if the job was well before it.
pub fn onset(lost: &[f64]) -> Option<usize> {
    let latest = median(lost.iter().rev().take(MIN_STEPS_AROUND_SLOWDOWN).copied())?;
    let first = lost.iter().position(|&lost| lost > MIN_ONSET_SHARE * latest)?;
    let lasts = lost[first..].iter().all(|&lost| lost > MIN_ONSET_SHARE * latest);
    (lasts && first.min(lost.len() - first) >= MIN_STEPS_AROUND_SLOWDOWN).then_some(first)
}

/// The step of an event of `track` that has so many borders before it.
pub fn number(timeline: &Timeline, track: TrackId, borders_before: u32) -> Option<u64> {
    if timeline.capabilities.boundary_events {
        return Some(borders_before.into());
    }
    Some(timeline.tracks[track].steps.get(borders_before.checked_sub(1)? as usize)?.number)
}

fn of_marks(timeline: &Timeline) -> Vec<Step> {
    let mut parts: Vec<(u64, Span, Span)> = Vec::new();
    for track in &timeline.tracks {
        for (mark, period) in periods(timeline, track) {
            parts.push((mark.number, timeline.aligned(track, mark.span), period));
        }
    }
    parts.sort_by_key(|&(number, ..)| number);
    let of_steps = parts.chunk_by(|a, b| a.0 == b.0).enumerate();
    let mut steps = Vec::from_iter(of_steps.filter_map(|(place, parts)| step_of(timeline, parts, place == 0)));
    for next in 1..steps.len() {
        steps[next].extent.start = steps[next].extent.start.max(steps[next - 1].extent.start);
        steps[next - 1].extent.end = steps[next].extent.start;
        let (before, after) = (steps[next - 1], steps[next]);
        if before.is_whole && after.is_whole && before.number + 1 == after.number {
            steps[next - 1].duration = after.start.since(before.start);
        }
    }
    steps
}

/// Each of its ranks' `parts` has its number, its span as marked, and the period between its borders.
fn step_of(timeline: &Timeline, parts: &[(u64, Span, Span)], is_first: bool) -> Option<Step> {
    let lengths = parts.iter().map(|(_, marked, _)| marked.length());
    Some(Step {
        number: parts[0].0,
        start: mean_time(parts.iter().map(|(_, marked, _)| marked.start))?,
        // Ranks start their profilers apart, which lengthens the first step of the early ones.
        // For the others, the lower median alone is short by much among a few ranks.
        duration: if is_first { median(lengths)? } else { midpoint_median(lengths)? },
        extent: parts.iter().map(|&(.., period)| period).reduce(Span::union)?,
        is_whole: parts.len() == timeline.tracks.len(),
    })
}

fn mean_time(times: impl ExactSizeIterator<Item = Nanos> + Clone) -> Option<Nanos> {
    let (first, count) = (times.clone().next()?, times.len());
    Some(first + times.map(|time| time - first).sum::<Nanos>().scaled(1.0 / count as f64))
}

fn between_boundaries(timeline: &Timeline) -> Result<Vec<Step>> {
    let of_each = timeline.tracks.raw.par_iter().map(|track| iterations(timeline, track));
    of_each.try_reduce_with(|a, b| Ok(merged(a, b))).unwrap_or(Ok(Vec::new()))
}

fn iterations(timeline: &Timeline, track: &Track) -> Result<Vec<Step>> {
    let mut spans: Vec<Span> = Vec::new();
    track.events.for_each(|event| {
        if track.ops[event.op].kind == OpKind::Boundary {
            spans.last_mut().into_iter().for_each(|last| last.end = event.span.start);
            spans.push(Span { start: event.span.end, end: event.span.end });
        } else if let Some(last) = spans.last_mut() {
            *last = last.union(event.span);
        } else {
            spans.push(event.span);
        }
    })?;
    let steps = spans.into_iter().zip(0..).map(|(span, number)| {
        let extent = timeline.aligned(track, span);
        Step { number, start: extent.start, duration: span.length(), extent, is_whole: true }
    });
    Ok(steps.collect())
}

fn merged(a: Vec<Step>, b: Vec<Step>) -> Vec<Step> {
    let (mut longer, shorter) = if a.len() > b.len() { (a, b) } else { (b, a) };
    longer[shorter.len()..].iter_mut().for_each(|step| step.is_whole = false);
    for (step, other) in longer.iter_mut().zip(shorter) {
        step.extent = step.extent.union(other.extent);
        (step.start, step.duration) = (step.extent.start, step.duration.max(other.duration));
        step.is_whole &= other.is_whole;
    }
    longer
}
