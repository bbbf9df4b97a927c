//! Paths to a field, such as `metadata.labels["team"]`.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Object;
use crate::util::json::Skimmer;

/// Each step is a map key, or a position where it meets a list.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct FieldPath(Vec<String>);

impl FieldPath {
    /// The JSON text at this path.
    pub fn find<'a>(&self, json: &'a str) -> Option<&'a str> {
        let mut skimmer = Skimmer::new(json);
        self.0.iter().try_for_each(|step| go_to(step, &mut skimmer))?;
        skimmer.value().ok()
    }

    pub fn differs(&self, old: &Object, new: &Object) -> bool {
        let [old, new] = [old, new].map(|object| self.find(object.json()).unwrap_or("null"));
        // Equal values can be spelled differently in a recording. What cannot be parsed has changed.
        old != new
            && !matches!(
                [old, new].map(serde_json::from_str::<Value>),
                [Ok(old), Ok(new)] if old == new
            )
    }
}

/// Steps into the next value, as far as its field or item `step`.
fn go_to(step: &str, skimmer: &mut Skimmer) -> Option<()> {
    if skimmer.enter(b'[').is_ok() {
        let mut ahead: usize = step.parse().ok()?;
        while skimmer.has_more_before(b']').ok()? {
            let Some(fewer) = ahead.checked_sub(1) else { return Some(()) };
            ahead = fewer;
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
                let name = rest.strip_prefix('.').or(steps.is_empty().then_some(rest))?;
                name.split_at(name.find(|c| !is_bare(c)).unwrap_or(name.len()))
            }
        };
        if step.is_empty() {
            return None;
        }
        steps.push(step.to_owned());
        rest = after;
    }
    Some(steps).filter(|steps| !steps.is_empty())
}

impl fmt::Display for FieldPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|step| match step {
            step if step.chars().all(is_bare) => write!(f, ".{step}"),
            step if step.contains("\"]") => write!(f, "['{step}']"),
            step => write!(f, "[\"{step}\"]"),
        })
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
    fn finds_keys_and_positions() {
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
