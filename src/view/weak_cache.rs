//! A map of weak references: an entry is found only while an `Arc` to its value exists elsewhere.

use std::hash::Hash;
use std::sync::{Arc, Weak};

use foldhash::HashMap;

pub(super) struct WeakCache<K, V>(HashMap<K, Weak<V>>);

impl<K: Hash + Eq, V> WeakCache<K, V> {
    pub fn get_value(&self, key: &K) -> Option<Arc<V>> {
        self.0.get(key)?.upgrade()
    }

    pub fn insert_value(&mut self, key: K, value: &Arc<V>) {
        // The entries of dropped values are removed whenever the map would otherwise grow.
        if self.0.len() == self.0.capacity() {
            self.retain_values(|_| true);
        }
        self.0.insert(key, Arc::downgrade(value));
    }

    /// Removes the entries whose value has been dropped or fails `should_keep`.
    pub fn retain_values(&mut self, mut should_keep: impl FnMut(&V) -> bool) {
        self.0.retain(|_, value| value.upgrade().is_some_and(|value| should_keep(&value)));
    }
}

impl<K, V> Default for WeakCache<K, V> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}
