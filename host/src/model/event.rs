//! An event as the host carries it: the objects stay as the JSON text that the server sent.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::model::contract::EventType;
use crate::model::data::Data;
use crate::model::object::Object;
use crate::util::json::Writer;

pub fn never_has_object(type_: EventType) -> bool {
    matches!(type_, EventType::Schedule | EventType::Webhook | EventType::Startup | EventType::Batch)
}

/// The serialised fields are **stored** in journal entries, with the objects beside them as text.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Event {
    pub id: String,
    #[serde(rename = "type")]
    pub type_: EventType,
    pub rule: Arc<str>,
    pub source: Arc<str>,
    pub time: String,
    pub attempt: u32,
    pub recovered: bool,
    pub data: Data,
    #[serde(skip)]
    pub object: Option<Arc<Object>>,
    #[serde(skip)]
    pub old_object: Option<Arc<Object>>,
    /// The write id of the change to another object that caused this event, for loop detection.
    #[serde(skip)]
    pub caused_by: Option<String>,
}

/// Why a `Resync` is given. Plugins see this as `data.reason`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ResyncReason {
    /// The source's `resync` period has passed.
    Period,
    /// A new version of a rule with `reconcile` has loaded.
    Reload,
    /// A trigger asked for it with `requeueAfter`.
    Requeue,
    /// An object that a trigger read has changed.
    Dependency,
    /// Someone has run `kreflex resync`.
    Manual,
}

impl ResyncReason {
    pub fn to_data(self) -> Data {
        serde_json::json!({"reason": self}).into()
    }
}

impl Event {
    /// Returns the JSON that a plugin with this `config`, itself JSON, receives.
    pub fn to_json(&self, config: &str) -> String {
        self.render(json_or_null(&self.object), json_or_null(&self.old_object), config)
    }

    pub fn to_json_without_old_object(&self, config: &str) -> String {
        self.render(json_or_null(&self.object), "null", config)
    }

    /// Returns the JSON with null for both objects, for readers that do not use them.
    pub fn to_json_without_objects(&self) -> String {
        self.render("null", "null", "{}")
    }

    fn render(&self, object: &str, old_object: &str, config: &str) -> String {
        let mut out =
            Writer::with_capacity(object.len() + old_object.len() + config.len() + self.data.json().len() + 320);
        out.string("id", &self.id);
        out.string("type", self.type_.name());
        out.string("rule", &self.rule);
        out.string("source", &self.source);
        out.string("time", &self.time);
        out.raw("attempt", &self.attempt.to_string());
        out.raw("recovered", if self.recovered { "true" } else { "false" });
        out.raw("data", self.data.json());
        out.raw("object", object);
        out.raw("oldObject", old_object);
        out.raw("config", config);
        out.finish()
    }

    /// Returns what the event is about: `Kind namespace/name`, or the source's name if there is no object.
    pub fn subject(&self) -> String {
        self.object.as_ref().map_or_else(|| self.source.to_string(), |object| object.to_string())
    }

    /// Returns the default namespace for the event's actions: the object's, or the object itself if it is a Namespace.
    pub fn namespace(&self) -> Option<&str> {
        let object = self.object.as_ref()?;
        if object.api_version == "v1" && object.kind == "Namespace" {
            return Some(&object.name);
        }
        object.namespace()
    }

    /// Whether the triggers get the event whatever the filters say: a `Deleting`, a `Batch`, or a `Resync` that they asked for.
    pub fn skips_filters(&self) -> bool {
        match self.type_ {
            EventType::Resync => matches!(self.resync_reason(), Some(ResyncReason::Requeue | ResyncReason::Dependency)),
            type_ => matches!(type_, EventType::Deleting | EventType::Batch),
        }
    }

    pub fn resync_reason(&self) -> Option<ResyncReason> {
        if self.type_ == EventType::Resync { self.data.field(&["reason"]) } else { None }
    }

    /// Whether the source no longer has the object.
    pub fn is_removal(&self) -> bool {
        matches!(self.type_, EventType::Deleted | EventType::Left)
    }
}

pub fn json_or_null(object: &Option<Arc<Object>>) -> &str {
    object.as_ref().map_or("null", |object| object.json())
}

/// Logs a line that names the event's rule, object and id.
macro_rules! log_event {
    ($level:ident, $event:expr, $($rest:tt)+) => {
        tracing::$level!(rule = %$event.rule, object = %$event.subject(), event = %$event.id, $($rest)+)
    };
}
pub(crate) use log_event;

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::model::contract;

    #[test]
    fn an_events_json_is_exactly_the_contract() {
        let object = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}});
        let event = Event {
            rule: "a \"rule\"".into(),
            object: Some(Arc::new(Object::parse(&object.to_string()).unwrap())),
            ..Event::default()
        };
        let json = event.to_json(r#"{"n":1}"#);
        let typed: contract::Event = serde_json::from_str(&json).unwrap();
        assert_eq!((&typed.object, &typed.config), (&object, &json!({"n": 1})));
        assert_eq!(json!(typed), serde_json::from_str::<Value>(&json).unwrap());

        let other = Event { attempt: 3, recovered: true, data: json!({"a": [1]}).into(), ..event };
        assert_eq!(json!(serde_json::from_str::<Event>(&other.to_json("{}")).unwrap()), json!(other));
    }
}
