//! Tells one cluster from another.

use http::Method;
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::core::PartialObjectMeta;
use serde::{Deserialize, Serialize};

use super::{ApiError, Cluster, Request, Url};
use crate::util::digest;
use crate::util::tls::Trust;

/// API Priority and Fairness names the objects that classified a request in these headers of the response.
const FLOW_CONTROL_HEADERS: [&str; 2] = ["x-kubernetes-pf-flowschema-uid", "x-kubernetes-pf-prioritylevel-uid"];
const UUID_LENGTH: usize = 36;

/// This type is **stored**, and published to other replicas. Keep its serialised names.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    /// The UID of the kube-system Namespace, if the host has permission to read it.
    uid: Option<String>,
    /// What identifies the cluster to a host that lacks that permission.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    account: Option<AccountView>,
    /// Digests of the certificate authorities.
    authorities: Vec<String>,
    /// The scheme, host and port.
    pub server: String,
    /// The path of the server's URL, by which a proxy may select a cluster. `None` if it was never recorded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
}

/// The UIDs of objects that any user can learn of with no permission: its own service account, and the FlowSchema and
/// priority level of its requests. They are in etcd, so they outlast certificates and addresses.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct AccountView {
    user: String,
    uids: Vec<String>,
}

impl Identity {
    /// Whether the two are different clusters. The strongest evidence that both have decides.
    pub fn differs_from(&self, other: &Self) -> bool {
        if let Some(is_same) = self.same_uids(other) {
            return !is_same;
        }
        if self.server == other.server && self.path.is_some() && other.path.is_some() && self.path != other.path {
            return true;
        }
        let has_authorities = !self.authorities.is_empty() && !other.authorities.is_empty();
        has_authorities && !self.authorities.iter().any(|authority| other.authorities.contains(authority))
    }

    /// Returns whether UIDs show the same cluster, or `None` if there are none to compare.
    pub fn same_uids(&self, other: &Self) -> Option<bool> {
        if let (Some(mine), Some(theirs)) = (&self.uid, &other.uid) {
            return Some(mine == theirs);
        }
        let (mine, theirs) = (self.account.as_ref()?, other.account.as_ref()?);
        if mine.uids.iter().any(|uid| theirs.uids.contains(uid)) {
            return Some(true);
        }
        // Another user may see other objects in the same cluster, and any one object may have been made again.
        let is_conclusive = mine.user == theirs.user && mine.uids.len().min(theirs.uids.len()) > 1;
        is_conclusive.then_some(false)
    }

    /// Fills in what is missing from an earlier identity of the same cluster.
    pub fn completed_by(self, earlier: &Self) -> Self {
        Self {
            uid: self.uid.or_else(|| earlier.uid.clone()),
            account: self.account.or_else(|| earlier.account.clone()),
            ..self
        }
    }

    pub fn address(&self) -> String {
        format!("{}{}", self.server, self.path.as_deref().unwrap_or_default())
    }
}

impl Cluster {
    pub async fn identity(&self) -> Result<Identity, ApiError> {
        let request = Request::get(Url::api("v1").join("namespaces").join("kube-system"));
        let (uid, account) = match self.fetch_json::<PartialObjectMeta>(request).await {
            Ok(namespace) => (namespace.metadata.uid, None),
            Err(error) if error.code() == Some(403) => (None, self.account_view().await?),
            Err(error) => return Err(error),
        };
        let trusted = match &self.client.server.trust {
            Trust::Only(pem) => pem.certificates().unwrap_or_default(),
            Trust::System | Trust::Anything => Vec::new(),
        };
        let authorities = trusted.iter().map(|der| digest::sha256(der)).collect();
        Ok(Identity { uid, account, authorities, server: self.origin(), path: Some(self.path().to_owned()) })
    }

    /// Returns `None` if the server has no SelfSubjectReview, as before Kubernetes 1.28.
    async fn account_view(&self) -> Result<Option<AccountView>, ApiError> {
        let url = Url::api("authentication.k8s.io/v1").join("selfsubjectreviews");
        let request = Request::new(Method::POST, url).json(&serde_json::json!(SelfSubjectReview::default()));
        let response = match self.fetch(request).await {
            Err(error) if matches!(error.code(), Some(403..=405)) => return Ok(None),
            response => response?,
        };
        let review: SelfSubjectReview = serde_json::from_slice(response.body()).map_err(ApiError::garbled)?;
        let info = review.status.and_then(|status| status.user_info).unwrap_or_default();
        let user = info.username.unwrap_or_default();

        let header = |name: &&str| Some(response.headers().get(*name)?.to_str().ok()?.to_owned());
        let mut uids: Vec<_> = FLOW_CONTROL_HEADERS.iter().filter_map(header).collect();
        // An identity provider or a token file may give a user the same UID in every cluster.
        if user.starts_with("system:serviceaccount:") {
            uids.extend(info.uid);
        }
        uids.retain(|uid| uid.len() == UUID_LENGTH);
        Ok(Some(AccountView { user, uids }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn identity(authority: &str, path: &str, user: &str, uids: &[&str]) -> Identity {
        Identity {
            uid: None,
            account: Some(AccountView { user: user.into(), uids: uids.iter().map(|uid| uid.to_string()).collect() }),
            authorities: vec![authority.into()],
            server: "https://proxy".into(),
            path: Some(path.into()),
        }
    }

    #[test]
    fn the_strongest_evidence_decides() {
        let known = identity("ca", "/a", "host", &["schema", "level", "account"]);
        for (other, differs, case) in [
            (identity("new", "/a", "host", &["schema", "level", "account"]), false, "a new authority"),
            (identity("new", "/b", "host", &["schema", "level", "again"]), false, "a new account and address too"),
            (identity("ca", "/a", "host", &["x", "y", "z"]), true, "a new cluster in the old one's place"),
            (identity("ca", "/a", "person", &["x", "y"]), false, "another user"),
            (identity("ca", "/a", "host", &["again"]), false, "a new account, behind a proxy that drops headers"),
            (identity("ca", "/b", "host", &[]), true, "another path"),
            (identity("new", "/a", "host", &[]), true, "only the authority to go by"),
            (Identity { path: None, ..identity("ca", "", "host", &[]) }, false, "no recorded path"),
        ] {
            assert_eq!((known.differs_from(&other), other.differs_from(&known)), (differs, differs), "{case}");
        }
        let with_uid = |uid: &str| Identity { uid: Some(uid.into()), ..known.clone() };
        assert!(with_uid("a").differs_from(&with_uid("b")));
    }
}
