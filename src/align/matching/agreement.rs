//! How closely two series on one clock end together.

use super::neighbours;
use super::series::{KernelSeries, SeriesId, SeriesTable};
use super::thresholds::*;
use crate::align::clocks::{ClockModel, scatter};
use crate::stats::{median, spread_over};
use crate::units::Nanos;

#[derive(Clone, Copy)]
pub struct EndAgreement {
    /// All ends but the outliers are this close.
    pub distance: Nanos,
    /// The same, once a steady offset is taken off.
    pub scatter: Nanos,
}

pub type AgreeingPair = (SeriesId, SeriesId, EndAgreement);

/// `None` unless most of each series' events end with one of the other's.
pub fn agreement(a: &KernelSeries, b: &KernelSeries) -> Option<EndAgreement> {
    let (forth, back) = (one_way_agreement(a, b)?, one_way_agreement(b, a)?);
    Some(EndAgreement { distance: forth.distance.max(back.distance), scatter: forth.scatter.max(back.scatter) })
}

fn one_way_agreement(a: &KernelSeries, b: &KernelSeries) -> Option<EndAgreement> {
    let during = a.during(b);
    let count = during.len().min(END_SAMPLES);
    let (mut distances, mut outliers) = (Vec::with_capacity(count), 0);
    for at in spread_over(during.len(), END_SAMPLES) {
        let distance = a.distance(during.start + at, b, &ClockModel::default());
        outliers += u32::from(distance.abs() > END_TOLERANCE);
        if f64::from(outliers) > MAX_OUTLIER_SHARE * count as f64 {
            return None;
        }
        distances.push(distance);
    }
    let around = |offset: Nanos| spread(distances.iter().map(|&distance| distance - offset));
    let (distance, scatter) = (around(Nanos::ZERO)?, around(median(distances.iter().copied())?)?);
    (count >= a.len().min(b.len()).min(MIN_SERIES_EVENTS)).then_some(EndAgreement { distance, scatter })
}

/// A few ends have no outliers to spare.
fn spread(differences: impl ExactSizeIterator<Item = Nanos>) -> Option<Nanos> {
    if differences.len() < MIN_SERIES_EVENTS { differences.map(Nanos::abs).max() } else { scatter(differences) }
}

/// Of these series, likely partners that end together, the earlier first.
pub fn agreeing_pairs(all: &SeriesTable, ids: impl Iterator<Item = SeriesId>) -> Vec<AgreeingPair> {
    neighbours::compared(&Vec::from_iter(ids.map(|id| (id, &all[id]))), |a, b| agreement(&all[a], &all[b]))
}
