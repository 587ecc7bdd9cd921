//! Gives keys ids in the order in which they come.

use std::borrow::Borrow;
use std::hash::Hash;

use rustc_hash::FxHashMap;

use crate::ids::TiVec;

pub struct Numbering<Id, Key> {
    ids: FxHashMap<Key, Id>,
    pub keys: TiVec<Id, Key>,
}

impl<Id, Key> Default for Numbering<Id, Key> {
    fn default() -> Self {
        Self { ids: FxHashMap::default(), keys: TiVec::new() }
    }
}

impl<Id: Copy + From<usize>, Key: Hash + Eq + Clone> Numbering<Id, Key> {
    #[inline]
    pub fn number(&mut self, key: Key) -> Id {
        self.ids.get(&key).copied().unwrap_or_else(|| self.insert(key))
    }

    /// The same, for a key that is copied only if it is new.
    pub fn number_borrowed<Lent: Hash + Eq + ToOwned<Owned = Key> + ?Sized>(&mut self, key: &Lent) -> Id
    where
        Key: Borrow<Lent>,
    {
        self.ids.get(key).copied().unwrap_or_else(|| self.insert(key.to_owned()))
    }

    #[cold]
    fn insert(&mut self, key: Key) -> Id {
        *self.ids.entry(key).or_insert_with_key(|key| self.keys.push_and_get_key(key.clone()))
    }
}
