//! From a document to a rule: first checked, then with its plugins running.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::Arc;

use super::plugin_files::PluginFiles;
use super::reader::Reader;
use super::spec::{API_VERSION, RuleDocument};
use super::yaml::{Document, Located, Problem};
use super::{Delivery, Diagnostic, Rule, SourceKind};
use crate::model::names::{MAX_LABEL_BYTES, is_name};
use crate::plugin::{Code, Limits, Plugin, PluginFile, Runtime, oci};
use crate::rule::cel::Expression;
use crate::util::{digest, text};

/// A rule whose text is right and whose plugins have been read, but not compiled.
pub struct ParsedRule {
    rule: Rule,
    limits: Limits,
    /// By path as written. Those in a registry are missing until they are pulled.
    pub plugin_files: BTreeMap<String, PluginFile>,
}

impl std::ops::Deref for ParsedRule {
    type Target = Rule;

    fn deref(&self) -> &Rule {
        &self.rule
    }
}

impl ParsedRule {
    pub fn needs_pull(&self) -> bool {
        self.rule.plugins().any(|used| !self.plugin_files.contains_key(&used.path))
    }

    /// Fetches those of its plugins that are in a registry.
    pub async fn pull(&mut self, runtime: &Runtime) -> Result<(), Diagnostic> {
        for used in self.rule.plugins() {
            if !self.plugin_files.contains_key(&used.path) {
                let reference = used.path.parse().map_err(|cause| self.plugin_error(used, cause))?;
                let file = oci::pull(&reference, runtime.cache_directory())
                    .await
                    .map_err(|cause| self.plugin_error(used, cause))?;
                self.plugin_files.insert(used.path.clone(), file);
            }
        }
        Ok(())
    }

    /// Compiles those of its plugins that it has and that will compile. While the code is held, a load is quick.
    pub async fn compile(&self, runtime: &Arc<Runtime>) -> Vec<Arc<Code>> {
        let mut compiled = Vec::new();
        for file in self.plugin_files.values() {
            compiled.extend(runtime.load(file).await);
        }
        compiled
    }

    /// Compiles and starts its plugins. The rule exists whole or not at all.
    pub async fn load(mut self, runtime: &Arc<Runtime>) -> Result<Arc<Rule>, Diagnostic> {
        self.pull(runtime).await?;
        let mut started: HashMap<&str, Arc<Plugin>> = HashMap::new();
        for used in self.rule.plugins() {
            let wrong = |cause: String| self.plugin_error(used, cause);
            let code = runtime.load(&self.plugin_files[&used.path]).await.map_err(wrong)?;
            code.require(used.export).map_err(wrong)?;
            let plugin = match started.get(used.path.as_str()) {
                Some(plugin) => plugin.clone(),
                None => Plugin::start(code, self.limits).await.map_err(|failure| wrong(failure.message))?,
            };
            started.insert(&used.path, used.running.get_or_init(|| plugin).clone());
        }
        drop(started);
        Ok(Arc::new(self.rule))
    }

    fn plugin_error(&self, used: &super::PluginUse, cause: String) -> Diagnostic {
        let message = Problem::new(used.line, format!("plugin {}: {cause}", used.path)).in_file(self.file.display());
        Diagnostic { rule: Some(self.name.to_string()), file: self.file.clone(), message }
    }

    pub(super) fn read(file: &Path, document: &Document, files: &mut PluginFiles) -> Result<Self, Problem> {
        let RuleDocument { api_version, kind, metadata, spec } = document.parse()?;
        let mut reader = Reader { file, document, files, used: BTreeMap::new(), warnings: Vec::new() };
        for (what, found, right) in [("apiVersion", api_version, API_VERSION), ("kind", kind, "Rule")] {
            if found.value != right {
                return Err(document.problem(found.line, text::unknown(what, &found.value, &[right])));
            }
        }
        let Located { value: name, line } = metadata.name;
        if !is_name(&name) {
            let cause = format!(
                "`{name}` is not a rule name; use up to {MAX_LABEL_BYTES} lower-case letters, digits, `-` and `.`"
            );
            return Err(document.problem(line, cause));
        }
        let Located { value: spec, line: spec_line } = spec;
        let at_field = |field: &str, cause: String| document.problem(document.line_of(field, spec_line), cause);
        for (field, empty) in [("sources", spec.sources.is_empty()), ("triggers", spec.triggers.is_empty())] {
            if empty {
                return Err(at_field(field, format!("`{field}` is empty; a rule needs at least one")));
            }
        }

        let mut endpoints = BTreeMap::new();
        for (name, Located { value: mut endpoint, line }) in spec.endpoints {
            endpoint
                .prepare(reader.folder())
                .map_err(|cause| document.problem(line, format!("endpoint `{name}`: {cause}")))?;
            endpoints.insert(name, endpoint);
        }
        let endpoint_names: Vec<_> = endpoints.keys().map(String::as_str).collect();
        let delivery =
            spec.delivery.map(|delivery| reader.checked(delivery, Delivery::check)).transpose()?.unwrap_or_default();
        let limits =
            spec.limits.map(|limits| reader.checked(limits, |limits| limits.check())).transpose()?.unwrap_or_default();
        let key = delivery.key.as_deref().map(Expression::on_event).transpose();
        let key = key.map_err(|cause| {
            document.problem(document.line_of("key", document.line_of("delivery", spec_line)), cause)
        })?;
        let mut sources = reader.sources(spec.sources)?;
        if spec.finalizer && sources.iter().all(|source| source.watch().is_none()) {
            return Err(at_field("finalizer", "`finalizer` needs a `watch` source, whose objects it holds".into()));
        }
        for source in &mut sources {
            if let SourceKind::Watch(watch) = &mut source.kind {
                watch.widen_events(spec.reconcile, spec.finalizer);
            }
        }
        let filters = reader.filters(spec.filters)?;
        let triggers =
            spec.triggers.into_iter().map(|spec| reader.trigger(spec, &endpoint_names)).collect::<Result<_, _>>()?;
        let allow = spec.allow.into_iter().map(|entry| reader.allow(entry)).collect::<Result<_, _>>()?;

        let place = file.to_string_lossy();
        let digests = reader.used.values().map(|file| file.sha256.as_str());
        let fingerprint = digest::id(&[&*place, &document.text].into_iter().chain(digests).collect::<Vec<_>>());
        let rule = Rule {
            name: name.into(),

            file: file.to_owned(),
            line: document.problem(line, "").line,
            key: key.map(Arc::new),
            warnings: reader.warnings,
            reconcile: spec.reconcile,
            finalizer: spec.finalizer,
            sources,
            filters,
            triggers,
            endpoints,
            allow,
            delivery,
            fingerprint,
        };
        let limits = Limits { timeout: limits.timeout.0, memory: limits.memory.0.try_into().unwrap_or(usize::MAX) };
        Ok(Self { rule, limits, plugin_files: reader.used })
    }
}
