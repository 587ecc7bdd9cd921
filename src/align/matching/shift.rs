//! Lays two series side by side, event for event, and finds the shift: by how many events one is ahead.
//!
//! Captures begin at different points, so event `n` of one series goes with event `n + shift` of the other. On one
//! clock the times give the shift. On two, the irregular intervals between ends do, and the shift then gives the
//! offset.

use std::cmp::Reverse;
use std::ops::Range;

use super::series::{CommEvent, KernelSeries};
use super::thresholds::*;
use crate::align::clocks::{ClockModel, OffsetSample};
use crate::stats::{median, share, spread_over};
use crate::units::Nanos;

#[derive(Clone, Copy, Debug)]
pub struct ShiftFit {
    pub shift: isize,
    /// How many events have a partner.
    pub paired: usize,
    /// Of the second series' clock against the first's.
    pub model: ClockModel,
    pub scatter: Nanos,
    /// The less the better. It grows with the scatter, and where few events are paired, as those fit by chance.
    pub misfit: f64,
    /// Whether, at some offset, all the events that were sampled ran at the same time as their partners.
    is_causal: bool,
    /// How far from `model` another shift that fits as well would put the clock.
    pub clock_error: Nanos,
}

/// What partners must do for a shift to be accepted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PartnersMust {
    EndTogether,
    Overlap,
}

/// The positions in `a` that have a partner.
pub fn paired_positions(a: &KernelSeries, b: &KernelSeries, shift: isize) -> Range<usize> {
    let (from, to) = ((-shift).max(0), (b.len() as isize - shift).min(a.len() as isize));
    from as usize..to.max(from) as usize
}

fn partners<'a>(
    a: &'a KernelSeries,
    b: &'a KernelSeries,
    shift: isize,
    samples: usize,
) -> impl Iterator<Item = (&'a CommEvent, &'a CommEvent)> + Clone {
    let paired = paired_positions(a, b, shift);
    let positions = spread_over(paired.len(), samples).map(move |at| paired.start + at);
    positions.map(move |at| (&a.events[at], &b.events[at.wrapping_add_signed(shift)]))
}

fn offsets(a: &KernelSeries, b: &KernelSeries, shift: isize) -> Vec<OffsetSample> {
    partners(a, b, shift, END_SAMPLES).map(|(a, b)| (a.span.end, b.span.end - a.span.end)).collect()
}

/// The shift at which every event ran at the same time as its partner, if there is one, and the scatter of their ends.
pub fn on_one_clock(a: &KernelSeries, b: &KernelSeries) -> Option<(isize, Nanos)> {
    let guess = by_time(a, b);
    let shifts = [guess, guess - 1, guess + 1].into_iter().filter(|&shift| are_all_concurrent(a, b, shift));
    let with_scatter = shifts.map(|shift| (shift, ClockModel::default().scatter(&offsets(a, b, shift))));
    with_scatter.min_by_key(|&(_, scatter)| scatter)
}

fn are_all_concurrent(a: &KernelSeries, b: &KernelSeries, shift: isize) -> bool {
    let agree = |(a, b): (&CommEvent, &CommEvent)| a.kernel == b.kernel && a.is_concurrent_with(b);
    share(paired_positions(a, b, shift).len(), a.len().min(b.len())) >= MIN_PAIRED_SHARE
        && partners(a, b, shift, SHIFT_PROBE_SAMPLES).all(agree)
        && partners(a, b, shift, usize::MAX).all(agree)
}

/// The one shift that fits best. `wall_clocks` says that both clocks are about right.
pub fn across_clocks(a: &KernelSeries, b: &KernelSeries, must: PartnersMust, wall_clocks: bool) -> Option<ShiftFit> {
    let (likely, reach) = if wall_clocks { (by_time(a, b), MAX_SHIFT) } else { (0, MAX_SHIFT_WITHOUT_WALL_CLOCKS) };
    let possible = (likely - reach).max(-(a.len() as isize))..(likely + reach).min(b.len() as isize);
    let by_intervals = by_intervals(a, b, possible);
    if by_intervals.is_none() && must == PartnersMust::EndTogether {
        return None;
    }
    let ending_together = b.len() as isize - a.len() as isize;
    let mut shifts =
        Vec::from_iter(by_intervals.into_iter().chain([likely - 1, likely, likely + 1, 0, ending_together]));
    let mut fits = acceptable_fits(a, b, &mut shifts, must);
    if must == PartnersMust::Overlap && fits.iter().all(|fit| fit.scatter > END_TOLERANCE) {
        shifts.extend((-NEAR_SHIFT_REACH..=NEAR_SHIFT_REACH).flat_map(|near| [near, likely + near]));
        fits = acceptable_fits(a, b, &mut shifts, must);
    }
    likeliest(fits, wall_clocks, a.len() == b.len())
}

/// The shift that the clocks suggest as they read.
fn by_time(a: &KernelSeries, b: &KernelSeries) -> isize {
    let during = a.during(b);
    let positions = spread_over(during.len(), SHIFT_SAMPLES).map(|at| during.start + at);
    median(positions.map(|at| b.nearest(a.end(at)) as isize - at as isize)).unwrap_or(0)
}

