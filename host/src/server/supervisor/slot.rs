//! A slot: one rule name in a host, through all of that rule's versions.

use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio_util::task::AbortOnDropHandle;

use crate::model::names::Shard;
use crate::pipeline::runtime::RuleRuntime;
use crate::pipeline::services::Services;
use crate::pipeline::source::EventSink;
use crate::rule::{Diagnostic, ErrorCode};
use crate::store::{StoreError, keys};
use crate::util::clock::{self, Millis};

pub struct Slot {
    pub runtime: Arc<RuleRuntime>,
    /// The fingerprint of the latest version, if its text is valid.
    pub wanted: Option<String>,
    /// The paths of that version's webhooks.
    pub wanted_paths: Vec<String>,
    /// Why the latest version does not run.
    pub error: Option<Diagnostic>,
    /// What the latest version is waiting for before it can even be read.
    pub in_progress: Option<Diagnostic>,
    /// The `wanted` version has neither loaded nor failed yet.
    pub is_load_pending: bool,
    /// The running version waits for the saved watches; see [`Self::configure_sources`].
    pub is_catching_up: bool,
    record: RuleRecord,
    services: Arc<Services>,
    tasks: [AbortOnDropHandle<()>; 2],
}

/// What the store has of a rule.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct RuleRecord {
    pub file: String,
    /// Its `delivery.key`, to keep events in order while the rule cannot load.
    pub key: Option<String>,
    /// When the rule was first missing from a scan.
    pub vanished: Option<Millis>,
    /// It has been missing for so long that its watches have stopped and its finalizers are released.
    #[serde(rename = "stopped", default)]
    pub is_stopped: bool,
    /// The paths of its last version's webhooks, whose callers are told to try again while it is stopped.
    #[serde(rename = "webhookPaths", default)]
    pub webhook_paths: Vec<String>,
    /// The shard that its label asks for, which is where an import puts it.
    #[serde(default)]
    pub shard: Shard,
    /// The UID of its Rule object.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uid: Option<String>,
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
            in_progress: None,
            is_load_pending: false,
            is_catching_up: false,
            record,
            services,
            tasks,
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

    /// `path` is a file or a directory.
    pub fn came_from(&self, path: &Path) -> bool {
        Path::new(&self.record.file).starts_with(&*path.to_string_lossy())
    }

    /// Whether a first version is on its way.
    pub fn is_loading(&self) -> bool {
        self.wanted.is_some() && self.error.is_none() && self.runtime.rule().is_none()
    }

    /// Whether `error`, or the version that runs, is the result of the latest version.
    pub fn is_settled(&self) -> bool {
        self.in_progress.is_none() && !self.is_load_pending
    }

    pub fn starting_message(&self) -> String {
        self.in_progress.as_ref().map_or("starting".to_owned(), ToString::to_string)
    }

    /// Ends the rule's tasks.
    pub async fn close(self) {
        for task in self.tasks {
            task.abort();
            let _ = task.await;
        }
    }

    /// Stops the running version if the tenant policy no longer allows it. A version that is merely broken leaves the
    /// last good one running, but that must not keep a restriction from applying.
    pub fn enforce_policy(&mut self, is_surplus: bool) {
        let Some(rule) = self.runtime.rule() else { return };
        if is_surplus || rule.tenant.as_ref().is_some_and(|tenant| tenant.check_policy(&rule).is_err()) {
            tracing::warn!(rule = %rule.name, "the tenant policy no longer allows the version that was running");
            self.runtime.deactivate();
            self.wanted = None;
        }
    }

    /// Records that the latest version is invalid, so that no load is wanted.
    pub fn reject(&mut self, error: Diagnostic) {
        if error.code == ErrorCode::InProgress {
            return self.in_progress = Some(error);
        }
        self.wanted = None;
        self.in_progress = None;
        self.is_load_pending = false;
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

    /// Switches to the watches of the running version, unless the saved ones have yet to report what they missed. The
    /// version delivers meanwhile, so that a full store can drain.
    pub fn configure_sources(&mut self) -> Result<(), StoreError> {
        let sources = &self.services.sources;
        let rule = self.runtime.rule();
        self.is_catching_up = rule.as_ref().is_some_and(|rule| sources.is_behind(rule));
        self.runtime.set_outdated_sources(self.is_catching_up);
        if let Some(rule) = rule.filter(|_| !self.is_catching_up) {
            sources.configure(&rule.name, &rule.named_watches(), &self.sink())?;
        }
        Ok(())
    }

    /// Stops the rule's deliveries, and keeps its state.
    pub fn vanish(&mut self) {
        self.runtime.deactivate();
        self.wanted = None;
        self.error = None;
        self.in_progress = None;
        self.is_load_pending = false;
        self.update_record(|record| record.vanished = Some(clock::now()));
    }

    /// Stops the watches of a rule that has vanished.
    pub fn stop(&mut self) -> Result<(), StoreError> {
        self.services.sources.stop_watching(&self.runtime.name)?;
        self.services.metrics.forget(&self.runtime.name);
        self.update_record(|record| record.is_stopped = true);
        Ok(())
    }

    /// Undoes [`Self::stop`], for a rule that has come back.
    pub fn resume(&mut self) -> Result<(), StoreError> {
        self.runtime.requeue_all_readers()?;
        self.update_record(|record| record.is_stopped = false);
        self.services.sources.restore(&self.runtime.name, &self.sink())
    }
}
