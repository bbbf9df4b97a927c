//! Entries that join the journal later, as `requeueAfter` asks.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::{Entry, Journal, Purpose, lane_of};
use crate::store::{Batch, BufferedStore, StoreError, keys};
use crate::util::clock;
use crate::util::clock::Millis;

/// So many fire at a time, before other work gets a turn.
const BURST: usize = 64;

/// A digest of the key and the trigger that a timer belongs to.
type Owner = u64;

#[derive(Default)]
pub struct Timers {
    due: HashMap<Owner, Millis>,
    order: BTreeSet<(Millis, Owner)>,
}

impl Timers {
    pub fn load(store: &BufferedStore, rule: &str) -> Result<Self, StoreError> {
        let mut timers = Self::default();
        store.each(&keys::rule_meta(rule, "timer/"), false, |key, _| {
            let parsed = key.split_once('-').and_then(|(owner, due)| Some((owner.parse().ok()?, due.parse().ok()?)));
            let (owner, due) = store.decoded(key, parsed)?;
            timers.set(owner, Some(due));
            Ok(())
        })?;
        Ok(timers)
    }

    /// Gives the time that it replaces.
    fn set(&mut self, owner: Owner, due: Option<Millis>) -> Option<Millis> {
        let old = self.due.remove(&owner).inspect(|old| _ = self.order.remove(&(*old, owner)));
        self.due.extend(due.map(|due| (owner, due)));
        self.order.extend(due.map(|due| (due, owner)));
        old
    }
}

impl Journal {
    fn timer_key(&self, owner: Owner, due: Millis) -> String {
        keys::rule_meta(&self.name, &format!("timer/{owner}-{due}"))
    }

    /// Replaces or cancels the one timer that `key` has for `trigger`.
    pub fn set_timer(&self, key: &str, trigger: usize, timer: Option<(Millis, Entry)>, batch: &mut Batch) {
        let mut timers = self.timers.lock();
        if timer.is_none() && timers.due.is_empty() {
            return;
        }
        let owner = lane_of(&format!("{trigger}/{key}"));
        if let Some(old) = timers.set(owner, timer.as_ref().map(|(due, _)| *due)) {
            batch.delete(self.timer_key(owner, old));
        }
        if let Some((due, entry)) = timer {
            batch.put(self.timer_key(owner, due), entry.encode(Vec::new()));
        }
    }

    /// Journals the entries that are due, and gives the time of the next.
    pub fn fire_timers(self: &Arc<Self>) -> Result<Option<Millis>, StoreError> {
        for _ in 0..BURST {
            let first = self.timers.lock().order.first().copied();
            let Some((due, owner)) = first.filter(|(due, _)| *due <= clock::now()) else {
                return Ok(first.map(|(due, _)| due));
            };
            self.timers.lock().set(owner, None);
            let key = self.timer_key(owner, due);
            let entry = self.store.decoded(&key, self.store.get(&key)?.and_then(|bytes| Entry::decode(&bytes)))?;
            self.store.write(|batch| {
                batch.delete(key);
                self.recall(entry, batch);
            });
        }
        Ok(Some(0))
    }

    /// Journals a saved entry as a new occurrence, unless its like is waiting already.
    pub fn recall(self: &Arc<Self>, mut entry: Entry, batch: &mut Batch) {
        if let Purpose::Recall { trigger, .. } = entry.purpose
            && self.recalls.lock().insert(entry.reader(trigger), lane_of(&entry.key)).is_some()
        {
            return;
        }
        let event = &mut entry.arrival.event;
        event.id = crate::util::digest::id(&[&self.name, &crate::util::digest::nonce()]);
        event.time = clock::now_as_text();
        if entry.purpose.trigger().is_some() {
            self.observer.note(&entry.arrival.event, crate::pipeline::observer::Moment::Received);
        }
        self.append(&entry, None, batch);
    }

    pub fn is_recalled(&self, entry: &Entry, trigger: usize) -> bool {
        self.recalls.lock().contains_key(&entry.reader(trigger))
    }

    /// From here on, what changes is news to the trigger, and calls for another recall.
    pub fn begin_recall(&self, entry: &Entry, trigger: usize) {
        self.recalls.lock().remove(&entry.reader(trigger));
    }
}
