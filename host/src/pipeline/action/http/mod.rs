//! Sends `http` actions and queries. No message made here shows an endpoint's URL, headers or credentials.

mod clients;
mod error_body;
mod oauth2;
mod request;
mod response;

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;

use self::clients::{Clients, read_body, transport_failure};
use self::oauth2::Tokens;
use self::request::Prepared;
pub use self::response::success_condition;
use self::response::{failure_of, hide_credentials, is_success, requested_delay};
use crate::model::contract::{Http, HttpResponse};
use crate::model::failure::Failure;
use crate::pipeline::secrets::SecretCache;
use crate::rule::http_request::check_http;
use crate::rule::{Endpoint, Rule, SecretValues};

/// Response headers that would show a plugin the endpoint's URL or credentials.
const HIDDEN_HEADERS: [&str; 4] = ["location", "content-location", "link", "set-cookie"];

pub struct HttpCalls {
    clients: Clients,
    tokens: Tokens,
    secrets: Arc<SecretCache>,
}

/// The credentials that may have changed by the time of a 401.
#[derive(PartialEq)]
struct Fetched {
    secrets: SecretValues,
    token: Option<String>,
}

struct Received {
    response: HttpResponse,
    retry_after: Option<Duration>,
    /// The start of the body, if the status is an error.
    excerpt: String,
    /// Why the body is incomplete, if it is.
    body_error: Option<Failure>,
}

impl HttpCalls {
    pub fn new(secrets: Arc<SecretCache>) -> Self {
        Self { clients: Clients::default(), tokens: Tokens::default(), secrets }
    }

    /// Returns the response, whatever its status.
    pub async fn query(&self, endpoint: &Endpoint, request: &Http) -> Result<HttpResponse, Failure> {
        let received = self.send(endpoint, request, None).await?;
        match received.body_error {
            Some(failure) => Err(failure),
            None => Ok(received.response),
        }
    }

    /// Fails unless the response counts as a success.
    pub async fn act(&self, rule: &Rule, request: &Http, idempotency_key: &str) -> Result<HttpResponse, Failure> {
        let endpoint = check_http(&rule.endpoints, request)?;
        let Received { response, retry_after, excerpt, body_error } =
            self.send(endpoint, request, Some(idempotency_key)).await?;
        let needs_body = request.success_when.is_some() || request.save_as.is_some();
        if needs_body
            && response.status < 400
            && let Some(failure) = body_error
        {
            return Err(failure);
        }
        if is_success(rule, request, &response).await? {
            return Ok(response);
        }
        let mut failure = failure_of(endpoint, request, response.status, retry_after);
        // The request may have had a Secret's values, in any form.
        if !excerpt.is_empty() && !rule.reads_secret_data() {
            failure.message += &format!(": {excerpt}");
        }
        Err(failure)
    }

    /// After a 401 the request is sent once more, if there are newer credentials.
    async fn send(&self, endpoint: &Endpoint, request: &Http, key: Option<&str>) -> Result<Received, Failure> {
        let fetched = self.fetch_credentials(endpoint, None).await?;
        let received = self.send_with(&fetched, endpoint, request, key).await?;
        if received.response.status != 401 {
            return Ok(received);
        }
        let renewed = self.fetch_credentials(endpoint, Some(&fetched)).await?;
        if renewed == fetched && renewed.token.is_none() {
            return Ok(received);
        }
        self.send_with(&renewed, endpoint, request, key).await
    }

    async fn fetch_credentials(&self, endpoint: &Endpoint, refused: Option<&Fetched>) -> Result<Fetched, Failure> {
        let secrets = self.secrets.values(endpoint.secrets().collect(), refused.map(|_| Instant::now())).await?;
        let Some(oauth2) = endpoint.auth.as_ref().and_then(|auth| auth.oauth2.as_ref()) else {
            return Ok(Fetched { secrets, token: None });
        };
        let refused = refused.and_then(|refused| refused.token.as_deref());
        let token = self.tokens.get(oauth2, endpoint, &secrets, &self.clients, refused).await?;
        Ok(Fetched { secrets, token: Some(token) })
    }

    async fn send_with(
        &self,
        Fetched { secrets, token }: &Fetched,
        endpoint: &Endpoint,
        request: &Http,
        idempotency_key: Option<&str>,
    ) -> Result<Received, Failure> {
        let Prepared { base, url, method, headers, body, credentials } =
            Prepared::new(endpoint, secrets, token.as_deref(), request, idempotency_key)?;
        let request = self.clients.get(endpoint, secrets, &url)?.request(method, url.clone()).headers(headers.clone());
        let sent = request.body(body).timeout(endpoint.timeout.0).send().await;
        let mut answer = sent.map_err(|error| transport_failure(error, &url, endpoint))?;
        let (body, body_error) = read_body(&mut answer, endpoint).await;

        // An endpoint may answer in any encoding, and a plugin can only be given text.
        let as_text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let shown = answer.headers().iter().filter(|(name, _)| !HIDDEN_HEADERS.contains(&name.as_str()));
        let mut response = HttpResponse {
            status: answer.status().as_u16(),
            headers: shown.map(|(name, value)| (name.to_string(), as_text(value.as_bytes()))).collect(),
            body: serde_json::from_slice(&body).unwrap_or_else(|_| Value::String(as_text(&body))),
        };
        hide_credentials(&mut response, &credentials);
        let excerpt = match response.status {
            400.. => error_body::excerpt(&body, &[error_body::secrets_of(&base, &headers), credentials].concat()),
            _ => String::new(),
        };
        Ok(Received { response, retry_after: requested_delay(answer.headers()), excerpt, body_error })
    }
}
