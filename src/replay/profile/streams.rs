//! Gives each collective a stream, the same on all its members. Groups do not share one, and a group has as many as it
//! had operations under way at once, so a stream holds nothing back that the job did not.

use rustc_hash::FxHashMap;

use super::traffic::SentCollective;
use crate::analysis::typical_step::StepCollective;
use crate::ids::{TiVec, TrackId, ti_vec};
use crate::replay::plan::PlanGroupId;
use crate::units::Nanos;

/// For each collective.
pub fn assign(
    collectives: &[StepCollective<'_>],
    sent: &[SentCollective],
    groups: &[PlanGroupId],
    ranks: usize,
) -> Vec<u8> {
    let mut used: TiVec<TrackId, Vec<u8>> = ti_vec![Vec::new(); ranks];
    // Each with the time from which it is free. A link's two directions are apart.
    let mut of_groups = FxHashMap::<_, Vec<(Nanos, u8)>>::default();
    let streams = collectives.iter().zip(sent).zip(groups).map(|((collective, sent), group)| {
        let (own, members) = (of_groups.entry((group, sent.sender)).or_default(), &collective.members);
        let latest_free = (0..own.len()).filter(|&at| own[at].0 <= collective.last_start).max_by_key(|&at| own[at].0);
        let place = latest_free.unwrap_or_else(|| {
            let is_unused = |stream: &u8| members.iter().all(|member| !used[member.track].contains(stream));
            // Beyond the streams that a trace can number, groups take turns on the last.
            let stream = (1..u8::MAX).find(is_unused).unwrap_or(u8::MAX);
            members.iter().filter(|_| stream < u8::MAX).for_each(|member| used[member.track].push(stream));
            own.push((Nanos::MIN, stream));
            own.len() - 1
        });
        own[place].0 = members.iter().map(|member| member.span.end).fold(collective.last_start, Nanos::max);
        own[place].1
    });
    streams.collect()
}
