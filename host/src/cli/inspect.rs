//! `kreflex inspect`: describes a plugin file, and whether the host accepts it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::anyhow;
use serde::Serialize;

use super::args::loading::CacheOption;
use super::{CommandResult, Exit};
use crate::authoring::terminal::Style;
use crate::plugin::{Code, Contents, Export, Limits, Plugin, Script};
use crate::rule::pack::Packed;
use crate::rule::read_plugin;
use crate::util::memory;
use crate::util::output::print;

const SCRIPT: &str = "script";
const MAX_CONFIG_MAP_BYTES: usize = 1 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// A .js, .mjs, .wasm, .wat, .wasm.zst or .wasm.gz file
    file: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    cache: CacheOption,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    form: &'static str,
    /// Empty if the host refuses the plugin.
    serves_as: Vec<&'static str>,
    /// Why the host refuses the plugin.
    #[serde(rename = "problem")]
    error: Option<String>,
    #[serde(flatten)]
    contents: Contents,
    size: usize,
    compressed_size: usize,
    sha256: String,
    /// How many ConfigMaps the compressed plugin needs.
    config_maps: usize,
}

pub async fn run(Args { file: path, json, cache }: Args) -> CommandResult {
    let file = read_plugin(&path).map_err(|error| anyhow!("cannot read {}: {}", path.display(), error.message))?;
    let script = Script::from_file(&file).map_err(|cause| anyhow!("{}: {cause}", path.display()))?;
    let contents = match &script {
        Some(script) => Ok(Contents::of_script(script)),
        None => file.wasm().and_then(|wasm| Contents::of(&wasm)),
    };
    let mut contents = contents.map_err(|cause| anyhow!("{}: {cause}", path.display()))?;
    let code = cache.runtime(&path)?.load(&file).await;
    let (_, parts) = Packed::split("", &file)?;
    let form = if script.is_some() {
        SCRIPT
    } else if code.as_ref().is_ok_and(|code| code.is_command()) {
        "WASI command"
    } else if contents.is_component {
        "component"
    } else {
        "core module"
    };
    let sha256 = code.as_ref().map_or(&file.sha256, |code| &code.sha256).clone();
    let (serves_as, error) = match exports_of(code).await {
        Ok(exports) => (exports, None),
        Err(error) => (Vec::new(), Some(error)),
    };
    if script.is_some() {
        contents.exports = serves_as.iter().map(|name| name.to_string()).collect();
    }
    let report = Report {
        form,
        serves_as,
        error,
        contents,
        size: file.bytes.len(),
        compressed_size: parts.iter().map(|(_, part)| part.len()).sum(),
        sha256,
        config_maps: parts.len(),
    };
    if json {
        print(serde_json::to_string_pretty(&report)?);
    } else {
        report.print(&path);
    }
    Ok(Exit::failure_unless(report.error.is_none()))
}

/// Only running a script shows what it exports.
async fn exports_of(code: Result<Arc<Code>, String>) -> Result<Vec<&'static str>, String> {
    let code = code?;
    let mut exports = Export::ALL.to_vec();
    exports.retain(|export| code.require(*export).is_ok());
    if code.is_script() {
        let plugin =
            Plugin::start(code, Limits::default(), memory::new_account()).await.map_err(|failure| failure.message)?;
        exports.retain(|export| plugin.require(*export).is_ok());
    }
    Ok(exports.into_iter().map(Export::name).collect())
}

impl Report {
    fn print(&self, path: &Path) {
        let row = |label: &str, text: &str| print(format_args!("{label:11}{}", Style::Plain.on(text)));
        let listed = |names: &[String]| if names.is_empty() { "none".to_owned() } else { names.join(", ") };
        row("File", &path.to_string_lossy());
        row("Form", self.form);
        match &self.error {
            Some(error) => row("Refused", error),
            None => row("Serves as", &self.serves_as.join(", ")),
        }
        row("Exports", &listed(&self.contents.exports));
        let mut imports = self.contents.imports.iter().map(|(module, names)| {
            if names.is_empty() { module.clone() } else { format!("{module}: {}", listed(names)) }
        });
        row("Imports", &imports.next().unwrap_or_else(|| listed(&[])));
        for import in imports {
            row("", &import);
        }
        if self.form != SCRIPT {
            row(
                "Names",
                if self.contents.function_names { "kept, for backtraces" } else { "stripped; backtraces show numbers" },
            );
        }
        let kib = |bytes: usize| bytes.div_ceil(1024);
        row("Size", &format!("{} KiB ({} KiB compressed)", kib(self.size), kib(self.compressed_size)));
        row("SHA-256", &self.sha256);
        let fit = match self.config_maps {
            _ if self.size <= MAX_CONFIG_MAP_BYTES => "fits in one".to_owned(),
            1 => "fits in one when compressed, as `kreflex pack` does".to_owned(),
            number => format!("does not fit in one; `kreflex pack` splits it over {number}"),
        };
        row("ConfigMap", &fit);
    }
}
