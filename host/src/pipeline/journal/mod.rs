//! A rule's pending events.
//!
//! Events live in the store. Memory holds only their order, at about a hundred bytes for each.

mod age;
mod dead;
mod dependencies;
mod entry;
mod queue;
mod timers;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use parking_lot::{Mutex, RwLock};
use tokio::sync::{Notify, watch};

pub use self::dead::DeadLetter;
use self::dependencies::Dependencies;
pub use self::dependencies::Read;
pub use self::entry::{Entry, Progress, Purpose};
use self::queue::Class;
pub use self::queue::{Position, Queue, Release};
use self::timers::Timers;
use crate::model::contract::{EventType, Outcome};
use crate::model::event::{Event, log_event};
use crate::model::failure::Failure;
use crate::pipeline::filter::Verdict;
use crate::pipeline::observer::{Moment, Observer};
use crate::pipeline::source::{Change, EventSink, SourceEvent};
use crate::pipeline::{filter, witness};
use crate::rule::Rule;
use crate::rule::cel::Expression;
use crate::rule::rbac::PermissionGate;
use crate::store::{Batch, BufferedStore, StoreError, keys};
use crate::util::{clock, digest};

/// An entry leaves only when it has been delivered, filtered out, merged by `debounce`, or made a
/// dead letter. Entries with the same key are handed out one at a time, oldest first.
pub struct Journal {
    pub name: Arc<str>,
    pub store: Arc<BufferedStore>,
    pub queue: Mutex<Queue>,
    /// Signals that there may be something to deliver.
    pub wake: Notify,
    pub clearance: PermissionGate,
    pub observer: Observer,
    /// Signals that another version of the rule runs, or none.
    pub versions: watch::Sender<()>,
    current: RwLock<Current>,
    timers: Mutex<Timers>,
    dependencies: Mutex<Dependencies>,
    /// The readers whose recall is journaled and has not begun, each with its lane.
    recalls: Mutex<HashMap<String, u64>>,
    next_number: AtomicU64,
    dead_letters: AtomicUsize,
}

#[derive(Default)]
struct Current {
    /// `None` while the rule cannot run. Its events are then kept unfiltered.
    rule: Option<Arc<Rule>>,
    key: Option<Arc<Expression>>,
    /// Whether any version has been one that makes ties to objects.
    tied: bool,
    /// Its watches are still an earlier version's, so their events are kept as if no version ran.
    has_outdated_sources: bool,
}

impl Journal {
    /// `key` is the rule's last known `delivery.key`.
    pub fn open(
        name: Arc<str>,
        store: Arc<BufferedStore>,
        key: Option<Arc<Expression>>,
        observer: Observer,
    ) -> Result<Arc<Self>, StoreError> {
        let (mut queue, mut next_number, mut dead_letters) = (Queue::default(), 0, 0);
        store.each(&keys::journal(&name), false, |key, _| {
            let position = store.decoded(key, Position::parse(key))?;
            next_number = position.number + 1;
            queue.push(position, 0);
            Ok(())
        })?;
        store.each(&keys::dead_letter(&name, ""), false, |_, _| {
            dead_letters += 1;
            Ok(())
        })?;
        let tied = store.get(&keys::rule_meta(&name, "tied"))?.is_some();
        Ok(Arc::new(Self {
            timers: Mutex::new(Timers::load(&store, &name)?),
            dependencies: Mutex::new(Dependencies::load(&store, &name)?),
            recalls: Mutex::default(),
            versions: watch::Sender::default(),
            name,
            store,
            queue: Mutex::new(queue),
            wake: Notify::new(),
            clearance: PermissionGate::default(),
            observer,
            current: RwLock::new(Current { key, tied, ..Current::default() }),
            next_number: next_number.into(),
            dead_letters: AtomicUsize::new(dead_letters),
        }))
    }

    pub fn rule(&self) -> Option<Arc<Rule>> {
        self.current.read().rule.clone()
    }

    /// From now on events go through `rule`. Those that wait after a failure try it at once.
    pub fn run_with(&self, rule: Arc<Rule>) {
        self.queue.lock().reconfigure(rule.delivery.debounce.map(|period| clock::millis(period.0)));
        let was_tied = self.current.read().tied;
        if rule.needs_cleanup() && !was_tied {
            self.store.write(|batch| batch.put(keys::rule_meta(&self.name, "tied"), ""));
        }
        *self.current.write() = Current {
            key: rule.key.clone(),
            tied: was_tied || rule.needs_cleanup(),
            rule: Some(rule),
            has_outdated_sources: false,
        };
        self.versions.send_replace(());
        self.wake.notify_one();
    }

    pub fn note_outdated_sources(&self, are_outdated: bool) {
        self.current.write().has_outdated_sources = are_outdated;
    }

    pub fn suspend(&self) {
        self.current.write().rule = None;
        self.versions.send_replace(());
        self.wake.notify_one();
    }

    pub fn dead_letters(&self) -> usize {
        self.dead_letters.load(Relaxed)
    }

    /// What the event's order goes by.
    pub fn key_of(&self, event: &Event) -> Result<String, Failure> {
        match &self.current.read().key {
            Some(expression) => expression.text_for(event).map_err(|failure| failure.at("delivery.key")),
            None => Ok(event.subject()),
        }
    }

