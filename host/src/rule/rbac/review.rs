//! Asks the API server which rights are held. Rules share the answers.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use futures::future::try_join_all;
use http::Method;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::permission::Permission;
use super::{Permissions, ServiceAccount, Subject};
use crate::k8s::{ApiError, Cluster, Request, Url};

const MOST_AT_ONCE: usize = 8;
const MOST_CACHED: usize = 10_000;

/// An answer, and when it was asked for. Whoever wants the same one meanwhile waits on the lock.
type Answer<T> = tokio::sync::Mutex<Option<(Instant, T)>>;

pub struct Reviewer {
    pub(super) cluster: Arc<Cluster>,
    /// Whose rights are reviewed, if not our own.
    account: Option<ServiceAccount>,
    answers: Mutex<HashMap<Permission, Arc<Answer<bool>>>>,
    subject: Answer<Subject>,
    requests: Semaphore,
}

impl Reviewer {
    pub fn new(cluster: Arc<Cluster>, account: Option<ServiceAccount>) -> Arc<Self> {
        let requests = Semaphore::new(MOST_AT_ONCE);
        Arc::new(Self { cluster, account, answers: Mutex::default(), subject: Answer::default(), requests })
    }

    /// Those of `rights` that are not held. An earlier yes counts if it is from `yes_since` or later
    /// and no 403 has put it in doubt; an earlier no, if it is from `no_since` or later.
    pub async fn missing(
        &self,
        rights: &Permissions,
        yes_since: Instant,
        no_since: Instant,
    ) -> Result<Permissions, ApiError> {
        let held = try_join_all(rights.iter().map(|right| self.holds(right, yes_since, no_since))).await?;
        Ok(rights.iter().zip(held).filter(|(_, held)| !held).map(|(right, _)| right.clone()).collect())
    }

    /// Whether a 403 since that time may have been for want of `right`.
    pub(super) fn refused_since(&self, right: &Permission, time: Instant) -> bool {
        let refused = self.cluster.forbidden_responses().last(&right.group, &right.plural, right.namespace.as_deref());
        refused.is_some_and(|refused| refused > time)
    }

    async fn holds(&self, right: &Permission, yes_since: Instant, no_since: Instant) -> Result<bool, ApiError> {
        let answer = {
            let mut answers = self.answers.lock();
            if answers.len() > MOST_CACHED {
                answers.clear();
            }
            answers.entry(right.clone()).or_default().clone()
        };
        let mut answer = answer.lock().await;
        match *answer {
            Some((asked, true)) if asked >= yes_since && !self.refused_since(right, asked) => Ok(true),
            Some((asked, false)) if asked >= no_since => Ok(false),
            _ => {
                let _turn = self.requests.acquire().await;
                Ok(answer.insert((Instant::now(), self.ask(right).await?)).1)
            }
        }
    }

    async fn ask(&self, right: &Permission) -> Result<bool, ApiError> {
        let mut spec = json!({"resourceAttributes": {
            "namespace": right.namespace, "group": right.group, "resource": right.plural,
            "subresource": right.subresource, "name": right.name, "verb": right.verb,
        }});
        let mut kind = "SelfSubjectAccessReview";
        if let Some(account) = &self.account {
            kind = "SubjectAccessReview";
            spec["user"] = json!(Subject::Account(account.clone()).to_string());
            spec["groups"] = json!(account.groups());
        }
        let status = self.post("authorization.k8s.io/v1", kind, json!({"spec": spec})).await?;
        status["allowed"].as_bool().ok_or_else(|| ApiError::garbled("a review has no verdict"))
    }

    /// Whose rights these are. Kubernetes tells from version 1.28 on.
    pub async fn subject(&self, since: Instant) -> Option<Subject> {
        if let Some(account) = &self.account {
            return Some(Subject::Account(account.clone()));
        }
        let mut known = self.subject.lock().await;
        if known.as_ref().is_none_or(|(asked, _)| *asked < since)
            && let Ok(status) = self.post("authentication.k8s.io/v1", "SelfSubjectReview", json!({})).await
            && let Some(name) = status["userInfo"]["username"].as_str()
        {
            *known = Some((Instant::now(), Subject::from_user_name(name)));
        }
        known.as_ref().map(|(_, subject)| subject.clone())
    }

    /// Creates a review, and gives its `status`.
    async fn post(&self, api_version: &str, kind: &str, mut review: Value) -> Result<Value, ApiError> {
        (review["apiVersion"], review["kind"]) = (json!(api_version), json!(kind));
        let url = Url::api(api_version).join(&format!("{}s", kind.to_lowercase()));
        let answer: Value = self.cluster.fetch_json(Request::new(Method::POST, url).json(&review)).await?;
        Ok(answer["status"].clone())
    }
}
