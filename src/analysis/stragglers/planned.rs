//! Holds ranks against each other by how their compute kept to its plan.

use anyhow::Result;

use super::cause;
use super::detected::DetectedStraggler;
use super::notes::{cannot_tell, single_stall};
use super::overruns::{self, Overruns};
use super::shared_delays::SharedDelays;
use super::spells::{self, LateSpell, SpellTiming};
use super::thresholds::*;
use crate::analysis::evidence::{Lateness, StallTotal, Straggler};
use crate::analysis::finding::{Diagnosis, Finding};
use crate::analysis::thresholds::{MAX_JITTER_LOSS, MIN_LOSS};
use crate::analysis::what_if::WorkChange;
use crate::ids::try_par_map;
use crate::stats::quantile_of;
use crate::text::percent;
use crate::trace::{Timeline, Warning, WarningKind};
use crate::units::{Nanos, Span};

/// `job_time` is that of the steps in the window.
pub fn detect(
    timeline: &Timeline,
    window: Span,
    job_time: Nanos,
    diagnosis: &mut Diagnosis,
) -> Result<Vec<DetectedStraggler>> {
    let all = try_par_map(&timeline.tracks, |_, track| Overruns::of(timeline, track, window))?;
    let (seen, unseen): (Vec<_>, Vec<_>) = all.keys().partition(|&track| all[track].iterations() > 0);
    cannot_tell(timeline, &unseen, "no compute was recorded in that time", diagnosis);
    if seen.len() < 2 {
        cannot_tell(timeline, &seen, "there is no other rank's compute to hold it against", diagnosis);
        return Ok(Vec::new());
    }

    let ranks = Vec::from_iter(seen.iter().map(|&track| &all[track]));
    let [taken, planned] = [|one: &Overruns| one.taken, |one: &Overruns| one.planned]
        .map(|time| ranks.iter().copied().map(time).sum::<Nanos>());
    diagnosis.time_over_plan = Some(taken.as_f64() / planned.max(Nanos(1)).as_f64());
    let oversubscribed = timeline.capabilities.oversubscribed;
    // Where the job mostly communicates, stalls can be much of its compute and nothing to the job.
    let share_of_plan = |one: &Overruns, stalls: StallTotal| {
        if stalls.time < job_time.scaled(MIN_LOSS) { 0.0 } else { one.share_of_plan(stalls) }
    };
    let margin = Margin::of(timeline, &ranks);
    let shared = SharedDelays::find(&all, &seen, margin.overrun);
    let healthy = HealthyRank::among(&ranks, oversubscribed, margin, shared.as_ref());
    let (mut stragglers, mut starting) = (Vec::new(), Vec::new());
    for &track in &seen {
        let (one, factor) = (&all[track], all[track].pace / healthy.pace);
        let (kind, stalls) = healthy.assess(one);
        let is_suspect = kind.is_some() || (!oversubscribed && healthy.is_slow_at_times(one));
        let iterations = is_suspect.then(|| overruns::iterations(timeline, &timeline.tracks[track], window));
        match iterations.transpose()?.and_then(|all| LateSpell::of(&all, healthy.pace_apart, shared.is_some())) {
            // The first of the delays that move is no start-up.
            Some(spell)
                if spell.timing == SpellTiming::StartUp
                    && shared.as_ref().is_none_or(|shared| spell.each > shared.length.scaled(MIN_OWN_STALL_RATIO)) =>
            {
                starting.push((track, spell));
                diagnosis.clear_rank(factor);
            }
            spell
                if kind.is_some()
                    || spell
                        .as_ref()
                        .is_some_and(|spell| spell.is_evenly_slow() && spell.factor > 1.0 + margin.share) =>
            {
                let straggler = Straggler::new(track, kind.unwrap_or(Lateness::Steady), factor, stalls);
                stragglers.push(detected(timeline, straggler, one, healthy.is_slow(one), spell));
            }
            _ => {
                let note = || single_stall(timeline.tracks[track].rank, stalls.time, None);
                diagnosis.warnings.extend((share_of_plan(one, stalls) >= MIN_NOTED_STALL_SHARE).then(note));
                diagnosis.clear_rank(factor);
            }
        }
    }
    if stragglers.is_empty() && shared.is_none() {
        let warm = seen.iter().filter(|&track| starting.binary_search_by_key(track, |one| one.0).is_err());
        let lost = warm.map(|&track| share_of_plan(&all[track], all[track].stalls_over(margin.overrun)));
        let stalling = all_stall(lost.fold(0.0, f64::max)).filter(|_| !oversubscribed);
        [too_noisy(healthy.noise), stalling].into_iter().flatten().for_each(|why| diagnosis.doubt(why));
    }
    let is_straggler = |track| stragglers.iter().any(|one| one.straggler.track == track);
    diagnosis.findings.extend(shared.map(|shared| shared.into_finding(is_straggler)));
    diagnosis.findings.extend(spells::start_up(starting).map(|finding| Finding { min_saving: MIN_LOSS, ..finding }));
    Ok(stragglers)
}

