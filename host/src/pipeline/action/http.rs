//! Calls to a rule's endpoints. No message made here shows an endpoint's URL, headers or answer.

use std::collections::HashMap;

use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue};
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use reqwest::{Certificate, Client, Url};
use serde_json::{Value, json};

use crate::model::contract::{Http, HttpResponse};
use crate::model::failure::{Failure, FailureKind};
use crate::rule::cel::Expression;
use crate::rule::{Endpoint, Rule, check_header, parse_method};
use crate::util::{clock, digest, text};

const LARGEST_RESPONSE: usize = 1 << 20;
const LONGEST_PATH: usize = 8 << 10;
const MOST_CLIENTS: usize = 64;
/// These steer a request, or are the host's to set.
const RESERVED_HEADERS: [&str; 9] = [
    "host",
    "content-length",
    "transfer-encoding",
    "connection",
    "upgrade",
    "te",
    "expect",
    "proxy-authorization",
    "idempotency-key",
];
/// These would show a plugin the endpoint's URL or credentials.
const HIDDEN_HEADERS: [&str; 4] = ["location", "content-location", "link", "set-cookie"];

/// Checks a request against the rule, and gives the endpoint that it is for.
pub fn check_http<'a>(rule: &'a Rule, request: &Http) -> Result<&'a Endpoint, Failure> {
    let known: Vec<_> = rule.endpoints.keys().map(String::as_str).collect();
    let endpoint = rule
        .endpoints
        .get(&request.endpoint)
        .ok_or_else(|| Failure::denied(text::unknown("endpoint", &request.endpoint, &known)))?;
    request.method.iter().try_for_each(|method| parse_method(method).map(drop)).map_err(Failure::invalid)?;
    request.path.iter().try_for_each(|path| check_path(path))?;
    for (name, value) in &request.headers {
        let (name, _) = check_header(name, value).map_err(Failure::invalid)?;
        if RESERVED_HEADERS.contains(&name.as_str()) || endpoint.sets_header(name.as_str()) {
            return Err(Failure::denied(format!(
                "the header `{name}` is set by the host or by the endpoint; leave it out"
            )));
        }
    }
    if request.body.is_some() && request.text.is_some() {
        return Err(Failure::invalid("give either `body` or `text`, not both"));
    }
    request
        .success_when
        .iter()
        .try_for_each(|source| Expression::on_response(source).map(drop))
        .map_err(Failure::invalid)?;
    Ok(endpoint)
}

fn check_path(path: &str) -> Result<(), Failure> {
    let before_query = path.split('?').next().unwrap_or_default();
    // Servers differ in how often they decode, and in what they take for a separator.
    let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let decoded = decode(&decode(before_query));
    let climbs = decoded.split(['/', '\\', ';']).any(|segment| segment.trim() == "..");
    if climbs || before_query.starts_with("//") || before_query.contains("://") || before_query.contains('\\') {
        return Err(Failure::denied(format!("the path `{}` would leave the endpoint's URL", text::clip(path, 200))));
    }
    if path.len() > LONGEST_PATH || path.contains(char::is_control) {
        return Err(Failure::invalid(format!(
            "a path may have {LONGEST_PATH} bytes at most, and no control characters"
        )));
    }
    Ok(())
}

fn join(mut url: Url, path: &str) -> Result<Url, Failure> {
    let (path, query) = path.split_once('?').unwrap_or((path, ""));
    if !path.is_empty() {
        url.set_path(&format!("{}/{}", url.path().trim_end_matches('/'), path.trim_start_matches('/')));
    }
    if !query.is_empty() {
        let mut added = url.clone();
        added.set_query(Some(query));
        if added.query_pairs().any(|(name, _)| url.query_pairs().any(|(own, _)| own == name)) {
            return Err(Failure::denied("the path repeats a query parameter of the endpoint's URL"));
        }
        let joined = url.query().into_iter().chain([query]).collect::<Vec<_>>().join("&");
        url.set_query(Some(&joined));
    }
    Ok(url)
}

/// Connection pools, one for each set of trusted certificates.
#[derive(Default)]
pub struct HttpClients(Mutex<HashMap<String, Client>>);

struct Answer {
    response: HttpResponse,
    retry_after: Option<std::time::Duration>,
    /// Why the body is missing, if it is.
    unread: Option<Failure>,
}

impl HttpClients {
    /// Any status is an answer.
    pub async fn query(&self, endpoint: &Endpoint, request: &Http) -> Result<HttpResponse, Failure> {
        let answer = self.send(endpoint, request, None).await?;
        answer.unread.map_or(Ok(answer.response), Err)
    }

    /// Fails unless the answer counts as success.
    pub async fn act(
        &self,
        endpoint: &Endpoint,
        request: &Http,
        idempotency_key: &str,
    ) -> Result<HttpResponse, Failure> {
        let Answer { response, retry_after, unread } = self.send(endpoint, request, Some(idempotency_key)).await?;
        if let Some(failure) = unread.filter(|_| request.success_when.is_some() || request.save_as.is_some()) {
            return Err(failure);
        }
        let status = response.status;
        let passing = matches!(status, 408 | 425 | 429 | 500..);
        let succeeded = match &request.success_when {
            None => (200..300).contains(&status),
            Some(source) => match Expression::on_response(source)
                .map_err(Failure::invalid)?
                .is_true_for_response(&json!(response).to_string())
            {
                // An outage's error page need not have the fields that a real answer has.
                Err(_) if passing => false,
                verdict => verdict?,
            },
        };
        let (kind, remark) = match status {
            _ if succeeded => return Ok(response),
            200..300 => (FailureKind::Unavailable, ", but `successWhen` does not hold"),
            300..400 => (FailureKind::Invalid, ", a redirect, which is never followed; correct the endpoint's URL"),
            _ if passing => (FailureKind::Unavailable, ""),
            _ => (FailureKind::Invalid, ""),
        };
        Err(Failure { retry_after, ..Failure::new(kind, format!("the endpoint answered {status}{remark}")) })
    }

