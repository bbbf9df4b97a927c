//! The HTTP destinations of a rule. Their URLs and headers are secrets, and appear in no message.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use http::header::AUTHORIZATION;
use http::{HeaderName, HeaderValue, Method};
use reqwest::Url;
use schemars::JsonSchema;
use serde::Deserialize;

use super::RuleError;
use super::setting::Setting;
use crate::util::text;
use crate::util::units::Period;

/// An HTTP destination for `http` actions and queries.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Endpoint {
    /// The base URL, to which a request's `path` is added.
    url: Setting,
    /// Sent with every request. Plugins cannot read them.
    #[serde(default)]
    headers: BTreeMap<String, Setting>,
    /// PEM certificates to trust instead of the system's.
    pub ca_file: Option<PathBuf>,
    /// How long one request may take.
    #[serde(default = "default_timeout")]
    pub timeout: Period,
    /// The methods that a plugin's `http` query may use.
    #[serde(default = "default_query_methods")]
    pub query_methods: Vec<String>,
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
        self.url.resolve_path(directory);
        if let Some(path) = &mut self.ca_file {
            *path = directory.join(&path);
        }
        if matches!(self.url, Setting::Text(_)) {
            self.url()?;
        }
        for (name, value) in &mut self.headers {
            value.resolve_path(directory);
            check_header(name, if let Setting::Text(text) = value { text.trim() } else { "" })?;
        }
        for method in &mut self.query_methods {
            *method = parse_method(method)?.to_string();
        }
        if self.timeout.0.is_zero() {
            return Err(RuleError::in_field("timeout", "must be more than zero"));
        }
        Ok(())
    }

    pub fn url(&self) -> Result<Url, RuleError> {
        match Url::parse(&self.url.read()?) {
            Ok(url) if url.scheme() == "http" && self.ca_file.is_some() => {
                Err(RuleError::invalid("its `url` is plain http://, which `caFile` cannot protect")
                    .with_hint("use https://, or remove `caFile`"))
            }
            Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
            _ => Err(RuleError::invalid("its `url` is not valid").with_hint("it must start with http:// or https://")),
        }
    }

    pub fn headers(&self) -> Result<Vec<(HeaderName, HeaderValue)>, RuleError> {
        self.headers.iter().map(|(name, value)| check_header(name, &value.read()?)).collect()
    }

    /// Returns the files that are read when the endpoint is used.
    pub fn files(&self) -> impl Iterator<Item = &PathBuf> {
        self.headers.values().chain([&self.url]).filter_map(Setting::file).chain(&self.ca_file)
    }

    /// A user or a password in the URL is sent as `Authorization`.
    pub fn sets_header(&self, name: &str) -> bool {
        let has_credentials = |url: Url| !url.username().is_empty() || url.password().is_some();
        self.headers.keys().any(|own| own.eq_ignore_ascii_case(name))
            || (name == AUTHORIZATION && self.url().is_ok_and(has_credentials))
    }

    /// Checks that the URL and the headers can be read on this machine. Those in files count only `with_files`.
    pub(super) fn check_usable(&self, with_files: bool) -> Result<(), RuleError> {
        let is_checked = |setting: &Setting| with_files || setting.file().is_none();
        if is_checked(&self.url) {
            self.url()?;
        }
        for (name, value) in &self.headers {
            if is_checked(value) {
                check_header(name, &value.read()?)?;
            }
        }
        Ok(())
    }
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
