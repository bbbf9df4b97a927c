//! One source's subscription to one informer, which turns the informer's objects and changes into events.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::Value;

use super::informer::{Informer, object_key, object_key_of};
use super::registry::SourceId;
use super::spec::scope_digest;
use super::stored::{StoredSubscription, Sweep};
use super::{Change, EventSink, PendingRemoval, SourceEvent, Transition, classify};
use crate::k8s::Selection;
use crate::model::contract::EventType;
use crate::model::event::{Event, ResyncReason};
use crate::model::object::Object;
use crate::rule::Watch;
use crate::store::{Batch, BufferedStore, CommitSeq, StoreError, keys};
use crate::util::clock::Millis;
use crate::util::{clock, digest};

/// What the subscriptions of one source share.
pub struct Subscriber {
    pub id: SourceId,
    pub watch: Watch,
    pub sink: Arc<dyn EventSink>,
    /// The informer of the Namespaces that match `namespaceSelector`.
    pub namespace_informer: Option<Arc<Informer>>,
    /// The CRD was installed after the source started.
    pub predates_crd: bool,
}

/// A subscription *joins* by taking its informer's objects as its baseline, and receives changes from then on.
///
/// ```text
///              informer is synced                 last chunk
/// not joined ----------------------> sweeping ----------------> idle
///     ^                                 ^                        |
///     | Informer::reset,                +------------------------+
///     | or another scope                 a namespace matches or stops matching (Added, Left),
///                                        the rule reloads, or the period ends (Resync)
/// ```
pub struct Subscription {
    subscriber: Arc<Subscriber>,
    selection: Arc<Selection>,
    store_key: String,
    stored: StoredSubscription,
    /// The commit that saves `stored.joined`.
    join_commit: CommitSeq,
    pub chunks_swept: u64,
}

impl Sweep {
    fn new(type_: EventType, prefix: String, max_resource_version: u64) -> Self {
        Self { type_, reason: None, nonce: digest::nonce(), prefix, after: String::new(), max_resource_version }
    }

    fn resync(reason: ResyncReason) -> Self {
        Self { reason: Some(reason), ..Self::new(EventType::Resync, String::new(), u64::MAX) }
    }

    fn has_yet_to_reach(&self, object: &Object) -> bool {
        let key = object_key_of(object);
        key.starts_with(&self.prefix)
            && key > self.after
            && object.resource_version_number() <= self.max_resource_version
    }
}

impl Subscription {
    /// Resumes the stored subscription, or starts a new one if there is none with the same scope.
    pub fn open(subscriber: Arc<Subscriber>, informer: &Informer, batch: &mut Batch) -> Result<Self, StoreError> {
        let store_key = keys::subscription(&subscriber.id.rule, &subscriber.id.name, &informer.id);
        let selection = informer.spec.selection.clone();
        let scope = scope_digest(&subscriber.watch, &selection);
        let mut stored = match informer.context.store.get_json::<StoredSubscription>(&store_key)? {
            Some(stored) if stored.scope == scope => stored,
            _ => StoredSubscription { scope, predates_crd: subscriber.predates_crd, ..StoredSubscription::default() },
        };
        // Neither a restart nor a longer period postpones a resync that is already scheduled.
        let scheduled = stored.next_resync.unwrap_or(Millis::MAX);
        stored.next_resync = subscriber.watch.resync.map(|period| clock::after(period.0).min(scheduled));
        let subscription =
            Self { subscriber, selection, store_key, stored, join_commit: CommitSeq::default(), chunks_swept: 0 };
        subscription.save(batch);
        Ok(subscription)
    }

    fn save(&self, batch: &mut Batch) {
        batch.put_json(self.store_key.clone(), &self.stored);
    }

    pub fn discard(self, batch: &mut Batch) {
        batch.delete(self.store_key);
    }

    /// Drops the baseline, so that the subscription joins again.
    pub fn reset(&mut self, batch: &mut Batch) {
        self.stored = StoredSubscription {
            scope: std::mem::take(&mut self.stored.scope),
            next_resync: self.stored.next_resync,
            ..StoredSubscription::default()
        };
        self.save(batch);
    }

    pub fn schedule_reload_resync(&mut self, batch: &mut Batch) {
        // No resync is needed if the baseline's sweep is still to begin, since that covers every object.
        let is_about_to_sweep =
            self.sweep().is_some_and(|sweep| sweep.type_ == EventType::Existing && sweep.after.is_empty());
        self.stored.reloaded = self.stored.joined && !is_about_to_sweep;
        self.save(batch);
    }

