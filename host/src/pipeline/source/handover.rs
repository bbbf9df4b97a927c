//! Carries a source from one set of informers to another with no change lost: to another version of its kind, to other
//! selectors, or through its rule's absence.
//!
//! The old informers may go on for other rules. So the source takes a copy of the objects that it knew. Each new
//! subscription then sweeps its informer's objects, reports how they differ from the copies, and at last reports the
//! copies that are left as gone. Only objects that both watches select give changes. A copy is deleted in the batch
//! that reports it.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::informer::{CHUNK_OBJECTS, Informer, object_key_of};
use super::registry::{SourceId, WatchSource};
use super::stored::{DueSweeps, Handover};
use crate::model::object::Object;
use crate::rule::Watch;
use crate::store::{Batch, BufferedStore, StoreError, keys};
use crate::util::digest;

/// Copies the objects that `source` has told its rule of. They are kept only if `batch` is saved. An informer whose
/// subscription `is_kept` needs no copies.
/// Returns `None` if the source has no baseline.
pub fn begin(
    id: &SourceId,
    source: &WatchSource,
    is_kept: impl Fn(&Informer) -> bool,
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
            watch: source.stored.watch.clone(),
            namespaces: Default::default(),
            epoch: None,
            max_resource_version: 0,
            without_baseline: Default::default(),
            due: DueSweeps::default(),
        }
    });
    let prefix = keys::handover(&id.rule, &handover.id);
    let mut has_baseline = false;
    let mut keeps_pace = true;
    let mut oldest_unreported = u64::MAX;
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
        handover.namespaces.extend(subscription.namespaces().iter().cloned());
        if is_kept(informer) {
            continue;
        }
        store.for_each_record(&state.stored.objects_prefix(), true, |key, json| {
            let current = Arc::new(store.decoded(key, Object::decode(json))?);
            let deferred = subscription.known(key)?;
            let Some(object) = deferred.as_ref().map_or(Some(&current), |known| known.object()) else {
                oldest_unreported = oldest_unreported.min(current.resource_version_number());
                return Ok(());
            };
            if subscription.has_reported(object) {
                handover.max_resource_version = handover.max_resource_version.max(object.resource_version_number());
                store.write(|batch| batch.put(format!("{prefix}{key}"), object.to_bytes()));
                // No other task may run until the copy is whole, and it must not all be in memory at once.
                keeps_pace = keeps_pace && store.block_until_flushed();
            }
            Ok(())
        })?;
    }
    if !has_baseline {
        return Ok(None);
    }
    handover.max_resource_version = handover.max_resource_version.min(oldest_unreported.saturating_sub(1));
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

impl Handover {
    /// Whether the earlier watch would have reported `object`, which the `current` one selects.
    pub fn covered(&self, object: &Object, current: &Watch) -> bool {
        // Only the server knows every field. If the watch had had the object as it is now, there would be a copy.
        self.watch.has_same_selectors(current)
            || (selects(&self.watch, &self.namespaces, object, current)
                && object.resource_version_number() > self.max_resource_version)
    }
}

/// Whether `watch` selects an object that `other` does. `namespaces` are those that match its `namespaceSelector`.
pub fn selects(watch: &Watch, namespaces: &BTreeSet<String>, object: &Object, other: &Watch) -> bool {
    let is_in_namespaces = watch.namespace_selector.is_empty()
        || watch.namespace_selector == other.namespace_selector
        || namespaces.contains(&object.namespace);
    is_in_namespaces
        && watch.matches_name(object)
        && watch.label_selector.matches(object)
        && (watch.field_selector == other.field_selector || watch.field_selector.matches(object))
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
