//! The last step of loading: a parsed rule's plugins are pulled, compiled and started.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Display;
use std::sync::Arc;

use super::plugin_config_maps;
use super::yaml::Document;
use super::{Diagnostic, ErrorCode, PluginUse, Rule, RuleError};
use crate::plugin::oci::{Access, Reference};
use crate::plugin::{Code, Plugin, PluginFile, Runtime, oci};
use crate::util::panics;

/// A rule whose text is valid and whose local plugins have been read, but not compiled.
#[derive(Clone)]
pub struct ParsedRule {
    pub(super) rule: Rule,
    pub(super) document: Arc<Document>,
    /// By path as the rule writes it. Plugins in a registry are absent until they are pulled.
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

    /// Fetches the plugins that are in a registry.
    pub async fn pull(&mut self, runtime: &Runtime, access: &Access) -> Result<(), Diagnostic> {
        for used in self.rule.plugins() {
            if self.plugin_files.contains_key(&used.path) {
                continue;
            }
            if plugin_config_maps::is_in_config_map(&used.path) {
                let cause = "only `kreflex run` reads it from the cluster; put the ConfigMap's manifest beside the rule, or a file with the name of the key";
                return Err(self.plugin_error(used, cause));
            }
            let reference: Reference = used.path.parse().map_err(|cause| self.plugin_error(used, cause))?;
            let pulled =
                panics::contain_future(Box::pin(oci::pull(&reference, access, runtime.cache_directory()))).await;
            let pulled = pulled.map_err(|panicked| self.plugin_error(used, panicked))?;
            let file = pulled.map_err(|cause| self.plugin_error(used, cause))?;
            self.plugin_files.insert(used.path.clone(), file);
        }
        Ok(())
    }

    /// Compiles the plugins that have been read, skipping any that fail. While the caller keeps the
    /// returned code, [`Self::load`] does not compile it again.
    pub async fn compile(&self, runtime: &Arc<Runtime>) -> Vec<Arc<Code>> {
        let mut compiled = Vec::new();
        for file in self.plugin_files.values() {
            if let Ok(code) = runtime.load(file).await {
                compiled.push(code);
            }
        }
        compiled
    }

    /// Compiles and starts every plugin, after pulling any that is missing with the user's own logins. If one fails, the
    /// whole rule does.
    pub async fn load(mut self, runtime: &Arc<Runtime>) -> Result<Rule, Diagnostic> {
        self.pull(runtime, &Access::default()).await?;
        self.start_plugins(runtime).await?;
        Ok(self.rule)
    }

    /// Filters and triggers that name the same path share one running plugin.
    async fn start_plugins(&self, runtime: &Arc<Runtime>) -> Result<(), Diagnostic> {
        let mut started: HashMap<&str, Arc<Plugin>> = HashMap::new();
        for used in self.rule.plugins() {
            let file = &self.plugin_files[&used.path];
            let code = runtime.load(file).await.map_err(|cause| self.plugin_error(used, cause))?;
            code.require(used.export).map_err(|cause| self.plugin_error(used, cause))?;
            let plugin = match started.get(used.path.as_str()) {
                Some(plugin) => plugin.clone(),
                None => Plugin::start(code, self.limits, self.memory.clone())
                    .await
                    .map_err(|failure| self.plugin_error(used, failure.message))?,
            };
            plugin.require(used.export).map_err(|cause| self.plugin_error(used, cause))?;
            started.insert(&used.path, used.running.get_or_init(|| plugin).clone());
        }
        Ok(())
    }

    fn plugin_error(&self, used: &PluginUse, cause: impl Display) -> Diagnostic {
        let error = RuleError::new(ErrorCode::Plugin, cause).context(used);
        self.document.diagnostic(used.line, error).for_rule(&self.name)
    }
}
