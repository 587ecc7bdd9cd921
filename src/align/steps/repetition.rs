//! Finds the steps of a rank that marked none, from what it does again and again.
//!
//! The rarest kernel that goes on throughout is the anchor. A step is the fewest launches of it, the stride, that
//! always have about as many events between them, and take about as long.

use std::cmp::Reverse;

use anyhow::Result;
use rayon::prelude::*;

use super::thresholds::*;
use crate::align::matched::EventId;
use crate::ids::{OpId, TiSlice, TiVec, ids, ti_vec};
use crate::numbering::Numbering;
use crate::stats::{median, quantile_of};
use crate::trace::{Event, Op, StepMark, Track};
use crate::units::{Nanos, OpKind, Span};

ids! {
    /// One of a rank's kernels on one of its streams.
    struct StreamKernelId;
}

/// Its launches, and how long they ran together.
#[derive(Clone, Default)]
struct StreamKernel {
    events: Vec<EventId>,
    time: Nanos,
}

/// Numbered from 0. None if nothing repeats regularly.
pub fn marks(track: &Track) -> Result<Vec<StepMark>> {
    let events = track.events.all()?;
    let events = TiSlice::from_ref(&events);
    let recurring = recurring_kernels(track, events);
    let Some(anchor) = anchor_among(&recurring) else { return Ok(Vec::new()) };
    let ordinals = ordinals(events, &track.side_ops()?, anchor);
    let Some(stride) = stride(&ordinals, &work_done(track, events, anchor), recurring.len()) else {
        return Ok(Vec::new());
    };
    let boundaries = boundaries(events, anchor, &ordinals, stride);
    let spans = boundaries.windows(2).map(|pair| Span { start: pair[0], end: pair[1] });
    Ok(spans.zip(0..).map(|(span, number)| StepMark::on_host(number, span)).collect())
}

/// Those that go on throughout, the rarest first. Of equally rare ones, that which begins last is first, since a step
/// ends in its reductions and its optimizer.
fn recurring_kernels(track: &Track, events: &TiSlice<EventId, Event>) -> Vec<StreamKernel> {
    let mut kernels = Numbering::default();
    let kernel = |op: &Op| (op.kind != OpKind::Wait).then(|| kernels.number((op.name, op.stream)));
    let of_op: TiVec<OpId, Option<StreamKernelId>> = track.ops.iter().map(kernel).collect();
    let mut all: TiVec<StreamKernelId, StreamKernel> = ti_vec![StreamKernel::default(); kernels.keys.len()];
    for (id, event) in events.iter_enumerated() {
        if let Some(kernel) = of_op[event.op] {
            all[kernel].events.push(id);
            all[kernel].time += event.span.length();
        }
    }
    let covered = |launches: &[EventId]| f64::from(launches[launches.len() - 1].0 - launches[0].0);
    all.retain(|one| one.events.len() >= MIN_REPEATS && covered(&one.events) >= MIN_COVERAGE * events.len() as f64);
    all.sort_by_key(|launches| (launches.events.len(), Reverse(launches.events[0])));
    all.raw
}

/// The launches of the rarest kernel that runs in every step.
fn anchor_among(recurring: &[StreamKernel]) -> Option<&[EventId]> {
    let mut occasional = recurring.iter().map(|launches| launches.time).sum::<Nanos>().scaled(MAX_OCCASIONAL_SHARE);
    let weighty = recurring.iter().find(|launches| {
        occasional -= launches.time;
        occasional < Nanos::ZERO
    })?;
    recurring.iter().map(|launches| &launches.events[..]).find(|events| events.len() == weighty.events.len())
}

/// For each launch, how many events came before it. Side streams keep no step, and do not count.
fn ordinals(events: &TiSlice<EventId, Event>, side_ops: &TiSlice<OpId, bool>, anchor: &[EventId]) -> Vec<u32> {
    let (mut ordinals, mut count) = (Vec::new(), 0);
    for (id, event) in events.iter_enumerated() {
        ordinals.extend((anchor.get(ordinals.len()) == Some(&id)).then_some(count));
        count += u32::from(side_ops.get(event.op) != Some(&true));
    }
    ordinals
}

/// How long the rank had worked by each launch. Waiting is left out, since it has the rhythm of other ranks' stalls.
fn work_done(track: &Track, events: &TiSlice<EventId, Event>, anchor: &[EventId]) -> Vec<Nanos> {
    let (mut done, mut worked, mut latest_end) = (Vec::new(), Nanos::ZERO, None::<Nanos>);
    for (id, event) in events.iter_enumerated() {
        if track.ops[event.op].kind == OpKind::Compute {
            worked += event.span.length();
        }
        if track.device.is_none() {
            worked += latest_end.map_or(Nanos::ZERO, |end| event.span.start.since(end));
            latest_end = latest_end.max(Some(event.span.end));
        }
        done.extend((anchor.get(done.len()) == Some(&id)).then_some(worked));
    }
    done
}

