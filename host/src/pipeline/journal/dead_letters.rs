//! Dead letters: events that the host has given up on. They stay until someone retries or drops them.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::{Entry, Journal, Phase, Position, Progress, Purpose, hash_key, records};
use crate::model::event::{Event, log_event};
use crate::rule::{Trigger, TriggerId};
use crate::store::{Backlog, Batch, BufferedStore, StoreError, keys};
use crate::util::clock::{self, Millis};
use crate::util::digest;

pub struct DeadLetter {
    pub entry: Entry,
    pub progress: Progress,
    pub error: String,
    pub time: Millis,
    /// The entry's number in the journal, which orders dead letters of the same millisecond.
    pub number: u64,
    /// The trigger that failed, if one did.
    pub trigger: Option<TriggerId>,
}

/// The ids of the dead letters about objects, by a hash of the [`Entry::reader`] that failed. An id may be out of date.
#[derive(Default)]
pub(super) struct FailedReaders(HashMap<u64, Vec<String>>);

impl DeadLetter {
    pub fn new(
        position: Position,
        entry: Entry,
        progress: Progress,
        trigger: Option<TriggerId>,
        error: String,
    ) -> Self {
        Self { entry, progress, error, time: clock::wall_time(), number: position.number, trigger }
    }

    /// Stands for a record that cannot be decoded. Its event has no object, and has the record as its `data`.
    pub fn undecodable(rule: &str, id: &str, record: &[u8]) -> Self {
        let event = Event {
            id: id.to_owned(),
            rule: rule.into(),
            source: "(unknown)".into(),
            time: clock::now_as_text(),
            data: serde_json::json!(String::from_utf8_lossy(record)).into(),
            ..Event::default()
        };
        Self {
            entry: Entry::detached(event),
            progress: Progress::new(false),
            error: "its saved record cannot be decoded".to_owned(),
            time: clock::wall_time(),
            number: 0,
            trigger: None,
        }
    }

    fn reader(&self) -> Option<String> {
        self.entry.event.object.as_ref()?;
        Some(self.entry.reader(self.trigger.as_ref()?))
    }
}

impl FailedReaders {
    /// Also returns the number of the rule's dead letters.
    pub(super) fn load(store: &BufferedStore, rule: &str, bytes: &Backlog) -> Result<(Self, usize), StoreError> {
        let mut readers = Self::default();
        let mut count = 0;
        store.for_each_record(&keys::dead_letter(rule, ""), true, |_, record| {
            count += 1;
            bytes.add(record.len());
            if let Some(letter) = records::decode_dead_letter(&record) {
                readers.insert(&letter);
            }
            Ok(())
        })?;
        Ok((readers, count))
    }

    fn insert(&mut self, letter: &DeadLetter) {
        if let Some(reader) = letter.reader() {
            self.0.entry(hash_key(&reader)).or_default().push(letter.entry.dead_letter_id());
        }
    }
}

impl Journal {
    pub fn dead_letters(&self) -> usize {
        self.dead_letters.load(Relaxed)
    }

    /// Moves the entry at `position` from the journal to the dead letters.
    pub fn dead_letter(
        self: &Arc<Self>,
        position: Position,
        letter: &DeadLetter,
        batch: &mut Batch,
    ) -> Result<(), StoreError> {
        let key = keys::dead_letter(&self.rule, &letter.entry.dead_letter_id());
        match self.store.get(&key)? {
            Some(replaced) => self.usage.dead.subtract(replaced.len()),
            None => drop(self.dead_letters.fetch_add(1, Relaxed)),
        }
        self.remove(position, batch);
        let record = records::encode_dead_letter(letter);
        self.record_dead_letter(record.len());
        batch.put(key, record);
        self.failed_readers.borrow_mut().insert(letter);
        Ok(())
    }

    /// Makes a dead letter of an entry that [`Self::load`] cannot decode.
    pub fn give_up_on_undecodable(self: &Arc<Self>, position: Position) -> Result<(), StoreError> {
        let record = self.store.get(&self.entry_key(position))?.unwrap_or_default();
        let mut letter = DeadLetter::undecodable(&self.rule, &digest::id(&[&self.rule, &digest::nonce()]), &record);
        // If only its progress is damaged, the event can still be retried, from the start.
        if let Some((entry, progress)) = records::decode_pending(&record, Default::default()) {
            letter = DeadLetter { entry, progress, ..letter };
        }
        log_event!(error, letter.entry.event, "a saved event became a dead letter: {}", letter.error);
        let mut batch = Batch::default();
        self.dead_letter(position, &letter, &mut batch)?;
        self.store.stage(batch);
        Ok(())
    }

