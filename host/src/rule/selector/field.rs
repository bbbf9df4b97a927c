//! Field selectors, such as `status.phase!=Running`.

use std::collections::BTreeSet;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Comparison, Equality, terms};
use crate::model::names::is_dotted_name;
use crate::model::object::{FieldPath, Object};
use crate::rule::RuleError;
use crate::util::text;

const METADATA_FIELDS: [&str; 9] = [
    "name",
    "namespace",
    "generateName",
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
];

/// A field selector, such as `status.phase!=Running`. The API server decides which fields can be used.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct FieldSelector(BTreeSet<Comparison>);

impl FieldSelector {
    /// Returns the name in a `metadata.name=…` term, if the selector has one.
    pub fn only_name(&self) -> Option<String> {
        let term = self.0.iter().find(|term| term.key == "metadata.name" && term.equality == Equality::Equal)?;
        if term.value.is_empty() { None } else { Some(unescape(&term.value)) }
    }

    /// Returns the field of each term.
    pub fn fields(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|term| term.key.as_str())
    }

    /// Matches as the API server does, and takes any other path into the object too.
    pub fn matches(&self, object: &Object) -> bool {
        self.0.iter().all(|Comparison { key, equality, value }| {
            let is_equal = match value_of(key, object) {
                Some(Value::String(text)) => text == unescape(value),
                // The API server leaves out fields that have their zero value.
                None => ["", "false", "0"].contains(&value.as_str()),
                Some(other) => value.parse::<Value>().is_ok_and(|value| value == other),
            };
            is_equal == (*equality == Equality::Equal)
        })
    }

    /// Returns the value that a term on `field` is compared with.
    pub fn value_of(field: &str, object: &Object) -> Option<Value> {
        value_of(field, object)
    }

    /// Whether `object` has a string, a number or a boolean in `field`.
    pub fn is_set(field: &str, object: &Object) -> bool {
        value_of(field, object).is_some_and(|value| !value.is_object() && !value.is_array())
    }

    /// Whether `field` is a name of the API server's own, which is no path into the object.
    pub fn is_alias(field: &str, api_version: &str, kind: &str) -> bool {
        paths_of_alias(field, api_version, kind).is_some()
    }

    /// Fails for a field under `metadata` that no object has.
    pub fn check_metadata(&self) -> Result<(), String> {
        for rest in self.fields().filter_map(|field| field.strip_prefix("metadata.")) {
            if !METADATA_FIELDS.contains(&rest) && !rest.starts_with("labels.") && !rest.starts_with("annotations.") {
                let hint = text::suggest(rest, &METADATA_FIELDS);
                return Err(format!("`metadata.{}` is not a known field selector; {hint}", text::clip(rest, 100)));
            }
        }
        Ok(())
    }
}

/// The first of the paths that is set counts.
fn paths_of_alias(field: &str, api_version: &str, kind: &str) -> Option<&'static [&'static str]> {
    match (api_version, kind, field) {
        ("batch/v1", "Job", "status.successful") => Some(&["status.succeeded"]),
        ("v1", "Event", "source") => Some(&["source.component", "reportingComponent"]),
        ("v1", "Pod", "spec.host") => Some(&["spec.nodeName"]),
        _ => None,
    }
}

fn value_of(field: &str, object: &Object) -> Option<Value> {
    let at = |path: &&str| {
        let found = path.split('.').collect::<FieldPath>().find(object.json())?;
        serde_json::from_str(found).ok().filter(|value: &Value| !value.is_null())
    };
    paths_of_alias(field, &object.api_version, &object.kind).unwrap_or(&[field]).iter().find_map(at)
}

fn unescape(value: &str) -> String {
    let mut plain = String::new();
    let mut chars = value.chars();
    while let Some(c) = chars.next() {
        plain.push(if c == '\\' { chars.next().unwrap_or(c) } else { c });
    }
    plain
}

impl FromStr for FieldSelector {
    type Err = RuleError;

    fn from_str(text: &str) -> Result<Self, RuleError> {
        let parse = |term| Comparison::parse(term).filter(|comparison| is_dotted_name(&comparison.key));
        terms(text).map(parse).collect::<Option<_>>().map(Self).ok_or_else(|| {
            RuleError::is_not(text, "a field selector")
                .with_hint("write it like `status.phase!=Running,spec.nodeName=a`")
        })
    }
}

impl TryFrom<String> for FieldSelector {
    type Error = RuleError;

    fn try_from(text: String) -> Result<Self, RuleError> {
        text.trim().parse()
    }
}

impl From<FieldSelector> for String {
    fn from(selector: FieldSelector) -> Self {
        let print = |Comparison { key, equality, value }| match equality {
            Equality::Equal => format!("{key}={value}"),
            Equality::NotEqual => format!("{key}!={value}"),
        };
        selector.0.into_iter().map(print).collect::<Vec<_>>().join(",")
    }
}
