//! Events that ran out of tries. They stay until someone retries or drops them.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use serde::{Deserialize, Serialize};

use super::{Entry, Journal, Position, Progress, Purpose};
use crate::store::{Batch, StoreError, keys};
use crate::util::clock;
use crate::util::clock::Millis;

#[derive(Serialize, Deserialize)]
pub struct Cause {
    pub error: String,
    pub time: Millis,
    /// Its place in the journal, which orders those that died in the same millisecond.
    pub number: u64,
    pub progress: Progress,
}

pub struct DeadLetter {
    pub cause: Cause,
    pub entry: Entry,
}

impl DeadLetter {
    /// It is stored as its cause on one line, followed by its entry.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (cause, entry) = bytes.split_at(memchr::memchr(b'\n', bytes)?);
        Some(Self { cause: serde_json::from_slice(cause).ok()?, entry: Entry::decode(&entry[1..])? })
    }
}

impl Journal {
    pub fn bury(
        self: &Arc<Self>,
        position: Position,
        entry: &Entry,
        progress: Progress,
        error: String,
    ) -> Result<(), StoreError> {
        let key = keys::dead_letter(&self.name, &entry.arrival.event.id);
        if self.store.get(&key)?.is_none() {
            self.dead_letters.fetch_add(1, Relaxed);
        }
        let mut bytes = serde_json::to_vec(&Cause { error, time: clock::now(), number: position.number, progress })
            .unwrap_or_default();
        bytes.push(b'\n');
        self.store.write(|batch| {
            batch.put(key, entry.encode(bytes));
            self.remove(position, batch);
        });
        Ok(())
    }

    /// Queues it again, behind whatever its key has now. The trigger that failed is asked anew.
    pub fn revive(self: &Arc<Self>, letter: DeadLetter, batch: &mut Batch) {
        let Progress { trigger, finished, in_doubt, stale, .. } = letter.cause.progress;
        self.drop_dead(&letter.entry.arrival.event.id, batch);
        self.append(
            &letter.entry,
            Some(&Progress { trigger, finished, in_doubt, stale, slowed: true, ..Progress::default() }),
            batch,
        );
    }

    pub fn drop_dead(&self, id: &str, batch: &mut Batch) {
        batch.delete(keys::dead_letter(&self.name, id));
        let _ = self.dead_letters.fetch_update(Relaxed, Relaxed, |count| count.checked_sub(1));
    }

    /// Empties the journal of a removed rule. What it had taken on becomes dead letters; what was
    /// only collected in case it came back is dropped.
    pub async fn retire(self: &Arc<Self>) -> Result<(), StoreError> {
        let prefix = keys::journal(&self.name);
        let each = |key: &str, _: &[u8], batch: &mut Batch| {
            let position = self.store.decoded(key, Position::parse(&key[prefix.len()..]))?;
            match self.load(position)? {
                (entry, _) if entry.unattended || entry.purpose != Purpose::Event => self.remove(position, batch),
                (entry, progress) => {
                    self.bury(position, &entry, progress, "the rule was removed before it delivered the event".into())?
                }
            }
            Ok(())
        };
        self.store.rewrite(&prefix, true, each).await
    }
}
