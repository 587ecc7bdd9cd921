//! Which groups can still begin a collective. A group closes when a member's record ends.

use super::cursor::{MemberEvent, StartOrder};
use crate::ids::{GroupId, TiVec, TrackId, ti_vec};
use crate::trace::Timeline;

#[derive(Clone, Copy, Default)]
pub struct OpenGroup {
    /// How many of its members have a track, and how many of those have ended.
    pub size: usize,
    pub ended: usize,
    /// The first event that was a member's last.
    pub closed_by: Option<StartOrder>,
}

pub struct OpenGroups {
    pub groups: TiVec<GroupId, OpenGroup>,
    pub has_ended: TiVec<TrackId, bool>,
    groups_of: TiVec<TrackId, Vec<GroupId>>,
}

impl OpenGroups {
    pub fn new(timeline: &Timeline) -> Self {
        let (members, mut groups_of) = (timeline.group_tracks(), ti_vec![Vec::new(); timeline.tracks.len()]);
        for (group, tracks) in members.iter_enumerated() {
            tracks.iter().for_each(|&track| groups_of[track].push(group));
        }
        let groups = members.iter().map(|tracks| OpenGroup { size: tracks.len(), ..OpenGroup::default() }).collect();
        Self { groups, has_ended: ti_vec![false; groups_of.len()], groups_of }
    }

    pub fn end_record(&mut self, last: &MemberEvent) {
        self.has_ended[last.track] = true;
        for &group in &self.groups_of[last.track] {
            let OpenGroup { ended, closed_by, .. } = &mut self.groups[group];
            *ended += 1;
            *closed_by = Some(closed_by.unwrap_or(last.start_order()).min(last.start_order()));
        }
    }
}
