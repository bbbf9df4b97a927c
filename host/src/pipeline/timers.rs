//! Timers: stored entries that join the journal later, as `requeueAfter` asks.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::journal::{Entry, hash_key, records};
use crate::store::{Batch, BufferedStore, StoreError, keys};
use crate::util::clock::Millis;

/// Names a timer. Setting one replaces any other with the same id. Store keys have this number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TimerId(u64);

impl TimerId {
    /// The timer that `requeueAfter` sets for one trigger. `scope` is a key or an object's UID.
    pub fn requeue(scope: &str, trigger: usize) -> Self {
        Self(hash_key(&format!("{trigger}/{scope}")))
    }

    /// The timer that repeats the cleanup for an object. It uses a reserved trigger position.
    pub fn cleanup(uid: &str) -> Self {
        Self::requeue(uid, usize::MAX)
    }
}

/// One rule's timers. Memory has only when each is due.
pub struct Timers {
    store: Arc<BufferedStore>,
    prefix: String,
    due: HashMap<TimerId, Millis>,
    by_time: BTreeSet<(Millis, TimerId)>,
}

impl Timers {
    pub fn load(store: &Arc<BufferedStore>, rule: &str) -> Result<Self, StoreError> {
        let prefix = keys::rule_meta(rule, "timer/");
        let mut timers =
            Self { store: store.clone(), prefix: prefix.clone(), due: HashMap::new(), by_time: BTreeSet::new() };
        store.for_each_record(&prefix, false, |key, _| {
            let parsed = key.split_once('-').and_then(|(id, due)| Some((id.parse().ok()?, due.parse().ok()?)));
            let (id, due) = store.decoded(key, parsed)?;
            timers.index(TimerId(id), due);
            Ok(())
        })?;
        Ok(timers)
    }

    pub fn set(&mut self, id: TimerId, due: Millis, entry: &Entry, batch: &mut Batch) {
        self.cancel(id, batch);
        self.index(id, due);
        batch.put(self.store_key(id, due), records::encode_entry(entry));
    }

    pub fn cancel(&mut self, id: TimerId, batch: &mut Batch) {
        if let Some(due) = self.due.remove(&id) {
            self.by_time.remove(&(due, id));
            batch.delete(self.store_key(id, due));
        }
    }

    pub fn next_due(&self) -> Option<Millis> {
        self.by_time.first().map(|(due, _)| *due)
    }

    /// Removes the first timer that is due by `now`, and returns its entry.
    pub fn pop_due(&mut self, now: Millis, batch: &mut Batch) -> Result<Option<Entry>, StoreError> {
        let Some(&(due, id)) = self.by_time.first().filter(|(due, _)| *due <= now) else {
            return Ok(None);
        };
        let entry = records::load_entry(&self.store, &self.store_key(id, due))?;
        self.cancel(id, batch);
        Ok(Some(entry))
    }

    fn index(&mut self, id: TimerId, due: Millis) {
        if let Some(replaced) = self.due.insert(id, due) {
            self.by_time.remove(&(replaced, id));
        }
        self.by_time.insert((due, id));
    }

    fn store_key(&self, TimerId(id): TimerId, due: Millis) -> String {
        format!("{}{id}-{due}", self.prefix)
    }
}
