//! An error or a warning from loading a file, with its location.

use std::fmt;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use super::{ErrorCode, RuleError};
use crate::util::text_file;

/// Displays as `file:line: message; hint`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Diagnostic {
    pub file: PathBuf,
    /// Counts from 1. `None` if the diagnostic is about no single line.
    pub line: Option<usize>,
    /// `None` if not even the rule's name could be read.
    pub rule: Option<String>,
    pub code: ErrorCode,
    pub message: Box<str>,
    /// How to fix the error.
    pub hint: Option<Box<str>>,
    /// For a duplicate rule name, the other definitions, each as `file` or `file:line`.
    pub also_at: Box<[String]>,
}

impl Diagnostic {
    pub fn in_file(file: &Path, error: RuleError) -> Self {
        Self {
            file: file.to_owned(),
            line: None,
            rule: None,
            code: error.code,
            message: error.message.into(),
            hint: error.hint.map(Into::into),
            also_at: Box::default(),
        }
    }

    pub fn at_line(file: &Path, line: usize, error: RuleError) -> Self {
        Self { line: Some(line), ..Self::in_file(file, error) }
    }

    /// Reports that [`text_file::read`] refused `contents`, at the first line that is not text.
    pub fn not_utf8(file: &Path, contents: &[u8]) -> Self {
        let valid_lines = BufReader::new(text_file::reader(contents)).lines().map_while(Result::ok).count();
        let error = RuleError::new(ErrorCode::UnreadableFile, "the text is not UTF-8");
        Self::at_line(file, valid_lines + 1, error.with_hint("save the file as UTF-8"))
    }

    pub fn for_rule(self, name: &str) -> Self {
        Self { rule: Some(name.to_owned()), ..self }
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.file.display())?;
        if let Some(line) = self.line {
            write!(f, ":{line}")?;
        }
        for location in &self.also_at {
            write!(f, " and {location}")?;
        }
        write!(f, ": {}", self.message)?;
        if let Some(hint) = &self.hint {
            write!(f, "; {hint}")?;
        }
        Ok(())
    }
}

impl std::error::Error for Diagnostic {}
