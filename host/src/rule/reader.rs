//! Validates one rule document and reads its plugin files, to make a [`ParsedRule`].

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::Path;
use std::sync::{Arc, OnceLock};

use serde_json::Value;

use super::cel::{Evaluator, Expression};
use super::checked::INLINE_PREFIX;
use super::literal::Access;
use super::plugin_files::PluginFiles;
use super::spec::{API_VERSION, FilterSpec, LimitsSpec, RuleDocument, SourceSpec, TriggerSpec};
use super::yaml::{Document, Located};
use super::{
    Allow, Delivery, Diagnostic, Endpoint, ErrorCode, Filter, Literal, ParsedRule, PluginUse, Rule, RuleError,
    Schedule, Source, SourceKind, Tenant, Trigger, TriggerKind, TriggerTable, Watch, Webhook, combinations,
    plugin_config_maps,
};
use crate::model::contract::EventType;
use crate::model::kinds;
use crate::model::names::{MAX_LABEL_BYTES, RuleAccount, is_name};
use crate::plugin::{Export, Limits, PluginFile, oci};
use crate::util::digest;
use crate::util::memory;

/// Returns the rule in `document`, or the first error in it. A Rule object has a `tenant`.
pub(super) fn read_rule(
    document: &Document,
    files: &mut PluginFiles,
    tenant: Option<&Arc<Tenant>>,
) -> Result<ParsedRule, Diagnostic> {
    Reader {
        document,
        files,
        tenant,
        account: None,
        used_files: BTreeMap::new(),
        config_maps: BTreeSet::new(),
        warnings: Vec::new(),
    }
    .rule()
}

struct Reader<'a, 'tree> {
    document: &'a Document,
    files: &'a mut PluginFiles<'tree>,
    tenant: Option<&'a Arc<Tenant>>,
    account: Option<RuleAccount>,
    config_maps: BTreeSet<String>,
    /// The plugin files that the rule has named so far, by path as written.
    used_files: BTreeMap<String, PluginFile>,
    warnings: Vec<Diagnostic>,
}

impl Reader<'_, '_> {
    fn rule(mut self) -> Result<ParsedRule, Diagnostic> {
        let RuleDocument { api_version, kind, metadata, spec, .. } = self.document.parse()?;
        self.require_value("apiVersion", &api_version, API_VERSION)?;
        self.require_value("kind", &kind, "Rule")?;
        let name = metadata.name;
        if !is_name(&name.value) {
            let hint = format!("use up to {MAX_LABEL_BYTES} lower-case letters, digits, `-` and `.`");
            let error = RuleError::is_not(&name.value, "a rule name").with_hint(hint);
            return Err(self.document.diagnostic(name.line, error));
        }
        let Located { value: spec, line: spec_line } = spec;
        self.require_items("sources", &spec.sources, spec_line)?;
        self.require_items("triggers", &spec.triggers, spec_line)?;

        self.account =
            spec.account(metadata.namespace, self.tenant.is_some()).map_err(|error| self.locate(1, error))?;
        let pull_secrets = spec.pull_secrets().map_err(|error| self.locate(spec_line, error))?;
        let endpoints = self.endpoints(spec.endpoints)?;
        let delivery = self.checked_or_default(spec.delivery, Delivery::check)?;
        let limits = self.checked_or_default(spec.limits, LimitsSpec::check)?;
        let key = self.key(delivery.key.as_ref(), "delivery", spec_line)?;
        let dedupe_key = self.key(delivery.dedupe.as_ref().map(|dedupe| &dedupe.key), "dedupe", spec_line)?;
        let mut sources = self.sources(spec.sources)?;
        if spec.finalizer && sources.iter().all(|source| source.watch().is_none()) {
            let error = RuleError::in_field("finalizer", "needs a `watch` source, to whose objects it is added");
            return Err(self.locate(spec_line, error));
        }
        for source in &mut sources {
            if let SourceKind::Watch(watch) = &mut source.kind {
                if watch.has_finalizer() && !spec.finalizer {
                    let message = "`events` lists `Deleting`, which only a rule with a finalizer receives";
                    let warning = RuleError::new(ErrorCode::Ignored, message).with_hint("add `finalizer: true`");
                    self.warnings.push(self.locate(spec_line, warning.at_word("Deleting")));
                }
                watch.account.clone_from(&self.account);
                watch.widen_events(spec.reconcile, spec.finalizer);
                self.warn_of_idle_fields(watch, spec_line);
            }
        }
        let filters = self.filters(spec.filters)?;
        let allow: Vec<_> = spec.allow.into_iter().map(|entry| self.allow_entry(entry)).collect::<Result<_, _>>()?;
        let mut triggers = self.triggers(spec.triggers, Access { allow: &allow, endpoints: &endpoints })?;
        let fingerprint = self.fingerprint();
        // These ids serve offline runs. A host assigns them again, from the rule's earlier versions.
        TriggerTable::default().assign(&mut triggers, &fingerprint);

        let memory = self.tenant.map_or_else(memory::new_account, |tenant| tenant.memory.clone());
        let mut rule = Rule {
            name: match self.tenant {
                Some(tenant) => format!("{}/{}", tenant.namespace, name.value).into(),
                None => name.value.into(),
            },
            file: self.document.file.clone(),
            line: self.document.file_line(name.line),
            account: self.account.take(),
            tenant: self.tenant.cloned(),
            pull_secrets,
            plugin_config_maps: std::mem::take(&mut self.config_maps),
            limits: Limits { timeout: limits.timeout.0, memory: limits.memory.0.try_into().unwrap_or(usize::MAX) },
            sources,
            reconcile: spec.reconcile,
            finalizer: spec.finalizer,
            suspend: spec.suspend,
            filters,
            triggers,
            endpoints,
            allow,
            delivery,
            key,
            dedupe_key,
            cel: Evaluator::new(limits.timeout.0, memory.clone()).into(),
            memory,
            fingerprint,
            warnings: Vec::new(),
        };
        combinations::check(&rule).map_err(|error| self.locate(spec_line, error))?;
        self.warnings.extend(combinations::warning(&rule).map(|warning| self.locate(spec_line, warning)));
        rule.warnings = self.warnings.iter().map(Diagnostic::to_string).collect();
        if let Some(tenant) = self.tenant {
            tenant.confine(&mut rule).map_err(|error| self.locate(spec_line, error))?;
        }
        Ok(ParsedRule { rule, document: Arc::new(self.document.clone()), plugin_files: self.used_files })
    }

