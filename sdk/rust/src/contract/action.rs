use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::is_default;

/// What a trigger returns.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(json_schema, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Outcome {
    #[serde(default, skip_serializing_if = "is_default")]
    pub actions: Vec<Action>,
    /// Asks for a `Resync` after this long, such as `30s`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub requeue_after: Option<String>,
    /// Gives up on the event: it becomes a dead letter with this reason, and no action runs.
    #[serde(default, skip_serializing_if = "is_default")]
    pub fail: Option<String>,
}

/// Something for the host to do.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(json_schema, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub enum Action {
    Create(Create),
    Apply(Apply),
    Patch(Patch),
    Delete(Delete),
    Evict(Evict),
    Own(Own),
    KubeEvent(KubeEvent),
    Http(Http),
    SetState(SetState),
    Metric(Metric),
    Log(Log),
}

/// Names one Kubernetes object.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(json_schema, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Target {
    pub api_version: String,
    pub kind: String,
    /// Defaults to the event's namespace, else the host's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub namespace: Option<String>,
    pub name: String,
    /// Acts only on the object with this UID.
    #[serde(default, skip_serializing_if = "is_default")]
    pub uid: Option<String>,
}

/// Creates an object. With `generateName`, a retry never makes a second one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(json_schema, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Create {
    pub object: Value,
    #[serde(default, skip_serializing_if = "is_default")]
    pub if_exists: IfExists,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(json_schema, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum IfExists {
    #[default]
    Fail,
    Skip,
}

/// Server-side apply, with one field manager per rule.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(json_schema, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Apply {
    pub object: Value,
    /// Takes over fields that another manager owns.
    #[serde(default, skip_serializing_if = "is_default")]
    pub force: bool,
}

/// Patches an object or one of its subresources.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(json_schema, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Patch {
    pub target: Target,
    pub patch: Value,
    #[serde(rename = "type", default, skip_serializing_if = "is_default")]
    pub type_: PatchType,
    #[serde(default, skip_serializing_if = "is_default")]
    pub subresource: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(json_schema, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum PatchType {
    #[default]
    Merge,
    Json,
    Strategic,
}

/// Deletes an object. An object that is already gone counts as deleted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(json_schema, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Delete {
    pub target: Target,
    #[serde(default, skip_serializing_if = "is_default")]
    pub propagation: Option<Propagation>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(json_schema, derive(schemars::JsonSchema))]
pub enum Propagation {
    #[default]
    #[serde(alias = "background")]
    Background,
    #[serde(alias = "foreground")]
    Foreground,
    #[serde(alias = "orphan")]
    Orphan,
}

/// Evicts Pods, within their disruption budgets. Each is tried, and only those that are refused are tried again.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(json_schema, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Evict {
    pub targets: Vec<Target>,
}

/// Applies a set of objects and prunes those that the set no longer lists.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(json_schema, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Own {
    pub objects: Vec<Value>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub set: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub mode: OwnMode,
    /// Takes over an existing object of the same name, unless a loaded rule owns it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub adopt: bool,
    /// Puts each of `objects` in each of these namespaces. An empty list prunes the whole set.
    #[serde(default, skip_serializing_if = "is_default")]
    pub namespaces: Option<Vec<String>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(json_schema, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum OwnMode {
    #[default]
    Sync,
    /// Never recreates an object.
    Once,
    /// Also removes what others add outside `metadata` and `status`.
    Exact,
}

/// Records a Kubernetes Event on the event's object.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(json_schema, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct KubeEvent {
    pub reason: String,
    pub message: String,
    #[serde(rename = "type", default, skip_serializing_if = "is_default")]
    pub type_: KubeEventType,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(json_schema, derive(schemars::JsonSchema))]
pub enum KubeEventType {
    #[default]
    Normal,
    Warning,
}

/// Calls one of the rule's endpoints.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(json_schema, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Http {
    pub endpoint: String,
    /// Defaults to POST in an action and to GET in a query.
    #[serde(default, skip_serializing_if = "is_default")]
    pub method: Option<String>,
    /// Added to the endpoint's URL. It may end in a query string.
    #[serde(default, skip_serializing_if = "is_default")]
    pub path: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub headers: BTreeMap<String, String>,
    /// Sent as JSON.
    #[serde(default, skip_serializing_if = "is_default")]
    pub body: Option<Value>,
    /// Sent as it is, instead of `body`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub text: Option<String>,
    /// Sends the body as a CloudEvent: `true`, or a map of attributes such as `type` and `source`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cloud_event: Option<Value>,
    /// CEL on `response`. By default any 2xx status is success.
    #[serde(default, skip_serializing_if = "is_default")]
    pub success_when: Option<String>,
    /// The state key under which to save the response.
    #[serde(default, skip_serializing_if = "is_default")]
    pub save_as: Option<String>,
}

/// Sets a value in the rule's durable state. `null` deletes it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(json_schema, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct SetState {
    pub key: String,
    #[serde(default)]
    pub value: Value,
    /// How long the value lasts, such as `24h`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ttl: Option<String>,
}

/// Updates a Prometheus metric.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(json_schema, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Metric {
    pub name: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub kind: MetricKind,
    pub value: f64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub labels: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(json_schema, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum MetricKind {
    #[default]
    Counter,
    Gauge,
    Histogram,
}

/// Writes a line to the host's log.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(json_schema, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Log {
    pub message: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub level: Level,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(json_schema, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Debug,
    #[default]
    Info,
    Warn,
    Error,
}
