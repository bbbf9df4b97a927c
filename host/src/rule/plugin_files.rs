//! Where a plugin's path becomes bytes.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::RuleFiles;
use crate::plugin::oci::Reference;
use crate::plugin::{MAX_PLUGIN_BYTES, PluginFile, oci};
use crate::rule::pack::{Index, Packed};

/// The plugins of one scan. Each is read once, however many rules use it.
pub(super) struct PluginFiles<'a> {
    pub tree: &'a mut dyn RuleFiles,
    read: HashMap<PathBuf, Result<PluginFile, String>>,
    /// By rule file.
    indexes: HashMap<PathBuf, Result<Index, String>>,
    /// By the folder that holds the parts.
    unpacked: HashMap<(PathBuf, Packed), Result<PluginFile, String>>,
}

impl<'a> PluginFiles<'a> {
    pub fn new(tree: &'a mut dyn RuleFiles) -> Self {
        Self { tree, read: HashMap::new(), indexes: HashMap::new(), unpacked: HashMap::new() }
    }

    /// `written` is the plugin's path as `rule_file` has it. One in a registry gives `None`, since a scan
    /// never waits for the network.
    pub fn get(&mut self, rule_file: &Path, written: &str) -> Result<Option<PluginFile>, String> {
        if oci::is_reference(written) {
            return written.parse::<Reference>().map(|_| None);
        }
        let folder = rule_file.parent().unwrap_or(Path::new(""));
        let index = self.indexes.entry(rule_file.to_owned()).or_insert_with(|| Index::read(self.tree, rule_file));
        if let Some(packed) = index.as_ref().map_err(String::clone)?.plugins.get(written) {
            let unpacked = self.unpacked.entry((folder.to_owned(), packed.clone()));
            return unpacked.or_insert_with(|| packed.unpack(self.tree, folder)).clone().map(Some);
        }
        self.read.entry(folder.join(written)).or_insert_with_key(|path| read(self.tree, path)).clone().map(Some)
    }
}

fn read(tree: &mut dyn RuleFiles, path: &Path) -> Result<PluginFile, String> {
    tree.read(path, MAX_PLUGIN_BYTES).map(PluginFile::new).map_err(|error| match error.kind() {
        ErrorKind::NotFound => format!(
            "there is no file {}; build it, or correct the path, which is relative to the rule's file",
            path.display()
        ),
        _ => format!("cannot read {}: {error}", path.display()),
    })
}
