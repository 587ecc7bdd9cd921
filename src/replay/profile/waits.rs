//! When a member waited for a collective, and how long the transfer took for it.

use super::traffic::SentCollective;
use crate::analysis::typical_step::{RankStep, StepCollective, StepMember};
use crate::replay::thresholds::{MAX_BUFFERED_SHARE, MIN_HOST_COPY_GB_S};
use crate::trace::Timeline;
use crate::units::{Nanos, OpKind, Span};

pub struct MemberTimes {
    /// From the last member's start.
    pub transfer: Span,
    /// When the rank stood still for it, if it did.
    pub wait: Option<Span>,
}

/// `is_host_work` says that the members' own cores moved the data.
pub fn member_times(
    timeline: &Timeline,
    (collective, sent): (&StepCollective<'_>, &SentCollective),
    member: &StepMember<'_>,
    rank: &RankStep,
    is_host_work: bool,
) -> MemberTimes {
    let StepCollective { last_start, last_track, ref members, .. } = *collective;
    let longest = members.iter().filter(|_| member.op.kind == OpKind::Send).map(|one| one.span.end - last_start).max();
    let left_early = member.span.end + timeline.tracks.clock_error_between(member.track, last_track) < last_start
        || longest.is_some_and(|longest| member.span.length() < longest.scaled(MAX_BUFFERED_SHARE));
    let seen = member.awaited_from.filter(|_| !left_early).map(|start| Span { start, end: member.span.end.max(start) });
    // A marked wait is for this if it was under way when the last member came.
    let is_for_this = |wait: &&Span| wait.start >= member.span.start && wait.contains(last_start);
    let wait = seen.or_else(|| rank.marked_waits.iter().find(is_for_this).copied());

    let start = last_start.max(rank.period.start);
    let mut end = wait.map_or(member.span.end, |wait| wait.end).max(start);
    if let Some(bytes) = sent.bytes.filter(|_| is_host_work) {
        let moved = bytes as f64 * sent.kind.bus_factor(members.len() as u32);
        end = end.min(start + Nanos::from_f64(moved / MIN_HOST_COPY_GB_S));
    }
    let wait = wait.map(|wait| Span { end: wait.end.min(end).max(wait.start), ..wait });
    MemberTimes { transfer: Span { start, end }, wait }
}
