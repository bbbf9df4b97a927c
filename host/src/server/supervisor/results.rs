//! Whether the latest version of each rule has loaded, for reporting back to the ConfigMaps that rules come from.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use tokio::sync::watch;

use super::slot::Slot;
use crate::rule::Diagnostic;

/// Whatever loads the rules: a host, or a replica with its hosts.
pub trait Loader: Send + Sync {
    /// Signals whenever the results may have changed.
    fn load_changes(&self) -> watch::Receiver<()>;

    fn load_results(&self) -> Vec<LoadResult>;

    fn has_load_errors(&self) -> bool;

    /// Records why the rules in ConfigMaps may be out of date. `None` clears that.
    fn set_configmaps_error(&self, error: Option<String>);
}

#[derive(PartialEq, Eq, Hash)]
pub struct LoadResult {
    pub file: PathBuf,
    /// `None` if not even the name could be read.
    pub rule: Option<Arc<str>>,
    pub outcome: LoadOutcome,
}

#[derive(PartialEq, Eq, Hash)]
pub enum LoadOutcome {
    /// `plugins` has each plugin's digest, by path.
    Loaded {
        fingerprint: String,
        plugins: BTreeMap<String, String>,
    },
    Failed {
        error: String,
        has_earlier_version: bool,
    },
}

impl LoadResult {
    pub fn of_unnamed(error: &Diagnostic) -> Self {
        let outcome = LoadOutcome::Failed { error: error.to_string(), has_earlier_version: false };
        Self { file: error.file.clone(), rule: None, outcome }
    }

    /// Returns `None` for a rule that is loading or has vanished.
    pub(super) fn of_slot(slot: &Slot) -> Option<Self> {
        let outcome = match (&slot.error, slot.runtime.rule()) {
            _ if slot.in_progress.is_some() => return None,
            (Some(error), running) => {
                LoadOutcome::Failed { error: error.to_string(), has_earlier_version: running.is_some() }
            }
            (None, Some(rule)) if slot.wanted.as_ref() == Some(&rule.fingerprint) => {
                let plugins = rule
                    .plugins()
                    .filter_map(|used| Some((used.path.clone(), used.plugin().ok()?.code().sha256.clone())));
                LoadOutcome::Loaded { fingerprint: rule.fingerprint.clone(), plugins: plugins.collect() }
            }
            (None, _) => return None,
        };
        Some(Self { file: slot.record().file.clone().into(), rule: Some(slot.runtime.name.clone()), outcome })
    }
}
