//! Keeps objects' content out of the API server's errors and warnings, which reach logs and dead letters.
//!
//! The server quotes the whole patched object if it cannot decode it, and an admission webhook may quote anything. So of
//! a message about a Secret, only what is known to have no values is kept.

use std::sync::LazyLock;

use http::header::WARNING;
use http::{HeaderMap, HeaderValue};
use kube::core::Status;
use regex_automata::meta::Regex;

use super::warnings_in;

const WITHHELD: &str = "the rest is withheld, as it may quote the Secret's values";

/// The parts of a message that name a field, a type or a webhook.
static HARMLESS: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let patterns = [
        r#"(unknown|duplicate) field "[-./_a-zA-Z0-9]+""#,
        r"cannot unmarshal [a-z]+ into Go struct field [.a-zA-Z]+ of type [\[\].a-zA-Z0-9]+",
        r"illegal base64 data at input byte [0-9]+",
        r"\.[-./_a-zA-Z0-9]+: (field not declared in schema|expected [a-z]+)",
        r#"admission webhook "[-.a-z0-9]+" denied the request"#,
        r#"failed calling webhook "[-.a-z0-9]+""#,
        r"ValidatingAdmissionPolicy '[-.a-z0-9]+'",
        r"(etcdserver|tls): [a-z ]+",
    ];
    Regex::new_many(&patterns).ok()
});

/// A Go string, after the words with which the server introduces a patch's result.
static PATCHED_OBJECT: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r#"patch: Invalid value: "([^"\\]|\\.)*": "#).ok());

pub(super) fn redact_error(status: &mut Status, is_about_secret: bool) {
    if is_about_secret && !is_free_of_values(status) {
        let answer = format!("the API server answered {} {}", status.code, status.reason);
        status.message = format!("{}: {}", answer.trim_end(), harmless_parts(&status.message));
    } else if let Some(found) = PATCHED_OBJECT.as_ref().and_then(|pattern| pattern.find(&status.message)) {
        status.message.replace_range(found.range(), "");
    }
}

pub(super) fn redact_warnings(headers: &mut HeaderMap) {
    let warnings = warnings_in(headers);
    headers.remove(WARNING);
    for warning in warnings {
        let text = serde_json::json!(format!("about a Secret: {}", harmless_parts(&warning)));
        headers.extend(HeaderValue::try_from(format!("299 - {text}")).map(|value| (WARNING, value)));
    }
}

/// Whether the server has written the message itself, from names and field paths. Its validation of a Secret's data
/// leaves the values out.
fn is_free_of_values(status: &Status) -> bool {
    let Some(details) = status.details.as_ref().filter(|details| !details.kind.is_empty()) else {
        return status.code == 401;
    };
    let has_only_named_fields = details.causes.iter().all(|cause| !["", "patch"].contains(&cause.field.as_str()));
    has_only_named_fields && (matches!(status.code, 403 | 404 | 409) || !details.causes.is_empty())
}

fn harmless_parts(message: &str) -> String {
    const MAX_PARTS: usize = 8;
    // The quoted object comes first, and a value in it could look like any of the parts.
    let start = PATCHED_OBJECT.as_ref().and_then(|pattern| pattern.find(message)).map_or(0, |found| found.end());
    let message = &message[start..];
    let parts = HARMLESS.iter().flat_map(|patterns| patterns.find_iter(message)).map(|found| &message[found.range()]);
    parts.take(MAX_PARTS).chain([WITHHELD]).collect::<Vec<_>>().join("; ")
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn redacted(is_about_secret: bool, status: Value) -> String {
        let mut status = serde_json::from_value(status).unwrap();
        redact_error(&mut status, is_about_secret);
        status.message
    }

    #[test]
    fn a_patched_object_is_never_quoted() {
        let message = r#" "" is invalid: patch: Invalid value: "{\"a\":\"tls: hunter\"}": strict decoding error: unknown field "x""#;
        let status =
            json!({"code": 422, "reason": "Invalid", "message": message, "details": {"causes": [{"field": "patch"}]}});
        assert_eq!(redacted(false, status.clone()), r#" "" is invalid: strict decoding error: unknown field "x""#);
        assert_eq!(
            redacted(true, status),
            format!(r#"the API server answered 422 Invalid: unknown field "x"; {WITHHELD}"#)
        );
    }

    #[test]
    fn what_admission_says_of_a_secret_is_withheld() {
        let webhook =
            json!({"code": 403, "message": r#"admission webhook "a.test" denied the request: hunter2 is weak"#});
        let policy = json!({"code": 403, "message": "ValidatingAdmissionPolicy 'p' denied request: hunter2 is weak",
            "details": {"kind": "secrets", "causes": [{"message": "hunter2 is weak"}]}});
        for (status, name) in [(webhook, "a.test"), (policy, "'p'")] {
            let message = redacted(true, status);
            assert!(message.contains(name) && !message.contains("hunter2"), "{message}");
        }
        let mut headers = HeaderMap::from_iter([(WARNING, HeaderValue::from_static(r#"299 - "hunter2 is weak""#))]);
        redact_warnings(&mut headers);
        assert_eq!(warnings_in(&headers), [format!("about a Secret: {WITHHELD}")]);
    }

    #[test]
    fn the_servers_own_messages_stay() {
        let forbidden = json!({"code": 403, "message": "whole", "details": {"kind": "secrets"}});
        let invalid =
            json!({"code": 422, "message": "whole", "details": {"kind": "Secret", "causes": [{"field": "type"}]}});
        assert_eq!([redacted(true, forbidden), redacted(true, invalid)], ["whole"; 2]);
    }
}
