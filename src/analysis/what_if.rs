//! A change to a job that would mend a finding, and what the job loses for want of it.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::sweep::Position;
use crate::ids::{GroupId, NameId, TrackId};
use crate::trace::{Op, Timeline};
use crate::units::{Nanos, OpKind, Rank, Span};

/// The default changes nothing.
#[derive(Default)]
pub struct WhatIf {
    pub work: Vec<(TrackId, WorkChange)>,
    pub transfers: FxHashMap<TransferKind, TransferChange>,
}

#[derive(Clone)]
pub enum TransferChange {
    /// By this factor.
    Faster(f64),
    /// By each of these factors from its time on, and by the first before that. There is at least one.
    FasterFrom(Arc<[(Nanos, f64)]>),
    /// From its last member's start.
    Takes(Nanos),
}

impl TransferChange {
    /// The new length of a transfer, which runs from its last member's start.
    pub fn applied_to(&self, transfer: Span) -> Nanos {
        match self {
            Self::Faster(factor) => transfer.length().scaled(1.0 / factor),
            Self::FasterFrom(factors) => {
                let begun = factors.partition_point(|&(from, _)| from <= transfer.start);
                transfer.length().scaled(1.0 / factors[begun.saturating_sub(1)].1)
            }
            &Self::Takes(time) => time,
        }
    }
}

/// The collectives of one group that have one name, size and direction.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TransferKind {
    pub group: GroupId,
    pub name: NameId,
    pub bytes: Option<u64>,
    /// Of a pair's messages, where it is recorded which of the two sends.
    pub sender: Option<Rank>,
}

impl TransferKind {
    /// `op` is one of that track's, in `group`.
    #[inline]
    pub fn of(timeline: &Timeline, group: GroupId, track: TrackId, op: &Op) -> Self {
        let own = timeline.tracks[track].rank;
        let sender = match (op.kind, &timeline.groups[group].ranks[..]) {
            (OpKind::Send, [_, _]) => Some(own),
            (OpKind::Recv, &[first, second]) => Some(if own == first { second } else { first }),
            _ => None,
        };
        Self { group, name: op.name, bytes: op.bytes, sender }
    }

    /// Each once or more.
    pub fn all(timeline: &Timeline) -> impl Iterator<Item = Self> {
        let ops = timeline.tracks.iter_enumerated().flat_map(|(id, track)| track.ops.iter().map(move |op| (id, op)));
        let ops = ops.filter(|(_, op)| op.kind.is_communication());
        ops.filter_map(|(track, op)| Some(Self::of(timeline, timeline.group_of(op.queue?), track, op)))
    }
}

/// How long a rank's own work takes instead. What several changes to one rank save adds up.
#[derive(Clone)]
pub enum WorkChange {
    /// Compute takes as long as planned.
    AsPlanned,
    /// Delays go, and the rest is `factor` times as fast. Each delay comes with the time lost before it.
    Faster {
        factor: f64,
        delays: Vec<(Delay, Nanos)>,
    },
    /// Compute is so many times as fast.
    FasterCompute(f64),
    Rescaled(Arc<Rescaling>),
}

/// Each piece of a rank's compute has a factor of its own.
pub struct Rescaling {
    /// Where each piece ends, as `Position::work` counts; what has been saved by then; and its factor.
    pieces: Vec<(Nanos, f64, f64)>,
    /// Whether they are one iteration's, and repeat.
    repeats: bool,
}

impl Rescaling {
    pub fn new(repeats: bool) -> Self {
        Self { pieces: Vec::new(), repeats }
    }

    pub fn push(&mut self, length: Nanos, factor: f64) {
        let (end, saved, _) = self.pieces.last().copied().unwrap_or_default();
        self.pieces.pop_if(|last| last.2 == factor);
        self.pieces.push((end + length, saved + length.as_f64() * (1.0 - factor), factor));
    }

    pub fn finish(mut self) -> WorkChange {
        self.pieces.shrink_to_fit();
        WorkChange::Rescaled(Arc::new(self))
    }

    #[inline]
    fn saved_by(&self, work: Nanos, place: &mut usize) -> Nanos {
        let Some(&(all, all_saved, _)) = self.pieces.last().filter(|last| last.0 > Nanos::ZERO) else {
            return Nanos::ZERO;
        };
        let (rounds, work) = if self.repeats { (work.0 / all.0, Nanos(work.0 % all.0)) } else { (0, work.min(all)) };
        let (end, saved, factor) = self.pieces[partition_from(place, &self.pieces, |piece| piece.0 < work)];
        Nanos::from_f64(rounds as f64 * all_saved + saved - (end - work).as_f64() * (1.0 - factor))
    }
}

/// Time lost somewhere within a span of `Position::unblocked_time`.
#[derive(Clone, Copy, Debug)]
pub struct Delay {
    pub within: Span,
    pub lost: Nanos,
}

/// What a job takes beyond the same job mended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cost {
    pub slowdown: f64,
    pub wait: Nanos,
}

impl WhatIf {
    pub fn is_empty(&self) -> bool {
        self.work.is_empty() && self.transfers.is_empty()
    }
}

impl WorkChange {
    /// `delays` are in order.
    pub fn faster(factor: f64, delays: Vec<Delay>) -> Self {
        let totals = delays.iter().scan(Nanos::ZERO, |lost, delay| Some(std::mem::replace(lost, *lost + delay.lost)));
        Self::Faster { factor, delays: delays.iter().copied().zip(totals).collect() }
    }

    /// How much less the work up to a position takes. Only the difference between two positions' has a meaning.
    /// `place` is where the last call's search ended, and 0 at first.
    #[inline(always)]
    pub fn saved_by(&self, position: Position, place: &mut usize) -> Nanos {
        match self {
            Self::AsPlanned => position.overrun,
            Self::Faster { factor, delays } => {
                let recorded = position.unblocked_time;
                recorded - (recorded - lost_by(delays, recorded, place)).scaled(1.0 / factor)
            }
            Self::FasterCompute(factor) => position.work.scaled(1.0 - 1.0 / factor),
            Self::Rescaled(rescaling) => rescaling.saved_by(position.work, place),
        }
    }
}

/// As `partition_point`, by walking from `place`. A rerun asks in nearly ascending order, so that is a step or two.
#[inline]
fn partition_from<T>(place: &mut usize, items: &[T], is_before: impl Fn(&T) -> bool) -> usize {
    while *place > 0 && !is_before(&items[*place - 1]) {
        *place -= 1;
    }
    while items.get(*place).is_some_and(&is_before) {
        *place += 1;
    }
    *place
}

#[inline]
fn lost_by(delays: &[(Delay, Nanos)], time: Nanos, place: &mut usize) -> Nanos {
    let begun = partition_from(place, delays, |(delay, _)| delay.within.start < time);
    delays[..begun].last().map_or(Nanos::ZERO, |&(Delay { within, lost }, before)| {
        before + lost.scaled(((time - within.start).as_f64() / within.length().as_f64()).min(1.0))
    })
}

impl Cost {
    #[cfg(test)]
    pub const NONE: Self = Self { slowdown: 1.0, wait: Nanos::ZERO };

    /// The share by which the job is too long.
    pub fn excess(self) -> f64 {
        self.slowdown - 1.0
    }

    /// The share of the job's time that mending would save.
    pub fn saving(self) -> f64 {
        1.0 - 1.0 / self.slowdown
    }
}