    /// Whether the baseline is committed, so that a crash would lose no change.
    pub fn has_saved_baseline(&self, store: &BufferedStore) -> bool {
        self.stored.joined && store.is_saved(self.join_commit)
    }

    pub fn next_resync(&self) -> Option<Millis> {
        if self.stored.joined { self.stored.next_resync } else { None }
    }

    /// Returns the sweep in progress.
    pub fn sweep(&self) -> Option<&Sweep> {
        self.stored.sweep.as_ref()
    }

    /// Joins, or starts the next sweep that is due. The informer must be synced, at `resource_version`.
    pub fn start_due_work(&mut self, resource_version: u64, store: &BufferedStore) {
        if self.stored.sweep.is_some() {
            return;
        }
        let namespace_informer = self.subscriber.namespace_informer.as_ref();
        let matching = namespace_informer.and_then(|informer| informer.namespaces());
        if !self.stored.joined {
            if namespace_informer.is_some() && matching.is_none() {
                // The baseline has to wait until the matching namespaces are known.
                return;
            }
            self.join(matching.as_deref().cloned().unwrap_or_default(), resource_version);
            self.join_commit = store.write(|batch| self.save(batch));
            store.flush_now();
        } else if let Some(sweep) = self.take_due_sweep(matching.as_deref(), resource_version) {
            self.stored.sweep = Some(sweep);
            store.write(|batch| self.save(batch));
        }
    }

    fn join(&mut self, namespaces: BTreeSet<String>, resource_version: u64) {
        let watch = &self.subscriber.watch;
        let type_ = if self.stored.predates_crd { EventType::Added } else { EventType::Existing };
        self.stored.joined = true;
        self.stored.namespaces = namespaces;
        // A rule with a finalizer needs the sweep in any case, to find the objects that are being deleted.
        if watch.wants(type_) || watch.has_finalizer() {
            self.stored.sweep = Some(Sweep::new(type_, String::new(), resource_version));
        }
        self.stored.next_resync = watch.resync.map(|period| clock::after(period.0));
    }

    /// Returns the next sweep that is due, and marks its cause as handled. `matching` is the namespaces that now match
    /// `namespaceSelector`, if there is one and they are known.
    fn take_due_sweep(&mut self, matching: Option<&BTreeSet<String>>, resource_version: u64) -> Option<Sweep> {
        let stored = &mut self.stored;
        let changed_namespace =
            matching.and_then(|names| names.symmetric_difference(&stored.namespaces).next().cloned());
        if let Some(namespace) = changed_namespace {
            let prefix = object_key(&namespace, "");
            if stored.namespaces.remove(&namespace) {
                return Some(Sweep::new(EventType::Left, prefix, resource_version));
            }
            stored.namespaces.insert(namespace);
            return Some(Sweep::new(EventType::Added, prefix, resource_version));
        }
        if stored.reloaded {
            stored.reloaded = false;
            return Some(Sweep::resync(ResyncReason::Reload));
        }
        if let Some(period) = self.subscriber.watch.resync
            && stored.next_resync.is_some_and(|due| due <= clock::now())
        {
            stored.next_resync = Some(clock::after(period.0));
            return Some(Sweep::resync(ResyncReason::Period));
        }
        None
    }

    /// Sweeps the next objects. An empty chunk ends the sweep.
    pub fn sweep_chunk(&mut self, objects: &[Arc<Object>], batch: &mut Batch) {
        for object in objects {
            self.sweep_object(object, batch);
        }
        match (&mut self.stored.sweep, objects.last()) {
            (Some(sweep), Some(last)) => sweep.after = object_key_of(last),
            _ => self.stored.sweep = None,
        }
        self.chunks_swept += 1;
        self.save(batch);
    }

    fn sweep_object(&self, object: &Arc<Object>, batch: &mut Batch) {
        let Some(sweep) = self.sweep() else { return };
        let Subscriber { id, watch, .. } = &*self.subscriber;
        // The namespace of a `Left` sweep is already out of scope.
        let in_scope = if sweep.type_ == EventType::Left { watch.matches_name(object) } else { self.in_scope(object) };
        if in_scope
            && sweep.has_yet_to_reach(object)
            && let Some(transition) = Transition::reported_by(sweep.type_, None)
            && let Some(type_) = classify(&id.rule, watch, transition, object)
        {
            let mut swept = self.new_event(type_, object, &sweep.nonce);
            swept.is_bulk = true;
            swept.event.data = match sweep.reason {
                Some(reason) if type_ == EventType::Resync => reason.to_data(),
                _ => Value::Null,
            };
            self.emit(swept, batch);
        }
    }

