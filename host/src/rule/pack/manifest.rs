//! Writes a ConfigMap as YAML that reads well in a diff.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use serde_json::json;

use super::is_part;

/// Client-side apply keeps a copy of the object in an annotation, and annotations are limited to 256 KiB.
const MAX_CLIENT_SIDE_APPLY_BYTES: usize = 250 << 10;

/// One ConfigMap of a pack. Its keys contain nothing that needs escaping in YAML.
pub struct ConfigMap {
    pub name: String,
    pub(super) labels: Vec<(&'static str, String)>,
    pub(super) files: BTreeMap<String, Bytes>,
}

impl ConfigMap {
    pub(super) fn new(name: String, labels: Vec<(&'static str, String)>) -> Self {
        Self { name, labels, files: BTreeMap::new() }
    }

    /// One that `run --configmaps` is to select.
    pub(super) fn of_rules(pack: &str, name: String) -> Self {
        Self::new(name, vec![("kreflex.dev/pack", pack.to_owned()), ("kreflex.dev/rules", "true".to_owned())])
    }

    pub fn size(&self) -> usize {
        self.files.values().map(Bytes::len).sum()
    }

    pub fn needs_server_side_apply(&self) -> bool {
        let json_size = |(key, bytes): (&String, &Bytes)| match as_text(key, bytes) {
            // kubectl escapes each `<`, `>` and `&` as six characters.
            Some(text) => key.len() + json!(text).to_string().len() + 5 * text.matches(['<', '>', '&']).count() + 4,
            None => key.len() + bytes.len().div_ceil(3) * 4 + 6,
        };
        self.files.iter().map(json_size).sum::<usize>() > MAX_CLIENT_SIDE_APPLY_BYTES
    }

    pub fn to_yaml(&self, namespace: Option<&str>) -> String {
        let mut yaml = format!("---\napiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {}\n", json!(self.name));
        if let Some(namespace) = namespace {
            yaml += &format!("  namespace: {}\n", json!(namespace));
        }
        if !self.labels.is_empty() {
            yaml += "  labels:\n";
        }
        yaml.extend(self.labels.iter().map(|(label, value)| format!("    {label}: {}\n", json!(value))));
        let mut data = String::new();
        let mut binary = String::new();
        for (key, bytes) in &self.files {
            match as_text(key, bytes) {
                Some(text) => data += &format!("  {key}: {}", block_scalar(text)),
                None => binary += &format!("  {key}: \"{}\"\n", BASE64_STANDARD.encode(bytes)),
            }
        }
        for (field, entries) in [("data", data), ("binaryData", binary)] {
            if !entries.is_empty() {
                yaml += &format!("{field}:\n{entries}");
            }
        }
        yaml
    }
}

/// Returns the file as text if every YAML parser reads it from a block scalar unchanged. Other files go as base64.
fn as_text<'a>(key: &str, bytes: &'a [u8]) -> Option<&'a str> {
    let needs_escape =
        |c: char| c.is_control() && c != '\n' && c != '\t' || "\u{2028}\u{2029}\u{feff}\u{fffe}\u{ffff}".contains(c);
    if is_part(key) {
        return None;
    }
    std::str::from_utf8(bytes).ok().filter(|text| !text.contains(needs_escape))
}

fn block_scalar(text: &str) -> String {
    let indentation = if text.starts_with(char::is_whitespace) { "2" } else { "" };
    let ending = match text.strip_suffix('\n') {
        None => "-",
        Some(rest) if rest.ends_with(char::is_whitespace) => "+",
        Some(_) => "",
    };
    let lines = text.lines().map(|line| if line.is_empty() { "\n".to_owned() } else { format!("    {line}\n") });
    format!("|{indentation}{ending}\n{}", lines.collect::<String>())
}
