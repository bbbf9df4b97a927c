//! What filters and triggers can see: a cluster when the host runs, fixtures when it does not.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::Value;

use crate::k8s::{Selection, check_segment};
use crate::model::contract::{Http, HttpResponse, Level};
use crate::model::event::{Event, log_event};
use crate::model::failure::Failure;
use crate::model::kinds::Resource;
use crate::model::object::Object;
use crate::model::{kinds, object};
use crate::plugin::LogLine;
use crate::rule::{Access, Allow, Endpoint, Rule};

/// Reads only, and is asked nothing that the rule's `allow` and `endpoints` do not cover.
#[async_trait::async_trait]
pub trait QueryBackend: Send + Sync {
    async fn resolve(&self, api_version: &str, kind: &str) -> Result<Arc<Resource>, Failure>;

    /// Whether `name`, written without an `apiVersion`, stands for `resource`.
    async fn means(&self, name: &str, resource: &Resource) -> Result<bool, Failure>;

    fn default_namespace(&self) -> &str;

    async fn get(&self, selection: &Selection, name: &str) -> Result<Option<Object>, Failure>;

    async fn list(&self, selection: &Selection) -> Result<Vec<Object>, Failure>;

    /// A read under the `list` verb of `grant`, which a watch may answer. With a `name`, of that object alone.
    async fn watched(&self, selection: &Selection, name: Option<&str>, _grant: &Allow) -> Result<Vec<Object>, Failure> {
        self.list(&name.map_or_else(|| selection.clone(), |name| selection.named(name))).await
    }

    fn state(&self, rule: &str, key: &str) -> Result<Value, Failure>;

    async fn http(&self, endpoint: &Endpoint, request: &Http) -> Result<HttpResponse, Failure>;
}

/// One event on its way through one version of a rule.
pub struct EventContext {
    pub rule: Arc<Rule>,
    pub event: Event,
    pub world: Arc<dyn QueryBackend>,
    logs: Mutex<Vec<(String, LogLine)>>,
}

impl EventContext {
    pub fn new(rule: Arc<Rule>, event: Event, world: Arc<dyn QueryBackend>) -> Arc<Self> {
        Arc::new(Self { rule, event, world, logs: Mutex::default() })
    }

    pub fn keep_logs(&self, plugin: &str, lines: Vec<LogLine>) {
        self.logs.lock().extend(lines.into_iter().map(|line| (plugin.to_owned(), line)));
    }

    /// What plugins have logged since this was last called, each line with its plugin's path.
    pub fn take_logs(&self) -> Vec<(String, LogLine)> {
        std::mem::take(&mut self.logs.lock())
    }

    pub fn write_logs(&self) {
        self.take_logs().iter().for_each(|(plugin, line)| write_log(&self.event, Some(plugin), line.level, &line.text));
    }

    /// The kind that an action or a query names.
    pub async fn resolve(&self, api_version: &str, kind: &str) -> Result<Arc<Resource>, Failure> {
        kinds::check_api_version(api_version).map_err(Failure::invalid)?;
        self.world.resolve(api_version, kind).await.map_err(|failure| {
            // It is no use waiting for a kind that the rule could not use anyway.
            let assumed = Resource::assume(api_version, kind, true);
            match self.rule.allow.iter().any(|entry| assumed.answers_to(&entry.kind)) {
                true => failure,
                false => Failure::denied(format!(
                    "the rule's `allow` has no entry for {}",
                    crate::util::text::clip(kind, 100)
                )),
            }
        })
    }

    /// The namespace of an object of this kind: the one named, the event's, or the host's own.
    pub fn namespace_for(&self, resource: &Resource, named: Option<&str>) -> Result<Option<String>, Failure> {
        if !resource.namespaced {
            return Ok(None);
        }
        let namespace =
            named.filter(|name| !name.is_empty()).or(self.event.namespace()).unwrap_or(self.world.default_namespace());
        check_segment("namespace", namespace).map_err(Failure::invalid)?;
        Ok(Some(namespace.to_owned()))
    }

    /// The `allow` entries that cover `access`. There is at least one.
    pub async fn permit(&self, access: Access<'_>) -> Result<Vec<&Allow>, Failure> {
        access.name.map_or(Ok(()), |name| check_segment("name", name)).map_err(Failure::invalid)?;
        let mut entries = Vec::new();
        for entry in
            self.rule.allow.iter().filter(|entry| access.resource.answers_to(&entry.kind) && entry.covers(&access))
        {
            let same_kind = match entry.api_version() {
                Some(api_version) => kinds::group_of(api_version) == access.resource.group(),
                None => self.world.means(&entry.kind, access.resource).await?,
            };
            entries.extend(same_kind.then_some(entry));
        }
        if entries.is_empty() { Err(denial(&access)) } else { Ok(entries) }
    }
}

fn denial(Access { verb, resource, namespace, name, subresource }: &Access) -> Failure {
    let what = object::describe(&resource.kind, *namespace, name.unwrap_or("*"));
    let (part, field) = match subresource {
        Some(name) => (format!("the {name} of "), format!(", subresources: [{name}]")),
        None => Default::default(),
    };
    Failure::denied(format!(
        "the rule's `allow` does not cover {verb} on {part}{what}; if that is meant, add {{apiVersion: {}, kind: {}, verbs: [{verb}]{field}}}",
        resource.api_version, resource.kind
    ))
}

/// Logs a line on behalf of a rule or its plugin.
pub fn write_log(event: &Event, plugin: Option<&str>, level: Level, text: &str) {
    if let Some((witness, plugin)) = crate::pipeline::witness::get().zip(plugin) {
        return witness.logged(event, plugin, LogLine { level, text: text.to_owned() });
    }
    match level {
        Level::Debug => log_event!(debug, event, plugin, "{text}"),
        Level::Info => log_event!(info, event, plugin, "{text}"),
        Level::Warn => log_event!(warn, event, plugin, "{text}"),
        Level::Error => log_event!(error, event, plugin, "{text}"),
    }
}
