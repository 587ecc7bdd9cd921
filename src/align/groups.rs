//! Makes the `Timeline`: a group for each set of ranks, a queue for each run of matched collectives, and each event's
//! position in its queue.

use std::collections::BTreeMap;
use std::mem::replace;

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::matched::{EventId, MatchedCollectives};
use crate::ids::{CommunicatorId, GroupId, QueueId, TiVec, TrackId, ti_vec};
use crate::sets::ascending;
use crate::trace::{
    Caveats, Communicator, Event, Events, Group, MatchQueue, Op, RecordedEvent, RecordedTrack, Recording, Timeline,
    Track, TracksOf,
};
use crate::units::Rank;

// Equal sizes let `collect` convert a track's events within their own allocation.
const _: () = assert!(size_of::<RecordedEvent>() == size_of::<Event>());

#[derive(Default)]
pub struct GroupTable {
    pub groups: TiVec<GroupId, Group>,
    /// One for each `MatchedCollectives`, in their order, and then one for each of `unused_ops`.
    queues: TiVec<QueueId, MatchQueue>,
    by_ranks: BTreeMap<Vec<Rank>, Vec<GroupId>>,
    /// No event has these. Each ties a track to a recorded group of which nothing was matched.
    unused_ops: Vec<(TrackId, Op)>,
}

/// A track's place among the members of some collectives, and their queue.
type QueueMember<'a> = (&'a MatchedCollectives, usize, QueueId);

impl GroupTable {
    pub fn of(recording: &Recording, matched: &[MatchedCollectives]) -> Self {
        let mut table = Self::default();
        matched.iter().for_each(|collectives| _ = table.add_queue(group_of(recording, collectives)));
        table.add_unmatched_communicators(recording, matched);
        table
    }

    /// Queues of the same ranks are of one group, unless their labels differ.
    fn add_queue(&mut self, group: Group) -> QueueId {
        let (size, alike) = (group.size, self.by_ranks.entry(group.ranks.clone()).or_default());
        let known = alike.iter().copied().find(|&id| group.label.is_none() || self.groups[id].label == group.label);
        let id = known.unwrap_or_else(|| {
            alike.push(self.groups.next_key());
            self.groups.push_and_get_key(group)
        });
        self.groups[id].size = self.groups[id].size.max(size);
        self.queues.push_and_get_key(MatchQueue { group: id })
    }

    /// A group that a profile records is shown even if nothing of it could be matched.
    fn add_unmatched_communicators(&mut self, recording: &Recording, matched: &[MatchedCollectives]) {
        let mut is_shown: TiVec<CommunicatorId, bool> = ti_vec![false; recording.communicators.len()];
        let used = matched.iter().filter(|collectives| collectives.len() > 0);
        used.filter_map(|collectives| collectives.communicator).for_each(|id| is_shown[id] = true);
        for (track_id, track) in recording.tracks.iter_enumerated() {
            for op in track.ops.iter().filter(|op| op.kind.is_communication()) {
                if let Some(id) = op.metadata.communicator
                    && !replace(&mut is_shown[id], true)
                    && let Communicator { ranks: Some(ranks), label, .. } = recording.communicators[id].clone()
                    && ranks.len() > 1
                {
                    let queue = self.add_queue(Group { size: Some(ranks.len()), ranks, label, inferred: false });
                    self.unused_ops.push((track_id, Op { queue: Some(queue), ..*op }));
                }
            }
        }
    }

    /// `matched` is what the table was made of.
    pub fn into_timeline(self, recording: Recording, matched: &[MatchedCollectives]) -> Timeline {
        let Recording { tracks, communicators, names, job, origin, capabilities, caveats, flight, .. } = recording;
        let Self { groups, queues, unused_ops, .. } = self;
        let mut members: TiVec<TrackId, Vec<QueueMember<'_>>> = ti_vec![Vec::new(); tracks.len()];
        for (collectives, queue) in matched.iter().zip(queues.keys()) {
            for (member, &track) in collectives.tracks.iter().enumerate() {
                members[track].push((collectives, member, queue));
            }
        }
        let tracks = tracks.0.raw.into_par_iter().zip(members.raw).map(|(track, members)| queued(track, &members));
        let mut tracks = TracksOf(tracks.collect::<Vec<Track>>().into());
        unused_ops.into_iter().for_each(|(track, op)| tracks[track].ops.push(op));

        let Caveats { completeness, warnings } = caveats;
        let known =
            Timeline { names, job, origin, capabilities, completeness, warnings, flight, ..Timeline::default() };
        let mut timeline = Timeline { tracks, groups, queues, communicators, ..known };
        label_groups(&mut timeline);
        timeline
    }
}

fn group_of(recording: &Recording, collectives: &MatchedCollectives) -> Group {
    let recorded = collectives.communicator.map(|id| &recording.communicators[id]);
    let label = recorded.and_then(|recorded| recorded.label.clone());
    let ranks = ascending(collectives.tracks.iter().map(|&track| recording.tracks[track].rank));
    if collectives.inferred {
        return Group { ranks, size: None, label, inferred: true };
    }
    let first = &recording.tracks[collectives.tracks[0]];
    let first_op = first.ops[first.events_by_id()[collectives.event(0, 0)].op];
    let is_pair = ranks.len() == 2 && first_op.kind.is_point_to_point();
    Group {
        ranks: recorded.and_then(|recorded| recorded.ranks.clone()).unwrap_or(ranks),
        size: recorded.and_then(Communicator::known_size).or(is_pair.then_some(2)),
        label,
        inferred: recorded.is_some_and(|recorded| recorded.inferred),
    }
}

/// Each matched event gets a copy of its op that names its queue. The others keep their op, and their number.
fn queued(track: RecordedTrack, members: &[QueueMember<'_>]) -> Track {
    let event = |RecordedEvent { span, op, number }| Event { span, op, sequence: number };
    let mut track = track.map_events(|events| TiVec::<EventId, Event>::from_iter(events.into_iter().map(event)));
    for &(collectives, member, queue) in members {
        let mut copies = FxHashMap::default();
        for row in 0..collectives.len() {
            let event = &mut track.events[collectives.event(row, member)];
            let copy = || track.ops.push_and_get_key(Op { queue: Some(queue), ..track.ops[event.op] });
            (event.op, event.sequence) = (*copies.entry(event.op).or_insert_with(copy), row as u32);
        }
    }
    track.map_events(|events| Events::Loaded(events.raw))
}

/// Gives each group without a label the one that all its labelled operations have.
fn label_groups(timeline: &mut Timeline) {
    let mut labels = FxHashMap::default();
    let ops = timeline.tracks.iter().flat_map(|track| &track.ops);
    for (queue, label) in ops.filter_map(|op| op.queue.zip(op.metadata.label)) {
        labels.entry(timeline.group_of(queue)).or_insert(Some(label)).take_if(|agreed| *agreed != label);
    }
    for (group, label) in labels {
        let known = &mut timeline.groups[group].label;
        *known = known.take().or(label.map(|label| timeline.names.get(label).to_owned()));
    }
}
