//! Shares the measured joules out among the kinds of operation.
//!
//! Each meter is fitted by itself. Which kinds can be told apart is decided on the sum of all.

use anyhow::{Result, ensure};
use serde::Serialize;

use super::activity::KINDS;
use super::coverage::{self, MeterCoverage};
use super::least_squares::{ALL, IDLE, TERMS, TermSet, Terms, dot, only};
use super::meter_fit::{FittedMeter, PowerFit};
use super::thresholds::{MAX_MARGIN_SHARE, MAX_RESIDUAL, MAX_UNEXPLAINED, MIN_MARGINS_ABOVE_ZERO};
use crate::trace::native::{MeterRecord, Part};
use crate::trace::{Warning, WarningKind};
use crate::units::Nanos;

#[derive(Debug, Serialize)]
pub struct Energy {
    pub measured_joules: f64,
    pub measured_ns: Nanos,
    pub parts: Vec<Part>,
    pub whole: bool,
    pub kinds: Vec<KindEnergy>,
    pub residual: Option<f64>,
    pub unexplained: f64,
    pub meters: Vec<MeterEnergy>,
    pub warnings: Vec<Warning>,
}

#[derive(Debug, Serialize)]
pub struct KindEnergy {
    pub name: String,
    pub members: Vec<&'static str>,
    /// Always true: only the total is measured.
    pub estimated: bool,
    pub watts: f64,
    pub watts_interval: [f64; 2],
    pub joules: f64,
    pub joules_interval: [f64; 2],
}

#[derive(Debug, Serialize)]
pub struct MeterEnergy {
    #[serde(flatten)]
    pub record: MeterRecord,
    pub joules: Option<f64>,
    pub tick_ns: Option<Nanos>,
    pub intervals: Option<usize>,
    pub residual: Option<f64>,
}

impl MeterEnergy {
    fn of(meter: &FittedMeter) -> Self {
        let fit = meter.fit.as_ref();
        Self {
            record: meter.outcome(),
            joules: meter.joules(),
            tick_ns: fit.map(|fit| fit.tick),
            intervals: fit.map(|fit| fit.intervals),
            residual: fit.and_then(|fit| fit.residual),
        }
    }
}

pub fn attribute(meters: &[FittedMeter], world_size: u32, mut warnings: Vec<Warning>) -> Result<Energy> {
    let records: Vec<MeterRecord> = meters.iter().map(FittedMeter::outcome).collect();
    let fits = WorkingMeters(meters.iter().filter_map(|meter| meter.fit.as_ref()).collect());
    ensure!(!records.is_empty(), "these traces hold no meter. Give the run's whole folder");
    ensure!(!fits.0.is_empty(), "no meter measured the iterations: {}", coverage::failures(&records));
    let measured_joules: f64 = fits.0.iter().map(|fit| fit.joules).sum();
    let groups = fits.groups(MAX_MARGIN_SHARE * measured_joules / fits.0[0].seconds[0]);
    let unfound = groups.iter().filter(|&&group| group & IDLE == 0 && !fits.has_power(group));
    let found = unfound.fold(ALL, |found, group| found & !group);
    let watts: Vec<Terms> = fits.0.iter().map(|fit| fit.system.solve_non_negative(found)).collect();
    let kinds: Vec<KindEnergy> = groups.iter().map(|&group| fits.kind(group, &watts)).collect();

    let explained: f64 = fits.0.iter().zip(&watts).map(|(fit, watts)| dot(&fit.seconds, watts)).sum();
    let unexplained = 1.0 - explained / measured_joules;
    let residuals: Option<f64> = fits.0.iter().map(|fit| Some(fit.residual? * fit.joules)).sum();
    let residual = residuals.map(|sum| sum / measured_joules);
    let coverage = MeterCoverage::of(&records, world_size);
    warnings.extend(coverage.warnings);
    warnings.extend(meters.iter().find_map(FittedMeter::too_few_ticks));
    warnings.extend(kinds.iter().filter(|kind| kind.members.len() > 1).map(kinds_together));
    warnings.extend(residual.and_then(|residual| poor_fit(residual, unexplained)));
    Ok(Energy {
        measured_joules,
        measured_ns: Nanos::from_seconds(fits.0[0].seconds[0]),
        parts: coverage.parts,
        whole: coverage.whole,
        kinds,
        residual,
        unexplained,
        meters: meters.iter().map(MeterEnergy::of).collect(),
        warnings,
    })
}

fn kinds_together(kind: &KindEnergy) -> Warning {
    WarningKind::KindsTogether.saying(format!(
        "the data cannot tell apart the kinds in {}, so they are reported together. Run with a longer \
         --energy-calibration on quiet hosts",
        kind.name
    ))
}

