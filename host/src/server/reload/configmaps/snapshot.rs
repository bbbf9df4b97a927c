//! The selected ConfigMaps at one moment, as files: `configmap:NAME/KEY`.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use serde::Deserialize;

use crate::k8s::ApiError;
use crate::plugin::has_plugin_extension;
use crate::rule::pack::is_part;
use crate::rule::{RuleFiles, is_rule_file};

const SCHEME: &str = "configmap:";

#[derive(Clone, Default, PartialEq)]
pub struct Snapshot(pub(super) BTreeMap<String, Arc<Entry>>);

#[derive(PartialEq, Eq)]
pub(super) struct Entry {
    pub name: String,
    pub uid: String,
    files: BTreeMap<String, Bytes>,
}

impl Entry {
    /// Also gives its resource version.
    pub fn parse(json: &[u8]) -> Result<(Self, String), ApiError> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct ConfigMap {
            metadata: Metadata,
            data: Option<BTreeMap<String, String>>,
            binary_data: Option<BTreeMap<String, Option<String>>>,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Metadata {
            name: String,
            uid: String,
            resource_version: String,
        }

        let ConfigMap { metadata, data, binary_data } = serde_json::from_slice(json).map_err(ApiError::garbled)?;
        let mut files: BTreeMap<_, Bytes> = data.into_iter().flatten().map(|(key, text)| (key, text.into())).collect();
        for (key, encoded) in binary_data.into_iter().flatten() {
            files.insert(key, BASE64_STANDARD.decode(encoded.unwrap_or_default()).map_err(ApiError::garbled)?.into());
        }
        Ok((Self { name: metadata.name, uid: metadata.uid, files }, metadata.resource_version))
    }

    pub fn size(&self) -> usize {
        self.files.values().map(Bytes::len).sum()
    }

    pub fn holds_only_parts(&self) -> bool {
        self.files.keys().all(|key| is_part(key))
    }
}

impl Snapshot {
    pub fn covers(path: &Path) -> bool {
        path.to_str().is_some_and(|path| path.starts_with(SCHEME))
    }

    /// About ConfigMaps that were selected, and yet hold nothing that a host reads.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let is_read = |key: &String| is_part(key) || is_rule_file(key.as_ref()) || has_plugin_extension(key.as_ref());
        self.0.values().filter(move |entry| !entry.files.keys().any(is_read)).map(|entry| {
            format!("the ConfigMap {} holds no rules; a rule's key ends in .yaml, .yml or .json", entry.name)
        })
    }

    /// The ConfigMap and the key that a path leads to. `../OTHER/KEY` leads into another ConfigMap.
    pub(super) fn locate<'a>(&self, path: &'a Path) -> Option<(&Entry, &'a str)> {
        let mut names = Vec::new();
        for name in path.to_str()?.strip_prefix(SCHEME)?.split('/') {
            match name {
                "" | "." => {}
                ".." => drop(names.pop()?),
                name => names.push(name),
            }
        }
        let [name, key] = names[..] else { return None };
        Some((self.0.get(name)?, key))
    }
}

impl RuleFiles for Snapshot {
    fn rule_files(&self) -> Vec<PathBuf> {
        let files = self.0.iter().flat_map(|(name, entry)| entry.files.keys().map(move |key| (name, key)));
        files
            .map(|(name, key)| PathBuf::from(format!("{SCHEME}{name}/{key}")))
            .filter(|path| is_rule_file(path))
            .collect()
    }

    /// No value passes 1 MiB, which is within every limit.
    fn read(&mut self, path: &Path, _limit: usize) -> io::Result<Bytes> {
        let (entry, key) = self.locate(path).ok_or(io::ErrorKind::NotFound)?;
        // Parts are named by their content, so it does not matter which ConfigMap has one.
        let elsewhere = || self.0.values().filter(|_| is_part(key)).find_map(|other| other.files.get(key));
        Ok(entry.files.get(key).or_else(elsewhere).ok_or(io::ErrorKind::NotFound)?.clone())
    }
}
