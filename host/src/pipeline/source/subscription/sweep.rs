//! A subscription's sweeps: passes over its informer's objects that give an event for each.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Subscriber, Subscription};
use crate::model::contract::EventType;
use crate::model::data::Data;
use crate::model::event::ResyncReason;
use crate::model::object::Object;
use crate::pipeline::source::informer::{object_key, object_key_of};
use crate::pipeline::source::stored::{DueSweeps, StoredInformer, Sweep};
use crate::pipeline::source::{Change, Transition, classify};
use crate::store::{Batch, StoreError};
use crate::util::clock::{self, Millis};
use crate::util::digest;

/// The types of the sweeps that report no event of that type.
const COMPARISON: EventType = EventType::Modified;
const FINALIZERS: EventType = EventType::Deleting;
/// How long a handover waits for an informer that is behind the copies. It would report the newest ones as deleted.
const CATCH_UP_MILLIS: Millis = 5000;
const CATCH_UP_POLL_MILLIS: Millis = 100;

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
    /// Returns the sweep in progress.
    pub fn sweep(&self) -> Option<&Sweep> {
        self.stored.sweep.as_ref()
    }

    /// Deferred changes go first, or a resync could come before its object's `Added`.
    pub fn can_sweep(&self) -> bool {
        self.sweep().is_some() && !self.is_deferring() && self.subscriber.sink.takes_more()
    }

    pub fn schedule_sweeps(&mut self, mut due: DueSweeps, batch: &mut Batch) {
        // A baseline's sweep covers every object, and so does for a reload if it is still to begin.
        if !self.has_baseline() {
            return;
        }
        if self.sweep().is_some_and(|sweep| sweep.type_ == EventType::Existing && sweep.after.is_empty()) {
            due.reloaded = false;
        }
        self.stored.due.add(due);
        self.save(batch);
    }

    /// Returns the sweeps that a successor of this subscription would have to run.
    pub fn unfinished_sweeps(&self) -> DueSweeps {
        let mut due = self.stored.due;
        if let Some(Sweep { type_, reason, .. }) = self.sweep() {
            let reloaded = *reason == Some(ResyncReason::Reload);
            let manual = *reason == Some(ResyncReason::Manual);
            due.add(DueSweeps {
                reloaded,
                manual,
                existing: *type_ == EventType::Existing,
                finalizers: *type_ == FINALIZERS,
            });
        }
        due
    }

    /// Whether the rule takes this stored object to be one of the source's.
    pub fn has_reported(&self, object: &Object) -> bool {
        match self.sweep().filter(|sweep| sweep.has_yet_to_reach(object)).map(|sweep| sweep.type_) {
            Some(EventType::Left) => self.subscriber.watch.matches_name(object),
            Some(EventType::Added | COMPARISON) => false,
            _ => self.in_scope(object),
        }
    }

    /// Returns when [`Self::start_due_work`] has work, if nothing else changes.
    pub fn next_due(&self) -> Option<Millis> {
        if self.stored.joined {
            return self.stored.next_resync;
        }
        self.stored.handover.as_ref().map(|_| clock::now() + CATCH_UP_POLL_MILLIS)
    }

    /// Joins, or starts the next sweep that is due. The informer must be synced.
    pub fn start_due_work(&mut self, informer: &StoredInformer) {
        // A sweep may change the scope, which deferred changes rely on.
        if self.stored.sweep.is_some() || self.is_deferring() {
            return;
        }
        let store = self.subscriber.store.clone();
        let namespace_informer = self.subscriber.namespace_informer.as_ref();
        let matching = namespace_informer.and_then(|informer| informer.namespaces());
        if !self.stored.joined {
            // The baseline has to wait until the matching namespaces are known.
            if (namespace_informer.is_some() && matching.is_none()) || self.is_ahead_of(informer) {
                return;
            }
            self.join_commit = store.write(|batch| {
                self.join(matching.as_deref().cloned().unwrap_or_default(), informer, batch);
                self.save(batch);
            });
            store.flush_now();
        } else if let Some(sweep) = self.take_due_sweep(matching.as_deref(), informer.max_resource_version) {
            self.stored.sweep = Some(sweep);
            store.write(|batch| self.save(batch));
        }
    }

    fn is_ahead_of(&self, informer: &StoredInformer) -> bool {
        self.handover().is_some_and(|handover| handover.max_resource_version > informer.max_resource_version)
            && clock::now() < self.opened_at + CATCH_UP_MILLIS
    }

    fn join(&mut self, namespaces: BTreeSet<String>, informer: &StoredInformer, batch: &mut Batch) {
        // Copies from another cluster say nothing of this one.
        if self.handover().is_some_and(|handover| handover.epoch != informer.binding_epoch) {
            self.end_handover(batch);
            self.stored.due = DueSweeps::default();
        }
        let watch = &self.subscriber.watch;
        let type_ = if self.stored.handover.is_some() {
            COMPARISON
        } else if self.stored.predates_crd {
            EventType::Added
        } else {
            EventType::Existing
        };
        self.stored.joined = true;
        self.stored.namespaces = namespaces;
        // A rule with a finalizer needs the sweep in any case, to find the objects that are being deleted.
        if type_ == COMPARISON || watch.wants(type_) || watch.has_finalizer() {
            self.stored.sweep = Some(Sweep::new(type_, String::new(), informer.max_resource_version));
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
        if std::mem::take(&mut stored.due.existing) {
            return Some(Sweep::new(EventType::Existing, String::new(), resource_version));
        }
        if std::mem::take(&mut stored.due.finalizers) {
            return Some(Sweep::new(FINALIZERS, String::new(), resource_version));
        }
        if std::mem::take(&mut stored.due.reloaded) {
            return Some(Sweep::resync(ResyncReason::Reload));
        }
        if std::mem::take(&mut stored.due.manual) {
            return Some(Sweep::resync(ResyncReason::Manual));
        }
        if let Some(period) = self.subscriber.watch.resync
            && stored.next_resync.is_some_and(|due| due <= clock::now())
        {
            stored.next_resync = Some(clock::after(period.0));
            return Some(Sweep::resync(ResyncReason::Period));
        }
        None
    }

    /// Sweeps the informer's next objects. After the last come a handover's remaining copies, and then the sweep ends.
    pub fn sweep_chunk(
        &mut self,
        objects: &[Arc<Object>],
        informer: &StoredInformer,
        batch: &mut Batch,
    ) -> Result<(), StoreError> {
        for object in objects {
            self.sweep_object(object, batch);
        }
        if let (Some(sweep), Some(last)) = (&mut self.stored.sweep, objects.last()) {
            sweep.after = object_key_of(last);
        } else if !self.report_remaining_copies(informer, batch)? {
            self.stored.sweep = None;
            self.end_handover(batch);
        }
        self.chunks_swept += 1;
        self.save(batch);
        Ok(())
    }

    /// Sweeps an object out of turn, so that the sweep's event for it comes before that of the change.
    pub(super) fn sweep_before(&self, change: &Change, batch: &mut Batch) {
        let Some(sweep) = self.sweep().filter(|sweep| sweep.type_ != EventType::Resync) else { return };
        if let Some(old) = change.old() {
            self.sweep_object(old, batch);
        } else {
            self.report_replaced_copy(&change.object, &sweep.nonce, batch);
        }
    }

    pub(super) fn report_swept(
        &self,
        transition: Transition,
        object: &Arc<Object>,
        salt: &str,
        reason: Option<ResyncReason>,
        batch: &mut Batch,
    ) {
        let Subscriber { id, watch, .. } = &*self.subscriber;
        let Some(type_) = classify(&id.rule, watch, transition, object) else { return };
        let mut swept = self.new_event(type_, object, salt);
        swept.is_bulk = true;
        swept.event.data = match reason {
            Some(reason) if type_ == EventType::Resync => reason.to_data(),
            _ => Data::default(),
        };
        self.emit(swept, batch);
    }

    fn sweep_object(&self, object: &Arc<Object>, batch: &mut Batch) {
        let Some(sweep) = self.sweep().filter(|sweep| sweep.has_yet_to_reach(object)) else { return };
        if sweep.type_ == COMPARISON {
            return self.compare(object, &sweep.nonce, batch);
        }
        let watch = &self.subscriber.watch;
        // The namespace of a `Left` sweep is already out of scope.
        let in_scope = if sweep.type_ == EventType::Left { watch.matches_name(object) } else { self.in_scope(object) };
        if !in_scope {
            return;
        }
        if let Some(transition) = Transition::reported_by(sweep.type_, None) {
            self.report_swept(transition, object, &sweep.nonce, sweep.reason, batch);
        }
        if sweep.type_ != EventType::Left {
            self.request_finalizer(object, batch);
        }
    }
}
