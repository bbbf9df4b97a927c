//! Runs the cases in `*.test.yaml` files through the real filters and triggers, with no cluster.

mod given;
pub mod junit;
mod observed;
mod outline;
mod report;
mod spec;
mod subjects;
mod update;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use self::given::Setting;
use self::observed::{Observed, Summary};
use self::report::{CaseResult, Status};
pub use self::report::{FileResult, all_good, totals};
pub use self::spec::TestDocument;
use self::spec::{Case, Expect, Verdict};
use self::subjects::Subjects;
use crate::authoring::terminal::Lines;
use crate::plugin::Runtime;
use crate::rule::yaml::{Document, Located, Problem};
use crate::rule::{Rule, RuleDirectory, yaml};
use crate::util::units::Size;

const LARGEST_FILE: u64 = 16 << 20;
const WHOLE_FILE: &str = "(the file)";

#[derive(Default)]
pub struct Options {
    /// Rewrites the expectations that do not hold.
    pub update: bool,
    /// Runs only the cases with this in their name.
    pub only: Option<String>,
}

pub struct Suite<'a> {
    files: std::vec::IntoIter<PathBuf>,
    subjects: Subjects<'a>,
    options: Options,
}

impl<'a> Suite<'a> {
    /// `path` is a folder or one test file.
    pub fn open(path: &Path, runtime: &'a Arc<Runtime>, options: Options) -> anyhow::Result<Self> {
        anyhow::ensure!(path.exists(), "there is no {}; give a folder or a *.test.yaml file", path.display());
        let (root, files) = match (path.is_dir(), path.is_relative()) {
            (true, _) => (path, RuleDirectory::open(path)?.test_files),
            (false, true) => (Path::new(""), vec![path.to_owned()]),
            (false, false) => (path.parent().unwrap_or(path), vec![path.to_owned()]),
        };
        Ok(Self { files: files.into_iter(), subjects: Subjects::new(root.to_owned(), runtime), options })
    }

    /// Runs the next file.
    pub async fn next(&mut self) -> Option<FileResult> {
        let path = self.files.next()?;
        let mut file = FileResult { path: path.strip_prefix(".").unwrap_or(&path).to_owned(), cases: Vec::new() };
        if let Err((line, cause)) = self.run_file(&path, &mut file).await {
            file.cases.push(CaseResult::broken(WHOLE_FILE, line, cause));
        }
        Some(file)
    }

    async fn run_file(&mut self, path: &Path, file: &mut FileResult) -> Result<(), (usize, String)> {
        let shown = file.path.display().to_string();
        let placed = |problem: Problem| (problem.line, problem.in_file(&shown));
        let text = read_text(path).map_err(|cause| (1, cause))?;
        let mut documents = Vec::new();
        for document in yaml::documents(&text) {
            documents.push((document.parse::<TestDocument>().map_err(placed)?, document));
        }
        if documents.is_empty() || documents.iter().any(|(parsed, _)| parsed.cases.is_empty()) {
            return Err(placed(Problem::new(1, "there are no cases; list some under `cases`")));
        }

        let mut changes = BTreeMap::new();
        let cases = documents.iter().flat_map(|(parsed, at)| parsed.cases.iter().map(move |case| (parsed, at, case)));
        for (position, (parsed, document, case)) in cases.enumerate() {
            if self.options.only.as_ref().is_some_and(|part| !case.value.name.contains(part)) {
                continue;
            }
            let (name, line) = parsed.rule.as_ref().map_or((None, 1), |rule| (Some(&*rule.value), rule.line));
            let rule = self.subjects.find(path, name).await.map_err(|cause| placed(document.problem(line, cause)))?;
            let (name, line, started) = (case.value.name.clone(), document.problem(case.line, "").line, Instant::now());
            file.cases.push(match self.run_case(path, document, &rule, case).await {
                Ok(None) => CaseResult {
                    name,
                    line,
                    status: Status::Passed,
                    details: Lines::default(),
                    took: started.elapsed(),
                },
                Ok(Some((details, summary))) => {
                    changes.insert(position, summary);
                    CaseResult { name, line, status: Status::Failed, details, took: started.elapsed() }
                }
                Err(problem) => CaseResult::broken(&name, line, problem.in_file(&shown)),
            });
        }

        if self.options.update && !changes.is_empty() {
            let rewritten = update::rewrite(&text, changes);
            let saved = rewritten.and_then(|text| update::save(path, &text).map_err(|error| error.to_string()));
            saved.map_err(|cause| (1, format!("cannot update {shown}: {cause}")))?;
            let failed = file.cases.iter_mut().filter(|case| case.status == Status::Failed);
            failed.for_each(|case| case.status = Status::Updated);
        }
        Ok(())
    }

    /// If the case does not hold: how it differs, and the expectation that would hold.
    async fn run_case(
        &self,
        path: &Path,
        document: &Document,
        rule: &Arc<Rule>,
        case: &Located<Case>,
    ) -> Result<Option<(Lines, Summary)>, Problem> {
        let expect = &case.value.expect;
        let is_blank = *expect == Expect::default();
        if !(is_blank && self.options.update) {
            check(expect).map_err(|cause| document.problem(case.line, cause))?;
        }
        let setting = Setting { folder: path.parent().unwrap_or(path), document, rule };
        let (event, fixtures) = (setting.event(case)?, setting.fixtures(&case.value)?);
        let observed = Observed::run(rule, &event, fixtures).await;
        let observed = observed.map_err(|error| document.problem(case.line, error.to_string()))?;

        let expected = Summary::from(expect);
        let actual = if is_blank { observed.summary(&expected) } else { observed.in_terms_of(&expected) };
        let differs = is_blank || actual != expected;
        let stated = Some(&expected).filter(|_| !is_blank);
        Ok(differs.then(|| (observed.explain(stated, &actual), observed.summary(&expected))))
    }
}

fn check(expect: &Expect) -> Result<(), &'static str> {
    if *expect == Expect::default() {
        Err("the case expects nothing; add `expect` with a `verdict`, or let --update write it")
    } else if expect.error.iter().chain(&expect.logs).any(String::is_empty) {
        Err("an empty text in `error` or `logs` would match anything; write a part of the message")
    } else if expect.error.is_some() && expect.verdict.is_some_and(|verdict| verdict != Verdict::Error) {
        Err("`error` goes only with `verdict: error`; change one of them")
    } else {
        Ok(())
    }
}

/// Its size. Opening a pipe would wait for ever.
fn require_file(path: &Path) -> Result<u64, String> {
    match path.metadata() {
        Ok(metadata) if metadata.is_file() => Ok(metadata.len()),
        _ => Err(format!("there is no file {}; paths are relative to the test file", path.display())),
    }
}

fn read_text(path: &Path) -> Result<String, String> {
    if require_file(path)? > LARGEST_FILE {
        return Err(format!("{} is larger than the limit of {}; split it", path.display(), Size(LARGEST_FILE)));
    }
    let bytes = std::fs::read(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    yaml::decode(&bytes).map(Into::into).map_err(|problem| problem.in_file(path.display()))
}
