//! What an offline run has in place of a cluster, a store and endpoints.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::routing::{as_watched, is_name_of, selects};
use crate::k8s::{ObjectRef, Selection};
use crate::model::contract::{Http, HttpResponse, LogsQuery, SetState};
use crate::model::event::Event;
use crate::model::failure::Failure;
use crate::model::kinds::{self, Resource};
use crate::model::object::{Object, Redactor};
use crate::pipeline::backend::{HttpCaller, ObjectReader, StateReader};
use crate::pipeline::executor::SimulatedEffects;
use crate::rule::{Endpoint, FieldSelector, LabelSelector, Rule};
use crate::store::rule_state::StateRecord;
use crate::util::clock::Millis;
use crate::util::memory::Reservation;

/// The response to the `logs` queries that match.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LogFixture {
    /// The Pod's name.
    pod: String,
    /// Defaults to any.
    namespace: Option<String>,
    /// Defaults to any.
    container: Option<String>,
    #[serde(default)]
    previous: bool,
    text: String,
}

#[derive(Default)]
pub struct Fixtures {
    pub logs: Vec<LogFixture>,
    /// What queries see.
    pub objects: Mutex<Vec<Arc<Object>>>,
    /// The objects that events have shown, by `Kind namespace/name`.
    latest: Mutex<HashMap<String, Arc<Object>>>,
    /// A request gets the response of the first of these with its endpoint, and its method and path if given.
    pub responses: Vec<(Http, HttpResponse)>,
    /// By rule and key.
    state: Mutex<HashMap<(String, String), StateRecord>>,
    /// The time of the latest event, by which rule state expires.
    now: Mutex<Millis>,
}

impl Fixtures {
    /// The key is fixed, so that redacted values are the same in every run.
    pub fn redactor() -> Redactor {
        Redactor::new(b"offline")
    }

    pub(super) fn set_time(&self, time: Millis) {
        *self.now.lock() = time;
    }

    pub(super) fn observe(&self, event: &Event) {
        match &event.object {
            Some(_) if event.is_removal() => self.latest.lock().remove(&event.subject()),
            Some(object) => self.latest.lock().insert(event.subject(), object.clone()),
            None => None,
        };
    }

    /// Returns the object of this name from the latest event that had one.
    pub fn latest(&self, subject: &str) -> Option<Arc<Object>> {
        self.latest.lock().get(subject).cloned()
    }

    pub fn set_state(&self, rule: &str, change: &SetState) {
        let key = (rule.to_owned(), change.key.clone());
        match StateRecord::new(change, *self.now.lock()) {
            Some(record) => self.state.lock().insert(key, record),
            None => self.state.lock().remove(&key),
        };
    }

    fn of_kind(&self, resource: &Resource) -> Vec<Arc<Object>> {
        let is_of_kind = |object: &&Arc<Object>| {
            object.kind == resource.kind && kinds::group_of(&object.api_version) == resource.group()
        };
        self.objects.lock().iter().filter(is_of_kind).cloned().collect()
    }

    fn selected(&self, selection: &Selection) -> Result<Vec<Object>, Failure> {
        let labels: LabelSelector = selection.labels.parse().map_err(Failure::invalid)?;
        let fields: FieldSelector = selection.fields.parse().map_err(Failure::invalid)?;
        let mut found = Vec::new();
        for object in &self.of_kind(&selection.resource) {
            let namespace = object.namespace().unwrap_or(self.default_namespace());
            if selection.namespace.as_ref().is_none_or(|wanted| wanted == namespace)
                && labels.matches(object)
                && fields.matches(object)
            {
                found.push(selection.read(object.json(), &Self::redactor()).map_err(Failure::invalid)?);
            }
        }
        Ok(found)
    }