    /// Hashes the file's path, the document's text and the plugins' digests. The hash is stored, so its
    /// inputs and their order must not change.
    fn fingerprint(&self) -> String {
        let path = self.document.file.to_string_lossy();
        let mut parts = vec![&*path, self.document.text.as_str()];
        parts.extend(self.used_files.values().map(|file| file.sha256.as_str()));
        digest::id(&parts)
    }

    fn directory(&self) -> &Path {
        self.document.file.parent().unwrap_or(Path::new(""))
    }

    /// Reports `error` at the first line from `from` on that contains its offending word.
    fn locate(&self, from: usize, error: RuleError) -> Diagnostic {
        let line = error.word.as_ref().map_or(from, |word| self.document.line_of(word, from));
        self.document.diagnostic(line, error)
    }

    fn require_value(&self, field: &str, found: &Located<String>, expected: &str) -> Result<(), Diagnostic> {
        if found.value != expected {
            return Err(self.document.diagnostic(found.line, RuleError::unknown(field, &found.value, &[expected])));
        }
        Ok(())
    }

    fn require_items<T>(&self, field: &str, items: &[T], spec_line: usize) -> Result<(), Diagnostic> {
        if items.is_empty() {
            let error = RuleError::in_field(field, "is empty").with_hint("a rule needs at least one");
            return Err(self.locate(spec_line, error));
        }
        Ok(())
    }

    fn checked<T>(&self, part: Located<T>, check: fn(&T) -> Result<(), RuleError>) -> Result<T, Diagnostic> {
        check(&part.value).map_err(|error| self.locate(part.line, error))?;
        Ok(part.value)
    }

    fn checked_or_default<T: Default>(
        &self,
        part: Option<Located<T>>,
        check: fn(&T) -> Result<(), RuleError>,
    ) -> Result<T, Diagnostic> {
        match part {
            Some(part) => self.checked(part, check),
            None => Ok(T::default()),
        }
    }

    fn endpoints(&self, specs: BTreeMap<String, Located<Endpoint>>) -> Result<BTreeMap<String, Endpoint>, Diagnostic> {
        let mut endpoints = BTreeMap::new();
        for (name, Located { value: mut endpoint, line }) in specs {
            endpoint.tenant = self.tenant.cloned();
            if let Err(error) = endpoint.prepare(self.directory()) {
                return Err(self.locate(line, error.context(format!("endpoint `{name}`"))));
            }
            endpoints.insert(name, endpoint);
        }
        Ok(endpoints)
    }

