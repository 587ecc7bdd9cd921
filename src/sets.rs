//! Sets of ids: disjoint ones (union-find), and ascending lists.

use crate::ids::TiVec;

pub struct Sets<Id> {
    parents: TiVec<Id, Id>,
}

impl<Id: Copy + Ord + From<usize>> Sets<Id>
where
    usize: From<Id>,
{
    pub fn new(count: usize) -> Self {
        Self { parents: (0..count).map(Id::from).collect() }
    }

    /// The least member of the set that holds `item`.
    pub fn find(&mut self, mut item: Id) -> Id {
        while self.parents[item] != item {
            self.parents[item] = self.parents[self.parents[item]];
            item = self.parents[item];
        }
        item
    }

    pub fn join(&mut self, a: Id, b: Id) {
        let (a, b) = (self.find(a), self.find(b));
        self.parents[a.max(b)] = a.min(b);
    }

    /// Each ascending, in order of their least members.
    pub fn into_lists(mut self) -> Vec<Vec<Id>> {
        let mut sets: TiVec<Id, Vec<Id>> = self.parents.iter().map(|_| Vec::new()).collect();
        self.parents.keys().for_each(|item| sets[self.find(item)].push(item));
        sets.into_iter().filter(|set| !set.is_empty()).collect()
    }

    /// The sets that `groups` make of `count` items, by joining the members of each.
    pub fn connected(count: usize, groups: impl IntoIterator<Item: AsRef<[Id]>>) -> Self {
        let mut sets = Self::new(count);
        for members in groups {
            members.as_ref().windows(2).for_each(|pair| sets.join(pair[0], pair[1]));
        }
        sets
    }
}

/// Repeats stay.
pub fn ascending<T: Ord>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut items: Vec<T> = items.collect();
    items.sort_unstable();
    items
}

/// Ascending, and each once.
pub fn distinct<T: Ord>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut items = ascending(items);
    items.dedup();
    items
}

/// Whether all of `inner` are in `outer`, which is ascending.
pub fn holds<T: Ord>(outer: &[T], inner: &[T]) -> bool {
    inner.iter().all(|item| outer.binary_search(item).is_ok())
}
