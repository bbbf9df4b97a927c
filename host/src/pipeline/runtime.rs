//! What the host keeps for one rule through all of its versions.

use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;

use super::dependencies::Dependencies;
use super::journal::{DeadLetter, Entry, Journal, Progress, Purpose};
use super::key::Keys;
use super::observer::{PipelineObserver, RuleObserver, Stage};
use super::resyncs::WaitingResyncs;
use super::source::{Change, Epoch};
use super::thread::{PipelineThread, ThreadBound};
use super::timers::Timers;
use super::waiting::Seen;
use crate::rule::cel::Expression;
use crate::rule::rbac::PermissionGate;
use crate::rule::{Rule, TriggerTable};
use crate::store::{Batch, BufferedStore, StateUsage, StoreError, keys};
use crate::util::clock::{self, Millis};
use crate::util::digest;
use crate::util::keyed_semaphore::KeyedSemaphore;

/// The most timers that fire before the worker yields to other tasks.
const MAX_TIMERS_AT_ONCE: usize = 64;
/// The record that is present once [`Version::needs_cleanup`] is set.
const NEEDS_CLEANUP: &str = "tied";
/// The record that is present while the journal may have entries under an earlier `delivery.key`.
const REKEYED: &str = "rekeyed";

pub struct RuleRuntime {
    pub name: Arc<str>,
    pub journal: Arc<Journal>,
    pub permissions: PermissionGate,
    pub observer: RuleObserver,
    pub secret_check: Mutex<SecretCheck>,
    /// Set for a Rule object.
    pub state_usage: Option<StateUsage>,
    pub(super) timers: ThreadBound<Timers>,
    pub(super) dependencies: ThreadBound<Dependencies>,
    pub(super) version: RwLock<Version>,
    pub(super) keys: ThreadBound<Keys>,
    pub(super) resyncs: ThreadBound<WaitingResyncs>,
    pub(super) seen: ThreadBound<Seen>,
    /// By parent. Two lanes must not change its inventories at once.
    pub(super) parents: KeyedSemaphore,
    pub(super) opened_at: Millis,
    pub(super) epoch: Epoch,
    pub(super) store: Arc<BufferedStore>,
    version_changes: watch::Sender<()>,
    /// The readers that have a requeue in the journal which has not begun.
    waiting_requeues: ThreadBound<HashSet<String>>,
}

/// What the last look at the rule's `secretKeyRef`s has found.
#[derive(Default)]
pub struct SecretCheck {
    /// Of the version that was checked.
    pub fingerprint: String,
    pub error: Option<String>,
}

/// The version of the rule that runs now.
pub(super) struct Version {
    /// `None` while the rule cannot run. Its events are then queued unfiltered.
    pub rule: Option<Arc<Rule>>,
    /// The last known `delivery.key`, which orders events even while no version runs.
    pub key: Option<Arc<Expression>>,
    /// Some version has used `reconcile`, `finalizer` or `own`, so an object's removal needs a cleanup.
    pub needs_cleanup: bool,
    /// The watches are still an earlier version's, so their events are queued as if no version ran.
    pub has_outdated_sources: bool,
}

impl RuleRuntime {
    /// `key` is the rule's last known `delivery.key`. Call this on the pipeline's thread.
    pub fn open(
        name: Arc<str>,
        store: &Arc<BufferedStore>,
        key: Option<Arc<Expression>>,
        observer: RuleObserver,
        epoch: Epoch,
    ) -> Result<Arc<Self>, StoreError> {
        let thread = PipelineThread::current();
        let needs_cleanup = store.get(&keys::rule_meta(&name, NEEDS_CLEANUP))?.is_some();
        let journal = Journal::open(name.clone(), store.clone(), &thread)?;
        let has_lanes = journal.queue.lock().has_lanes();
        let mut seen = Seen::default();
        let restore = |name: &str, record: bytes::Bytes| store.decoded(name, seen.restore(name, &record));
        store.for_each_record(&keys::rule_meta(&name, Seen::PREFIX), true, restore)?;
        Ok(Arc::new(Self {
            seen: thread.bind(seen),
            opened_at: clock::now(),
            parents: KeyedSemaphore::new(1),
            timers: thread.bind(Timers::load(store, &name)?),
            dependencies: thread.bind(Dependencies::load(store, &name)?),
            waiting_requeues: thread.bind(HashSet::new()),
            keys: thread.bind(Keys::new(&journal)),
            resyncs: thread.bind(if key.is_some() || has_lanes {
                WaitingResyncs::load(&journal)?
            } else {
                WaitingResyncs::default()
            }),
            journal,
            epoch,
            permissions: PermissionGate::default(),
            secret_check: Mutex::default(),
            state_usage: store.quota_of(&name).map(StateUsage::new),
            version: RwLock::new(Version { rule: None, key, needs_cleanup, has_outdated_sources: false }),
            version_changes: watch::Sender::default(),
            store: store.clone(),
            observer,
            name,
        }))
    }

