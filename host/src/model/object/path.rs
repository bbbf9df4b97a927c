//! Paths to a field, such as `metadata.labels["team"]`.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Object;
use crate::util::json::Skimmer;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct FieldPath(Vec<Step>);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Step {
    /// A map key or, in a list, an index.
    Named(String),
    /// `[*]`: every item of a list, or every value of a map.
    Every,
}

impl FieldPath {
    /// Returns the JSON text at this path, or at its part before the first `[*]`.
    pub fn find<'a>(&self, json: &'a str) -> Option<&'a str> {
        let mut skimmer = Skimmer::new(json);
        for step in &self.0 {
            let Step::Named(name) = step else { break };
            descend(&mut skimmer, name)?;
        }
        skimmer.value().ok()
    }

    pub fn starts_with(&self, field: &str) -> bool {
        matches!(self.0.first(), Some(Step::Named(first)) if first == field)
    }

    /// Whether the two objects have different values at this path. A missing field equals `null`.
    pub fn differs(&self, old: &Object, new: &Object) -> bool {
        let old = self.find(old.json()).unwrap_or("null");
        let new = self.find(new.json()).unwrap_or("null");
        if old == new {
            return false;
        }
        let rest = self.0.iter().position(|step| *step == Step::Every).map_or(&[][..], |first| &self.0[first..]);
        // Equal values can be spelled differently in a recording. A value that cannot be parsed counts as changed.
        match (serde_json::from_str::<Value>(old), serde_json::from_str::<Value>(new)) {
            (Ok(old), Ok(new)) => differs_at(rest, &old, &new),
            _ => true,
        }
    }
}

fn differs_at(steps: &[Step], old: &Value, new: &Value) -> bool {
    let Some((step, rest)) = steps.split_first() else { return old != new };
    let differs_under = |name: &str| differs_at(rest, child(old, name), child(new, name));
    match step {
        Step::Named(name) => differs_under(name),
        Step::Every => {
            names_in(old).chain(names_in(new)).collect::<BTreeSet<_>>().iter().any(|name| differs_under(name))
        }
    }
}

/// Returns a map's keys, or a list's indexes.
fn names_in(value: &Value) -> impl Iterator<Item = String> {
    let indexes = (0..value.as_array().map_or(0, Vec::len)).map(|index| index.to_string());
    value.as_object().into_iter().flat_map(|fields| fields.keys().cloned()).chain(indexes)
}

fn child<'a>(value: &'a Value, name: &str) -> &'a Value {
    match name.parse::<usize>() {
        Ok(index) if value.is_array() => &value[index],
        _ => &value[name],
    }
}

/// Enters the next value and stops before its field or item `step`. Returns `None` if there is none.
fn descend(skimmer: &mut Skimmer, step: &str) -> Option<()> {
    if skimmer.enter(b'[').is_ok() {
        let mut to_skip: usize = step.parse().ok()?;
        while skimmer.has_more_before(b']').ok()? {
            if to_skip == 0 {
                return Some(());
            }
            to_skip -= 1;
            skimmer.value().ok()?;
        }
        return None;
    }
    skimmer.enter(b'{').ok()?;
    while skimmer.key().ok()?? != step {
        skimmer.value().ok()?;
    }
    Some(())
}

impl<S: Into<String>> FromIterator<S> for FieldPath {
    fn from_iter<I: IntoIterator<Item = S>>(steps: I) -> Self {
        Self(steps.into_iter().map(|name| Step::Named(name.into())).collect())
    }
}

impl<const N: usize> From<[&str; N]> for FieldPath {
    fn from(steps: [&str; N]) -> Self {
        steps.into_iter().collect()
    }
}

/// Whether `c` can be in a key that is written without brackets and quotes.
fn is_bare(c: char) -> bool {
    c.is_alphanumeric() || c == '_' || c == '-'
}

impl TryFrom<String> for FieldPath {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let steps = parse(text.trim()).ok_or_else(|| {
            format!(
                "`{text}` is not a field path; write it like `spec.containers[*].image` or \
                 `metadata.labels[\"app.kubernetes.io/name\"]`"
            )
        })?;
        match steps.first() {
            Some(Step::Named(first)) if first != "object" && first != "oldObject" => Ok(Self(steps)),
            _ => Err(format!("the path `{text}` must start inside the object, at a field such as `spec`")),
        }
    }
}

