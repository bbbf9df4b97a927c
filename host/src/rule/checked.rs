//! A validated rule, as the pipeline runs it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use super::{
    Allow, Delivery, Diagnostic, Endpoint, Readable, RuleError, SecretKeyRef, SecretValues, Source, Tenant, Trigger,
    TriggerId, TriggerKind, Verb, Watch, Webhook,
};
use crate::model::event::Event;
use crate::model::failure::Failure;
use crate::model::names::RuleAccount;
use crate::plugin::{Export, Limits, Plugin};
use crate::rule::cel::{Evaluator, Expression};
use crate::util::memory::Account;

#[derive(Clone)]
pub struct Rule {
    pub name: Arc<str>,
    pub file: PathBuf,
    /// The line of the rule's name in `file`.
    pub line: usize,
    /// `None` if the rule acts with the host's own permissions.
    pub account: Option<RuleAccount>,
    /// Set for a Rule object.
    pub tenant: Option<Arc<Tenant>>,
    pub pull_secrets: Vec<String>,
    /// The ConfigMaps that its plugins are read from.
    pub plugin_config_maps: BTreeSet<String>,
    pub limits: Limits,
    pub sources: Vec<Source>,
    pub reconcile: bool,
    pub finalizer: bool,
    pub suspend: bool,
    pub filters: Vec<Filter>,
    pub triggers: Vec<Trigger>,
    pub endpoints: BTreeMap<String, Endpoint>,
    pub allow: Vec<Allow>,
    pub delivery: Delivery,
    /// `delivery.key`, compiled.
    pub key: Option<Arc<Expression>>,
    /// `delivery.dedupe.key`, compiled.
    pub dedupe_key: Option<Arc<Expression>>,
    pub cel: Arc<Evaluator>,
    pub memory: Account,
    /// Changes when the rule's path, its text or one of its local plugins does.
    pub fingerprint: String,
    /// About parts of the rule that are valid but probably not meant.
    pub warnings: Vec<String>,
}

#[derive(Clone)]
pub enum Filter {
    Cel(Arc<Expression>),
    Plugin(PluginUse),
}

pub(super) const INLINE_PREFIX: &str = "script at line ";

/// One filter or trigger that is a plugin.
#[derive(Clone)]
pub struct PluginUse {
    /// The path or OCI reference, as the rule writes it. For an inline script, [`INLINE_PREFIX`] and its line.
    pub path: String,
    /// The text of an inline script.
    pub(super) inline: Option<String>,
    /// The plugin's `config`, as JSON.
    pub config: String,
    pub gets_old_object: bool,
    pub export: Export,
    /// Within the rule's document.
    pub(super) line: usize,
    /// Set when the rule is loaded.
    pub(super) running: OnceLock<Arc<Plugin>>,
}

impl PluginUse {
    /// Returns the JSON that the plugin is called with.
    pub fn input_for(&self, event: &Event) -> String {
        if self.gets_old_object { event.to_json(&self.config) } else { event.to_json_without_old_object(&self.config) }
    }

    pub fn plugin(&self) -> Result<&Arc<Plugin>, Failure> {
        self.running.get().ok_or_else(|| Failure::unavailable("the plugin is not loaded yet"))
    }
}

impl Rule {
    /// Returns the start of the fingerprint, by which logs and history name this version.
    pub fn version(&self) -> &str {
        self.fingerprint.get(..12).unwrap_or(&self.fingerprint)
    }

    /// Returns the namespace of the rule's account, if the rule says which that is.
    pub fn namespace(&self) -> Option<&str> {
        self.account.as_ref()?.namespace.as_deref()
    }

    /// Whether its plugins are pulled with the host's own logins.
    pub fn pulls_as_host(&self) -> bool {
        self.tenant.is_none() && self.pull_secrets.is_empty()
    }

    pub fn source(&self, name: &str) -> Option<&Source> {
        self.sources.iter().find(|source| *source.name == *name)
    }

    /// Returns the options of the source with this name, if it is a watch.
    pub fn watch(&self, source: &str) -> Option<&Watch> {
        self.source(source)?.watch()
    }

