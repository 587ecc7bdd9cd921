//! Numbers keys in the order in which they come.

use std::hash::Hash;

use rustc_hash::FxHashMap;

pub struct Numbering<K> {
    numbers: FxHashMap<K, u32>,
    pub keys: Vec<K>,
}

impl<K> Default for Numbering<K> {
    fn default() -> Self {
        Self { numbers: FxHashMap::default(), keys: Vec::new() }
    }
}

impl<K: Hash + Eq + Clone> Numbering<K> {
    #[inline]
    pub fn number(&mut self, key: K) -> u32 {
        *self.numbers.entry(key).or_insert_with_key(|key| {
            self.keys.push(key.clone());
            self.keys.len() as u32 - 1
        })
    }
}
