//! The records of history, which are **stored** and are also what `kreflex history --json` prints.

use std::io::Write;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use crate::k8s::ObjectRef;
use crate::model::contract::EventType;
use crate::model::event::Event;
use crate::model::failure::Failure;
use crate::model::object::{FieldPath, Object};
use crate::util::clock::{self, Millis};
use crate::util::text;

const MAX_PATH_BYTES: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Outcome {
    Filtered,
    Merged,
    Delivered,
    Dead,
    Dropped,
    /// The event has further records, or will have.
    Pending,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Named {
    /// `Kind namespace/name`, or else the name of a source or an endpoint.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub object: String,
    /// Empty unless this is a Kubernetes object.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub api_version: String,
}

impl From<&Object> for Named {
    fn from(object: &Object) -> Self {
        Self { object: object.to_string(), api_version: object.api_version.clone() }
    }
}

impl From<&ObjectRef> for Named {
    fn from(target: &ObjectRef) -> Self {
        Self { object: target.to_string(), api_version: target.resource.api_version.clone() }
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub rule: String,
    /// Empty if no version of the rule was running.
    pub version: String,
    pub event: String,
    #[serde(rename = "type")]
    pub type_: EventType,
    #[serde(flatten)]
    pub subject: Named,
    pub outcome: Outcome,
    pub detail: String,
    pub attempts: u32,
    pub actions: Vec<ActionRecord>,
    /// The objects of a `Batch`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub members: Vec<Named>,
}

impl Record {
    pub(super) fn new(event: &Event, version: &str, outcome: Outcome, detail: String) -> Self {
        let source = || Named { object: event.source.to_string(), ..Named::default() };
        Self {
            rule: event.rule.to_string(),
            version: version.to_owned(),
            event: event.id.clone(),
            type_: event.type_,
            subject: event.object.as_deref().map_or_else(source, Named::from),
            outcome,
            detail,
            attempts: event.attempt.max(1),
            actions: Vec::new(),
            members: Vec::new(),
        }
    }

    /// Returns the event's object, those of its batch, and the targets of its actions.
    pub fn objects(&self) -> impl Iterator<Item = &Named> {
        std::iter::once(&self.subject).chain(&self.members).chain(self.actions.iter().map(|action| &action.target))
    }

    /// Writes the [`Line`].
    pub fn write(&self, time: Millis, lane: u32, line: &mut Vec<u8>) {
        let mark = if self.outcome == Outcome::Pending { Line::PENDING } else { Line::LAST };
        // Neither can fail on a vector, with no map among the fields.
        let _ = write!(line, "{time}\t{mark}\t{}/{lane:x}\t", self.event);
        let _ = serde_json::to_writer(line, self);
    }
}

/// A record as it is stored. The fields before its JSON let a reader pass over it without parsing that.
pub struct Line<'a> {
    pub time: Millis,
    pub is_last: bool,
    /// The same for all records of one event in one lane.
    pub group: &'a str,
    pub json: &'a str,
}

impl<'a> Line<'a> {
    const PENDING: &'static str = "+";
    const LAST: &'static str = ".";

    pub fn parse(line: &'a [u8]) -> Option<Self> {
        let mut fields = str::from_utf8(line).ok()?.splitn(4, '\t');
        let time = fields.next()?.parse().ok()?;
        let (is_last, group, json) = (fields.next()? == Self::LAST, fields.next()?, fields.next()?);
        json.ends_with('}').then_some(Self { time, is_last, group, json })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ActionResult {
    Done,
    /// The objects were as wanted already.
    Unchanged,
    /// The object was gone, replaced or there already.
    Skipped,
    Failed,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ActionRecord {
    pub action: String,
    #[serde(flatten)]
    pub target: Named,
    pub result: ActionResult,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub error: String,
    pub duration_ms: u64,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub paths: Vec<String>,
    pub attempt: u32,
}

impl ActionRecord {
    pub fn new(action: &str, target: Named, started: Instant, result: Result<ActionResult, &Failure>) -> Self {
        Self {
            action: action.to_owned(),
            target,
            result: result.unwrap_or(ActionResult::Failed),
            error: result.err().map_or("", Failure::summary).to_owned(),
            duration_ms: clock::millis(started.elapsed()),
            paths: Vec::new(),
            attempt: 1,
        }
    }

    pub fn with_paths(self, paths: &[FieldPath]) -> Self {
        let as_text =
            |path: &FieldPath| text::clip(path.to_string().trim_start_matches('.'), MAX_PATH_BYTES).into_owned();
        let paths = if self.result == ActionResult::Done { paths.iter().map(as_text).collect() } else { Vec::new() };
        Self { paths, ..self }
    }

    /// Whether it has changed something in the cluster or called an endpoint.
    pub fn has_effect(&self) -> bool {
        self.result == ActionResult::Done && !self.target.object.is_empty()
    }
}