/// The shift at which the intervals between ends agree best. No clock offset changes those.
fn by_intervals(a: &KernelSeries, b: &KernelSeries, shifts: Range<isize>) -> Option<isize> {
    let min_paired = min_paired(a, b).max(2);
    let (mut least_mean, mut best) = (MAX_MEAN_INTERVAL_DIFFERENCE.0, None);
    for shift in shifts {
        let paired = paired_positions(a, b, shift);
        if paired.len() < min_paired {
            continue;
        }
        let intervals = INTERVAL_SAMPLES.min(paired.len() - 1);
        let from = paired.start + (paired.len() - 1 - intervals) / 2;
        let (a, b) = (&a.events[from..=from + intervals], &b.events[from.wrapping_add_signed(shift)..][..=intervals]);
        let mut offsets = a.iter().zip(b).map(|(a, b)| b.span.end - a.span.end);
        let (max_sum, mut sum, mut before) = (least_mean * intervals as i64, 0, offsets.next()?);
        let is_better = offsets.all(|offset| {
            sum += (offset - std::mem::replace(&mut before, offset)).abs().min(MAX_COUNTED_INTERVAL_DIFFERENCE).0;
            sum < max_sum
        });
        if is_better {
            (least_mean, best) = (sum / intervals as i64, Some(shift));
        }
    }
    best
}

/// A whole fingerprint is always enough.
fn min_paired(a: &KernelSeries, b: &KernelSeries) -> usize {
    let shorter = a.len().min(b.len());
    ((MIN_PAIRED_SHARE * shorter as f64) as usize).clamp(MIN_PAIRED_EVENTS, INTERVAL_SAMPLES + 1).min(shorter)
}

fn acceptable_fits(a: &KernelSeries, b: &KernelSeries, shifts: &mut Vec<isize>, must: PartnersMust) -> Vec<ShiftFit> {
    shifts.sort_unstable();
    shifts.dedup();
    let long_enough = shifts.iter().filter(|&&shift| paired_positions(a, b, shift).len() >= min_paired(a, b));
    let fits = long_enough.filter_map(|&shift| fit_at(a, b, shift));
    fits.filter(|fit| fit.scatter <= END_TOLERANCE || (must == PartnersMust::Overlap && fit.is_causal)).collect()
}

/// For series on different clocks. `None` if the kernels' names rule the shift out.
pub fn fit_at(a: &KernelSeries, b: &KernelSeries, shift: isize) -> Option<ShiftFit> {
    let (sampled, offsets) = (partners(a, b, shift, END_SAMPLES), offsets(a, b, shift));
    let other_kernels = sampled.clone().filter(|(a, b)| a.kernel != b.kernel).count();
    if offsets.is_empty() || share(other_kernels, offsets.len()) > MAX_OTHER_KERNEL_SHARE {
        return None;
    }
    let model = model_through(&offsets);
    let (mut low, mut high) = (Nanos::MIN, Nanos::MAX);
    for (a, b) in sampled.map(|(a, b)| (a.span, model.undo(b.span))) {
        (low, high) = (low.max(b.start - a.end), high.min(b.end - a.start));
    }
    let (paired, scatter) = (paired_positions(a, b, shift).len(), model.scatter(&offsets));
    let shorter = a.len().min(b.len()) as f64;
    let misfit = (scatter + MISFIT_BASE_SCATTER).as_f64() * (MISFIT_BASE_EVENTS + shorter) / paired as f64;
    let is_causal = low <= high + MAX_END_BIAS;
    Some(ShiftFit { shift, paired, model, scatter, misfit, is_causal, clock_error: Nanos::ZERO })
}

fn model_through(offsets: &[OffsetSample]) -> ClockModel {
    let model = ClockModel::through(offsets, MIN_EVENTS_FOR_DRIFT);
    let sloped =
        (MIN_PAIRED_EVENTS..MIN_EVENTS_FOR_DRIFT).contains(&offsets.len()).then(|| ClockModel::through(offsets, 0));
    sloped
        .filter(|sloped| sloped.scatter(offsets) < model.scatter(offsets).scaled(MAX_SCATTER_SHARE_AFTER_DRIFT))
        .unwrap_or(model)
}

/// A job that is regular enough fits as well one iteration off. Then what is likeliest beforehand decides: that wall
/// clocks are right, or else that the captures hold the same events.
fn likeliest(mut fits: Vec<ShiftFit>, wall_clocks: bool, equally_long: bool) -> Option<ShiftFit> {
    let best = fits.iter().map(|fit| fit.misfit).min_by(f64::total_cmp)?;
    fits.retain(|fit| fit.misfit <= SHIFT_TIE_FACTOR * best);
    let nearest = *fits.iter().min_by_key(|fit| fit.model.offset.abs())?;
    if fits.len() == 1 || (wall_clocks && nearest.model.offset.abs() <= MAX_LIKELY_OFFSET) {
        return Some(nearest);
    }
    let mut fullest = *fits.iter().min_by_key(|fit| (Reverse(fit.paired), fit.model.offset.abs()))?;
    if wall_clocks {
        fullest.clock_error = (fullest.model.offset - nearest.model.offset_at(fullest.model.at)).abs();
    }
    (fullest.scatter <= END_TOLERANCE || (equally_long && fullest.shift == 0)).then_some(fullest)
}
