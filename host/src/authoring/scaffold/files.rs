//! The templates and SDK sources that are embedded in the binary.
//!
//! `embedded/` contains links to them, because a Cargo package cannot refer to files outside its directory. The
//! files are listed here, not found by a build script: such a script would have to watch the SDKs' directories, so
//! that every new `__pycache__` would rebuild the host, and would embed any stray file. A test checks the lists.

use super::Form;

/// A file's relative path and its text.
pub type File = (&'static str, &'static str);

macro_rules! embed {
    ($directory:expr, [$($path:expr),+ $(,)?]) => {
        &[$(($path, include_str!(concat!("embedded/", $directory, "/", $path)))),+]
    };
}

pub(super) use embed;

pub fn template(form: Form) -> impl Iterator<Item = File> {
    let common: &[File] = embed!("templates/common", ["plugin.test.yaml", "rule.yaml.tmpl"]);
    let specific: &[File] = match form {
        Form::Script => embed!("templates/javascript", ["hook.js", "jsconfig.json.tmpl"]),
        Form::Yaml => embed!("templates/yaml", ["rule.test.yaml", "rule.yaml.tmpl"]),
        Form::Rust => embed!("templates/rust", ["Cargo.toml.tmpl", "gitignore", "src/lib.rs"]),
        Form::Go => embed!("templates/go", ["gitignore", "go.mod.tmpl", "plugin.go"]),
        Form::TypeScript => {
            embed!("templates/typescript", ["gitignore", "package.json.tmpl", "plugin.ts", "tsconfig.json.tmpl"])
        }
        Form::Python => embed!("templates/python", ["gitignore", "plugin.py", "requirements.txt"]),
    };
    specific.iter().chain(if form == Form::Yaml { &[] } else { common }).copied()
}

pub fn sdk(form: Form) -> impl Iterator<Item = File> {
    let specific: &[File] = match form {
        Form::Yaml => &[],
        Form::Rust => embed!(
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
        Form::Go => embed!(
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
        Form::TypeScript | Form::Script => embed!(
            "typescript",
            [
                "bin/build.js",
                "bin/bundle.js",
                "package.json",
                "src/encoding.js",
                "src/globals.js",
                "src/guest.js",
                "src/host.js",
                "src/index.js",
                "src/json.js",
                "src/script.js",
                "src/selector.js",
                "src/sha256.js",
                "src/testing.js",
                "src/units.js",
                "types/action.d.ts",
                "types/event.d.ts",
                "types/globals.d.ts",
                "types/index.d.ts",
                "types/testing.d.ts",
                "types/text.d.ts",
                "wit/plugin.wit"
            ]
        ),
        Form::Python => embed!(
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
    // The host has the code of a script's SDK, and an editor needs only its types.
    let needed = specific.iter().copied().filter(move |(path, _)| form != Form::Script || path.starts_with("types/"));
    needed.chain((form != Form::Yaml).then_some(("LICENSE", include_str!("embedded/LICENSE"))))
}

#[cfg(test)]
pub(super) mod tests {
    use std::collections::BTreeSet;
    use std::fs;
    use std::path::Path;

    use clap::ValueEnum;

    use super::*;

    /// Returns true for tests, and for what tools leave in a checkout.
    fn is_left_out(name: &str) -> bool {
        name.starts_with('.')
            || ["_test.go", ".test.js", ".wasm"].iter().any(|ending| name.ends_with(ending))
            || ["test", "tests", "__pycache__", "node_modules", "target"].contains(&name)
    }

    /// Returns the relative paths of the files under `embedded/<directory>`, following links.
    pub fn files_in(directory: &str) -> BTreeSet<String> {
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

    pub fn paths(files: impl Iterator<Item = File>) -> BTreeSet<String> {
        files.map(|(path, _)| path.to_owned()).collect()
    }

    #[test]
    fn every_sdk_and_template_file_is_listed() {
        for &form in Form::value_variants() {
            let value = form.to_possible_value().unwrap();
            let name = value.get_name();
            if form.language().is_some() {
                let mut sdk_files = files_in(name);
                sdk_files.insert("LICENSE".to_owned());
                assert_eq!(paths(sdk(form)), sdk_files, "the {name} SDK");
            }

            let mut template_files = files_in(&format!("templates/{name}"));
            if form != Form::Yaml {
                template_files.extend(files_in("templates/common"));
            }
            assert_eq!(paths(template(form)), template_files, "the {name} template");
        }
    }
}
