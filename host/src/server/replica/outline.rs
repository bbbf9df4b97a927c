//! What a replica knows of the rules whether or not it runs them. It keeps their plugins compiled,
//! so that taking over a shard is quick.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::{mpsc, watch};

use super::Replica;
use crate::model::names::Shard;
use crate::plugin::Code;
use crate::rule::{Diagnostic, ParsedRule, Scan};
use crate::server::supervisor::{LoadResult, Loader};

#[derive(Default)]
pub struct Outline {
    /// By rule.
    pub labels: Arc<BTreeMap<String, Shard>>,
    /// Each path with a rule that has it.
    pub webhooks: Vec<(String, Arc<str>)>,
    pub unnamed_errors: Vec<Diagnostic>,
    /// Why the rules in ConfigMaps may be out of date.
    pub unread: Option<String>,
    pub is_scanned: bool,
    /// Whether the first scan's plugins have been through the compiler.
    pub is_compiled: bool,
    _compiled: Vec<Arc<Code>>,
}

impl Replica {
    /// Never returns.
    pub(super) async fn follow_rules(&self, mut scan: Scan, mut scans: mpsc::Receiver<Scan>) {
        loop {
            let rules = self.take_outline(scan);
            scan = tokio::select! {
                Some(next) = scans.recv() => next,
                never = async { self.compile(rules).await; std::future::pending().await } => never,
            };
        }
    }

    fn take_outline(&self, scan: Scan) -> Vec<ParsedRule> {
        let mut outline = self.outline.lock();
        let webhooks =
            scan.rules.iter().flat_map(|rule| rule.webhook_paths().map(|path| (path.to_owned(), rule.name.clone())));
        outline.webhooks = webhooks.collect();
        let unnamed_errors: Vec<_> = scan.errors.into_iter().filter(|broken| broken.rule.is_none()).collect();
        // A running shard logs these itself.
        for broken in unnamed_errors.iter().filter(|_| scan.shards.is_empty()) {
            if !outline.unnamed_errors.iter().any(|known| known == broken) {
                tracing::error!("cannot load a rule: {broken}");
            }
        }
        (outline.labels, outline.unnamed_errors, outline.is_scanned) = (Arc::new(scan.shards), unnamed_errors, true);
        self.stir();
        self.load_changes.send_replace(());
        scan.rules
    }

    async fn compile(&self, mut rules: Vec<ParsedRule>) {
        let mut compiled = Vec::new();
        for draft in &rules {
            compiled.extend(draft.compile(&self.runtime).await);
        }
        // A registry can take any time, and nothing else may wait for one.
        self.outline.lock().is_compiled = true;
        self.stir();
        for draft in rules.iter_mut().filter(|draft| draft.needs_pull()) {
            // The holder of its shard reports a failure, and tries again.
            let _ = draft.pull(&self.runtime).await;
            compiled.extend(draft.compile(&self.runtime).await);
        }
        self.outline.lock()._compiled = compiled;
    }
}

impl Loader for Replica {
    fn load_changes(&self) -> watch::Receiver<()> {
        self.load_changes.subscribe()
    }

    fn load_results(&self) -> Vec<LoadResult> {
        let named = self.running().into_iter().flat_map(|host| host.load_results());
        let unnamed_errors: Vec<_> = self.outline.lock().unnamed_errors.iter().map(LoadResult::of_unnamed).collect();
        named.filter(|result| result.rule.is_some()).chain(unnamed_errors).collect()
    }

    fn has_load_errors(&self) -> bool {
        self.running().iter().any(|host| host.has_load_errors())
    }

    fn set_configmaps_error(&self, cause: Option<String>) {
        self.outline.lock().unread = cause;
    }
}
