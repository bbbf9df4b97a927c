//! Reads one object's metadata from the server. Unlike any cache, that has `managedFields`.

use serde_json::Value;

use super::{ACCEPT_METADATA, ApiError, Cluster, ObjectRef, Request, Selection};

impl Cluster {
    /// Returns null if there is no such object. This needs the verb `list`, which every watch has.
    pub async fn list_metadata(&self, target: &ObjectRef) -> Result<Value, ApiError> {
        let named = Selection::all(target.resource.clone(), target.namespace.as_deref()).named(&target.name);
        let items = self.list_named(&Selection { metadata_only: true, ..named }).await?;
        items.first().map_or(Ok(Value::Null), |item| metadata_of(item))
    }

    /// The same, with the verb `get`.
    pub async fn get_metadata(&self, target: &ObjectRef) -> Result<Value, ApiError> {
        match self.fetch(Request::get(target.url(None)).accept(ACCEPT_METADATA)).await {
            Err(error) if error.object_missing() => Ok(Value::Null),
            response => metadata_of(response?.body()),
        }
    }

    /// Whether the object with this name has `uid`. Returns `None` if the host may neither list nor get it.
    pub async fn has_uid(&self, target: &ObjectRef, uid: &str) -> Result<Option<bool>, ApiError> {
        let metadata = match self.list_metadata(target).await {
            Err(error) if error.code() == Some(403) => self.get_metadata(target).await,
            listed => listed,
        };
        match metadata {
            Err(error) if error.code() == Some(403) => Ok(None),
            metadata => Ok(Some(metadata?["uid"] == uid)),
        }
    }
}

pub fn metadata_of(object: &[u8]) -> Result<Value, ApiError> {
    #[derive(serde::Deserialize)]
    struct PartialObject {
        metadata: Value,
    }
    Ok(serde_json::from_slice::<PartialObject>(object).map_err(ApiError::garbled)?.metadata)
}
