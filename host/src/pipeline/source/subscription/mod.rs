//! One source's subscription to one informer, which turns the informer's objects and changes into events.

mod compare;
mod net_changes;
mod sweep;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::informer::Informer;
use super::registry::SourceId;
use super::spec::scope_digest;
use super::stored::{Handover, StoredSubscription};
use super::{Change, EventSink, PendingRemoval, SourceEvent, Transition, classify};
use crate::k8s::Selection;
use crate::model::contract::EventType;
use crate::model::event::Event;
use crate::model::object::{Object, Redactor, finalizer_of};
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
    pub store: Arc<BufferedStore>,
    pub redactor: Redactor,
    /// How many of the subscriptions have yet to finish the source's handover.
    pub handovers: AtomicUsize,
}

/// A subscription *joins* by taking its informer's objects as its baseline, and receives changes from then on.
///
/// ```text
///              informer is synced                 last chunk
/// not joined ----------------------> sweeping ----------------> idle
///     ^                                 ^                        |
///     | Informer::reset,                +------------------------+
///     | or another scope                 a namespace matches or stops matching (Added, Left),
///                                        the rule reloads, or the period ends (Resync),
///                                        an edit adds Existing or a finalizer
/// ```
pub struct Subscription {
    subscriber: Arc<Subscriber>,
    selection: Arc<Selection>,
    store_key: String,
    stored: StoredSubscription,
    /// The commit that saves `stored.joined`.
    join_commit: CommitSeq,
    opened_at: Millis,
    pub chunks_swept: u64,
    /// The store key of the last deferred change that was reported.
    deferred_after: String,
    has_logged_deferral: bool,
}

impl Subscription {
    /// Resumes the stored subscription, or starts a new one if there is none with the same scope. A new one takes the
    /// `handover` in place of a baseline.
    pub fn open(
        subscriber: Arc<Subscriber>,
        informer: &Informer,
        handover: Option<&Handover>,
        batch: &mut Batch,
    ) -> Result<Self, StoreError> {
        let store_key = keys::subscription(&subscriber.id.rule, &subscriber.id.name, &informer.id);
        let selection = informer.spec.selection.clone();
        let scope = scope_digest(&subscriber.watch, &selection);
        let mut stored = match informer.context.store.get_json::<StoredSubscription>(&store_key)? {
            Some(stored) if stored.scope == scope => stored,
            replaced => {
                if let Some(id) = replaced.and_then(|replaced| replaced.deferred) {
                    batch.put(keys::trash(&keys::handover(&subscriber.id.rule, &id)), "");
                }
                let lacked_baseline = |handover: &Handover| {
                    selection.namespace.as_ref().is_some_and(|name| handover.without_baseline.contains(name))
                };
                let handover = handover.filter(|handover| !lacked_baseline(handover)).cloned();
                let due = handover.as_ref().map(|handover| handover.due).unwrap_or_default();
                StoredSubscription {
                    scope,
                    predates_crd: subscriber.predates_crd,
                    handover,
                    due,
                    ..StoredSubscription::default()
                }
            }
        };
        if stored.handover.is_some() {
            subscriber.handovers.fetch_add(1, Relaxed);
        }
        // Neither a restart nor a longer period postpones a resync that is already scheduled.
        let scheduled = stored.next_resync.unwrap_or(Millis::MAX);
        stored.next_resync = subscriber.watch.resync.map(|period| clock::after(period.0).min(scheduled));
        let subscription = Self {
            subscriber,
            selection,
            store_key,
            stored,
            join_commit: CommitSeq::default(),
            opened_at: clock::now(),
            chunks_swept: 0,
            deferred_after: String::new(),
            has_logged_deferral: false,
        };
        subscription.save(batch);
        Ok(subscription)
    }

    fn save(&self, batch: &mut Batch) {
        batch.put_json(self.store_key.clone(), &self.stored);
    }

    pub fn discard(self, batch: &mut Batch) {
        self.drop_deferred(batch);
        batch.delete(self.store_key);
    }

    /// Moves the stored subscription to another name of its source.
    pub fn rename(&mut self, id: &SourceId, informer: &Informer, batch: &mut Batch) {
        batch.delete(std::mem::replace(&mut self.store_key, keys::subscription(&id.rule, &id.name, &informer.id)));
        self.save(batch);
    }

