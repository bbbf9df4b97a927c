//! Authenticates a call to a webhook, and turns the request into an event's data.

mod body;
mod proof;
mod slack;

use std::collections::BTreeMap;

use http::HeaderMap;
use http::request::Parts;
use serde_json::json;

pub use self::proof::{Refusal, verify};
use crate::model::data::Data;
use crate::rule::{Proof, Scheme, Webhook};
use crate::util::digest;
use crate::util::json::Writer;

const GITLAB_TOKEN: &str = "x-gitlab-token";
/// These headers are left out of every event.
const CREDENTIAL_HEADERS: [&str; 10] = [
    "authorization",
    "proxy-authorization",
    "cookie",
    "x-hub-signature",
    "x-hub-signature-256",
    GITLAB_TOKEN,
    "x-slack-signature",
    "stripe-signature",
    "webhook-signature",
    "svix-signature",
];

/// What an authentic call is.
pub enum Content {
    Event {
        data: Data,
        /// A digest of what identifies the delivery, if anything does.
        delivery_id: Option<String>,
    },
    /// The sender tests the URL, and expects this response.
    Handshake(String),
}

/// `sharing` are all the webhooks with the call's path, whose credentials it may have too. The error is the reason to
/// refuse the call.
pub fn read(webhook: &Webhook, sharing: &[Webhook], head: &Parts, body: &[u8]) -> Result<Content, String> {
    let parses_forms = matches!(webhook.proof, Proof::Token { .. } | Proof::Signature(_));
    let mut body = body::read(&head.headers, body, parses_forms)?;
    if webhook.proof == Proof::Signature(Scheme::Slack) {
        if let Some(response) = slack::handshake(&body) {
            return Ok(Content::Handshake(response));
        }
        body = slack::clean(&body).unwrap_or(body);
    }
    let query: BTreeMap<_, _> = form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes()).collect();
    let mut data = Writer::with_capacity(body.len() + 4096);
    data.raw("body", &body);
    data.raw("headers", &json!(headers_without_credentials(sharing, &head.headers)).to_string());
    data.string("method", head.method.as_str());
    data.string("path", head.uri.path());
    data.raw("query", &json!(query).to_string());
    let data = Data::from_json(data.finish());
    Ok(Content::Event { delivery_id: delivery_id(webhook, &head.headers, &data), data })
}

fn delivery_id(webhook: &Webhook, headers: &HeaderMap, data: &Data) -> Option<String> {
    let in_header = |name: &str| Some(headers.get(name)?.as_bytes().to_vec());
    let in_body = |field| data.field::<String>(&["body", field]).map(String::into_bytes);
    let id = match (&webhook.id_header, &webhook.proof) {
        (Some(name), _) => in_header(name),
        // A command has no id. Its signature at least tells a replay of it.
        (None, Proof::Signature(Scheme::Slack)) => {
            in_body("event_id").or_else(|| Some(header(headers, "x-slack-signature").to_lowercase().into_bytes()))
        }
        (None, Proof::Signature(Scheme::Stripe)) => in_body("id"),
        (None, Proof::Signature(Scheme::Standard)) => in_header("webhook-id"),
        (None, Proof::Token { header }) if header == GITLAB_TOKEN => in_header("idempotency-key"),
        (None, _) => None,
    };
    id.filter(|id| !id.is_empty()).map(|id| digest::sha256(&id))
}

/// Returns an empty text if the header is missing.
fn header<'a>(headers: &'a HeaderMap, name: &str) -> &'a str {
    headers.get(name).and_then(|value| str::from_utf8(value.as_bytes()).ok()).unwrap_or_default().trim()
}

/// The values of a repeated header are joined with commas.
fn headers_without_credentials<'a>(webhooks: &[Webhook], given: &'a HeaderMap) -> BTreeMap<&'a str, String> {
    let is_proof = |name: &str| {
        webhooks
            .iter()
            .any(|webhook| matches!(&webhook.proof, Proof::Token { header } | Proof::Hmac { header } if header == name))
    };
    let mut headers = BTreeMap::<_, String>::new();
    for (name, value) in given {
        let name = name.as_str();
        if CREDENTIAL_HEADERS.contains(&name) || is_proof(name) {
            continue;
        }
        // HTTP allows any bytes in a header's value.
        let value = String::from_utf8_lossy(value.as_bytes());
        headers.entry(name).and_modify(|all| *all += &format!(", {value}")).or_insert_with(|| value.into_owned());
    }
    headers
}
