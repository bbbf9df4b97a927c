//! Read caches: informers that are started on demand, to serve a rule's reads and to report when those become stale.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::informer::{CHUNK_OBJECTS, Informer, object_key};
use super::registry::{Registry, Sources};
use super::{EventSink, Health, InformerSpec};
use crate::model::failure::Failure;
use crate::model::kinds::Resource;
use crate::model::object::Object;
use crate::store::{Batch, StoreError, keys};

/// A read cache that nothing depends on is stopped after this long without a read.
const IDLE_TIMEOUT: Duration = Duration::from_secs(600);
/// How long an informer is expected to report one of the host's own deletions, and is not fresh until it does.
const EXPECTED_DELETION_TTL: Duration = Duration::from_secs(60);
/// How often a reader looks whether the list has completed. The end of a relist may come with no notification.
const LIST_POLL_INTERVAL: Duration = Duration::from_secs(1);

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct CacheId {
    rule: Arc<str>,
    informer_id: String,
}

/// One rule's use of an informer as a read cache, which keeps the informer running.
pub(super) struct CacheHandle {
    pub informer: Arc<Informer>,
    sink: Arc<dyn EventSink>,
    last_read: Instant,
}

pub struct ReadCache(Arc<Informer>);

impl CacheHandle {
    fn is_idle(&self) -> bool {
        self.last_read.elapsed() > IDLE_TIMEOUT && !self.sink.depends_on(&self.informer.id)
    }
}

fn store_key(rule: &str, informer_id: &str) -> String {
    keys::rule_meta(rule, &format!("view/{informer_id}"))
}

impl Sources {
    /// Returns the rule's read cache for `spec`, once its list has completed. `sink` receives the cache's changes.
    ///
    /// While the store is full the list has to wait for deliveries, so they must not wait for it. The cache is then
    /// returned at once, and is not fresh.
    pub async fn read_cache(
        &self,
        rule: &Arc<str>,
        spec: InformerSpec,
        sink: &Arc<dyn EventSink>,
    ) -> Result<ReadCache, Failure> {
        let id = CacheId { rule: rule.clone(), informer_id: spec.id() };
        if !self.registry.lock().read_caches.contains_key(&id) {
            self.registry.lock().check_room_for(std::slice::from_ref(&spec)).map_err(Failure::unavailable)?;
            self.edit(|registry, batch| self.add_read_cache(registry, rule, spec, sink, batch))?;
        }
        let informer = match self.registry.lock().read_caches.get_mut(&id) {
            Some(handle) => {
                handle.last_read = Instant::now();
                handle.informer.clone()
            }
            None => return Err(Failure::unavailable("the host is stopping")),
        };
        let mut changes = self.context.changes.subscribe();
        loop {
            {
                let mut state = informer.state.lock();
                if state.stored.cursor.is_some() {
                    return Ok(ReadCache(informer.clone()));
                }
                if self.context.store.is_paused() {
                    if !state.stored.was_bypassed {
                        state.stored.was_bypassed = true;
                        self.context.store.write(|batch| informer.save(&state.stored, batch));
                    }
                    return Ok(ReadCache(informer.clone()));
                }
                if let Health::Waiting(message) = &state.health {
                    // The permission review decides whether a missing permission is the cause.
                    let forbidden_in = informer.spec.selection.namespace.clone();
                    return Err(Failure { forbidden_in, ..Failure::unavailable(message) });
                }
            }
            let _ = tokio::time::timeout(LIST_POLL_INTERVAL, changes.changed()).await;
        }
    }

    fn add_read_cache(
        &self,
        registry: &mut Registry,
        rule: &Arc<str>,
        spec: InformerSpec,
        sink: &Arc<dyn EventSink>,
        batch: &mut Batch,
    ) -> Result<(), StoreError> {
        let informer = self.informer(registry, spec)?;
        batch.put_json(store_key(rule, &informer.id), &informer.spec);
        informer.state.lock().readers.insert(rule.clone(), sink.clone());
        let id = CacheId { rule: rule.clone(), informer_id: informer.id.clone() };
        registry.read_caches.insert(id, CacheHandle { informer, sink: sink.clone(), last_read: Instant::now() });
        Ok(())
    }

    pub(super) fn restore_read_caches(&self, rule: &Arc<str>, sink: &Arc<dyn EventSink>) -> Result<(), StoreError> {
        let saved = self.context.store.all_json(&store_key(rule, ""))?;
        self.edit(|registry, batch| {
            for (_, spec) in saved {
                self.add_read_cache(registry, rule, spec, sink, batch)?;
            }
            Ok(())
        })
    }

