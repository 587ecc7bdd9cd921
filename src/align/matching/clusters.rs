//! Makes sets of the series that end together.
//!
//! First every two members must agree about as well as they do with anyone. That tears a large group whose ends
//! scatter, since some pair is always lucky and some unlucky. So sets are then joined if they are as close to each other
//! as they are within. A large group's likely partners may all lie in one part of it, so sets then look for theirs.

use std::mem::take;

use rustc_hash::{FxHashMap, FxHashSet};

use super::agreement::{AgreeingPair, agreeing_pairs, agreement};
use super::neighbours::checked;
use super::series::{SeriesId, SeriesTable};
use super::shared_ends::SeriesSet;
use super::thresholds::*;
use crate::ids::{TiVec, TrackId, ti_vec};
use crate::stats::{median, spread_over};
use crate::units::Nanos;

/// The most scatter that is accepted of a series whose best partner has `best`.
pub fn max_scatter(best: Nanos) -> Nanos {
    best.scaled(MAX_SCATTER_RATIO).clamp(STRICT_END_TOLERANCE, END_TOLERANCE)
}

struct Clusters<'a> {
    all: &'a SeriesTable,
    /// Of the pairs that have been compared, as `scatter` gives it.
    scatters: FxHashMap<[SeriesId; 2], Nanos>,
    on_track: FxHashMap<TrackId, Vec<SeriesId>>,
    /// Each series' least scatter with any other.
    best: TiVec<SeriesId, Nanos>,
    sets: TiVec<SeriesId, Vec<SeriesId>>,
    set_of: TiVec<SeriesId, SeriesId>,
}

pub fn of(all: &SeriesTable) -> Vec<SeriesSet> {
    let (mut clusters, mut pairs, mut count) = (Clusters::new(all), Vec::new(), usize::MAX);
    loop {
        let firsts = Vec::from_iter(all.keys().filter(|&id| clusters.set_of[id] == id));
        if firsts.len() == std::mem::replace(&mut count, firsts.len()) {
            break;
        }
        let mut found = agreeing_pairs(all, firsts.into_iter());
        clusters.add(&mut found);
        pairs.append(&mut found);
        if all.len() <= MAX_SERIES_ALL_COMPARED {
            break;
        }
    }

    let mut widest: TiVec<SeriesId, Nanos> = ti_vec![Nanos::ZERO; all.len()];
    for (a, _, agreement) in pairs.iter().filter(|&&(a, b, _)| clusters.set_of[a] == clusters.set_of[b]) {
        widest[clusters.set_of[*a]] = agreement.distance.max(widest[clusters.set_of[*a]]);
    }
    let tolerance = |widest: Nanos| widest.scaled(TOLERANCE_IN_DISTANCES).max(STRICT_END_TOLERANCE);
    let joined = clusters.sets.into_iter().zip(widest).filter(|(members, _)| members.len() > 1);
    joined.map(|(members, widest)| SeriesSet { members, tolerance: tolerance(widest) }).collect()
}

impl<'a> Clusters<'a> {
    fn new(all: &'a SeriesTable) -> Self {
        let mut on_track: FxHashMap<TrackId, Vec<SeriesId>> = FxHashMap::default();
        all.iter_enumerated().for_each(|(id, series)| on_track.entry(series.track).or_default().push(id));
        let (sets, set_of) = (all.keys().map(|id| vec![id]).collect(), all.keys().collect());
        Self { all, scatters: FxHashMap::default(), on_track, best: ti_vec![Nanos::MAX; all.len()], sets, set_of }
    }

    fn add(&mut self, pairs: &mut [AgreeingPair]) {
        for &mut (a, b, ends) in &mut *pairs {
            (self.best[a], self.best[b]) = (ends.scatter.min(self.best[a]), ends.scatter.min(self.best[b]));
            self.scatters.insert([a, b], ends.scatter);
        }
        pairs.sort_by_key(|(.., ends)| ends.distance);
        let closest_first = || pairs.iter().map(|&(a, b, _)| [a, b]);
        self.join(closest_first(), Self::all_agree);
        self.join(closest_first(), Self::are_as_close_as_within);
    }

    fn join(&mut self, pairs: impl Iterator<Item = [SeriesId; 2]>, are_one: fn(&mut Self, SeriesId, SeriesId) -> bool) {
        let mut refused = FxHashSet::default();
        for [a, b] in pairs {
            let (a, b) = (self.set_of[a].min(self.set_of[b]), self.set_of[a].max(self.set_of[b]));
            // Two sets are tried again only once one has doubled.
            let as_they_are = [a, b].map(|set| (set, self.sets[set].len().ilog2()));
            if a == b || refused.contains(&as_they_are) {
                continue;
            }
            if self.share_a_track(a, b) || !are_one(self, a, b) {
                refused.insert(as_they_are);
                continue;
            }
            let moved = take(&mut self.sets[b]);
            moved.iter().for_each(|&member| self.set_of[member] = a);
            self.sets[a].extend(moved);
        }
    }

    fn share_a_track(&self, a: SeriesId, b: SeriesId) -> bool {
        let (smaller, larger) = if self.sets[a].len() < self.sets[b].len() { (a, b) } else { (b, a) };
        let mut beside = self.sets[smaller].iter().flat_map(|&member| &self.on_track[&self.all[member].track]);
        beside.any(|&other| self.set_of[other] == larger)
    }

    /// `Nanos::MAX` for two that do not end together.
    fn scatter(&mut self, a: SeriesId, b: SeriesId) -> Nanos {
        let (one, other) = (&self.all[a], &self.all[b]);
        let measured = || one.may_pair_with(other).then(|| agreement(one, other))?;
        *self.scatters.entry([a.min(b), a.max(b)]).or_insert_with(|| measured().map_or(Nanos::MAX, |ends| ends.scatter))
    }

    fn all_agree(&mut self, a: SeriesId, b: SeriesId) -> bool {
        let [a, b] = [a, b].map(|set| Vec::from_iter(checked(&self.sets[set])));
        let mut agree = |a: SeriesId, b: SeriesId| self.scatter(a, b) <= max_scatter(self.best[a].max(self.best[b]));
        a.iter().all(|&a| b.iter().all(|&b| agree(a, b)))
    }

    fn are_as_close_as_within(&mut self, a: SeriesId, b: SeriesId) -> bool {
        let within = self.usual_scatter(a, a).max(self.usual_scatter(b, b));
        let bar =
            within.map(|within| within.scaled(MAX_SCATTER_RATIO_OF_SETS).clamp(STRICT_END_TOLERANCE, END_TOLERANCE));
        self.usual_scatter(a, b) <= bar
    }

    /// `None` within a set of one.
    fn usual_scatter(&mut self, a: SeriesId, b: SeriesId) -> Option<Nanos> {
        let some = |set: &[SeriesId]| Vec::from_iter(spread_over(set.len(), SET_SAMPLES).map(|at| set[at]));
        let (a, b) = (some(&self.sets[a]), some(&self.sets[b]));
        let pairs = a.iter().flat_map(|&a| b.iter().filter(move |&&b| b != a).map(move |&b| (a, b)));
        median(pairs.map(|(a, b)| self.scatter(a, b)))
    }
}
