//! Results for people to read: colour, YAML and diffs.

use std::io::IsTerminal;
use std::sync::LazyLock;
use std::time::Duration;

use serde::Serialize;
use similar::{ChangeTag, TextDiff};

use crate::plugin::LogLine;
use crate::util::{output, text};

const LONGEST_LINE: usize = 2000;

static IN_COLOUR: LazyLock<bool> =
    LazyLock::new(|| std::io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none());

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
    /// `text` on one line, and unable to drive the terminal whoever wrote it.
    pub fn on(self, text: impl AsRef<str>) -> String {
        let clipped = text::clip(text.as_ref(), LONGEST_LINE);
        let text = text::one_line(&clipped);
        let code = match self {
            _ if !*IN_COLOUR => return text.into_owned(),
            Self::Plain => return text.into_owned(),
            Self::Bold => 1,
            Self::Dim => 2,
            Self::Red => 31,
            Self::Green => 32,
            Self::Yellow => 33,
        };
        format!("\x1b[{code}m{text}\x1b[0m")
    }
}

/// Lines that are printed together, each with its tint.
#[derive(Clone, Debug, Default)]
pub struct Lines(Vec<(Style, String)>);

impl Lines {
    pub fn add(&mut self, tint: Style, text: impl AsRef<str>) {
        self.0.extend(text.as_ref().lines().map(|line| (tint, line.replace('\t', "    "))));
    }

    pub fn append(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    /// Adds the first `limit` of `other`, indented.
    pub fn nest(&mut self, other: Self, limit: usize) {
        let left_out = other.0.len().saturating_sub(limit);
        self.0.extend(other.0.into_iter().take(limit).map(|(tint, line)| (tint, format!("  {line}"))));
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

    /// The lines that differ, with three around them.
    pub fn add_diff(&mut self, old: &str, new: &str) {
        let diff = TextDiff::configure().timeout(Duration::from_secs(1)).diff_lines(old, new);
        for (position, hunk) in diff.unified_diff().context_radius(3).iter_hunks().enumerate() {
            if position > 0 {
                self.add(Style::Dim, "  …");
            }
            for change in hunk.iter_changes() {
                let (tint, sign) = match change.tag() {
                    ChangeTag::Delete => (Style::Red, '-'),
                    ChangeTag::Insert => (Style::Green, '+'),
                    ChangeTag::Equal => (Style::Plain, ' '),
                };
                self.add(tint, format!("{sign} {}", change.value()));
            }
        }
    }

    pub fn print(&self, indent: usize) {
        self.0.iter().for_each(|(tint, line)| output::print(format_args!("{:indent$}{}", "", tint.on(line))));
    }

    pub fn plain(&self) -> String {
        self.0.iter().map(|(_, line)| format!("{}\n", text::one_line(line))).collect()
    }
}

/// Block YAML in which every string stays on one line.
pub fn yaml(value: &impl Serialize) -> String {
    let options = serde_saphyr::ser_options! { compact_list_indent: false, prefer_block_scalars: false };
    serde_saphyr::to_string_with_options(value, options).unwrap_or_else(|_| format!("{}\n", serde_json::json!(value)))
}
