//! Bounds the memory of a cache whose entries are cheap to get again.

use std::collections::HashMap;

/// Empties `cache` once it has `max_entries`. Call this before an insert.
pub fn clear_if_full<K, V>(cache: &mut HashMap<K, V>, max_entries: usize) {
    if cache.len() >= max_entries {
        cache.clear();
    }
}
