//! Dead letters: events that the host has given up on. They stay until someone retries or drops them.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::{Entry, Journal, Position, Progress, Purpose, records};
use crate::store::{Batch, StoreError, keys};
use crate::util::clock::{self, Millis};

pub struct DeadLetter {
    pub entry: Entry,
    pub progress: Progress,
    pub error: String,
    pub time: Millis,
    /// The entry's number in the journal, which orders dead letters of the same millisecond.
    pub number: u64,
}

impl Journal {
    pub fn dead_letters(&self) -> usize {
        self.dead_letters.load(Relaxed)
    }

    /// Moves an entry from the journal to the dead letters.
    pub fn dead_letter(
        self: &Arc<Self>,
        position: Position,
        entry: Entry,
        progress: Progress,
        error: String,
        batch: &mut Batch,
    ) -> Result<(), StoreError> {
        let key = keys::dead_letter(&self.rule, &entry.event.id);
        if self.store.get(&key)?.is_none() {
            self.dead_letters.fetch_add(1, Relaxed);
        }
        let letter = DeadLetter { entry, progress, error, time: clock::now(), number: position.number };
        batch.put(key, records::encode_dead_letter(&letter));
        self.remove(position, batch);
        Ok(())
    }

    /// Queues a dead letter again, behind the entries that its key has now.
    pub fn retry_dead_letter(self: &Arc<Self>, letter: DeadLetter, batch: &mut Batch) {
        self.drop_dead_letter(&letter.entry.event.id, batch);
        self.append(&letter.entry, &letter.progress.for_manual_retry(), batch);
    }

    pub fn drop_dead_letter(&self, id: &str, batch: &mut Batch) {
        batch.delete(keys::dead_letter(&self.rule, id));
        let _ = self.dead_letters.fetch_update(Relaxed, Relaxed, |count| count.checked_sub(1));
    }

    /// Empties the journal of a removed rule. Events that the rule had accepted become dead letters.
    /// Requeues, cleanups and events that were queued in case the rule came back are dropped.
    pub async fn drain(self: &Arc<Self>) -> Result<(), StoreError> {
        let prefix = keys::journal(&self.rule);
        let drain_entry = |key: &str, _: &[u8], _: &mut Batch| {
            let position = self.store.decoded(key, Position::parse(&key[prefix.len()..]))?;
            let (entry, progress) = self.load(position)?;
            // Each is staged by itself, so that `dead_letter` sees an earlier entry with the same id.
            let mut batch = Batch::default();
            if entry.queued_while_unloaded || entry.purpose != Purpose::Event {
                self.remove(position, &mut batch);
            } else {
                let error = "the rule was removed before it delivered the event".to_owned();
                self.dead_letter(position, entry, progress, error, &mut batch)?;
            }
            self.store.stage(batch);
            Ok(())
        };
        self.store.rewrite(&prefix, true, drain_entry).await
    }
}
