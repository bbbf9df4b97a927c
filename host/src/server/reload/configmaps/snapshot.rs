//! The selected ConfigMaps at one moment, as files: `configmap:NAME/KEY`.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;

use crate::k8s::ApiError;
use crate::model::object::Object;
use crate::plugin::has_plugin_extension;
use crate::rule::pack::is_part;
use crate::rule::{ConfigMapFiles, RuleFiles, files_of, is_rule_file};

const SCHEME: &str = "configmap:";

/// The ConfigMaps by name.
#[derive(Clone, Default, PartialEq)]
pub struct Snapshot(pub(super) BTreeMap<String, Arc<Entry>>);

/// One ConfigMap, with each key of `data` and `binaryData` as a file.
#[derive(PartialEq, Eq)]
pub(super) struct Entry {
    pub name: String,
    pub uid: String,
    files: ConfigMapFiles,
}

impl Entry {
    pub fn parse(object: &Object) -> Result<Self, ApiError> {
        let files = files_of(serde_json::from_str(object.json()).map_err(ApiError::garbled)?);
        Ok(Self { name: object.name.clone(), uid: object.uid.clone(), files })
    }

    pub fn size_bytes(&self) -> usize {
        self.files.values().map(Bytes::len).sum()
    }

    /// Whether every file is a part of a pack's plugins.
    pub fn has_only_parts(&self) -> bool {
        self.files.keys().all(|key| is_part(key))
    }
}

impl Snapshot {
    /// Whether `path` names a file in a ConfigMap rather than on disk.
    pub fn covers(path: &Path) -> bool {
        path.to_str().is_some_and(|path| path.starts_with(SCHEME))
    }

    /// Returns a warning for each selected ConfigMap that contains no file that the host reads.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let is_read = |key: &String| is_part(key) || is_rule_file(key.as_ref()) || has_plugin_extension(key.as_ref());
        self.0.values().filter(move |entry| !entry.files.keys().any(is_read)).map(|entry| {
            format!("the ConfigMap {} holds no rules; a rule's key ends in .yaml, .yml or .json", entry.name)
        })
    }

    /// Returns the ConfigMap and the key that a path leads to. `../OTHER/KEY` leads into another ConfigMap.
    pub(super) fn locate<'a>(&self, path: &'a Path) -> Option<(&Entry, &'a str)> {
        let mut names = Vec::new();
        for name in path.to_str()?.strip_prefix(SCHEME)?.split('/') {
            match name {
                "" | "." => {}
                ".." => {
                    names.pop()?;
                }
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

    /// No path leads out of the selected ConfigMaps.
    fn contains(&self, _: &Path) -> bool {
        true
    }

    /// Ignores the limit, because Kubernetes keeps a ConfigMap to 1 MiB, which is below every limit.
    fn read(&mut self, path: &Path, _limit: usize) -> io::Result<Bytes> {
        let (entry, key) = self.locate(path).ok_or(io::ErrorKind::NotFound)?;
        let mut file = entry.files.get(key);
        // Parts are named by their content, so a copy in any ConfigMap will do.
        if file.is_none() && is_part(key) {
            file = self.0.values().find_map(|other| other.files.get(key));
        }
        Ok(file.ok_or(io::ErrorKind::NotFound)?.clone())
    }
}
