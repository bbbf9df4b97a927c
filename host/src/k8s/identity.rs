//! Tells one cluster from another.

use kube::core::PartialObjectMeta;
use serde::{Deserialize, Serialize};

use super::{ApiError, Cluster, Request, Url};
use crate::util::digest;

/// This type is **stored**, and published to other replicas. Keep its serialised names.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    /// The UID of the kube-system Namespace, if the host has permission to read it.
    uid: Option<String>,
    /// Digests of the certificate authorities, which are compared when a UID is missing.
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

    /// Fills in a missing UID from an earlier identity of the same cluster.
    pub fn completed_by(self, earlier: &Self) -> Self {
        Self { uid: self.uid.or_else(|| earlier.uid.clone()), ..self }
    }
}

impl Cluster {
    pub async fn identity(&self) -> Result<Identity, ApiError> {
        let request = Request::get(Url::api("v1").join("namespaces").join("kube-system"));
        let uid = match self.fetch_json::<PartialObjectMeta>(request).await {
            Ok(namespace) => namespace.metadata.uid,
            Err(error) if error.code() == Some(403) => None,
            Err(error) => return Err(error),
        };
        Ok(Identity { uid, authorities: self.authorities(), server: self.server() })
    }

    /// Returns the digests of the certificate authorities that the client trusts.
    pub fn authorities(&self) -> Vec<String> {
        self.config.root_cert.iter().flatten().map(|certificate| digest::sha256(certificate)).collect()
    }
}
