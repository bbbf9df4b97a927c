//! A command's results, which go to stdout. Logs go to stderr.

use std::io::Write;

/// Writes a line to stdout. Unlike `println!`, this does not panic when the reader has closed the pipe.
pub fn print(line: impl std::fmt::Display) {
    let _ = writeln!(std::io::stdout().lock(), "{line}");
}

/// Writes JSON to stdout. JSON lets a string have DEL and the C1 codes as they are, but a terminal may act on those.
pub fn print_json(json: &str) {
    let mut escaped = String::with_capacity(json.len());
    for c in json.chars() {
        if c.is_control() && c > ' ' {
            escaped += &format!("\\u{:04x}", u32::from(c));
        } else {
            escaped.push(c);
        }
    }
    print(escaped);
}
