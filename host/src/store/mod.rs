//! Durable state: everything that outlives the process.
//!
//! A [`Store`] is an ordered map whose only write is an atomic commit. There are two: [`Sqlite`] in a state
//! directory, and [`jetstream::JetStream`] on NATS. The pipeline uses either through a [`BufferedStore`], which
//! groups many batches into one commit. [`keys`] describes the records.
//!
//! # Guarantees
//!
//! - **Atomicity.** A [`Batch`] is saved completely or not at all.
//! - **Order.** Batches are saved in the order in which they were staged. After a crash, the store contains every
//!   batch up to some point and none after it.
//! - **Durability only on request.** A staged batch can be lost until [`BufferedStore::wait_until_saved`] returns
//!   for its [`CommitSeq`]. Wait for that before any effect outside the host.
//! - **Read your writes.** Reads see every staged batch, saved or not. A scan of several pages is not a snapshot.
//! - **One writer.** SQLite refuses a second writer. On NATS the second writer fences the first, whose later
//!   commits all fail.
//! - **Backpressure.** [`BufferedStore::wait_for_capacity`] waits while the store is full, failing or behind.
//!   Staging never waits, so deliveries can finish and free space. A backlog is held to [`BufferedStore::share`].
//! - **Errors.** A commit is retried for as long as the store is unavailable, and a read for a second. After that, and
//!   on damage or fencing, the error is fatal: [`BufferedStore::fatal_error`] returns, and no further commit starts.
//!
//! The tests in `contract` check both stores against the [`Store`] trait.

mod buffered;
pub mod bulk;
mod checkpoint;
#[cfg(test)]
mod contract;
pub mod history;
pub mod jetstream;
pub mod keys;
mod migration;
pub mod nats;
mod quota;
mod reads;
pub mod rule_state;
mod scratch;
mod share;
mod sqlite;

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::Serialize;

pub use self::buffered::{BufferedStore, CommitSeq};
pub use self::migration::{format_of, migrate};
pub use self::quota::{Quota, StateUsage};
pub use self::scratch::Scratch;
pub use self::share::Backlog;
pub use self::sqlite::Sqlite;

/// The version of the stored format: the records, each store's own layout, and exports.
pub const FORMAT_VERSION: u32 = 2;
/// The error for a store that contains [`keys::IMPORTING`].
pub const HALF_IMPORTED: &str =
    "an import into this state has not finished; wait for it, or run `kreflex state import --replace` again";

/// A scan ends early once its values have this many bytes.
const SCAN_BYTES: usize = 1 << 20;

/// New values by key. `None` deletes the key.
pub type Changes = BTreeMap<String, Option<Bytes>>;

/// An ordered, durable map from text keys to bytes.
pub trait Store: Send + Sync {
    fn get(&self, key: &str) -> Result<Option<Bytes>, StoreError>;

    /// Returns up to `limit` records with `after < key < before`, in key order, and no more once their values have
    /// [`SCAN_BYTES`]. The values are empty unless `with_values` is set.
    fn scan(
        &self,
        after: &str,
        before: &str,
        limit: usize,
        with_values: bool,
    ) -> Result<Vec<(String, Bytes)>, StoreError>;

    /// Applies all the changes or none. Returns the store's size in bytes once they are durable.
    ///
    /// Only one thread may commit. After `Unavailable`, the next call must pass the same changes.
    fn commit(&self, changes: &Changes) -> Result<u64, StoreError>;

    /// Tidies up after the last commit. Durability does not depend on this call.
    fn close(&self);
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    /// A retry may succeed, as when the disk is full.
    #[error("{0}")]
    Unavailable(String),
    /// The store is damaged or has another writer, so this writer must stop.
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
    hooks: Vec<Box<dyn FnOnce() + Send>>,
}

impl Batch {
    pub fn put(&mut self, key: String, value: impl Into<Bytes>) {
        self.changes.push((key, Some(value.into())));
    }

    pub fn put_json(&mut self, key: String, value: &impl Serialize) {
        // Serialising fails only for a map whose keys are not strings, and no record has such a map.
        self.put(key, serde_json::to_vec(value).unwrap_or_default());
    }

    pub fn delete(&mut self, key: String) {
        self.changes.push((key, None));
    }

    /// Runs `hook` once the batch is staged and so visible to reads. This keeps in-memory indexes in step.
    pub fn on_staged(&mut self, hook: impl FnOnce() + Send + 'static) {
        self.hooks.push(Box::new(hook));
    }
}
