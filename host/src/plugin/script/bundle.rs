//! Collects a script's modules into one plugin file, which is packed and pushed as any other.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;

use bytes::Bytes;
use regex_automata::meta::Regex;
use serde::{Deserialize, Serialize};

use crate::plugin::PluginFile;
use crate::util::{digest, text_file};

/// How the JSON of a [`Script`] starts.
const MAGIC: &[u8] = br#"{"kreflexScript":"#;
const FORMAT: u32 = 1;
const MAX_MODULES: usize = 1000;

/// Finds what may be an import of a file. One that is none, as in a comment, does no harm: only the engine fails for a
/// missing module.
static RELATIVE_PATH: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r#"["'`]\.\.?/[^"'`\n]*\.(?i:m?js)["'`]"#).ok());

pub fn is_script(path: &Path) -> bool {
    path.extension().is_some_and(|extension| ["js", "mjs"].iter().any(|known| extension.eq_ignore_ascii_case(known)))
}

/// A module's name is its path from the rule's directory.
///
/// This type is **stored**, in packs and registries.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Script {
    #[serde(rename = "kreflexScript")]
    format: u32,
    pub entry: String,
    pub modules: BTreeMap<String, String>,
    /// The files that could not be read, each with the reason.
    pub(super) unreadable: BTreeMap<String, String>,
    /// Where the entry module starts in its file.
    pub(super) start: Position,
    /// The digest of the script's file, if it has only one, so that `sha256sum` tells whether an edit has arrived.
    pub(crate) file_sha256: Option<String>,
}

/// Counts from 0. The column is that of every line, as in a YAML block.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Position {
    pub line: usize,
    pub column: usize,
}

impl Script {
    /// For all of a script's files together.
    pub const MAX_BYTES: usize = 4 << 20;

    /// `read` returns a module by its name, or the reason that it cannot.
    pub fn collect(
        entry: &str,
        source: &[u8],
        start: Position,
        mut read: impl FnMut(&str) -> Result<Bytes, String>,
    ) -> Result<Self, String> {
        let decode = |bytes: &[u8]| text_file::read(bytes).map_err(|_| "it is not text; save it as UTF-8".to_owned());
        let entry = join("", entry);
        let mut modules = BTreeMap::from([(entry.clone(), decode(source)?)]);
        let mut unreadable = BTreeMap::new();
        let mut unscanned = vec![entry.clone()];
        let mut bytes = source.len();
        while let Some(importer) = unscanned.pop() {
            for name in possible_imports(&importer, &modules[&importer]) {
                if modules.contains_key(&name) || unreadable.contains_key(&name) {
                    continue;
                }
                match read(&name).and_then(|bytes| decode(&bytes)) {
                    Ok(text) => {
                        bytes += text.len();
                        unscanned.push(name.clone());
                        modules.insert(name, text)
                    }
                    Err(reason) => unreadable.insert(name, reason),
                };
                if bytes > Self::MAX_BYTES || modules.len() + unreadable.len() > MAX_MODULES {
                    let mebibytes = Self::MAX_BYTES >> 20;
                    return Err(format!(
                        "a script and its imports may have {MAX_MODULES} files and {mebibytes} MiB at most"
                    ));
                }
            }
        }
        let file_sha256 = if modules.len() == 1 { Some(digest::sha256(source)) } else { None };
        Ok(Self { format: FORMAT, entry, modules, unreadable, start, file_sha256 })
    }

    pub fn to_file(&self) -> PluginFile {
        PluginFile::new(serde_json::to_vec(self).unwrap_or_default().into())
    }

    /// Returns `None` if the file is no script.
    pub fn from_file(file: &PluginFile) -> Result<Option<Self>, String> {
        if !Self::is_in(&file.bytes) {
            return Ok(None);
        }
        match serde_json::from_slice::<Self>(&file.bytes) {
            Ok(script) if script.format == FORMAT => Ok(Some(script)),
            _ => Err("the script is damaged, or was packed by a newer kreflex; pack or push it again".into()),
        }
    }

    pub fn is_in(bytes: &[u8]) -> bool {
        bytes.starts_with(MAGIC)
    }
}

fn possible_imports(importer: &str, text: &str) -> Vec<String> {
    let found = RELATIVE_PATH.iter().flat_map(|pattern| pattern.find_iter(text));
    found.map(|quoted| join(importer, &text[quoted.start() + 1..quoted.end() - 1])).collect()
}

/// Returns the name of the module that `importer` means by a relative path.
pub(super) fn join(importer: &str, path: &str) -> String {
    let directory = importer.rsplit_once('/').map_or("", |(directory, _)| directory);
    let mut segments = Vec::new();
    for segment in directory.split('/').chain(path.split('/')) {
        match segment {
            "" | "." => {}
            ".." if segments.last().is_some_and(|last| *last != "..") => {
                segments.pop();
            }
            name => segments.push(name),
        }
    }
    let is_absolute = importer.starts_with('/') || (importer.is_empty() && path.starts_with('/'));
    if is_absolute { format!("/{}", segments.join("/")) } else { segments.join("/") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn imports_are_followed_once_from_their_own_directory() {
        let files = BTreeMap::from([
            ("lib/a.js", r#"export * from "../b.MJS"; import "./a.js"; await import(`./gone.js`)"#),
            ("b.MJS", "\u{feff}import '../up/c.js'\r\n"),
            ("../up/c.js", ""),
        ]);
        let read = |name: &str| files.get(name).map(|text| Bytes::from(*text)).ok_or("no".to_owned());
        let script =
            Script::collect("./hook.js", br#"import {a} from"./lib//a.js""#, Position::default(), read).unwrap();

        let script = Script::from_file(&script.to_file()).unwrap().unwrap();
        assert_eq!(script.modules.keys().collect::<Vec<_>>(), ["../up/c.js", "b.MJS", "hook.js", "lib/a.js"]);
        assert_eq!(script.unreadable.keys().collect::<Vec<_>>(), ["lib/gone.js"]);
    }

    #[test]
    fn endless_imports_are_refused() {
        let text = Bytes::from("import './deeper/a.js'");
        assert!(Script::collect("a.js", &text, Position::default(), |_| Ok(text.clone())).is_err());
    }
}
