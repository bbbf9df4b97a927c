//! Checks the sources, filters and triggers of a rule, and reads its plugins.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;
use std::sync::OnceLock;

use serde_json::Value;

use super::literal::Literal;
use super::plugin_files::PluginFiles;
use super::spec::{FilterSpec, SourceSpec, TriggerSpec};
use super::yaml::{Document, Located, Problem};
use super::{Allow, Filter, PluginUse, Schedule, Source, SourceKind, Trigger, Watch};
use crate::model::kinds;
use crate::model::names::is_name;
use crate::plugin::{Export, PluginFile};
use crate::rule::cel::Expression;

/// Checks the parts of one document.
pub(super) struct Reader<'a, 'tree> {
    pub file: &'a Path,
    pub document: &'a Document,
    pub files: &'a mut PluginFiles<'tree>,
    pub used: BTreeMap<String, PluginFile>,
    pub warnings: Vec<String>,
}

impl Reader<'_, '_> {
    pub fn folder(&self) -> &Path {
        self.file.parent().unwrap_or(Path::new(""))
    }

    pub fn checked<T>(&self, part: Located<T>, check: impl FnOnce(&T) -> Result<(), String>) -> Result<T, Problem> {
        check(&part.value).map_err(|cause| self.problem(part.line, cause))?;
        Ok(part.value)
    }

    /// Points at the line that holds the first word which `cause` quotes.
    fn problem(&self, from: usize, cause: String) -> Problem {
        let word = cause.split('`').nth(1).filter(|_| !cause.starts_with("in the CEL"));
        self.document.problem(word.map_or(from, |word| self.document.line_of(word, from)), cause)
    }

    pub fn sources(&mut self, specs: Vec<Located<SourceSpec>>) -> Result<Vec<Source>, Problem> {
        let mut sources = Vec::new();
        let mut names = HashSet::new();
        for Located { value: spec, line } in specs {
            let kind = match (spec.watch, spec.schedule, spec.webhook, spec.startup) {
                (Some(watch), None, None, None) => SourceKind::Watch(Box::new(self.checked(watch, Watch::check)?)),
                (None, Some(Located { value, line }), None, None) => {
                    let schedule = Schedule::new(value).map_err(|cause| self.problem(line, cause))?;
                    SourceKind::Schedule(Box::new(schedule))
                }
                (None, None, Some(Located { mut value, line }), None) => {
                    value.prepare(self.folder()).map_err(|cause| self.problem(line, cause))?;
                    SourceKind::Webhook(value)
                }
                (None, None, None, Some(_)) => SourceKind::Startup,
                _ => {
                    let cause = "a source has exactly one of `watch`, `schedule`, `webhook` and `startup: {}`";
                    return Err(self.document.problem(line, cause));
                }
            };
            let name = spec.name.unwrap_or_else(|| kind.default_name().to_owned());
            if !is_name(&name.to_lowercase().replace('_', "-")) {
                return Err(self.document.problem(
                    line,
                    format!("`{name}` is not a source name; use up to 63 letters, digits, `-`, `_` and `.`"),
                ));
            }
            if !names.insert(name.clone()) {
                return Err(self
                    .document
                    .problem(line, format!("duplicate source name `{name}`; give each source its own `name`")));
            }
            sources.push(Source { name: name.into(), kind, filters: self.filters(spec.filters)? });
        }
        Ok(sources)
    }

    pub fn filters(&mut self, specs: Vec<Located<FilterSpec>>) -> Result<Vec<Filter>, Problem> {
        let filter = |Located { value: spec, line }| match spec {
            FilterSpec { cel: Some(source), plugin: None, config: None, old_object: None } => {
                Expression::on_event(&source)
                    .map(|cel| Filter::Cel(Box::new(cel)))
                    .map_err(|cause| self.document.problem(line, cause))
            }
            FilterSpec { cel: None, plugin: Some(path), config, old_object } => {
                let used = self.plugin(path, config, Export::Filter, line)?;
                Ok(Filter::Plugin(PluginUse { gets_old_object: old_object.unwrap_or(true), ..used }))
            }
            FilterSpec { cel: Some(_), plugin: None, config: None, .. } => Err(self
                .document
                .problem(line, "`oldObject` is for plugins, as CEL is given only what it reads; remove it")),
            _ => Err(self
                .document
                .problem(line, "a filter has either `cel`, or `plugin` and its `config`; start each with `-`")),
        };
        specs.into_iter().map(filter).collect()
    }

    pub fn trigger(&mut self, spec: Located<TriggerSpec>, endpoints: &[&str]) -> Result<Trigger, Problem> {
        match spec.value {
            TriggerSpec { actions: Some(actions), plugin: None, config: None } if !actions.is_empty() => actions
                .iter()
                .map(|action| {
                    Literal::compile(&action.value, endpoints).map_err(|cause| self.problem(action.line, cause))
                })
                .collect::<Result<_, _>>()
                .map(Trigger::Actions),
            TriggerSpec { actions: None, plugin: Some(path), config } => {
                self.plugin(path, config, Export::Trigger, spec.line).map(Trigger::Plugin)
            }
            _ => Err(self.document.problem(
                spec.line,
                "a trigger has either a list of `actions`, or `plugin` and its `config`; start each with `-`",
            )),
        }
    }

    pub fn allow(&mut self, entry: Located<Allow>) -> Result<Allow, Problem> {
        let line = entry.line;
        let entry = self.checked(entry, Allow::check)?;
        if !entry.namespaces.is_empty()
            && kinds::builtin_named(entry.api_version(), &entry.kind).is_some_and(|kind| !kind.namespaced)
        {
            let cause = format!(
                "{} is cluster-scoped, so `namespaces` does not narrow this `allow` entry; use `names`",
                entry.kind
            );
            self.warnings.push(self.document.problem(line, cause).in_file(self.file.display()));
        }
        Ok(entry)
    }

    fn plugin(
        &mut self,
        path: String,
        config: Option<Value>,
        export: Export,
        line: usize,
    ) -> Result<PluginUse, Problem> {
        let file = self.files.get(self.file, &path);
        let file = file.map_err(|cause| self.document.problem(line, format!("plugin {path}: {cause}")))?;
        self.used.extend(file.map(|file| (path.clone(), file)));
        let config = config.map_or_else(|| "{}".to_owned(), |config| config.to_string());
        let line = self.document.problem(line, "").line;
        Ok(PluginUse { path, config, gets_old_object: true, export, line, running: OnceLock::new() })
    }
}
