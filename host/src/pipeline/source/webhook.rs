//! Authenticates a call to a webhook, and turns the request into an event's data.

use std::collections::BTreeMap;

use http::header::AUTHORIZATION;
use http::request::Parts;
use ring::hmac;
use serde_json::{Value, json};

use super::webhook_body;
use crate::rule::Webhook;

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
    let body = webhook_body::read(&head.headers, body)?;
    let headers = headers_without_credentials(webhook, head);
    let query: BTreeMap<_, _> = form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes()).collect();
    Ok(
        json!({"method": head.method.as_str(), "path": head.uri.path(), "query": query, "headers": headers, "body": body}),
    )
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