    async fn send(
        &self,
        endpoint: &Endpoint,
        request: &Http,
        idempotency_key: Option<&str>,
    ) -> Result<Answer, Failure> {
        let url = join(endpoint.url().map_err(Failure::unavailable)?, request.path.as_deref().unwrap_or_default())?;
        let method = parse_method(request.method.as_deref().unwrap_or("POST")).map_err(Failure::invalid)?;
        let (content_type, body) = match (&request.body, &request.text) {
            (Some(body), _) => (Some("application/json"), body.to_string()),
            (None, Some(text)) => (Some("text/plain; charset=utf-8"), text.clone()),
            (None, None) => (None, String::new()),
        };
        let mut headers: HeaderMap =
            content_type.iter().map(|value| (CONTENT_TYPE, HeaderValue::from_static(value))).collect();
        let chosen = request.headers.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let chosen = chosen
            .chain(idempotency_key.map(|key| ("idempotency-key", key)))
            .map(|(name, value)| check_header(name, value));
        let chosen = chosen.collect::<Result<Vec<_>, _>>().map_err(Failure::invalid)?;
        for (name, value) in chosen.into_iter().chain(endpoint.headers().map_err(Failure::unavailable)?) {
            headers.try_insert(name, value).map_err(|_| Failure::invalid("too many headers"))?;
        }

        let failed = |error| unreachable(error, &url, endpoint);
        let client = self.client(endpoint, &url)?;
        let mut reply = client
            .request(method, url.clone())
            .headers(headers)
            .body(body)
            .timeout(endpoint.timeout.0)
            .send()
            .await
            .map_err(failed)?;
        let mut body = Vec::new();
        let unread = loop {
            match reply.chunk().await {
                Ok(Some(chunk)) if body.len() + chunk.len() <= LARGEST_RESPONSE => body.extend_from_slice(&chunk),
                Ok(Some(_)) => {
                    break Some(Failure::invalid(format!(
                        "the endpoint's answer is larger than the limit of {} MiB",
                        LARGEST_RESPONSE >> 20
                    )));
                }
                Ok(None) => break None,
                Err(error) => break Some(failed(error)),
            }
        };
        let shown = reply.headers().iter().filter(|(name, _)| !HIDDEN_HEADERS.contains(&name.as_str()));
        let response = HttpResponse {
            status: reply.status().as_u16(),
            headers: shown
                .map(|(name, value)| (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into_owned()))
                .collect(),
            body: serde_json::from_slice(&body)
                .unwrap_or_else(|_| Value::String(String::from_utf8_lossy(&body).into_owned())),
        };
        Ok(Answer { response, retry_after: clock::retry_after(reply.headers()), unread })
    }

    fn client(&self, endpoint: &Endpoint, url: &Url) -> Result<Client, Failure> {
        let trusted = match &endpoint.ca_file {
            // Plain HTTP needs no certificates, and must work where the system has none.
            _ if url.scheme() == "http" => Some(Vec::new()),
            Some(path) => Some(
                std::fs::read(path)
                    .map_err(|error| Failure::unavailable(format!("cannot read {}: {error}", path.display())))?,
            ),
            None => None,
        };
        let key = trusted.as_deref().map(digest::sha256).unwrap_or_default();
        let mut clients = self.0.lock();
        if let Some(client) = clients.get(&key) {
            return Ok(client.clone());
        }
        let builder = Client::builder().redirect(reqwest::redirect::Policy::none()).user_agent(crate::util::USER_AGENT);
        let client = match trusted {
            Some(pem) => {
                Certificate::from_pem_bundle(&pem).and_then(|certificates| builder.tls_certs_only(certificates).build())
            }
            None => builder.build(),
        };
        let client = client.map_err(|error| {
            Failure::unavailable(format!("cannot set up TLS: {}; check `caFile`", text::causes(&error)))
        })?;
        if clients.len() >= MOST_CLIENTS {
            clients.clear();
        }
        Ok(clients.entry(key).or_insert(client).clone())
    }
}

fn unreachable(error: reqwest::Error, url: &Url, endpoint: &Endpoint) -> Failure {
    if error.is_timeout() {
        return Failure::unavailable(format!("timeout: the endpoint gave no answer within {}", endpoint.timeout));
    }
    // A certificate error names the host.
    let cause = text::causes(&error.without_url()).replace(url.host_str().unwrap_or("<host>"), "<host>");
    Failure::unavailable(format!("cannot reach the endpoint: {cause}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_stays_below_the_endpoint() {
        for path in [
            "..",
            "/a/../../b",
            "%2e%2E/x",
            "a/..%2fb",
            "%252e%252e/",
            "..;/x",
            "//other.test/",
            "http://other.test",
            "a\\b",
            ".\t./x",
        ] {
            assert!(check_path(path).is_err(), "{path}");
        }
        let joined = |path| join("https://chat.test/hook/?key=k".parse().unwrap(), path).map(String::from).ok();
        assert_eq!(joined("").unwrap(), "https://chat.test/hook/?key=k");
        assert_eq!(joined("/a b/c#d?x=../1#2").unwrap(), "https://chat.test/hook/a%20b/c%23d?key=k&x=../1%232");
        assert_eq!(joined("@other.test").unwrap(), "https://chat.test/hook/@other.test?key=k");
        assert_eq!(joined("?k%65y=mine"), None);
    }
}
