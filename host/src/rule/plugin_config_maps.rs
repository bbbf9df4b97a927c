//! Plugins that a rule names as `configmap://NAME/KEY`.
//!
//! A running host reads the ConfigMap from the cluster. Other commands take its manifest from among the rule files, or
//! else the file called `KEY` beside the rule.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use bytes::Bytes;
use k8s_openapi::api::core::v1::ConfigMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{ErrorCode, RuleError, RuleFiles, yaml};
use crate::model::names::{RuleAccount, is_dns_subdomain};
use crate::model::object::is_secret_key;
use crate::plugin::{MAX_PLUGIN_BYTES, PluginFile, Position, Script, is_script};
use crate::util::{text, text_file};

pub const SCHEME: &str = "configmap://";
/// Ends the key of a [`Parts`].
pub const PARTS_SUFFIX: &str = ".parts";
/// A ConfigMap holds 1 MiB.
const MAX_PARTS: usize = (MAX_PLUGIN_BYTES >> 20) + 1;
/// Leaves room for a plugin in base64.
const MAX_MANIFEST_BYTES: usize = 2 * MAX_PLUGIN_BYTES;

/// The values of `data` and `binaryData`, by key.
pub type ConfigMapFiles = Arc<BTreeMap<String, Bytes>>;

pub fn is_in_config_map(plugin: &str) -> bool {
    plugin.starts_with(SCHEME)
}

pub fn files_of(ConfigMap { data, binary_data, .. }: ConfigMap) -> ConfigMapFiles {
    let texts = data.into_iter().flatten().map(|(key, text)| (key, Bytes::from(text)));
    Arc::new(texts.chain(binary_data.into_iter().flatten().map(|(key, bytes)| (key, bytes.0.into()))).collect())
}

/// A plugin that is too large for one ConfigMap. This type is **stored**, in packs.
#[derive(Serialize, Deserialize)]
pub struct Parts {
    pub sha256: String,
    /// Each as `NAME/KEY`.
    pub parts: Vec<String>,
}

/// Splits `NAME/KEY`.
pub fn parse(location: &str) -> Result<(&str, &str), RuleError> {
    location.split_once('/').filter(|(name, key)| is_dns_subdomain(name) && is_secret_key(key)).ok_or_else(|| {
        plugin_error(format!("`{}` is not a ConfigMap and a key", text::clip(location, 100)))
            .with_hint(format!("write {SCHEME}NAME/KEY, with no namespace"))
    })
}

/// The ConfigMaps whose manifests are in a tree, by name.
pub type Manifests = HashMap<String, ConfigMapFiles>;

fn manifests_in(tree: &mut dyn RuleFiles) -> Manifests {
    let mut manifests = Manifests::new();
    for file in tree.rule_files() {
        let Ok(text) = tree.read(&file, MAX_MANIFEST_BYTES).and_then(|bytes| text_file::read(&bytes[..])) else {
            continue;
        };
        for document in yaml::documents(&file, &text) {
            let value = document.parse::<Value>().unwrap_or_default();
            if value["kind"] == "ConfigMap"
                && let Ok(config_map) = serde_json::from_value::<ConfigMap>(value)
            {
                manifests.insert(config_map.metadata.name.clone().unwrap_or_default(), files_of(config_map));
            }
        }
    }
    manifests
}

/// Reads the plugins of one rule.
pub struct ConfigMapReader<'a> {
    pub tree: &'a mut dyn RuleFiles,
    /// Found on first use.
    pub manifests: &'a mut Option<Manifests>,
    pub account: Option<&'a RuleAccount>,
    /// Gets the name of each ConfigMap that is asked for.
    pub names: &'a mut BTreeSet<String>,
}

impl ConfigMapReader<'_> {
    /// Returns `None` if there is neither a cluster nor a manifest.
    pub fn plugin(&mut self, name: &str, key: &str) -> Result<Option<PluginFile>, RuleError> {
        let Some(files) = self.config_map(name).transpose()? else { return Ok(None) };
        let bytes = value_of(&files, name, key)?;
        if key.ends_with(PARTS_SUFFIX) {
            return self.join_parts(&bytes).map(Some);
        }
        if !is_script(key.as_ref()) {
            return Ok(Some(PluginFile::new(bytes)));
        }
        let import = |key: &str| files.get(key).cloned().ok_or_else(|| "the ConfigMap has no such key".to_owned());
        Ok(Some(Script::collect(key, &bytes, Position::default(), import).map_err(plugin_error)?.to_file()))
    }

    fn config_map(&mut self, name: &str) -> Option<Result<ConfigMapFiles, RuleError>> {
        self.names.insert(name.to_owned());
        let in_cluster = self.tree.config_map(self.account, name);
        in_cluster.or_else(|| self.manifests.get_or_insert_with(|| manifests_in(self.tree)).get(name).cloned().map(Ok))
    }

    fn join_parts(&mut self, list: &[u8]) -> Result<PluginFile, RuleError> {
        let damaged = |message: &str| plugin_error(message).with_hint("pack the rule again, and apply all of it");
        let list = serde_json::from_slice::<Parts>(list).ok().filter(|list| list.parts.len() <= MAX_PARTS);
        let Parts { sha256, parts } = list.ok_or_else(|| damaged("it is not a list of parts"))?;
        // Every part is asked for before any error counts, so that they are all fetched at once.
        let read = |location: &String| {
            let (name, key) = parse(location)?;
            let files = self.config_map(name).unwrap_or_else(|| Err(damaged("one of its parts is missing")))?;
            value_of(&files, name, key)
        };
        let parts: Vec<_> = parts.iter().map(read).collect();
        let file = PluginFile::new(parts.into_iter().collect::<Result<Vec<_>, _>>()?.concat().into());
        if file.sha256 != sha256 {
            return Err(RuleError { code: ErrorCode::Awaited, ..damaged("its parts do not match its digest") });
        }
        Ok(file)
    }
}

fn value_of(files: &ConfigMapFiles, name: &str, key: &str) -> Result<Bytes, RuleError> {
    files.get(key).cloned().ok_or_else(|| {
        let known: Vec<_> = files.keys().map(String::as_str).collect();
        plugin_error(format!("the ConfigMap {name} has no key `{key}`")).with_hint(text::suggest(key, &known))
    })
}

fn plugin_error(message: impl std::fmt::Display) -> RuleError {
    RuleError::new(ErrorCode::Plugin, message)
}
