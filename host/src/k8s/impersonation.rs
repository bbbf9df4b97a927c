//! Clients that act as a rule's service account, so that the API server decides what the rule may do.

use std::sync::Arc;
use std::time::Duration;

use http::Method;
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use tokio::time::Instant;

use super::{ApiError, Cluster, MAX_ERROR_BYTES, Request, Url};
use crate::model::names::{RuleAccount, ServiceAccount};
use crate::util::weak_map::WeakMap;

/// How long it is trusted that the API server takes the host for the account.
const CHECK_TTL: Duration = Duration::from_secs(20);

/// The clients that are in use, by account.
pub(super) type AccountClients = WeakMap<ServiceAccount, Cluster>;

pub(super) struct Impersonation {
    pub account: ServiceAccount,
    /// Locked during a check, so that concurrent requests share one.
    checked_at: tokio::sync::Mutex<Option<Instant>>,
}

impl Cluster {
    /// Returns the client for the requests of a rule with this account. Call this on the host's own client, which is
    /// the result for `None`. Clients share their connections, and none of their caches.
    pub fn acting_as(self: &Arc<Self>, account: Option<&RuleAccount>) -> Arc<Self> {
        let Some(account) = account else { return self.clone() };
        let account = account.resolve(self.host_namespace());
        self.account_clients.get_or_create(&account, || {
            let impersonation = Impersonation { account: account.clone(), checked_at: Default::default() };
            Self::new(self.client.clone(), self.timeout, Some(impersonation))
        })
    }

    /// Returns `None` for the host's own client.
    pub fn account(&self) -> Option<&ServiceAccount> {
        self.impersonation.as_ref().map(|impersonation| &impersonation.account)
    }

    /// Fails unless the API server takes this client for its account. A proxy that drops the header would otherwise
    /// give a rule all of the host's permissions.
    pub async fn check_impersonation(&self) -> Result<(), ApiError> {
        let Some(Impersonation { account, checked_at }) = &self.impersonation else { return Ok(()) };
        let mut checked_at = checked_at.lock().await;
        if checked_at.is_some_and(|time| time.elapsed() < CHECK_TTL) {
            return Ok(());
        }
        match self.user_name().await {
            Ok(user) if user == account.to_string() => {}
            Ok(_) => {
                return Err(ApiError::NotImpersonated(format!(
                    "the host's requests as {account} reach the API server as another user's; let the proxy in front of it pass on the header Impersonate-User"
                )));
            }
            Err(error) if error.forbidden() == Some(("", "serviceaccounts")) => {
                return Err(ApiError::NotImpersonated(format!(
                    "the host may not impersonate serviceaccounts named {} in the namespace {}; grant it that, or set another `serviceAccountName`",
                    account.name, account.namespace
                )));
            }
            // The server has no SelfSubjectReview, as before Kubernetes 1.28, or forbids it.
            Err(error) if matches!(error.code(), Some(403..=405)) => {}
            Err(error) => return Err(error),
        }
        *checked_at = Some(Instant::now());
        Ok(())
    }

    async fn user_name(&self) -> Result<String, ApiError> {
        let url = Url::api("authentication.k8s.io/v1").join("selfsubjectreviews");
        let request = Request::new(Method::POST, url).json(&serde_json::json!(SelfSubjectReview::default()));
        let body = self.read_all(self.open_unchecked(request).await?.into_body(), MAX_ERROR_BYTES).await?;
        let review: SelfSubjectReview = serde_json::from_slice(&body).map_err(ApiError::garbled)?;
        Ok(review.status.and_then(|status| status.user_info?.username).unwrap_or_default())
    }
}
