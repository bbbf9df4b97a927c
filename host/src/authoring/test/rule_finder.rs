//! Finds and loads the rule that a test file is about.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::case_error;
use crate::plugin::Runtime;
use crate::rule;
use crate::rule::{Diagnostic, ParsedRule, Rule, RuleDirectory, RuleError};

/// Compiles only the rules that are asked for, and each of them once.
pub struct RuleFinder<'a> {
    root: PathBuf,
    runtime: &'a Arc<Runtime>,
    /// By directory.
    indexes: HashMap<PathBuf, RuleIndex>,
}

/// The rules in and below one directory, valid ones first.
struct RuleIndex(Vec<IndexedRule>);

struct IndexedRule {
    /// `None` if the rule's name could not be read.
    name: Option<String>,
    file: PathBuf,
    state: LoadState,
}

enum LoadState {
    Parsed(Box<ParsedRule>),
    Loaded(Result<Arc<Rule>, Diagnostic>),
}

impl<'a> RuleFinder<'a> {
    pub fn new(root: PathBuf, runtime: &'a Arc<Runtime>) -> Self {
        Self { root, runtime, indexes: HashMap::new() }
    }

    /// Looks in the test file's directory, and then in each parent as far as the root.
    pub async fn find(&mut self, test_file: &Path, name: Option<&str>) -> Result<Arc<Rule>, RuleError> {
        let mut known = Vec::new();
        for directory in test_file.ancestors().skip(1).take_while(|directory| directory.starts_with(&self.root)) {
            let directory = if directory == "" { Path::new(".") } else { directory };
            let index = match self.indexes.entry(directory.to_owned()) {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(entry) => entry.insert(RuleIndex::open(directory, &self.root)?),
            };
            if let Some(position) = index.position(directory, name)? {
                let loaded = index.load(position, self.runtime).await;
                return loaded.map_err(|cause| case_error(cause).context("the rule does not load"));
            }
            known = index.0.iter().filter_map(|rule| rule.name.clone()).collect();
        }
        Err(match name {
            Some(name) => RuleError::unknown("rule", name, &known.iter().map(String::as_str).collect::<Vec<_>>()),
            None => case_error("no rule stands beside this file")
                .with_hint("name one with `rule`, and test a directory that holds both"),
        })
    }
}

impl RuleIndex {
    fn open(directory: &Path, root: &Path) -> Result<Self, RuleError> {
        let mut files = RuleDirectory::open(directory).map_err(case_error)?;
        files.root = root.to_owned();
        let scan = rule::scan(&mut files);
        let valid = scan.rules.into_iter().map(|rule| IndexedRule {
            name: Some(rule.name.to_string()),
            file: rule.file.clone(),
            state: LoadState::Parsed(Box::new(rule)),
        });
        let invalid = scan.errors.into_iter().map(|error| IndexedRule {
            name: error.rule.clone(),
            file: error.file.clone(),
            state: LoadState::Loaded(Err(error)),
        });
        Ok(Self(valid.chain(invalid).collect()))
    }

    /// Returns the position of the rule called `name` or, with no name, of the only rule directly in `directory`.
    fn position(&self, directory: &Path, name: Option<&str>) -> Result<Option<usize>, RuleError> {
        let is_beside = |rule: &IndexedRule| rule.file.parent() == Some(directory);
        // A rule whose name cannot be read may be the one that is meant, so its error is the best to report.
        let unnamed = self.0.iter().position(|rule| is_beside(rule) && rule.name.is_none());
        if name.is_some() {
            return Ok(self.0.iter().position(|rule| rule.name.as_deref() == name).or(unnamed));
        }
        if unnamed.is_some() {
            return Ok(unnamed);
        }
        let names: Vec<_> =
            self.0.iter().filter(|rule| is_beside(rule)).filter_map(|rule| rule.name.as_deref()).collect();
        if names.len() > 1 {
            return Err(case_error("several rules stand beside this file")
                .with_hint(format!("add `rule:` with one of: {}", names.join(", "))));
        }
        Ok(self.0.iter().position(is_beside))
    }

    async fn load(&mut self, position: usize, runtime: &Arc<Runtime>) -> Result<Arc<Rule>, Diagnostic> {
        // Loading consumes the parsed rule, so the entry is taken out and put back.
        let entry = self.0.remove(position);
        let loaded = match entry.state {
            LoadState::Parsed(rule) => rule.load(runtime).await.map(Arc::new),
            LoadState::Loaded(loaded) => loaded,
        };
        self.0.insert(position, IndexedRule { state: LoadState::Loaded(loaded.clone()), ..entry });
        loaded
    }
}
