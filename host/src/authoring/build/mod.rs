//! Compiles a plugin's sources with their language's own tools.

mod compilers;
mod tool;

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, bail};

pub use self::compilers::setup_command;
use self::tool::Stderr;
use crate::util::text_file;

/// The name of a compiled plugin, except in Rust, where the file is named after its crate.
pub const PLUGIN_FILE: &str = "plugin.wasm";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    Rust,
    Go,
    TypeScript,
    Python,
}

/// The files that mark a directory as a plugin's project.
pub const MARKERS: [(&str, Language); 5] = [
    ("Cargo.toml", Language::Rust),
    ("go.mod", Language::Go),
    ("plugin.ts", Language::TypeScript),
    ("plugin.js", Language::TypeScript),
    ("plugin.py", Language::Python),
];

/// A directory with the sources of one plugin.
#[derive(Clone, Debug)]
pub struct Project {
    /// The path as the user wrote it, for messages.
    dir: PathBuf,
    /// The absolute path, with links resolved.
    real_dir: PathBuf,
    language: Language,
    marker: &'static str,
}

impl Project {
    /// Returns the project in `dir`, or `None` if `dir` contains no plugin's sources.
    pub fn detect(dir: &Path) -> anyhow::Result<Option<Self>> {
        let real_dir = dir.canonicalize().with_context(|| format!("cannot open {}", dir.display()))?;
        let mut found = MARKERS.into_iter().filter(|(marker, _)| is_marker(&real_dir.join(marker)));
        let Some((marker, language)) = found.next() else { return Ok(None) };
        if let Some((other, _)) = found.next() {
            bail!("{} has both {marker} and {other}; give each plugin a directory of its own", dir.display());
        }
        Ok(Some(Self { dir: dir.to_owned(), real_dir, language, marker }))
    }

    /// Blocks until the plugin is built, and returns its path. The file is replaced atomically, and only on
    /// success. An error contains the compiler's messages.
    pub fn build(&self) -> anyhow::Result<PathBuf> {
        self.compile(Stderr::Captured)
    }

    /// Like [`Self::build`], but the compiler's progress, warnings and errors go to stderr.
    pub fn build_with_progress(&self) -> anyhow::Result<PathBuf> {
        self.compile(Stderr::Inherited)
    }

    /// Returns true if a change to `path` needs a new build. This is never so for a file that a build writes.
    pub fn is_source(&self, path: &Path) -> bool {
        let absolute = std::path::absolute(&self.dir).unwrap_or_default();
        let Some(inside) =
            [&self.real_dir, &absolute, &self.dir].into_iter().find_map(|dir| path.strip_prefix(dir).ok())
        else {
            return false;
        };
        let (extensions, manifests): (&[&str], &[&str]) = match self.language {
            Language::Rust => (&["rs"], &["Cargo.toml"]),
            Language::Go => (&["go"], &["go.mod", "go.sum"]),
            Language::TypeScript => {
                (&["ts", "mts", "js", "mjs", "cjs"], &["package.json", "package-lock.json", "tsconfig.json"])
            }
            Language::Python => (&["py"], &["requirements.txt"]),
        };
        let listed =
            |part: Option<&OsStr>, list: &[&str]| part.and_then(OsStr::to_str).is_some_and(|part| list.contains(&part));
        !inside.components().any(is_skipped)
            && (listed(path.extension(), extensions) || listed(path.file_name(), manifests))
    }

    fn compile(&self, stderr: Stderr) -> anyhow::Result<PathBuf> {
        let scratch = tempfile::tempdir().context("cannot make a temporary directory")?;
        let built = compilers::compile(self, &scratch.path().join(PLUGIN_FILE), stderr)?;
        let plugin = self.dir.join(built.file_name().unwrap_or(PLUGIN_FILE.as_ref()));
        replace(&plugin, &built, &self.real_dir).with_context(|| format!("cannot write {}", plugin.display()))?;
        Ok(plugin)
    }
}

/// Returns true if `file` exists and marks a project. The manifest of a Cargo workspace with no package does not, and
/// neither does a `plugin.js` with no package beside it, which is a script.
fn is_marker(file: &Path) -> bool {
    let is_package = |manifest: String| manifest.lines().any(|line| line.trim_start().starts_with("[package"));
    file.is_file()
        && (!file.ends_with("plugin.js")
            || ["package.json", "node_modules"].iter().any(|name| file.with_file_name(name).exists()))
        && (!file.ends_with("Cargo.toml") || File::open(file).and_then(text_file::read).map_or(true, is_package))
}

/// Returns true for hidden files and tools' directories. `.kreflex` contains the SDK, which is source.
fn is_skipped(part: Component) -> bool {
    let Component::Normal(name) = part else { return false };
    let name = name.to_string_lossy();
    name != ".kreflex"
        && (name.starts_with('.') || ["target", "node_modules", "dist", "venv", "__pycache__"].contains(&&*name))
}

/// Copies `built` to `plugin` by a rename, so that a host which watches the directory never reads a partial file.
fn replace(plugin: &Path, built: &Path, dir: &Path) -> io::Result<()> {
    // Unlike the default for temporary files, these permissions follow the umask.
    let mut staged = tempfile::Builder::new().make_in(dir, |path| File::create_new(path))?;
    io::copy(&mut File::open(built)?, staged.as_file_mut())?;
    staged.persist(plugin)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn directory_with(files: &[(&str, &str)]) -> tempfile::TempDir {
        let dir = tempfile::tempdir().unwrap();
        for (name, text) in files {
            fs::write(dir.path().join(name), text).unwrap();
        }
        dir
    }

    #[test]
    fn a_project_has_exactly_one_marker() {
        let language =
            |files| Project::detect(directory_with(files).path()).map(|found| found.map(|project| project.language));
        assert_eq!(language(&[("plugin.js", ""), ("package.json", "")]).unwrap(), Some(Language::TypeScript));
        assert_eq!(language(&[("plugin.js", ""), ("rule.yaml", "")]).unwrap(), None);
        assert_eq!(language(&[("Cargo.toml", "[package]\n[workspace]")]).unwrap(), Some(Language::Rust));
        assert_eq!(language(&[("Cargo.toml", "[workspace]\n[workspace.package]")]).unwrap(), None);
        let error = language(&[("go.mod", ""), ("plugin.py", "")]).unwrap_err();
        assert!(error.to_string().ends_with("has both go.mod and plugin.py; give each plugin a directory of its own"));
    }

    #[test]
    fn build_outputs_and_hidden_files_are_not_sources() {
        let dir = directory_with(&[("Cargo.toml", "[package]")]);
        let project = Project::detect(dir.path()).unwrap().unwrap();
        for source in ["Cargo.toml", "src/removed.rs", ".kreflex/sdk/src/lib.rs"] {
            assert!(project.is_source(&dir.path().join(source)), "{source}");
        }
        for other in ["Cargo.lock", "a.wasm", "rule.yaml", "target/out.rs", "src/.#lib.rs", "/elsewhere/lib.rs"] {
            assert!(!project.is_source(&dir.path().join(other)), "{other}");
        }
    }
}
