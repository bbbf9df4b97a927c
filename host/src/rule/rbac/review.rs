//! Asks the API server for access reviews, and caches the responses for all rules.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::try_join_all;
use http::Method;
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec, SubjectAccessReview,
    SubjectAccessReviewSpec,
};
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;

use super::permission::Permission;
use super::{Permissions, Subject};
use crate::k8s::{ApiError, Cluster, Request, Url};
use crate::model::kinds::Resource;
use crate::model::names::ServiceAccount;
use crate::util::bounded;

const MAX_CONCURRENT_REVIEWS: usize = 8;
const MAX_CACHED_REVIEWS: usize = 10_000;
const OPTIONAL_REVIEW_TTL: Duration = Duration::from_secs(300);

struct Cached<T> {
    at: Instant,
    value: T,
}

/// Locked for the whole of a request, so that concurrent callers share one response.
type CacheSlot<T> = tokio::sync::Mutex<Option<Cached<T>>>;

pub struct Reviewer {
    pub(super) cluster: Arc<Cluster>,
    /// Whose permissions are reviewed. `None` for the client's own.
    account: Option<ServiceAccount>,
    /// Whether each permission was allowed.
    reviews: Mutex<HashMap<Permission, Arc<CacheSlot<bool>>>>,
    own_subject: CacheSlot<Subject>,
    permits: Semaphore,
}

impl Reviewer {
    pub fn new(cluster: Arc<Cluster>, account: Option<ServiceAccount>) -> Arc<Self> {
        Arc::new(Self {
            cluster,
            account,
            reviews: Mutex::default(),
            own_subject: CacheSlot::default(),
            permits: Semaphore::new(MAX_CONCURRENT_REVIEWS),
        })
    }

    /// Returns those of `required` that are denied.
    ///
    /// A cached review that allowed a permission is reused if it is from `allowed_since` or later, and no 403
    /// has followed it. One that denied a permission is reused if it is from `denied_since` or later.
    pub async fn missing(
        &self,
        required: &Permissions,
        allowed_since: Instant,
        denied_since: Instant,
    ) -> Result<Permissions, ApiError> {
        let reviews = required.iter().map(|permission| self.cached_review(permission, allowed_since, denied_since));
        let allowed = try_join_all(reviews).await?;
        let denied = required.iter().zip(allowed).filter(|(_, allowed)| !allowed);
        Ok(denied.map(|(permission, _)| permission.clone()).collect())
    }

    /// Whether the authorizer allows one request, by a fresh review. If it does, a 403 for that request came
    /// from admission control.
    pub async fn allows(
        &self,
        verb: &str,
        resource: &Resource,
        namespace: Option<&str>,
        name: &str,
        subresource: Option<&str>,
    ) -> Result<bool, ApiError> {
        let attributes = ResourceAttributes {
            verb: Some(verb.to_owned()),
            group: Some(resource.group().to_owned()),
            resource: Some(resource.plural.clone()),
            subresource: subresource.map(str::to_owned),
            namespace: namespace.map(str::to_owned),
            name: Some(name.to_owned()),
            ..ResourceAttributes::default()
        };
        Ok(self.review(attributes).await?.value)
    }

    /// Whether a permission that no rule requires was allowed within [`OPTIONAL_REVIEW_TTL`]. It counts as denied if
    /// the API server refuses reviews.
    pub async fn recently_allowed(
        &self,
        verb: &'static str,
        resource: &Resource,
        namespace: Option<&str>,
    ) -> Result<bool, ApiError> {
        let permission = Permission {
            namespace: namespace.map(str::to_owned),
            group: resource.group().to_owned(),
            plural: resource.plural.clone(),
            subresource: String::new(),
            name: None,
            verb,
            namespaced: resource.namespaced,
        };
        let since = ago(OPTIONAL_REVIEW_TTL);
        match self.cached_review(&permission, since, since).await {
            Err(error) if matches!(error.code(), Some(403..=405)) => Ok(false),
            allowed => allowed,
        }
    }

