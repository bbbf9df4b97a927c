//! The HTTP destinations of a rule. Their URLs and headers are secrets, and appear in no message.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use http::{HeaderName, HeaderValue, Method};
use reqwest::Url;
use schemars::JsonSchema;
use serde::Deserialize;

use super::yaml::TextOr;
use crate::util::text;
use crate::util::units::Period;

const LARGEST_SETTING: u64 = 64 << 10;

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Endpoint {
    url: Setting,
    #[serde(default)]
    headers: BTreeMap<String, Setting>,
    /// PEM certificates to trust instead of the system's.
    pub ca_file: Option<PathBuf>,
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

/// A string, `{env: NAME}` or `{file: PATH}`.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(try_from = "TextOr<Reference>")]
pub enum Setting {
    Text(String),
    Env(String),
    File(PathBuf),
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Reference {
    env: Option<String>,
    file: Option<PathBuf>,
}

impl TryFrom<TextOr<Reference>> for Setting {
    type Error = &'static str;

    fn try_from(written: TextOr<Reference>) -> Result<Self, Self::Error> {
        match written {
            TextOr::Text(text) => Ok(Self::Text(text)),
            TextOr::Map(Reference { env: Some(name), file: None }) => Ok(Self::Env(name)),
            TextOr::Map(Reference { env: None, file: Some(path) }) => Ok(Self::File(path)),
            TextOr::Map(_) => Err("write a string, {env: NAME} or {file: PATH}"),
        }
    }
}

impl Setting {
    /// Files are read every time, so a rotated token is used at once.
    pub fn read(&self) -> Result<String, String> {
        let value = match self {
            Self::Text(text) => text.clone(),
            Self::Env(name) => std::env::var(name)
                .ok()
                .filter(|value| !value.is_empty())
                .ok_or_else(|| format!("the environment variable {name} is not set; set it for the host"))?,
            Self::File(path) => std::fs::File::open(path)
                .and_then(|file| std::io::read_to_string(std::io::Read::take(file, LARGEST_SETTING)))
                .map_err(|error| format!("cannot read {}: {error}", path.display()))?,
        };
        Ok(value.trim_start_matches('\u{feff}').trim().to_owned())
    }

    pub(super) fn anchor(&mut self, folder: &Path) {
        if let Self::File(path) = self {
            *path = folder.join(&path);
        }
    }
}

impl Endpoint {
    /// Checks what is written in the rule itself, and makes its paths relative to `folder`.
    pub(super) fn prepare(&mut self, folder: &Path) -> Result<(), String> {
        self.url.anchor(folder);
        self.ca_file = self.ca_file.take().map(|path| folder.join(path));
        if matches!(self.url, Setting::Text(_)) {
            self.url()?;
        }
        for (name, value) in &mut self.headers {
            value.anchor(folder);
            check_header(name, if let Setting::Text(text) = value { text.trim() } else { "" })?;
        }
        for method in &mut self.query_methods {
            *method = parse_method(method)?.to_string();
        }
        if self.timeout.0.is_zero() { Err("`timeout` must be more than zero".into()) } else { Ok(()) }
    }

    pub fn url(&self) -> Result<Url, String> {
        Url::parse(&self.url.read()?)
            .ok()
            .filter(|url| ["http", "https"].contains(&url.scheme()))
            .ok_or_else(|| "its `url` is not valid; it must start with http:// or https://".to_owned())
    }

    pub fn headers(&self) -> Result<Vec<(HeaderName, HeaderValue)>, String> {
        self.headers.iter().map(|(name, value)| check_header(name, &value.read()?)).collect()
    }

    /// The files that it reads when it is used.
    pub fn files(&self) -> impl Iterator<Item = &PathBuf> {
        let settings = self.headers.values().chain([&self.url]);
        let files = settings.filter_map(|setting| if let Setting::File(path) = setting { Some(path) } else { None });
        files.chain(&self.ca_file)
    }

    pub fn sets_header(&self, name: &str) -> bool {
        self.headers.keys().any(|own| own.eq_ignore_ascii_case(name))
    }

    /// What keeps it from being used on this machine, if anything.
    pub fn unusable(&self, with_files: bool) -> Option<String> {
        let counts = |setting: &Setting| with_files || !matches!(setting, Setting::File(_));
        let mut headers = self.headers.iter().filter(|(_, value)| counts(value));
        let in_url = counts(&self.url).then(|| self.url().err()).flatten();
        in_url.or_else(|| {
            headers.find_map(|(name, value)| value.read().and_then(|value| check_header(name, &value)).err())
        })
    }
}

pub fn check_header(name: &str, value: &str) -> Result<(HeaderName, HeaderValue), String> {
    let name = HeaderName::try_from(name).map_err(|_| format!("`{}` is not a header name", text::clip(name, 100)))?;
    let mut value = HeaderValue::try_from(value)
        .map_err(|_| format!("the header `{name}` holds a line break or a control character"))?;
    value.set_sensitive(true);
    Ok((name, value))
}

/// TRACE and CONNECT are left out: one echoes the endpoint's headers and the other opens a tunnel.
pub fn parse_method(name: &str) -> Result<Method, String> {
    const METHODS: [&str; 7] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];
    let known = METHODS.iter().find(|method| method.eq_ignore_ascii_case(name));
    known.and_then(|method| method.parse().ok()).ok_or_else(|| text::unknown("method", name, &METHODS))
}
