//! Tells one cluster from another.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{ApiError, Cluster, Request, Url};
use crate::util::digest;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    /// Of the kube-system Namespace, where we may read it.
    uid: Option<String>,
    /// Digests of the certificate authorities, for hosts that may not.
    authorities: Vec<String>,
    pub server: String,
}

impl Identity {
    /// Whether there is proof that the two are not the same cluster.
    pub fn differs_from(&self, other: &Self) -> bool {
        match (&self.uid, &other.uid) {
            (Some(mine), Some(theirs)) => mine != theirs,
            _ if self.authorities.is_empty() || other.authorities.is_empty() => false,
            _ => !self.authorities.iter().any(|authority| other.authorities.contains(authority)),
        }
    }

    /// This one, with what only an earlier look at the same cluster could see.
    pub fn completed_by(self, earlier: &Self) -> Self {
        Self { uid: self.uid.or_else(|| earlier.uid.clone()), ..self }
    }
}

impl Cluster {
    pub async fn identity(&self) -> Result<Identity, ApiError> {
        let request = Request::get(Url::api("v1").join("namespaces").join("kube-system"));
        let uid = match self.fetch_json::<Value>(request).await {
            Ok(namespace) => namespace["metadata"]["uid"].as_str().map(str::to_owned),
            Err(error) if error.code() == Some(403) => None,
            Err(error) => return Err(error),
        };
        Ok(Identity { uid, authorities: self.authorities(), server: self.server() })
    }

    pub fn authorities(&self) -> Vec<String> {
        self.config.root_cert.iter().flatten().map(|certificate| digest::sha256(certificate)).collect()
    }
}
