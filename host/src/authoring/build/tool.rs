//! Runs a compiler, or reports how to install it.

use std::ffi::OsStr;
use std::io;
use std::io::ErrorKind;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{anyhow, bail};

/// Where a compiler's stderr goes.
#[derive(Clone, Copy)]
pub enum Stderr {
    Inherited,
    /// Included in the error, if the compiler fails.
    Captured,
}

pub struct Tool {
    pub command: Command,
    /// How to install the program, for the error when it is missing.
    install_hint: &'static str,
}

impl Tool {
    pub fn new(program: impl AsRef<OsStr>, dir: &Path, install_hint: &'static str) -> Self {
        let mut command = Command::new(program);
        command.current_dir(dir).stdin(Stdio::null());
        Self { command, install_hint }
    }

    /// Runs the program and returns its stdout.
    pub fn run(mut self, stderr: Stderr) -> anyhow::Result<Vec<u8>> {
        if let Stderr::Inherited = stderr {
            self.command.stderr(Stdio::inherit());
        }
        let output = self.command.output().map_err(|error| self.cannot_start(&error))?;
        if !output.status.success() {
            let stderr_text = format!("\n{}", String::from_utf8_lossy(&output.stderr));
            bail!("the build failed ({}){}", output.status, stderr_text.trim_end());
        }
        Ok(output.stdout)
    }

    fn cannot_start(&self, error: &io::Error) -> anyhow::Error {
        let program = self.command.get_program().display();
        match error.kind() {
            ErrorKind::NotFound => anyhow!("`{program}` is not on PATH; {}", self.install_hint),
            _ => anyhow!("cannot run `{program}`: {error}"),
        }
    }
}
