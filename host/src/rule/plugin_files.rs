//! Reads the plugin files that rules name, from plain files or from the parts of a pack.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::{ErrorCode, RuleError, RuleFiles};
use crate::plugin::oci::Reference;
use crate::plugin::{MAX_PLUGIN_BYTES, PluginFile, oci};
use crate::rule::pack::{Index, Packed};

/// The plugins of one scan. Each is read once, however many rules use it.
pub(super) struct PluginFiles<'a> {
    pub tree: &'a mut dyn RuleFiles,
    /// By path.
    read: HashMap<PathBuf, Result<PluginFile, RuleError>>,
    /// By rule file.
    indexes: HashMap<PathBuf, Result<Index, RuleError>>,
    /// By the directory that contains the parts.
    unpacked: HashMap<(PathBuf, Packed), Result<PluginFile, RuleError>>,
}

impl<'a> PluginFiles<'a> {
    pub fn new(tree: &'a mut dyn RuleFiles) -> Self {
        Self { tree, read: HashMap::new(), indexes: HashMap::new(), unpacked: HashMap::new() }
    }

    /// `written` is the plugin's path as `rule_file` writes it. Returns `None` for a plugin in a registry,
    /// since a scan never waits for the network.
    pub fn get(&mut self, rule_file: &Path, written: &str) -> Result<Option<PluginFile>, RuleError> {
        if oci::is_reference(written) {
            written.parse::<Reference>().map_err(|cause| RuleError::new(ErrorCode::Plugin, cause))?;
            return Ok(None);
        }
        let directory = rule_file.parent().unwrap_or(Path::new(""));
        let index = self.indexes.entry(rule_file.to_owned()).or_insert_with(|| Index::read(self.tree, rule_file));
        if let Some(packed) = index.as_ref().map_err(RuleError::clone)?.plugins.get(written) {
            let unpacked = self.unpacked.entry((directory.to_owned(), packed.clone()));
            return unpacked.or_insert_with(|| packed.unpack(self.tree, directory)).clone().map(Some);
        }
        self.read.entry(directory.join(written)).or_insert_with_key(|path| read(self.tree, path)).clone().map(Some)
    }
}

fn read(tree: &mut dyn RuleFiles, path: &Path) -> Result<PluginFile, RuleError> {
    tree.read(path, MAX_PLUGIN_BYTES).map(PluginFile::new).map_err(|error| match error.kind() {
        ErrorKind::NotFound => RuleError::new(ErrorCode::Plugin, format!("there is no file {}", path.display()))
            .with_hint("build it, or correct the path, which is relative to the rule's file"),
        _ => RuleError::new(ErrorCode::Plugin, format!("cannot read {}: {error}", path.display())),
    })
}
