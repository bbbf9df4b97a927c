//! A rule that has been checked.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use super::literal::Literal;
use super::{Allow, Delivery, Diagnostic, Endpoint, Source, Verb, Watch};
use crate::model::event::Event;
use crate::model::failure::Failure;
use crate::plugin::{Export, Plugin};
use crate::rule::cel::Expression;

pub struct Rule {
    pub name: Arc<str>,

    pub file: PathBuf,
    /// The line of its name.
    pub line: usize,
    pub sources: Vec<Source>,
    pub reconcile: bool,
    pub finalizer: bool,
    pub filters: Vec<Filter>,
    pub triggers: Vec<Trigger>,
    pub endpoints: BTreeMap<String, Endpoint>,
    pub allow: Vec<Allow>,
    pub delivery: Delivery,
    pub key: Option<Arc<Expression>>,
    /// Changes when its text or one of its plugins does.
    pub fingerprint: String,
    /// Things that are allowed but probably not meant.
    pub warnings: Vec<String>,
}

pub enum Filter {
    Cel(Box<Expression>),
    Plugin(PluginUse),
}

pub enum Trigger {
    Actions(Vec<Literal>),
    Plugin(PluginUse),
}

impl Trigger {
    pub fn plugin_path(&self) -> Option<&str> {
        if let Self::Plugin(used) = self { Some(&used.path) } else { None }
    }
}

/// A plugin in one place of a rule.
pub struct PluginUse {
    /// As the rule writes it.
    pub path: String,
    /// JSON.
    pub config: String,
    pub gets_old_object: bool,
    pub export: Export,
    pub(super) line: usize,
    pub(super) running: OnceLock<Arc<Plugin>>,
}

impl PluginUse {
    /// The document that the plugin is called with.
    pub fn input_for(&self, event: &Event) -> String {
        if self.gets_old_object { event.to_json(&self.config) } else { event.to_json_without_old_object(&self.config) }
    }
    pub fn plugin(&self) -> Result<&Arc<Plugin>, Failure> {
        self.running.get().ok_or_else(|| Failure::unavailable("the plugin is not loaded yet"))
    }
}

impl Rule {
    pub fn source(&self, name: &str) -> Option<&Source> {
        self.sources.iter().find(|source| *source.name == *name)
    }

    /// The options of the source with this name, if it is a watch.
    pub fn watch(&self, source: &str) -> Option<&Watch> {
        self.source(source)?.watch()
    }

    pub fn watches(&self) -> impl Iterator<Item = &Watch> {
        self.sources.iter().filter_map(Source::watch)
    }

    /// Copies of its watches, each with its source's name.
    pub fn named_watches(&self) -> Vec<(Arc<str>, Watch)> {
        self.sources.iter().filter_map(|source| Some((source.name.clone(), source.watch()?.clone()))).collect()
    }

    /// Whether it can have something to undo when an object goes.
    pub fn needs_cleanup(&self) -> bool {
        self.reconcile || self.finalizer || self.allow.iter().any(|entry| entry.verbs.contains(&Verb::Own))
    }

    pub fn webhook_paths(&self) -> impl Iterator<Item = &str> {
        self.sources.iter().filter_map(Source::webhook).map(|webhook| webhook.path.as_str())
    }

    /// Why its webhooks cannot take calls on this machine.
    pub fn unusable_webhooks(&self) -> impl Iterator<Item = String> {
        self.sources.iter().filter_map(Source::webhook).filter_map(|webhook| {
            Some(format!("{}: webhook {}: {}", self.file.display(), webhook.path, webhook.secret().err()?))
        })
    }

    pub fn plugins(&self) -> impl Iterator<Item = &PluginUse> {
        let filters = self.sources.iter().flat_map(|source| &source.filters).chain(&self.filters);
        let filters =
            filters.filter_map(|filter| if let Filter::Plugin(plugin) = filter { Some(plugin) } else { None });
        filters.chain(
            self.triggers.iter().filter_map(
                |trigger| {
                    if let Trigger::Plugin(plugin) = trigger { Some(plugin) } else { None }
                },
            ),
        )
    }

    /// Why its endpoints cannot be used on this machine. Files may yet appear, so they count only on request.
    pub fn unusable_endpoints(&self, with_files: bool) -> impl Iterator<Item = Diagnostic> {
        self.endpoints.iter().filter_map(move |(name, endpoint)| {
            let message = format!("{}: endpoint `{name}`: {}", self.file.display(), endpoint.unusable(with_files)?);
            Some(Diagnostic { rule: Some(self.name.to_string()), file: self.file.clone(), message })
        })
    }
}

impl std::fmt::Display for Filter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Cel(expression) => write!(f, "CEL `{}`", expression.source().trim()),
            Self::Plugin(used) => write!(f, "plugin {}", used.path),
        }
    }
}
