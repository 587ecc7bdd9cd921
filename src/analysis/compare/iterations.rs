//! Where the first rank's iterations begin. A proxy records that; in a profile it is found from the rhythm of its collectives.

use std::collections::BTreeMap;

use anyhow::Result;
use rayon::prelude::*;

use crate::analysis::sweep::{Visit, each_visit};
use crate::stats::median;
use crate::trace::{Event, Timeline, Track, Work};
use crate::units::{Nanos, OpKind, Rank, Span};

const FEWEST: usize = 3;
const LONGEST_STRIDE: usize = 512;
/// Iterations differ by less than this share, and parts of one by more.
const EVEN: f64 = 0.03;

/// An iteration has `stride` collectives of this name and group.
pub struct Beat {
    series: (String, Vec<Rank>),
    stride: usize,
}

/// A moment between iterations, and how long the rank had been blocked by then.
#[derive(Clone, Copy)]
pub struct Border {
    pub at: Nanos,
    pub blocked: Nanos,
}

/// A profile takes `beat` if it has that series, so that two runs are cut alike, and otherwise sets it.
/// Also says whether its own rhythm differs from the `beat` that it was given.
pub fn borders(timeline: &Timeline, beat: &mut Option<Beat>) -> Result<(Vec<Border>, bool)> {
    let ops = &timeline.tracks[0].ops;
    let border = |visit: &Visit| Border { at: visit.span.start, blocked: visit.span.start - visit.began_at.own };
    if timeline.work != Work::Profiled {
        let mut borders = Vec::new();
        each_visit(timeline, 0, |visit| {
            borders.extend(
                (ops[visit.op as usize].kind == OpKind::Boundary)
                    .then(|| Border { at: visit.span.end, ..border(&visit) }),
            )
        })?;
        return Ok((borders, false));
    }
    let mut all: BTreeMap<(&str, &[Rank]), Vec<Border>> = BTreeMap::new();
    each_visit(timeline, 0, |visit| {
        let op = &ops[visit.op as usize];
        let group = op.channel.map(|channel| &timeline.groups[timeline.group_of(channel)].ranks[..]);
        all.entry((timeline.names.get(op.name), group.unwrap_or_default())).or_default().push(border(&visit));
    })?;
    all.retain(|_, borders| borders.len() >= FEWEST);
    let own_stride =
        beat.as_ref().and_then(|Beat { series: (name, ranks), .. }| Some(stride(all.get(&(name, ranks))?)));
    let is_off_beat = beat.as_ref().is_some_and(|beat| own_stride != Some(beat.stride));
    if own_stride.is_none() {
        // The rarest series that goes on throughout comes nearest to once an iteration.
        let length = |borders: &[Border]| borders[borders.len() - 1].at - borders[0].at;
        let longest = all.values().map(|borders| length(borders)).max().unwrap_or_default();
        let rarest = all
            .iter()
            .filter(|(_, borders)| length(borders) >= longest.scaled(0.6))
            .min_by_key(|(_, borders)| borders.len());
        *beat = rarest.map(|((name, ranks), borders)| Beat {
            series: ((*name).to_owned(), ranks.to_vec()),
            stride: stride(borders),
        });
    }
    let cut = |Beat { series: (name, ranks), stride }: &Beat| {
        Some(all.get(&(name, ranks))?.iter().copied().step_by(*stride).collect())
    };
    Ok((beat.as_ref().and_then(cut).unwrap_or_default(), is_off_beat))
}

/// The slowest rank's time in each of a proxy's iterations, as its summary would give them.
pub fn slowest_times(timeline: &Timeline) -> Result<Vec<Nanos>> {
    let times = |track: &Track| {
        let (mut times, mut current) = (Vec::new(), None::<Span>);
        track.events.for_each(|Event { span, op, .. }| {
            if track.ops[op as usize].kind == OpKind::Boundary {
                times.extend(current.map(|current| span.start - current.start));
                current = Some(Span { start: span.end, end: span.end });
            } else {
                current = Some(current.map_or(span, |current| current.union(span)));
            }
        })?;
        times.extend(current.map(Span::length));
        Ok(times)
    };
    let slower = |a: Vec<Nanos>, b: Vec<Nanos>| Ok(a.into_iter().zip(b).map(|(a, b)| a.max(b)).collect());
    timeline.tracks.par_iter().map(times).try_reduce_with(slower).unwrap_or(Ok(Vec::new()))
}

/// The fewest events that always take about the same time.
fn stride(borders: &[Border]) -> usize {
    let unevenness = |stride: usize| {
        let lengths: Vec<f64> =
            borders.iter().zip(&borders[stride..]).take(4096).map(|(from, to)| (to.at - from.at).as_f64()).collect();
        let (usual, mean) =
            (median(lengths.iter().copied()).unwrap_or(0.0), lengths.iter().sum::<f64>() / lengths.len() as f64);
        let share =
            lengths.iter().map(|length| (length - usual).abs()).sum::<f64>() / lengths.len() as f64 / mean.max(1.0);
        // Several noisy iterations together are more even than one, by the root of their number. That must not win.
        (share * (stride as f64).powf(0.7)).max(EVEN)
    };
    let longest = (borders.len() / FEWEST).min(LONGEST_STRIDE);
    let all: Vec<f64> = (1..=longest).map(unevenness).collect();
    let least = all.iter().copied().fold(f64::INFINITY, f64::min);
    1 + all.iter().position(|&unevenness| unevenness <= 3.0 * least).unwrap_or(0)
}
