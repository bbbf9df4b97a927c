//! Carries a source from one version of its kind to another with no change lost.
//!
//! Each version has its own informer, and the old one may go on for other rules. So the source takes a copy of the
//! objects that it knew. Each new subscription then sweeps its informer's objects, reports how they differ from the
//! copies, and at last reports the copies that are left as gone. A copy is deleted in the batch that reports it.

use std::sync::Arc;

use super::informer::{CHUNK_OBJECTS, object_key_of};
use super::registry::{SourceId, WatchSource};
use super::stored::{DueSweeps, Handover};
use crate::model::object::Object;
use crate::store::{Batch, BufferedStore, StoreError, keys};
use crate::util::digest;

/// Copies the objects that `source` has told its rule of. They are kept only if `batch` is saved.
/// Returns `None` if the source has no baseline.
pub fn begin(
    id: &SourceId,
    source: &WatchSource,
    store: &BufferedStore,
    batch: &mut Batch,
) -> Result<Option<Handover>, StoreError> {
    let Some(resource) = source.stored.resource.clone() else { return Ok(source.stored.handover.clone()) };
    // The copies that an unfinished handover has left are still needed.
    let mut handover = source.unfinished_handover(id).unwrap_or_else(|| {
        let id_of_copies = digest::nonce();
        store.write(|batch| batch.put(keys::trash(&keys::handover(&id.rule, &id_of_copies)), ""));
        Handover {
            id: id_of_copies,
            resource,
            epoch: None,
            max_resource_version: 0,
            without_baseline: Default::default(),
            due: DueSweeps::default(),
        }
    });
    let prefix = keys::handover(&id.rule, &handover.id);
    let mut has_baseline = false;
    for informer in &source.informers {
        let state = informer.state.lock();
        let Some(subscription) = state.subscriptions.get(id).filter(|subscription| subscription.has_baseline()) else {
            handover.without_baseline.extend(informer.spec.selection.namespace.clone());
            continue;
        };
        has_baseline = true;
        handover.due.add(subscription.unfinished_sweeps());
        if !subscription.has_joined() {
            continue;
        }
        handover.epoch.clone_from(&state.stored.binding_epoch);
        store.for_each_record(&state.stored.objects_prefix(), true, |key, json| {
            let object = store.decoded(key, Object::decode(json.clone()))?;
            if subscription.has_reported(&object) {
                handover.max_resource_version = handover.max_resource_version.max(object.resource_version_number());
                store.write(|batch| batch.put(format!("{prefix}{key}"), json));
            }
            Ok(())
        })?;
    }
    if !has_baseline {
        return Ok(None);
    }
    batch.delete(keys::trash(&prefix));
    Ok(Some(handover))
}

/// Deletes the copies of a handover that no subscription will finish.
pub fn abandon(id: &SourceId, handover: Option<Handover>, batch: &mut Batch) {
    if let Some(handover) = handover {
        batch.put(keys::trash(&keys::handover(&id.rule, &handover.id)), "");
    }
}

impl WatchSource {
    pub(super) fn unfinished_handover(&self, id: &SourceId) -> Option<Handover> {
        let mut of_subscriptions = self
            .informers
            .iter()
            .filter_map(|informer| informer.state.lock().subscriptions.get(id)?.handover().cloned());
        self.stored.handover.clone().or_else(|| of_subscriptions.next())
    }
}

/// The copies of one handover.
pub struct Copies<'a> {
    store: &'a BufferedStore,
    prefix: String,
}

impl<'a> Copies<'a> {
    pub fn new(store: &'a BufferedStore, rule: &str, handover: &Handover) -> Self {
        Self { store, prefix: keys::handover(rule, &handover.id) }
    }

    /// Removes and returns the copy that has `object`'s name. After a failed read the store saves nothing more.
    pub fn take(&self, object: &Object, batch: &mut Batch) -> Option<Arc<Object>> {
        let key = format!("{}{}", self.prefix, object_key_of(object));
        let json = self.store.get(&key).ok()??;
        batch.delete(key.clone());
        self.store.decoded(&key, Object::decode(json)).ok().map(Arc::new)
    }

    /// Removes and returns some of the copies in `namespace`, or in all. Those of a kind that was cluster-scoped count
    /// as being in any.
    pub fn take_chunk(&self, namespace: Option<&str>, batch: &mut Batch) -> Result<Vec<Arc<Object>>, StoreError> {
        let ranges = namespace.map_or(vec![String::new()], |namespace| vec![format!("{namespace}/"), "/".to_owned()]);
        let mut copies = Vec::new();
        for range in ranges {
            for (key, json) in self.store.page(&format!("{}{range}", self.prefix), "", CHUNK_OBJECTS, true)? {
                copies.push(Arc::new(self.store.decoded(&key, Object::decode(json))?));
                batch.delete(key);
            }
        }
        Ok(copies)
    }
}
