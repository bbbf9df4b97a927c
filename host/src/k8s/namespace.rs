//! Finds out whether a namespace is being deleted, or has been.

use kube::core::PartialObjectMeta;

use super::{Cluster, Request, Url};

#[derive(Clone, Copy, PartialEq)]
pub enum NamespaceState {
    /// The namespace is active, or the host may not read it.
    NotKnownDeleted,
    Terminating,
    Gone,
}

impl Cluster {
    /// Call this only to explain another request's failure, since it costs a request.
    pub async fn namespace_state(&self, name: Option<&str>) -> NamespaceState {
        let Some(name) = name else { return NamespaceState::NotKnownDeleted };
        match self.fetch_json::<PartialObjectMeta>(Request::get(Url::api("v1").join("namespaces").join(name))).await {
            Ok(namespace) if namespace.metadata.deletion_timestamp.is_some() => NamespaceState::Terminating,
            Err(error) if error.object_missing() => NamespaceState::Gone,
            _ => NamespaceState::NotKnownDeleted,
        }
    }
}
