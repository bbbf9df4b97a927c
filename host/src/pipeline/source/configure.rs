//! Adds, changes and removes a rule's watch sources, and their subscriptions to informers.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use tokio_util::task::AbortOnDropHandle;

use super::informer::Informer;
use super::registry::{Registry, SourceId, Sources, WatchSource};
use super::spec::scope_digest;
use super::stored::{DueSweeps, Handover, StoredSource};
use super::subscription::{Subscriber, Subscription};
use super::{EventSink, InformerSpec, handover, rename};
use crate::model::contract::EventType;
use crate::model::event::ResyncReason;
use crate::model::kinds;
use crate::rule::Watch;
use crate::store::{Batch, StoreError, keys};

impl Sources {
    /// Restores a rule's sources and read caches from the store. The rule itself need not load.
    pub fn restore(self: &Arc<Self>, rule: &Arc<str>, sink: &Arc<dyn EventSink>) -> Result<(), StoreError> {
        self.restore_read_caches(rule, sink)?;
        let saved = self.context.store.all_json::<StoredSource>(&keys::source(rule, ""))?;
        self.edit(|registry, batch| {
            for (name, stored) in saved {
                self.install(registry, SourceId { rule: rule.clone(), name: name.into() }, stored, sink, batch)?;
            }
            Ok(())
        })
    }

    /// Gives a rule exactly the `wanted` sources, by name. A source that has not changed is left running.
    pub fn configure(
        self: &Arc<Self>,
        rule: &Arc<str>,
        wanted: &[(Arc<str>, Watch)],
        sink: &Arc<dyn EventSink>,
    ) -> Result<(), StoreError> {
        self.edit(|registry, batch| {
            let renamed = rename::follow_renames(registry, rule, wanted, &self.context.store);
            let is_removed = |id: &SourceId| id.rule == *rule && !wanted.iter().any(|(name, _)| *name == id.name);
            for (id, source) in registry.sources.extract_if(.., |id, _| is_removed(id)) {
                handover::abandon(&id, source.unfinished_handover(&id), batch);
                for informer in &source.informers {
                    unsubscribe(informer, &id, batch);
                }
                batch.delete(id.store_key());
            }
            for (name, watch) in wanted {
                let id = SourceId { rule: rule.clone(), name: name.clone() };
                let old = registry.sources.get(&id).map(|source| &source.stored);
                let due = old.map(|old| sweeps_for_edit(&old.watch, watch)).unwrap_or_default();
                let stored = match old {
                    Some(old) if old.watch == *watch && !renamed.contains(name) => continue,
                    Some(old) if resolves_alike(old, watch) => StoredSource { watch: watch.clone(), ..old.clone() },
                    _ => StoredSource {
                        watch: watch.clone(),
                        resource: None,
                        awaits_crd: false,
                        handover: None,
                        former_names: old.map(|old| old.former_names.clone()).unwrap_or_default(),
                    },
                };
                self.install(registry, id.clone(), stored, sink, batch)?;
                schedule_sweeps(registry, &id, due, batch);
            }
            Ok(())
        })
    }

    /// Stops a rule's watches and read caches, and keeps what it knew. After [`Self::restore`] it hears of the
    /// differences.
    pub fn stop_watching(&self, rule: &str) -> Result<(), StoreError> {
        self.edit(|registry, batch| {
            for (id, source) in registry.sources.extract_if(.., |id, _| *id.rule == *rule) {
                let handover = handover::begin(&id, &source, |_| false, &self.context.store, batch)?;
                for informer in &source.informers {
                    unsubscribe(informer, &id, batch);
                }
                batch.put_json(id.store_key(), &StoredSource { resource: None, handover, ..source.stored });
            }
            Ok(())
        })?;
        self.drop_read_caches(rule)
    }

    /// Schedules a `Resync` for each of the rule's objects. `reason` is `Reload` or `Manual`.
    pub fn resync(&self, rule: &str, reason: ResyncReason) {
        let mut registry = self.registry.lock();
        let ids: Vec<_> = registry.sources_of(rule).map(|(id, _)| id.clone()).collect();
        for id in ids {
            let manual = reason == ResyncReason::Manual;
            let due = DueSweeps { reloaded: !manual, manual, ..DueSweeps::default() };
            self.context.store.write(|batch| schedule_sweeps(&mut registry, &id, due, batch));
        }
        self.context.notify_changed();
    }