    /// Compiles the `key` under the field `parent`.
    fn key(
        &self,
        source: Option<&String>,
        parent: &str,
        spec_line: usize,
    ) -> Result<Option<Arc<Expression>>, Diagnostic> {
        let Some(source) = source else { return Ok(None) };
        match Expression::on_event(source) {
            Ok(key) => Ok(Some(Arc::new(key))),
            Err(error) => Err(self.locate(
                self.document.line_of(parent, spec_line),
                error.context(format!("`{parent}.key`")).at_word("key"),
            )),
        }
    }

    fn sources(&mut self, specs: Vec<Located<SourceSpec>>) -> Result<Vec<Source>, Diagnostic> {
        let mut sources = Vec::new();
        let mut names = HashSet::new();
        for Located { value: spec, line } in specs {
            let kind = match (spec.watch, spec.schedule, spec.webhook, spec.startup) {
                (Some(watch), None, None, None) => SourceKind::Watch(Box::new(self.checked(watch, Watch::check)?)),
                (None, Some(Located { value, line }), None, None) => {
                    let schedule = Schedule::new(value).map_err(|error| self.locate(line, error))?;
                    SourceKind::Schedule(Box::new(schedule))
                }
                (None, None, Some(Located { value, line }), None) => SourceKind::Webhook(
                    Webhook::new(value, self.directory()).map_err(|error| self.locate(line, error))?,
                ),
                (None, None, None, Some(_)) => SourceKind::Startup,
                _ => {
                    let message = "a source has exactly one of `watch`, `schedule`, `webhook` and `startup: {}`";
                    return Err(self.document.diagnostic(line, RuleError::new(ErrorCode::ConflictingFields, message)));
                }
            };
            let name = spec.name.unwrap_or_else(|| kind.default_name().to_owned());
            self.check_name("source", &name, &mut names, line)?;
            sources.push(Source { name: name.into(), kind, filters: self.filters(spec.filters)? });
        }
        Ok(sources)
    }

    /// Checks the name of a source or a trigger, and adds it to those that are `taken`.
    fn check_name(&self, of: &str, name: &str, taken: &mut HashSet<String>, line: usize) -> Result<(), Diagnostic> {
        if !is_name(&name.to_lowercase().replace('_', "-")) {
            let hint = format!("use up to {MAX_LABEL_BYTES} letters, digits, `-`, `_` and `.`");
            return Err(self
                .document
                .diagnostic(line, RuleError::is_not(name, format!("a {of} name")).with_hint(hint)));
        }
        if !taken.insert(name.to_owned()) {
            let error = RuleError::new(ErrorCode::DuplicateName, format!("duplicate {of} name `{name}`"));
            return Err(self.document.diagnostic(line, error.with_hint(format!("give each {of} its own `name`"))));
        }
        Ok(())
    }

    fn filters(&mut self, specs: Vec<Located<FilterSpec>>) -> Result<Vec<Filter>, Diagnostic> {
        specs.into_iter().map(|spec| self.filter(spec)).collect()
    }

    fn filter(&mut self, Located { value: spec, line }: Located<FilterSpec>) -> Result<Filter, Diagnostic> {
        match spec {
            FilterSpec { cel: Some(source), plugin: None, script: None, config: None, old_object: None } => {
                let expression = Expression::on_event(&source).and_then(Expression::into_condition);
                Ok(Filter::Cel(Arc::new(expression.map_err(|error| self.document.diagnostic(line, error))?)))
            }
            FilterSpec { cel: None, plugin, script, config, old_object } if plugin.is_some() != script.is_some() => {
                let used = self.plugin(plugin, script, config, Export::Filter, line)?;
                Ok(Filter::Plugin(PluginUse { gets_old_object: old_object.unwrap_or(true), ..used }))
            }
            FilterSpec { cel: Some(_), plugin: None, script: None, config: None, .. } => {
                Err(self.conflict(line, "`oldObject` is for plugins, as CEL is given only what it reads", "remove it"))
            }
            _ => {
                let message = "a filter has either `cel`, or one of `plugin` and `script` with its `config`";
                Err(self.conflict(line, message, "start each with `-`"))
            }
        }
    }

    fn triggers(&mut self, specs: Vec<Located<TriggerSpec>>, access: Access) -> Result<Vec<Trigger>, Diagnostic> {
        let mut triggers = Vec::new();
        let mut names = HashSet::new();
        for spec in specs {
            let name = spec.value.name.clone();
            if let Some(name) = &name {
                self.check_name("trigger", name, &mut names, spec.line)?;
            }
            let when =
                spec.value.when.as_deref().map(|source| Expression::on_event(source)?.into_condition()).transpose();
            let when = when.map_err(|error| self.locate(spec.line, error.context("`when`").at_word("when")))?;
            let is_independent = spec.value.independent;
            triggers.push(Trigger::new(name, self.trigger_kind(spec, access)?, when, is_independent));
        }
        Ok(triggers)
    }

