//! What plugins' queries read from: the cluster when the host runs, and fixtures when it is offline.
//!
//! A backend checks no permissions. [`super::query`] asks it only what the rule's `allow` and `endpoints` cover.

use std::sync::Arc;

use serde_json::Value;

use super::rule_config_maps::RuleConfigMaps;
use super::tracked_reads::TrackedReads;
use crate::k8s::{ObjectRef, Selection};
use crate::model::contract::{Http, HttpResponse, LogsQuery};
use crate::model::failure::Failure;
use crate::model::kinds::Resource;
use crate::model::object::Object;
use crate::rule::{Endpoint, parse_method};
use crate::util::memory::Reservation;

#[derive(Clone)]
pub struct QueryBackend {
    pub objects: Arc<dyn ObjectReader>,
    /// Answers in place of `objects` where the rule may `list` the kind.
    pub read_caches: Option<Arc<TrackedReads>>,
    pub state: Arc<dyn StateReader>,
    pub http: Arc<dyn HttpCaller>,
    /// The event comes from a file, and its actions are only shown.
    pub is_offline: bool,
}

impl QueryBackend {
    /// A backend that has `reader` answer every sort of query.
    pub fn new(reader: &Arc<impl ObjectReader + StateReader + HttpCaller + 'static>) -> Self {
        Self {
            objects: reader.clone(),
            read_caches: None,
            state: reader.clone(),
            http: reader.clone(),
            is_offline: false,
        }
    }

    /// Refuses the `http` queries that may change something, for a run that performs no actions.
    pub fn without_effects(self) -> Self {
        Self { http: Arc::new(SafeMethodsOnly(self.http)), ..self }
    }
}

struct SafeMethodsOnly(Arc<dyn HttpCaller>);

#[async_trait::async_trait]
impl HttpCaller for SafeMethodsOnly {
    async fn call(&self, endpoint: &Endpoint, request: &Http) -> Result<HttpResponse, Failure> {
        let method = parse_method(request.method.as_deref().unwrap_or("GET")).map_err(Failure::invalid)?;
        if !method.is_safe() {
            return Err(Failure::denied(format!(
                "a dry run sends no {method} query, since that may change something; give its response in a test case, or use `kreflex dev --apply`"
            )));
        }
        self.0.call(endpoint, request).await
    }
}

#[async_trait::async_trait]
pub trait ObjectReader: Send + Sync {
    async fn resolve(&self, api_version: &str, kind: &str) -> Result<Arc<Resource>, Failure>;

    /// Like `resolve`, but if that version of the kind is no longer served, returns one that is.
    async fn resolve_in_any_version(&self, api_version: &str, kind: &str) -> Result<Arc<Resource>, Failure> {
        self.resolve(api_version, kind).await
    }

    /// Returns whether `name`, written without an `apiVersion`, stands for `resource`.
    async fn is_name_of(&self, name: &str, resource: &Resource) -> Result<bool, Failure>;

    /// The namespace for objects that name none, when the event has none either.
    fn default_namespace(&self) -> &str;

    /// `None` unless this is a running host, and `namespace` is its own.
    fn rule_config_maps(&self, _namespace: &str) -> Option<&RuleConfigMaps> {
        None
    }

    async fn get(&self, selection: &Selection, name: &str) -> Result<Option<Object>, Failure>;

    /// Like `get`, but applies the selectors, and needs the permission to list.
    async fn find(&self, selection: &Selection, name: &str) -> Result<Option<Object>, Failure>;

    async fn list(&self, selection: &Selection, memory: &Reservation) -> Result<Vec<Object>, Failure>;

    /// The query's `tail_lines` is set.
    async fn logs(&self, pod: &ObjectRef, query: &LogsQuery) -> Result<String, Failure>;
}

pub trait StateReader: Send + Sync {
    /// Returns null if the rule state has no such key.
    fn state(&self, rule: &str, key: &str) -> Result<Value, Failure>;
}

#[async_trait::async_trait]
pub trait HttpCaller: Send + Sync {
    /// Returns the response, whatever its status.
    async fn call(&self, endpoint: &Endpoint, request: &Http) -> Result<HttpResponse, Failure>;
}
