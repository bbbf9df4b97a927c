//! Runs the cases in `*.test.yaml` files through the real filters and triggers, with no cluster.

mod files;
mod given;
pub mod junit;
mod observed;
mod outline;
mod report;
mod rule_finder;
mod spec;
mod update;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use self::given::CaseInputs;
use self::observed::{Observed, Summary};
use self::report::{CaseResult, Status};
pub use self::report::{FileResult, all_good, totals};
use self::rule_finder::RuleFinder;
pub use self::spec::TestDocument;
use self::spec::{Case, Expect, Verdict};
use crate::authoring::terminal::Lines;
use crate::plugin::Runtime;
use crate::rule::yaml::{Document, Located};
use crate::rule::{Diagnostic, ErrorCode, Rule, RuleDirectory, RuleError, yaml};

/// The case name under which an error that stops a whole file is reported.
const WHOLE_FILE: &str = "(the file)";

#[derive(Default)]
pub struct Options {
    /// Rewrites the expectations that are not met.
    pub update: bool,
    /// Runs only the cases with this in their name.
    pub only: Option<String>,
}

pub struct Suite<'a> {
    files: std::vec::IntoIter<PathBuf>,
    rules: RuleFinder<'a>,
    options: Options,
}

impl<'a> Suite<'a> {
    /// `path` is a directory or one test file.
    pub fn open(path: &Path, runtime: &'a Arc<Runtime>, options: Options) -> anyhow::Result<Self> {
        anyhow::ensure!(path.exists(), "there is no {}; give a directory or a *.test.yaml file", path.display());
        let (root, files) = if path.is_dir() {
            (path, RuleDirectory::open(path)?.test_files)
        } else if path.is_relative() {
            (Path::new(""), vec![path.to_owned()])
        } else {
            (path.parent().unwrap_or(path), vec![path.to_owned()])
        };
        Ok(Self { files: files.into_iter(), rules: RuleFinder::new(root.to_owned(), runtime), options })
    }

    /// Runs the next file.
    pub async fn next(&mut self) -> Option<FileResult> {
        let path = self.files.next()?;
        let mut file = FileResult { path: path.strip_prefix(".").unwrap_or(&path).to_owned(), cases: Vec::new() };
        if let Err(error) = self.run_file(&path, &mut file).await {
            file.cases.push(CaseResult::broken(WHOLE_FILE, error.line(), error));
        }
        Some(file)
    }

    async fn run_file(&mut self, path: &Path, file: &mut FileResult) -> Result<(), FileError> {
        let text = files::read_text(path).map_err(FileError::Read)?;
        let mut documents = Vec::new();
        for document in yaml::documents(&file.path, &text) {
            documents.push((document.parse::<TestDocument>()?, document));
        }
        if documents.is_empty() || documents.iter().any(|(parsed, _)| parsed.cases.is_empty()) {
            let error = case_error("there are no cases").with_hint("list some under `cases`");
            return Err(Diagnostic::at_line(&file.path, 1, error).into());
        }

        let mut updates = BTreeMap::new();
        let cases = documents
            .iter()
            .flat_map(|(parsed, document)| parsed.cases.iter().map(move |case| (&parsed.rule, document, case)));
        for (position, (rule_field, document, case)) in cases.enumerate() {
            let name = &case.value.name;
            if self.options.only.as_ref().is_some_and(|part| !name.contains(part)) {
                continue;
            }
            let rule = self.find_rule(path, document, rule_field.as_ref()).await?;
            let line = document.file_line(case.line);
            let started = Instant::now();
            let (status, details) = match self.run_case(path, document, &rule, case).await {
                Ok(None) => (Status::Passed, Lines::default()),
                Ok(Some(mismatch)) => {
                    updates.insert(position, mismatch.updated);
                    (Status::Failed, mismatch.details)
                }
                Err(diagnostic) => {
                    file.cases.push(CaseResult::broken(name, line, diagnostic));
                    continue;
                }
            };
            file.cases.push(CaseResult { name: name.clone(), line, status, details, took: started.elapsed() });
        }

        if self.options.update && !updates.is_empty() {
            update::update_file(path, &text, updates).map_err(|cause| FileError::Update(file.path.clone(), cause))?;
            for case in &mut file.cases {
                if case.status == Status::Failed {
                    case.status = Status::Updated;
                }
            }
        }
        Ok(())
    }

    async fn find_rule(
        &mut self,
        path: &Path,
        document: &Document,
        rule_field: Option<&Located<String>>,
    ) -> Result<Arc<Rule>, Diagnostic> {
        let found = self.rules.find(path, rule_field.map(|name| name.value.as_str())).await;
        found.map_err(|error| document.diagnostic(rule_field.map_or(1, |name| name.line), error))
    }

    /// Returns `None` if the case passes.
    async fn run_case(
        &self,
        path: &Path,
        document: &Document,
        rule: &Arc<Rule>,
        case: &Located<Case>,
    ) -> Result<Option<Mismatch>, Diagnostic> {
        let expect = &case.value.expect;
        let is_blank = *expect == Expect::default();
        if !(is_blank && self.options.update) {
            check(expect).map_err(|error| document.diagnostic(case.line, error))?;
        }
        let inputs = CaseInputs { directory: path.parent().unwrap_or(path), document, rule };
        let event = inputs.event(case)?;
        let fixtures = inputs.fixtures(&case.value)?;
        let observed = Observed::run(rule, event, inputs.steps(&case.value)?, fixtures).await;
        let observed = observed.map_err(|error| document.diagnostic(case.line, error))?;

        let expected = Summary::from(expect);
        let details = if is_blank {
            observed.explain(None, &observed.summary(&expected))
        } else {
            let actual = observed.in_terms_of(&expected);
            if actual == expected {
                return Ok(None);
            }
            observed.explain(Some(&expected), &actual)
        };
        Ok(Some(Mismatch { details, updated: observed.summary(&expected) }))
    }
}

/// A case that did not do what it expects.
struct Mismatch {
    /// How the result differs from the expectation.
    details: Lines,
    /// The expectation that the case would meet.
    updated: Summary,
}

/// An error that stops a whole test file.
#[derive(Debug, thiserror::Error)]
enum FileError {
    #[error(transparent)]
    Read(RuleError),
    #[error(transparent)]
    Invalid(#[from] Diagnostic),
    #[error("cannot update {}: {}", .0.display(), .1)]
    Update(PathBuf, update::UpdateError),
}

impl FileError {
    fn line(&self) -> usize {
        match self {
            Self::Invalid(diagnostic) => diagnostic.line.unwrap_or(1),
            Self::Read(_) | Self::Update(..) => 1,
        }
    }
}

fn case_error(message: impl std::fmt::Display) -> RuleError {
    RuleError::new(ErrorCode::TestCase, message)
}

/// Rejects an expectation that asserts nothing or contradicts itself.
fn check(expect: &Expect) -> Result<(), RuleError> {
    if *expect == Expect::default() {
        Err(case_error("the case expects nothing").with_hint("add `expect` with a `verdict`, or let --update write it"))
    } else if expect.error.iter().chain(&expect.logs).any(String::is_empty) {
        Err(case_error("an empty text in `error` or `logs` would match anything")
            .with_hint("write a part of the message"))
    } else if expect.error.is_some() && expect.verdict.is_some_and(|verdict| verdict != Verdict::Error) {
        Err(case_error("`error` goes only with `verdict: error`").with_hint("change one of them"))
    } else {
        Ok(())
    }
}
