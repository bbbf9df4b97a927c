//! Sends `http` actions and queries. No message made here shows an endpoint's URL or headers.

use std::collections::HashMap;
use std::time::Duration;

use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Method};
use parking_lot::Mutex;
use reqwest::{Client, Url};
use serde_json::Value;

use super::error_body;
use super::http_response::{failure_of, is_success, requested_delay};
use crate::model::contract::{Http, HttpResponse};
use crate::model::failure::Failure;
use crate::rule::http_request::{check_http, join};
use crate::rule::{Endpoint, Rule, check_header, parse_method};
use crate::util::tls::{self, Pem, Trust};
use crate::util::{USER_AGENT, bounded, text};

const MAX_RESPONSE_BYTES: usize = 1 << 20;
const MAX_CLIENTS: usize = 64;
/// Response headers that would show a plugin the endpoint's URL or credentials.
const HIDDEN_HEADERS: [&str; 4] = ["location", "content-location", "link", "set-cookie"];

/// Connection pools, by what each trusts.
#[derive(Default)]
pub struct HttpClients(Mutex<HashMap<Option<Trust>, Client>>);

struct Received {
    response: HttpResponse,
    retry_after: Option<Duration>,
    /// The start of the body, if the status is an error.
    excerpt: String,
    /// Why the body is incomplete, if it is.
    body_error: Option<Failure>,
}

impl HttpClients {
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
        let mut failure = failure_of(request, response.status, retry_after);
        // The request may have had a Secret's values, in any form.
        if !excerpt.is_empty() && !rule.reads_secret_data() {
            failure.message += &format!(": {excerpt}");
        }
        Err(failure)
    }

    async fn send(
        &self,
        endpoint: &Endpoint,
        request: &Http,
        idempotency_key: Option<&str>,
    ) -> Result<Received, Failure> {
        let base = endpoint.url().map_err(Failure::unavailable)?;
        let url = join(base.clone(), request.path.as_deref().unwrap_or_default())?;
        let method = parse_method(request.method.as_deref().unwrap_or("POST")).map_err(Failure::invalid)?;
        let mut headers = headers_of(endpoint, request, idempotency_key)?;
        let body = match &request.body {
            Some(json) => json.to_string(),
            None => request.text.clone().unwrap_or_default(),
        };
        // Some servers answer 411 to such a request without a length.
        if body.is_empty() && [Method::POST, Method::PUT, Method::PATCH].contains(&method) {
            headers.insert(CONTENT_LENGTH, 0.into());
        }
        let failed = |error| transport_failure(error, &url, endpoint);
        let request = self.client(endpoint, &url)?.request(method, url.clone()).headers(headers.clone()).body(body);
        let mut response = request.timeout(endpoint.timeout.0).send().await.map_err(failed)?;

        let mut body = Vec::new();
        let body_error = loop {
            match response.chunk().await {
                Ok(Some(chunk)) if body.len() + chunk.len() <= MAX_RESPONSE_BYTES => body.extend_from_slice(&chunk),
                Ok(Some(_)) => {
                    let limit = MAX_RESPONSE_BYTES >> 20;
                    break Some(Failure::invalid(format!(
                        "the endpoint's response is larger than the limit of {limit} MiB"
                    )));
                }
                Ok(None) => break None,
                Err(error) => break Some(failed(error)),
            }
        };
        // An endpoint may answer in any encoding, and a plugin can only be given text.
        let as_text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let shown = response.headers().iter().filter(|(name, _)| !HIDDEN_HEADERS.contains(&name.as_str()));
        Ok(Received {
            response: HttpResponse {
                status: response.status().as_u16(),
                headers: shown.map(|(name, value)| (name.to_string(), as_text(value.as_bytes()))).collect(),
                body: serde_json::from_slice(&body).unwrap_or_else(|_| Value::String(as_text(&body))),
            },
            retry_after: requested_delay(response.headers()),
            excerpt: match response.status().as_u16() {
                400.. => error_body::excerpt(&body, &error_body::secrets_of(&base, &headers)),
                _ => String::new(),
            },
            body_error,
        })
    }

    fn client(&self, endpoint: &Endpoint, url: &Url) -> Result<Client, Failure> {
        let trust = match &endpoint.ca_file {
            // Plain HTTP needs no certificates, and must work where the system has none.
            _ if url.scheme() == "http" => None,
            Some(path) => {
                Some(Trust::Only(Pem::Text(Pem::File(path.clone()).read().map_err(Failure::unavailable)?.into())))
            }
            None => Some(Trust::System),
        };
        let mut clients = self.0.lock();
        if let Some(client) = clients.get(&trust) {
            return Ok(client.clone());
        }
        let failed = |cause| Failure::unavailable(format!("cannot set up TLS: {cause}; check `caFile`"));
        let builder = Client::builder().redirect(reqwest::redirect::Policy::none()).user_agent(USER_AGENT);
        let builder = match &trust {
            Some(trust) => builder.tls_backend_preconfigured(tls::client_config(trust, None).map_err(failed)?),
            None => builder.tls_certs_only([]),
        };
        let client = builder.build().map_err(|error| failed(text::causes(&error)))?;
        bounded::clear_if_full(&mut clients, MAX_CLIENTS);
        clients.insert(trust, client.clone());
        Ok(client)
    }
}

/// Of two headers with one name the later wins, so the endpoint's come last.
fn headers_of(endpoint: &Endpoint, request: &Http, idempotency_key: Option<&str>) -> Result<HeaderMap, Failure> {
    let mut all = Vec::new();
    if request.body.is_some() {
        all.push((CONTENT_TYPE, HeaderValue::from_static("application/json")));
    } else if request.text.is_some() {
        all.push((CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8")));
    }
    for (name, value) in &request.headers {
        all.push(check_header(name, value).map_err(Failure::invalid)?);
    }
    if let Some(key) = idempotency_key {
        all.push(check_header("idempotency-key", key).map_err(Failure::invalid)?);
    }
    all.extend(endpoint.headers().map_err(Failure::unavailable)?);

    let mut headers = HeaderMap::new();
    for (name, value) in all {
        headers.try_insert(name, value).map_err(|_| Failure::invalid("too many headers"))?;
    }
    Ok(headers)
}

fn transport_failure(error: reqwest::Error, url: &Url, endpoint: &Endpoint) -> Failure {
    if error.is_timeout() {
        return Failure::unavailable(format!("timeout: the endpoint gave no response within {}", endpoint.timeout));
    }
    // A certificate error names the host, which is part of the URL.
    let cause = text::causes(&error.without_url()).replace(url.host_str().unwrap_or("<host>"), "<host>");
    Failure::unavailable(format!("cannot reach the endpoint: {cause}"))
}