    /// Whether the object passes the selectors that the informer does not apply.
    fn in_scope(&self, object: &Object) -> bool {
        self.subscriber.watch.matches_name(object)
            && (self.subscriber.namespace_informer.is_none() || self.stored.namespaces.contains(&object.namespace))
    }

    /// Turns a change into events. `salt` goes into their ids.
    ///
    /// ```text
    /// not joined                               -> nothing: the baseline will include the change
    /// a sweep has yet to reach the old object  -> first its Existing, Added or Left, then go on
    /// out of scope                             -> nothing
    /// an edit that needs no comparison         -> Modified, with the old object read on demand
    /// absent, and the informer has selectors   -> Left or Deleted, to be looked up later
    /// absent                                   -> Deleted
    /// no old object                            -> Added
    /// an old object with another UID           -> Deleted, then Added
    /// otherwise                                -> Modified, if the watch counts the difference
    /// ```
    ///
    /// [`classify`] turns `Added` or `Modified` into `Deleting` for an object that awaits the rule's finalizer.
    pub fn on_change(&self, change: &Change, salt: &str, batch: &mut Batch) {
        if !self.stored.joined {
            return;
        }
        if self.sweep().is_some_and(|sweep| sweep.type_ != EventType::Resync)
            && let Some(old) = change.old()
        {
            self.sweep_object(old, batch);
        }
        let object = &change.object;
        if !self.in_scope(object) {
            return;
        }

        let Subscriber { id, watch, sink, .. } = &*self.subscriber;
        if change.is_edit && watch.changed.is_empty() && !object.awaits_finalizer(&id.rule) {
            if watch.wants(EventType::Modified) {
                sink.clone().enqueue_edit(self.new_event(EventType::Modified, object, salt), change, batch);
            }
            return;
        }

        let mut report = |transition, object: &Arc<Object>| {
            let Some(type_) = classify(&id.rule, watch, transition, object) else { return };
            let mut changed = self.new_event(type_, object, salt);
            changed.event.recovered = change.recovered;
            if type_ == EventType::Modified {
                changed.event.old_object = change.old().cloned();
            }
            self.emit(changed, batch);
        };
        if !change.present {
            let transition = if self.selection.has_selectors() { Transition::Unselected } else { Transition::Deleted };
            return report(transition, object);
        }
        match change.old() {
            None => report(Transition::Appeared, object),
            Some(old) if old.uid != object.uid => {
                report(Transition::Deleted, old);
                report(Transition::Appeared, object);
            }
            Some(old) => report(Transition::Updated { old: Some(old) }, object),
        }
    }

    /// Passes an event to the sink, if the watch wants it.
    fn emit(&self, mut source_event: SourceEvent, batch: &mut Batch) {
        let Subscriber { watch, sink, .. } = &*self.subscriber;
        let mut is_wanted = watch.wants(source_event.event.type_);
        if source_event.event.type_ == EventType::Left {
            // The server reports a deletion and an object that stops matching alike. Telling them apart takes a
            // request, which delivery makes so that the watch does not wait.
            let removal = PendingRemoval { deleted: watch.wants(EventType::Deleted), left: is_wanted };
            is_wanted = removal.deleted || removal.left;
            source_event.pending_removal = Some(removal);
        }
        if source_event.event.is_removal() {
            if is_wanted {
                sink.clone().enqueue(source_event.clone(), batch);
            }
            sink.clone().on_object_gone(source_event, batch);
        } else if is_wanted {
            sink.clone().enqueue(source_event, batch);
        }
    }

    /// Builds an event whose id is the same each time that the same change is received.
    fn new_event(&self, type_: EventType, object: &Arc<Object>, salt: &str) -> SourceEvent {
        let SourceId { rule, name: source } = &self.subscriber.id;
        let event = Event {
            id: digest::id(&[rule, source, type_.name(), &object.uid, &object.name, &object.resource_version, salt]),
            type_,
            rule: rule.clone(),
            source: source.clone(),
            time: clock::now_as_text(),
            attempt: 1,
            object: Some(object.clone()),
            ..Event::default()
        };
        SourceEvent { event, origin: Some(self.selection.clone()), pending_removal: None, is_bulk: false }
    }
}
