//! The one matcher: events that share a queue and a position in it are one collective. Each core has the collectives
//! of some of those keys.

use std::collections::hash_map::Entry;

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::batches::Batches;
use super::cursor::{MemberEvent, StartOrder};
use super::open_groups::OpenGroups;
use crate::ids::{GroupId, QueueId, TrackId};
use crate::trace::Timeline;

/// Each part of the tracks has a list for each part of the keys, so more would cost more than they share out.
const MAX_PARTS: usize = 32;

pub struct WholeCollective {
    pub group: GroupId,
    /// In order of track.
    pub members: Vec<MemberEvent>,
    /// Positions in `members`.
    pub earliest: usize,
    pub latest: usize,
    /// That of its latest member.
    order: StartOrder,
}

pub struct QueueMatcher<'a> {
    timeline: &'a Timeline,
    groups: OpenGroups,
    parts: Vec<MatcherPart>,
}

/// Aligned, so that two cores never write to one cache line.
#[repr(align(128))]
#[derive(Default)]
struct MatcherPart {
    /// The members so far, by queue and position.
    open: FxHashMap<(QueueId, u32), Vec<MemberEvent>>,
    /// What the latest batch has settled.
    whole: Vec<WholeCollective>,
    unmatched: Vec<MemberEvent>,
    /// Empty lists, kept for their memory, by the size of their groups.
    spare: FxHashMap<usize, Vec<Vec<MemberEvent>>>,
}

type QueuedEvent<'a> = (Option<QueueId>, &'a MemberEvent);

impl<'a> QueueMatcher<'a> {
    pub fn new(timeline: &'a Timeline) -> Self {
        let parts =
            (0..rayon::current_num_threads().min(MAX_PARTS).next_power_of_two()).map(|_| MatcherPart::default());
        Self { timeline, groups: OpenGroups::new(timeline), parts: parts.collect() }
    }

    /// Forgets what the batch before has settled.
    pub fn add(&mut self, batch: &Batches<'_>) {
        let (timeline, tracks, parts) = (self.timeline, self.timeline.tracks.len(), self.parts.len());
        let of_tracks = |part: usize| {
            let mut lists: Vec<Vec<QueuedEvent<'_>>> = vec![Vec::new(); parts];
            for track in (part * tracks / parts..(part + 1) * tracks / parts).map(TrackId::from) {
                let ops = &timeline.tracks[track].ops;
                for event in batch.of(track).iter().filter(|event| ops[event.op].kind.is_communication()) {
                    let queue = ops[event.op].queue;
                    // Runs of a queue stay together, so that a core reads its events in order.
                    let key = queue.map_or(0, |queue| queue.0).wrapping_add(event.sequence / 16);
                    lists[key as usize & (parts - 1)].push((queue, event));
                }
            }
            lists
        };
        let lists: Vec<_> = (0..parts).into_par_iter().map(of_tracks).collect();
        self.parts.par_iter_mut().enumerate().for_each(|(at, part)| {
            part.forget_settled();
            lists.iter().flat_map(|lists| &lists[at]).for_each(|&event| part.add(timeline, &self.groups, event));
        });
        if batch.last_events().map(|last| self.groups.end_record(last)).count() > 0 {
            self.parts.par_iter_mut().for_each(|part| part.give_up(timeline, &self.groups));
        }
    }

    /// After the last batch, what is still open is unmatched.
    pub fn finish(&mut self) {
        for part in &mut self.parts {
            part.forget_settled();
            part.unmatched.extend(part.open.drain().flat_map(|(_, members)| members));
        }
    }

    /// In order of track.
    pub fn unmatched(&self) -> Vec<&MemberEvent> {
        let mut all = Vec::from_iter(self.parts.iter().flat_map(|part| &part.unmatched));
        all.sort_by_key(|event| (event.track, event.operations_before));
        all
    }

    /// In order of last start.
    pub fn whole(&self) -> impl Iterator<Item = &WholeCollective> {
        let mut all = Vec::from_iter(self.parts.iter().flat_map(|part| &part.whole).map(|one| (one.order, one)));
        all.sort_unstable_by_key(|&(order, _)| order);
        all.into_iter().map(|(_, one)| one)
    }
}

impl MatcherPart {
    fn forget_settled(&mut self) {
        self.unmatched.clear();
        for WholeCollective { mut members, .. } in self.whole.drain(..) {
            let spare = self.spare.entry(members.len()).or_default();
            members.clear();
            spare.push(members);
        }
    }

    #[inline]
    fn add(&mut self, timeline: &Timeline, groups: &OpenGroups, (queue, event): QueuedEvent<'_>) {
        let Some(queue) = queue else { return self.unmatched.push(*event) };
        let id = timeline.group_of(queue);
        let group = &groups.groups[id];
        match self.open.entry((queue, event.sequence)) {
            Entry::Occupied(mut members) => {
                members.get_mut().push(*event);
                if members.get().len() == group.size {
                    self.whole.push(WholeCollective::new(id, members.remove()));
                }
            }
            Entry::Vacant(slot) if group.size > 1 && group.closed_by.is_none() => {
                let spare = self.spare.get_mut(&group.size).and_then(Vec::pop);
                slot.insert(spare.unwrap_or_else(|| Vec::with_capacity(group.size))).push(*event);
            }
            Entry::Vacant(_) => self.unmatched.push(*event),
        }
    }

    /// What lacks a member whose record has ended will never be whole.
    fn give_up(&mut self, timeline: &Timeline, groups: &OpenGroups) {
        let hopeless = self.open.extract_if(|&(queue, _), members| {
            let ended = groups.groups[timeline.group_of(queue)].ended;
            ended > 0 && ended > members.iter().filter(|member| groups.has_ended[member.track]).count()
        });
        self.unmatched.extend(hopeless.flat_map(|(_, members)| members));
    }
}

impl WholeCollective {
    fn new(group: GroupId, mut members: Vec<MemberEvent>) -> Self {
        if !members.is_sorted_by_key(|member| member.track) {
            members.sort_by_cached_key(|member| member.track);
        }
        let (mut earliest, mut latest) = (0, 0);
        for (at, member) in members.iter().enumerate() {
            earliest = if member.span.start < members[earliest].span.start { at } else { earliest };
            latest = if member.span.start > members[latest].span.start { at } else { latest };
        }
        Self { group, order: members[latest].start_order(), members, earliest, latest }
    }
}
