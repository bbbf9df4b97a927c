//! Runs a compiler, or says how to install it.

use std::ffi::OsStr;
use std::io;
use std::io::ErrorKind;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{anyhow, bail};

/// Where a compiler's stderr goes.
#[derive(Clone, Copy)]
pub enum Messages {
    Shown,
    /// Into the error, if it fails.
    Kept,
}

pub struct Tool {
    pub command: Command,
    /// Ends the sentence that says that the program is missing.
    install: &'static str,
}

impl Tool {
    pub fn new(program: impl AsRef<OsStr>, dir: &Path, install: &'static str) -> Self {
        let mut command = Command::new(program);
        command.current_dir(dir).stdin(Stdio::null());
        Self { command, install }
    }

    /// Returns what it printed on stdout.
    pub fn run(mut self, messages: Messages) -> anyhow::Result<Vec<u8>> {
        if let Messages::Shown = messages {
            self.command.stderr(Stdio::inherit());
        }
        let output = self.command.output().map_err(|error| self.cannot_start(&error))?;
        if !output.status.success() {
            let said = format!("\n{}", String::from_utf8_lossy(&output.stderr));
            bail!("the build failed ({}){}", output.status, said.trim_end());
        }
        Ok(output.stdout)
    }

    fn cannot_start(&self, error: &io::Error) -> anyhow::Error {
        let program = self.command.get_program().display();
        match error.kind() {
            ErrorKind::NotFound => anyhow!("`{program}` is not on PATH; {}", self.install),
            _ => anyhow!("cannot run `{program}`: {error}"),
        }
    }
}
