//! Undoes steps back of a clock, which sorting would turn into kernels that run through each other.
//!
//! A stream runs its kernels in the order of their launch, so one that starts before its predecessor shows a step. That
//! gives only the least that the step can have been. Matching finds the rest, where there is a second clock.

use std::collections::BTreeMap;

use super::streams::{has_streams, number_streams, take};
use super::thresholds::*;
use crate::ids::{ClockId, TiVec, TrackId, par_map, ti_vec};
use crate::import::profile::thresholds::MAX_ROUNDING;
use crate::stats::median;
use crate::trace::{ClockStep, MIN_CLOCK_STEP, RecordedEvent, RecordedTrack, RecordedTracks, Recording, StepMark};
use crate::units::{Nanos, Span};

struct StreamKernels {
    track: TrackId,
    /// Positions in the track's events, in order of launch.
    kernels: Vec<usize>,
}

/// A place where a stream's times go back.
#[derive(Clone, Copy)]
struct Reversal {
    /// In `StreamKernels::kernels`: the first after it.
    at: usize,
    /// From the first to the last time of the kernels in order that lead up to it, and of those that follow.
    before: Span,
    after: Span,
    /// Whether it is more than a file out of order, or one damaged kernel.
    is_step: bool,
}

impl Reversal {
    fn is_with(&self, other: &Self) -> bool {
        self.after.start <= other.before.end && other.after.start <= self.before.end
    }

    fn joined(self, other: Self) -> Self {
        Self { before: self.before.union(other.before), after: self.after.union(other.after), ..self }
    }

    /// For a step that is longer than the capture: whether `time` lies among those after it.
    fn is_nearer_to_after(&self, time: Nanos) -> bool {
        time - self.after.end < self.before.start - time
    }

    fn is_longer_than_capture(&self) -> bool {
        self.after.end < self.before.start
    }

    fn size(&self) -> Nanos {
        self.before.end - self.after.start
    }

    /// Where a span of the host lies once the step is undone. `None` at times that the clock read twice.
    fn placed(&self, span: Span) -> Option<Span> {
        let (is_before, is_after) = match self.is_longer_than_capture() {
            true => (!self.is_nearer_to_after(span.start), self.is_nearer_to_after(span.end)),
            false => (span.end < self.after.start, span.start > self.before.end),
        };
        is_before.then_some(span).or(is_after.then(|| span.later_by(self.size())))
    }
}

pub fn undo(Recording { tracks, clock_steps, .. }: &mut Recording) {
    let mut clocks: BTreeMap<ClockId, Vec<TrackId>> = BTreeMap::new();
    for (id, track) in tracks.iter_enumerated() {
        clocks.entry(track.clock_id).or_default().push(id);
    }
    let stepped = par_map(tracks, |id, track| {
        streams(id, track).iter().flat_map(|stream| reversals(tracks, stream)).any(|reversal| reversal.is_step)
    });
    for (clock, members) in clocks.into_iter().filter(|(_, members)| members.iter().any(|&member| stepped[member])) {
        let steps = Vec::from_iter(std::iter::from_fn(|| undo_first(tracks, &members)).take(MAX_REVERSALS));
        steps.iter().for_each(|step| clock_steps.add(step, tracks, clock));
    }
}

fn streams(id: TrackId, track: &RecordedTrack) -> Vec<StreamKernels> {
    if !has_streams(track) {
        return Vec::new();
    }
    let (count, stream_of) = number_streams(track);
    let mut streams = ti_vec![Vec::new(); count];
    track.events.iter().enumerate().for_each(|(at, event)| streams[stream_of[event.op]].push(at));
    streams.retain(|kernels| !kernels.is_empty());
    streams.into_iter().map(|kernels| StreamKernels { track: id, kernels: in_launch_order(track, kernels) }).collect()
}

/// An event's number counts the launches of the process, or the collectives of one communicator. Only numbers of one
/// count compare.
fn in_launch_order(RecordedTrack { ops, events, .. }: &RecordedTrack, mut kernels: Vec<usize>) -> Vec<usize> {
    let metadata = |at: usize| &ops[events[at].op].metadata;
    let counter =
        |at: usize| (events[at].number > 0).then(|| metadata(at).communicator.filter(|_| metadata(at).numbered));
    let first = counter(kernels[0]);
    if first.is_some() && kernels.iter().all(|&at| counter(at) == first) {
        kernels.sort_by_key(|&at| (events[at].number, events[at].span.start));
    }
    kernels
}