    fn append(self: &Arc<Self>, entry: &Entry, progress: Option<&Progress>, batch: &mut Batch) {
        let position = Position {
            number: self.next_number.fetch_add(1, Relaxed),
            lane: lane_of(&entry.key),
            class: class_of(&entry.arrival),
        };
        self.rewrite(position, entry, batch);
        progress.iter().for_each(|progress| self.save_progress(position, progress, batch));
        let journal = self.clone();
        batch.then(move || {
            journal.queue.lock().push(position, clock::now());
            journal.wake.notify_one();
        });
    }

    fn key(&self, position: Position) -> String {
        format!("{}{position}", keys::journal(&self.name))
    }

    pub fn load(&self, position: Position) -> Result<(Entry, Progress), StoreError> {
        let key = self.key(position);
        let entry = self.store.decoded(&key, self.store.get(&key)?.and_then(|bytes| Entry::decode(&bytes)))?;
        Ok((entry, self.store.get_json(&keys::progress(&self.name, position.number))?.unwrap_or_default()))
    }

    pub fn load_result(&self, position: Position) -> Result<Outcome, StoreError> {
        let key = keys::outcome(&self.name, position.number);
        self.store.decoded(&key, self.store.get_json(&key)?)
    }

    pub fn rewrite(&self, position: Position, entry: &Entry, batch: &mut Batch) {
        batch.put(self.key(position), entry.encode(Vec::new()));
    }

    pub fn save_progress(&self, position: Position, progress: &Progress, batch: &mut Batch) {
        batch.put_json(keys::progress(&self.name, position.number), progress);
    }

    pub fn save_result(&self, position: Position, result: &Outcome, batch: &mut Batch) {
        batch.put_json(keys::outcome(&self.name, position.number), result);
    }

    pub fn remove(self: &Arc<Self>, position: Position, batch: &mut Batch) {
        batch.delete(self.key(position));
        batch.delete(keys::progress(&self.name, position.number));
        batch.delete(keys::outcome(&self.name, position.number));
        let journal = self.clone();
        batch.then(move || journal.queue.lock().remove(position));
    }

    /// With `edit`, the event lacks its old object, which is read only once something needs it.
    fn admit(self: Arc<Self>, mut arrival: SourceEvent, edit: Option<&Change>, batch: &mut Batch) {
        let rule = self.rule().filter(|_| arrival.origin.is_none() || !self.current.read().has_outdated_sources);
        let complete = |event: &mut Event| edit.iter().for_each(|edit| event.old_object = edit.old().cloned());
        let filters_need_it = |rule: &Arc<Rule>| filter::reads_old_object(rule, &arrival.event);
        if witness::get().is_some() || rule.as_ref().is_some_and(filters_need_it) {
            complete(&mut arrival.event);
        }
        let event = &arrival.event;
        self.observer.note(event, Moment::Received);
        let verdict =
            rule.as_ref().filter(|_| arrival.departure.is_none()).and_then(|rule| filter::screen_now(rule, event));
        if let Some(Verdict::StoppedBy(filter)) = verdict {
            self.observer.note(event, Moment::Filtered(filter));
            return log_event!(debug, event, "{} stopped by the filter {filter}", event.type_);
        }
        complete(&mut arrival.event);
        let event = &arrival.event;
        // A key that cannot be worked out fails the event later, where failures are handled.
        let key = self.key_of(event);
        let screened = verdict.is_some() && key.is_ok();
        let key = key.unwrap_or_else(|_| event.subject());
        // Resyncs do not pile up behind a target that is down, as long as a key means one object.
        if event.type_ == EventType::Resync
            && self.current.read().key.is_none()
            && self.queue.lock().holds_resync(lane_of(&key))
        {
            return self.observer.note(event, Moment::Merged);
        }
        if screened {
            self.observer.note(event, Moment::Passed);
        }
        self.append(
            &Entry { arrival, key, screened, unattended: rule.is_none(), purpose: Purpose::Event },
            None,
            batch,
        );
    }
}

impl EventSink for Journal {
    fn enqueue(self: Arc<Self>, arrival: SourceEvent, batch: &mut Batch) {
        self.admit(arrival, None, batch);
    }

    fn enqueue_edit(self: Arc<Self>, arrival: SourceEvent, edit: &Change, batch: &mut Batch) {
        self.admit(arrival, Some(edit), batch);
    }

    fn on_object_gone(self: Arc<Self>, arrival: SourceEvent, batch: &mut Batch) {
        if self.current.read().tied {
            let key = self.key_of(&arrival.event).unwrap_or_else(|_| arrival.event.subject());
            let departure = Entry { arrival, key, screened: true, unattended: false, purpose: Purpose::Event };
            self.recall(departure.farewell(), batch);
        }
    }

    fn on_cache_change(self: Arc<Self>, view: &str, change: &Change, batch: &mut Batch) {
        // The ledger has noted the failure, and saves nothing more.
        let _ = self.recall_readers(view, change, batch);
    }

    fn depends_on(&self, view: &str) -> bool {
        self.dependencies.lock().has_view(view)
    }
}

fn lane_of(key: &str) -> u64 {
    digest::number(&[key]) as u64
}

fn class_of(arrival: &SourceEvent) -> Class {
    match (arrival.event.type_, arrival.bulk) {
        (EventType::Resync, true) => Class::Resync,
        (_, true) => Class::Bulk,
        (_, false) => Class::Live,
    }
}
