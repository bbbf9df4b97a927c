//! Resolves each source's kind through discovery, and waits for a CRD that is not installed.

use std::sync::Arc;
use std::time::Instant;

use super::list_watch::retry_delay;
use super::registry::{Registry, SourceId, Sources};
use super::stored::StoredSource;
use super::{Context, InformerSpec};
use crate::k8s::KindError;
use crate::model::kinds::Resource;
use crate::store::{Batch, StoreError};

impl Sources {
    /// Resolves a source's kind at the start, and again whenever the cluster stops serving it.
    pub(super) async fn keep_resolved(self: Arc<Self>, id: SourceId) {
        let Context { host, binding, changes, lists, .. } = &*self.context;
        let mut changes = changes.subscribe();
        let mut failures = 0;
        loop {
            changes.mark_unchanged();
            let Some(source) = self.unresolved_source(&id) else {
                failures = 0;
                let _ = changes.changed().await;
                continue;
            };
            let cluster = host.acting_as(source.watch.account.as_ref());
            if let Some(resource) = &source.resource {
                cluster.forget(&resource.api_version);
            }
            let resolve = async {
                binding.verify().await?;
                cluster.resolve(source.watch.api_version(), &source.watch.kind).await
            };
            let queued_at = Instant::now();
            let resolved = lists.run(id.rule.clone(), || queued_at, resolve).await;
            failures += 1;
            let delay = match &resolved {
                Err(KindError::Api(error)) => retry_delay(failures, Some(error)),
                _ => retry_delay(failures, None),
            };
            if self.edit(|registry, batch| self.apply_resolution(registry, &id, resolved, batch)).is_err() {
                return;
            }
            tokio::time::sleep(delay).await;
        }
    }

    /// Returns the source if none of its informers has a served kind. Otherwise clears the source's error.
    fn unresolved_source(&self, id: &SourceId) -> Option<StoredSource> {
        let mut registry = self.registry.lock();
        let source = registry.sources.get_mut(id)?;
        if source.informers.iter().all(|informer| informer.state.lock().kind_missing) {
            return Some(source.stored.clone());
        }
        source.resolve_error = None;
        None
    }

    fn apply_resolution(
        self: &Arc<Self>,
        registry: &mut Registry,
        id: &SourceId,
        resolved: Result<Arc<Resource>, KindError>,
        batch: &mut Batch,
    ) -> Result<(), StoreError> {
        let room = match (registry.sources.get(id), &resolved) {
            (Some(source), Ok(resource)) => {
                registry.check_room_for(&InformerSpec::for_watch(&source.stored.watch, resource))
            }
            _ => Ok(()),
        };
        let Some(source) = registry.sources.get_mut(id) else { return Ok(()) };
        let message = match (resolved, room) {
            (Ok(_), Err(message)) => message,
            (Ok(resource), _) if source.stored.resource.as_ref() == Some(&resource) => {
                source.resolve_error = None;
                return Ok(());
            }
            (Ok(resource), _) => {
                let stored = StoredSource { resource: Some(resource), ..source.stored.clone() };
                let sink = source.sink.clone();
                return self.install(registry, id.clone(), stored, &sink, batch);
            }
            (Err(error), _) => {
                let stored = &mut source.stored;
                if matches!(error, KindError::Missing { .. }) && stored.resource.is_none() && !stored.awaits_crd {
                    stored.awaits_crd = true;
                    batch.put_json(id.store_key(), &*stored);
                    let store = self.context.store.clone();
                    batch.on_staged(move || store.flush_now());
                }
                error.to_string()
            }
        };
        if source.resolve_error.as_ref() != Some(&message) {
            tracing::warn!(rule = %id.rule, "waiting: {message}");
        }
        source.resolve_error = Some(message);
        Ok(())
    }
}
