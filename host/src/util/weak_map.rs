//! Shares one value for each key, for as long as anything uses it.

use std::borrow::Borrow;
use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

pub struct WeakMap<K, V>(Mutex<HashMap<K, Weak<V>>>);

impl<K, V> Default for WeakMap<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Hash + Eq, V> WeakMap<K, V> {
    /// `create` runs under the map's lock, so it must not use the map.
    pub fn get_or_create<Q>(&self, key: &Q, create: impl FnOnce() -> Arc<V>) -> Arc<V>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        let mut values = self.0.lock();
        if let Some(value) = values.get(key).and_then(Weak::upgrade) {
            return value;
        }
        values.retain(|_, value| value.strong_count() > 0);
        let value = create();
        values.insert(key.to_owned(), Arc::downgrade(&value));
        value
    }

    /// Returns whether there was any key.
    pub fn clear(&self) -> bool {
        self.0.lock().drain().count() > 0
    }
}
