//! The world as one trigger sees it: reads come from watches, and are noted as its dependencies.

use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::Value;

use super::Services;
use crate::k8s::Selection;
use crate::model::contract::{Http, HttpResponse};
use crate::model::failure::Failure;
use crate::model::kinds::Resource;
use crate::model::object::Object;
use crate::pipeline::context::QueryBackend;
use crate::pipeline::journal::{Entry, Journal, Read};
use crate::pipeline::query;
use crate::pipeline::source::{EventSink, InformerSpec};
use crate::rule::{Allow, Endpoint, FieldSelector, LabelSelector};

pub struct Reading {
    services: Arc<Services>,
    journal: Arc<Journal>,
    /// The entry and the trigger to run again when something that is read changes.
    dependent: Option<(Entry, usize)>,
    /// The ids of the reads made so far.
    pub made: Mutex<HashSet<String>>,
}

impl Reading {
    pub fn new(services: &Arc<Services>, journal: &Arc<Journal>, dependent: Option<(Entry, usize)>) -> Arc<Self> {
        Arc::new(Self { services: services.clone(), journal: journal.clone(), dependent, made: Mutex::default() })
    }

    /// With a `name`, at most that one object. `grant` decides how wide a watch may be.
    pub async fn read(
        &self,
        selection: &Selection,
        name: Option<&str>,
        grant: &Allow,
        owned: bool,
    ) -> Result<Vec<Object>, Failure> {
        let direct = || async {
            self.services.list(&name.map_or_else(|| selection.clone(), |name| selection.named(name))).await
        };
        let Some(sources) = self.services.sources.get() else { return direct().await };
        let namespace = selection.namespace.as_deref();
        let sink: Arc<dyn EventSink> = self.journal.clone();
        let view = sources.read_cache(&self.journal.name, view_for(selection, grant), &sink).await?;
        let labels: LabelSelector = selection.labels.parse().map_err(Failure::invalid)?;
        let fields: FieldSelector = selection.fields.parse().map_err(Failure::invalid)?;
        if let Some((entry, trigger)) = &self.dependent {
            let read = Read {
                view: view.id().to_owned(),
                namespace: namespace.unwrap_or_default().to_owned(),
                name: name.unwrap_or_default().to_owned(),
                labels: labels.clone(),
                fields: fields.clone(),
                owned,
            };
            self.made.lock().insert(read.id());
            self.journal.depend(entry, *trigger, read);
        }

        // The server is asked without the field selector too, so that any field works either way.
        let (mut found, mut bytes) = (Vec::new(), 0);
        match name {
            Some(_) if !view.is_fresh() => return direct().await,
            Some(name) => found.extend(view.get(namespace, name)?),
            None if !view.is_fresh() => {
                found = self.services.list(&Selection { fields: String::new(), ..selection.clone() }).await?;
                found.retain(|object| fields.matches(object));
            }
            None => {
                let visit = |object: Object| {
                    if labels.matches(&object) && fields.matches(&object) {
                        bytes += object.json().len();
                        found.push(object);
                    }
                    query::check_list_size(bytes)
                };
                view.each(namespace, visit).await?;
            }
        }
        Ok(found)
    }
}

/// One watch serves all the reads that a grant allows: of its namespace if that is named outright.
fn view_for(selection: &Selection, grant: &Allow) -> InformerSpec {
    let namespace = selection.namespace.as_deref().filter(|_| grant.namespaces.exact().is_some());
    let secret_data = selection.secret_data && selection.resource.is_secret();
    let all = Selection { secret_data, ..Selection::all(selection.resource.clone(), namespace) };
    InformerSpec::new(all, &grant.namespaces, &grant.names)
}

#[async_trait::async_trait]
impl QueryBackend for Reading {
    async fn resolve(&self, api_version: &str, kind: &str) -> Result<Arc<Resource>, Failure> {
        self.services.resolve(api_version, kind).await
    }

    async fn means(&self, name: &str, resource: &Resource) -> Result<bool, Failure> {
        self.services.means(name, resource).await
    }

    fn default_namespace(&self) -> &str {
        self.services.default_namespace()
    }

    async fn get(&self, selection: &Selection, name: &str) -> Result<Option<Object>, Failure> {
        self.services.get(selection, name).await
    }

    async fn list(&self, selection: &Selection) -> Result<Vec<Object>, Failure> {
        self.services.list(selection).await
    }

    async fn watched(&self, selection: &Selection, name: Option<&str>, grant: &Allow) -> Result<Vec<Object>, Failure> {
        self.read(selection, name, grant, false).await
    }

    fn state(&self, rule: &str, key: &str) -> Result<Value, Failure> {
        self.services.state(rule, key)
    }

    async fn http(&self, endpoint: &Endpoint, request: &Http) -> Result<HttpResponse, Failure> {
        self.services.http(endpoint, request).await
    }
}
