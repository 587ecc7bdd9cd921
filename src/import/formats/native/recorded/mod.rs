//! The traces of `skewbench record`: MPI calls, with each thread a stream.

mod ends;
mod operations;
mod steps;
mod tracks;

use anyhow::Result;

use self::operations::RankCalls;
use self::tracks::CallEvents;
use super::track::{self, SharedClocks};
use crate::trace::native::{Activity, TraceFile};
use crate::trace::{Capabilities, ComputeRecord, Events, StepMark, StepSource, Timeline, Track};
use crate::units::{Nanos, OpKind, Span};

/// `timeline` has what the headers say, and no track yet.
pub fn complete(mut timeline: Timeline, files: &[TraceFile]) -> Result<Timeline> {
    let Capabilities { hang_states, oversubscribed, .. } = timeline.capabilities;
    timeline.capabilities = Capabilities {
        compute: ComputeRecord::Absent,
        ends_at_waits: true,
        hang_states,
        oversubscribed,
        ..Default::default()
    };
    (timeline.step_source, timeline.job.backend) = (StepSource::Repetition, None);
    let (mut events, mut clocks) = (CallEvents::default(), SharedClocks::default());
    let (mut reference, mut last_ends, mut awaited) = (Vec::new(), Vec::new(), Vec::new());
    for file in files {
        let calls = RankCalls::read(file)?;
        let (ops, own) = events.of(&mut timeline, file, &calls);
        let track = track::of(file, clocks.of(file, &timeline.tracks), ops, Events::Loaded(Vec::new()));
        awaited.push(own);
        if reference.is_empty() {
            reference = steps_on_first_clock(file, &calls, &track);
        }
        last_ends.push(calls.last_end().map_or(Nanos::MIN, |end| track.clock.aligned(end)));
        timeline.tracks.push(track);
    }
    ends::settle(&mut timeline, awaited.into());
    for (track, &last_end) in timeline.tracks.iter_mut().zip(&last_ends) {
        let own = |step: &StepMark| step.with_times(|time| time + track.clock.ahead_at_aligned(time));
        track.steps = reference.iter().take_while(|step| step.begins < last_end).map(own).collect();
    }
    if !has_hung(files, &last_ends) {
        timeline.hang_states.clear();
    }
    Ok(timeline)
}

/// Those of the thread that made most calls.
fn steps_on_first_clock(file: &TraceFile, calls: &RankCalls, track: &Track) -> Vec<StepMark> {
    let busiest = file.threads.values().zip(&calls.threads).max_by_key(|(_, (_, calls))| calls.len());
    let steps = busiest.map(|(thread, (_, calls))| steps::of(&thread.structure, calls)).unwrap_or_default();
    steps.into_iter().map(|step| step.with_times(|time| track.clock.aligned(time))).collect()
}

/// A rank writes its state after any long pause. That is a hang only if it waits, and no rank was still going by then.
fn has_hung(files: &[TraceFile], last_ends: &[Nanos]) -> bool {
    let ranks = || files.iter().map(|file| file.last_state.as_ref()).zip(last_ends);
    let going = ranks().filter(|(state, _)| state.is_none()).map(|(_, &end)| end).max();
    ranks().any(|(state, &end)| {
        state.is_some_and(|state| state.activity != Activity::Alone && going < Some(end + state.quiet_ns))
    })
}

/// The calls of the thread that started MPI, each with the kind of an operation that it began or completed.
pub fn calls_by_kind(file: &TraceFile) -> Result<Vec<(Span, Option<OpKind>)>> {
    let first = RankCalls::read(file)?.threads.into_iter().next();
    Ok(first.into_iter().flat_map(|(_, calls)| calls).map(|call| (call.span, call.op)).collect())
}
