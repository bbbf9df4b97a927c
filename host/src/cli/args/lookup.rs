//! Resolves kinds to the resources that RBAC names. Only a kind that is not built in needs a cluster.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use crate::k8s::{Cluster, Connection, KindError};
use crate::model::kinds;
use crate::model::kinds::Resource;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);

pub struct KindLookup {
    /// Taken when the cluster is first needed.
    connection: Option<Connection>,
    /// The cluster, or the reason to give for not asking one.
    cluster: Result<Arc<Cluster>, String>,
    /// The guessed resources that have been warned of.
    guessed: HashSet<String>,
}

impl KindLookup {
    /// With no `connection`, no cluster is asked.
    pub fn new(connection: Option<Connection>) -> Self {
        Self { connection, cluster: Err("--offline is set".into()), guessed: HashSet::new() }
    }

    pub async fn find(&mut self, api_version: Option<&str>, name: &str) -> anyhow::Result<Arc<Resource>> {
        if let Some(resource) = kinds::builtin_named(api_version, name) {
            return Ok(resource);
        }
        if let Some(connection) = self.connection.take() {
            let was_named = connection.kubeconfig.is_some() || connection.context.is_some();
            self.cluster = match Cluster::connect(connection, REQUEST_TIMEOUT).await {
                Err(error) if was_named => return Err(error),
                cluster => cluster.map_err(|_| "there is no usable kubeconfig".to_owned()),
            };
        }
        let cause = match self.cluster.clone() {
            Err(cause) => cause,
            Ok(cluster) => match cluster.resolve(api_version, name).await {
                Ok(resource) => return Ok(resource),
                Err(KindError::Ambiguous(error)) => return Err(error.into()),
                // Permissions are the same in every version.
                Err(KindError::Retired { served, .. }) => return Ok(served),
                Err(error @ (KindError::Missing { .. } | KindError::Unserved { .. })) => error.to_string(),
                Err(KindError::Api(error)) => {
                    if error.code().is_none() {
                        self.cluster = Err(error.to_string());
                    }
                    error.to_string()
                }
            },
        };
        let Some(resource) = api_version.and_then(|api_version| guess(api_version, name)) else {
            anyhow::bail!(
                "`{name}` is not a built-in kind, and cannot be looked up ({cause}); give its `apiVersion` and its kind or plural in full, or use a cluster that has it"
            );
        };
        let plural = resource.qualified_plural();
        if self.guessed.insert(plural.clone()) {
            tracing::warn!(
                "taking `{name}` to be the namespaced resource {plural}, as it cannot be looked up ({cause})"
            );
        }
        Ok(resource)
    }
}

/// Takes a capitalized name for a kind, and another that ends in `s` for a plural. Returns `None` for anything
/// else, which may be a short name.
fn guess(api_version: &str, name: &str) -> Option<Arc<Resource>> {
    if kinds::group_of(api_version).is_empty() {
        return None;
    }
    let assumed = Resource::assume(api_version, name, true);
    if name.starts_with(|c: char| c.is_ascii_uppercase()) {
        Some(assumed)
    } else if name.ends_with('s') {
        Some(Arc::new(Resource { plural: name.to_lowercase(), ..(*assumed).clone() }))
    } else {
        None
    }
}