/// A rank that has turned slow is steadily so, by the factor of those iterations.
fn detected(
    timeline: &Timeline,
    mut straggler: Straggler,
    one: &Overruns,
    is_slow: bool,
    spell: Option<LateSpell>,
) -> DetectedStraggler {
    let mut excess = (straggler.factor - 1.0).max(one.share_of_plan(straggler.stalls));
    if let Some(spell) = &spell {
        if let SpellTiming::From(step) = spell.timing {
            (straggler.kind, straggler.from_step) = (Lateness::Steady, Some(step));
        }
        if spell.is_evenly_slow() && (!is_slow || straggler.from_step.is_some()) {
            if spell.timing == SpellTiming::Sometimes {
                let stalls = StallTotal { count: spell.count as u64, time: spell.each.scaled(spell.count as f64) };
                (straggler.kind, straggler.stalls) = (Lateness::Intermittent, stalls);
            } else {
                (straggler.factor, straggler.stalls) = (spell.factor, StallTotal::default());
            }
            excess = excess.max((spell.factor - 1.0) * spell.count as f64 / one.iterations() as f64);
        }
    }
    let only_stalls = !is_slow && straggler.stalls.count > 0;
    let cause = cause::beside_plan(timeline, &straggler, spell.as_ref());
    DetectedStraggler { straggler, only_stalls, excess, changes: vec![WorkChange::AsPlanned], cause }
}

/// By how much a healthy rank may miss its plan, however quiet the run.
#[derive(Clone, Copy, Default)]
struct Margin {
    share: f64,
    /// In one iteration.
    overrun: Nanos,
}

impl Margin {
    /// A delay keeps to a clock. Products take what they take, and healthy devices differ.
    fn of(timeline: &Timeline, ranks: &[&Overruns]) -> Self {
        let overrun = if timeline.capabilities.oversubscribed { MIN_OVERSUBSCRIBED_OVERRUN } else { MIN_OVERRUN };
        if timeline.job.tflops.is_none() {
            return Self { share: MIN_OVERRUN_SHARE, overrun };
        }
        let share = if timeline.capabilities.times_gpus { MAX_HEALTHY_SHARE } else { MAX_CORE_SHARE };
        let longest = ranks.iter().filter_map(|one| one.last).map(|last| last.planned).max().unwrap_or_default();
        Self { share, overrun: overrun.max(longest.scaled(share)) }
    }
}

/// What a healthy rank of this run does, and what it takes to stand out from it.
#[derive(Default)]
struct HealthyRank {
    pace: f64,
    /// The same, whatever delays all ranks share.
    pace_apart: f64,
    margin: Margin,
    /// The share by which its usual chain misses the plan.
    noise: f64,
    /// The share by which another's best chains may exceed its pace.
    margin_at_best: f64,
    /// From what length an overrun is a stall; and a delay, if it comes in nearly every iteration.
    stall_from: Nanos,
    delay_from: Nanos,
}

impl HealthyRank {
    fn among(ranks: &[&Overruns], oversubscribed: bool, margin: Margin, shared: Option<&SharedDelays>) -> Self {
        let (share_at_best, usual_rank) = match oversubscribed {
            true => (MIN_OVERSUBSCRIBED_SHARE_AT_BEST.max(margin.share), OVERSUBSCRIBED_RANK_QUANTILE),
            false => (margin.share, USUAL_RANK_QUANTILE),
        };
        let pace = quantile_of(ranks.iter().map(|one| one.pace), HEALTHY_PACE_QUANTILE).unwrap_or(1.0);
        let noises = ranks.iter().map(|one| (one.usual_pace - 1.0).abs());
        let noise = quantile_of(noises, HEALTHY_NOISE_QUANTILE).unwrap_or(0.0);
        let margin_at_best = share_at_best.max(MIN_NOISE_RATIO_AT_BEST * noise);
        let apart = ranks.iter().filter_map(|one| one.last?.pace_apart).filter(|_| shared.is_some());
        let pace_apart = quantile_of(apart, HEALTHY_PACE_QUANTILE).unwrap_or(pace).max(MIN_PACE);
        let least = shared.map_or(margin.overrun, |shared| shared.length.scaled(MIN_OWN_STALL_RATIO));
        let healthy = Self { pace, pace_apart, margin, noise, margin_at_best, ..Self::default() };
        // A delay in every iteration shows in the best iterations, where noise is least.
        let [stall_from, delay_from] = [WORST_OVERRUN_QUANTILE, 0.5].map(|q| {
            let overruns = ranks.iter().filter(|one| !healthy.is_slow(one)).map(|one| one.quantile(q));
            quantile_of(overruns, usual_rank).unwrap_or_default().scaled(MIN_NOISE_RATIO).max(least)
        });
        Self { stall_from, delay_from, ..healthy }
    }

