//! Where in a step a rank lost time that is known only as a sum.

use anyhow::Result;

use super::steps::beginning;
use super::sweep::{Position, each_member_event};
use super::thresholds::MIN_IDLE_COVER;
use super::what_if::Delay;
use crate::ids::TrackId;
use crate::trace::Timeline;
use crate::units::{Nanos, Span};

/// Some of a rank's own time between two of its operations.
#[derive(Clone, Copy)]
pub struct WorkPiece {
    pub span: Span,
    pub idle: Nanos,
}

/// `delays` are in order. Each is put in the pieces of work where it most likely lies, since it matters which operations
/// it held up.
pub fn narrowed(timeline: &Timeline, track: TrackId, delays: Vec<Delay>, is_idling: bool) -> Result<Vec<Delay>> {
    let pieces = pieces_within(timeline, track, &Vec::from_iter(delays.iter().map(|delay| delay.within)))?;
    Ok(delays.into_iter().zip(pieces).flat_map(|(delay, pieces)| placed(delay, &pieces, is_idling)).collect())
}

/// For each of some `spans` of own time, which are in order, the pieces that end in it.
pub fn pieces_within(timeline: &Timeline, track: TrackId, spans: &[Span]) -> Result<Vec<Vec<WorkPiece>>> {
    let mut pieces = vec![Vec::new(); spans.len()];
    let begin = beginning(timeline, &timeline.tracks[track])?.unwrap_or_default();
    let mut from = Position::first(begin);
    each_member_event(timeline, track, |event| {
        for to in [Some(event.began_at), event.blocked_at].into_iter().flatten() {
            let (start, end) = (from.unblocked_time, to.unblocked_time);
            // A step's first piece begins in the step before.
            let index = spans.partition_point(|span| span.end < end);
            if let Some(within) = spans.get(index).filter(|within| within.start < end && start < end) {
                let span = Span { start: start.max(within.start), end };
                let idle = (end - start).since(to.overrun - from.overrun).min(span.length());
                pieces[index].push(WorkPiece { span, idle });
            }
            from = if end > start { to } else { from };
        }
    })?;
    Ok(pieces)
}

/// Idling goes from every piece, by its share of the idle time. A stall lies in the piece that is idle for so long, or
/// else in the longest, if it fits there.
fn placed(delay: Delay, pieces: &[WorkPiece], is_idling: bool) -> Vec<Delay> {
    let is_enough = |idle: Nanos| idle >= delay.lost.scaled(MIN_IDLE_COVER);
    let idle: Nanos = pieces.iter().map(|piece| piece.idle).sum();
    let is_in_one = pieces.iter().any(|piece| piece.idle >= delay.lost);
    if is_idling && is_enough(idle) && !is_in_one {
        let part = |piece: &WorkPiece| delay.lost.scaled(piece.idle.as_f64() / idle.as_f64()).min(piece.span.length());
        return pieces.iter().map(|piece| Delay { within: piece.span, lost: part(piece) }).collect();
    }
    let likeliest = pieces.iter().rev().max_by_key(|piece| (is_enough(piece.idle), piece.span.length()));
    let fitting = likeliest.filter(|piece| is_enough(piece.idle) || delay.lost <= piece.span.length());
    vec![fitting.map_or(delay, |piece| Delay { within: piece.span, lost: delay.lost.min(piece.span.length()) })]
}