    /// Returns the version that runs now.
    pub fn rule(&self) -> Option<Arc<Rule>> {
        self.version.read().rule.clone()
    }

    /// Signals whenever another version runs, or none.
    pub fn version_changes(&self) -> watch::Receiver<()> {
        self.version_changes.subscribe()
    }

    /// From now on events go through `rule`. Those that are backing off are retried with it at once.
    pub fn activate(&self, mut rule: Rule) -> Result<Arc<Rule>, StoreError> {
        let table_key = keys::triggers(&self.name);
        let mut table: TriggerTable = self.store.get_json(&table_key)?.unwrap_or_default();
        table.assign(&mut rule.triggers, &rule.fingerprint);
        self.store.write(|batch| {
            batch.put_json(table_key, &table);
            match &rule.account {
                Some(account) => batch.put_json(keys::account(&self.name), account),
                None => batch.delete(keys::account(&self.name)),
            }
        });
        let rule = Arc::new(rule);
        self.find_earlier_keys(&rule)?;
        self.journal.expect_success();

        self.journal
            .queue
            .lock()
            .reconfigure(rule.delivery.debounce.map(|period| clock::millis(period.0)), rule.reconcile);
        let mut version = self.version.write();
        if rule.needs_cleanup() && !version.needs_cleanup {
            version.needs_cleanup = true;
            self.store.write(|batch| batch.put(keys::rule_meta(&self.name, NEEDS_CLEANUP), ""));
        }
        version.key = rule.key.clone();
        version.rule = Some(rule.clone());
        version.has_outdated_sources = false;
        self.announce_version();
        Ok(rule)
    }

    fn find_earlier_keys(&self, rule: &Rule) -> Result<(), StoreError> {
        let marker = keys::rule_meta(&self.name, REKEYED);
        let has_same_key =
            self.version.read().key.as_ref().map(|key| key.source()) == rule.key.as_ref().map(|key| key.source());
        if has_same_key && self.store.get(&marker)?.is_none() {
            return Ok(());
        }
        let has_earlier = self.keys.borrow_mut().find_earlier(&self.journal, rule)?;
        self.store.write(|batch| if has_earlier { batch.put(marker, "") } else { batch.delete(marker) });
        Ok(())
    }

    /// Stops deliveries. Events are still queued.
    pub fn deactivate(&self) {
        self.version.write().rule = None;
        self.announce_version();
    }

    pub fn set_outdated_sources(&self, are_outdated: bool) {
        self.version.write().has_outdated_sources = are_outdated;
    }

    fn announce_version(&self) {
        self.version_changes.send_replace(());
        self.journal.wake.notify_one();
    }

    /// Queues an entry that no source has reported as a new event. A requeue is dropped if its reader has one waiting.
    pub fn enqueue_follow_up(&self, mut entry: Entry, batch: &mut Batch) {
        entry.event.id = digest::id(&[&self.name, &digest::nonce()]);
        entry.event.time = clock::now_as_text();
        if let Purpose::Requeue { trigger, .. } = &entry.purpose
            && !self.waiting_requeues.borrow_mut().insert(entry.reader(trigger))
        {
            return;
        }
        if matches!(entry.purpose, Purpose::Event | Purpose::Requeue { .. }) {
            self.observer.reached(&entry.event, Stage::Received);
        }
        self.journal.append(&entry, &Progress::new(entry.purpose != Purpose::Finalizer), batch);
    }

    pub fn retry_dead_letter(&self, mut letter: DeadLetter, batch: &mut Batch) {
        // An event with no object says nothing of a cluster, so whoever retries it decides where it goes.
        if letter.entry.event.object.is_none() {
            letter.entry.epoch = Some(self.epoch.get());
        }
        // The object may have been deleted since, and what the triggers now make for it must not stay.
        let needs_cleanup = self.version.read().needs_cleanup && letter.entry.origin.is_some();
        let cleanup = letter.entry.cleanup();
        self.journal.retry_dead_letter(letter, batch);
        if needs_cleanup {
            self.enqueue_follow_up(cleanup, batch);
        }
    }

