//! The templates and SDK sources that the binary carries. `embedded/` holds links to them, as a
//! package can reach nothing outside its own folder. The conformance suite checks these lists.

use crate::authoring::build::Language;

/// A path inside its folder, and the text.
type File = (&'static str, &'static str);

macro_rules! embed {
    ($folder:literal, [$($path:literal),+ $(,)?]) => {
        &[$(($path, include_str!(concat!("embedded/", $folder, "/", $path)))),+]
    };
}

pub fn template(language: Language) -> impl Iterator<Item = File> {
    let common: &[File] = embed!("templates/common", ["plugin.test.yaml", "rule.yaml.tmpl"]);
    let own: &[File] = match language {
        Language::Rust => embed!("templates/rust", ["Cargo.toml.tmpl", "gitignore", "src/lib.rs"]),
        Language::Go => embed!("templates/go", ["gitignore", "go.mod.tmpl", "plugin.go"]),
        Language::TypeScript => {
            embed!("templates/typescript", ["gitignore", "package.json.tmpl", "plugin.ts", "tsconfig.json.tmpl"])
        }
        Language::Python => embed!("templates/python", ["gitignore", "plugin.py", "requirements.txt"]),
    };
    own.iter().chain(common).copied()
}

pub fn sdk(language: Language) -> impl Iterator<Item = File> {
    let own: &[File] = match language {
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
                "src/skim.rs",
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
    own.iter().copied().chain([("LICENSE", include_str!("embedded/LICENSE"))])
}
