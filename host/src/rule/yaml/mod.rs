//! Splits a YAML file into documents, parses them, and reports errors at their lines in the file.

mod errors;
mod fields;
mod generated;

use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

pub use self::fields::{Located, TextOr, not_null, or_empty};
use super::{Diagnostic, RuleError};
use crate::plugin::Position;

/// One document of a file. Its methods take lines that count from the start of the document.
#[derive(Clone, Debug)]
pub struct Document {
    pub file: PathBuf,
    pub text: String,
    lines_before: usize,
    /// The text was made from an object, so its lines mean nothing to the rule's author.
    is_generated: bool,
}

/// Splits `text` at its `---` lines and leaves out empty documents.
///
/// The parser stops at the first error in a stream, so splitting first keeps an error in one document from
/// hiding the others. YAML allows the marker at the start of a line nowhere else, not even inside a string.
pub fn documents(file: &Path, text: &str) -> Vec<Document> {
    let start_document =
        |lines_before| Document { file: file.to_owned(), text: String::new(), lines_before, is_generated: false };
    let text = text.replace("\r\n", "\n");
    let mut documents = Vec::new();
    let mut current = start_document(0);
    let mut has_content = false;
    for (index, line) in text.split_inclusive(['\n', '\r']).enumerate() {
        // In YAML each document may begin with a byte order mark, as it does when files are joined.
        let line = line.trim_start_matches('\u{feff}');
        let after_marker = line.strip_prefix("---").filter(|rest| rest.chars().next().is_none_or(char::is_whitespace));
        if after_marker.is_some() {
            if has_content {
                documents.push(current);
            }
            current = start_document(index);
            has_content = false;
        }
        let content = after_marker.unwrap_or(line).trim();
        has_content |= !(content.is_empty() || content == "..." || content.starts_with(['#', '%']));
        current.text.push_str(line);
    }
    if has_content {
        documents.push(current);
    }
    documents
}

impl Document {
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, Diagnostic> {
        // Booleans are YAML 1.2's, so `on` and `no` stay words. `0644` is octal, as it is to kubectl.
        let options = serde_saphyr::options! {
            with_snippet: false,
            strict_booleans: true,
            legacy_octal_numbers: true,
            reject_unsupported_tags: true
        };
        serde_saphyr::from_str_with_options(&self.text, options).map_err(|error| {
            let line = error.location().map_or(1, |location| location.line() as usize);
            let line_text = self.text.lines().nth(line.saturating_sub(1)).unwrap_or_default();
            self.diagnostic(line, errors::explain(error.original_error(), line_text))
        })
    }

    /// Converts a line of the document to a line of its file.
    pub fn file_line(&self, line: usize) -> usize {
        self.lines_before + line.max(1)
    }

    pub fn diagnostic(&self, line: usize, error: RuleError) -> Diagnostic {
        if !self.is_generated {
            return Diagnostic::at_line(&self.file, self.file_line(line), error);
        }
        match self.field_at(line).filter(|field| !field.is_empty()) {
            Some(field) => Diagnostic::in_file(&self.file, error.context(field)),
            None => Diagnostic::in_file(&self.file, error),
        }
    }

    /// Returns where a string stands in the file, if its lines are there as they are, as in a `|` block. The search
    /// starts at the line `from`, and goes on from the top, where an alias has its anchor.
    pub fn position_of(&self, value: &str, from: usize) -> Option<Position> {
        if self.is_generated {
            return None;
        }
        let lines: Vec<_> = self.text.lines().collect();
        let wanted: Vec<_> = value.lines().collect();
        let (blank, first) = wanted.iter().enumerate().find(|(_, line)| !line.trim().is_empty())?;
        let from = from.saturating_sub(1).min(lines.len());
        (from..lines.len()).chain(0..from).find_map(|index| {
            let column = lines[index][..lines[index].find(first)?].chars().count();
            let mut rest = lines.get(index..index + wanted.len() - blank)?.iter().zip(&wanted[blank..]).skip(1);
            let is_whole = rest.all(|(line, wanted)| line.get(column..).unwrap_or_default() == *wanted);
            is_whole.then_some(Position { line: (self.lines_before + index).checked_sub(blank)?, column })
        })
    }

    /// Returns the first line from `from` on that contains `word` and is not a comment, or else `from`.
    /// This locates errors that are found after parsing, in values that do not carry their line.
    pub fn line_of(&self, word: &str, from: usize) -> usize {
        let mut lines = self.text.lines().zip(1..).skip(from.saturating_sub(1));
        let found = lines.find(|(line, _)| !line.trim_start().starts_with('#') && line.contains(word));
        found.map_or(from, |(_, number)| number)
    }
}

/// Writes a document that kubectl reads back as `object`. Its YAML 1.1 takes many plain words for numbers and booleans.
pub fn manifest(object: &serde_json::Value) -> anyhow::Result<String> {
    let options = serde_saphyr::ser_options! { quote_all: true };
    Ok(format!("---\n{}", serde_saphyr::to_string_with_options(object, options)?))
}
