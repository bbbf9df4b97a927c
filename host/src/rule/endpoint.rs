//! The HTTP destinations of a rule. Their URLs, headers and credentials are secrets, and appear in no message.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use http::header::AUTHORIZATION;
use http::{HeaderName, HeaderValue, Method};
use reqwest::Url;
use schemars::JsonSchema;
use serde::Deserialize;

use super::credentials::{Auth, Sign, Tls};
use super::http_request::RESERVED_HEADERS;
use super::setting::{Readable, SecretKeyRef, SecretValues, Setting};
use super::yaml::not_null;
use super::{RuleError, Tenant};
use crate::util::text;
use crate::util::tls::{Identity, Pem};
use crate::util::units::Period;

/// An HTTP destination for `http` actions and queries.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Endpoint {
    /// The base URL, to which a request's `path` is added.
    url: Setting,
    /// Sent with every request. Plugins cannot read them.
    #[serde(default)]
    pub headers: BTreeMap<String, Setting>,
    /// Gives each request its `Authorization`.
    #[serde(default, deserialize_with = "not_null")]
    pub auth: Option<Auth>,
    /// A client certificate, and whom to trust.
    #[serde(default, deserialize_with = "not_null")]
    pub tls: Option<Tls>,
    /// Signs each request's body.
    #[serde(default, deserialize_with = "not_null")]
    pub sign: Option<Sign>,
    /// Fields that are set in each JSON body as it is sent. Plugins cannot read them.
    #[serde(default)]
    pub body_fields: BTreeMap<String, Setting>,
    /// Statuses that are retried, besides the usual ones.
    #[serde(default)]
    pub retry_on: Vec<u16>,
    /// PEM certificates to trust instead of the system's.
    pub ca_file: Option<PathBuf>,
    /// How long one request may take.
    #[serde(default = "default_timeout")]
    pub timeout: Period,
    /// The methods that a plugin's `http` query may use.
    #[serde(default = "default_query_methods")]
    pub query_methods: Vec<String>,
    /// Set for a Rule object.
    #[serde(skip)]
    pub(super) tenant: Option<Arc<Tenant>>,
}

fn default_timeout() -> Period {
    Period(Duration::from_secs(30))
}

fn default_query_methods() -> Vec<String> {
    vec!["GET".to_owned()]
}

impl Endpoint {
    /// Validates the values that are written in the rule itself, and resolves file paths against `directory`.
    pub(super) fn prepare(&mut self, directory: &Path) -> Result<(), RuleError> {
        self.resolve_paths(directory);
        for name in self.headers.keys() {
            check_header(name, "")?;
        }
        for method in &mut self.query_methods {
            *method = parse_method(method)?.to_string();
        }
        if self.timeout.0.is_zero() {
            return Err(RuleError::in_field("timeout", "must be more than zero"));
        }
        if let Some(status) = self.retry_on.iter().find(|status| !(400..600).contains(*status)) {
            return Err(RuleError::in_field("retryOn", format!("lists {status}, which is not an error"))
                .with_hint("list statuses from 400 to 599, or use `successWhen` in the action"));
        }
        self.check_credentials()?;
        self.check_values(Readable::Inline)
    }

    fn resolve_paths(&mut self, directory: &Path) {
        if let Some(path) = &mut self.ca_file {
            *path = directory.join(&path);
        }
        let mut settings = vec![&mut self.url];
        settings.extend(self.headers.values_mut().chain(self.body_fields.values_mut()));
        settings.extend(self.auth.iter_mut().flat_map(Auth::settings_mut));
        settings.extend(self.tls.iter_mut().flat_map(Tls::settings_mut));
        settings.extend(self.sign.iter_mut().map(|sign| &mut sign.hmac_sha256.secret));
        settings.into_iter().for_each(|setting| setting.resolve_path(directory));
    }

    /// Returns each setting with the name of its field.
    pub(super) fn settings(&self) -> Vec<(&'static str, &Setting)> {
        let mut settings = vec![("url", &self.url)];
        settings.extend(self.headers.values().map(|value| ("headers", value)));
        settings.extend(self.body_fields.values().map(|value| ("bodyFields", value)));
        settings.extend(self.auth.iter().flat_map(Auth::settings));
        settings.extend(self.tls.iter().flat_map(Tls::settings));
        settings.extend(self.sign.iter().map(|sign| ("secret", &sign.hmac_sha256.secret)));
        settings
    }

    fn check_credentials(&self) -> Result<(), RuleError> {
        if let Some(auth) = &self.auth {
            auth.check()?;
            if self.has_header(AUTHORIZATION.as_str()) {
                return Err(RuleError::conflict("auth", "and `headers` both set Authorization").with_hint("remove one"));
            }
        }
        if let Some(tls) = &self.tls {
            tls.check()?;
            if tls.ca.is_some() && self.ca_file.is_some() {
                return Err(
                    RuleError::conflict("caFile", "and `tls.ca` both say whom to trust").with_hint("remove one")
                );
            }
        }
        if let Some(Sign { hmac_sha256: signature }) = &self.sign {
            let (name, _) = check_header(&signature.header, &signature.prefix)?;
            let is_auth = name == AUTHORIZATION && self.auth.is_some();
            if is_auth || self.has_header(name.as_str()) || RESERVED_HEADERS.contains(&name.as_str()) {
                return Err(RuleError::conflict("sign", format!("names the header `{name}`, which is set already"))
                    .with_hint("choose another"));
            }
        }
        Ok(())
    }

