//! Timers: stored entries that join the journal later, as `requeueAfter`, `for` and `batch` ask.
//!
//! Objects with the same `delivery.key` share a timer, whose entry is that of the last one to ask. Each of them also
//! has a *share*, so that the timer passes to another object when that last one goes.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::journal::{Entry, hash_key, records};
use crate::rule::TriggerId;
use crate::store::{Batch, BufferedStore, StoreError, keys};
use crate::util::clock::{self, Millis};

/// Names a timer. Setting one replaces any other with the same id. Store keys have this number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TimerId(u64);

impl TimerId {
    /// The timer that `requeueAfter` sets for one trigger. `scope` is a key or an object's UID.
    pub fn requeue(scope: &str, trigger: &TriggerId) -> Self {
        Self(hash_key(&format!("{trigger}/{scope}")))
    }

    /// The timer that repeats the cleanup for an object. No trigger has the number in it as its id.
    pub fn cleanup(uid: &str) -> Self {
        Self(hash_key(&format!("{}/{uid}", u64::MAX)))
    }

    /// The timer that tries again to prune a parent's unlisted children.
    pub fn prune(parent: &str) -> Self {
        Self(hash_key(&format!("{}/{parent}", u64::MAX - 1)))
    }

    /// The timer that ends the wait of `delivery.for`.
    pub fn episode(id: u64) -> Self {
        Self(hash_key(&format!("{}/{id}", u64::MAX - 2)))
    }

    /// The timer that closes the open batch of a key.
    pub fn batch(key_hash: u64) -> Self {
        Self(hash_key(&format!("{}/{key_hash}", u64::MAX - 3)))
    }
}

#[derive(Clone, Copy)]
struct Deadline {
    due: Millis,
    /// The delay that was asked for. A timer that is further off than this was set before the clock went back.
    delay: Millis,
}

/// One rule's timers. Memory has only when each is due, and who shares it.
pub struct Timers {
    store: Arc<BufferedStore>,
    rule: Arc<str>,
    deadlines: HashMap<TimerId, Deadline>,
    by_time: BTreeSet<(Millis, TimerId)>,
    /// The UIDs of the objects that share each timer.
    shares: HashMap<TimerId, BTreeSet<String>>,
}

impl Timers {
    pub fn load(store: &Arc<BufferedStore>, rule: &Arc<str>) -> Result<Self, StoreError> {
        let mut timers = Self {
            store: store.clone(),
            rule: rule.clone(),
            deadlines: HashMap::new(),
            by_time: BTreeSet::new(),
            shares: HashMap::new(),
        };
        store.for_each_record(&keys::rule_meta(rule, "timer/"), false, |key, _| {
            let numbers: Option<Vec<u64>> = key.split('-').map(|number| number.parse().ok()).collect();
            let [id, due, delay] = store.decoded(key, numbers.and_then(|numbers| numbers.try_into().ok()))?;
            timers.index(TimerId(id), Deadline { due, delay });
            Ok(())
        })?;
        store.for_each_record(&keys::rule_meta(rule, "share/"), false, |key, _| {
            let (id, uid) =
                store.decoded(key, key.split_once('/').and_then(|(id, uid)| Some((id.parse().ok()?, uid))))?;
            timers.shares.entry(TimerId(id)).or_default().insert(uid.to_owned());
            Ok(())
        })?;
        timers.shorten_overlong()?;
        Ok(timers)
    }

    fn shorten_overlong(&mut self) -> Result<(), StoreError> {
        let store = self.store.clone();
        for (id, deadline) in self.deadlines.clone() {
            if deadline.due.saturating_sub(clock::now()) > deadline.delay {
                let entry = records::load_entry(&store, &self.timer_key(id, deadline))?;
                store.write(|batch| self.set(id, deadline.delay, &entry, batch));
            }
        }
        Ok(())
    }

    pub fn set(&mut self, id: TimerId, delay: Millis, entry: &Entry, batch: &mut Batch) {
        self.unset(id, batch);
        let deadline = Deadline { due: clock::now().saturating_add(delay), delay };
        self.index(id, deadline);
        batch.put(self.timer_key(id, deadline), records::encode_entry(entry));
    }

