//! The result of each case, and how results are printed.

use std::path::PathBuf;
use std::time::Duration;

use crate::authoring::terminal::{Lines, Style};
use crate::util::output::print;
use crate::util::text::count;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Status {
    Passed,
    /// The case ran, and its expectation was not met.
    Failed,
    /// The case could not be run.
    Broken,
    /// `--update` rewrote the case's expectation.
    Updated,
}

pub struct CaseResult {
    pub name: String,
    pub line: usize,
    pub status: Status,
    pub details: Lines,
    pub took: Duration,
}

impl CaseResult {
    pub fn broken(name: &str, line: usize, cause: impl std::fmt::Display) -> Self {
        let mut details = Lines::default();
        details.add(Style::Red, cause.to_string());
        Self { name: name.to_owned(), line, status: Status::Broken, details, took: Duration::ZERO }
    }

    fn is_success(&self) -> bool {
        matches!(self.status, Status::Passed | Status::Updated)
    }
}

pub struct FileResult {
    pub path: PathBuf,
    pub cases: Vec<CaseResult>,
}

impl FileResult {
    pub fn print(&self, with_passed: bool) {
        let shown: Vec<_> = self.cases.iter().filter(|case| with_passed || case.status != Status::Passed).collect();
        if !shown.is_empty() {
            print(Style::Bold.on(self.path.to_string_lossy()));
        }
        for case in shown {
            let (style, label) = match case.status {
                Status::Passed => (Style::Green, "ok     "),
                Status::Failed => (Style::Red, "FAILED "),
                Status::Broken => (Style::Red, "ERROR  "),
                Status::Updated => (Style::Yellow, "updated"),
            };
            let location = match case.status {
                Status::Failed => Style::Dim.on(format!(" ({}:{})", self.path.display(), case.line)),
                _ => String::new(),
            };
            print(format_args!("  {} {}{location}", style.on(label), Style::Plain.on(&case.name)));
            case.details.print(4);
        }
    }
}

pub fn all_good(files: &[FileResult]) -> bool {
    files.iter().flat_map(|file| &file.cases).all(CaseResult::is_success)
}

/// Returns a line such as `3 cases: 2 passed, 1 failed`
pub fn totals(files: &[FileResult]) -> String {
    let cases = || files.iter().flat_map(|file| &file.cases);
    let labels = [
        (Status::Passed, "passed"),
        (Status::Updated, "updated"),
        (Status::Failed, "failed"),
        (Status::Broken, "could not run"),
    ];
    let parts: Vec<_> = labels
        .into_iter()
        .map(|(status, label)| (cases().filter(|case| case.status == status).count(), label))
        .filter(|(number, _)| *number > 0)
        .map(|(number, label)| format!("{number} {label}"))
        .collect();
    let style = if all_good(files) { Style::Green } else { Style::Red };
    style.on(format!("{}: {}", count(cases().count(), "case"), parts.join(", ")))
}
