//! A world made of given objects, state and HTTP answers.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::Value;

use crate::k8s::Selection;
use crate::model::contract::{Http, HttpResponse, SetState};
use crate::model::failure::Failure;
use crate::model::kinds;
use crate::model::kinds::Resource;
use crate::model::object::{Object, Redactor};
use crate::pipeline::context::QueryBackend;
use crate::rule::{Endpoint, FieldSelector, LabelSelector};

#[derive(Default)]
pub struct Fixtures {
    pub objects: Vec<Object>,
    /// A request is answered by the first of these with its endpoint, and its method and path if given.
    pub answers: Vec<(Http, HttpResponse)>,
    /// By rule and key.
    state: Mutex<HashMap<(String, String), Value>>,
}

impl Fixtures {
    /// The key is fixed, so that digests are the same in every run.
    pub fn redactor() -> Redactor {
        Redactor::new(b"offline")
    }

    pub fn set_state(&self, rule: &str, change: &SetState) {
        let (mut state, key) = (self.state.lock(), (rule.to_owned(), change.key.clone()));
        match &change.value {
            Value::Null => state.remove(&key),
            value => state.insert(key, value.clone()),
        };
    }

    fn of_kind(&self, resource: &Resource) -> impl Iterator<Item = &Object> {
        self.objects.iter().filter(move |object| {
            object.kind == resource.kind && kinds::group_of(&object.api_version) == resource.group()
        })
    }
}

#[async_trait::async_trait]
impl QueryBackend for Fixtures {
    /// A kind that is not built in counts as namespaced, unless a given object of it has no namespace.
    async fn resolve(&self, api_version: &str, kind: &str) -> Result<Arc<Resource>, Failure> {
        let namespaced =
            self.of_kind(&Resource::assume(api_version, kind, true)).all(|object| object.namespace().is_some());
        Ok(Resource::assume(api_version, kind, namespaced))
    }

    async fn means(&self, name: &str, resource: &Resource) -> Result<bool, Failure> {
        Ok(super::routing::names(None, name, resource))
    }

    fn default_namespace(&self) -> &str {
        "default"
    }

    async fn get(&self, selection: &Selection, name: &str) -> Result<Option<Object>, Failure> {
        Ok(self.list(&selection.named(name)).await?.pop())
    }

    async fn list(&self, selection: &Selection) -> Result<Vec<Object>, Failure> {
        let labels: LabelSelector = selection.labels.parse().map_err(Failure::invalid)?;
        let fields: FieldSelector = selection.fields.parse().map_err(Failure::invalid)?;
        let in_namespace = |object: &Object| {
            selection
                .namespace
                .as_ref()
                .is_none_or(|name| name == object.namespace().unwrap_or(self.default_namespace()))
        };
        self.of_kind(&selection.resource)
            .filter(|object| in_namespace(object) && labels.matches(object) && fields.matches(object))
            .map(|object| {
                selection.read(object.json(), &Self::redactor()).map_err(|error| Failure::invalid(error.to_string()))
            })
            .collect()
    }

    fn state(&self, rule: &str, key: &str) -> Result<Value, Failure> {
        Ok(self.state.lock().get(&(rule.to_owned(), key.to_owned())).cloned().unwrap_or_default())
    }

    async fn http(&self, _: &Endpoint, request: &Http) -> Result<HttpResponse, Failure> {
        let fits = |given: &Http| {
            given.endpoint == request.endpoint
                && given.method.as_ref().is_none_or(|method| {
                    request.method.as_ref().is_some_and(|asked| asked.eq_ignore_ascii_case(method))
                })
                && given.path.as_ref().is_none_or(|path| {
                    path.trim_start_matches('/') == request.path.as_deref().unwrap_or_default().trim_start_matches('/')
                })
        };
        let answer = self.answers.iter().find(|(given, _)| fits(given)).map(|(_, response)| response.clone());
        answer.ok_or_else(|| {
            Failure::unavailable(format!(
                "endpoints are not called without a cluster, and no answer is given for `{}`",
                request.endpoint
            ))
        })
    }
}
