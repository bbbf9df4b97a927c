use serde::{Deserialize, Serialize};
use serde_json::Value;

/// What happened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(json_schema, derive(schemars::JsonSchema))]
pub enum EventType {
    /// The object was created, or began to match the selectors.
    #[default]
    Added,
    /// The object changed. The event carries `oldObject`.
    Modified,
    /// The object is gone from the cluster. The event carries its last known state.
    Deleted,
    /// The object still exists but no longer matches the selectors.
    Left,
    /// The object was already there when the source first listed.
    Existing,
    /// The object has a deletion timestamp and the rule's finalizer.
    Deleting,
    /// The object is delivered again, perhaps unchanged. `data.reason` says why.
    Resync,
    /// A schedule came due.
    Schedule,
    /// A webhook was called.
    Webhook,
    /// The host started.
    Startup,
    /// The events of one key in one window. `data` has the `key`, their `count` and the `events`.
    Batch,
}

impl EventType {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Added => "Added",
            Self::Modified => "Modified",
            Self::Deleted => "Deleted",
            Self::Left => "Left",
            Self::Existing => "Existing",
            Self::Deleting => "Deleting",
            Self::Resync => "Resync",
            Self::Schedule => "Schedule",
            Self::Webhook => "Webhook",
            Self::Startup => "Startup",
            Self::Batch => "Batch",
        }
    }
}

impl std::fmt::Display for EventType {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name())
    }
}

/// One occurrence, as filters and triggers see it. `O` is the object's type and `C` the config's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(json_schema, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct Event<O = Value, C = Value> {
    /// Unique per rule and occurrence, and the same on every retry.
    #[serde(default)]
    pub id: String,
    #[serde(rename = "type")]
    pub type_: EventType,
    #[serde(default)]
    pub rule: String,
    #[serde(default)]
    pub source: String,
    /// When the host observed the event, in RFC 3339.
    #[serde(default)]
    pub time: String,
    /// Counts from 1.
    #[serde(default = "first_attempt")]
    pub attempt: u32,
    /// Whether the host inferred the event by comparing a fresh list with saved state.
    #[serde(default)]
    pub recovered: bool,
    /// `null` for sources that have no object.
    pub object: O,
    pub old_object: Option<O>,
    #[serde(default)]
    pub data: Value,
    /// The called plugin's own config; `{}` when the rule sets none.
    pub config: C,
}

fn first_attempt() -> u32 {
    1
}
