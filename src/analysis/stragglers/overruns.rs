//! How one rank's compute kept to its plan.
//!
//! Compute runs to deadlines, so a late wake-up in one event is made good in the next. What is
//! measured is therefore a *chain*: compute events that follow each other with no wait between them.
//!
//! Matrix products of different shapes run at different speeds, and their plan holds only for an iteration's sum. So
//! their pace is that of whole iterations.

use std::collections::VecDeque;

use anyhow::Result;
use hdrhistogram::Histogram;

use super::thresholds::*;
use crate::analysis::evidence::StallTotal;
use crate::stats::{keep_sampling, pace_without_stalls, weighted_quantile};
use crate::trace::summary::GemmSummary;
use crate::trace::{Timeline, Track};
use crate::units::{Nanos, OpKind, Span};

/// An overrun in a damaged file is cut to this, which the histogram can hold.
const MAX_OVERRUN: Nanos = Nanos::seconds(1_000_000);

pub struct Overruns {
    pub planned: Nanos,
    pub taken: Nanos,
    /// Time over plan, at the quantile that noise does not reach; and at the median, which it does.
    pub pace: f64,
    pub usual_pace: f64,
    /// That of its best chains, where it has enough of them to tell.
    pub best_pace: Option<f64>,
    /// Each iteration's worst overrun of one chain, in microseconds.
    worst: Histogram<u32>,
    pub first: Option<IterationOverrun>,
    pub last: Option<IterationOverrun>,
    /// The highest `pace_apart` that it kept up for a few iterations in a row.
    pub spell_pace: Option<f64>,
    /// The first of the iterations that began with a delay, and how long that was.
    pub delays: Vec<(u64, Nanos)>,
}

/// One iteration's compute beside its plan.
#[derive(Clone, Copy)]
pub struct IterationOverrun {
    pub number: u64,
    pub planned: Nanos,
    pub taken: Nanos,
    /// Time over plan without the event that overran most, which one delay leaves as it was. `None` if there is no other.
    pub pace_apart: Option<f64>,
    /// The worst overrun of one chain.
    worst: Nanos,
    /// Of its first event, if that overran most, by far more than the pace explains, and was not made good.
    delay: Option<Nanos>,
}

/// Every iteration in which a rank computed within the window.
pub fn iterations(timeline: &Timeline, track: &Track, window: Span) -> Result<Vec<IterationOverrun>> {
    let mut all = Vec::new();
    ChainLog::read(timeline, track, window, |iteration| all.push(iteration))?;
    Ok(all)
}

impl Overruns {
    pub fn of(timeline: &Timeline, track: &Track, window: Span) -> Result<Self> {
        let mut worst = Histogram::new(2).expect("two digits are within its range");
        let (mut first, mut latest, mut spell_pace, mut delays) = (None, VecDeque::new(), None, Vec::new());
        let mut log = ChainLog::read(timeline, track, window, |iteration| {
            let micros = (iteration.worst.min(MAX_OVERRUN).0 / 1_000).unsigned_abs();
            worst.record(micros).expect("the histogram grows as needed");
            first.get_or_insert(iteration);
            latest.push_back(iteration);
            if latest.len() == MIN_SPELL_ITERATIONS {
                let kept = latest.iter().map(|one| one.pace_apart.unwrap_or(0.0)).fold(f64::MAX, f64::min);
                spell_pace = Some(kept.max(spell_pace.unwrap_or(0.0)));
                latest.pop_front();
            }
            let delay = iteration.delay.filter(|&delay| delay > MIN_OVERRUN && delays.len() < MAX_KEPT_DELAYS);
            delays.extend(delay.map(|delay| (iteration.number, delay)));
        })?;
        let [best, pace, usual_pace] = [BEST_PACE_QUANTILE, PACE_QUANTILE, 0.5]
            .map(|q| weighted_quantile(&mut log.sample, q).unwrap_or(1.0).max(MIN_PACE));
        let best_pace = (log.paces >= MIN_CHAINS_FOR_BEST).then_some(best);
        Ok(Self {
            planned: log.planned,
            taken: log.taken,
            pace,
            usual_pace,
            best_pace,
            worst,
            first,
            last: latest.pop_back(),
            spell_pace,
            delays,
        })
    }

    /// Those in which it computed.
    pub fn iterations(&self) -> u64 {
        self.worst.len()
    }

    pub fn quantile(&self, q: f64) -> Nanos {
        Nanos::micros(self.worst.value_at_quantile(q) as i64)
    }

    pub fn stalls_over(&self, least: Nanos) -> StallTotal {
        let mut stalls = StallTotal::default();
        for bucket in self.worst.iter_recorded() {
            let length = Nanos::micros(self.worst.median_equivalent(bucket.value_iterated_to()) as i64);
            if length > least {
                stalls.count += u64::from(bucket.count_at_value());
                stalls.time += length.scaled(bucket.count_at_value().into());
            }
        }
        stalls
    }

    pub fn share_of_plan(&self, stalls: StallTotal) -> f64 {
        stalls.time.as_f64() / self.planned.max(Nanos(1)).as_f64()
    }
}