fn parse(text: &str) -> Option<Vec<Step>> {
    let mut steps = Vec::new();
    let mut rest = text;
    while !rest.is_empty() {
        if let Some(after) = rest.strip_prefix("[*]") {
            steps.push(Step::Every);
            rest = after;
            continue;
        }
        let (step, after) = match rest.strip_prefix('[') {
            Some(inside) => match inside.chars().next()? {
                quote @ ('"' | '\'') => inside[1..].split_once(&format!("{quote}]"))?,
                _ => inside.split_once(']').filter(|(index, _)| index.parse::<usize>().is_ok())?,
            },
            None => {
                let name = match rest.strip_prefix('.') {
                    Some(name) => name,
                    None if steps.is_empty() => rest,
                    None => return None,
                };
                name.split_at(name.find(|c| !is_bare(c)).unwrap_or(name.len()))
            }
        };
        if step.is_empty() {
            return None;
        }
        steps.push(Step::Named(step.to_owned()));
        rest = after;
    }
    if steps.is_empty() { None } else { Some(steps) }
}

impl fmt::Display for FieldPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for step in &self.0 {
            let Step::Named(step) = step else {
                f.write_str("[*]")?;
                continue;
            };
            if step.chars().all(is_bare) {
                write!(f, ".{step}")?;
            } else if step.contains("\"]") {
                write!(f, "['{step}']")?;
            } else {
                write!(f, "[\"{step}\"]")?;
            }
        }
        Ok(())
    }
}

impl From<FieldPath> for String {
    fn from(path: FieldPath) -> Self {
        path.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn path(text: &str) -> Result<FieldPath, String> {
        text.to_owned().try_into()
    }

    #[test]
    fn finds_keys_and_list_items() {
        let json = r#"{"a":{"x.y/z":[{"n":1},{"n":2}]}}"#;
        for text in [r#"a["x.y/z"][1].n"#, ".a['x.y/z'][1].n"] {
            let path = path(text).unwrap();
            assert_eq!(path.find(json), Some("2"));
            assert_eq!(FieldPath::try_from(path.to_string()), Ok(path));
        }
        for text in ["a.missing.n", "a['x.y/z'][2]", "a['x.y/z'].n", "a['x.y/z'][0].n.m"] {
            assert_eq!(path(text).unwrap().find(json), None, "{text}");
        }
    }

    #[test]
    fn a_wildcard_compares_each_item_and_each_value() {
        let object = |spec: &str| {
            Object::parse(&format!(r#"{{"apiVersion":"v1","kind":"A","metadata":{{"name":"a"}},"spec":{spec}}}"#))
                .unwrap()
        };
        for (text, old, new, differs) in [
            ("spec[*].a", r#"[{"a":1,"b":1},{"a":2}]"#, r#"[{"a":1,"b":2},{"a":2},{"b":3}]"#, false),
            ("spec[*].a", r#"[{"a":1},{"a":2}]"#, r#"[{"a":1},{"a":3}]"#, true),
            ("spec[*].a", r#"[{"a":1},{"a":2}]"#, r#"[{"a":1}]"#, true),
            ("spec[*].a", r#"[{"a":1},{}]"#, r#"[{},{"a":1}]"#, true),
            ("spec[*].a", "null", "[]", false),
            ("spec[*]", r#"{"x":1}"#, r#"{"y":1}"#, true),
            ("spec[*].a[*][0]", r#"{"x":{"a":[[1,2]]}}"#, r#"{"x":{"a":[[1,3]]}}"#, false),
            ("spec[*].a[*][0]", r#"{"x":{"a":[[1,2]]}}"#, r#"{"x":{"a":[[1,2],[4]]}}"#, true),
            ("spec['*']", r#"{"x":1}"#, r#"{"x":2}"#, false),
        ] {
            let path = path(text).unwrap();
            assert_eq!(path.differs(&object(old), &object(new)), differs, "{text}: {old} to {new}");
            assert_eq!(FieldPath::try_from(path.to_string()), Ok(path));
        }
    }

    #[test]
    fn refuses_what_would_never_match() {
        for text in ["", "a..b", "a.*", "[*]", "a[", "labels.app.kubernetes.io/name", "object.spec", "a b"] {
            assert!(path(text).is_err(), "{text}");
        }
    }
}
