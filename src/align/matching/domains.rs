//! Brings series of different clocks roughly onto one, so that their ends can be compared.
//!
//! A clock domain is a set of clocks whose series have been moved onto one of them. Two series that fit each other at
//! some offset merge their domains, the surest evidence first. The clocks themselves are fitted after matching.

use std::cmp::Reverse;

use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use super::agreement::agreement;
use super::series::{KernelSeries, SeriesId, SeriesTable};
use super::shift::{self, PartnersMust, ShiftFit};
use super::thresholds::*;
use super::{clusters, votes};
use crate::align::clocks::{ClockErrors, ClockEstimates, ClockModel};
use crate::ids::{ClockId, TiVec, TrackId, ids, ti_vec};
use crate::numbering::Numbering;
use crate::stats::share;
use crate::trace::RecordedTracks;
use crate::units::Nanos;

ids! {
    /// Only series in the same clock domain have comparable times.
    pub struct DomainId;
}

pub type ClockDomains = TiVec<TrackId, DomainId>;

struct DomainLinker<'a> {
    tracks: &'a RecordedTracks,
    /// The longest first.
    series: &'a mut SeriesTable,
    by_clock: TiVec<ClockId, Vec<SeriesId>>,
    domains: ClockDomains,
    /// Of each domain that is left.
    members: FxHashMap<DomainId, DomainMembers>,
    clock_errors: &'a mut ClockErrors,
}

#[derive(Default)]
struct DomainMembers {
    tracks: Vec<TrackId>,
    series: Vec<SeriesId>,
}

/// Moves the series by the offsets that are `known` from earlier matches.
pub fn apply(tracks: &RecordedTracks, series: &mut SeriesTable, known: &ClockEstimates) -> ClockDomains {
    if known.len() > 1 {
        series.raw.par_iter_mut().for_each(|one| one.undo(&known[tracks[one.track].clock_id].model));
    }
    tracks.iter().map(|track| DomainId(known[track.clock_id].root.0)).collect()
}

/// The same, and then merges the domains that the series themselves link.
pub fn link(
    tracks: &RecordedTracks,
    series: &mut SeriesTable,
    known: &ClockEstimates,
    clock_errors: &mut ClockErrors,
) -> ClockDomains {
    let domains = apply(tracks, series, known);
    series.sort_by_key(|one| Reverse(one.len()));
    let mut by_clock: TiVec<ClockId, Vec<SeriesId>> = ti_vec![Vec::new(); known.len()];
    series.iter_enumerated().for_each(|(id, one)| by_clock[tracks[one.track].clock_id].push(id));
    let mut members: FxHashMap<DomainId, DomainMembers> = FxHashMap::default();
    domains.iter_enumerated().for_each(|(track, &domain)| members.entry(domain).or_default().tracks.push(track));
    series.iter_enumerated().for_each(|(id, one)| members.entry(domains[one.track]).or_default().series.push(id));
    let mut linker = DomainLinker { tracks, series, by_clock, domains, members, clock_errors };
    linker.link_by_end_time(STRICT_END_TOLERANCE, MIN_SERIES_EVENTS);
    linker.link_by_end_time(END_TOLERANCE, MIN_EVENTS_IF_NOT_STRICT);
    linker.link_by_votes();
    linker.link_by_overlap();
    linker.domains
}

pub fn is_one(domains: &ClockDomains) -> bool {
    domains.raw.windows(2).all(|pair| pair[0] == pair[1])
}

