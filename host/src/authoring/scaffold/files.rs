//! The templates and SDK sources that are embedded in the binary.
//!
//! `embedded/` contains links to them, because a Cargo package cannot refer to files outside its directory. The
//! files are listed here, not found by a build script: such a script would have to watch the SDKs' directories, so
//! that every new `__pycache__` would rebuild the host, and would embed any stray file. A test checks the lists.

use crate::authoring::build::Language;

/// A file's relative path and its text.
type File = (&'static str, &'static str);

macro_rules! embed {
    ($directory:literal, [$($path:literal),+ $(,)?]) => {
        &[$(($path, include_str!(concat!("embedded/", $directory, "/", $path)))),+]
    };
}

pub fn template(language: Language) -> impl Iterator<Item = File> {
    let common: &[File] = embed!("templates/common", ["plugin.test.yaml", "rule.yaml.tmpl"]);
    let specific: &[File] = match language {
        Language::Rust => embed!("templates/rust", ["Cargo.toml.tmpl", "gitignore", "src/lib.rs"]),
        Language::Go => embed!("templates/go", ["gitignore", "go.mod.tmpl", "plugin.go"]),
        Language::TypeScript => {
            embed!("templates/typescript", ["gitignore", "package.json.tmpl", "plugin.ts", "tsconfig.json.tmpl"])
        }
        Language::Python => embed!("templates/python", ["gitignore", "plugin.py", "requirements.txt"]),
    };
    specific.iter().chain(common).copied()
}

pub fn sdk(language: Language) -> impl Iterator<Item = File> {
    let specific: &[File] = match language {
        Language::Rust => embed!(
            "rust",
            [
                "Cargo.toml.tmpl",
                "src/abi.rs",
                "src/actions/http.rs",
                "src/actions/kubernetes.rs",
                "src/actions/local.rs",
                "src/actions/mod.rs",
                "src/call.rs",
                "src/component_type.rs",
                "src/contract/action.rs",
                "src/contract/event.rs",
                "src/contract/mod.rs",
                "src/contract/query.rs",
                "src/decode.rs",
                "src/export.rs",
                "src/lib.rs",
                "src/log.rs",
                "src/object.rs",
                "src/outcome.rs",
                "src/query.rs",
                "src/testing.rs",
                "src/typed.rs"
            ]
        ),
        Language::Go => embed!(
            "go",
            [
                "action.go",
                "event.go",
                "filter/export_wasip1.go",
                "filter/filter.go",
                "go.mod",
                "internal/abi/abi_wasip1.go",
                "internal/call/call.go",
                "internal/exact/exact.go",
                "internal/host/host.go",
                "internal/host/host_wasip1.go",
                "internal/host/native.go",
                "kreflextest/host.go",
                "log.go",
                "outcome.go",
                "query.go",
                "trigger/export_wasip1.go",
                "trigger/trigger.go"
            ]
        ),
        Language::TypeScript => embed!(
            "typescript",
            [
                "bin/build.js",
                "bin/bundle.js",
                "package.json",
                "src/globals.js",
                "src/guest.js",
                "src/host.js",
                "src/index.js",
                "src/json.js",
                "src/testing.js",
                "types/action.d.ts",
                "types/console.d.ts",
                "types/event.d.ts",
                "types/index.d.ts",
                "types/testing.d.ts",
                "wit/plugin.wit"
            ]
        ),
        Language::Python => embed!(
            "python",
            [
                "kreflex/__init__.py",
                "kreflex/_actions.py",
                "kreflex/_call.py",
                "kreflex/_config.py",
                "kreflex/_event.py",
                "kreflex/_guest.py",
                "kreflex/_host.py",
                "kreflex/_wire.py",
                "kreflex/build.py",
                "kreflex/py.typed",
                "kreflex/query.py",
                "kreflex/testing.py",
                "kreflex/wit/plugin.wit",
                "pyproject.toml"
            ]
        ),
    };
    specific.iter().copied().chain([("LICENSE", include_str!("embedded/LICENSE"))])
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::fs;
    use std::path::Path;

    use clap::ValueEnum;

    use super::*;

    /// Returns true for tests, and for what tools leave in a checkout.
    fn is_left_out(name: &str) -> bool {
        name.starts_with('.')
            || name.ends_with("_test.go")
            || ["test", "tests", "__pycache__", "node_modules", "target"].contains(&name)
    }

    /// Returns the relative paths of the files under `embedded/<directory>`, following links.
    fn files_in(directory: &str) -> BTreeSet<String> {
        let embedded = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/authoring/scaffold/embedded");
        let mut files = BTreeSet::new();
        for entry in fs::read_dir(embedded.join(directory)).unwrap() {
            let entry = entry.unwrap();
            let name = entry.file_name().into_string().unwrap();
            if is_left_out(&name) {
                continue;
            }
            if entry.path().is_dir() {
                files.extend(files_in(&format!("{directory}/{name}")).iter().map(|file| format!("{name}/{file}")));
            } else {
                files.insert(name);
            }
        }
        files
    }

    fn paths(files: impl Iterator<Item = File>) -> BTreeSet<String> {
        files.map(|(path, _)| path.to_owned()).collect()
    }

    #[test]
    fn every_sdk_and_template_file_is_listed() {
        for &language in Language::value_variants() {
            let value = language.to_possible_value().unwrap();
            let name = value.get_name();

            let mut sdk_files = files_in(name);
            sdk_files.insert("LICENSE".to_owned());
            assert_eq!(paths(sdk(language)), sdk_files, "the {name} SDK");

            let mut template_files = files_in(&format!("templates/{name}"));
            template_files.extend(files_in("templates/common"));
            assert_eq!(paths(template(language)), template_files, "the {name} template");
        }
    }
}
