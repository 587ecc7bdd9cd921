//! From one meter's ticks to its equations, and to its joules in the measured iterations.

use std::ops::Range;

use super::least_squares::{ALL, Equation, NormalEquations, TERMS, Terms, dot};
use super::metered::Metered;
use super::thresholds::*;
use crate::stats::{mean, median, student_t};
use crate::trace::native::{MeterRecord, Tick};
use crate::trace::{Warning, WarningKind};
use crate::units::{Nanos, Span};

/// A counter's unit, and so the least that an interval can measure.
const MICROJOULE: f64 = 1e-6;

/// All that one meter says.
pub struct FittedMeter {
    pub record: MeterRecord,
    /// `None` if it measured too little of the iterations.
    pub fit: Option<PowerFit>,
}

pub struct PowerFit {
    /// Each equation is divided by the joules expected of it, since errors grow with the power.
    pub system: NormalEquations,
    pub intervals: usize,
    /// The root mean square of the equations' relative errors, where there are enough to tell.
    pub residual: Option<f64>,
    /// Turns the root of a variance of `system` into half a 95% interval.
    pub margin: f64,
    /// The measured iterations' length, and each kind's time in them on an average rank.
    pub seconds: Terms,
    pub joules: f64,
    pub tick: Nanos,
}

impl FittedMeter {
    /// Its record, with a failure during the run filled in.
    pub fn outcome(&self) -> MeterRecord {
        let dropped_out = self.fit.is_none();
        let why = "its samples do not span the measured iterations: it stopped, or the run was cut off";
        let failure = self.record.failure.clone().or(dropped_out.then(|| why.to_owned()));
        MeterRecord { failure, ..self.record.clone() }
    }

    pub fn joules(&self) -> Option<f64> {
        self.fit.as_ref().map(|fit| fit.joules)
    }

    pub fn too_few_ticks(&self) -> Option<Warning> {
        let PowerFit { seconds, tick, .. } = self.fit.as_ref()?;
        let measured = Nanos::from_seconds(seconds[0]);
        (measured < tick.scaled(MIN_TICKS)).then(|| {
            WarningKind::FewTicks.saying(format!(
                "the measured iterations last {measured} and a meter ticks every {tick}, so their joules are rough. \
                 Run for longer, as with --min-time 10"
            ))
        })
    }
}

pub fn fit_meters(metered: &Metered) -> Vec<FittedMeter> {
    let sums = ActivitySums::new(metered);
    let of = |(record, ticks): &(MeterRecord, Vec<Tick>)| FittedMeter { record: record.clone(), fit: sums.fit(ticks) };
    metered.meters.iter().map(of).collect()
}

/// `ActivityBins` as running sums.
struct ActivitySums<'a> {
    metered: &'a Metered,
    /// At the start of each bin, and at the end of the last.
    sums: Vec<Terms>,
}

impl<'a> ActivitySums<'a> {
    fn new(metered: &'a Metered) -> Self {
        let mut sums = vec![[0.0; TERMS]];
        for bin in &metered.activity.bins {
            let (before, more) = (sums[sums.len() - 1], seconds(Nanos::ZERO, bin, metered.ranks));
            sums.push(std::array::from_fn(|term| before[term] + more[term]));
        }
        Self { metered, sums }
    }

    fn until(&self, time: Nanos) -> Terms {
        let (number, bin) = self.metered.activity.bin_at(time);
        let [from, to] = [number, number + 1].map(|number| self.sums[number.min(self.sums.len() - 1)]);
        let share = (time.since(bin.start).as_f64() / bin.length().as_f64().max(1.0)).min(1.0);
        let mut sums: Terms = std::array::from_fn(|term| from[term] + share * (to[term] - from[term]));
        sums[0] = (time - self.metered.activity.known.start).as_seconds();
        sums
    }

