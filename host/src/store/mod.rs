//! Everything that outlives the process.
//!
//! A [`Store`] is an ordered map whose only write is an atomic batch. The rest of the host uses it
//! through the [`BufferedStore`], which gathers writes into groups.

mod buffered;
mod checkpoint;
#[cfg(test)]
mod contract;
pub mod jetstream;
pub mod keys;
pub mod nats;
mod reads;
pub mod rule_state;
mod scratch;
mod sqlite;

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::Serialize;

pub use self::buffered::{BufferedStore, CommitSeq};
pub use self::scratch::Scratch;
pub use self::sqlite::Sqlite;

/// Of the records in either store, of how each holds them, and of exports.
pub const FORMAT_VERSION: u32 = 1;
pub const HALF_IMPORTED: &str =
    "an import into this state has not finished; wait for it, or run `kreflex state import --replace` again";

/// New values by key. `None` deletes.
pub type Changes = BTreeMap<String, Option<Bytes>>;

pub trait Store: Send + Sync {
    fn get(&self, key: &str) -> Result<Option<Bytes>, StoreError>;

    /// Up to `limit` records with `after < key < before`, in order. Without `values` they are empty.
    fn scan(&self, after: &str, before: &str, limit: usize, values: bool) -> Result<Vec<(String, Bytes)>, StoreError>;

    /// Applies all the changes or none, and returns once they are durable. Gives the bytes now in use.
    /// Only one thread ever calls it, and after `Unavailable` the next call has the same changes.
    fn commit(&self, changes: &Changes) -> Result<u64, StoreError>;

    /// Tidies up after the last commit. Nothing depends on it.
    fn close(&self);
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    /// The same write may work later, as when the disk is full.
    #[error("{0}")]
    Unavailable(String),
    /// The store is damaged or has another writer, so this one must stop.
    #[error("{0}")]
    Fatal(String),
}

impl From<StoreError> for crate::model::failure::Failure {
    fn from(error: StoreError) -> Self {
        Self::unavailable(error.to_string())
    }
}

/// Changes that are saved together or not at all.
#[derive(Default)]
pub struct Batch {
    changes: Vec<(String, Option<Bytes>)>,
    then: Vec<Box<dyn FnOnce() + Send>>,
}

impl Batch {
    pub fn put(&mut self, key: String, value: impl Into<Bytes>) {
        self.changes.push((key, Some(value.into())));
    }

    pub fn put_json(&mut self, key: String, value: &impl Serialize) {
        // Records hold no map with other than string keys, which is the only way for this to fail.
        self.put(key, serde_json::to_vec(value).unwrap_or_default());
    }

    pub fn delete(&mut self, key: String) {
        self.changes.push((key, None));
    }

    /// Runs `hook` once the batch can be read back, for indexes in memory to follow it.
    pub fn then(&mut self, hook: impl FnOnce() + Send + 'static) {
        self.then.push(Box::new(hook));
    }
}
