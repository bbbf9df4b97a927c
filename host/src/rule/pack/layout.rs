//! Assigns each of a pack's files to a ConfigMap and a key.

use std::collections::BTreeMap;
use std::path::Path;

use bytes::Bytes;

use super::contents::CONTENTS_SUFFIX;
use super::index::{INDEX_SUFFIX, MAX_CONFIGMAP_BYTES};
use super::{ConfigMap, Index, Packed};
use crate::plugin::PluginFile;
use crate::util::digest;

/// With the pack's name, a digest and the suffixes, this stays within the 253 bytes of a key.
const MAX_STEM_BYTES: usize = 150;

pub struct RuleFile {
    pub contents: Bytes,
    /// By path as written.
    pub plugins: BTreeMap<String, PluginFile>,
}

/// Returns the ConfigMaps of a pack. `files` is keyed by path within the rules directory.
///
/// All rules go into the ConfigMap named `pack`, so that they change together and none is left in a ConfigMap
/// that a later pack no longer has. That ConfigMap comes last, so that it is applied after the parts.
pub fn lay_out(pack: &str, files: &BTreeMap<String, RuleFile>) -> anyhow::Result<Vec<ConfigMap>> {
    let mut rules_map = ConfigMap::of_rules(pack, pack.to_owned());
    let mut packed: BTreeMap<&str, Packed> = BTreeMap::new();
    let mut parts: Vec<(String, Bytes)> = Vec::new();
    let mut contents = String::new();
    for (path, file) in files {
        let mut plugins = BTreeMap::new();
        for (written, plugin) in &file.plugins {
            if !packed.contains_key(&*plugin.sha256) {
                let (entry, plugin_parts) = Packed::split(pack, plugin)?;
                packed.insert(&plugin.sha256, entry);
                parts.extend(plugin_parts);
            }
            plugins.insert(written.clone(), packed[&*plugin.sha256].clone());
        }
        let key = key_for(pack, path, |key| rules_map.files.contains_key(key));
        if !plugins.is_empty() {
            let index = serde_json::to_string_pretty(&Index::new(plugins))? + "\n";
            rules_map.files.insert(format!("{key}{INDEX_SUFFIX}"), index.into());
        }
        contents += &format!("{key}\n");
        rules_map.files.insert(key, file.contents.clone());
    }
    rules_map.files.insert(format!("{pack}{CONTENTS_SUFFIX}"), contents.into());
    anyhow::ensure!(
        rules_map.size() <= MAX_CONFIGMAP_BYTES,
        "the rules' text is larger than the 1Mi that a ConfigMap holds; divide the directory, and pack each share under a name of its own"
    );

    let mut maps = vec![rules_map];
    for (key, part) in parts {
        match maps.iter_mut().find(|map| map.files.contains_key(&key) || map.size() + part.len() <= MAX_CONFIGMAP_BYTES)
        {
            Some(map) => {
                map.files.insert(key, part);
            }
            None => {
                let mut map = ConfigMap::of_rules(pack, format!("{pack}.part-{}", maps.len()));
                map.files.insert(key, part);
                maps.push(map);
            }
        }
    }
    maps.rotate_left(1);
    Ok(maps)
}

