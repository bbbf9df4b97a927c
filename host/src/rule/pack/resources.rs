//! Turns a rule from a file into a Rule object, and the ConfigMaps with its plugins.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use serde_json::{Value, json};

use super::ConfigMap;
use super::index::{MAX_CONFIGMAP_BYTES, compress};
use crate::plugin::{PluginFile, Script};
use crate::rule::plugin_config_maps::{PARTS_SUFFIX, Parts, SCHEME};
use crate::rule::{Diagnostic, ParsedRule, RuleError, Tenant, tenant};
use crate::util::digest;

pub struct PackedRule {
    pub object: Value,
    pub config_maps: Vec<ConfigMap>,
}

impl PackedRule {
    /// Reads the object as a host does, without a tenant policy. `original` has any plugin that the rule itself names
    /// as `configmap://`.
    pub fn read(&self, namespace: &str, original: &ParsedRule) -> Result<ParsedRule, Diagnostic> {
        let mut object = self.object.clone();
        object["metadata"]["namespace"] = json!(namespace);
        let config_map = |_: Option<&_>, name: &str| {
            self.config_maps.iter().find(|map| map.name == name).map(|map| Ok(Arc::new(map.files.clone())))
        };
        let mut read = tenant::read_object(tenant::document_of(object), &Tenant::new(namespace, None), config_map)?;
        let named = original.plugin_files.iter().filter(|(path, _)| path.starts_with(SCHEME));
        read.plugin_files.extend(named.map(|(path, file)| (path.clone(), file.clone())));
        read.rule.plugin_config_maps.extend(original.plugin_config_maps.iter().cloned());
        Ok(read)
    }
}

/// `pack` goes into the label `kreflex.dev/pack`.
pub fn as_resource(rule: &ParsedRule, pack: Option<&str>) -> Result<PackedRule, Diagnostic> {
    let failed = |cause: std::io::Error| Diagnostic::in_file(&rule.file, RuleError::invalid(cause));
    let mut object: Value = rule.document.parse()?;
    let mut layout = Layout { name: format!("{}-plugins", rule.name), maps: Vec::new(), references: BTreeMap::new() };
    for item in filters_and_triggers(&mut object["spec"]) {
        let Some(file) = file_to_pack(rule, item) else { continue };
        item["plugin"] = json!(layout.add(file).map_err(failed)?);
        item.as_object_mut().map(|fields| fields.remove("script"));
    }
    let metadata = &object["metadata"];
    let mut kept = json!({"name": *rule.name});
    for field in ["namespace", "labels", "annotations"].into_iter().filter(|field| !metadata[field].is_null()) {
        kept[field] = metadata[field].clone();
    }
    if let Some(pack) = pack {
        kept["labels"]["kreflex.dev/pack"] = json!(pack);
    }
    let object = json!({"apiVersion": object["apiVersion"], "kind": "Rule", "metadata": kept, "spec": object["spec"]});
    for map in &mut layout.maps {
        map.labels.extend(pack.map(|pack| ("kreflex.dev/pack", pack.to_owned())));
    }
    Ok(PackedRule { object, config_maps: layout.maps })
}

fn filters_and_triggers(spec: &mut Value) -> Vec<&mut Value> {
    let mut found = Vec::new();
    for (field, items) in spec.as_object_mut().into_iter().flatten() {
        let items = items.as_array_mut().into_iter().flatten();
        match field.as_str() {
            "filters" | "triggers" => found.extend(items),
            "sources" => found.extend(items.flat_map(filters_and_triggers)),
            _ => {}
        }
    }
    found
}

/// An inline script stays in the rule unless it imports files.
fn file_to_pack<'a>(rule: &'a ParsedRule, item: &Value) -> Option<&'a PluginFile> {
    if let Some(path) = item["plugin"].as_str() {
        return rule.plugin_files.get(path).filter(|_| !path.starts_with(SCHEME));
    }
    let text = item["script"].as_str()?;
    let file = &rule.plugin_files[&rule.plugins().find(|used| used.inline.as_deref() == Some(text))?.path];
    (Script::from_file(file).ok()??.modules.len() > 1).then_some(file)
}

struct Layout {
    name: String,
    maps: Vec<ConfigMap>,
    /// By the plugin's digest.
    references: BTreeMap<String, String>,
}

impl Layout {
    /// Returns the plugin's reference. Keys are numbered, so that a new build of a plugin changes no Rule.
    fn add(&mut self, file: &PluginFile) -> std::io::Result<String> {
        if let Some(reference) = self.references.get(&file.sha256) {
            return Ok(reference.clone());
        }
        let number = self.references.len() + 1;
        let (key, bytes) = if Script::is_in(&file.bytes) {
            (format!("{number}.script"), file.bytes.clone())
        } else {
            (format!("{number}.wasm.zst"), compress(&file.wasm().map_err(std::io::Error::other)?)?)
        };
        let location = if bytes.len() <= MAX_CONFIGMAP_BYTES {
            self.place(key, bytes)
        } else {
            let place = |(part, number)| self.place(format!("{key}.{number}.part"), bytes.slice_ref(part));
            let parts = bytes.chunks(MAX_CONFIGMAP_BYTES).zip(1..).map(place).collect();
            let list = json!(Parts { sha256: digest::sha256(&bytes), parts });
            self.place(key + PARTS_SUFFIX, list.to_string().into())
        };
        Ok(self.references.entry(file.sha256.clone()).or_insert(format!("{SCHEME}{location}")).clone())
    }

    /// Returns `NAME/KEY`.
    fn place(&mut self, key: String, bytes: Bytes) -> String {
        let with_room = self.maps.iter().position(|map| map.size() + bytes.len() <= MAX_CONFIGMAP_BYTES);
        let index = with_room.unwrap_or(self.maps.len());
        if with_room.is_none() {
            let suffix = if index == 0 { String::new() } else { format!(".part-{index}") };
            self.maps.push(ConfigMap::new(format!("{}{suffix}", self.name), Vec::new()));
        }
        let location = format!("{}/{key}", self.maps[index].name);
        self.maps[index].files.insert(key, bytes);
        location
    }
}
