use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Http, Target, is_default};

/// A request that a plugin makes to the host while it runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(json_schema, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub enum Query {
    /// Returns the object, or `null`.
    Get(Target),
    /// Returns an array of objects.
    List(ListQuery),
    /// Returns the value, or `null`.
    State(StateQuery),
    /// Returns an [`HttpResponse`].
    Http(Http),
    /// Returns a string.
    Logs(LogsQuery),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(json_schema, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ListQuery {
    pub api_version: String,
    pub kind: String,
    /// Defaults to every namespace that the rule's `allow` covers.
    #[serde(default, skip_serializing_if = "is_default")]
    pub namespace: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub label_selector: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub field_selector: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(json_schema, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct StateQuery {
    pub key: String,
}

/// Asks for the end of a container's log, up to 1 MiB.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(json_schema, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct LogsQuery {
    /// A Pod.
    pub target: Target,
    /// Needed if the Pod has several.
    #[serde(default, skip_serializing_if = "is_default")]
    pub container: Option<String>,
    /// Reads the log from before the container's last restart.
    #[serde(default, skip_serializing_if = "is_default")]
    pub previous: bool,
    /// Defaults to 100.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tail_lines: Option<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub since_seconds: Option<u32>,
}

/// An endpoint's response.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(json_schema, derive(schemars::JsonSchema))]
pub struct HttpResponse {
    pub status: u16,
    /// Names are in lower case.
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    /// Parsed if it is JSON, else a string.
    #[serde(default)]
    pub body: Value,
}
