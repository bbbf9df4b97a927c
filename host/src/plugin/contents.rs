//! What a plugin's file declares, read without compiling it.

use std::collections::BTreeMap;

use serde::Serialize;
use wasmparser::{Encoding, Parser, Payload};

use super::Script;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Contents {
    #[serde(skip)]
    pub is_component: bool,
    pub exports: Vec<String>,
    /// For a core module, the imported functions by module. For a component, the imported interfaces, with empty
    /// lists.
    pub imports: BTreeMap<String, Vec<String>>,
    /// Whether a backtrace can name its functions.
    pub function_names: bool,
}

impl Contents {
    pub fn of(wasm: &[u8]) -> Result<Self, String> {
        Self::read(wasm).map_err(|error| {
            format!("the file is truncated or is not valid WebAssembly ({}); build or copy it again", error.message())
        })
    }

    /// A script's imports are its other files. Its exports are not known until it runs.
    pub fn of_script(script: &Script) -> Self {
        let files = script.modules.keys().filter(|name| **name != script.entry);
        Self {
            imports: files.map(|name| (name.clone(), Vec::new())).collect(),
            function_names: true,
            ..Self::default()
        }
    }

    fn read(wasm: &[u8]) -> wasmparser::Result<Self> {
        let mut contents = Self::default();
        let mut depth = 0;
        // A component's small modules are adapters, so only the largest module's function names matter.
        let mut largest = 0;
        let mut size = 0;
        let mut has_names = false;
        for payload in Parser::new(0).parse_all(wasm) {
            match (payload?, depth) {
                (Payload::Version { encoding, .. }, _) => {
                    contents.is_component |= encoding == Encoding::Component;
                    depth += 1;
                    size = 0;
                    has_names = false;
                }
                (Payload::End(_), _) => {
                    if size > largest {
                        largest = size;
                        contents.function_names = has_names;
                    }
                    depth -= 1;
                }
                (Payload::CodeSectionStart { range, .. }, _) => size = range.end - range.start,
                (Payload::CustomSection(section), _) => has_names |= section.name() == "name",
                (Payload::ImportSection(imports), 1) => {
                    for import in imports.into_imports() {
                        let import = import?;
                        let names = contents.imports.entry(import.module.to_owned()).or_default();
                        if !names.iter().any(|name| name == import.name) {
                            names.push(import.name.to_owned());
                        }
                    }
                }
                (Payload::ExportSection(exports), 1) => {
                    for export in exports {
                        contents.exports.push(export?.name.to_owned());
                    }
                }
                (Payload::ComponentImportSection(imports), 1) => {
                    for import in imports {
                        contents.imports.entry(import?.name.name.to_owned()).or_default();
                    }
                }
                (Payload::ComponentExportSection(exports), 1) => {
                    for export in exports {
                        contents.exports.push(export?.name.name.to_owned());
                    }
                }
                _ => {}
            }
        }
        Ok(contents)
    }
}
