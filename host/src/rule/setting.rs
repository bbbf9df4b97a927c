//! Values that a rule gives inline, or takes from an environment variable or a file.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;

use super::yaml::TextOr;
use super::{ErrorCode, RuleError};
use crate::util::text_file;

const MAX_FILE_BYTES: u64 = 64 << 10;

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
    /// An environment variable of the host.
    env: Option<String>,
    /// A path, absolute or relative to the rule's file. The file is read on each use.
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
    /// Returns the value, trimmed. A file is read on every call, so that a rotated token is used at once.
    pub fn read(&self) -> Result<String, RuleError> {
        let unavailable = |message: String| RuleError::new(ErrorCode::UnavailableSetting, message);
        let value = match self {
            Self::Text(text) => text.clone(),
            Self::Env(name) => std::env::var(name).ok().filter(|value| !value.is_empty()).ok_or_else(|| {
                unavailable(format!("the environment variable {name} is not set")).with_hint("set it for the host")
            })?,
            Self::File(path) => File::open(path)
                .and_then(|file| text_file::read(file.take(MAX_FILE_BYTES)))
                .map_err(|error| unavailable(format!("cannot read {}: {error}", path.display())))?,
        };
        Ok(value.trim().to_owned())
    }

    pub(super) fn file(&self) -> Option<&PathBuf> {
        if let Self::File(path) = self { Some(path) } else { None }
    }

    /// Joins a relative file path to `directory`.
    pub(super) fn resolve_path(&mut self, directory: &Path) {
        if let Self::File(path) = self {
            *path = directory.join(&path);
        }
    }
}