/// How many launches of the anchor a step has, on a rank with so many recurring `kernels`.
fn stride(ordinals: &[u32], work_done: &[Nanos], kernels: usize) -> Option<usize> {
    let regular = (1..=max_stride(ordinals.len())).find(|&stride| is_regular(ordinals, stride))?;
    if kernels >= MIN_KERNELS_FOR_ORDER && is_even(work_done, regular) {
        return Some(regular);
    }
    Some(evenest_multiple(work_done, regular)).filter(|&stride| is_even(work_done, stride))
}

fn max_stride(launches: usize) -> usize {
    (launches / MIN_REPEATS).min(MAX_STRIDE)
}

/// Whether about equally many events lie between each launch and the one `stride` later.
fn is_regular(ordinals: &[u32], stride: usize) -> bool {
    let counts = ordinals.iter().zip(&ordinals[stride..]).take(REPEAT_SAMPLES).map(|(from, to)| to - from);
    let usual = median(counts.clone()).unwrap_or(0);
    let alike = counts.clone().filter(|&count| is_about(count, usual));
    // A burst of launches is regular too, with few events from one to the next. The events between bursts tell.
    alike.map(f64::from).sum::<f64>() >= MIN_ALIKE_SHARE * counts.map(f64::from).sum::<f64>()
}

fn is_about(count: u32, usual: u32) -> bool {
    f64::from(count.abs_diff(usual)) <= EVENT_COUNT_TOLERANCE * f64::from(usual)
}

/// The least multiple of `stride` whose repeats always take about the same time.
fn evenest_multiple(times: &[Nanos], stride: usize) -> usize {
    if unevenness(times, stride) <= MAX_UNEVENNESS_FACTOR * EVEN_LENGTH_TOLERANCE {
        return stride;
    }
    let multiples = (1..=max_stride(times.len()) / stride).into_par_iter().map(|count| count * stride);
    let all: Vec<(usize, f64)> = multiples.map(|stride| (stride, unevenness(times, stride))).collect();
    let least = all.iter().map(|&(_, unevenness)| unevenness).fold(f64::INFINITY, f64::min);
    let even_enough = all.iter().find(|(_, unevenness)| *unevenness <= MAX_UNEVENNESS_FACTOR * least);
    even_enough.map_or(stride, |&(stride, _)| stride)
}

fn lengths(times: &[Nanos], stride: usize) -> impl Iterator<Item = Nanos> + Clone {
    times.iter().zip(&times[stride..]).take(REPEAT_SAMPLES).map(|(from, to)| *to - *from)
}

/// The parts of a step, such as a burst of messages and the work after it, differ far more than steps do.
fn is_even(times: &[Nanos], stride: usize) -> bool {
    let usual = median(lengths(times, stride)).unwrap_or_default().as_f64().max(1.0);
    let off = lengths(times, stride).map(|length| (length.as_f64().max(1.0) / usual).ln().abs());
    quantile_of(off, MIN_EVEN_SHARE) <= Some(MAX_LENGTH_FACTOR.ln())
}

fn unevenness(times: &[Nanos], stride: usize) -> f64 {
    let lengths = lengths(times, stride);
    let usual = median(lengths.clone()).unwrap_or_default();
    let off: Nanos = lengths.clone().map(|length| (length - usual).abs()).sum();
    let share = off.as_f64() / lengths.sum::<Nanos>().as_f64().max(1.0);
    (share * (stride as f64).powf(STRIDE_PENALTY_EXPONENT)).max(EVEN_LENGTH_TOLERANCE)
}

/// The ends of every `stride`th launch. What precedes the first is a step too if it has a step's events.
fn boundaries(events: &TiSlice<EventId, Event>, anchor: &[EventId], ordinals: &[u32], stride: usize) -> Vec<Nanos> {
    let counts: Vec<u32> = ordinals.iter().copied().skip(stride - 1).step_by(stride).collect();
    let usual = median(counts.windows(2).map(|pair| pair[1] - pair[0])).unwrap_or(0);
    let ends = anchor.iter().skip(stride - 1).step_by(stride).map(|&event| events[event].span.end);
    is_about(counts[0] + 1, usual).then_some(events.raw[0].span.start).into_iter().chain(ends).collect()
}