    /// Adds a source to the registry and the store, replacing any earlier version of it.
    pub(super) fn install(
        self: &Arc<Self>,
        registry: &mut Registry,
        id: SourceId,
        mut stored: StoredSource,
        sink: &Arc<dyn EventSink>,
        batch: &mut Batch,
    ) -> Result<(), StoreError> {
        // A source that does not fit waits as if its kind were unresolved, and `keep_resolved` reports why.
        stored
            .resource
            .take_if(|resource| registry.check_room_for(&InformerSpec::for_watch(&stored.watch, resource)).is_err());
        if let Some(old) = registry.sources.get(&id) {
            stored.handover = self.hand_over(&id, old, &stored, batch)?;
        }
        if let Some(resource) = &stored.resource {
            handover::abandon(&id, stored.handover.take_if(|handover| !handover.resource.same_kind(resource)), batch);
        }

        let mut informers = Vec::new();
        let mut namespace_informer = None;
        if let Some(resource) = &stored.resource {
            if let Some(spec) = InformerSpec::for_namespaces(&stored.watch, resource) {
                namespace_informer = Some(self.informer(registry, spec)?);
            }
            for spec in InformerSpec::for_objects(&stored.watch, resource) {
                informers.push(self.informer(registry, spec)?);
            }
        }

        let subscriber = Arc::new(Subscriber {
            id: id.clone(),
            watch: stored.watch.clone(),
            sink: sink.clone(),
            namespace_informer: namespace_informer.clone(),
            predates_crd: stored.awaits_crd,
            store: self.context.store.clone(),
            redactor: self.context.redactor.clone(),
            handovers: AtomicUsize::new(0),
        });
        for informer in &informers {
            let subscription = Subscription::open(subscriber.clone(), informer, stored.handover.as_ref(), batch)?;
            informer.state.lock().subscriptions.insert(id.clone(), subscription);
        }
        if let Some(old) = registry.sources.remove(&id) {
            for informer in &old.informers {
                if !informers.iter().any(|kept| kept.id == informer.id) {
                    unsubscribe(informer, &id, batch);
                }
            }
        }

        if stored.resource.is_some() {
            // The subscriptions have stored these. One that is added later takes an ordinary baseline.
            stored.awaits_crd = false;
            let unused = stored.handover.take().filter(|_| subscriber.handovers.load(Relaxed) == 0);
            handover::abandon(&id, unused, batch);
        }
        batch.put_json(id.store_key(), &stored);
        let resolver = AbortOnDropHandle::new(tokio::spawn(self.clone().keep_resolved(id.clone())));
        let source = WatchSource {
            stored,
            sink: sink.clone(),
            informers,
            namespace_informer,
            resolve_error: None,
            _resolver: resolver,
        };
        registry.sources.insert(id, source);
        Ok(())
    }

    /// Returns what the subscriptions of `new` need in place of a baseline, if they cannot all go on as they are.
    fn hand_over(
        &self,
        id: &SourceId,
        old: &WatchSource,
        new: &StoredSource,
        batch: &mut Batch,
    ) -> Result<Option<Handover>, StoreError> {
        let builtin = kinds::builtin_named(new.watch.api_version(), &new.watch.kind);
        if builtin.zip(old.stored.last_resource()).is_some_and(|(new, old)| !new.same_kind(old)) {
            handover::abandon(id, old.unfinished_handover(id), batch);
            return Ok(None);
        }
        if new.resource.is_some()
            && new.resource == old.stored.resource
            && new.watch.has_same_selectors(&old.stored.watch)
        {
            return Ok(None);
        }
        let specs = new.resource.iter().flat_map(|resource| InformerSpec::for_objects(&new.watch, resource));
        let wanted: HashSet<_> = specs.map(|spec| spec.id()).collect();
        let is_kept = |informer: &Informer| {
            let selection = &informer.spec.selection;
            wanted.contains(&informer.id)
                && scope_digest(&new.watch, selection) == scope_digest(&old.stored.watch, selection)
        };
        handover::begin(id, old, is_kept, &self.context.store, batch)
    }
}

/// Returns the sweeps that give the objects which are already there what an edit has added to their watch.
fn sweeps_for_edit(old: &Watch, new: &Watch) -> DueSweeps {
    DueSweeps {
        manual: false,
        reloaded: false,
        existing: new.wants(EventType::Existing) && !old.wants(EventType::Existing),
        finalizers: new.adds_finalizer_alone && !old.adds_finalizer_alone,
    }
}

fn schedule_sweeps(registry: &mut Registry, id: &SourceId, due: DueSweeps, batch: &mut Batch) {
    let Some(source) = registry.sources.get_mut(id) else { return };
    if let Some(handover) = &mut source.stored.handover {
        handover.due.add(due);
        batch.put_json(id.store_key(), &source.stored);
    }
    for informer in &source.informers {
        if let Some(subscription) = informer.state.lock().subscriptions.get_mut(id) {
            subscription.schedule_sweeps(due, batch);
        }
    }
}

/// Whether discovery would give `new` the resource that the source has, however the kind is now spelt.
fn resolves_alike(old: &StoredSource, new: &Watch) -> bool {
    if old.watch.kind == new.kind && old.watch.api_version() == new.api_version() {
        return true;
    }
    let Some(resource) = old.resource.as_ref().filter(|resource| new.names_kind(resource)) else { return false };
    match new.api_version() {
        Some(api_version) => api_version == resource.api_version,
        None => old.watch.api_version().is_none() || kinds::builtin_named(None, &new.kind).as_ref() == Some(resource),
    }
}

fn unsubscribe(informer: &Informer, id: &SourceId, batch: &mut Batch) {
    if let Some(subscription) = informer.state.lock().subscriptions.remove(id) {
        subscription.discard(batch);
    }
}
