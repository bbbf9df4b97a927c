//! Recognises the annotations in which tools keep copies of a Secret's values: by name, by form and by content.

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use base64::prelude::{BASE64_STANDARD, Engine};

use super::fields::{Fields, Outline};
use super::secret::contains_placeholder;
use crate::util::json::{Skimmer, unquote};

pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
/// A shorter value, such as `true` or `admin`, is in many annotations by chance.
const MIN_VALUE_BYTES: usize = 8;

/// Whether a Secret's annotation of this name is known to contain its values, present or past.
pub fn annotation_has_values(name: &str) -> bool {
    name.contains("last-applied")
        || name.starts_with("kapp.k14s.io/original")
        || ["objectset.rio.cattle.io/applied", "openshift.io/token-secret.value"].contains(&name)
}

/// Whether `text` has a Secret's `data` as JSON or YAML, or is gzip or zip in base64.
pub(super) fn looks_like_a_copy(text: &str) -> bool {
    let is_followed_by_map =
        |(at, field): (usize, &str)| text[at + field.len()..].trim_start_matches([':', ' ', '\n']).starts_with('{');
    let in_json =
        [r#""data""#, r#""stringData""#].iter().any(|field| text.match_indices(field).any(is_followed_by_map));
    let in_yaml = text.contains('\n') && text.lines().any(|line| ["data:", "stringData:"].contains(&line.trim()));
    in_json || in_yaml || text.starts_with("H4sI") || text.starts_with("UEsDB")
}

/// A Secret's values, both in base64 and as they are.
pub(super) struct Values(Option<AhoCorasick>);

impl Values {
    /// Leaves out those that are too long to be in annotations of `max_bytes`.
    pub fn of(Outline { top, metadata }: &Outline, max_bytes: usize) -> Self {
        let mut values = Vec::new();
        for field in ["data", "stringData"] {
            let map = top.raw(field).and_then(|map| Fields::read(&mut Skimmer::new(map)).ok()).unwrap_or_default();
            let texts =
                map.iter().filter(|(_, json)| json.len() / 2 <= max_bytes).filter_map(|(_, json)| unquote(json).ok());
            for text in texts.filter(|text| !contains_placeholder(text.as_bytes())) {
                if field == "data" {
                    values.extend(BASE64_STANDARD.decode(&*text).map(|value| value.trim_ascii().to_vec()));
                }
                values.push(text.as_bytes().to_vec());
            }
        }
        // Many Secrets have their own name or namespace as a value, and many annotations have those too.
        let own_names = ["name", "namespace"].map(|field| metadata.string(field).unwrap_or_default().into_bytes());
        values.retain(|value| (MIN_VALUE_BYTES..=max_bytes).contains(&value.len()) && !own_names.contains(value));
        let mut builder = AhoCorasick::builder();
        builder.kind(Some(AhoCorasickKind::NoncontiguousNFA)).prefilter(false);
        Self(if values.is_empty() { None } else { builder.build(values).ok() })
    }

    pub fn are_in(&self, text: &str) -> bool {
        self.0.as_ref().is_some_and(|values| values.is_match(text))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::model::object::{Object, Redactor};

    fn is_redacted(name: &str, text: &str) -> bool {
        let encoded = |value: &str| BASE64_STANDARD.encode(value);
        let secret = json!({"apiVersion": "v1", "kind": "Secret",
            "metadata": {"name": "a", "namespace": "kube-system", "annotations": {name: text}},
            "data": {"password": encoded("correct horse\n"), "user": encoded("admin"), "namespace": encoded("kube-system")}});
        let redacted = Object::parse(&secret.to_string()).unwrap().redacted(&Redactor::new(b"key")).unwrap();
        assert_eq!(redacted.redacted(&Redactor::new(b"other")).unwrap().json(), redacted.json());
        serde_json::from_str::<Value>(redacted.json()).unwrap()["metadata"]["annotations"][name] != text
    }

    #[test]
    fn a_copy_is_found_by_its_name_its_form_or_its_content() {
        for name in
            [LAST_APPLIED, "kapp.k14s.io/original", "banzaicloud.com/last-applied", "openshift.io/token-secret.value"]
        {
            assert!(is_redacted(name, "anything"), "{name}");
        }
        for text in [
            r#"{"kind": "Secret", "data": {"old": "eA=="}}"#,
            "kind: Secret\nstringData:\n  old: x",
            "H4sIAAAAAAAA/6pWSs7P",
            "postgres://app:correct horse@db",
            "was Y29ycmVjdCBob3JzZQo=",
        ] {
            assert!(is_redacted("example.com/note", text), "{text}");
        }
        for text in ["admin", "kube-system,shop", r#"{"tags": ["data"]}"#, "metadata:\n  a: b"] {
            assert!(!is_redacted("example.com/note", text), "{text}");
        }
    }
}