fn reversals(tracks: &RecordedTracks, stream: &StreamKernels) -> Vec<Reversal> {
    let events = &tracks[stream.track].events;
    // A long kernel may be damaged.
    let spans = stream
        .kernels
        .iter()
        .map(|&at| events[at].span)
        .enumerate()
        .filter(|(_, span)| span.length() < MAX_KERNEL_LENGTH);
    let goes_back =
        |a: &(usize, Span), b: &(usize, Span)| b.1.start < a.1.start && a.1.end - b.1.start >= MIN_CLOCK_STEP;
    if !(1..=MAX_REVERSALS).contains(&spans.clone().zip(spans.clone().skip(1)).filter(|(a, b)| goes_back(a, b)).count())
    {
        return Vec::new();
    }
    let spans: Vec<(usize, Span)> = spans.collect();
    let runs = spans.chunk_by(|a, b| !goes_back(a, b));
    let runs: Vec<(usize, Vec<Span>)> =
        runs.map(|run| (run[0].0, run.iter().map(|(_, span)| *span).collect())).collect();
    runs.windows(2).map(|runs| reversal(runs[1].0, &runs[0].1, &runs[1].1)).collect()
}

fn reversal(at: usize, before: &[Span], after: &[Span]) -> Reversal {
    let is_step = are_far_apart(before, after) || run_through_each_other(before, after);
    Reversal { at, before: extent(before), after: extent(after), is_step }
}

fn extent(run: &[Span]) -> Span {
    Span { start: run[0].start, end: run[run.len() - 1].end }
}

/// Parts of a file that are merely out of order would fit together.
fn are_far_apart(before: &[Span], after: &[Span]) -> bool {
    let pauses = [before, after].into_iter().flat_map(|run| run.windows(2)).map(|pair| pair[1].start - pair[0].end);
    let min_distance = pauses.max().unwrap_or_default().abs().scaled(MIN_DISTANCE_IN_PAUSES);
    before.len().min(after.len()) >= MIN_RUN_KERNELS && before[0].start - extent(after).end > min_distance
}

/// It takes two kernels on each side, since after a damaged one the next is back where the stream was.
fn run_through_each_other(before: &[Span], after: &[Span]) -> bool {
    before.len() > 1
        && after.get(1).is_some_and(|second| second.start < extent(before).end)
        && after.iter().any(|span| collides(span, before))
}

fn collides(span: &Span, run: &[Span]) -> bool {
    let other = run.get(run.partition_point(|other| other.end <= span.start));
    other.is_some_and(|other| other.end.min(span.end) - other.start.max(span.start) >= MAX_ROUNDING)
}

/// `members` are the tracks of one clock.
fn undo_first(tracks: &mut RecordedTracks, members: &[TrackId]) -> Option<ClockStep> {
    let streams: Vec<StreamKernels> = members.iter().flat_map(|&member| streams(member, &tracks[member])).collect();
    let seen = first_step(&Vec::from_iter(streams.iter().map(|stream| reversals(tracks, stream))))?;
    let whole = seen.iter().flatten().copied().reduce(Reversal::joined)?;
    // On each stream, the kernel that spanned the step is lost or too short.
    let hidden = |one: &Reversal| Span { start: one.before.end, end: one.after.start + whole.size() };
    let window = seen.iter().flatten().filter(|one| one.is_step).map(hidden).reduce(Span::union)?;

    let mut unplaced: TiVec<TrackId, Vec<usize>> = ti_vec![Vec::new(); tracks.len()];
    for (stream, reversal) in streams.iter().zip(seen) {
        let events = &mut tracks[stream.track].events;
        let unsure = reversal.map_or_else(|| unsure_kernels(events, stream, &whole), |one| one.at..one.at);
        unplaced[stream.track].extend(&stream.kernels[unsure.clone()]);
        stream.kernels[unsure.end..].iter().for_each(|&at| events[at].span = events[at].span.later_by(whole.size()));
    }
    for &member in members {
        unplaced[member].sort_unstable();
        let track = &mut tracks[member];
        for event in take(track, &unplaced[member]) {
            [event.span, event.span.later_by(whole.size())].into_iter().for_each(|span| track.add_gap(span));
        }
        track.add_gap(window);
        move_step_marks(&mut track.steps, &whole);
        track.host_spans.revise(|span| whole.placed(span));
    }
    Some(ClockStep { after: whole.before.end, by: Nanos::ZERO - whole.size(), window })
}

/// Each stream's part in the first step of the stream that shows the most. `all` is by stream.
fn first_step(all: &[Vec<Reversal>]) -> Option<Vec<Option<Reversal>>> {
    let steps = |found: &&Vec<Reversal>| found.iter().filter(|reversal| reversal.is_step).count();
    let surest = all.iter().max_by_key(steps)?.iter().find(|reversal| reversal.is_step)?;
    Some(all.iter().map(|found| found.iter().copied().find(|one| one.is_with(surest))).collect())
}