    fn trigger_kind(&mut self, spec: Located<TriggerSpec>, access: Access) -> Result<TriggerKind, Diagnostic> {
        match spec.value {
            TriggerSpec { actions: Some(actions), plugin: None, script: None, config: None, .. }
                if !actions.is_empty() =>
            {
                let mut literals = Vec::new();
                for Located { value, line } in actions {
                    literals.push(Literal::compile(&value, access).map_err(|error| self.locate(line, error))?);
                }
                Ok(TriggerKind::Actions(literals.into()))
            }
            TriggerSpec { actions: None, plugin, script, config, .. } if plugin.is_some() != script.is_some() => {
                self.plugin(plugin, script, config, Export::Trigger, spec.line).map(TriggerKind::Plugin)
            }
            _ => {
                let message =
                    "a trigger has either a list of `actions`, or one of `plugin` and `script` with its `config`";
                Err(self.conflict(spec.line, message, "start each with `-`"))
            }
        }
    }

    fn conflict(&self, line: usize, message: &str, hint: &str) -> Diagnostic {
        self.document.diagnostic(line, RuleError::new(ErrorCode::ConflictingFields, message).with_hint(hint))
    }

    fn allow_entry(&mut self, entry: Located<Allow>) -> Result<Allow, Diagnostic> {
        let line = entry.line;
        let entry = self.checked(entry, Allow::check)?;
        if entry.secret_data.keeps_any() && !is_secret(entry.api_version(), &entry.kind) {
            self.warn_of_no_effect(line, "secretData", "applies only to Secrets");
        }
        Ok(entry)
    }

    /// Warns of the fields of a watch that can neither add nor hold back an event.
    fn warn_of_idle_fields(&mut self, watch: &Watch, line: usize) {
        if watch.secret_data.keeps_any() && (watch.metadata_only || !is_secret(watch.api_version(), &watch.kind)) {
            self.warn_of_no_effect(line, "secretData", "applies only to Secrets, and not with `metadataOnly`");
        }
        if !watch.changed.is_empty() && !watch.wants(EventType::Modified) {
            self.warn_of_no_effect(line, "changed", "applies only to `Modified`, which `events` does not list");
        }
    }

    fn warn_of_no_effect(&mut self, line: usize, field: &str, reason: &str) {
        let warning = RuleError { code: ErrorCode::Ignored, ..RuleError::in_field(field, reason) };
        self.warnings.push(self.locate(line, warning.with_hint("remove it")));
    }

    /// Takes either a `path` or an `inline` script.
    fn plugin(
        &mut self,
        path: Option<String>,
        inline: Option<String>,
        config: Option<Value>,
        export: Export,
        line: usize,
    ) -> Result<PluginUse, Diagnostic> {
        let used = PluginUse {
            path: path.unwrap_or_else(|| self.inline_name(line)),
            inline,
            config: config.map_or_else(|| "{}".to_owned(), |config| config.to_string()),
            gets_old_object: true,
            export,
            line,
            running: OnceLock::new(),
        };
        let file = match &used.inline {
            Some(text) => self.files.inline(&self.document.file, text, self.document.position_of(text, line)).map(Some),
            None => self.plugin_at(&used.path),
        };
        if let Some(file) = file.map_err(|error| self.document.diagnostic(line, error.context(&used)))? {
            self.used_files.insert(used.path.clone(), file);
        }
        Ok(used)
    }

    fn plugin_at(&mut self, path: &str) -> Result<Option<PluginFile>, RuleError> {
        let file = &self.document.file;
        if let Some(location) = path.strip_prefix(plugin_config_maps::SCHEME) {
            return self.files.in_config_map(file, location, self.account.as_ref(), &mut self.config_maps);
        }
        if self.tenant.is_some() && !oci::is_reference(path) {
            return Err(RuleError::new(ErrorCode::Plugin, "a Rule object cannot read the host's files")
                .with_hint("use `script`, oci:// or configmap://NAME/KEY, as `kreflex pack --custom-resources` does"));
        }
        self.files.get(file, path)
    }

    /// A rule in JSON may have several scripts on one line.
    fn inline_name(&self, line: usize) -> String {
        if let Some(field) = self.document.field_at(line) {
            return format!("script in {field}");
        }
        let name = format!("{INLINE_PREFIX}{}", self.document.file_line(line));
        if self.used_files.contains_key(&name) { format!("{name} ({})", self.used_files.len() + 1) } else { name }
    }
}

fn is_secret(api_version: Option<&str>, kind: &str) -> bool {
    kinds::builtin_named(api_version, kind).is_some_and(|resource| resource.is_secret())
}
