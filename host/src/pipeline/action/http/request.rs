//! Builds a request, with the endpoint's credentials. They are added only here, so nothing that is saved has them.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::{AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use reqwest::Url;
use ring::hmac;
use serde_json::{Value, json};

use crate::model::contract::Http;
use crate::model::failure::Failure;
use crate::rule::http_request::join;
use crate::rule::{Auth, Basic, Endpoint, RuleError, SecretValues, check_header, has_login, parse_method};

pub struct Prepared {
    /// The endpoint's URL, without the request's path.
    pub base: Url,
    pub url: Url,
    pub method: Method,
    pub headers: HeaderMap,
    pub body: String,
    /// The values that are hidden in the response, if it echoes them.
    pub credentials: Vec<String>,
}

impl Prepared {
    /// `token` is the endpoint's OAuth2 token.
    pub fn new(
        endpoint: &Endpoint,
        secrets: &SecretValues,
        token: Option<&str>,
        request: &Http,
        idempotency_key: Option<&str>,
    ) -> Result<Self, Failure> {
        let base = endpoint.url(secrets).map_err(Failure::unavailable)?;
        let mut prepared = Self {
            url: join(base.clone(), request.path.as_deref().unwrap_or_default())?,
            method: parse_method(request.method.as_deref().unwrap_or("POST")).map_err(Failure::invalid)?,
            headers: HeaderMap::new(),
            body: String::new(),
            credentials: secrets.values().map(|value| value.trim().to_owned()).collect(),
            base,
        };
        endpoint.check_address("url", &prepared.url).map_err(Failure::denied)?;
        prepared.set_body(endpoint, secrets, request).map_err(Failure::unavailable)?;
        for (name, value) in request.headers.iter().map(|(name, value)| (name.as_str(), value.as_str())) {
            prepared.set_header(name, value).map_err(Failure::invalid)?;
        }
        if has_login(&prepared.base) && prepared.headers.contains_key(AUTHORIZATION) {
            return Err(Failure::denied("the header `authorization` is set by the endpoint; leave it out"));
        }
        if let Some(key) = idempotency_key {
            prepared.set_header("idempotency-key", key).map_err(Failure::invalid)?;
        }
        // Of two headers with one name the later wins, so the endpoint's come last.
        prepared.set_endpoint_headers(endpoint, secrets, token).map_err(Failure::unavailable)?;
        Ok(prepared)
    }

    fn set_header(&mut self, name: &str, value: &str) -> Result<(), RuleError> {
        let (name, value): (HeaderName, _) = check_header(name, value)?;
        self.headers.try_insert(name, value).map(drop).map_err(|_| RuleError::invalid("too many headers"))
    }

    fn set_body(&mut self, endpoint: &Endpoint, secrets: &SecretValues, request: &Http) -> Result<(), RuleError> {
        let expects_body = [Method::POST, Method::PUT, Method::PATCH].contains(&self.method);
        let mut json = request.body.as_ref().map(Cow::Borrowed);
        if !endpoint.body_fields.is_empty() {
            if expects_body {
                json.get_or_insert_with(|| Cow::Owned(json!({})));
            }
            if let Some(Value::Object(fields)) = json.as_mut().map(Cow::to_mut) {
                for (name, setting) in &endpoint.body_fields {
                    let value = setting.read(secrets)?;
                    fields.insert(name.clone(), value.as_str().into());
                    self.credentials.push(value);
                }
            }
        }
        let content = match (json, &request.text) {
            (Some(json), _) => Some(("application/json", json.to_string())),
            (None, text) => text.clone().map(|text| ("text/plain; charset=utf-8", text)),
        };
        if let Some((content_type, body)) = content {
            self.headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
            self.body = body;
        }
        // Some servers answer 411 to such a request without a length.
        if expects_body && self.body.is_empty() {
            self.headers.insert(CONTENT_LENGTH, 0.into());
        }
        Ok(())
    }

    fn set_endpoint_headers(
        &mut self,
        endpoint: &Endpoint,
        secrets: &SecretValues,
        token: Option<&str>,
    ) -> Result<(), RuleError> {
        for (name, value) in &endpoint.headers {
            self.set_header(name, &value.read(secrets)?)?;
        }
        let authorization = match &endpoint.auth {
            Some(Auth { bearer: Some(token), .. }) => Some(("Bearer", token.read_non_empty("bearer", secrets)?)),
            Some(Auth { basic: Some(Basic { user, password }), .. }) => {
                let password = password.read(secrets)?;
                let login = BASE64_STANDARD.encode(format!("{}:{password}", user.read(secrets)?));
                self.credentials.push(password);
                Some(("Basic", login))
            }
            _ => token.map(|token| ("Bearer", token.to_owned())),
        };
        if let Some((scheme, credential)) = authorization {
            self.set_header(AUTHORIZATION.as_str(), &format!("{scheme} {credential}"))?;
        }
        let sent = self.headers.get(AUTHORIZATION).filter(|_| endpoint.sets_header(AUTHORIZATION.as_str()));
        self.credentials.extend(sent.and_then(|value| value.to_str().ok()?.rsplit(' ').next()).map(String::from));

        if let Some(signature) = endpoint.sign.as_ref().map(|sign| &sign.hmac_sha256) {
            let key = hmac::Key::new(hmac::HMAC_SHA256, signature.secret.read_non_empty("secret", secrets)?.as_bytes());
            let digest = hex::encode(hmac::sign(&key, self.body.as_bytes()));
            self.set_header(&signature.header, &format!("{}{digest}", signature.prefix))?;
        }
        Ok(())
    }
}
