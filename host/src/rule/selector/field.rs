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

    /// Matches as the API server does, for fields that are plain paths into the object.
    pub fn matches(&self, object: &Object) -> bool {
        self.0.iter().all(|Comparison { key, equality, value }| {
            let found = key.split('.').collect::<FieldPath>().find(object.json());
            let is_equal = match found.and_then(|json| serde_json::from_str(json).ok()) {
                Some(Value::String(text)) => text == unescape(value),
                // The API server leaves out fields that have their zero value.
                None | Some(Value::Null) => ["", "false", "0"].contains(&value.as_str()),
                Some(other) => value.parse::<Value>().is_ok_and(|value| value == other),
            };
            is_equal == (*equality == Equality::Equal)
        })
    }
}

fn unescape(value: &str) -> String {
    value.replace("\\,", ",").replace("\\=", "=")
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
