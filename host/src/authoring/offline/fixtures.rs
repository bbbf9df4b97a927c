//! What an offline run has in place of a cluster, a store and endpoints.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::Value;

use super::routing::is_name_of;
use crate::k8s::Selection;
use crate::model::contract::{Http, HttpResponse, SetState};
use crate::model::event::Event;
use crate::model::failure::Failure;
use crate::model::kinds::{self, Resource};
use crate::model::object::{Object, Redactor};
use crate::pipeline::backend::{HttpCaller, ObjectReader, StateReader};
use crate::pipeline::executor::SimulatedEffects;
use crate::rule::{Endpoint, FieldSelector, LabelSelector};
use crate::store::rule_state::StateRecord;
use crate::util::clock::{self, Millis};
use crate::util::memory::Reservation;

#[derive(Default)]
pub struct Fixtures {
    pub objects: Vec<Object>,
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

    /// A time that does not parse leaves the clock as it is.
    pub(super) fn set_time(&self, time: &str) {
        if let Some(time) = clock::parse_rfc3339(time) {
            *self.now.lock() = time;
        }
    }

    pub fn set_state(&self, rule: &str, change: &SetState) {
        let key = (rule.to_owned(), change.key.clone());
        match StateRecord::new(change, *self.now.lock()) {
            Some(record) => self.state.lock().insert(key, record),
            None => self.state.lock().remove(&key),
        };
    }

    fn of_kind(&self, resource: &Resource) -> impl Iterator<Item = &Object> {
        self.objects.iter().filter(move |object| {
            object.kind == resource.kind && kinds::group_of(&object.api_version) == resource.group()
        })
    }

    fn selected(&self, selection: &Selection) -> Result<Vec<Object>, Failure> {
        let labels: LabelSelector = selection.labels.parse().map_err(Failure::invalid)?;
        let fields: FieldSelector = selection.fields.parse().map_err(Failure::invalid)?;
        let mut found = Vec::new();
        for object in self.of_kind(&selection.resource) {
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
            self.of_kind(&Resource::assume(api_version, kind, true)).all(|object| object.namespace().is_some());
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

    /// An action for which no response is given gets a 200 with no body.
    fn response_to(&self, action: &Http) -> HttpResponse {
        let given = self.given_response(action, action.method.as_deref().unwrap_or("POST"));
        given.unwrap_or_else(|| HttpResponse { status: 200, headers: Default::default(), body: Value::from("") })
    }
}