    fn equation(&self, from: Tick, to: Tick, lag: Nanos) -> Equation {
        let (before, after) = (self.until(from.0 - lag), self.until(to.0 - lag));
        Equation {
            seconds: std::array::from_fn(|term| after[term] - before[term]),
            joules: (to.1 - from.1) as f64 / 1e6,
        }
    }

    /// Pairs of ticks, end to end, between which the activity is known whatever the lag.
    fn intervals(&self, ticks: &[Tick]) -> Vec<Range<usize>> {
        let activity = &self.metered.activity;
        let first = ticks.partition_point(|tick| tick.0 < activity.known.start + MAX_LAG);
        let (mut intervals, mut from) = (Vec::new(), first);
        for to in first..ticks.partition_point(|tick| tick.0 <= activity.known.end) {
            let shortest = MIN_INTERVAL.max(activity.bin_at(ticks[to].0).1.length().scaled(MIN_INTERVAL_BINS));
            if ticks[to].0 - ticks[from].0 >= shortest {
                intervals.push(std::mem::replace(&mut from, to)..to);
            }
        }
        intervals
    }

    fn equations(&self, ticks: &[Tick], intervals: &[Range<usize>], lag: Nanos) -> Vec<Equation> {
        weighted(intervals.iter().map(|pair| self.equation(ticks[pair.start], ticks[pair.end], lag)).collect())
    }

    /// The times at which the values were true: those of the lag and the spacing that fit best.
    fn timed(&self, seen: &[Tick], tick: Nanos, intervals: &[Range<usize>]) -> Vec<Tick> {
        let regular = evenly_spaced(seen, tick);
        let lags = (0..=MAX_LAG.0 / LAG_STEP.0).map(|steps| Nanos(steps * LAG_STEP.0));
        let misfit = |(ticks, lag)| {
            let equations = self.equations(ticks, intervals, lag);
            (squares(&equations, &NormalEquations::new(&equations).solve(ALL)), ticks, lag)
        };
        let candidates = lags.flat_map(|lag| [(seen, lag), (&regular[..], lag)]);
        let (_, ticks, lag) = candidates.map(misfit).min_by(|a, b| a.0.total_cmp(&b.0)).expect("there are lags");
        ticks.iter().map(|tick| Tick(tick.0 - lag, tick.1)).collect()
    }

    fn fit(&self, seen: &[Tick]) -> Option<PowerFit> {
        let Metered { activity, iterations, ranks, .. } = self.metered;
        let seconds = seconds(iterations.time, &activity.measured, *ranks);
        let tick = median(seen.windows(2).map(|pair| pair[1].0 - pair[0].0))?;
        let intervals = self.intervals(seen);
        // The lag is one more unknown.
        let unknowns = 1 + seconds.iter().filter(|&&time| time > 0.0).count();
        let spare = intervals.len().checked_sub(unknowns).filter(|&spare| spare >= MIN_SPARE_EQUATIONS);
        let ticks = if spare.is_some() { self.timed(seen, tick, &intervals) } else { seen.to_vec() };

        let (first, last) = enclosing(&ticks, iterations.span, activity.known.end)?;
        let overlap = last.0.min(iterations.span.end) - first.0.max(iterations.span.start);
        let covered = overlap.as_f64() / iterations.span.length().as_f64();
        let whole = Some(self.equation(first, last, Nanos::ZERO))
            .filter(|whole| covered >= MIN_COVERED_SHARE && whole.joules > 0.0)?;
        let equations = match spare {
            Some(_) => self.equations(&ticks, &intervals, Nanos::ZERO),
            None => weighted(vec![whole]),
        };
        let system = NormalEquations::new(&equations);
        let watts = system.solve_non_negative(ALL);
        // The enclosing ticks also hold pauses and a little of what came before and after.
        let share = match dot(&whole.seconds, &watts) {
            expected if spare.is_some() && expected > 0.0 => dot(&seconds, &watts) / expected,
            _ => seconds[0] / whole.seconds[0],
        };
        Some(PowerFit {
            intervals: equations.len(),
            residual: spare.map(|spare| (squares(&equations, &watts) / spare as f64).sqrt()),
            margin: spare.map_or(1.0, |spare| margin(&equations, &system.solve(ALL), spare as f64)),
            system,
            seconds,
            joules: whole.joules * share,
            tick,
        })
    }
}