    pub fn watches(&self) -> impl Iterator<Item = &Watch> {
        self.sources.iter().filter_map(Source::watch)
    }

    pub fn watches_namespace(&self, namespace: &str) -> bool {
        self.watches().any(|watch| watch.namespaces.matches(namespace))
    }

    pub fn trigger(&self, id: &TriggerId) -> Option<&Trigger> {
        self.triggers.iter().find(|trigger| trigger.id() == id)
    }

    /// Returns copies of the watches, each with its source's name.
    pub fn named_watches(&self) -> Vec<(Arc<str>, Watch)> {
        self.sources.iter().filter_map(|source| Some((source.name.clone(), source.watch()?.clone()))).collect()
    }

    /// Whether the deletion of a watched object may leave something to clean up.
    pub fn needs_cleanup(&self) -> bool {
        self.reconcile || self.finalizer || self.allow.iter().any(|entry| entry.verbs.contains(&Verb::Own))
    }

    pub fn reads_secret_data(&self) -> bool {
        self.watches().any(|watch| watch.secret_data.keeps_any())
            || self.allow.iter().any(|entry| entry.secret_data.keeps_any())
    }

    pub fn webhook_paths(&self) -> impl Iterator<Item = &str> {
        self.webhooks().map(|webhook| webhook.path.as_str())
    }

    pub(super) fn webhooks(&self) -> impl Iterator<Item = &Webhook> {
        self.sources.iter().filter_map(Source::webhook)
    }

    /// Returns a message for each webhook whose secret cannot be read on this machine.
    pub fn unusable_webhooks(&self) -> impl Iterator<Item = String> {
        self.webhooks().filter(|webhook| webhook.secret_ref().is_none()).filter_map(|webhook| {
            let error = webhook.key(&SecretValues::new()).err()?;
            Some(format!("{}: webhook {}: {error}", self.file.display(), webhook.path))
        })
    }

    /// Returns the `secretKeyRef`s of the endpoints and the webhooks.
    pub fn secrets(&self) -> impl Iterator<Item = &SecretKeyRef> {
        self.endpoints.values().flat_map(Endpoint::secrets).chain(self.webhooks().filter_map(Webhook::secret_ref))
    }

    /// Checks the values of [`Self::secrets`].
    pub fn check_secrets(&self, values: &SecretValues) -> Result<(), RuleError> {
        for webhook in self.webhooks().filter(|webhook| webhook.secret_ref().is_some()) {
            webhook.key(values).map_err(|error| error.context(format!("webhook {}", webhook.path)))?;
        }
        Ok(())
    }

    pub fn plugins(&self) -> impl Iterator<Item = &PluginUse> {
        let filters = self.sources.iter().flat_map(|source| &source.filters).chain(&self.filters);
        let in_filters = filters.filter_map(|filter| match filter {
            Filter::Plugin(used) => Some(used),
            Filter::Cel(_) => None,
        });
        let in_triggers = self.triggers.iter().filter_map(|trigger| match &trigger.kind {
            TriggerKind::Plugin(used) => Some(used),
            TriggerKind::Actions(_) => None,
        });
        in_filters.chain(in_triggers)
    }

    /// Returns an error for each endpoint that cannot be used on this machine.
    pub fn unusable_endpoints(&self, readable: Readable) -> impl Iterator<Item = Diagnostic> {
        self.endpoints.iter().filter_map(move |(name, endpoint)| {
            let error = endpoint.check_values(readable).err()?.context(format!("endpoint `{name}`"));
            Some(Diagnostic::in_file(&self.file, error).for_rule(&self.name))
        })
    }
}

impl std::fmt::Display for PluginUse {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}{}", if self.inline.is_some() { "" } else { "plugin " }, self.path)
    }
}

impl Filter {
    pub fn reads_old_object(&self) -> bool {
        match self {
            Self::Cel(expression) => expression.reads_old_object(),
            Self::Plugin(plugin) => plugin.gets_old_object,
        }
    }
}

impl std::fmt::Display for Filter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Cel(expression) => write!(f, "CEL `{}`", expression.source().trim()),
            Self::Plugin(used) => used.fmt(f),
        }
    }
}
