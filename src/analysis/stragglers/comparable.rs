//! Which groups' members do the same work. Stages of a pipeline do not, so no group that could reach across them
//! counts.

use anyhow::Result;

use super::intervals::GroupActivity;
use super::thresholds::{MAX_UNKNOWN_SEND_SHARE, MIN_BUSIEST_RATIO};
use crate::ids::{GroupId, OpId, TiVec, TrackId, ti_vec};
use crate::sets::{Sets, distinct};
use crate::trace::{Group, Timeline, Track};

pub fn groups(
    timeline: &Timeline,
    activity: &TiVec<GroupId, GroupActivity>,
    tracks: &TiVec<GroupId, Vec<TrackId>>,
) -> Result<Vec<GroupId>> {
    let mut candidates = with_collectives(timeline, activity);
    let mut groups_of: TiVec<TrackId, Vec<GroupId>> = ti_vec![Vec::new(); timeline.tracks.len()];
    candidates.iter().for_each(|&group| tracks[group].iter().for_each(|&track| groups_of[track].push(group)));

    let pairs = tracks.iter().zip(activity).filter(|(members, group)| members.len() == 2 && group.pair_exchanges > 0);
    let mut pipelines = Sets::connected(timeline.tracks.len(), pairs.map(|(members, _)| members));
    candidates.retain(|&group| !shares_a_pipeline(&mut pipelines, &tracks[group]));

    let is_unknown = timeline.tracks.iter().map(|track| has_unknown_sends(timeline, track));
    let is_unknown: TiVec<TrackId, bool> = is_unknown.collect::<Result<_>>()?;
    let are_all_in_one = groups_of.iter().all(|groups| !groups.is_empty());
    let count = |group: GroupId| activity[group].collectives as f64;
    candidates.retain(|&group| {
        let members = &tracks[group];
        let mut others =
            members.iter().flat_map(|&track| &groups_of[track]).filter(|&&other| tracks[other] != *members);
        !members.iter().any(|&track| is_unknown[track])
            || (are_all_in_one && others.all(|&other| count(group) > MIN_BUSIEST_RATIO * count(other)))
    });
    Ok(candidates)
}

/// For each track, the first that does the same work, where groups are recorded and so its ops alone tell.
pub fn first_peers_by_ops(timeline: &Timeline) -> Result<TiVec<TrackId, TrackId>> {
    let (mut activity, tracks) = (ti_vec![GroupActivity::default(); timeline.groups.len()], timeline.group_tracks());
    for (group, op) in timeline.communication_ops() {
        let GroupActivity { pair_exchanges, collectives, .. } = &mut activity[group];
        *(if op.kind.is_point_to_point() { pair_exchanges } else { collectives }) += 1;
    }
    Ok(first_peers(timeline, groups(timeline, &activity, &tracks)?.into_iter().map(|group| &tracks[group])))
}

/// For each track, the first that these `groups` join it to.
pub fn first_peers<'a>(timeline: &Timeline, groups: impl Iterator<Item = &'a Vec<TrackId>>) -> TiVec<TrackId, TrackId> {
    let mut peers = Sets::connected(timeline.tracks.len(), groups);
    timeline.tracks.keys().map(|track| peers.find(track)).collect()
}

/// What was inferred from sends alone may be the pairs of several pipelines that keep pace, so it counts only if there
/// is nothing else.
fn with_collectives(timeline: &Timeline, activity: &TiVec<GroupId, GroupActivity>) -> Vec<GroupId> {
    let all = activity.keys().filter(|&group| activity[group].collectives > 0);
    let (only_sends, sure): (Vec<_>, Vec<_>) = all.partition(|&group| {
        timeline.groups[group].inferred && activity[group].maybe_sends == activity[group].collectives
    });
    if sure.is_empty() { only_sends } else { sure }
}

fn shares_a_pipeline(pipelines: &mut Sets<TrackId>, members: &[TrackId]) -> bool {
    distinct(members.iter().map(|&track| pipelines.find(track))).len() < members.len()
}

/// Whether a good part of its sends are unmatched, or in a group that inference alone made of them.
fn has_unknown_sends(timeline: &Timeline, track: &Track) -> Result<bool> {
    let is_sure = |group: &Group| !group.inferred || group.ranks.len() == 2;
    let is_known = |queue| is_sure(&timeline.groups[timeline.group_of(queue)]);
    let known: TiVec<OpId, Option<bool>> =
        track.ops.iter().map(|op| op.kind.is_point_to_point().then(|| op.queue.is_some_and(is_known))).collect();
    let (mut sends, mut unknown) = (0u64, 0u64);
    if known.contains(&Some(false)) {
        track.events.for_each(|event| {
            sends += u64::from(known[event.op].is_some());
            unknown += u64::from(known[event.op] == Some(false));
        })?;
    }
    Ok(unknown as f64 > MAX_UNKNOWN_SEND_SHARE * sends as f64)
}
