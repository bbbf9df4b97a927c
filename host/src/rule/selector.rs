//! Label and field selectors. Equal selectors print alike, so that their watches are shared.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use super::yaml::TextOr;
use crate::model::object::{FieldPath, Object};
use crate::util::units::from_string;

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
    fn new(requirements: impl IntoIterator<Item = Requirement>) -> Result<Self, String> {
        requirements.into_iter().map(Requirement::checked).collect::<Result<_, _>>().map(Self)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn matches(&self, object: &Object) -> bool {
        self.is_empty() || self.matches_labels(&object.labels())
    }

    pub fn matches_labels(&self, labels: &BTreeMap<String, String>) -> bool {
        self.0.iter().all(|requirement| {
            let label = labels.get(&requirement.key);
            let listed = label.is_some_and(|value| requirement.values.contains(value));
            match requirement.operator {
                Operator::In => listed,
                Operator::NotIn => !listed,
                Operator::Exists => label.is_some(),
                Operator::DoesNotExist => label.is_none(),
            }
        })
    }
}

impl Requirement {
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
        match (comparison(text), text.strip_prefix('!')) {
            (Some((key, true, value)), _) => new(key, Operator::In, &[value]),
            (Some((key, false, value)), _) => new(key, Operator::NotIn, &[value]),
            (None, Some(key)) => new(key, Operator::DoesNotExist, &[]),
            (None, None) => new(text, Operator::Exists, &[]),
        }
    }

    fn checked(self) -> Result<Self, String> {
        let (prefix, name) = self.key.split_once('/').unwrap_or(("a", &self.key));
        if !is_word(prefix, 253) || !is_word(name, 63) {
            return Err(format!(
                "`{}` is not a label key; write a selector like `team=a,stage notin (done),!legacy`",
                self.key
            ));
        }
        if let Some(value) = self.values.iter().find(|value| !value.is_empty() && !is_word(value, 63)) {
            return Err(format!(
                "`{value}` is not a label value, which has up to 63 letters, digits, `-`, `_` and `.`"
            ));
        }
        if matches!(self.operator, Operator::In | Operator::NotIn) == self.values.is_empty() {
            return Err(format!(
                "on the label `{}`: In and NotIn need `values`, and the other operators take none",
                self.key
            ));
        }
        Ok(self)
    }
}

fn is_word(text: &str, longest: usize) -> bool {
    let plain = |c: char| c.is_ascii_alphanumeric();
    text.len() <= longest
        && text.starts_with(plain)
        && text.ends_with(plain)
        && text.chars().all(|c| plain(c) || "-_.".contains(c))
}

/// Splits `a=b`, `a==b` or `a!=b`, and says whether it asks for equality.
fn comparison(text: &str) -> Option<(&str, bool, &str)> {
    let (left, right) = text.split_once('=')?;
    Some(match left.strip_suffix('!') {
        Some(left) => (left.trim(), false, right.trim()),
        None => (left.trim(), true, right.strip_prefix('=').unwrap_or(right).trim()),
    })
}

/// Splits at the commas that stand outside parentheses and are not escaped.
fn terms(text: &str) -> impl Iterator<Item = &str> {
    let (mut inside, mut escaped) = (false, false);
    let separates = move |c| {
        inside = c == '(' || (inside && c != ')');
        let separates = c == ',' && !inside && !escaped;
        escaped = c == '\\' && !escaped;
        separates
    };
    text.split(separates).map(str::trim).filter(|term| !term.is_empty())
}

impl FromStr for LabelSelector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let requirements: Option<Vec<_>> = terms(text).map(Requirement::parse).collect();
        Self::new(requirements.ok_or_else(|| {
            format!("`{text}` is not a label selector; write it like `team=a,stage notin (done),!legacy`")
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

/// Such as `status.phase!=Running`. Which fields can be used is up to the API server.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct FieldSelector(BTreeSet<(String, bool, String)>);

impl FieldSelector {
    /// The name that it holds objects to, if it does.
    pub fn only_name(&self) -> Option<String> {
        let (_, _, name) = self.0.iter().find(|(field, equal, _)| field == "metadata.name" && *equal)?;
        Some(name.replace("\\,", ",").replace("\\=", "=")).filter(|name| !name.is_empty())
    }

    /// As the server would match it, for the fields that are plain paths into the object.
    pub fn matches(&self, object: &Object) -> bool {
        self.0.iter().all(|(field, equal, wanted)| {
            let found = field.split('.').collect::<FieldPath>().find(object.json());
            let same = match found.and_then(|json| serde_json::from_str(json).ok()) {
                Some(Value::String(text)) => text == wanted.replace("\\,", ",").replace("\\=", "="),
                // The server leaves out fields that hold their zero value.
                None | Some(Value::Null) => ["", "false", "0"].contains(&wanted.as_str()),
                Some(other) => wanted.parse::<Value>().is_ok_and(|wanted| wanted == other),
            };
            same == *equal
        })
    }
}

impl FromStr for FieldSelector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let term = |term| match comparison(term) {
            Some((field, equal, value)) if is_word(field, 253) => Ok((field.to_owned(), equal, value.to_owned())),
            _ => {
                Err(format!("`{text}` is not a field selector; write it like `status.phase!=Running,spec.nodeName=a`"))
            }
        };
        terms(text).map(term).collect::<Result<_, _>>().map(Self)
    }
}

from_string!(FieldSelector);

impl From<FieldSelector> for String {
    fn from(selector: FieldSelector) -> Self {
        let term = |(field, equal, value)| format!("{field}{}{value}", if equal { "=" } else { "!=" });
        selector.0.into_iter().map(term).collect::<Vec<_>>().join(",")
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn pod() -> Object {
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p", "labels": {"team": "a"}}, "status": {"phase": "Running"}});
        Object::parse(&pod.to_string()).unwrap()
    }

    #[test]
    fn both_forms_of_one_selector_print_alike() {
        let text: LabelSelector = "team == a, stage notin (x, done),!old".parse().unwrap();
        let structured: LabelSelector = serde_json::from_value(json!({"matchLabels": {"team": "a"}, "matchExpressions": [
            {"key": "old", "operator": "DoesNotExist"}, {"key": "stage", "operator": "NotIn", "values": ["done", "x"]}]}))
        .unwrap();
        assert_eq!(text, structured);
        assert_eq!(text.to_string(), "!old,stage notin (done,x),team=a");
        assert!(text.matches(&pod()));
        assert!(!"team in (b,c)".parse::<LabelSelector>().unwrap().matches(&pod()));
    }

    #[test]
    fn a_value_cannot_add_a_term() {
        assert!(serde_json::from_value::<LabelSelector>(json!({"matchLabels": {"team": "a,b"}})).is_err());
        assert!(["a in (b", "a b", "a is (b)", "=b"].iter().all(|text| text.parse::<LabelSelector>().is_err()));
    }

    #[test]
    fn fields_match_as_on_the_server() {
        let matches = |text: &str| text.parse::<FieldSelector>().unwrap().matches(&pod());
        assert!(matches("status.phase=Running,metadata.name!=q,spec.nodeName="));
        assert!(!matches("status.phase!=Running"));
        assert!("status.phase".parse::<FieldSelector>().is_err());
    }
}
