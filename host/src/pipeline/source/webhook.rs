//! Checks a call to a webhook, and turns it into an event's data.

use std::collections::BTreeMap;

use http::header::AUTHORIZATION;
use http::request::Parts;
use ring::hmac;
use serde_json::{Value, json};

use crate::rule::Webhook;
use crate::util::json;

const CREDENTIAL_HEADERS: [&str; 4] = ["authorization", "proxy-authorization", "cookie", "x-hub-signature"];

/// Takes the same time however near a wrong answer is.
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
            let right = hmac::sign(&key, secret.as_bytes());
            scheme.eq_ignore_ascii_case("bearer") && hmac::verify(&key, token.trim().as_bytes(), right.as_ref()).is_ok()
        }),
    }
}

/// The body is parsed if it is JSON, whatever type it claims to be.
pub fn webhook_data(webhook: &Webhook, head: &Parts, body: &[u8]) -> Result<Value, String> {
    let text = std::str::from_utf8(body).map_err(|_| "the body must be text in UTF-8")?;
    let body = match serde_json::from_str(text.trim_start_matches('\u{feff}')) {
        Ok(parsed) => parsed,
        // Only nesting keeps well-formed JSON from becoming a tree.
        Err(_)
            if text.trim_start().starts_with(['[', '{'])
                && serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok() =>
        {
            return Err(json::too_deep());
        }
        Err(_) => Value::from(text),
    };
    json::check_depth(&body)?;

    let signature = webhook.hmac_sha256.as_ref().map_or("", |signature| &signature.header);
    let mut headers: BTreeMap<&str, String> = BTreeMap::new();
    for (name, value) in &head.headers {
        if !CREDENTIAL_HEADERS.contains(&name.as_str()) && !name.as_str().eq_ignore_ascii_case(signature) {
            let value = String::from_utf8_lossy(value.as_bytes());
            headers
                .entry(name.as_str())
                .and_modify(|all| *all += &format!(", {value}"))
                .or_insert_with(|| value.into_owned());
        }
    }
    let query: BTreeMap<_, _> = form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes()).collect();
    Ok(
        json!({"method": head.method.as_str(), "path": head.uri.path(), "query": query, "headers": headers, "body": body}),
    )
}
