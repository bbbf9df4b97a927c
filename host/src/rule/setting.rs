//! Values that a rule gives inline, or takes from an environment variable, a file or a Secret.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;

use super::yaml::TextOr;
use super::{ErrorCode, RuleError};
use crate::model::names::is_dns_subdomain;
use crate::model::object::is_secret_key;
use crate::util::{text, text_file};

/// As much as a Secret can have.
const MAX_FILE_BYTES: u64 = 1 << 20;

/// A string, `{env: NAME}`, `{file: PATH}` or `{secretKeyRef: {name, key}}`.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(try_from = "TextOr<Reference>")]
pub enum Setting {
    Text(String),
    Env(String),
    File(PathBuf),
    Secret(SecretKeyRef),
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Reference {
    /// An environment variable of the host.
    env: Option<String>,
    /// A path, absolute or relative to the rule's file. The file is read on each use.
    file: Option<PathBuf>,
    /// A key of a Secret in the namespace of the rule's service account, or else the host's. A new value is used within seconds.
    secret_key_ref: Option<SecretKeyRef>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SecretKeyRef {
    pub name: String,
    pub key: String,
}

/// The values that have been fetched for some settings.
pub type SecretValues = BTreeMap<SecretKeyRef, String>;

impl TryFrom<TextOr<Reference>> for Setting {
    type Error = String;

    fn try_from(written: TextOr<Reference>) -> Result<Self, String> {
        match written {
            TextOr::Text(text) => Ok(Self::Text(text)),
            TextOr::Map(Reference { env: Some(name), file: None, secret_key_ref: None }) => Ok(Self::Env(name)),
            TextOr::Map(Reference { env: None, file: Some(path), secret_key_ref: None }) => Ok(Self::File(path)),
            TextOr::Map(Reference { env: None, file: None, secret_key_ref: Some(reference) }) => {
                reference.check().map(|()| Self::Secret(reference))
            }
            TextOr::Map(_) => Err("write a string, {env: NAME}, {file: PATH} or {secretKeyRef: {name, key}}".into()),
        }
    }
}

impl SecretKeyRef {
    fn check(&self) -> Result<(), String> {
        if !is_dns_subdomain(&self.name) {
            return Err(format!(
                "`{}` in `secretKeyRef` is not the name of a Secret; write it in lower case, with no namespace",
                text::clip(&self.name, 100)
            ));
        }
        if !is_secret_key(&self.key) {
            let key = text::clip(&self.key, 100);
            return Err(format!("`{key}` in `secretKeyRef` is not a key of a Secret; write one such as `token`"));
        }
        Ok(())
    }
}

/// Which settings a check reads.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Readable {
    Inline,
    AlsoVariables,
    AlsoFiles,
}

impl Setting {
    /// Returns the value, trimmed. A file is read on every call, so that a rotated token is used at once.
    pub fn read(&self, secrets: &SecretValues) -> Result<String, RuleError> {
        let value = match self {
            Self::Text(text) => text.clone(),
            Self::Env(name) => std::env::var(name).ok().filter(|value| !value.is_empty()).ok_or_else(|| {
                unavailable(format!("the environment variable {name} is not set")).with_hint("set it for the host")
            })?,
            Self::File(path) => File::open(path)
                .and_then(|file| text_file::read(file.take(MAX_FILE_BYTES)))
                .map_err(|error| unavailable(format!("cannot read {}: {error}", path.display())))?,
            Self::Secret(reference) => secrets
                .get(reference)
                .ok_or_else(|| unavailable(format!("the Secret {} has not been read", reference.name)))?
                .clone(),
        };
        Ok(value.trim().to_owned())
    }

    /// Like [`Self::read`], for a credential in `field`.
    pub fn read_non_empty(&self, field: &str, secrets: &SecretValues) -> Result<String, RuleError> {
        let value = self.read(secrets)?;
        if value.is_empty() {
            return Err(unavailable(format!("its `{field}` is empty")).with_hint("set one").at_word(field));
        }
        Ok(value)
    }

    pub(super) fn is(&self, readable: Readable) -> bool {
        match self {
            Self::Text(_) => true,
            Self::Env(_) => readable >= Readable::AlsoVariables,
            Self::File(_) => readable >= Readable::AlsoFiles,
            Self::Secret(_) => false,
        }
    }

    /// Whether the value is one of the host's own.
    pub(super) fn is_local(&self) -> bool {
        matches!(self, Self::Env(_) | Self::File(_))
    }

    pub(super) fn file(&self) -> Option<&PathBuf> {
        if let Self::File(path) = self { Some(path) } else { None }
    }

    pub fn secret(&self) -> Option<&SecretKeyRef> {
        if let Self::Secret(reference) = self { Some(reference) } else { None }
    }

    /// Joins a relative file path to `directory`.
    pub(super) fn resolve_path(&mut self, directory: &Path) {
        if let Self::File(path) = self {
            *path = directory.join(&path);
        }
    }
}

fn unavailable(message: String) -> RuleError {
    RuleError::new(ErrorCode::UnavailableSetting, message)
}