    fn is_slow(&self, one: &Overruns) -> bool {
        one.pace / self.pace - 1.0 > self.margin.share.max(MIN_NOISE_RATIO * self.noise)
            || one.best_pace.is_some_and(|best| best / self.pace - 1.0 > self.margin_at_best)
    }

    /// In its first iteration, or throughout a few in a row.
    fn is_slow_at_times(&self, one: &Overruns) -> bool {
        one.first.is_some_and(|first| first.taken > first.planned.scaled(self.pace * (1.0 + MIN_WARM_UP_SHARE)))
            || one.spell_pace > Some(self.pace_apart * (1.0 + MIN_SPELL_SHARE))
    }

    /// How a rank is late, if it is; and its stalls.
    fn assess(&self, one: &Overruns) -> (Option<Lateness>, StallTotal) {
        if self.is_slow(one) {
            return (Some(Lateness::Steady), StallTotal::default());
        }
        if one.iterations() >= MIN_DELAYED_ITERATIONS && one.quantile(1.0 - MIN_DELAYED_SHARE) > self.delay_from {
            return (Some(Lateness::Steady), one.stalls_over(self.delay_from));
        }
        let stalls = one.stalls_over(self.stall_from);
        let share = one.share_of_plan(stalls);
        let recur = stalls.count >= MIN_RECURRING_OVERRUNS && share >= MIN_RECURRING_SHARE;
        let is_long =
            share >= MIN_SINGLE_OVERRUN_SHARE && stalls.time > self.stall_from.scaled(MIN_SINGLE_OVERRUN_RATIO);
        ((recur || is_long).then_some(Lateness::Intermittent), stalls)
    }
}

fn too_noisy(noise: f64) -> Option<Warning> {
    let overrun = (MIN_NOISE_RATIO * noise > MAX_HIDDEN_SHARE).then_some(100.0 * noise)?;
    Some(WarningKind::TooLittleEvidence.saying(format!(
        "compute overran its plan by {overrun:.0}% even on the faster ranks, which would hide a slow one. Give each \
         rank a core, or lengthen compute with --forward-ms and --backward-ms"
    )))
}

/// Ranks that all stall do not stand out from each other. `lost` is the most that one loses, as a share of its plan.
fn all_stall(lost: f64) -> Option<Warning> {
    let share = (lost > MAX_JITTER_LOSS).then(|| percent(lost))?;
    Some(WarningKind::TimeLost.saying(format!(
        "stalls add up to {share} to a rank's compute, and no one rank is shown to be at fault. Look for other work on \
         the hosts"
    )))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::example::{ExampleJob, op};
    use crate::trace::Op;
    use crate::units::OpKind;

    #[test]
    fn a_rank_that_is_never_on_time_stands_out_from_late_wake_ups() {
        for (factor, named) in [(1.0, vec![]), (1.5, vec![5])] {
            let (mut job, planned) = (ExampleJob::new(8), Nanos::millis(1));
            for rank in 0..8 {
                // Compute of 1 ms, of which two in three wake up to 0.8 ms late.
                let mut random = fastrand::Rng::with_seed(rank.into());
                for start in (0..300).map(|number| Nanos::millis(5 * number)) {
                    let late = Nanos::micros(random.i64(-400..800).max(0));
                    let end = start + planned.scaled(if rank == 5 { factor } else { 1.0 }) + late;
                    job.add(rank, Op { planned: Some(planned), ..op(OpKind::Compute) }, Span { start, end });
                }
            }
            let mut timeline = job.finish();
            timeline.capabilities.oversubscribed = true;
            let found = detect(&timeline, Span::ALWAYS, Nanos::ZERO, &mut Diagnosis::default()).unwrap();
            assert_eq!(Vec::from_iter(found.iter().map(|one| one.straggler.track.0)), named);
        }
    }

    #[test]
    fn products_of_unlike_speeds_are_judged_by_their_sum() {
        for (factor, named) in [(1.0, None), (1.1, None), (1.5, Some(1.5))] {
            let mut job = ExampleJob::new(2);
            for (rank, factor) in [(0, 1.0), (1, factor)] {
                // Three pieces with waits between them. The first beats its plan by a fifth.
                for (at, pace) in (0..).zip([0.8, 1.1, 1.1, 0.0].repeat(5)) {
                    let (start, planned) = (Nanos::millis(200 * at), Nanos::millis(50));
                    let compute = Op { planned: Some(planned), ..op(OpKind::Compute) };
                    let op = if pace > 0.0 { compute } else { op(OpKind::Boundary) };
                    job.add(rank, op, Span { start, end: start + planned.scaled(pace * factor) });
                }
            }
            let mut timeline = job.finish();
            timeline.job.tflops = Some(1.0);
            let found = detect(&timeline, Span::ALWAYS, Nanos::ZERO, &mut Diagnosis::default()).unwrap();
            let to_cents = |one: &DetectedStraggler| (100.0 * one.straggler.factor).round() / 100.0;
            assert_eq!(Vec::from_iter(found.iter().map(to_cents)), named.as_slice(), "{factor}");
        }
    }
}
