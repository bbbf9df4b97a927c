//! Authenticates a call to a webhook, and turns the request into an event's data.

use std::collections::BTreeMap;

use http::header::AUTHORIZATION;
use http::request::Parts;
use ring::hmac;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::rule::Webhook;
use crate::util::{json, text_file};

/// These headers are left out of the event.
const CREDENTIAL_HEADERS: [&str; 4] = ["authorization", "proxy-authorization", "cookie", "x-hub-signature"];

/// Whether the request has the right signature or bearer token. The comparison takes constant time.
pub fn is_authentic(webhook: &Webhook, secret: &str, head: &Parts, body: &[u8]) -> bool {
    let key = hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes());
    let header = |name: &str| head.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default().trim();
    match &webhook.hmac_sha256 {
        Some(signature) => {
            let given = header(&signature.header);
            hex::decode(given.strip_prefix("sha256=").unwrap_or(given))
                .is_ok_and(|tag| hmac::verify(&key, body, &tag).is_ok())
        }
        None => header(AUTHORIZATION.as_str()).split_once(' ').is_some_and(|(scheme, token)| {
            // The tokens are compared through their HMACs, since `hmac::verify` takes constant time.
            let expected = hmac::sign(&key, secret.as_bytes());
            scheme.eq_ignore_ascii_case("bearer")
                && hmac::verify(&key, token.trim().as_bytes(), expected.as_ref()).is_ok()
        }),
    }
}

/// Returns the `data` of a webhook's event, or the reason to refuse the request.
pub fn webhook_data(webhook: &Webhook, head: &Parts, body: &[u8]) -> Result<Value, String> {
    let body = parse_body(body)?;
    let headers = headers_without_credentials(webhook, head);
    let query: BTreeMap<_, _> = form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes()).collect();
    Ok(
        json!({"method": head.method.as_str(), "path": head.uri.path(), "query": query, "headers": headers, "body": body}),
    )
}

/// Parses a body that is JSON, whatever its `Content-Type`. Any other text becomes a string, exactly as it was sent.
fn parse_body(body: &[u8]) -> Result<Value, String> {
    let text = str::from_utf8(body).map_err(|_| "the body must be text in UTF-8")?;
    let without_mark = text_file::read(body).map_err(|error| error.to_string())?;
    if let Ok(parsed) = serde_json::from_str(&without_mark) {
        json::check_depth(&parsed)?;
        return Ok(parsed);
    }
    // Skipping JSON has no recursion limit, so it accepts well-formed JSON that is nested too deeply to parse.
    if text.trim_start().starts_with(['[', '{']) && serde_json::from_str::<IgnoredAny>(text).is_ok() {
        return Err(json::too_deep());
    }
    Ok(Value::from(text))
}

/// The values of a repeated header are joined with commas.
fn headers_without_credentials<'a>(webhook: &Webhook, head: &'a Parts) -> BTreeMap<&'a str, String> {
    let signature_header = webhook.hmac_sha256.as_ref().map_or("", |signature| &signature.header);
    let mut headers = BTreeMap::<_, String>::new();
    for (name, value) in &head.headers {
        let name = name.as_str();
        if CREDENTIAL_HEADERS.contains(&name) || name.eq_ignore_ascii_case(signature_header) {
            continue;
        }
        // HTTP allows any bytes in a header's value.
        let value = String::from_utf8_lossy(value.as_bytes());
        headers.entry(name).and_modify(|all| *all += &format!(", {value}")).or_insert_with(|| value.into_owned());
    }
    headers
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_body_is_json_with_or_without_a_byte_order_mark_and_otherwise_text() {
        assert_eq!(parse_body(br#"{"a":1}"#), Ok(json!({"a": 1})));
        assert_eq!(parse_body("\u{feff}{\"a\":1}".as_bytes()), Ok(json!({"a": 1})));
        assert_eq!(parse_body(b"a=1"), Ok(json!("a=1")));
        assert_eq!(parse_body(b""), Ok(json!("")));
        assert!(parse_body(b"\xff").is_err());
    }
}