    /// Returns the ids of the rule's read caches whose version of their kind the cluster does not serve.
    pub fn retired_read_caches(&self, rule: &Arc<str>) -> Vec<String> {
        let registry = self.registry.lock();
        let first = CacheId { rule: rule.clone(), informer_id: String::new() };
        let of_rule = registry.read_caches.range(first..).take_while(|(id, _)| id.rule == *rule);
        of_rule
            .filter(|(_, cache)| cache.informer.state.lock().kind_missing)
            .map(|(id, _)| id.informer_id.clone())
            .collect()
    }

    /// Closes all of a rule's read caches.
    pub fn drop_read_caches(&self, rule: &str) -> Result<(), StoreError> {
        self.drop_read_caches_if(rule, |_| true)
    }

    /// Closes the rule's read caches that have not been read lately, and that no trigger depends on.
    pub fn drop_idle_read_caches(&self, rule: &str) -> Result<(), StoreError> {
        self.drop_read_caches_if(rule, CacheHandle::is_idle)
    }

    fn drop_read_caches_if(&self, rule: &str, is_unwanted: fn(&CacheHandle) -> bool) -> Result<(), StoreError> {
        self.edit(|registry, batch| {
            let dropped = registry.read_caches.extract_if(.., |id, handle| *id.rule == *rule && is_unwanted(handle));
            for (id, handle) in dropped {
                handle.informer.state.lock().readers.remove(rule);
                batch.delete(store_key(rule, &id.informer_id));
            }
            Ok(())
        })
    }

    /// Tells the informers of one of the host's own writes, so that reads bypass them until they have received it.
    /// `resource_version` is `None` after a deletion.
    pub fn expect_write(
        &self,
        resource: &Resource,
        namespace: &str,
        name: &str,
        resource_version: Option<&str>,
    ) -> Result<(), StoreError> {
        let key = object_key(namespace, name);
        let written = resource_version.and_then(|version| version.parse().ok()).unwrap_or(0);
        for informer in self.registry.lock().informers() {
            let selection = &informer.spec.selection;
            if !selection.resource.same_kind(resource)
                || selection.has_selectors()
                || selection.namespace.as_ref().is_some_and(|selected| selected != namespace)
            {
                continue;
            }
            let awaits_deletion =
                resource_version.is_none() && informer.get(&key)?.is_some_and(|object| !object.is_terminating());
            let mut state = informer.state.lock();
            state.written_resource_version = state.written_resource_version.max(written);
            state.expected_deletions.retain(|_, deleted_at| deleted_at.elapsed() < EXPECTED_DELETION_TTL);
            if awaits_deletion {
                state.expected_deletions.insert(key.clone(), Instant::now());
            }
        }
        Ok(())
    }
}

impl ReadCache {
    /// Returns the informer's id, which [`EventSink::on_cache_change`] is called with.
    pub fn id(&self) -> &str {
        &self.0.id
    }

    /// Whether the cache is synced and has received all of the host's writes. If not, read from the server instead.
    pub fn is_fresh(&self) -> bool {
        let state = self.0.state.lock();
        state.synced
            && !self.0.context.store.is_paused()
            && state.stored.max_resource_version >= state.written_resource_version
            && state.expected_deletions.values().all(|deleted_at| deleted_at.elapsed() > EXPECTED_DELETION_TTL)
    }

    pub fn get(&self, namespace: Option<&str>, name: &str) -> Result<Option<Object>, StoreError> {
        Ok(self.0.get(&object_key(namespace.unwrap_or_default(), name))?.map(Arc::unwrap_or_clone))
    }

    /// Returns the next objects in `namespace`, or in all namespaces, and moves `after` past them. It starts empty.
    pub fn page(&self, namespace: Option<&str>, after: &mut String) -> Result<Vec<Object>, StoreError> {
        let store = &self.0.context.store;
        let mut prefix = self.0.stored().objects_prefix();
        if let Some(namespace) = namespace {
            prefix += &object_key(namespace, "");
        }
        let mut objects = Vec::new();
        for (key, bytes) in store.page(&prefix, after, CHUNK_OBJECTS, true)? {
            objects.push(store.decoded(&key, Object::decode(bytes))?);
            *after = key;
        }
        Ok(objects)
    }
}
