//! A command's results, which go to stdout. Logs go to stderr.

use std::io::Write;

/// Writes a line to stdout. Unlike `println!`, this does not panic when the reader has closed the pipe.
pub fn print(line: impl std::fmt::Display) {
    let _ = writeln!(std::io::stdout().lock(), "{line}");
}
