//! Label selectors, written as text or as `matchLabels` and `matchExpressions`.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Comparison, Equality, terms};
use crate::model::names::{is_dotted_name, is_label_value};
use crate::model::object::Object;
use crate::rule::RuleError;
use crate::rule::yaml::TextOr;

const EXAMPLE: &str = "team=a,stage notin (done),!legacy";

#[derive(Clone, Debug, Default, PartialEq, Eq, JsonSchema)]
#[schemars(with = "TextOr<Structured>")]
pub struct LabelSelector(BTreeSet<Requirement>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Requirement {
    key: String,
    operator: Operator,
    #[serde(default)]
    values: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Structured {
    #[serde(default)]
    match_labels: BTreeMap<String, String>,
    #[serde(default)]
    match_expressions: Vec<Requirement>,
}

impl LabelSelector {
    fn new(requirements: impl IntoIterator<Item = Requirement>) -> Result<Self, RuleError> {
        requirements.into_iter().map(Requirement::checked).collect::<Result<_, _>>().map(Self)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn matches(&self, object: &Object) -> bool {
        self.is_empty() || self.matches_labels(&object.labels())
    }

    pub fn matches_labels(&self, labels: &BTreeMap<String, String>) -> bool {
        self.0.iter().all(|requirement| requirement.is_met_by(labels.get(&requirement.key).map(String::as_str)))
    }

    /// `value` is `None` for a label that is absent.
    pub fn has_requirement_met_by(&self, key: &str, value: Option<&str>) -> bool {
        self.0.iter().any(|requirement| requirement.key == key && requirement.is_met_by(value))
    }

    /// Whether an object can begin to match by losing a label.
    pub fn excludes_any_label(&self) -> bool {
        self.0.iter().any(|requirement| requirement.is_met_by(None))
    }
}

impl Requirement {
    fn is_met_by(&self, label: Option<&str>) -> bool {
        let is_listed = label.is_some_and(|value| self.values.contains(value));
        match self.operator {
            Operator::In => is_listed,
            Operator::NotIn => !is_listed,
            Operator::Exists => label.is_some(),
            Operator::DoesNotExist => label.is_none(),
        }
    }

    fn parse(text: &str) -> Option<Self> {
        let new = |key: &str, operator, values: &[&str]| {
            let values = values.iter().map(|value| value.trim().to_owned()).collect();
            Some(Self { key: key.trim().to_owned(), operator, values })
        };
        if let Some((head, values)) = text.split_once('(') {
            let values: Vec<_> = values.strip_suffix(')')?.split(',').collect();
            return match head.trim().rsplit_once(char::is_whitespace)? {
                (key, "in") => new(key, Operator::In, &values),
                (key, "notin") => new(key, Operator::NotIn, &values),
                _ => None,
            };
        }
        if let Some(Comparison { key, equality, value }) = Comparison::parse(text) {
            return match equality {
                Equality::Equal => new(&key, Operator::In, &[&value]),
                Equality::NotEqual => new(&key, Operator::NotIn, &[&value]),
            };
        }
        match text.strip_prefix('!') {
            Some(key) => new(key, Operator::DoesNotExist, &[]),
            None => new(text, Operator::Exists, &[]),
        }
    }

    fn checked(self) -> Result<Self, RuleError> {
        if !is_label_key(&self.key) {
            let hint = format!("write a selector like `{EXAMPLE}`");
            return Err(RuleError::is_not(&self.key, "a label key").with_hint(hint));
        }
        if let Some(value) = self.values.iter().find(|value| !is_label_value(value)) {
            return Err(RuleError::is_not(
                value,
                "a label value, which has up to 63 letters, digits, `-`, `_` and `.`",
            ));
        }
        let takes_values = matches!(self.operator, Operator::In | Operator::NotIn);
        if takes_values == self.values.is_empty() {
            let error = RuleError::invalid("In and NotIn need `values`, and the other operators take none");
            return Err(error.context(format!("on the label `{}`", self.key)));
        }
        Ok(self)
    }
}

fn is_label_key(key: &str) -> bool {
    let is_name = |name: &str| !name.is_empty() && is_label_value(name);
    match key.split_once('/') {
        Some((prefix, name)) => is_dotted_name(prefix) && is_name(name),
        None => is_name(key),
    }
}

impl FromStr for LabelSelector {
    type Err = RuleError;

    fn from_str(text: &str) -> Result<Self, RuleError> {
        let requirements: Option<Vec<_>> = terms(text).map(Requirement::parse).collect();
        Self::new(requirements.ok_or_else(|| {
            RuleError::is_not(text, "a label selector").with_hint(format!("write it like `{EXAMPLE}`"))
        })?)
    }
}

impl fmt::Display for LabelSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let term = |Requirement { key, operator, values }: &Requirement| {
            let list = values.iter().cloned().collect::<Vec<_>>().join(",");
            match (operator, values.len()) {
                (Operator::In, 1) => format!("{key}={list}"),
                (Operator::NotIn, 1) => format!("{key}!={list}"),
                (Operator::In, _) => format!("{key} in ({list})"),
                (Operator::NotIn, _) => format!("{key} notin ({list})"),
                (Operator::Exists, _) => key.clone(),
                (Operator::DoesNotExist, _) => format!("!{key}"),
            }
        };
        f.write_str(&self.0.iter().map(term).collect::<Vec<_>>().join(","))
    }
}

impl Serialize for LabelSelector {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for LabelSelector {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match TextOr::<Structured>::deserialize(deserializer)? {
            TextOr::Text(text) => text.parse(),
            TextOr::Map(Structured { match_labels, match_expressions }) => {
                let equal = |(key, value)| Requirement { key, operator: Operator::In, values: [value].into() };
                Self::new(match_labels.into_iter().map(equal).chain(match_expressions))
            }
        }
        .map_err(serde::de::Error::custom)
    }
}
