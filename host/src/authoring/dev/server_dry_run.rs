//! Asks the API server what a write would change, with `dryRun`.

use std::sync::Arc;

use bytes::Bytes;
use http::Response;
use serde_json::Value;

use super::write::{Diff, Write};
use crate::k8s::{ApiError, Cluster, ObjectRef, Request, Writer, warnings_in};
use crate::model::contract::IfExists;
use crate::model::names::RuleAccount;
use crate::model::object::{Object, Redactor};
use crate::pipeline::action::{Eviction, UID_DIFFERS};
use crate::rule::rbac::Reviewer;

/// Any other subresource may belong to a server that ignores `dryRun`.
const DRY_RUN_SUBRESOURCES: [&str; 2] = ["status", "scale"];

pub struct ServerDryRun {
    cluster: Arc<Cluster>,
    reviewer: Arc<Reviewer>,
    redactor: Redactor,
}

impl ServerDryRun {
    pub fn new(cluster: Arc<Cluster>) -> anyhow::Result<Self> {
        let redactor = Redactor::new(&Redactor::random_key()?);
        Ok(Self { reviewer: Reviewer::new(cluster.clone(), None), cluster, redactor })
    }

    /// Returns the same for a rule with this account. Call this on the user's own.
    pub fn acting_as(&self, account: Option<&RuleAccount>) -> Self {
        let cluster = self.cluster.acting_as(account);
        Self { reviewer: Reviewer::new(cluster.clone(), None), cluster, redactor: self.redactor.clone() }
    }

    /// Returns `None` where it is not safe to ask.
    pub async fn diff(&self, rule: &str, target: &ObjectRef, write: Write<'_>) -> anyhow::Result<Option<Diff>> {
        let (uid, subresource) = match write {
            Write::Patch(action) => (action.target.uid.as_deref(), action.subresource.as_deref()),
            Write::Delete(action) => (action.target.uid.as_deref(), None),
            Write::Create(_) | Write::Apply { .. } => (None, None),
        };
        if subresource.is_some_and(|name| !DRY_RUN_SUBRESOURCES.contains(&name)) {
            return Ok(None);
        }
        let before = match self.cluster.fetch(Request::get(target.url(subresource))).await {
            Err(error) if error.object_missing() => Value::Null,
            response => self.parse(target, &response?)?,
        };
        let exists = !before.is_null();
        if exists && uid.is_some_and(|uid| before["metadata"]["uid"] != uid) {
            anyhow::bail!(UID_DIFFERS);
        }

        let writer = Writer::new(&self.cluster, rule).dry_run();
        let (verb, response) = match write {
            Write::Create(action) if exists && action.if_exists == IfExists::Skip => {
                return Ok(Some(Diff::new(before.clone(), before)));
            }
            Write::Delete(_) => return Ok(Some(Diff::new(before, Value::Null))),
            Write::Create(action) => ("create", writer.create(target, &action.object).await),
            Write::Apply { object, force } => ("patch", writer.apply(target, object, force).await),
            Write::Patch(action) => ("patch", writer.patch(target, subresource, action.type_, &action.patch).await),
        };
        let error = match response {
            Ok(response) => {
                let warnings = warnings_in(response.headers());
                return Ok(Some(Diff { before, after: self.parse(target, &response)?, warnings }));
            }
            Err(error) => error,
        };
        // Whoever may only read the cluster still gets the diffs that need no server. A 403 from admission is shown.
        if error.code() == Some(403) {
            let allowed = self
                .reviewer
                .allows(verb, &target.resource, target.namespace.as_deref(), &target.name, subresource)
                .await;
            if matches!(allowed, Ok(false))
                && let Some(diff) = write.local_diff(before)
            {
                return Ok(Some(diff));
            }
        }
        Err(error.into())
    }

    /// Returns why the server would not evict the Pod now, if it would not.
    pub async fn refusal_of(&self, rule: &str, Eviction { pod, uid }: &Eviction) -> Option<ApiError> {
        Writer::new(&self.cluster, rule).dry_run().evict(pod, uid.as_deref()).await.err()
    }

    fn parse(&self, target: &ObjectRef, response: &Response<Bytes>) -> Result<Value, ApiError> {
        let json = str::from_utf8(response.body()).map_err(ApiError::garbled)?;
        let object = Object::receive(json, &target.resource, Some(&self.redactor)).map_err(ApiError::garbled)?;
        serde_json::from_str(object.json()).map_err(ApiError::garbled)
    }
}
