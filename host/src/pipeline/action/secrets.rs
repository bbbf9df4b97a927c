//! Checks that a write neither reads a Secret's values nor stores the placeholders that stand for them.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use crate::model::failure::Failure;
use crate::model::object::{annotation_has_values, contains_placeholder};
use crate::util::{json, text};

/// Fails if a manifest or a patch has a placeholder, as it is or in base64. Annotations are exempt, because a digest
/// there is how a rule restarts Pods when a Secret changes.
pub fn check_no_placeholder(body: &Value) -> Result<(), Failure> {
    let found = match body.as_array() {
        Some(operations) => operations.iter().any(|operation| {
            let path = operation["path"].as_str().unwrap_or_default();
            !path.contains("/metadata/annotations") && has_placeholder(&operation["value"])
        }),
        None => has_placeholder(body),
    };
    if found {
        return Err(Failure::invalid(
            "it would write a `redacted:` placeholder in place of a Secret's value; set `secretData: true` on the watch or the `allow` entry that reads the Secret",
        ));
    }
    Ok(())
}

fn has_placeholder(value: &Value) -> bool {
    match value {
        Value::String(text) => {
            contains_placeholder(text.as_bytes())
                || BASE64_STANDARD.decode(text).is_ok_and(|decoded| contains_placeholder(&decoded))
        }
        Value::Array(items) => items.iter().any(has_placeholder),
        Value::Object(fields) => fields.iter().any(|(name, field)| match field.as_object() {
            Some(metadata) if name == "metadata" => {
                metadata.iter().any(|(name, field)| name != "annotations" && has_placeholder(field))
            }
            _ => has_placeholder(field),
        }),
        Value::Null | Value::Bool(_) | Value::Number(_) => false,
    }
}

/// Fails if an operation of a JSON patch of a Secret copies, moves or tests anything that may contain its values.
pub fn check_reads_no_values(patch: &Value) -> Result<(), Failure> {
    for operation in patch.as_array().into_iter().flatten() {
        let read = match operation["op"].as_str() {
            Some("copy" | "move") => &operation["from"],
            Some("test") => &operation["path"],
            _ => continue,
        };
        let pointer = read.as_str().unwrap_or_default();
        // Any annotation may have a copy of the values, which is redacted only while it is in one.
        let is_annotation = |pointer: &str| pointer.starts_with("/metadata/annotations/");
        let leaves_annotations =
            is_annotation(pointer) && !is_annotation(operation["path"].as_str().unwrap_or_default());
        if leaves_annotations || !is_free_of_values(pointer) {
            return Err(Failure::denied(format!(
                "the patch reads `{}`, and so the Secret's values; if that is meant, set `secretData: true` on the `allow` entry",
                text::clip(pointer, 100)
            )));
        }
    }
    Ok(())
}

fn is_free_of_values(pointer: &str) -> bool {
    let Some(segments) = json::pointer_segments(pointer) else { return false };
    match segments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["metadata", "annotations", name] => !annotation_has_values(name),
        ["metadata", field, ..] => field != "annotations",
        [field] => ["apiVersion", "kind", "type", "immutable"].contains(&field),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const PLACEHOLDER: &str = "redacted:0123456789abcdef01234567";

    #[test]
    fn a_placeholder_is_found_in_any_form_but_an_annotation() {
        let url = format!("postgres://app:{PLACEHOLDER}@db");
        for refused in [
            json!({"stringData": {"password": PLACEHOLDER}}),
            json!({"data": {"url": BASE64_STANDARD.encode(&url)}}),
            json!({"spec": {"env": [{"value": url}]}}),
            json!({"data": {"annotations": PLACEHOLDER}}),
            json!([{"op": "add", "path": "/data/url", "value": url}]),
        ] {
            assert!(check_no_placeholder(&refused).unwrap_err().message.contains("secretData"), "{refused}");
        }
        for allowed in [
            json!({"data": {"note": "redacted: see the ticket", "short": "redacted:0123"}}),
            json!({"spec": {"template": {"metadata": {"annotations": {"checksum": PLACEHOLDER}}}}}),
            json!([{"op": "add", "path": "/spec/template/metadata/annotations/checksum", "value": PLACEHOLDER}]),
        ] {
            assert!(check_no_placeholder(&allowed).is_ok(), "{allowed}");
        }
    }

    #[test]
    fn a_json_patch_reads_only_what_has_no_values() {
        let reads = |pointer: &str| {
            [
                json!({"op": "copy", "from": pointer, "path": "/metadata/annotations/b"}),
                json!({"op": "move", "from": pointer, "path": "/metadata/annotations/b"}),
                json!({"op": "test", "path": pointer}),
            ]
            .map(|operation| check_reads_no_values(&json!([operation])).is_ok())
        };
        let last_applied = "/metadata/annotations/kubectl.kubernetes.io~1last-applied-configuration";
        for pointer in ["", "/", "/data", "/data/a", "/metadata", "/metadata/", "/metadata/annotations", last_applied] {
            assert_eq!(reads(pointer), [false; 3], "{pointer}");
        }
        let to_label = json!([{"op": "copy", "from": "/metadata/annotations/a", "path": "/metadata/labels/a"}]);
        assert!(check_reads_no_values(&to_label).is_err());
        assert_eq!(reads("type/data/a"), [false; 3]);
        for pointer in ["/type", "/metadata/resourceVersion", "/metadata/labels/a", "/metadata/annotations/a"] {
            assert_eq!(reads(pointer), [true; 3], "{pointer}");
        }
    }
}
