//! Reads the plugin files that rules name, from plain files, the parts of a pack, or ConfigMaps.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use bytes::Bytes;

use super::checked::INLINE_PREFIX;
use super::plugin_config_maps::{self, ConfigMapReader, Manifests};
use super::{ErrorCode, RuleDirectory, RuleError, RuleFiles};
use crate::model::names::RuleAccount;
use crate::plugin::oci::Reference;
use crate::plugin::{MAX_PLUGIN_BYTES, PluginFile, Position, Script, is_script, oci};
use crate::rule::pack::{Index, Packed};

/// The plugins of one scan. Each is read once, however many rules use it.
pub(super) struct PluginFiles<'a> {
    pub tree: &'a mut dyn RuleFiles,
    /// By the rule's directory, and the path from there.
    read: HashMap<(PathBuf, String), Result<PluginFile, RuleError>>,
    /// By rule file.
    indexes: HashMap<PathBuf, Result<Index, RuleError>>,
    /// By the directory that contains the parts.
    unpacked: HashMap<(PathBuf, Packed), Result<PluginFile, RuleError>>,
    manifests: Option<Manifests>,
}

impl<'a> PluginFiles<'a> {
    pub fn new(tree: &'a mut dyn RuleFiles) -> Self {
        Self { tree, read: HashMap::new(), indexes: HashMap::new(), unpacked: HashMap::new(), manifests: None }
    }

    /// `written` is the plugin's path as `rule_file` writes it. Returns `None` for a plugin in a registry,
    /// since a scan never waits for the network.
    pub fn get(&mut self, rule_file: &Path, written: &str) -> Result<Option<PluginFile>, RuleError> {
        if oci::is_reference(written) {
            written.parse::<Reference>().map_err(plugin_error)?;
            return Ok(None);
        }
        let directory = rule_file.parent().unwrap_or(Path::new(""));
        if let Some(packed) = self.index(rule_file)?.plugins.get(written).cloned() {
            let unpacked = self.unpacked.entry((directory.to_owned(), packed.clone()));
            return unpacked.or_insert_with(|| packed.unpack(self.tree, directory)).clone().map(Some);
        }
        let key = (directory.to_owned(), written.to_owned());
        self.read.entry(key).or_insert_with(|| read(self.tree, directory, written)).clone().map(Some)
    }

    /// `location` is `NAME/KEY`. Adds the ConfigMaps that the plugin is in to `names`. Returns `None` if there is no
    /// cluster, and nothing stands in for the ConfigMap.
    pub fn in_config_map(
        &mut self,
        rule_file: &Path,
        location: &str,
        account: Option<&RuleAccount>,
        names: &mut BTreeSet<String>,
    ) -> Result<Option<PluginFile>, RuleError> {
        let (name, key) = plugin_config_maps::parse(location)?;
        let mut reader = ConfigMapReader { tree: self.tree, manifests: &mut self.manifests, account, names };
        Ok(reader.plugin(name, key)?.or_else(|| self.get(rule_file, key).ok()?))
    }

    /// `position` is `None` if the text does not stand in `rule_file` line by line.
    pub fn inline(
        &mut self,
        rule_file: &Path,
        text: &str,
        position: Option<Position>,
    ) -> Result<PluginFile, RuleError> {
        // In a pack the text is still taken from the rule, so that an edit there counts.
        let mut packed = BTreeMap::new();
        for written in self
            .index(rule_file)?
            .plugins
            .keys()
            .filter(|key| key.starts_with(INLINE_PREFIX))
            .cloned()
            .collect::<Vec<_>>()
        {
            let Some(file) = self.get(rule_file, &written)? else { continue };
            packed
                .extend(Script::from_file(&file).map_err(plugin_error)?.into_iter().flat_map(|script| script.modules));
        }
        let name = match position {
            Some(_) => rule_file.file_name().unwrap_or_default().to_string_lossy(),
            None => "script".into(),
        };
        let directory = rule_file.parent().unwrap_or(Path::new(""));
        let import = |name: &str| match packed.remove(name) {
            Some(text) => Ok(text.into()),
            None => read_import(self.tree, &directory.join(name)),
        };
        let script = Script::collect(&name, text.as_bytes(), position.unwrap_or_default(), import);
        Ok(script.map_err(plugin_error)?.to_file())
    }

    fn index(&mut self, rule_file: &Path) -> Result<&Index, RuleError> {
        let index = self.indexes.entry(rule_file.to_owned()).or_insert_with(|| Index::read(self.tree, rule_file));
        index.as_ref().map_err(RuleError::clone)
    }
}

/// Reads the plugin that a command names. A script may import what is in the working directory, or else in its own.
pub fn read_plugin(path: &Path) -> Result<PluginFile, RuleError> {
    let directory = path.parent().unwrap_or(Path::new(""));
    let mut tree = RuleDirectory::default();
    tree.root = ".".into();
    if !tree.contains(path) {
        tree.root = directory.to_owned();
    }
    read(&mut tree, directory, &path.file_name().unwrap_or_default().to_string_lossy())
}

fn read(tree: &mut dyn RuleFiles, directory: &Path, written: &str) -> Result<PluginFile, RuleError> {
    let path = directory.join(written);
    let is_script = is_script(&path);
    let bytes = tree.read(&path, if is_script { Script::MAX_BYTES } else { MAX_PLUGIN_BYTES });
    let bytes = bytes.map_err(|error| match error.kind() {
        ErrorKind::NotFound => {
            let fix = if is_script { "correct" } else { "build it, or correct" };
            plugin_error(format!("there is no file {}", path.display()))
                .with_hint(format!("{fix} the path, which is relative to the rule's file"))
        }
        _ => plugin_error(format!("cannot read {}: {error}", path.display())),
    })?;
    if !is_script {
        return Ok(PluginFile::new(bytes));
    }
    let script = Script::collect(written, &bytes, Position::default(), |name| read_import(tree, &directory.join(name)));
    Ok(script.map_err(plugin_error)?.to_file())
}

/// The reason names no path, since it goes into packs.
fn read_import(tree: &mut dyn RuleFiles, path: &Path) -> Result<Bytes, String> {
    if !tree.contains(path) {
        return Err(tree.why_outside().into());
    }
    tree.read(path, Script::MAX_BYTES).map_err(|error| match error.kind() {
        ErrorKind::NotFound => "there is no such file".into(),
        _ => error.to_string(),
    })
}

fn plugin_error(message: String) -> RuleError {
    RuleError::new(ErrorCode::Plugin, message)
}
