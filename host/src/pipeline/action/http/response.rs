//! Decides what a rule may see of an endpoint's response, whether that is a success, and whether to try again if not.

use std::time::Duration;

use http::HeaderMap;
use serde_json::{Value, json};

use crate::model::contract::{Http, HttpResponse};
use crate::model::failure::{Failure, FailureKind};
use crate::rule::cel::Expression;
use crate::rule::{Endpoint, Rule};
use crate::util::clock;

/// A shorter value is in many responses by chance.
const MIN_CREDENTIAL_BYTES: usize = 8;

/// Replaces the credentials that a response echoes, since a plugin or `saveAs` gets the response.
pub fn hide_credentials(response: &mut HttpResponse, credentials: &[String]) {
    fn hide_in_text(text: &mut String, credential: &str) {
        if text.contains(credential) {
            *text = text.replace(credential, "[redacted]");
        }
    }
    fn hide(value: &mut Value, credential: &str) {
        match value {
            Value::String(text) => hide_in_text(text, credential),
            Value::Array(items) => items.iter_mut().for_each(|item| hide(item, credential)),
            Value::Object(fields) => fields.values_mut().for_each(|field| hide(field, credential)),
            Value::Null | Value::Bool(_) | Value::Number(_) => {}
        }
    }
    for credential in credentials.iter().filter(|credential| credential.len() >= MIN_CREDENTIAL_BYTES) {
        response.headers.values_mut().for_each(|value| hide_in_text(value, credential));
        hide(&mut response.body, credential);
    }
}

/// Compiles `successWhen`, if there is one. A plugin may have written it, so that runs under the rule's limits.
pub async fn success_condition(rule: &Rule, request: &Http) -> Result<Option<Expression>, Failure> {
    let Some(source) = request.success_when.clone() else { return Ok(None) };
    rule.cel.run(move |meter| Expression::on_response(&source, meter).map(Some).map_err(Failure::invalid)).await
}

pub async fn is_success(rule: &Rule, request: &Http, response: &HttpResponse) -> Result<bool, Failure> {
    let Some(condition) = success_condition(rule, request).await? else {
        return Ok((200..300).contains(&response.status));
    };
    let json = json!(response).to_string();
    match rule.cel.run(move |meter| condition.is_true_for_response(&json, meter)).await {
        // An error page need not have the fields that the expression reads.
        Err(_) if response.status >= 300 => Ok(false),
        verdict => verdict,
    }
}

/// Returns the wait that a response asks for. GitHub and others give only the time at which a rate limit ends.
pub fn requested_delay(headers: &HeaderMap) -> Option<Duration> {
    let number = |name: &str| headers.get(name)?.to_str().ok()?.trim().parse::<u64>().ok();
    let until_reset = || {
        let reset = number("x-ratelimit-reset").filter(|_| number("x-ratelimit-remaining") == Some(0))?;
        Some(Duration::from_secs(reset).saturating_sub(Duration::from_millis(clock::wall_time() as u64)))
    };
    clock::retry_after(headers).or_else(until_reset)
}

/// Returns the failure of a response that is no success.
pub fn failure_of(endpoint: &Endpoint, request: &Http, status: u16, retry_after: Option<Duration>) -> Failure {
    let (kind, remark) = match status {
        200..300 => (FailureKind::Unavailable, ", but `successWhen` does not hold"),
        300..400 => (FailureKind::Invalid, ", a redirect, which is never followed; correct the endpoint's URL"),
        408 | 425 | 429 | 500.. => (FailureKind::Unavailable, ""),
        _ if retry_after.is_some() || endpoint.retry_on.contains(&status) => (FailureKind::Unavailable, ""),
        // To Knative these mean that the receiver is not there yet, or is still at work on the event.
        404 | 409 if is_cloud_event(request) => (FailureKind::Unavailable, ""),
        _ => (FailureKind::Invalid, ""),
    };
    Failure { retry_after, ..Failure::new(kind, format!("the endpoint answered {status}{remark}")).without_values() }
}

fn is_cloud_event(request: &Http) -> bool {
    request.headers.iter().any(|(name, value)| {
        name.eq_ignore_ascii_case("ce-specversion")
            || (name.eq_ignore_ascii_case("content-type") && value.starts_with("application/cloudevents"))
    })
}
