//! A rule's durable queue of pending events.
//!
//! Entries are in the store. Memory has only their order, at about a hundred bytes for each.

mod dead_letters;
mod entry;
mod progress;
mod queue;
pub mod records;
mod share;
mod waiting;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

pub use self::dead_letters::DeadLetter;
use self::dead_letters::FailedReaders;
pub use self::entry::{Admission, Entry, Lane, Purpose};
pub use self::progress::{ActionHistory, OwnObject, Phase, Progress, Retry};
pub use self::queue::{Class, NextAttempt, Position, Queue, Turn, hash_key};
use self::share::Usage;
use super::thread::{PipelineThread, ThreadBound};
use crate::model::contract::Outcome;
use crate::rule::Rule;
use crate::store::{Batch, BufferedStore, StoreError, keys};
use crate::util::clock;

/// An entry leaves the journal only when it is delivered, filtered out, merged by `debounce`, replaced under
/// `reconcile`, held back, dropped as a duplicate or by an operator, moved to other lanes or dead-lettered. Entries with the same key and lane are handed out one at a time, oldest first.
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
    usage: Usage,
    /// How many events `for` and `batch` are holding back.
    waiting: AtomicUsize,
}

impl Journal {
    pub fn open(rule: Arc<str>, store: Arc<BufferedStore>, thread: &PipelineThread) -> Result<Arc<Self>, StoreError> {
        let mut queue = Queue::default();
        let mut next_number = 0;
        let usage = Usage::new(&store, &rule);
        store.for_each_record(&keys::journal(&rule), true, |key, record| {
            usage.pending.add(record.len());
            let position = store.decoded(key, Position::parse(key))?;
            next_number = position.number + 1;
            queue.push(position, 0);
            Ok(())
        })?;
        let (failed_readers, dead_letters) = FailedReaders::load(&store, &rule, &usage.dead)?;
        let waiting = waiting::count(&store, &rule, &usage.pending)?;
        Ok(Arc::new(Self {
            rule,
            store,
            queue: Mutex::new(queue),
            wake: Notify::new(),
            next_number: thread.bind(next_number),
            dead_letters: AtomicUsize::new(dead_letters),
            failed_readers: thread.bind(failed_readers),
            usage,
            waiting: AtomicUsize::new(waiting),
        }))
    }

    /// The number of events that are waiting or being delivered.
    pub fn depth(&self) -> usize {
        self.queue.lock().len()
    }

    pub fn has_entries_of(&self, key: &str) -> bool {
        self.has_entries_in(&Lane::Main, key)
    }

    pub fn has_entries_in(&self, lane: &Lane, key: &str) -> bool {
        self.queue.lock().entries_of(lane.key_hash(key)).next().is_some()
    }

    /// Whether the key has entries in any lane of `rule`.
    pub fn is_pending(&self, key: &str, rule: Option<&Rule>) -> bool {
        let own = rule.iter().flat_map(|rule| &rule.triggers).map(|trigger| Lane::Own(trigger.id().clone()));
        let has_lanes = self.queue.lock().has_lanes();
        self.has_entries_of(key) || (has_lanes && own.chain([Lane::Shared]).any(|lane| self.has_entries_in(&lane, key)))
    }

    /// Returns how long ago the oldest pending event happened.
    pub fn age(&self) -> Duration {
        let oldest = self.queue.lock().oldest();
        // This runs on any thread, so the entry may have just been removed.
        let bytes = oldest.and_then(|position| self.store.get(&self.entry_key(position)).ok()?);
        let time = bytes.and_then(|bytes| clock::parse_rfc3339(&records::decode_entry(&bytes)?.event.time));
        time.map_or(Duration::ZERO, |time| Duration::from_millis(clock::wall_time().saturating_sub(time)))
    }

    /// The entry can be taken from the queue as soon as `batch` is staged.
    pub fn append(self: &Arc<Self>, entry: &Entry, progress: &Progress, batch: &mut Batch) -> Position {
        let number = {
            let mut next_number = self.next_number.borrow_mut();
            *next_number += 1;
            *next_number - 1
        };
        let position = entry.position(number);
        let record = records::encode_pending(entry, progress);
        self.usage.pending.add(record.len());
        batch.put(self.entry_key(position), record);
        // A missing progress record reads as a fresh one.
        if !progress.is_fresh {
            self.save_progress(position, progress, batch);
        }
        let journal = self.clone();
        batch.on_staged(move || {
            journal.queue.lock().push(position, clock::now());
            journal.wake.notify_one();
        });
        position
    }

    /// Returns `None` if the entry cannot be decoded.
    pub fn load(&self, position: Position) -> Result<Option<(Entry, Progress)>, StoreError> {
        let key = self.entry_key(position);
        let record = self.store.decoded(&key, self.store.get(&key)?)?;
        self.usage.remember_size(position, record.len());
        self.decode(position, &record)
    }

    /// Like [`Self::load`], for a reader that is no attempt, so the entry may have gone.
    pub fn peek(&self, position: Position) -> Result<Option<(Entry, Progress)>, StoreError> {
        match self.store.get(&self.entry_key(position))? {
            Some(record) => self.decode(position, &record),
            None => Ok(None),
        }
    }

    fn decode(&self, position: Position, record: &[u8]) -> Result<Option<(Entry, Progress)>, StoreError> {
        let progress = match self.store.get(&keys::progress(&self.rule, position.number))? {
            Some(progress) => serde_json::from_slice(&progress).ok(),
            None => Some(records::ProgressRecord::default()),
        };
        Ok(progress.and_then(|progress| records::decode_pending(record, progress)))
    }

    /// Returns `None` if the outcome cannot be decoded.
    pub fn load_outcome(&self, position: Position) -> Result<Option<Outcome>, StoreError> {
        let record = self.store.get(&keys::outcome(&self.rule, position.number))?;
        Ok(record.and_then(|record| serde_json::from_slice(&record).ok()))
    }

    pub fn save_entry(&self, position: Position, entry: &Entry, progress: &Progress, batch: &mut Batch) {
        let record = records::encode_pending(entry, progress);
        self.forget_size(position);
        self.usage.pending.add(record.len());
        self.usage.remember_size(position, record.len());
        batch.put(self.entry_key(position), record);
    }

    pub fn save_progress(&self, position: Position, progress: &Progress, batch: &mut Batch) {
        batch.put_json(keys::progress(&self.rule, position.number), &records::ProgressRecord::from(progress));
    }

    /// An outcome is stored as a plugin returns it, which the plugin ABI keeps readable.
    pub fn save_outcome(&self, position: Position, outcome: &Outcome, batch: &mut Batch) {
        batch.put_json(keys::outcome(&self.rule, position.number), outcome);
    }

    pub fn remove(self: &Arc<Self>, position: Position, batch: &mut Batch) {
        self.forget_size(position);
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
