//! Paths to a field, such as `metadata.labels["team"]`.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Object;
use crate::util::json::Skimmer;

/// Each step is a map key or, in a list, an index.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct FieldPath(Vec<String>);

impl FieldPath {
    /// Returns the JSON text at this path.
    pub fn find<'a>(&self, json: &'a str) -> Option<&'a str> {
        let mut skimmer = Skimmer::new(json);
        for step in &self.0 {
            descend(&mut skimmer, step)?;
        }
        skimmer.value().ok()
    }

    pub fn starts_with(&self, field: &str) -> bool {
        self.0.first().is_some_and(|first| first == field)
    }

    /// Whether the two objects have different values at this path. A missing field equals `null`.
    pub fn differs(&self, old: &Object, new: &Object) -> bool {
        let old = self.find(old.json()).unwrap_or("null");
        let new = self.find(new.json()).unwrap_or("null");
        if old == new {
            return false;
        }
        // Equal values can be spelled differently in a recording. A value that cannot be parsed counts as changed.
        match (serde_json::from_str::<Value>(old), serde_json::from_str::<Value>(new)) {
            (Ok(old), Ok(new)) => old != new,
            _ => true,
        }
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
        Self(steps.into_iter().map(Into::into).collect())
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
                "`{text}` is not a field path; write it like `spec.containers[0].image` or \
                 `metadata.labels[\"app.kubernetes.io/name\"]`"
            )
        })?;
        match steps.first().map(String::as_str) {
            Some("object" | "oldObject") => {
                Err(format!("the path `{text}` must start inside the object, at a field such as `spec`"))
            }
            _ => Ok(Self(steps)),
        }
    }
}

fn parse(text: &str) -> Option<Vec<String>> {
    let mut steps = Vec::new();
    let mut rest = text;
    while !rest.is_empty() {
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
        steps.push(step.to_owned());
        rest = after;
    }
    if steps.is_empty() { None } else { Some(steps) }
}

impl fmt::Display for FieldPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for step in &self.0 {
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
    fn refuses_what_would_never_match() {
        for text in ["", "a..b", "a[*]", "a[", "labels.app.kubernetes.io/name", "object.spec", "a b"] {
            assert!(path(text).is_err(), "{text}");
        }
    }
}
