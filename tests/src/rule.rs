//! Builds rule documents.

use std::fmt;

use serde_json::{Value, json};

use crate::objects::{Json, label, object};

/// The literal action that posts the whole event to the endpoint `sink`.
pub fn forward_event() -> Value {
    json!({"http": {"endpoint": "sink", "body": "${event}"}})
}

/// A rule document. `Display` prints JSON, which is also YAML.
#[derive(Clone, Debug)]
#[must_use]
pub struct Rule(Value);

impl Rule {
    /// Watches ConfigMaps everywhere and logs each event's type and object name.
    pub fn new(name: &str) -> Self {
        Self(object("kreflex.dev/v1", "Rule", name))
            .spec(json!({"sources": [{"watch": {"kind": "ConfigMap"}}]}))
            .actions(json!([{"log": {"message": "${event.type} ${object.metadata.name}"}}]))
    }

    pub fn name(&self) -> &str {
        self.0.name()
    }

    pub fn object(self) -> Value {
        self.0
    }

    pub fn label(self, key: &str, value: &str) -> Self {
        Self(self.0.with(label(key, value)))
    }

    pub fn shard(self, shard: &str) -> Self {
        self.label("kreflex.dev/shard", shard)
    }

    /// Merges a patch into `spec`.
    pub fn spec(self, patch: Value) -> Self {
        Self(self.0.with(json!({"spec": patch})))
    }

    /// Merges a patch into the first source's `watch`.
    pub fn watch(mut self, patch: Value) -> Self {
        let watch = &mut self.0["spec"]["sources"][0]["watch"];
        *watch = watch.take().with(patch);
        self
    }

    /// Asks for `Existing` and `Left` as well as the default events.
    pub fn every_event(self) -> Self {
        self.watch(json!({"events": ["Existing", "Added", "Modified", "Deleted", "Left"]}))
    }

    pub fn cel(self, expression: &str) -> Self {
        self.filter(json!({"cel": expression}))
    }

    pub fn filter(self, filter: Value) -> Self {
        self.push("filters", filter)
    }

    /// Makes these literal actions the only trigger.
    pub fn actions(mut self, actions: Value) -> Self {
        self.0["spec"]["triggers"] = json!([{"actions": actions}]);
        self
    }

    /// Makes this plugin the only trigger.
    pub fn plugin(self, path: &str) -> Self {
        self.spec(json!({"triggers": [{"plugin": path}]}))
    }

    /// Adds a trigger after those that the rule has.
    pub fn then(self, trigger: Value) -> Self {
        self.push("triggers", trigger)
    }

    pub fn allow(self, entry: Value) -> Self {
        self.push("allow", entry)
    }

    /// Merges a patch into `delivery`.
    pub fn delivery(self, patch: Value) -> Self {
        self.spec(json!({"delivery": patch}))
    }

    /// Merges a patch into the endpoint of this name.
    pub fn endpoint(self, name: &str, patch: Value) -> Self {
        self.spec(json!({"endpoints": {name: patch}}))
    }

    fn push(mut self, list: &str, entry: Value) -> Self {
        match &mut self.0["spec"][list] {
            Value::Array(entries) => entries.push(entry),
            absent => *absent = json!([entry]),
        }
        self
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#}", self.0)
    }
}
