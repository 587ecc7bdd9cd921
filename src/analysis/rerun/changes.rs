//! What the scenarios change of one rank: how long its own work takes, and its transfers.

use rustc_hash::FxHashMap;

use super::window::WindowWork;
use crate::analysis::sweep::Position;
use crate::analysis::what_if::{TransferChange, TransferKind, WhatIf, WorkChange};
use crate::ids::{OpId, TiVec, TrackId};
use crate::trace::Timeline;
use crate::units::{Nanos, OpKind, Span};

/// What all ranks share. A scenario goes by its place among those that are asked for.
pub struct Setting<'a> {
    pub timeline: &'a Timeline,
    /// Only what lies within it is changed.
    pub window: Span,
    /// From when every rank is recorded.
    pub begin: Nanos,
    pub scenarios: usize,
    /// Of the scenarios that change any.
    pub transfers: Vec<(usize, FxHashMap<TransferKind, &'a TransferChange>)>,
}

impl<'a> Setting<'a> {
    pub fn new(timeline: &'a Timeline, window: Span, begin: Nanos, scenarios: &[&[&'a WhatIf]]) -> Self {
        let of_one = |changes: &&[&'a WhatIf]| -> FxHashMap<_, _> {
            changes.iter().flat_map(|what_if| &what_if.transfers).map(|(&kind, change)| (kind, change)).collect()
        };
        let transfers = scenarios.iter().map(of_one).enumerate().filter(|(_, changes)| !changes.is_empty()).collect();
        Self { timeline, window, begin, scenarios: scenarios.len(), transfers }
    }

    pub fn within_window(&self, span: Span) -> Nanos {
        span.end.min(self.window.end).since(span.start.max(self.window.start))
    }
}

#[derive(Default)]
pub struct RankChanges<'a> {
    /// Each with its scenario, and where its last search ended.
    work: Vec<(usize, &'a WorkChange, usize)>,
    pub changed: WindowWork,
    /// Those of the op that was last asked about, each with its scenario. The next is mostly the same.
    latest_op: Option<OpId>,
    transfers: Vec<(usize, &'a TransferChange)>,
}

impl<'a> RankChanges<'a> {
    pub fn of_all(tracks: usize, scenarios: &[&[&'a WhatIf]]) -> TiVec<TrackId, Self> {
        let mut all: TiVec<TrackId, Self> = (0..tracks).map(|_| Self::default()).collect();
        for (scenario, changes) in scenarios.iter().enumerate() {
            for (track, change) in changes.iter().flat_map(|what_if| &what_if.work) {
                all[*track].work.push((scenario, change, 0));
            }
        }
        all
    }

    /// Gives each scenario the rank's own time at `position`.
    #[inline]
    pub fn own_times(&mut self, position: Position, times: &mut [Nanos]) {
        times.fill(position.unblocked_time);
        let position = self.changed.nearest(position);
        for (scenario, change, place) in &mut self.work {
            times[*scenario] -= change.saved_by(position, place);
        }
    }

    /// Gives each scenario the length of a `transfer`.
    #[inline]
    pub fn transfer_times(
        &mut self,
        setting: &Setting<'a>,
        (track, id): (TrackId, OpId),
        transfer: Span,
        times: &mut [Nanos],
    ) {
        let (timeline, recorded) = (setting.timeline, transfer.length());
        let op = &timeline.tracks[track].ops[id];
        times.fill(recorded);
        if transfer.start < setting.begin {
            return;
        }
        // The pause between a proxy's iterations is no part of the job.
        if op.kind == OpKind::Boundary {
            return times.fill(Nanos::ZERO);
        }
        if self.latest_op.replace(id) != Some(id) {
            let kind = op.queue.map(|queue| TransferKind::of(timeline, timeline.group_of(queue), track, op));
            self.transfers.clear();
            self.transfers
                .extend(setting.transfers.iter().filter_map(|(at, changes)| Some((*at, *changes.get(&kind?)?))));
        }
        for &(scenario, change) in &self.transfers {
            let changed = change.applied_to(transfer);
            times[scenario] = match setting.within_window(transfer) {
                within if within == recorded => changed,
                within => recorded + (changed - recorded).scaled(within.as_f64() / recorded.as_f64()),
            };
        }
    }
}
