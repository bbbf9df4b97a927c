//! Writes a new project: a plugin, its rule, its test cases and a copy of the SDK.

mod examples;
mod files;

use std::fs;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};

pub use self::examples::{EXAMPLES, Example};
use super::build::{Language, MARKERS, PLUGIN_FILE, setup_command};
use crate::model::names::MAX_LABEL_BYTES;

/// The SDKs are not published to any registry, so each project has its own copy.
const SDK_DIRECTORY: &str = ".kreflex/sdk";

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Form {
    /// A script, which needs no build
    #[value(name = "javascript", alias = "js")]
    Script,
    /// A rule with no plugin
    #[value(alias = "yml")]
    Yaml,
    Rust,
    Go,
    #[value(name = "typescript", alias = "ts")]
    TypeScript,
    #[value(alias = "py")]
    Python,
}

impl Form {
    /// Returns `None` if there is nothing to compile.
    fn language(self) -> Option<Language> {
        match self {
            Self::Script | Self::Yaml => None,
            Self::Rust => Some(Language::Rust),
            Self::Go => Some(Language::Go),
            Self::TypeScript => Some(Language::TypeScript),
            Self::Python => Some(Language::Python),
        }
    }
}

/// Writes a new project to `dir`, which may exist. Writes nothing if `dir` has a project, or any file that would be
/// replaced.
pub fn create(dir: &Path, form: Form, example: Option<&Example>) -> anyhow::Result<()> {
    fs::create_dir_all(dir).with_context(|| format!("cannot make the directory {}", dir.display()))?;
    let files = match example {
        Some(example) => render_example(example),
        None => render(&rule_name(&dir.canonicalize()?.file_name().unwrap_or_default().to_string_lossy()), form),
    };
    let wanted = files.iter().map(|(path, _)| dir.join(path));
    if let Some(existing) =
        MARKERS.iter().map(|(marker, _)| dir.join(marker)).chain(wanted).find(|path| path.symlink_metadata().is_ok())
    {
        bail!("{} exists already; choose a new or empty directory", existing.display());
    }
    for (path, text) in files {
        let path = dir.join(path);
        let write = || {
            fs::create_dir_all(path.parent().unwrap_or(dir))?;
            File::create_new(&path)?.write_all(text.as_bytes())
        };
        write().with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

/// Returns the shell commands that take a new project to a passing test.
pub fn next_steps(dir: &Path, form: Form) -> Vec<String> {
    let enter = format!("cd {}", shell_word(dir));
    let build = form.language().map(|_| "kreflex build .");
    let commands = [Some(&*enter), form.language().and_then(setup_command), build, Some("kreflex test .")];
    commands.into_iter().flatten().map(str::to_owned).collect()
}

/// Returns the relative path and the text of each file in a project.
fn render(name: &str, form: Form) -> Vec<(PathBuf, String)> {
    let is_valid_package = name.starts_with(|first: char| first.is_ascii_alphabetic()) && name != "kreflex-sdk";
    let package = if is_valid_package { name.to_owned() } else { format!("plugin-{name}") };
    let plugin = match form {
        Form::Script => "hook.js".to_owned(),
        Form::Rust => format!("{}.wasm", package.replace('-', "_")),
        _ => PLUGIN_FILE.to_owned(),
    };
    let template = files::template(form).map(|(path, text)| {
        let text = text.replace("{{name}}", name).replace("{{package}}", &package).replace("{{plugin}}", &plugin);
        (real_name(path).into(), text)
    });
    let sdk = files::sdk(form).map(|(path, text)| (Path::new(SDK_DIRECTORY).join(real_name(path)), text.to_owned()));
    template.chain(sdk).collect()
}

/// The template gives the SDK and the settings of the language's tools.
fn render_example(example: &Example) -> Vec<(PathBuf, String)> {
    let own = example.files.iter().map(|(path, text)| (PathBuf::from(path), text.to_string()));
    let mut files: Vec<_> = own.chain([("README.md".into(), example.readme())]).collect();
    for (path, text) in render(example.name, example.form) {
        let is_sample =
            ["hook.js", "plugin.test.yaml", "rule.test.yaml"].iter().any(|sample| path == Path::new(sample));
        if !is_sample && files.iter().all(|(taken, _)| *taken != path) {
            files.push((path, text));
        }
    }
    files
}

/// Returns the name that an embedded file is written under. Files such as `.gitignore` and `Cargo.toml` are stored
/// under other names, so that they have no effect in this repository.
fn real_name(stored: &str) -> &str {
    if stored == "gitignore" { ".gitignore" } else { stored.strip_suffix(".tmpl").unwrap_or(stored) }
}

/// Derives a rule's name from a directory's. Only letters, digits and hyphens remain, so no template needs to
/// escape it.
fn rule_name(directory: &str) -> String {
    let words: Vec<_> = directory.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let mut name = words.join("-").to_ascii_lowercase();
    name.truncate(MAX_LABEL_BYTES);
    match name.trim_end_matches('-') {
        "" => "plugin".to_owned(),
        name => name.to_owned(),
    }
}

/// Quotes `path` as one argument for a POSIX shell.
fn shell_word(path: &Path) -> String {
    let text = path.to_string_lossy();
    let text = if text.starts_with('-') { format!("./{text}") } else { text.into_owned() };
    if text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c)) {
        text
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_directory_gives_a_valid_rule_name() {
        let long = format!("{}-b", "a".repeat(62));
        for (directory, name) in
            [("My_Rule.v2", "my-rule-v2"), ("\"}: {{x}}", "x"), ("日本", "plugin"), (&long, &long[..62])]
        {
            assert_eq!(rule_name(directory), name);
        }
    }

    #[test]
    fn a_crate_never_starts_with_a_digit() {
        let files = render("2fa", Form::Rust);
        let text = |name: &str| &files.iter().find(|(path, _)| path == Path::new(name)).unwrap().1;
        assert!(text("Cargo.toml").contains("name = \"plugin-2fa\""));
        assert!(
            text("rule.yaml").contains("plugin: plugin_2fa.wasm") && text(".gitignore").contains("/plugin_2fa.wasm")
        );
    }

    #[test]
    fn an_existing_file_prevents_every_write() {
        for name in ["rule.yaml", "plugin.py"] {
            let dir = tempfile::tempdir().unwrap();
            fs::write(dir.path().join(name), "mine").unwrap();
            let error = create(dir.path(), Form::Go, None).unwrap_err().to_string();
            assert!(error.ends_with(&format!("{name} exists already; choose a new or empty directory")), "{error}");
            assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 1);
            assert_eq!(fs::read_to_string(dir.path().join(name)).unwrap(), "mine");
        }
    }

    #[test]
    fn the_directory_is_one_word_to_a_shell() {
        for (dir, step) in [("a/b", "cd a/b"), ("-x", "cd ./-x"), ("it's $HOME", r"cd 'it'\''s $HOME'")] {
            assert_eq!(next_steps(Path::new(dir), Form::Go)[0], step);
        }
    }
}