fn seconds(length: Nanos, active: &[u64], ranks: usize) -> Terms {
    let nanos = |term: usize| term.checked_sub(1).map_or(length.as_f64(), |kind| active[kind] as f64 / ranks as f64);
    std::array::from_fn(|term| nanos(term) / 1e9)
}

/// The nearest ticks on either side of `span`, or else the outermost. None is after `known_end`.
fn enclosing(ticks: &[Tick], span: Span, known_end: Nanos) -> Option<(Tick, Tick)> {
    let ticks = &ticks[..ticks.partition_point(|tick| tick.0 <= known_end)];
    let first = ticks.iter().rfind(|tick| tick.0 <= span.start).or(ticks.first())?;
    let last = ticks.iter().find(|tick| tick.0 >= span.end).or(ticks.last())?;
    (first.0 < last.0).then_some((*first, *last))
}

/// The ticks of a meter that takes its values at even times, but shows them late by varying amounts.
fn evenly_spaced(ticks: &[Tick], tick: Nanos) -> Vec<Tick> {
    let gap = |to: usize| ticks.get(to).map_or(1.0, |next| (next.0 - ticks[to - 1].0).as_f64() / tick.as_f64());
    let mut periods = vec![0.0];
    for to in 1..ticks.len() {
        // A long gap that a short one follows is a late tick, and not a missed one.
        periods.push(periods[to - 1] + gap(to).min(gap(to) + gap(to + 1) - 1.0).round().max(1.0));
    }
    let times = || ticks.iter().map(|tick| (tick.0 - ticks[0].0).as_f64());
    let (mean_period, time) = (mean(periods.iter().copied()), mean(times()));
    let period = periods.iter().zip(times()).map(|(b, t)| (b - mean_period) * (t - time)).sum::<f64>()
        / periods.iter().map(|b| (b - mean_period).powi(2)).sum::<f64>();
    let moved =
        |(b, tick): (&f64, &Tick)| Tick(ticks[0].0 + Nanos::from_f64(time + (b - mean_period) * period), tick.1);
    periods.iter().zip(ticks).map(moved).collect()
}

fn weighted(equations: Vec<Equation>) -> Vec<Equation> {
    let watts = NormalEquations::new(&equations).solve(ALL);
    let least = MIN_EXPECTED_SHARE * equations.iter().map(|row| row.joules).fold(MICROJOULE, f64::max);
    let least = least.min(median(equations.iter().map(|row| row.joules.max(MICROJOULE))).unwrap_or(least));
    let divided = |row: Equation| {
        let expected = dot(&row.seconds, &watts).max(least);
        Equation { seconds: row.seconds.map(|time| time / expected), joules: row.joules / expected }
    };
    equations.into_iter().map(divided).collect()
}

fn squares(equations: &[Equation], watts: &Terms) -> f64 {
    equations.iter().map(|row| row.residual(watts).powi(2)).sum()
}

fn margin(equations: &[Equation], watts: &Terms, spare: f64) -> f64 {
    let squares = squares(equations, watts).max(f64::MIN_POSITIVE);
    // Neighbours that err alike, as when a chip warms up, are worth less than their number.
    let alike: f64 = equations.windows(2).map(|pair| pair[0].residual(watts) * pair[1].residual(watts)).sum();
    let alike = (alike / squares).clamp(0.0, MAX_AUTOCORRELATION);
    student_t(CONFIDENCE, spare) * (squares / spare * (1.0 + alike) / (1.0 - alike)).sqrt().max(MIN_SCATTER)
}