    fn given_response(&self, request: &Http, method: &str) -> Option<HttpResponse> {
        let path = request.path.as_deref().unwrap_or_default().trim_start_matches('/');
        let matches = |given: &Http| {
            given.endpoint == request.endpoint
                && given.method.as_ref().is_none_or(|given| given.eq_ignore_ascii_case(method))
                && given.path.as_ref().is_none_or(|given| given.trim_start_matches('/') == path)
        };
        self.responses.iter().find(|(given, _)| matches(given)).map(|(_, response)| response.clone())
    }
}

#[async_trait::async_trait]
impl ObjectReader for Fixtures {
    /// A kind that is not built in counts as namespaced, unless a given object of it has no namespace.
    async fn resolve(&self, api_version: &str, kind: &str) -> Result<Arc<Resource>, Failure> {
        let namespaced =
            self.of_kind(&Resource::assume(api_version, kind, true)).iter().all(|object| object.namespace().is_some());
        Ok(Resource::assume(api_version, kind, namespaced))
    }

    async fn is_name_of(&self, name: &str, resource: &Resource) -> Result<bool, Failure> {
        Ok(is_name_of(None, name, resource))
    }

    fn default_namespace(&self) -> &str {
        "default"
    }

    async fn get(&self, selection: &Selection, name: &str) -> Result<Option<Object>, Failure> {
        Ok(self.selected(&selection.named(name))?.pop())
    }

    async fn find(&self, selection: &Selection, name: &str) -> Result<Option<Object>, Failure> {
        Ok(self.selected(selection)?.into_iter().rfind(|object| object.name == name))
    }

    async fn list(&self, selection: &Selection, _: &Reservation) -> Result<Vec<Object>, Failure> {
        self.selected(selection)
    }

    /// The given lines have no times, so `sinceSeconds` leaves none out.
    async fn logs(&self, pod: &ObjectRef, query: &LogsQuery) -> Result<String, Failure> {
        let matches = |given: &&LogFixture| {
            given.pod == pod.name
                && given.previous == query.previous
                && (given.namespace.is_none() || given.namespace == pod.namespace)
                && (given.container.is_none() || given.container == query.container)
        };
        let given = self.logs.iter().find(matches);
        let given =
            given.ok_or_else(|| Failure::invalid(format!("there is no cluster, and no log is given for {pod}")))?;
        let lines: Vec<_> = given.text.split_inclusive('\n').collect();
        Ok(lines[lines.len().saturating_sub(query.tail_lines.unwrap_or(u32::MAX) as usize)..].concat())
    }
}

impl StateReader for Fixtures {
    fn state(&self, rule: &str, key: &str) -> Result<Value, Failure> {
        let now = *self.now.lock();
        Ok(self.state.lock().get(&(rule.to_owned(), key.to_owned())).map_or(Value::Null, |record| record.value_at(now)))
    }
}

#[async_trait::async_trait]
impl HttpCaller for Fixtures {
    async fn call(&self, _: &Endpoint, request: &Http) -> Result<HttpResponse, Failure> {
        self.given_response(request, request.method.as_deref().unwrap_or("GET")).ok_or_else(|| {
            Failure::unavailable(format!(
                "endpoints are not called without a cluster, and no response is given for `{}`",
                request.endpoint
            ))
        })
    }
}

impl SimulatedEffects for Fixtures {
    fn write_state(&self, event: &Event, change: &SetState) {
        self.set_state(&event.rule, change);
    }

    fn current(&self, rule: &Rule, event: &Event) -> Option<Object> {
        let (watch, object) = (rule.watch(&event.source)?, self.latest(&event.subject())?);
        let is_same = event.object.as_ref()?.uid == object.uid && selects(watch, &object);
        as_watched(watch, &object).ok().filter(|_| is_same).map(Arc::unwrap_or_clone)
    }

    /// An action for which no response is given gets a 200 with no body.
    fn response_to(&self, action: &Http) -> HttpResponse {
        let given = self.given_response(action, action.method.as_deref().unwrap_or("POST"));
        given.unwrap_or_else(|| HttpResponse { status: 200, headers: Default::default(), body: Value::from("") })
    }
}
