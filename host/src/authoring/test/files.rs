//! Reads test files, and the manifests and recordings that they refer to.

use std::path::Path;

use crate::rule::{Diagnostic, ErrorCode, RuleError};
use crate::util::text_file;
use crate::util::units::Size;

const MAX_FILE_BYTES: u64 = 16 << 20;

/// Returns the size of the file at `path`. Fails if it is not a regular file, as opening a pipe would block.
pub fn file_size(path: &Path) -> Result<u64, RuleError> {
    match path.metadata() {
        Ok(metadata) if metadata.is_file() => Ok(metadata.len()),
        _ => {
            Err(unreadable(format!("there is no file {}", path.display()))
                .with_hint("paths are relative to the test file"))
        }
    }
}

pub fn read_text(path: &Path) -> Result<String, RuleError> {
    if file_size(path)? > MAX_FILE_BYTES {
        let message = format!("{} is larger than the limit of {}", path.display(), Size(MAX_FILE_BYTES));
        return Err(unreadable(message).with_hint("split it"));
    }
    let bytes = std::fs::read(path).map_err(|error| cannot_read(path, &error))?;
    text_file::read(&bytes[..]).map_err(|_| unreadable(Diagnostic::not_utf8(path, &bytes)))
}

pub fn cannot_read(path: &Path, error: &std::io::Error) -> RuleError {
    unreadable(format!("cannot read {}: {error}", path.display()))
}

fn unreadable(message: impl std::fmt::Display) -> RuleError {
    RuleError::new(ErrorCode::UnreadableFile, message)
}