/// On a stream whose times do not go back: the kernels that may have run before the step or after it. Those that
/// precede them ran before, and those that follow ran after.
fn unsure_kernels(events: &[RecordedEvent], stream: &StreamKernels, step: &Reversal) -> std::ops::Range<usize> {
    let span = |at: usize| events[stream.kernels[at]].span;
    let count = stream.kernels.len();
    if step.is_longer_than_capture() {
        let first_after = (0..count).find(|&at| step.is_nearer_to_after(span(at).start)).unwrap_or(count);
        return first_after..first_after;
    }
    let first = (0..count).find(|&at| span(at).end > step.after.start).unwrap_or(count);
    first..(first..count).find(|&at| span(at).start >= step.before.end).unwrap_or(count)
}

fn move_step_marks(marks: &mut Vec<StepMark>, step: &Reversal) {
    marks.sort_by_key(|mark| mark.number);
    let first_after = (0..marks.len()).find(|&at| follows(step, marks, at)).unwrap_or(marks.len());
    // Where kernels ran through each other, marks were tied to the wrong ones.
    let is_mixed_up = |time| !step.is_longer_than_capture() && (step.after.start..=step.before.end).contains(&time);
    for mark in marks.iter_mut().filter(|mark| is_mixed_up(mark.begins) || is_mixed_up(mark.ends)) {
        *mark = StepMark::on_host(mark.number, mark.span);
    }
    for mark in &mut marks[first_after..] {
        *mark = mark.with_times(|time| time + step.size());
    }
    let Some(last) = first_after.checked_sub(1).map(|at| marks[at]) else { return };
    match marks.get(first_after).copied() {
        Some(next) if next.number - last.number == 2 => {
            let span = Span { start: last.span.end, end: next.span.start.max(last.span.end) };
            marks.insert(first_after, StepMark::on_host(last.number + 1, span));
        }
        _ if is_cut_short(&last, marks, step.size()) => {
            let end = last.span.end + step.size();
            marks[first_after - 1] = StepMark { span: Span { end, ..last.span }, ends: end.max(last.ends), ..last };
        }
        _ => {}
    }
}

/// Whether the mark `at` began after the clock's step.
fn follows(step: &Reversal, marks: &[StepMark], at: usize) -> bool {
    let start = marks[at].span.start;
    if step.is_longer_than_capture() {
        return step.is_nearer_to_after(start);
    }
    // The mark that spanned the step is lost if it was the shorter, and otherwise cut short.
    let is_after = |previous: &StepMark| marks[at].number - previous.number > 1 || start < previous.span.start;
    let previous = &marks[..at];
    let was_cut_short = previous.last().is_some_and(|previous| is_cut_short(previous, marks, step.size()));
    start > step.before.end || (start >= step.after.start && (previous.last().is_some_and(is_after) || was_cut_short))
}

fn is_cut_short(mark: &StepMark, marks: &[StepMark], by: Nanos) -> bool {
    let usual = median(marks.iter().map(|mark| mark.span.length())).unwrap_or_default();
    usual - mark.span.length() > by.scaled(MIN_CUT_SHARE)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn span(start: i64, end: i64) -> Span {
        Span { start: Nanos(start), end: Nanos(end) }
    }

    #[test]
    fn host_spans_move_with_the_kernels_unless_their_side_is_unknown() {
        let step = |by: i64| Reversal { at: 0, before: span(0, 450), after: span(450 - by, 900 - by), is_step: true };
        let placed = [span(100, 200), span(360, 380), span(400, 440), span(500, 600)].map(|one| step(80).placed(one));
        assert_eq!(placed, [Some(span(100, 200)), None, None, Some(span(580, 680))]);
        let placed = [span(100, 200), span(-9500, -9400)].map(|one| step(10_000).placed(one));
        assert_eq!(placed, [Some(span(100, 200)), Some(span(500, 600))]);
    }

    #[test]
    fn step_marks_move_with_the_kernels() {
        let truth = Vec::from_iter(
            (0..9).map(|number| StepMark::on_host(number as u64, span(100 * number, 100 * number + 100))),
        );
        for by in [30, 80, 250, 1_000_000] {
            let read = |time: Nanos| if time.0 > 450 { time.0 - by } else { time.0 };
            let seen =
                truth.iter().map(|one| StepMark::on_host(one.number, span(read(one.span.start), read(one.span.end))));
            let mut marks: Vec<StepMark> = seen.filter(|one| one.span.start <= one.span.end).collect();
            let step = Reversal { at: 0, before: span(0, 450), after: span(450 - by, 900 - by), is_step: true };
            move_step_marks(&mut marks, &step);
            assert_eq!(marks, truth, "{by}");
        }
    }
}
