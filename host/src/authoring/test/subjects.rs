//! Finds the rule that a test file is about.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::plugin::Runtime;
use crate::rule;
use crate::rule::{Rule, RuleDirectory, Scan};
use crate::util::text;

/// Only the rules that are asked for are compiled, and each once.
pub struct Subjects<'a> {
    root: PathBuf,
    runtime: &'a Arc<Runtime>,
    shelves: HashMap<PathBuf, Shelf>,
}

/// The rules in and below one folder.
struct Shelf {
    /// Each one's name, if that could be read, and its file.
    index: Vec<(Option<String>, PathBuf)>,
    scan: Scan,
    loaded: HashMap<usize, Result<Arc<Rule>, String>>,
}

impl<'a> Subjects<'a> {
    pub fn new(root: PathBuf, runtime: &'a Arc<Runtime>) -> Self {
        Self { root, runtime, shelves: HashMap::new() }
    }

    /// Looks in the test file's folder, then in those above it as far as the root.
    pub async fn find(&mut self, test_file: &Path, name: Option<&str>) -> Result<Arc<Rule>, String> {
        let mut known = Vec::new();
        for folder in test_file.ancestors().skip(1).take_while(|folder| folder.starts_with(&self.root)) {
            let folder = if folder == "" { Path::new(".") } else { folder };
            let shelf = match self.shelves.entry(folder.to_owned()) {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(entry) => entry.insert(Shelf::open(folder)?),
            };
            if let Some(position) = shelf.pick(folder, name)? {
                return shelf.load(position, self.runtime).await;
            }
            known = shelf.index.iter().filter_map(|(name, _)| name.clone()).collect();
        }
        Err(match name {
            Some(name) => text::unknown("rule", name, &known.iter().map(String::as_str).collect::<Vec<_>>()),
            None => "no rule stands beside this file; name one with `rule`, and test a folder that holds both".into(),
        })
    }
}

impl Shelf {
    fn open(folder: &Path) -> Result<Self, String> {
        let scan = rule::scan(&mut RuleDirectory::open(folder).map_err(|error| error.to_string())?);
        let rules = scan.rules.iter().map(|draft| (Some(draft.name.to_string()), draft.file.clone()));
        let index = rules.chain(scan.errors.iter().map(|rule| (rule.rule.clone(), rule.file.clone()))).collect();
        let failures = scan.errors.iter().map(|rule| Err(rule.to_string()));
        Ok(Self { index, loaded: (scan.rules.len()..).zip(failures).collect(), scan })
    }

    fn pick(&self, folder: &Path, name: Option<&str>) -> Result<Option<usize>, String> {
        let entries = || self.index.iter().enumerate();
        let beside: Vec<_> = entries().filter(|(_, (_, file))| file.parent() == Some(folder)).collect();
        // One that is too broken to have a name may well be the one that is meant.
        let unnamed_errors = beside.iter().find(|(_, (name, _))| name.is_none()).copied();
        let picked = match name {
            Some(_) => entries().find(|(_, (other, _))| other.as_deref() == name).or(unnamed_errors),
            None if beside.len() > 1 && unnamed_errors.is_none() => {
                let names: Vec<_> = beside.iter().filter_map(|(_, (name, _))| name.as_deref()).collect();
                return Err(format!(
                    "several rules stand beside this file; add `rule:` with one of: {}",
                    names.join(", ")
                ));
            }
            None => unnamed_errors.or(beside.first().copied()),
        };
        Ok(picked.map(|(position, _)| position))
    }

    async fn load(&mut self, position: usize, runtime: &Arc<Runtime>) -> Result<Arc<Rule>, String> {
        let name = self.index[position].0.as_deref();
        let waiting = self.scan.rules.iter().position(|draft| Some(&*draft.name) == name);
        if let Some(draft) = waiting.map(|at| self.scan.rules.swap_remove(at)) {
            self.loaded.insert(position, draft.load(runtime).await.map_err(|error| error.to_string()));
        }
        let loaded = self.loaded.get(&position).cloned().unwrap_or_else(|| Err(String::new()));
        loaded.map_err(|cause| format!("the rule does not load: {cause}"))
    }
}