    /// From here on the trigger may miss a change, so the next one must queue another requeue.
    pub(super) fn begin_requeue(&self, reader: &str) {
        self.waiting_requeues.borrow_mut().remove(reader);
    }

    /// Queues the entries of the timers that are due, and returns when the next one is.
    pub(super) fn fire_timers(&self) -> Result<Option<Millis>, StoreError> {
        let mut timers = self.timers.borrow_mut();
        let mut batch = Batch::default();
        let mut fired = 0;
        while fired < MAX_TIMERS_AT_ONCE
            && let Some(entry) = timers.pop_due(clock::now(), &mut batch)?
        {
            self.enqueue_follow_up(entry, &mut batch);
            fired += 1;
        }
        if fired > 0 {
            self.store.stage(batch);
        }
        Ok(timers.next_due())
    }

    /// Requeues every trigger that has read the object which has changed.
    pub(super) fn requeue_readers(&self, informer: &str, change: &Change, batch: &mut Batch) -> Result<(), StoreError> {
        if change.present && change.old().is_some_and(|old| old.same_content(&change.object)) {
            return Ok(());
        }
        let readers = self.dependencies.borrow_mut().readers_of(informer, change);
        self.requeue(readers, Some(change.object.write_id(change.present)), batch)
    }

    pub(super) fn requeue(
        &self,
        readers: HashSet<String>,
        caused_by: Option<String>,
        batch: &mut Batch,
    ) -> Result<(), StoreError> {
        for reader in readers {
            if !self.waiting_requeues.borrow_mut().contains(&reader) {
                let mut entry = self.dependencies.borrow_mut().requeue_entry(&reader)?;
                entry.event.caused_by.clone_from(&caused_by);
                self.enqueue_follow_up(entry, batch);
            }
        }
        Ok(())
    }

    /// Runs every trigger again that has read anything, after a time in which the rule had no read caches.
    pub fn requeue_all_readers(&self) -> Result<(), StoreError> {
        let readers = self.dependencies.borrow_mut().all_readers();
        let mut batch = Batch::default();
        self.requeue(readers, None, &mut batch)?;
        self.store.stage(batch);
        Ok(())
    }

    pub async fn clear_dependencies(&self) -> Result<(), StoreError> {
        let deletion = self.dependencies.borrow_mut().clear();
        deletion.await
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::model::contract::EventType;
    use crate::model::event::ResyncReason;
    use crate::pipeline::observer::Console;
    use crate::pipeline::testing;
    use crate::pipeline::timers::TimerId;
    use crate::store::Sqlite;
    use crate::util::units::Size;

    fn open(store: &Arc<BufferedStore>) -> Arc<RuleRuntime> {
        let observer = RuleObserver::new(Arc::default(), Arc::default(), Arc::new(Console { prints_actions: false }));
        RuleRuntime::open("r".into(), store, None, observer, Epoch::default()).unwrap()
    }

    #[tokio::test(start_paused = true)]
    async fn a_timer_replaces_the_last_one_survives_a_restart_and_fires_once() {
        let directory = tempfile::tempdir().unwrap();
        let store = BufferedStore::open(Box::new(Sqlite::open(directory.path()).unwrap()), Size(1 << 30)).unwrap();
        let trigger = Default::default();
        let entry = testing::entry(EventType::Added, "a", 1).requeue(&trigger, ResyncReason::Requeue);
        let id = TimerId::requeue(&entry.key, &trigger);
        let runtime = open(&store);
        let due = clock::after(Duration::from_secs(3600));
        for delay in [3_599_000, 3_600_000] {
            store.write(|batch| runtime.timers.borrow_mut().set(id, delay, &entry, batch));
        }

        let runtime = open(&store);
        tokio::time::sleep(clock::until(due - 1)).await;
        assert_eq!((runtime.fire_timers().unwrap(), runtime.journal.depth()), (Some(due), 0));
        tokio::time::sleep(clock::until(due)).await;
        assert_eq!((runtime.fire_timers().unwrap(), runtime.journal.depth()), (None, 1));
        store.write(|batch| runtime.enqueue_follow_up(entry.clone(), batch));
        assert_eq!(runtime.journal.depth(), 1, "a second requeue of the same reader is dropped");

        let runtime = open(&store);
        assert_eq!((runtime.fire_timers().unwrap(), runtime.journal.depth()), (None, 1));
    }
}
