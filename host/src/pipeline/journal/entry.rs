//! What is saved of a pending event.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::model::contract::EventType;
use crate::model::event::Event;
use crate::model::object::Object;
use crate::pipeline::source::SourceEvent;
use crate::util::clock::Millis;

/// No JSON text holds this byte.
const SEPARATOR: u8 = 0;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    pub arrival: SourceEvent,
    pub key: String,
    /// Whether it has passed the filters.
    pub screened: bool,
    /// It came while the rule could not run, so the version that runs it may not want it.
    pub unattended: bool,
    pub purpose: Purpose,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Purpose {
    /// For the filters, and then every trigger.
    Event,
    /// For one trigger, on the object as it is by then, unless that was `gone` from the start.
    Recall { trigger: usize, gone: bool, because: Option<String> },
    /// For the host, to undo the rule's ties to the object if it is gone or no longer watched.
    Farewell,
}

impl Purpose {
    pub fn trigger(&self) -> Option<usize> {
        if let Self::Recall { trigger, .. } = self { Some(*trigger) } else { None }
    }
}

impl Entry {
    /// What children and reads are kept under: the object's UID, or else the source's name.
    pub fn parent(&self) -> &str {
        let event = &self.arrival.event;
        event.object.as_ref().map_or(&event.source, |object| &object.uid)
    }

    pub fn reader(&self, trigger: usize) -> String {
        match self.arrival.event.object {
            Some(_) => format!("{}/{trigger}", self.parent()),
            None => format!("{}/{trigger}-{}", self.parent(), super::lane_of(&self.key)),
        }
    }

    pub fn is_gone(&self) -> bool {
        self.arrival.event.is_removal() || matches!(self.purpose, Purpose::Recall { gone: true, .. })
    }

    /// The Resync that runs `trigger` again.
    pub fn recalled(&self, trigger: usize, reason: &str) -> Self {
        let gone = self.is_gone();
        let mut entry = self.sequel(Purpose::Recall { trigger, gone, because: None }, EventType::Resync, gone);
        entry.arrival.event.data = serde_json::json!({"reason": reason});
        entry
    }

    pub fn farewell(&self) -> Self {
        let is_deleted = self.arrival.event.type_ == EventType::Deleted;
        self.sequel(Purpose::Farewell, if is_deleted { EventType::Deleted } else { EventType::Left }, false)
    }

    /// Of an object that will be read again, only the metadata is kept.
    fn sequel(&self, purpose: Purpose, type_: EventType, whole: bool) -> Self {
        let SourceEvent { event, origin, .. } = &self.arrival;
        let reduce = |object: &Arc<Object>| if whole { None } else { object.metadata_only().ok().map(Arc::new) };
        let object = event.object.as_ref().map(|object| reduce(object).unwrap_or_else(|| object.clone()));
        let event = Event { type_, object, rule: event.rule.clone(), source: event.source.clone(), ..Event::default() };
        let arrival = SourceEvent { event, origin: origin.clone(), departure: None, bulk: false };
        Self { arrival, key: self.key.clone(), screened: true, unattended: false, purpose }
    }
    /// Appends the entry's JSON, its object and its old object.
    pub fn encode(&self, mut bytes: Vec<u8>) -> Vec<u8> {
        // It holds no map with other than string keys, so it always serialises.
        let _ = serde_json::to_writer(&mut bytes, self);
        for object in [&self.arrival.event.object, &self.arrival.event.old_object] {
            bytes.push(SEPARATOR);
            bytes.extend_from_slice(object.as_ref().map_or("", |object| object.json()).as_bytes());
        }
        bytes
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let mut ends = memchr::memchr_iter(SEPARATOR, bytes);
        let (first, second) = (ends.next()?, ends.next()?);
        let object = |bytes: &[u8]| {
            if bytes.is_empty() { Some(None) } else { Object::decode(bytes).map(Arc::new).map(Some) }
        };
        let mut entry: Self = serde_json::from_slice(&bytes[..first]).ok()?;
        entry.arrival.event.object = object(&bytes[first + 1..second])?;
        entry.arrival.event.old_object = object(&bytes[second + 1..])?;
        Some(entry)
    }
}

/// How far an entry has got. One that has not been touched has the default.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Progress {
    /// The position in the rule of the trigger whose turn it is.
    pub trigger: usize,
    /// Set while that trigger's result is saved: how many of its actions are done.
    pub actions_done: Option<usize>,
    /// The keys of that trigger's actions that were done under earlier results.
    pub finished: Vec<String>,
    /// The process that may have begun the next action. Another cannot know whether it took effect.
    pub begun_by: Option<String>,
    /// The key of an action that may have taken effect although it was not seen to.
    pub in_doubt: Option<String>,
    /// The key of the last action that met a conflict.
    pub conflicted: Option<String>,
    /// The object must be read again before the trigger is.
    pub stale: bool,
    /// It has served its wait as part of a loop.
    pub slowed: bool,
    /// A trigger has asked to be run again, so the finalizer stays on.
    pub requeued: bool,
    pub failures: u32,
    /// How many of the failures were of the kind that gets three tries.
    pub faults: u32,
    pub failing_since: Option<Millis>,
    pub not_before: Millis,
    /// The version of the rule that the wait is for. `None` if it holds for any.
    pub waiting_with: Option<String>,
}