    /// Returns whose permissions are reviewed. A cached response is reused if it is from `since` or later.
    /// Returns `None` if the API server does not serve SelfSubjectReview, as before Kubernetes 1.28.
    pub async fn subject(&self, since: Instant) -> Option<Subject> {
        if let Some(account) = self.account.as_ref().or(self.cluster.account()) {
            return Some(Subject::Account(account.clone()));
        }
        let mut slot = self.own_subject.lock().await;
        if slot.as_ref().is_none_or(|cached| cached.at < since)
            && let Some(name) = self.own_user_name().await
        {
            *slot = Some(Cached { at: Instant::now(), value: Subject::from_user_name(&name) });
        }
        slot.as_ref().map(|cached| cached.value.clone())
    }

    /// Whether a 403 since `time` may have been for lack of `permission`.
    pub(super) fn forbidden_since(&self, permission: &Permission, time: Instant) -> bool {
        let Permission { group, plural, namespace, .. } = permission;
        let last = self.cluster.forbidden_responses().last(group, plural, namespace.as_deref());
        last.is_some_and(|last| last > time)
    }

    async fn cached_review(
        &self,
        permission: &Permission,
        allowed_since: Instant,
        denied_since: Instant,
    ) -> Result<bool, ApiError> {
        let slot = self.slot_for(permission);
        let mut slot = slot.lock().await;
        match *slot {
            Some(Cached { at, value: true }) if at >= allowed_since && !self.forbidden_since(permission, at) => {
                Ok(true)
            }
            Some(Cached { at, value: false }) if at >= denied_since => Ok(false),
            _ => Ok(slot.insert(self.review(attributes_of(permission)).await?).value),
        }
    }

    fn slot_for(&self, permission: &Permission) -> Arc<CacheSlot<bool>> {
        let mut reviews = self.reviews.lock();
        bounded::clear_if_full(&mut reviews, MAX_CACHED_REVIEWS);
        reviews.entry(permission.clone()).or_default().clone()
    }

    /// Returns whether `attributes` are allowed, dated when the request was sent.
    async fn review(&self, attributes: ResourceAttributes) -> Result<Cached<bool>, ApiError> {
        let _permit = self.permits.acquire().await;
        let at = Instant::now();
        let resource_attributes = Some(attributes);
        let status = match &self.account {
            Some(account) => {
                let spec = SubjectAccessReviewSpec {
                    user: Some(account.to_string()),
                    groups: Some(account.groups()),
                    resource_attributes,
                    ..Default::default()
                };
                self.create(SubjectAccessReview { spec, ..Default::default() }).await?.status
            }
            None => {
                let spec = SelfSubjectAccessReviewSpec { resource_attributes, ..Default::default() };
                self.create(SelfSubjectAccessReview { spec, ..Default::default() }).await?.status
            }
        };
        let status = status.ok_or_else(|| ApiError::garbled("an access review has no status"))?;
        Ok(Cached { at, value: status.allowed })
    }

    async fn own_user_name(&self) -> Option<String> {
        self.create(SelfSubjectReview::default()).await.ok()?.status?.user_info?.username
    }

    /// Posts a review, and returns it with the `status` that the API server filled in.
    async fn create<R>(&self, review: R) -> Result<R, ApiError>
    where
        R: k8s_openapi::Resource + Serialize + DeserializeOwned,
    {
        let url = Url::api(R::API_VERSION).join(R::URL_PATH_SEGMENT);
        self.cluster.fetch_json(Request::new(Method::POST, url).json(&serde_json::json!(review))).await
    }
}

pub(super) fn ago(duration: Duration) -> Instant {
    let now = Instant::now();
    now.checked_sub(duration).unwrap_or(now)
}

fn attributes_of(permission: &Permission) -> ResourceAttributes {
    ResourceAttributes {
        verb: Some(permission.verb.to_owned()),
        group: Some(permission.group.clone()),
        resource: Some(permission.plural.clone()),
        subresource: Some(permission.subresource.clone()),
        namespace: permission.namespace.clone(),
        name: permission.name.clone(),
        ..ResourceAttributes::default()
    }
}