impl DomainLinker<'_> {
    fn domain(&self, series: SeriesId) -> DomainId {
        self.domains[self.series[series].track]
    }

    fn are_linked(&self, a: SeriesId, b: SeriesId) -> bool {
        self.domain(a) == self.domain(b)
    }

    fn have_wall_clocks(&self, a: SeriesId, b: SeriesId) -> bool {
        [a, b].iter().all(|&series| self.tracks[self.series[series].track].wall_clock)
    }

    fn fit(&self, a: SeriesId, b: SeriesId, must: PartnersMust, min_events: usize) -> Option<ShiftFit> {
        let fit = shift::across_clocks(&self.series[a], &self.series[b], must, self.have_wall_clocks(a, b));
        fit.filter(|fit| fit.paired >= min_events)
    }

    /// `model` is of `b`'s domain against `a`'s. The smaller domain moves.
    fn merge(&mut self, a: SeriesId, b: SeriesId, model: ClockModel, clock_error: Nanos) {
        let (a, b) = (self.domain(a), self.domain(b));
        let size = |domain: DomainId| self.members[&domain].tracks.len();
        let (stays, moves, model) = if size(a) >= size(b) { (a, b, model) } else { (b, a, model.inverse()) };
        // Errors are relative to the first track, so that of a link is charged to the side without it.
        let charged = if self.domains[TrackId(0)] == moves { stays } else { moves };
        self.members[&charged].tracks.iter().for_each(|&track| self.clock_errors[track] += clock_error);
        let DomainMembers { tracks, series } = self.members.remove(&moves).unwrap_or_default();
        series.iter().for_each(|&one| self.series[one].undo(&model));
        tracks.iter().for_each(|&track| self.domains[track] = stays);
        let joined = self.members.entry(stays).or_default();
        joined.tracks.extend(tracks);
        joined.series.extend(series);
    }

    /// Earlier merges may have moved either series since `fit` was found, so only its shift still holds.
    fn merge_by_shift(&mut self, a: SeriesId, b: SeriesId, fit: ShiftFit) {
        if !self.are_linked(a, b)
            && let Some(current) = shift::fit_at(&self.series[a], &self.series[b], fit.shift)
        {
            self.merge(a, b, current.model, fit.clock_error);
        }
    }

    fn link_by_end_time(&mut self, tolerance: Nanos, min_events: usize) {
        let long: Vec<SeriesId> = self.series.keys().filter(|&id| self.series[id].len() >= min_events).collect();
        let mut kinds = Numbering::<usize, _>::default();
        let mut untried = Vec::from_iter(long.iter().map(|&id| (id, kinds.number(self.series[id].kind()))));
        let (mut poor, mut fruitless) = (vec![0; kinds.keys.len()], 0);
        while self.members.len() > 1 && fruitless < MAX_FRUITLESS_TRIALS {
            // Each trial is against all series, so a large job has few. A small domain's are the likeliest to link it, and
            // neighbours are alike, so they are taken out of order.
            let turn = |&&(id, kind): &&(SeriesId, usize)| {
                let size = || self.members[&self.domain(id)].tracks.len();
                (long.len() > MAX_SERIES_IN_TURN)
                    .then(|| (poor[kind] / MAX_POOR_TRIALS, kind, size(), id.0.reverse_bits()))
            };
            let Some(&(a, kind)) = untried.iter().min_by_key(turn) else { return };
            let possible = long.iter().filter(|&&b| self.series[a].may_pair_with(&self.series[b]));
            let (here, elsewhere) = possible.partition(|&&b| self.are_linked(a, b));
            let domain_count = self.members.len();
            let tried = FxHashSet::from_iter(self.link_partners(a, here, elsewhere, tolerance, min_events).chain([a]));
            untried.retain(|(id, _)| !tried.contains(id));
            let linked = domain_count - self.members.len();
            poor[kind] += usize::from(share(linked, domain_count) < MIN_LINKED_SHARE);
            fruitless += usize::from(linked == 0);
        }
    }

    /// Merges the domains of those series `elsewhere` that end with `a` about as well as any does. Gives them, and the
    /// like ones that are `here` in its own domain.
    fn link_partners(
        &mut self,
        a: SeriesId,
        here: Vec<SeriesId>,
        elsewhere: Vec<SeriesId>,
        tolerance: Nanos,
        min_events: usize,
    ) -> impl Iterator<Item = SeriesId> + use<> {
        let scatter = |b: SeriesId| Some((b, agreement(&self.series[a], &self.series[b])?.scatter));
        let mut here: Vec<(SeriesId, Nanos)> = here.into_par_iter().filter_map(scatter).collect();
        let fit = |b: SeriesId| Some((b, self.fit(a, b, PartnersMust::EndTogether, min_events)?));
        let mut fits: Vec<(SeriesId, ShiftFit)> = elsewhere.into_par_iter().filter_map(fit).collect();
        let best = here.iter().map(|(_, scatter)| *scatter).chain(fits.iter().map(|(_, fit)| fit.scatter)).min();
        let max_scatter = tolerance.min(clusters::max_scatter(best.unwrap_or_default()));
        here.retain(|(_, scatter)| *scatter <= max_scatter);
        let close = Vec::from_iter(fits.iter().filter(|(_, fit)| fit.scatter <= max_scatter).map(|&(b, _)| b));
        // The series that shows a link may be the wrong one by chance, so all of its domain's say at what offset.
        let linked = FxHashSet::from_iter(close.iter().map(|&b| self.domain(b)));
        fits.retain(|&(b, _)| linked.contains(&self.domain(b)));
        // Where series of a regular job fit equally well, the least shift of a clock is the likeliest.
        fits.par_sort_by_cached_key(|&(b, ShiftFit { model, scatter, .. })| {
            (
                Reverse(self.support(self.on_track_of(a), b, model)),
                scatter.max(STRICT_END_TOLERANCE),
                model.offset.abs(),
            )
        });
        for (b, fit) in fits {
            if !self.are_linked(a, b) {
                let (a, fit) = self.best_of_track(a, b, fit, min_events);
                self.merge_by_shift(a, b, fit);
            }
        }
        here.into_iter().map(|(b, _)| b).chain(close)
    }

    /// `a` with its `fit` to `b`, unless another series of its track fits `b` at an offset that more of its clock's bear
    /// out. A stage's gradients are reduced just before the norm that all ranks share, and so in the same rhythm.
    fn best_of_track(&self, a: SeriesId, b: SeriesId, fit: ShiftFit, min_events: usize) -> (SeriesId, ShiftFit) {
        let rivals =
            self.on_track_of(a).filter(|&other| other != a && self.series[other].may_pair_with(&self.series[b]));
        let fits = rivals.filter_map(|other| Some((other, self.fit(other, b, PartnersMust::EndTogether, min_events)?)));
        let support = |(_, fit): &(SeriesId, ShiftFit)| self.support(self.on_clock_of(a), b, fit.model);
        fits.fold((a, fit), |best, other| if support(&other) > support(&best) { other } else { best })
    }

    fn on_clock_of(&self, series: SeriesId) -> impl Iterator<Item = SeriesId> {
        self.by_clock[self.tracks[self.series[series].track].clock_id].iter().copied()
    }

    fn on_track_of(&self, series: SeriesId) -> impl Iterator<Item = SeriesId> {
        self.on_clock_of(series).filter(move |&other| self.series[other].track == self.series[series].track)
    }

    /// How many of some series end with one on `b`'s clock, if `model` is right: about, and very nearly. Collectives
    /// that follow each other at once have the same rhythm, so one series alone may fit several.
    fn support(&self, some: impl Iterator<Item = SeriesId>, b: SeriesId, model: ClockModel) -> [usize; 2] {
        let nearest = |own: &KernelSeries| {
            let others = self.on_clock_of(b).map(|id| &self.series[id]).filter(|other| own.may_pair_with(other));
            others.map(|other| own.median_distance(other, model, SUPPORT_SAMPLES)).min()
        };
        let distances = Vec::from_iter(some.filter_map(|id| nearest(&self.series[id])));
        [END_TOLERANCE, STRICT_END_TOLERANCE].map(|most| distances.iter().filter(|&&distance| distance <= most).count())
    }

    /// Pairs of series in different domains, taken in turns so that the limit leaves every series some.
    fn trials(&self, wanted: impl Fn(&KernelSeries) -> bool) -> Vec<(SeriesId, SeriesId)> {
        if self.members.len() == 1 {
            return Vec::new();
        }
        let ids: Vec<SeriesId> = self.series.keys().filter(|&id| wanted(&self.series[id])).collect();
        (1..ids.len())
            .flat_map(|apart| ids.iter().copied().zip(ids[apart..].iter().copied()))
            .filter(|&(a, b)| !self.are_linked(a, b) && self.series[a].may_pair_with(&self.series[b]))
            .take(MAX_OTHER_TRIALS)
            .collect()
    }

    /// The model of `a`'s clock against `b`'s, and how many ends coincide under it.
    fn vote(&self, a: SeriesId, b: SeriesId) -> Option<(ClockModel, usize)> {
        votes::on_offset(&self.series[b], &self.series[a], self.have_wall_clocks(a, b))
    }

    fn link_by_votes(&mut self) {
        let trials = self.trials(|series| series.len() >= MIN_EVENTS_IF_NOT_STRICT).into_par_iter();
        let mut found: Vec<_> = trials.filter_map(|(a, b)| Some(Reverse((self.vote(a, b)?.1, a, b)))).collect();
        found.sort_unstable();
        for Reverse((_, a, b)) in found {
            if !self.are_linked(a, b)
                && let Some((model, _)) = self.vote(a, b)
            {
                self.merge(b, a, model, Nanos::ZERO);
            }
        }
    }

    /// A pipeline's stages send in the same rhythm, a steady time apart. Where ends are apart that looks just like a
    /// clock's offset, so sends link nothing here unless there are only two ranks.
    fn link_by_overlap(&mut self) {
        let may_link = |series: &KernelSeries| !series.is_point_to_point() || self.tracks.len() == 2;
        let trials = self.trials(|series| series.len() >= MIN_SERIES_EVENTS && may_link(series));
        let fit = |(a, b)| Some((a, b, self.fit(a, b, PartnersMust::Overlap, MIN_SERIES_EVENTS)?));
        let mut found: Vec<(SeriesId, SeriesId, ShiftFit)> = trials.into_par_iter().filter_map(fit).collect();
        found.sort_by(|(.., a), (.., b)| a.misfit.total_cmp(&b.misfit));
        found.into_iter().for_each(|(a, b, fit)| self.merge_by_shift(a, b, fit));
    }
}
