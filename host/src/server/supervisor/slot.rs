//! A slot: one rule name in a host, through all of that rule's versions.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tokio_util::task::AbortOnDropHandle;

use crate::model::names::Shard;
use crate::pipeline::runtime::RuleRuntime;
use crate::pipeline::services::Services;
use crate::pipeline::source::EventSink;
use crate::rule::Diagnostic;
use crate::store::{StoreError, keys};
use crate::util::clock::Millis;

/// How long catching up waits for a watch that fails. That failure may be the very reason for the new version.
const FAILING_WATCH_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Slot {
    pub runtime: Arc<RuleRuntime>,
    /// The fingerprint of the latest version, if its text is valid.
    pub wanted: Option<String>,
    /// The paths of that version's webhooks.
    pub wanted_paths: Vec<String>,
    /// Why the latest version does not run.
    pub error: Option<Diagnostic>,
    /// Set while the running version waits for the saved watches; see `Options::catches_up`.
    pub catching_up_since: Option<Instant>,
    record: RuleRecord,
    services: Arc<Services>,
    _tasks: [AbortOnDropHandle<()>; 2],
}

/// What the store has of a rule.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct RuleRecord {
    pub file: String,
    /// Its `delivery.key`, to keep events in order while the rule cannot load.
    pub key: Option<String>,
    /// When the rule was first missing from a scan.
    pub vanished: Option<Millis>,
    /// The shard that its label asks for, which is where an import puts it.
    #[serde(default)]
    pub shard: Shard,
}

impl Slot {
    /// The `tasks` end with the slot.
    pub fn new(
        services: Arc<Services>,
        runtime: Arc<RuleRuntime>,
        record: RuleRecord,
        tasks: [AbortOnDropHandle<()>; 2],
    ) -> Self {
        Self {
            runtime,
            wanted: None,
            wanted_paths: Vec::new(),
            error: None,
            catching_up_since: None,
            record,
            services,
            _tasks: tasks,
        }
    }

    pub fn sink(&self) -> Arc<dyn EventSink> {
        self.runtime.clone()
    }

    pub fn record(&self) -> &RuleRecord {
        &self.record
    }

    pub fn update_record(&mut self, change: impl FnOnce(&mut RuleRecord)) {
        let before = self.record.clone();
        change(&mut self.record);
        if self.record != before {
            self.services.store.write(|batch| batch.put_json(keys::rule(&self.runtime.name), &self.record));
        }
    }

    pub fn came_from(&self, file: &Path) -> bool {
        self.record.file == file.to_string_lossy()
    }

    /// Whether a first version is on its way.
    pub fn is_loading(&self) -> bool {
        self.wanted.is_some() && self.error.is_none() && self.runtime.rule().is_none()
    }

    /// Records that the latest version is invalid, so that no load is wanted.
    pub fn reject(&mut self, error: Diagnostic) {
        self.wanted = None;
        self.set_error(error);
    }

    /// Logs each error once.
    pub fn set_error(&mut self, error: Diagnostic) {
        if self.error.as_ref() == Some(&error) {
            return;
        }
        let rule = &self.runtime.name;
        if self.runtime.rule().is_some() {
            self.runtime.observer.counters.failed_reloads.inc();
            tracing::error!(%rule, "cannot reload, so the last good version goes on running: {error}");
        } else {
            tracing::error!(%rule, "cannot load: {error}");
        }
        self.error = Some(error);
    }

    /// Switches to the watches of the running version. With `catch_up`, that is put off while the
    /// saved watches are behind. The version delivers meanwhile, so that a full store can drain.
    pub fn configure_sources(&mut self, catch_up: bool) -> Result<(), StoreError> {
        let sources = &self.services.sources;
        let since = self.catching_up_since.take().unwrap_or_else(Instant::now);
        let rule = self.runtime.rule();
        let is_behind = catch_up
            && rule.as_ref().is_some_and(|rule| sources.is_behind(rule, since.elapsed() < FAILING_WATCH_TIMEOUT));
        self.runtime.set_outdated_sources(is_behind);
        if is_behind {
            self.catching_up_since = Some(since);
        } else if let Some(rule) = rule {
            sources.configure(&rule.name, &rule.named_watches(), &self.sink())?;
        }
        Ok(())
    }
}
