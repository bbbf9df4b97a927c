//! How the latest version of each rule has fared, for those who deliver the rules.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use tokio::sync::watch;

use super::{Host, Slot};
use crate::rule::Diagnostic;

#[derive(PartialEq, Eq, Hash)]
pub struct LoadResult {
    pub file: PathBuf,
    /// `None` if not even the name could be read.
    pub rule: Option<Arc<str>>,
    pub outcome: LoadOutcome,
}

impl LoadResult {
    pub fn of_unnamed(broken: &Diagnostic) -> Self {
        let outcome = LoadOutcome::Failed { error: broken.to_string(), has_earlier_version: false };
        Self { file: broken.file.clone(), rule: None, outcome }
    }
}

#[derive(PartialEq, Eq, Hash)]
pub enum LoadOutcome {
    /// With the digest of each plugin, by path.
    Loaded {
        fingerprint: String,
        plugins: BTreeMap<String, String>,
    },
    Failed {
        error: String,
        has_earlier_version: bool,
    },
}

/// Whoever loads the rules: a host, or a replica with its hosts.
pub trait Loader: Send + Sync {
    /// Signals whenever the results may have changed.
    fn load_changes(&self) -> watch::Receiver<()>;

    fn load_results(&self) -> Vec<LoadResult>;

    fn has_load_errors(&self) -> bool;

    /// Says why the rules in ConfigMaps are not known to be up to date, or that they are.
    fn set_configmaps_error(&self, cause: Option<String>);
}

impl Loader for Host {
    fn load_changes(&self) -> watch::Receiver<()> {
        self.load_changes.subscribe()
    }

    fn load_results(&self) -> Vec<LoadResult> {
        let rules = self.rules.lock();
        let named = rules.slots.iter().filter_map(|(name, slot)| {
            Some(LoadResult {
                file: slot.record.file.clone().into(),
                rule: Some(name.clone()),
                outcome: slot.outcome()?,
            })
        });
        named.chain(rules.unnamed_errors.iter().map(LoadResult::of_unnamed)).collect()
    }

    fn has_load_errors(&self) -> bool {
        self.rules.lock().slots.values().any(|slot| slot.error.is_some())
    }

    fn set_configmaps_error(&self, cause: Option<String>) {
        self.rules.lock().unread = cause;
    }
}

impl Slot {
    /// `None` for a rule that is loading or has vanished.
    fn outcome(&self) -> Option<LoadOutcome> {
        let rule = self.journal.rule();
        if let Some(error) = self.error.clone() {
            return Some(LoadOutcome::Failed { error, has_earlier_version: rule.is_some() });
        }
        let rule = rule.filter(|rule| self.wanted.as_ref() == Some(&rule.fingerprint))?;
        let plugins =
            rule.plugins().filter_map(|used| Some((used.path.clone(), used.plugin().ok()?.code().sha256.clone())));
        Some(LoadOutcome::Loaded { fingerprint: rule.fingerprint.clone(), plugins: plugins.collect() })
    }
}
