//! The command line of each language's compiler.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use serde::Deserialize;

use super::tool::{Stderr, Tool};
use super::{Language, Project};

const INSTALL_RUST: &str =
    "install Rust with: curl --proto '=https' -sSf https://sh.rustup.rs | sh -s -- --target wasm32-unknown-unknown";
const INSTALL_GO: &str =
    "install Go 1.24 or later with `brew install go`, `snap install --classic go`, or from https://go.dev/dl";
const INSTALL_NODE: &str = "install Node.js 20.19 or later with `brew install node`, `snap install --classic node`, or from https://nodejs.org";
const INSTALL_PYTHON: &str = "install Python 3.11 or later with `brew install python` or `apt install python3-venv`";

/// Returns the command to run once in a new project's directory, before its first build.
pub fn setup_command(language: Language) -> Option<&'static str> {
    match language {
        Language::Rust | Language::Go => None,
        Language::TypeScript => Some("npm install"),
        Language::Python => Some("python3 -m venv .venv && .venv/bin/pip install -r requirements.txt"),
    }
}

/// Compiles the project and returns the compiled file: `output`, except that cargo chooses its own path.
pub fn compile(project: &Project, output: &Path, stderr: Stderr) -> anyhow::Result<PathBuf> {
    let tool = match project.language {
        Language::Rust => return rust(project, stderr),
        Language::Go => go(project, output),
        Language::TypeScript => javascript(project, output)?,
        Language::Python => python(project, output)?,
    };
    tool.run(stderr)?;
    Ok(output.to_owned())
}

fn rust(project: &Project, stderr: Stderr) -> anyhow::Result<PathBuf> {
    #[derive(Deserialize)]
    struct Artifact {
        filenames: Vec<PathBuf>,
    }

    // If the target is missing, rustc itself names the rustup command that adds it.
    let mut cargo = Tool::new("cargo", &project.real_dir, INSTALL_RUST);
    cargo.command.args(["build", "--lib", "--release", "--target=wasm32-unknown-unknown"]);
    cargo.command.arg("--message-format=json-render-diagnostics");
    // The package itself is built last, after all that it depends on.
    let report = cargo.run(stderr)?;
    let artifact = report.rsplit(|byte| *byte == b'\n').find_map(|line| serde_json::from_slice::<Artifact>(line).ok());
    artifact
        .and_then(|artifact| {
            artifact.filenames.into_iter().find(|file| file.extension().is_some_and(|end| end == "wasm"))
        })
        .context("cargo made no .wasm file; add `crate-type = [\"cdylib\"]` under [lib] in Cargo.toml")
}

fn go(project: &Project, output: &Path) -> Tool {
    let mut go = Tool::new("go", &project.real_dir, INSTALL_GO);
    go.command.env("GOOS", "wasip1").env("GOARCH", "wasm");
    go.command.args(["build", "-buildmode=c-shared", "-buildvcs=false", "-trimpath", "-o"]).arg(output);
    go
}

fn javascript(project: &Project, output: &Path) -> anyhow::Result<Tool> {
    // An npm workspace installs packages in a parent directory.
    let mut candidates = project.real_dir.ancestors().map(|dir| dir.join("node_modules/kreflex-sdk/bin/build.js"));
    let script = candidates.find(|script| script.is_file()).with_context(|| not_set_up(project, "jco"))?;
    let mut node = Tool::new("node", &project.real_dir, INSTALL_NODE);
    node.command.arg(script).arg(project.marker).arg(output);
    Ok(node)
}

fn python(project: &Project, output: &Path) -> anyhow::Result<Tool> {
    let in_venv = project.real_dir.join(".venv/bin/python");
    let program = if in_venv.is_file() { &in_venv } else { Path::new("python3") };
    let interpreter = || Tool::new(program, &project.real_dir, INSTALL_PYTHON);
    let mut probe = interpreter();
    probe.command.args(["-c", "import componentize_py, kreflex"]);
    ensure!(probe.run(Stderr::Captured).is_ok(), not_set_up(project, "componentize-py"));
    let mut python = interpreter();
    python.command.args(["-m", "kreflex.build", project.marker]).arg(output);
    Ok(python)
}

fn not_set_up(project: &Project, compiler: &str) -> String {
    let command = setup_command(project.language).unwrap_or_default();
    format!("the SDK and its compiler, {compiler}, are not installed; in {}, run: {command}", project.dir.display())
}