#[derive(Default)]
struct ChainLog {
    /// The open chain, and its planned length.
    chain: Option<(Span, Nanos)>,
    /// How late its last events ended.
    lateness: VecDeque<Nanos>,
    /// The open iteration's events as (planned, taken), where they are products.
    products: Option<Vec<(Nanos, Nanos)>>,
    /// How many there were, and a uniform sample of (pace, planned length).
    paces: usize,
    sample: Vec<(f64, f64)>,
    taken: Nanos,
    planned: Nanos,
    iteration: OpenIteration,
}

#[derive(Default)]
struct OpenIteration {
    /// How late its first chain ended, and the most that any did.
    first_overrun: Option<Nanos>,
    worst_overrun: Option<Nanos>,
    /// Of its events.
    taken: Nanos,
    planned: Nanos,
    /// The overrun of the event that has the most, its plan, and whether it was the first.
    worst_event: Option<(Nanos, Nanos, bool)>,
}

impl OpenIteration {
    fn add(&mut self, taken: Nanos, planned: Nanos) {
        (self.taken, self.planned) = (self.taken + taken, self.planned + planned);
        if self.worst_event.is_none_or(|(overrun, ..)| taken - planned > overrun) {
            self.worst_event = Some((taken - planned, planned, self.worst_event.is_none()));
        }
    }

    fn end(self, number: u64) -> Option<IterationOverrun> {
        let (Self { taken, planned, .. }, (overrun, its_plan, is_first)) = (&self, self.worst_event?);
        let (rest_taken, rest_planned) = (*taken - its_plan - overrun, *planned - its_plan);
        let pace_apart = (rest_planned > Nanos::ZERO).then(|| rest_taken.as_f64() / rest_planned.as_f64());
        let by_pace = its_plan.scaled(pace_apart.unwrap_or(1.0).max(1.0) - 1.0);
        let delay = overrun.min(self.first_overrun?) - by_pace;
        let delay = (is_first && delay > by_pace.scaled(MIN_NOISE_RATIO)).then_some(delay);
        Some(IterationOverrun {
            number,
            planned: *planned,
            taken: *taken,
            pace_apart,
            worst: self.worst_overrun?,
            delay,
        })
    }
}

impl ChainLog {
    fn read(timeline: &Timeline, track: &Track, window: Span, mut visit: impl FnMut(IterationOverrun)) -> Result<Self> {
        let mut log = Self { products: timeline.job.tflops.map(|_| Vec::new()), ..Self::default() };
        let (mut random, mut number) = (fastrand::Rng::with_seed(0), 0);
        track.events.for_each(|event| {
            let op = &track.ops[event.op];
            if op.kind == OpKind::Boundary {
                log.end_iteration(number, &mut random).map(&mut visit);
                number += 1;
            } else if let Some(planned) = op.planned
                && (window == Span::ALWAYS || window.contains(timeline.aligned(track, event.span).start))
            {
                log.add(event.span, planned, &mut random);
            }
        })?;
        log.end_iteration(number, &mut random).map(visit);
        Ok(log)
    }

    fn add(&mut self, span: Span, planned: Nanos, random: &mut fastrand::Rng) {
        if self.chain.is_some_and(|(chain, _)| span.start - chain.end > MAX_CHAIN_GAP) {
            self.end_chain(random);
        }
        self.iteration.add(span.length(), planned);
        self.products.iter_mut().for_each(|products| products.push((planned, span.length())));
        let (chain, total) = self.chain.get_or_insert((span, Nanos::ZERO));
        (chain.end, *total) = (span.end, *total + planned);
        if self.lateness.len() == LATENESS_SAMPLES {
            self.lateness.pop_front();
        }
        self.lateness.push_back(chain.length().since(*total));
    }

    fn end_chain(&mut self, random: &mut fastrand::Rng) {
        let Some((span, planned)) = self.chain.take() else { return };
        let overrun = self.lateness.drain(..).min();
        self.iteration.first_overrun = self.iteration.first_overrun.or(overrun);
        self.iteration.worst_overrun = self.iteration.worst_overrun.max(overrun);
        if planned > Nanos::ZERO {
            self.planned += planned;
            self.taken += span.length();
            if self.products.is_none() {
                self.add_pace(span.length().as_f64() / planned.as_f64(), planned, random);
            }
        }
    }

    fn add_pace(&mut self, pace: f64, planned: Nanos, random: &mut fastrand::Rng) {
        self.paces += 1;
        keep_sampling(&mut self.sample, CHAIN_SAMPLES, (pace, planned.as_f64()), self.paces, random);
    }

    fn end_iteration(&mut self, number: u64, random: &mut fastrand::Rng) -> Option<IterationOverrun> {
        self.end_chain(random);
        let products = self.products.as_mut().map(std::mem::take).unwrap_or_default();
        if let Some(pace) = pace_without_stalls(products.into_iter(), GemmSummary::STALL_FACTOR) {
            self.add_pace(pace, self.iteration.planned, random);
        }
        std::mem::take(&mut self.iteration).end(number)
    }
}