    /// With a `namespaceSelector`, the namespaces whose objects the source has been given.
    pub fn namespaces(&self) -> &BTreeSet<String> {
        &self.stored.namespaces
    }

    /// Drops the baseline, so that the subscription joins again.
    pub fn reset(&mut self, batch: &mut Batch) {
        self.end_handover(batch);
        self.drop_deferred(batch);
        self.stored = StoredSubscription {
            scope: std::mem::take(&mut self.stored.scope),
            next_resync: self.stored.next_resync,
            ..StoredSubscription::default()
        };
        self.save(batch);
    }

    pub fn has_joined(&self) -> bool {
        self.stored.joined
    }

    /// Whether the rule knows of the objects, through this subscription or the one that has handed over to it.
    pub fn has_baseline(&self) -> bool {
        self.stored.joined || self.stored.handover.is_some()
    }

    pub fn handover(&self) -> Option<&Handover> {
        self.stored.handover.as_ref()
    }

    /// Whether the baseline is committed, so that a crash would lose no change.
    pub fn has_saved_baseline(&self, store: &BufferedStore) -> bool {
        self.stored.joined && store.is_saved(self.join_commit)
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
    /// the rule is past its share of the store  -> a net change, later
    /// an edit that needs no comparison         -> Modified, with the old object read on demand
    /// absent, and the informer has selectors   -> Left or Deleted, to be looked up later
    /// absent                                   -> Deleted
    /// no old object                            -> Added
    /// an old object with another UID           -> Deleted, then Added
    /// otherwise                                -> Modified, if the watch counts the difference
    /// ```
    ///
    /// [`classify`] turns `Added` or `Modified` into `Deleting` for an object that awaits the rule's finalizer.
    pub fn on_change(&mut self, change: &Change, salt: &str, batch: &mut Batch) {
        if !self.stored.joined {
            return;
        }
        self.sweep_before(change, batch);
        let object = &change.object;
        if !self.in_scope(object) || self.defer(change, salt, batch) {
            return;
        }

        let Subscriber { id, watch, sink, .. } = &*self.subscriber;
        if change.is_edit
            && watch.changed.is_empty()
            && !watch.adds_finalizer_alone
            && !object.awaits_finalizer(&id.rule)
        {
            if watch.wants(EventType::Modified) {
                sink.clone().enqueue_edit(self.new_event(EventType::Modified, object, salt), change, batch);
            }
            return;
        }
        if change.present {
            self.report_present(change.old(), object, salt, change.recovered, batch);
        } else {
            self.report(self.absence(), None, object, salt, change.recovered, batch);
        }
    }

    fn report_present(
        &self,
        old: Option<&Arc<Object>>,
        object: &Arc<Object>,
        salt: &str,
        recovered: bool,
        batch: &mut Batch,
    ) {
        let mut report = |transition, object| self.report(transition, old, object, salt, recovered, batch);
        match old {
            None => report(Transition::Appeared, object),
            Some(old) if old.uid != object.uid => {
                report(Transition::Deleted, old);
                report(Transition::Appeared, object);
            }
            Some(old) => report(Transition::Updated { old: Some(old) }, object),
        }
        self.request_finalizer(object, batch);
    }

    /// Returns what it means that the informer no longer has an object.
    fn absence(&self) -> Transition<'static> {
        if self.selection.has_selectors() { Transition::Unselected } else { Transition::Deleted }
    }

    fn report(
        &self,
        transition: Transition,
        old: Option<&Arc<Object>>,
        object: &Arc<Object>,
        salt: &str,
        recovered: bool,
        batch: &mut Batch,
    ) {
        let Some(type_) = classify(&self.subscriber.id.rule, &self.subscriber.watch, transition, object) else {
            return;
        };
        let mut changed = self.new_event(type_, object, salt);
        changed.event.recovered = recovered;
        if type_ == EventType::Modified {
            changed.event.old_object = old.cloned();
        }
        self.emit(changed, batch);
    }

    /// Asks for the finalizer on an object that lacks it, if no event of the watch would add it.
    fn request_finalizer(&self, object: &Arc<Object>, batch: &mut Batch) {
        let Subscriber { id, watch, sink, .. } = &*self.subscriber;
        if watch.adds_finalizer_alone
            && !object.is_terminating()
            && !object.finalizers().contains(&finalizer_of(&id.rule))
        {
            sink.clone().enqueue_for_finalizer(self.new_event(EventType::Existing, object, ""), batch);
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
