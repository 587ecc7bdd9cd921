//! Which part of a record a rerun may change, where only a window of it is asked about.

use std::collections::BTreeMap;

use anyhow::Result;

use crate::analysis::steps::{self, Steps};
use crate::analysis::sweep::{Position, each_member_event};
use crate::ids::{TiVec, TrackId, ti_vec};
use crate::trace::{Timeline, Track};
use crate::units::{Nanos, Span};

pub struct PricedWindow {
    pub span: Span,
    /// Ranks begin a step at different times.
    pub of_tracks: TiVec<TrackId, Span>,
}

impl PricedWindow {
    /// A profile's findings come from its whole steps and mend only those, so steps that the window cuts would dilute
    /// their price. Compute with a plan can be mended anywhere.
    pub fn of(timeline: &Timeline, window: Span) -> Result<Self> {
        let mut priced = Self { span: window, of_tracks: ti_vec![window; timeline.tracks.len()] };
        if window == Span::ALWAYS || timeline.capabilities.plans_compute() {
            return Ok(priced);
        }
        let by_number =
            |track: &Track| steps::periods(timeline, track).map(|(mark, span)| (mark.number, span)).collect();
        let periods: Vec<BTreeMap<u64, Span>> = timeline.tracks.iter().map(by_number).collect();
        let is_within = |period: &Span| window.contains(period.start) && window.contains(period.end);
        let mut whole = Steps::of(timeline)?.all;
        whole.retain(|step| periods.iter().filter_map(|own| own.get(&step.number)).all(is_within));
        let Some(span) = whole.iter().map(|step| step.extent).reduce(Span::union) else { return Ok(priced) };
        priced.span = span;
        for (part, own) in priced.of_tracks.iter_mut().zip(&periods) {
            *part = whole.iter().filter_map(|step| own.get(&step.number).copied()).reduce(Span::union).unwrap_or(span);
        }
        Ok(priced)
    }
}

/// How far a rank had got when the window began, and when it ended. `None` without a window.
#[derive(Clone, Copy, Default)]
pub struct WindowWork {
    first: Option<Position>,
    last: Option<Position>,
}

impl WindowWork {
    /// The track's record starts at `begin`.
    pub fn of(timeline: &Timeline, track: TrackId, begin: Nanos, window: Span) -> Result<Self> {
        if window == Span::ALWAYS {
            return Ok(Self::default());
        }
        let before = (begin, Position::first(begin));
        let mut edges = [window.start, window.end].map(|at| WindowEdge { at: at.max(begin), before, after: None });
        each_member_event(timeline, track, |event| {
            let resumed = event.blocked_at.map(|position| (event.span.end, position));
            for known in resumed.into_iter().chain([(event.span.start, event.began_at)]) {
                edges.iter_mut().for_each(|edge| edge.add(known));
            }
        })?;
        let [first, last] = edges.map(WindowEdge::position);
        Ok(Self { first: Some(first), last: Some(last) })
    }

    /// The position within the window that is nearest to this one.
    #[inline]
    pub fn nearest(&self, position: Position) -> Position {
        let first = self.first.filter(|first| position.unblocked_time < first.unblocked_time);
        first.or(self.last.filter(|last| position.unblocked_time > last.unblocked_time)).unwrap_or(position)
    }
}

/// A time, and the nearest on each side of it at which a rank's position is known.
struct WindowEdge {
    at: Nanos,
    before: (Nanos, Position),
    after: Option<(Nanos, Position)>,
}

impl WindowEdge {
    fn add(&mut self, known: (Nanos, Position)) {
        if (self.before.0..=self.at).contains(&known.0) {
            self.before = known;
        } else if known.0 > self.at && self.after.is_none_or(|(time, _)| known.0 < time) {
            self.after = Some(known);
        }
    }

    /// Between the two, the rank works at an even pace and then is blocked.
    fn position(self) -> Position {
        let (time, from) = self.before;
        let Some((_, to)) = self.after else { return from };
        let all = to.unblocked_time.since(from.unblocked_time);
        let done = (self.at - time).min(all);
        let share = done.as_f64() / all.max(Nanos(1)).as_f64();
        Position {
            unblocked_time: from.unblocked_time + done,
            overrun: from.overrun + (to.overrun - from.overrun).scaled(share),
            work: from.work + (to.work - from.work).scaled(share),
        }
    }
}