/// Returns a free key for the rule file at `path`. A pack's name has no `_`, so two packs never share a key.
fn key_for(pack: &str, path: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let extension = Path::new(path).extension().and_then(|extension| extension.to_str()).unwrap_or_default();
    let extension = ["yml", "json"].into_iter().find(|known| extension == *known).unwrap_or("yaml");
    let stem = Path::new(path).with_extension("");
    let flatten = |c: char| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' };
    let stem: String = stem.to_string_lossy().chars().map(flatten).take(MAX_STEM_BYTES).collect();
    let key = format!("{pack}_{stem}.{extension}");
    if is_taken(&key) { format!("{pack}_{stem}.{}.{extension}", &digest::id(&[path])[..12]) } else { key }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rule::{RuleDirectory, RuleError, is_rule_file};

    fn random_plugin(length: usize, seed: u64) -> PluginFile {
        let mut bytes = vec![0; length];
        fastrand::Rng::with_seed(seed).fill(&mut bytes);
        PluginFile::new(bytes.into())
    }

    fn rule_file(plugins: &[(&str, &PluginFile)]) -> RuleFile {
        let plugins = plugins.iter().map(|(path, file)| (path.to_string(), (*file).clone())).collect();
        RuleFile { contents: "a: b\n".into(), plugins }
    }

    /// Reads back the plugin `p.wasm` of `r.yaml`, after `damage` has changed or removed each file.
    fn unpack(plugin: &PluginFile, damage: impl Fn(&str, Vec<u8>) -> Option<Vec<u8>>) -> Result<PluginFile, RuleError> {
        let directory = tempfile::tempdir().unwrap();
        let maps = lay_out("a", &[("r.yaml".into(), rule_file(&[("p.wasm", plugin)]))].into()).unwrap();
        assert!(maps.iter().all(|map| map.size() <= MAX_CONFIGMAP_BYTES) && maps.last().unwrap().name == "a");
        for (key, bytes) in maps.iter().flat_map(|map| &map.files) {
            if let Some(bytes) = damage(key, bytes.to_vec()) {
                std::fs::write(directory.path().join(key), bytes).unwrap();
            }
        }
        let mut tree = RuleDirectory::default();
        Index::read(&mut tree, &directory.path().join("a_r.yaml"))?.plugins["p.wasm"]
            .unpack(&mut tree, directory.path())
    }

    #[test]
    fn a_plugin_of_any_size_comes_back_as_it_was() {
        for length in [1, MAX_CONFIGMAP_BYTES - 200, MAX_CONFIGMAP_BYTES, 2 * MAX_CONFIGMAP_BYTES + 1] {
            let plugin = random_plugin(length, 1);
            assert!(unpack(&plugin, |_, bytes| Some(bytes)).unwrap().bytes == plugin.bytes, "{length}");
        }
    }

    #[test]
    fn missing_changed_and_oversized_parts_are_refused() {
        let error = |damage: &dyn Fn(Vec<u8>) -> Option<Vec<u8>>| {
            let in_parts = |key: &str, bytes| if key.ends_with(".part") { damage(bytes) } else { Some(bytes) };
            unpack(&random_plugin(1000, 1), in_parts).err().unwrap().to_string()
        };
        assert!(error(&|_| None).starts_with("part 1 of 1 (a_"));
        assert!(error(&|bytes| Some(bytes[..500].to_vec())).contains("truncated or damaged"));
        assert!(error(&|_| zstd::bulk::compress(b"other", 1).ok()).starts_with("its parts do not match its digest"));
        assert!(error(&|_| zstd::bulk::compress(&vec![0; 65 << 20], 1).ok()).contains("more than 64 MiB"));
    }

    #[test]
    fn a_shared_plugin_is_stored_once() {
        let plugin = random_plugin(700_000, 2);
        let files = ["a/r.yaml", "b/r.yaml"].map(|path| (path.to_owned(), rule_file(&[(path, &plugin)])));
        assert_eq!(lay_out("a", &files.into()).unwrap().len(), 1);
    }

    #[test]
    fn any_paths_give_distinct_keys_of_rule_files() {
        let long = "x".repeat(300);
        let paths = ["a/b.yaml", "a_b.yaml", "a b.yaml", "test.yaml", "a/test.YML", "日本.json", "中国.json", "plain"];
        let paths = paths.map(str::to_owned).into_iter().chain(["1", "2"].map(|end| format!("{long}{end}.yaml")));
        let files: BTreeMap<_, _> = paths.map(|path| (path, rule_file(&[]))).collect();
        let mut keys = lay_out(&"p".repeat(63), &files).unwrap().remove(0).files;
        keys.retain(|key, _| !key.ends_with(CONTENTS_SUFFIX));
        assert_eq!(keys.len(), files.len());
        for key in keys.keys() {
            assert!(is_rule_file(Path::new(key)) && key.is_ascii() && key.len() + INDEX_SUFFIX.len() <= 253, "{key}");
        }
    }
}
