//! What a replica knows of all rules, whether or not it leads their shards. It keeps their plugins
//! compiled, so that failover is quick.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::watch;

use super::{ChangeSignal, Replica};
use crate::model::names::Shard;
use crate::plugin::oci::Access;
use crate::plugin::{Code, Runtime};
use crate::rule::{Diagnostic, ParsedRule, Scan};
use crate::server::reload::Scans;
use crate::server::supervisor::{LoadResult, Loader, RuleStatus};

/// The shard that each rule's label names, by rule.
pub type ShardLabels = BTreeMap<String, Shard>;

pub struct KnownRules {
    state: Mutex<State>,
    /// Signals that the load results of this replica or of one of its hosts may have changed.
    load_changes: watch::Sender<()>,
    changes: ChangeSignal,
}

#[derive(Default)]
struct State {
    labels: Arc<ShardLabels>,
    rules_by_webhook_path: BTreeMap<String, Vec<Arc<str>>>,
    unnamed_errors: Vec<Diagnostic>,
    /// Why the rules in ConfigMaps may be out of date.
    configmaps_error: Option<String>,
    is_scanned: bool,
    is_compiled: bool,
    /// Keeps the compiled plugins in memory.
    _compiled: Vec<Arc<Code>>,
}

impl KnownRules {
    pub(super) fn new(changes: ChangeSignal) -> Self {
        Self { state: Mutex::default(), load_changes: watch::Sender::default(), changes }
    }

    pub fn labels(&self) -> Arc<ShardLabels> {
        self.state.lock().labels.clone()
    }

    /// Returns the names of the rules that have a webhook at `path`.
    pub fn with_webhook_path(&self, path: &str) -> Vec<Arc<str>> {
        self.state.lock().rules_by_webhook_path.get(path).cloned().unwrap_or_default()
    }

    /// Returns the errors of documents in which not even the rule's name could be read.
    pub fn unnamed_errors(&self) -> Vec<Diagnostic> {
        self.state.lock().unnamed_errors.clone()
    }

    /// Returns the row of the status that stands for the ConfigMaps while they cannot be read.
    pub fn configmaps_status(&self) -> Option<RuleStatus> {
        let state = self.state.lock();
        RuleStatus::of_configmaps(state.configmaps_error.clone(), state.is_scanned)
    }

    pub fn is_scanned(&self) -> bool {
        self.state.lock().is_scanned
    }

    /// Returns true once the local plugins of a scan have been compiled, successfully or not.
    pub fn is_compiled(&self) -> bool {
        self.state.lock().is_compiled
    }

    pub fn notify_load_change(&self) {
        self.load_changes.send_replace(());
    }

    /// Applies each scan and compiles its plugins. A newer scan cancels the compilation. Never returns.
    pub async fn follow(&self, Scans { first: mut scan, mut later }: Scans, runtime: &Arc<Runtime>) {
        loop {
            let rules = self.apply(scan);
            scan = tokio::select! {
                Some(next) = later.recv() => next,
                never = async { self.compile(rules, runtime).await; std::future::pending().await } => never,
            };
        }
    }

    /// Records `scan`, and returns its rules.
    fn apply(&self, scan: Scan) -> Vec<ParsedRule> {
        let mut state = self.state.lock();
        state.rules_by_webhook_path.clear();
        for rule in &scan.rules {
            for path in rule.webhook_paths() {
                state.rules_by_webhook_path.entry(path.to_owned()).or_default().push(rule.name.clone());
            }
        }
        let unnamed_errors: Vec<_> = scan.errors.into_iter().filter(|error| error.rule.is_none()).collect();
        // If there is any shard, its host logs these errors.
        if scan.shards.is_empty() {
            for error in unnamed_errors.iter().filter(|error| !state.unnamed_errors.contains(error)) {
                tracing::error!("cannot load a rule: {error}");
            }
        }
        state.labels = Arc::new(scan.shards);
        state.unnamed_errors = unnamed_errors;
        state.is_scanned = true;
        self.changes.notify();
        self.notify_load_change();
        scan.rules
    }

    async fn compile(&self, mut rules: Vec<ParsedRule>, runtime: &Arc<Runtime>) {
        let mut compiled = Vec::new();
        for rule in &rules {
            compiled.extend(rule.compile(runtime).await);
        }
        // A pull from a registry can take any time, so readiness and leader election do not wait for pulls.
        self.state.lock().is_compiled = true;
        self.changes.notify();
        for rule in rules.iter_mut().filter(|rule| rule.needs_pull() && rule.pulls_as_host()) {
            // The shard's leader pulls too, and it reports and retries a failure.
            let _ = rule.pull(runtime, &Access::default()).await;
            compiled.extend(rule.compile(runtime).await);
        }
        self.state.lock()._compiled = compiled;
    }
}

impl Loader for Replica {
    fn load_changes(&self) -> watch::Receiver<()> {
        self.rules.load_changes.subscribe()
    }

    fn load_results(&self) -> Vec<LoadResult> {
        let mut results: Vec<_> = self.shards.hosts().iter().flat_map(|host| host.load_results()).collect();
        // Errors that belong to no rule are the same in every shard, so they are added once.
        results.retain(|result| result.rule.is_some());
        results.extend(self.rules.unnamed_errors().iter().map(LoadResult::of_unnamed));
        results
    }

    fn has_load_errors(&self) -> bool {
        self.shards.hosts().iter().any(|host| host.has_load_errors())
    }

    fn set_configmaps_error(&self, cause: Option<String>) {
        self.rules.state.lock().configmaps_error = cause;
    }
}
