//! Reads events: our own, and the events or bare objects that `kubectl get -o json` prints.

use std::collections::HashMap;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use crate::model::contract::EventType;
use crate::model::event::{Event, never_has_object};
use crate::model::object;
use crate::model::object::Object;
use crate::util::json::fields_of;
use crate::util::{clock, text};

/// Why one event of a recording cannot be played.
#[derive(Debug, PartialEq)]
pub struct RecordingError {
    pub line: usize,
    pub cause: String,
}

impl RecordingError {
    pub fn in_file(&self, file: impl std::fmt::Display) -> String {
        format!("{file}:{}: {}", self.line, self.cause)
    }
}

/// Past this much, the objects seen so far are forgotten, and the next change to each lacks `oldObject`.
const MAX_REMEMBERED_BYTES: usize = 512 << 20;

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Recorded {
    #[serde(rename = "type")]
    type_: Value,
    id: Option<String>,
    rule: Option<String>,
    source: Option<String>,
    time: Option<String>,
    attempt: Option<u32>,
    recovered: bool,
    data: Value,
}

/// Remembers the objects that it has read, to supply the `oldObject` that kubectl leaves out.
#[derive(Default)]
pub struct Recording {
    seen: HashMap<String, Arc<Object>>,
    bytes: usize,
}

impl Recording {
    /// Returns `None` for a bookmark.
    pub fn read(&mut self, json: &str) -> Result<Option<Event>, String> {
        let invalid = |error| format!("the event is not valid: {}", text::explain_json_error(&error));
        let fields = fields_of(json).map_err(invalid)?;
        if fields.contains_key("kind") && (fields.contains_key("metadata") || !fields.contains_key("object")) {
            return self.read_object(json).map(Some);
        }
        let recorded: Recorded = serde_json::from_str(json).map_err(invalid)?;
        let type_ = match recorded.type_.as_str().ok_or("the event has no `type`; give one such as Added")? {
            "BOOKMARK" => return Ok(None),
            "ERROR" => {
                return Err("the recorded watch failed here, so changes may be missing; remove this event".into());
            }
            "ADDED" => EventType::Added,
            "MODIFIED" => EventType::Modified,
            "DELETED" => EventType::Deleted,
            _ => EventType::deserialize(&recorded.type_)
                .map_err(|error| format!("in `type`: {}", text::explain_json_error(&error)))?,
        };
        let parse = |field: &str| {
            fields
                .get(field)
                .map(|raw| Object::parse(raw).map(Arc::new).map_err(|error| format!("in `{field}`: {error}")))
                .transpose()
        };
        let object = parse("object")?;
        if object.is_none() && !never_has_object(type_) && type_ != EventType::Resync {
            return Err(format!("the {type_} event has no `object`"));
        }
        let previous = object.as_ref().and_then(|object| self.remember(object, type_ != EventType::Deleted));
        let mut old_object = parse("oldObject")?;
        if old_object.is_none() && recorded.type_ == "MODIFIED" {
            old_object = previous;
        }
        Ok(Some(Event {
            id: recorded.id.unwrap_or_default(),
            rule: recorded.rule.unwrap_or_default().into(),
            source: recorded.source.unwrap_or_default().into(),
            time: recorded.time.unwrap_or_else(clock::now_as_text),
            attempt: recorded.attempt.unwrap_or(1),
            recovered: recorded.recovered,
            data: recorded.data.into(),
            caused_by: None,
            old_object,
            object,
            type_,
        }))
    }

    /// An object is `Added` when it is first seen, and then `Modified`. Nothing shows that it has been deleted.
    fn read_object(&mut self, json: &str) -> Result<Event, String> {
        let object = Arc::new(Object::parse(json).map_err(|error| error.to_string())?);
        let old_object = self.remember(&object, true).filter(|previous| previous.uid == object.uid);
        Ok(Event {
            type_: if old_object.is_some() { EventType::Modified } else { EventType::Added },
            time: clock::now_as_text(),
            attempt: 1,
            object: Some(object),
            old_object,
            ..Event::default()
        })
    }

    /// The Namespace of the event's object, if the recording has shown it.
    pub fn namespace_of(&self, event: &Event) -> Option<&Object> {
        let name = event.object.as_ref()?.namespace()?;
        self.seen.get(&format!("v1 {}", object::describe("Namespace", None, name))).map(Arc::as_ref)
    }

    /// Returns the object's previous version.
    fn remember(&mut self, object: &Arc<Object>, present: bool) -> Option<Arc<Object>> {
        let key = format!("{} {object}", object.api_version);
        let previous = self.seen.remove(&key);
        if let Some(previous) = &previous {
            self.bytes -= previous.json().len();
        }
        if self.bytes > MAX_REMEMBERED_BYTES {
            *self = Self::default();
        }
        if present {
            self.bytes += object.json().len();
            self.seen.insert(key, object.clone());
        }
        previous
    }
}