    /// Checks the settings that are `readable` on this machine.
    pub(super) fn check_values(&self, readable: Readable) -> Result<(), RuleError> {
        let none = &SecretValues::new();
        for (field, setting) in self.settings().into_iter().filter(|(_, setting)| setting.is(readable)) {
            let value = setting.read(none)?;
            match field {
                "url" => drop(self.url(none)?),
                "tokenUrl" => drop(parse_url(field, &value)?),
                "cert" | "ca" if Pem::Text(value.clone()).certificates().is_err() => {
                    return Err(RuleError::in_field(field, "has no certificate in PEM")
                        .with_hint("give the certificate itself, {file: PATH} or a `secretKeyRef`"));
                }
                "bearer" => drop(check_header(AUTHORIZATION.as_str(), &setting.read_non_empty(field, none)?)?),
                "clientId" | "secret" => drop(setting.read_non_empty(field, none)?),
                "user" if value.contains(':') => {
                    return Err(RuleError::in_field(field, "has a colon").with_hint("put the password in `password`"));
                }
                _ => {}
            }
        }
        for (name, value) in self.headers.iter().filter(|(_, value)| value.is(readable)) {
            check_header(name, &value.read(none)?)?;
        }
        if self.tls.iter().flat_map(|tls| tls.cert.iter().chain(&tls.key)).all(|setting| setting.is(readable))
            && let Some(identity) = self.identity(none)?
        {
            identity.check().map_err(|cause| RuleError::in_field("tls", format!("cannot be used: {cause}")))?;
        }
        Ok(())
    }

    pub fn url(&self, secrets: &SecretValues) -> Result<Url, RuleError> {
        let url = parse_url("url", &self.url.read(secrets)?)?;
        if url.scheme() == "http" && (self.ca_file.is_some() || self.tls.is_some()) {
            let field = if self.tls.is_some() { "tls" } else { "caFile" };
            return Err(RuleError::invalid(format!("its `url` is plain http://, which `{field}` cannot protect"))
                .with_hint(format!("use https://, or remove `{field}`")));
        }
        if self.auth.is_some() && has_login(&url) {
            return Err(
                RuleError::conflict("auth", "and a user in the `url` both set Authorization").with_hint("remove one")
            );
        }
        Ok(url)
    }

    /// Call this with each address just before it is used: one may come from a Secret, and the policy may have changed.
    pub fn check_address(&self, field: &str, url: &Url) -> Result<(), RuleError> {
        let policy = self.tenant.as_ref().and_then(|tenant| tenant.policy());
        policy.map_or(Ok(()), |policy| policy.check_address(field, url))
    }

    /// Returns the client's certificate, if there is one.
    pub fn identity(&self, secrets: &SecretValues) -> Result<Option<Identity>, RuleError> {
        let Some(Tls { cert: Some(certificate), key: Some(key), .. }) = &self.tls else { return Ok(None) };
        Ok(Some(Identity { certificate: Pem::Text(certificate.read(secrets)?), key: Pem::Text(key.read(secrets)?) }))
    }

    /// Returns the files that are read when the endpoint is used.
    pub fn files(&self) -> impl Iterator<Item = &PathBuf> {
        self.settings().into_iter().filter_map(|(_, setting)| setting.file()).chain(&self.ca_file)
    }

    pub fn secrets(&self) -> impl Iterator<Item = &SecretKeyRef> {
        self.settings().into_iter().filter_map(|(_, setting)| setting.secret())
    }

    pub(super) fn has_header(&self, name: &str) -> bool {
        self.headers.keys().any(|own| own.eq_ignore_ascii_case(name))
    }

    /// A user or a password in the URL is sent as `Authorization`. A URL in a Secret is known only when a call is sent.
    pub fn sets_header(&self, name: &str) -> bool {
        let logs_in = || self.auth.is_some() || self.url(&SecretValues::new()).is_ok_and(|url| has_login(&url));
        self.has_header(name)
            || self.sign.as_ref().is_some_and(|sign| sign.hmac_sha256.header.eq_ignore_ascii_case(name))
            || (name == AUTHORIZATION && logs_in())
    }
}

pub fn has_login(url: &Url) -> bool {
    !url.username().is_empty() || url.password().is_some()
}

pub fn parse_url(field: &str, text: &str) -> Result<Url, RuleError> {
    Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https")).ok_or_else(|| {
        RuleError::invalid(format!("its `{field}` is not valid")).with_hint("it must start with http:// or https://")
    })
}

/// Parses a header, and marks its value as sensitive so that it is not logged.
pub fn check_header(name: &str, value: &str) -> Result<(HeaderName, HeaderValue), RuleError> {
    let name = HeaderName::try_from(name).map_err(|_| RuleError::is_not(&text::clip(name, 100), "a header name"))?;
    let mut value = HeaderValue::try_from(value)
        .map_err(|_| RuleError::invalid(format!("the header `{name}` holds a line break or a control character")))?;
    value.set_sensitive(true);
    Ok((name, value))
}

/// TRACE and CONNECT are refused: TRACE echoes the endpoint's headers, and CONNECT opens a tunnel.
pub fn parse_method(name: &str) -> Result<Method, RuleError> {
    const METHODS: [&str; 7] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];
    let known = METHODS.iter().find(|method| method.eq_ignore_ascii_case(name));
    known.and_then(|method| method.parse().ok()).ok_or_else(|| RuleError::unknown("method", name, &METHODS))
}
