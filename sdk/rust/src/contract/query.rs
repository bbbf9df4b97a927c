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
