//! A command's results, which go to stdout. Logs go to stderr.

use std::io::Write;

/// Writes a line of results. A reader that has gone away, as `head` does, is no reason to panic.
pub fn print(line: impl std::fmt::Display) {
    let _ = writeln!(std::io::stdout().lock(), "{line}");
}