    /// Like [`Self::dead_letter`], but the object keeps only one dead letter for the trigger.
    pub fn replace_dead_letter(
        self: &Arc<Self>,
        position: Position,
        mut letter: DeadLetter,
        batch: &mut Batch,
    ) -> Result<(), StoreError> {
        let earlier = match letter.reader() {
            Some(reader) => self.take_dead_letters_of(&reader)?,
            None => Vec::new(),
        };
        // A requeue cannot stand in for an event, whose later triggers have yet to run.
        if letter.entry.purpose != Purpose::Event
            && let Some(event) = earlier.iter().rfind(|earlier| earlier.entry.purpose == Purpose::Event)
        {
            letter.entry = event.entry.clone();
            letter.progress = Progress { phase: Phase::Ready { is_stale: true }, ..event.progress.clone() };
        }
        for earlier in earlier.iter().filter(|earlier| earlier.entry.dead_letter_id() != letter.entry.dead_letter_id())
        {
            self.drop_dead_letter(&earlier.entry.dead_letter_id(), batch);
        }
        self.dead_letter(position, &letter, batch)
    }

    /// Drops the dead letters that `trigger` has for the object of `entry`, now that it has succeeded for that object.
    pub fn resolve_dead_letters(
        self: &Arc<Self>,
        entry: &Entry,
        trigger: &Trigger,
        batch: &mut Batch,
    ) -> Result<(), StoreError> {
        if self.dead_letters() == 0 {
            return Ok(());
        }
        for mut letter in self.take_dead_letters_of(&entry.reader(trigger.id()))? {
            if entry.purpose == Purpose::Event || letter.entry.purpose != Purpose::Event {
                self.drop_dead_letter(&letter.entry.dead_letter_id(), batch);
                continue;
            }
            // Only this trigger has run again, so the event goes on to the others.
            letter.progress.done_triggers.insert(trigger.id().clone(), trigger.identity.revision.clone());
            letter.progress.phase = Phase::Ready { is_stale: true };
            self.retry_dead_letter(letter, batch);
        }
        Ok(())
    }

    /// Removes a reader from the index, and returns its dead letters, oldest first.
    fn take_dead_letters_of(&self, reader: &str) -> Result<Vec<DeadLetter>, StoreError> {
        let mut ids = self.failed_readers.borrow_mut().0.remove(&hash_key(reader)).unwrap_or_default();
        ids.sort();
        ids.dedup();
        let mut letters = Vec::new();
        for id in ids {
            let record = self.store.get(&keys::dead_letter(&self.rule, &id))?;
            let letter = record.and_then(|record| records::decode_dead_letter(&record));
            letters.extend(letter.filter(|letter| letter.reader().as_deref() == Some(reader)));
        }
        letters.sort_by_key(|letter| (letter.time, letter.number));
        Ok(letters)
    }

    /// Queues a dead letter again, behind the entries that its key has now.
    pub fn retry_dead_letter(self: &Arc<Self>, letter: DeadLetter, batch: &mut Batch) {
        self.drop_dead_letter(&letter.entry.dead_letter_id(), batch);
        self.append(&letter.entry, &letter.progress.for_manual_retry(), batch);
    }

    pub fn drop_dead_letter(&self, id: &str, batch: &mut Batch) {
        let key = keys::dead_letter(&self.rule, id);
        self.usage.dead.subtract(self.size_of(&key));
        self.expect_success();
        batch.delete(key);
        if self.dead_letters.fetch_update(Relaxed, Relaxed, |count| count.checked_sub(1)) == Ok(1) {
            *self.failed_readers.borrow_mut() = FailedReaders::default();
        }
    }

    /// Empties the journal of a removed rule. Events that the rule had accepted become dead letters.
    /// Requeues, cleanups and events that were queued in case the rule came back are dropped.
    pub async fn drain(self: &Arc<Self>) -> Result<(), StoreError> {
        self.requeue_batched().await?;
        let prefix = keys::journal(&self.rule);
        let drain_entry = |key: &str, _: &[u8], _: &mut Batch| {
            let position = self.store.decoded(key, Position::parse(&key[prefix.len()..]))?;
            let Some((entry, progress)) = self.load(position)? else { return self.give_up_on_undecodable(position) };
            // Each is staged by itself, so that `dead_letter` sees an earlier entry with the same id.
            let mut batch = Batch::default();
            if entry.queued_while_unloaded || entry.purpose != Purpose::Event {
                self.remove(position, &mut batch);
            } else {
                let error = "the rule was removed before it delivered the event".to_owned();
                self.dead_letter(position, &DeadLetter::new(position, entry, progress, None, error), &mut batch)?;
            }
            self.store.stage(batch);
            Ok(())
        };
        self.store.rewrite(&prefix, true, drain_entry).await
    }
}
