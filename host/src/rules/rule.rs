//! A rule that has been checked.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use super::literal::Literal;
use super::{Allow, Delivery, Endpoint, Signal, SignalKind, Verb, Watch};
use crate::event::Event;
use crate::expr::Expression;
use crate::failure::Failure;
use crate::plugin::{Export, Plugin};

pub struct Rule {
    pub name: Arc<str>,

    pub file: PathBuf,
    /// The line of its name.
    pub line: usize,
    /// Its `watch` sources.
    pub sources: Vec<Source>,
    /// Its other sources.
    pub signals: Vec<Signal>,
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
    pub notices: Vec<String>,
}

pub struct Source {
    pub name: Arc<str>,
    pub watch: Watch,
    pub filters: Vec<Filter>,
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

    /// The filters of the source with this name, of whatever sort it is.
    pub fn source_filters(&self, name: &str) -> Option<&[Filter]> {
        let of_signal = || self.signals.iter().find(|signal| *signal.name == *name).map(|signal| &signal.filters[..]);
        self.source(name).map(|source| &source.filters[..]).or_else(of_signal)
    }

    /// Whether it can have something to undo when an object goes.
    pub fn makes_ties(&self) -> bool {
        self.reconcile || self.finalizer || self.allow.iter().any(|entry| entry.verbs.contains(&Verb::Own))
    }

    pub fn webhook_paths(&self) -> impl Iterator<Item = &str> {
        self.signals.iter().filter_map(|signal| match &signal.kind {
            SignalKind::Webhook(webhook) => Some(webhook.path.as_str()),
            _ => None,
        })
    }

    /// Why its webhooks cannot take calls on this machine.
    pub fn unusable_webhooks(&self) -> impl Iterator<Item = String> {
        self.signals.iter().filter_map(|signal| match &signal.kind {
            SignalKind::Webhook(webhook) => {
                Some(format!("{}: webhook {}: {}", self.file.display(), webhook.path, webhook.secret().err()?))
            }
            _ => None,
        })
    }

    pub fn plugins(&self) -> impl Iterator<Item = &PluginUse> {
        let of_signals = self.signals.iter().flat_map(|signal| &signal.filters);
        let filters = self.sources.iter().flat_map(|source| &source.filters).chain(of_signals).chain(&self.filters);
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
    pub fn unusable_endpoints(&self, with_files: bool) -> impl Iterator<Item = String> {
        self.endpoints.iter().filter_map(move |(name, endpoint)| {
            Some(format!("{}: endpoint `{name}`: {}", self.file.display(), endpoint.unusable(with_files)?))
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
