//! Chooses where every event is kept: everywhere if they fit, and otherwise around evidence and the worst occurrences.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::census::TrackCensus;
use super::thresholds::{DETAIL_REACHES, MAX_DETAILED_OCCURRENCES, MAX_FIRST_TRACKS};
use super::view::{Detail, FindingView, Overview};
use crate::analysis::{Findings, Occurrence};
use crate::ids::{NameId, TiVec, TrackId, ti_vec};
use crate::sets::distinct;
use crate::trace::Timeline;
use crate::units::{Nanos, Span};

/// A stretch that a reader is likely to look at.
struct Attraction {
    span: Span,
    /// Those that matter most in it, and all that take part.
    first: Vec<TrackId>,
    members: Vec<TrackId>,
}

impl Attraction {
    /// The last and the first to come matter most, and stragglers, since the cause is often not a member.
    fn of_occurrence(findings: &Findings, Occurrence { members, .. }: &Occurrence) -> Self {
        let ends = members.iter().take(MAX_FIRST_TRACKS).chain(members.last()).map(|&(track, _)| track);
        let stragglers = findings.stragglers().take(MAX_FIRST_TRACKS).map(|(straggler, _)| straggler.track);
        Self {
            span: members.iter().map(|&(_, span)| span).reduce(Span::union).unwrap_or_default(),
            first: distinct(ends.chain(stragglers)),
            members: members.iter().map(|&(track, _)| track).collect(),
        }
    }

    fn of_finding(timeline: &Timeline, view: &FindingView) -> Self {
        let members =
            view.collective.iter().flat_map(|one| timeline.tracks.of_ranks(&timeline.groups[one.group].ranks));
        Self { span: view.span, first: view.tracks.clone(), members: members.collect() }
    }

    fn around(&self, reach: f64) -> Span {
        let margin = self.span.length().scaled(reach);
        Span { start: self.span.start - margin, end: self.span.end + margin }
    }
}

/// The run in pieces, which end wherever kept events might.
pub struct CoveragePlan<'a> {
    detail: &'a Detail,
    /// The most urgent first.
    attractions: Vec<Attraction>,
    /// Ascending, from the start of the period to its end.
    pub cuts: Vec<Nanos>,
}

impl<'a> CoveragePlan<'a> {
    pub fn new(timeline: &Timeline, findings: &Findings, views: &[Option<FindingView>], detail: &'a Detail) -> Self {
        let of_findings = views.iter().flatten().map(|view| Attraction::of_finding(timeline, view));
        let of_occurrences = by_urgency(findings).map(|one| Attraction::of_occurrence(findings, one));
        let attractions = Vec::from_iter(of_findings.chain(of_occurrences));
        let spans = attractions.iter().flat_map(|one| DETAIL_REACHES.map(|reach| one.around(reach)));
        let period = findings.options.window;
        let ends = spans.chain(detail.stretch).chain([period]).flat_map(|span| [span.start, span.end]);
        let cuts = distinct(ends.filter(|&cut| period.contains(cut)));
        Self { detail, attractions, cuts }
    }

    /// For each track, the ascending spans in which its events are kept.
    pub fn cover(&self, census: &TiVec<TrackId, TrackCensus>, overview: &Overview) -> TiVec<TrackId, Vec<Span>> {
        let chosen = ti_vec![vec![false; self.cuts.len() - 1]; census.len()];
        let (mut choice, everyone) = (PieceChoice { census, chosen, left: u64::MAX }, Vec::from_iter(census.keys()));
        if let Some(stretch) = self.detail.stretch {
            choice.take(
                if self.detail.tracks.is_empty() { &everyone } else { &self.detail.tracks },
                self.pieces(stretch),
            );
        }
        choice.left = self.detail.events;
        choice.take(&everyone, self.pieces(Span::ALWAYS));
        // With one of each fold, no row of the page is empty.
        let stand_ins = Vec::from_iter(overview.folds.iter().map(|fold| fold.tracks[0]));
        for reach in DETAIL_REACHES {
            let all = || self.attractions.iter().map(|one| (one, self.pieces(one.around(reach))));
            for (one, pieces) in all() {
                choice.take(&one.first, pieces.clone());
                choice.take(&stand_ins, pieces);
            }
            all().for_each(|(one, pieces)| choice.take(&one.members, pieces));
        }
        choice.chosen.iter().map(|chosen| self.spans(chosen, overview.bins.span)).collect()
    }

    fn pieces(&self, span: Span) -> Range<usize> {
        let before = |time| self.cuts.partition_point(|&cut| cut < time).min(self.cuts.len() - 1);
        before(span.start)..before(span.end)
    }

    fn spans(&self, chosen: &[bool], extent: Span) -> Vec<Span> {
        let (mut spans, mut piece) = (Vec::new(), 0);
        for run in chosen.chunk_by(|a, b| a == b) {
            let span = Span { start: self.cuts[piece], end: self.cuts[piece + run.len()] };
            spans.extend((run[0] && span.overlaps(extent)).then(|| extent.nearest_to(span)));
            piece += run.len();
        }
        spans
    }
}

struct PieceChoice<'a> {
    census: &'a TiVec<TrackId, TrackCensus>,
    chosen: TiVec<TrackId, Vec<bool>>,
    /// How many more events there is room for.
    left: u64,
}

impl PieceChoice<'_> {
    /// All of `pieces` on all of `tracks`, if there is room for the events that are not chosen yet.
    fn take(&mut self, tracks: &[TrackId], pieces: Range<usize>) {
        let cells = tracks.iter().flat_map(|&track| pieces.clone().map(move |piece| (track, piece)));
        let mut new = cells.filter(|&(track, piece)| !self.chosen[track][piece]);
        let spend =
            |left: u64, (track, piece): (TrackId, usize)| left.checked_sub(self.census[track].counts[piece].into());
        if let Some(left) = new.try_fold(self.left, spend) {
            self.left = left;
            tracks.iter().for_each(|&track| self.chosen[track][pieces.clone()].fill(true));
        }
    }
}

/// The worst of each kind, then the second worst of each, and so on. Pipeline pairs come last.
fn by_urgency(findings: &Findings) -> impl Iterator<Item = &Occurrence> {
    let mut seen: FxHashMap<NameId, usize> = FxHashMap::default();
    let mut placed = Vec::new();
    for occurrence in &findings.occurrences {
        let place = seen.entry(occurrence.name).or_default();
        placed.push(((occurrence.is_pair, *place), occurrence));
        *place += 1;
    }
    placed.sort_by_key(|&(order, _)| order);
    placed.into_iter().take(MAX_DETAILED_OCCURRENCES).map(|(_, occurrence)| occurrence)
}