fn poor_fit(residual: f64, unexplained: f64) -> Option<Warning> {
    (residual > MAX_RESIDUAL || unexplained.abs() > MAX_UNEXPLAINED).then(|| {
        WarningKind::PoorFit.saying(format!(
            "the powers fit the meters poorly: they miss an interval by {:.0}% and the total by {:.0}%, so trust only \
             the measured joules. Check for other work on the hosts, and try --no-overlap",
            100.0 * residual,
            100.0 * unexplained.abs()
        ))
    })
}

/// The meters that worked.
struct WorkingMeters<'a>(Vec<&'a PowerFit>);

/// What each power counts for in a group's joules.
fn in_joules(fit: &PowerFit, group: TermSet) -> Terms {
    only(group, &fit.seconds)
}

/// The same for its watts: its joules over its members' time, or with idle over the iterations'.
fn in_watts(fit: &PowerFit, group: TermSet) -> Terms {
    let seconds = in_joules(fit, group);
    let time = if group & IDLE == 0 { seconds.iter().sum() } else { seconds[0] };
    seconds.map(|part| if time > 0.0 { part / time } else { 0.0 })
}

impl WorkingMeters<'_> {
    /// Half the 95% interval of a sum over all meters.
    fn margin(&self, weights: impl Fn(&PowerFit) -> Terms) -> f64 {
        self.0.iter().map(|fit| fit.margin.powi(2) * fit.system.variance(&weights(fit))).sum::<f64>().sqrt()
    }

    /// That sum where powers may be negative, so that noise cancels.
    fn free(&self, weights: impl Fn(&PowerFit) -> Terms) -> f64 {
        self.0.iter().map(|fit| dot(&weights(fit), &fit.system.solve(ALL))).sum()
    }

    fn has_power(&self, group: TermSet) -> bool {
        self.free(|fit| in_watts(fit, group)) > MIN_MARGINS_ABOVE_ZERO * self.margin(|fit| in_watts(fit, group))
    }

    /// Joins the least certain kind to the one whose error best cancels its own, until all are known.
    fn groups(&self, widest: f64) -> Vec<TermSet> {
        let occurs = |&term: &usize| term == 0 || self.0.iter().any(|fit| fit.seconds[term] > 0.0);
        let mut groups: Vec<TermSet> = (0..TERMS).filter(occurs).map(|term| 1 << term).collect();
        let watts_margin = |group: TermSet| self.margin(|fit| in_watts(fit, group));
        let joules_margin = |group: TermSet| self.margin(|fit| in_joules(fit, group));
        while let Some(worst) = groups.iter().copied().max_by(|&a, &b| watts_margin(a).total_cmp(&watts_margin(b)))
            && groups.len() > 1
            && watts_margin(worst) > widest
        {
            groups.retain(|&group| group != worst);
            let correlation = |other: TermSet| {
                (joules_margin(worst | other).powi(2) - joules_margin(worst).powi(2) - joules_margin(other).powi(2))
                    / joules_margin(other)
            };
            let partner = groups.iter_mut().min_by(|a, b| correlation(**a).total_cmp(&correlation(**b)));
            *partner.expect("another group is left") |= worst;
        }
        groups.sort_by_key(|group| (group & IDLE, group.trailing_zeros()));
        groups
    }

    fn kind(&self, group: TermSet, powers: &[Terms]) -> KindEnergy {
        let name = |term: usize| term.checked_sub(1).map_or("idle", |kind| KINDS[kind].name());
        let members: Vec<&str> = (1..TERMS).chain([0]).filter(|term| group >> term & 1 == 1).map(name).collect();
        let meters = || self.0.iter().zip(powers);
        let watts = meters().map(|(fit, powers)| dot(&in_watts(fit, group), powers)).sum();
        // The powers share out what each meter measured.
        let share = |(fit, powers): (&&PowerFit, &Terms)| match dot(&fit.seconds, powers) {
            all if all > 0.0 => fit.joules * dot(&in_joules(fit, group), powers) / all,
            _ => fit.joules * f64::from(group & IDLE),
        };
        let joules = meters().map(share).sum();
        let interval = |estimate: f64, weights: fn(&PowerFit, TermSet) -> Terms| {
            let (centre, margin) = (self.free(|fit| weights(fit, group)), self.margin(|fit| weights(fit, group)));
            [(centre - margin).min(estimate).max(0.0), (centre + margin).max(estimate)]
        };
        KindEnergy {
            name: members.join("+"),
            members,
            estimated: true,
            watts,
            watts_interval: interval(watts, in_watts),
            joules,
            joules_interval: interval(joules, in_joules),
        }
    }
}
