//! Formats output for a terminal: colours, YAML and diffs.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use anstream::{AutoStream, ColorChoice};
use anstyle::AnsiColor;
use serde::Serialize;
use similar::algorithms::{Capture, Compact, Replace, myers};
use similar::{ChangeTag, DiffOp, DiffableStr};

use crate::plugin::LogLine;
use crate::util::{output, text};

const MAX_LINE_BYTES: usize = 2000;

/// True if stdout is a colour terminal, subject to the `NO_COLOR` and `CLICOLOR` conventions.
static USE_COLOUR: LazyLock<bool> = LazyLock::new(|| AutoStream::choice(&std::io::stdout()) != ColorChoice::Never);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Style {
    Plain,
    Bold,
    Dim,
    Red,
    Green,
    Yellow,
}

impl Style {
    /// Returns `text` in this style, on one line. Control characters are escaped, so untrusted text is safe to
    /// print.
    pub fn on(self, text: impl AsRef<str>) -> String {
        let clipped = text::clip(text.as_ref(), MAX_LINE_BYTES);
        let text = text::one_line(&clipped);
        if !*USE_COLOUR {
            return text.into_owned();
        }
        let ansi = self.ansi();
        format!("{ansi}{text}{ansi:#}")
    }

    fn ansi(self) -> anstyle::Style {
        match self {
            Self::Plain => anstyle::Style::new(),
            Self::Bold => anstyle::Style::new().bold(),
            Self::Dim => anstyle::Style::new().dimmed(),
            Self::Red => AnsiColor::Red.on_default(),
            Self::Green => AnsiColor::Green.on_default(),
            Self::Yellow => AnsiColor::Yellow.on_default(),
        }
    }
}

/// Returns `text` without ANSI escape sequences. Some compilers colour their messages even in a pipe.
pub fn strip_colours(text: &str) -> String {
    anstream::adapter::strip_str(text).to_string()
}

/// Lines that are printed together, each with its style.
#[derive(Clone, Debug, Default)]
pub struct Lines(Vec<(Style, String)>);

impl Lines {
    pub fn add(&mut self, style: Style, text: impl AsRef<str>) {
        self.0.extend(text.as_ref().lines().map(|line| (style, line.replace('\t', "    "))));
    }

    pub fn append(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    /// Adds the first `limit` lines of `other`, indented, and a count of the rest.
    pub fn nest(&mut self, other: Self, limit: usize) {
        let left_out = other.0.len().saturating_sub(limit);
        self.0.extend(other.0.into_iter().take(limit).map(|(style, line)| (style, format!("  {line}"))));
        if left_out > 0 {
            self.add(Style::Dim, format!("  … and {}", text::count(left_out, "more line")));
        }
    }

    pub fn add_logs(&mut self, logs: &[(String, LogLine)]) {
        for (plugin, line) in logs {
            let level = format!("{:?}", line.level).to_lowercase();
            self.add(Style::Dim, format!("{plugin} {level}: {}", line.text.replace('\n', "\n  ")));
        }
    }

    /// Adds a diff of two texts, with three lines of context.
    pub fn add_diff(&mut self, old: &str, new: &str) {
        let (old, new) = (old.tokenize_lines(), new.tokenize_lines());
        for (index, hunk) in similar::group_diff_ops(diff(&old, &new), 3).iter().enumerate() {
            if index > 0 {
                self.add(Style::Dim, "  …");
            }
            for change in hunk.iter().flat_map(|op| op.iter_changes(&old, &new)) {
                let (style, sign) = match change.tag() {
                    ChangeTag::Delete => (Style::Red, '-'),
                    ChangeTag::Insert => (Style::Green, '+'),
                    ChangeTag::Equal => (Style::Plain, ' '),
                };
                self.add(style, format!("{sign} {}", change.value()));
            }
        }
    }

    pub fn print(&self, indent: usize) {
        for (style, line) in &self.0 {
            output::print(format_args!("{:indent$}{}", "", style.on(line)));
        }
    }

    /// Returns the lines without styles.
    pub fn plain(&self) -> String {
        self.0.iter().map(|(_, line)| format!("{}\n", text::one_line(line))).collect()
    }
}

/// Calls one algorithm directly. `similar::TextDiff` would compile all of them, which slows every build.
fn diff(old: &[&str], new: &[&str]) -> Vec<DiffOp> {
    let mut ops = Compact::new(Replace::new(Capture::new()), old, new);
    let deadline = Instant::now() + Duration::from_secs(1);
    let Ok(()) = myers::diff_deadline(&mut ops, old, 0..old.len(), new, 0..new.len(), Some(deadline));
    ops.into_inner().into_inner().into_ops()
}

/// Returns `value` as block YAML in which every string stays on one line.
pub fn yaml(value: &impl Serialize) -> String {
    let options = serde_saphyr::ser_options! { compact_list_indent: false, prefer_block_scalars: false };
    serde_saphyr::to_string_with_options(value, options).unwrap_or_else(|_| format!("{}\n", serde_json::json!(value)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_style_has_its_escape_sequence() {
        let styled = |style: Style| format!("{0}x{0:#}", style.ansi());
        assert_eq!(styled(Style::Plain), "x");
        for (style, code) in
            [(Style::Bold, 1), (Style::Dim, 2), (Style::Red, 31), (Style::Green, 32), (Style::Yellow, 33)]
        {
            assert_eq!(styled(style), format!("\x1b[{code}mx\x1b[0m"));
        }
    }

    #[test]
    fn stripping_colours_keeps_the_text_and_its_lines() {
        assert_eq!(strip_colours("\x1b[1;31merror\x1b[0m: é\n\there"), "error: é\n\there");
    }

    fn shown_diff(old: &str, new: &str) -> String {
        let mut lines = Lines::default();
        lines.add_diff(old, new);
        lines.plain()
    }

    #[test]
    fn a_diff_has_three_lines_of_context_around_each_change() {
        let old = "a\n1\n2\n3\n4\n5\n6\n7\n";
        let new = "b\n1\n2\n3\n4\n5\n6\n7\nc\n";
        assert_eq!(shown_diff(old, new), "- a\n+ b\n  1\n  2\n  3\n  …\n  5\n  6\n  7\n+ c\n");
        assert_eq!(shown_diff("", "a\n"), "+ a\n");
        assert_eq!(shown_diff(old, old), "");
        assert_eq!(shown_diff("", ""), "");
    }
}