    /// Does nothing if the timer is not set.
    pub fn fire_now(&mut self, id: TimerId, batch: &mut Batch) -> Result<(), StoreError> {
        if let Some(deadline) = self.deadlines.get(&id) {
            let entry = records::load_entry(&self.store, &self.timer_key(id, *deadline))?;
            self.set(id, 0, &entry, batch);
        }
        Ok(())
    }

    /// Gives the object of `entry` a share in a timer.
    pub fn add_share(&mut self, id: TimerId, entry: &Entry, batch: &mut Batch) {
        if self.shares.entry(id).or_default().insert(entry.parent().to_owned()) {
            batch.put(self.share_key(id, entry.parent()), records::encode_entry(entry));
        }
    }

    pub fn remove_share(&mut self, id: TimerId, uid: &str, batch: &mut Batch) {
        let Some(uids) = self.shares.get_mut(&id) else { return };
        let had_share = uids.remove(uid);
        if uids.is_empty() {
            self.shares.remove(&id);
        }
        if had_share {
            batch.delete(self.share_key(id, uid));
        }
    }

    pub fn is_shared(&self, id: TimerId) -> bool {
        self.shares.contains_key(&id)
    }

    /// Removes an object's share. If the timer has already fired, it fires again for one of the remaining objects.
    pub fn hand_over(&mut self, id: TimerId, uid: &str, batch: &mut Batch) -> Result<(), StoreError> {
        self.remove_share(id, uid, batch);
        if let Some(next) = self.shares.get(&id).and_then(BTreeSet::first)
            && !self.deadlines.contains_key(&id)
        {
            let entry = records::load_entry(&self.store, &self.share_key(id, next))?;
            self.set(id, 0, &entry, batch);
        }
        Ok(())
    }

    /// Cancels a timer for all who share it.
    pub fn cancel(&mut self, id: TimerId, batch: &mut Batch) {
        self.unset(id, batch);
        for uid in self.shares.remove(&id).unwrap_or_default() {
            batch.delete(self.share_key(id, &uid));
        }
    }

    pub fn next_due(&self) -> Option<Millis> {
        self.by_time.first().map(|(due, _)| *due)
    }

    /// Removes the first timer that is due by `now`, and returns its entry.
    pub fn pop_due(&mut self, now: Millis, batch: &mut Batch) -> Result<Option<Entry>, StoreError> {
        let Some(&(_, id)) = self.by_time.first().filter(|(due, _)| *due <= now) else {
            return Ok(None);
        };
        let entry = records::load_entry(&self.store, &self.timer_key(id, self.deadlines[&id]))?;
        self.unset(id, batch);
        Ok(Some(entry))
    }

    fn unset(&mut self, id: TimerId, batch: &mut Batch) {
        if let Some(deadline) = self.deadlines.remove(&id) {
            self.by_time.remove(&(deadline.due, id));
            batch.delete(self.timer_key(id, deadline));
        }
    }

    fn index(&mut self, id: TimerId, deadline: Deadline) {
        if let Some(replaced) = self.deadlines.insert(id, deadline) {
            self.by_time.remove(&(replaced.due, id));
        }
        self.by_time.insert((deadline.due, id));
    }

    fn timer_key(&self, TimerId(id): TimerId, Deadline { due, delay }: Deadline) -> String {
        keys::rule_meta(&self.rule, &format!("timer/{id}-{due}-{delay}"))
    }

    fn share_key(&self, TimerId(id): TimerId, uid: &str) -> String {
        keys::rule_meta(&self.rule, &format!("share/{id}/{uid}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::contract::EventType;
    use crate::pipeline::testing;
    use crate::store::Sqlite;
    use crate::util::units::Size;

    #[tokio::test(start_paused = true)]
    async fn a_timer_that_was_set_before_the_clock_went_back_waits_only_its_delay() {
        let directory = tempfile::tempdir().unwrap();
        let store = BufferedStore::open(Box::new(Sqlite::open(directory.path()).unwrap()), Size(1 << 30)).unwrap();
        let key = keys::rule_meta("r", &format!("timer/7-{}-5000", clock::now() + 1_800_000));
        store.write(|batch| batch.put(key, records::encode_entry(&testing::entry(EventType::Resync, "a", 1))));

        let mut timers = Timers::load(&store, &"r".into()).unwrap();

        assert_eq!(timers.next_due(), Some(clock::now() + 5000));
        assert!(timers.pop_due(clock::now() + 5000, &mut Batch::default()).unwrap().is_some());
    }
}
