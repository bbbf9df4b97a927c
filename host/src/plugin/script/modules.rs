//! Answers the engine's requests for modules, from the script and the embedded SDK.

use super::Script;
use super::bundle::{is_script, join};
use crate::util::text;

const SDK: &str = "kreflex-sdk";
/// Starts the names of the SDK's other modules, by which `script.js` tells their stack frames from the author's.
const SDK_PREFIX: &str = "kreflex-sdk:";
pub const MAIN: &str = "kreflex-sdk:main.js";

macro_rules! embed {
    ($($file:literal),+) => { [$(($file, include_str!(concat!("sdk/", $file)))),+] };
}

const SDK_FILES: [(&str, &str); 10] = embed!(
    "encoding.js",
    "globals.js",
    "guest.js",
    "host.js",
    "index.js",
    "json.js",
    "script.js",
    "selector.js",
    "sha256.js",
    "units.js"
);

impl Script {
    /// The module that the engine starts with.
    pub(super) fn main_module(&self) -> String {
        let entry = serde_json::json!({"name": self.entry, "line": self.start.line, "column": self.start.column});
        format!(
            r#"import host from "kreflex:script/host"; import {{ serve }} from "./script.js";
               await serve(host, {entry}, () => import("{SDK_PREFIX}entry"));"#
        )
    }

    /// Returns the name of the module that `importer` means by `specifier`.
    pub(super) fn resolve(&self, importer: &str, specifier: &str) -> Result<String, String> {
        if importer.starts_with(SDK_PREFIX) || importer == SDK {
            return Ok(match specifier.strip_prefix("./") {
                Some("index.js") => SDK.to_owned(),
                Some(file) => format!("{SDK_PREFIX}{file}"),
                None => self.entry.clone(),
            });
        }
        if specifier == SDK {
            return Ok(SDK.to_owned());
        }
        let name = join(importer, specifier);
        let reason = if !specifier.starts_with("./") && !specifier.starts_with("../") {
            advice_for_package(specifier)
        } else if self.modules.contains_key(&name) {
            return Ok(name);
        } else if let Some(reason) = self.unreadable.get(&name) {
            reason
        } else if is_script(name.as_ref()) {
            "imports are fixed when the rule loads, so write the path as one plain string"
        } else {
            "only .js and .mjs files can be imported, with their extension; pass data as `config`, and compile TypeScript with `kreflex build`"
        };
        Err(format!("cannot import `{}` ({}): {reason}", text::clip(specifier, 200), self.locate(importer, specifier)))
    }

    pub(super) fn source(&self, name: &str) -> Option<&str> {
        let sdk_file = if name == SDK { Some("index.js") } else { name.strip_prefix(SDK_PREFIX) };
        match sdk_file {
            Some(wanted) => SDK_FILES.iter().find(|(file, _)| *file == wanted).map(|(_, text)| *text),
            None => self.modules.get(name).map(String::as_str),
        }
    }

    /// The engine does not say where an import is.
    fn locate(&self, importer: &str, specifier: &str) -> String {
        let start = if importer == self.entry { self.start } else { Default::default() };
        let quoted = ['"', '\'', '`'].map(|quote| format!("{quote}{specifier}{quote}"));
        let mut lines = self.source(importer).unwrap_or_default().lines().zip(start.line + 1..);
        let found = lines.find_map(|(text, line)| {
            let at =
                quoted.iter().find_map(|quoted| text.find(quoted)).filter(|_| !text.trim_start().starts_with("//"))?;
            Some(format!("{importer}:{line}:{}", start.column + text[..at].chars().count() + 1))
        });
        found.unwrap_or_else(|| importer.to_owned())
    }
}

fn advice_for_package(specifier: &str) -> &'static str {
    match specifier.strip_prefix("node:").unwrap_or(specifier).split('/').next().unwrap_or_default() {
        "fs" | "path" | "os" | "process" | "child_process" => {
            "a script has no files, variables or processes; pass values as `config`, and read objects with `query` from kreflex-sdk"
        }
        "http" | "https" | "net" => "a script has no network; use the `http` action, or `query.http` from kreflex-sdk",
        "crypto" | "buffer" => "a script has none of Node's modules; kreflex-sdk has `sha256` and `base64`",
        _ if specifier.starts_with("node:") => "a script has none of Node's modules; see what kreflex-sdk exports",
        "" => "write the path from the importing file, such as ./util.js",
        _ => {
            "a script may import only kreflex-sdk and files such as ./util.js; for an npm package, start from `kreflex new --lang typescript` and use `kreflex build`"
        }
    }
}
