//! A rule's durable queue of pending events.
//!
//! Entries are in the store. Memory has only their order, at about a hundred bytes for each.

mod dead_letters;
mod entry;
mod progress;
mod queue;
pub mod records;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

pub use self::dead_letters::DeadLetter;
use self::dead_letters::FailedReaders;
pub use self::entry::{Entry, Purpose};
pub use self::progress::{ActionHistory, OwnObject, Phase, Progress, Retry};
pub use self::queue::{Class, NextAttempt, Position, Queue, hash_key};
use super::thread::{PipelineThread, ThreadBound};
use crate::model::contract::Outcome;
use crate::store::{Batch, BufferedStore, StoreError, keys};
use crate::util::clock;

/// An entry leaves the journal only when it is delivered, filtered out, merged by `debounce`, replaced under
/// `reconcile` or dead-lettered. Entries with the same key are handed out one at a time, oldest first.
pub struct Journal {
    rule: Arc<str>,
    store: Arc<BufferedStore>,
    /// Other threads read its length, for the status and metrics.
    pub queue: Mutex<Queue>,
    /// Signals that there may be something to deliver.
    pub wake: Notify,
    next_number: ThreadBound<u64>,
    dead_letters: AtomicUsize,
    failed_readers: ThreadBound<FailedReaders>,
}

impl Journal {
    pub fn open(rule: Arc<str>, store: Arc<BufferedStore>, thread: &PipelineThread) -> Result<Arc<Self>, StoreError> {
        let mut queue = Queue::default();
        let mut next_number = 0;
        store.for_each_record(&keys::journal(&rule), false, |key, _| {
            let position = store.decoded(key, Position::parse(key))?;
            next_number = position.number + 1;
            queue.push(position, 0);
            Ok(())
        })?;
        let (failed_readers, dead_letters) = FailedReaders::load(&store, &rule)?;
        Ok(Arc::new(Self {
            rule,
            store,
            queue: Mutex::new(queue),
            wake: Notify::new(),
            next_number: thread.bind(next_number),
            dead_letters: AtomicUsize::new(dead_letters),
            failed_readers: thread.bind(failed_readers),
        }))
    }

    /// The number of events that are waiting or being delivered.
    pub fn depth(&self) -> usize {
        self.queue.lock().len()
    }

    /// Returns how long ago the oldest pending event happened.
    pub fn age(&self) -> Duration {
        let oldest = self.queue.lock().oldest();
        // This runs on any thread, so the entry may have just been removed. `load` would call that damage.
        let bytes = oldest.and_then(|position| self.store.get(&self.entry_key(position)).ok()?);
        let time = bytes.and_then(|bytes| clock::parse_rfc3339(&records::decode_entry(&bytes)?.event.time));
        time.map_or(Duration::ZERO, |time| Duration::from_millis(clock::wall_time().saturating_sub(time)))
    }

    /// The entry can be taken from the queue as soon as `batch` is staged.
    pub fn append(self: &Arc<Self>, entry: &Entry, progress: &Progress, batch: &mut Batch) {
        let number = {
            let mut next_number = self.next_number.borrow_mut();
            *next_number += 1;
            *next_number - 1
        };
        let position = Position { number, key_hash: hash_key(&entry.key), class: entry.class() };
        self.save_entry(position, entry, progress, batch);
        // A missing progress record reads as a fresh one.
        if !progress.is_fresh {
            self.save_progress(position, progress, batch);
        }
        let journal = self.clone();
        batch.on_staged(move || {
            journal.queue.lock().push(position, clock::now());
            journal.wake.notify_one();
        });
    }

    pub fn load(&self, position: Position) -> Result<(Entry, Progress), StoreError> {
        let key = self.entry_key(position);
        let entry = self.store.get(&key)?;
        let progress = self.store.get_json(&keys::progress(&self.rule, position.number))?;
        let pending = entry.and_then(|entry| records::decode_pending(&entry, progress.unwrap_or_default()));
        self.store.decoded(&key, pending)
    }

    pub fn load_outcome(&self, position: Position) -> Result<Outcome, StoreError> {
        let key = keys::outcome(&self.rule, position.number);
        self.store.decoded(&key, self.store.get_json(&key)?)
    }

    pub fn save_entry(&self, position: Position, entry: &Entry, progress: &Progress, batch: &mut Batch) {
        batch.put(self.entry_key(position), records::encode_pending(entry, progress));
    }

    pub fn save_progress(&self, position: Position, progress: &Progress, batch: &mut Batch) {
        batch.put_json(keys::progress(&self.rule, position.number), &records::ProgressRecord::from(progress));
    }

    /// An outcome is stored as a plugin returns it, which the plugin ABI keeps readable.
    pub fn save_outcome(&self, position: Position, outcome: &Outcome, batch: &mut Batch) {
        batch.put_json(keys::outcome(&self.rule, position.number), outcome);
    }

    pub fn remove(self: &Arc<Self>, position: Position, batch: &mut Batch) {
        batch.delete(self.entry_key(position));
        batch.delete(keys::progress(&self.rule, position.number));
        batch.delete(keys::outcome(&self.rule, position.number));
        let journal = self.clone();
        batch.on_staged(move || journal.queue.lock().remove(position));
    }

    fn entry_key(&self, position: Position) -> String {
        format!("{}{position}", keys::journal(&self.rule))
    }
}
