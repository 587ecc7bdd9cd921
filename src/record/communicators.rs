//! Names communicators alike on all their members, with no message sent.
//!
//! All members of a communicator make others from it in the same order. So `world.2.1` is what the first such call
//! made of what the second made of the world. One split gives several that share a name, and differ in their members.

use std::hash::{DefaultHasher, Hash, Hasher};

use rustc_hash::FxHashMap;

use crate::ids::{CommunicatorId, TiVec};
use crate::trace::native::GroupRecord;
use crate::units::Rank;

/// A longer name is replaced by its hash, lest a chain of duplicates fill the trace.
const MAX_NAME_BYTES: usize = 48;

struct LiveCommunicator {
    id: CommunicatorId,
    /// How many calls have made others from it.
    creations: u32,
}

#[derive(Default)]
pub struct CommunicatorNames {
    pub groups: TiVec<CommunicatorId, GroupRecord>,
    /// Each one's members in its own order, where that is not ascending.
    reordered: FxHashMap<CommunicatorId, Vec<Rank>>,
    by_handle: FxHashMap<u64, LiveCommunicator>,
    /// How many were made by their members alone, by a hash of their parent, tag and members.
    by_members: FxHashMap<u64, u32>,
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

impl CommunicatorNames {
    pub fn of_world(handle: u64, size: u32) -> Self {
        let mut names = Self::default();
        names.insert(handle, "world".to_owned(), (0..size).map(Rank).collect());
        names
    }

    #[inline]
    pub fn get(&self, handle: u64) -> Option<CommunicatorId> {
        self.by_handle.get(&handle).map(|live| live.id)
    }

    /// The rank in the job of the one that has this rank in the communicator.
    #[inline]
    pub fn member(&self, id: CommunicatorId, place: u32) -> Option<Rank> {
        match self.reordered.get(&id) {
            Some(members) => members.get(place as usize).copied(),
            None => (place < self.groups[id].size).then(|| self.groups[id].member(place)),
        }
    }

    /// `tag` is there if only the members made the call. There are none where this rank got no communicator.
    pub fn create(&mut self, parent: u64, handle: u64, tag: Option<i32>, members: Vec<Rank>) {
        let name = match (self.by_handle.get_mut(&parent), tag) {
            (Some(parent), None) => {
                parent.creations += 1;
                format!("{}.{}", self.groups[parent.id].label, parent.creations)
            }
            (parent, _) => {
                let key = hash((parent.map(|parent| &self.groups[parent.id]), tag, &members));
                let count = self.by_members.entry(key).or_default();
                *count += 1;
                format!("{key:x}.{count}")
            }
        };
        self.free(handle);
        if !members.is_empty() {
            self.insert(handle, if name.len() > MAX_NAME_BYTES { format!("{:x}", hash(name)) } else { name }, members);
        }
    }

    pub fn free(&mut self, handle: u64) {
        self.by_handle.remove(&handle);
    }

    fn insert(&mut self, handle: u64, name: String, members: Vec<Rank>) {
        let mut listed = members.clone();
        listed.sort_unstable();
        let stride = listed.get(1).map_or(1, |second| second.0 - listed[0].0);
        let mut group = GroupRecord::line(name, listed[0], stride, listed.len() as u32);
        if !listed.windows(2).all(|pair| pair[1].0 - pair[0].0 == stride) {
            group = GroupRecord { stride: 1, listed, ..group };
        }
        let id = self.groups.push_and_get_key(group);
        self.reordered.extend((!members.is_sorted()).then_some((id, members)));
        self.by_handle.insert(handle, LiveCommunicator { id, creations: 0 });
    }
}
