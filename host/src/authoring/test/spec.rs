//! A test file as it is written. The doc comments here become the descriptions in the JSON schema.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::authoring::offline::LogFixture;
use crate::model::contract::{Action, EventType};
use crate::rule::yaml::{Located, TextOr, or_empty};
use crate::util::units::Period;

/// An object, or the path of a file that contains it.
pub type Manifest = Located<TextOr<Map<String, Value>>>;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "Test cases")]
pub struct TestDocument {
    /// The rule under test. Needed unless it is the only one in this file's directory.
    pub rule: Option<Located<String>>,
    pub cases: Vec<Located<Case>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Case {
    /// What the case shows.
    pub name: String,
    /// Defaults to Modified when `oldObject` is given, else to Added.
    #[serde(rename = "type")]
    pub type_: Option<EventType>,
    /// A manifest, or the path of one relative to this file.
    pub object: Option<Manifest>,
    /// The object before the change: a manifest, or the path of one.
    pub old_object: Option<Manifest>,
    /// Instead of `type`, `object` and `oldObject`: a whole event, or the path of a recording.
    /// `events.jsonl#3` is the third event in that file, and `events.jsonl#ID` the one with that id.
    pub event: Option<Located<TextOr<EventSpec>>>,
    /// What `get` and `list` queries see: manifests, or paths of files with any number of them.
    #[serde(default, deserialize_with = "or_empty")]
    pub objects: Vec<Manifest>,
    /// The rule's state before the event.
    #[serde(default, deserialize_with = "or_empty")]
    pub state: BTreeMap<String, Value>,
    /// Responses to `http` queries, and for the `saveAs` of `http` actions. The first that matches is used.
    #[serde(default, deserialize_with = "or_empty")]
    pub http: Vec<Located<HttpFixture>>,
    /// Responses to `logs` queries. The first that matches is used.
    #[serde(default, deserialize_with = "or_empty")]
    pub logs: Vec<LogFixture>,
    /// What happens after the first event. `expect` covers all of it.
    #[serde(default, deserialize_with = "or_empty")]
    pub then: Vec<Located<Step>>,
    /// `kreflex test --update` writes this from what happens.
    #[serde(default, deserialize_with = "or_empty")]
    pub expect: Expect,
}

/// Any of `wait`, `objects` and an event, which take effect in that order.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Step {
    /// Lets this much time pass, in which `for`, `dedupe`, `batch` and `requeueAfter` run their course.
    pub wait: Option<Period>,
    /// Replaces what `get` and `list` queries see.
    pub objects: Option<Vec<Manifest>>,
    /// Defaults to Modified for an object that the case has shown before, else to Added.
    #[serde(rename = "type")]
    pub type_: Option<EventType>,
    pub object: Option<Manifest>,
    /// Defaults to the object as the case has last shown it.
    pub old_object: Option<Manifest>,
    pub event: Option<Located<TextOr<EventSpec>>>,
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct EventSpec {
    /// Defaults to Modified when `oldObject` is given, else to Added.
    #[serde(rename = "type")]
    pub type_: Option<EventType>,
    pub object: Option<Manifest>,
    pub old_object: Option<Manifest>,
    #[serde(default)]
    pub data: Value,
    /// Defaults to every source that wants the event.
    pub source: Option<String>,
    /// Defaults to one derived from the event.
    pub id: Option<String>,
    /// In RFC 3339. Defaults to the start of 2026.
    pub time: Option<String>,
    pub attempt: Option<u32>,
    #[serde(default)]
    pub recovered: bool,
    /// Ignored; recorded events have it.
    #[serde(default, rename = "rule")]
    _rule: Value,
    /// Ignored; each plugin gets its config from the rule.
    #[serde(default, rename = "config")]
    _config: Value,
}

impl EventSpec {
    pub fn of(type_: Option<EventType>, object: Option<Manifest>, old_object: Option<Manifest>) -> Self {
        Self { type_, object, old_object, ..Self::default() }
    }
}

/// The response to the `http` queries and actions that match `endpoint`, `method` and `path`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HttpFixture {
    /// One of the rule's endpoints.
    pub endpoint: String,
    /// Defaults to any.
    pub method: Option<String>,
    /// With its query string. Defaults to any.
    pub path: Option<String>,
    /// Defaults to 200.
    pub status: Option<u16>,
    #[serde(default, deserialize_with = "or_empty")]
    pub headers: BTreeMap<String, String>,
    #[serde(default)]
    pub body: Value,
}

#[derive(Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Expect {
    /// Defaults to `error` when `error` is given, else to `pass`.
    pub verdict: Option<Verdict>,
    /// All the actions that the triggers return, in order.
    pub actions: Option<Vec<Action>>,
    /// Where `actions` is given, leaving this out expects none.
    pub requeue_after: Option<Period>,
    /// A part of the error's text.
    pub error: Option<String>,
    /// Each text must be part of some line that a plugin logs.
    #[serde(default, deserialize_with = "or_empty")]
    pub logs: Vec<String>,
}

/// What becomes of the event. With several sources or events, the last of their verdicts in this list applies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// No source wants the event.
    #[default]
    Ignored,
    /// A filter, `for` or `dedupe` stops the event.
    Filtered,
    /// `for` or `batch` still holds the event back when the case ends.
    Waiting,
    /// The event passes the filters, and every trigger returns a valid outcome.
    Pass,
    /// A filter or a trigger fails.
    Error,
}
