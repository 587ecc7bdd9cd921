//! What a rank's stalls amount to. On a busy machine every rank stalls now and then, so a stall alone proves nothing.

use super::comparison::{PeerComparison, Stall};
use super::thresholds::*;
use crate::stats::{binomial_tail, median};
use crate::units::Nanos;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StallPattern {
    /// It was slow in so many first intervals, and never again.
    StartUp(usize),
    /// Too few, or no more than other ranks have.
    Incidental,
    Recurring,
    /// It has been slow ever since this one of its stalls.
    LastingFrom(usize),
}

/// `all` has each compared rank's, `own` among them. `None` without stalls.
pub fn pattern(own: &PeerComparison, all: &[&PeerComparison]) -> Option<StallPattern> {
    let least = median(own.stalls.iter().map(|one| one.delay.lost))?.scaled(MIN_LIKE_STALL_SHARE);
    let leading = own.stalls.iter().enumerate().take_while(|(place, one)| one.interval == *place).count();
    let warm_up: Nanos = own.stalls[..leading].iter().map(|one| one.delay.lost).sum();
    if leading > 0 && own.stalled() - warm_up < warm_up.scaled(MIN_LIKE_STALL_SHARE) && leading < own.intervals.len() {
        return Some(StallPattern::StartUp(leading));
    }
    let count = own.stalls.iter().filter(|one| one.delay.lost >= least).count();
    if count < MIN_STALLS || chance(own, count, least, all) > MAX_STALL_CHANCE {
        return Some(StallPattern::Incidental);
    }
    let from_last = own.stalls.iter().rev().zip((0..own.intervals.len()).rev());
    let trailing = from_last.take_while(|(one, interval)| one.interval == *interval).count();
    Some(if trailing >= count {
        StallPattern::LastingFrom(own.stalls.len() - trailing)
    } else {
        StallPattern::Recurring
    })
}

/// That some rank would get `count` stalls, were they and the others' spread at random. Ranks that stall when this one
/// does share its fault, as on one host, and are no evidence against it.
fn chance(own: &PeerComparison, count: usize, least: Nanos, all: &[&PeerComparison]) -> f64 {
    let others = all.iter().filter(|other| other.track != own.track).flat_map(|other| &other.stalls);
    let others = others.filter(|other| other.delay.lost >= least && is_apart(other, &own.stalls));
    let ranks = all.len() as f64;
    ranks * binomial_tail(count, count + others.count(), 1.0 / ranks)
}

fn is_apart(other: &Stall, own: &[Stall]) -> bool {
    let middle = other.period.start + other.period.length().scaled(0.5);
    let begun = own.partition_point(|one| one.period.start <= middle);
    own[..begun].last().is_none_or(|one| one.period.end < middle)
}
