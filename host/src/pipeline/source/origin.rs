//! Finds out whether saved state was made in a cluster, without changing that state.

use super::stored::StoredBinding;
use crate::k8s::{ApiError, Cluster, Selection};
use crate::model::object::{Object, Redactor};
use crate::store::{Store, StoreError, keys};

/// How many of the saved objects are looked for in the cluster.
const MAX_SAMPLED_OBJECTS: usize = 50;

#[derive(Debug, thiserror::Error)]
pub enum OriginError {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// Whether the state belongs to `cluster`, which shares its host and certificate authority with other clusters.
pub async fn was_saved_in(store: &dyn Store, cluster: &Cluster) -> Result<bool, OriginError> {
    let binding = store.get(keys::CLUSTER)?.and_then(|record| serde_json::from_slice::<StoredBinding>(&record).ok());
    let Some(StoredBinding { identity: saved, .. }) = binding else { return Ok(false) };
    if let Some(path) = &saved.path {
        return Ok(path == cluster.path());
    }
    if let Some(is_same) = cluster.identity().await?.same_uids(&saved) {
        return Ok(is_same);
    }

    // The record does not say, so the objects must: no UID is in two clusters.
    let end = format!("{}{}", keys::OBJECTS, char::MAX);
    let records = store.scan(keys::OBJECTS, &end, MAX_SAMPLED_OBJECTS, true)?;
    let objects: Vec<_> = records.into_iter().filter_map(|(_, json)| Object::decode(json)).collect();
    for object in &objects {
        let selection = Selection { metadata_only: true, ..Selection::all(object.resource(), object.namespace()) };
        let page = match cluster.list(&selection.named(&object.name), &Redactor::new(&[])).next_page().await {
            Err(error) if matches!(error.code(), Some(403 | 404)) => None,
            page => page?,
        };
        if page.into_iter().flat_map(|page| page.items).flatten().any(|found| found.uid == object.uid) {
            return Ok(true);
        }
    }
    Ok(objects.is_empty())
}
