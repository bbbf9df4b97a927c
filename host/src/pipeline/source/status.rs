//! Reports on a rule's watch sources, for its status, its metrics and reloads.

use std::sync::Arc;
use std::time::Duration;

use super::Health;
use super::informer::Informer;
use super::registry::{SourceId, Sources, WatchSource};
use crate::rule::Rule;

impl Sources {
    /// Returns the worst health of the rule's watches, or that of the cluster binding if the rule has none.
    pub fn health(&self, rule: &str) -> Health {
        let registry = self.registry.lock();
        let worst = registry.sources_of(rule).map(|(id, source)| self.source_health(id, source)).max();
        worst.unwrap_or_else(|| self.context.binding.health())
    }

    fn source_health(&self, id: &SourceId, source: &WatchSource) -> Health {
        if let Some(error) = &source.resolve_error {
            return Health::Waiting(error.clone());
        }
        source.all_informers().map(|informer| self.informer_health(id, informer)).max().unwrap_or(Health::Starting)
    }

    /// Returns an informer's health for one source, which is not ready until its baseline is saved.
    fn informer_health(&self, id: &SourceId, informer: &Informer) -> Health {
        let state = informer.state.lock();
        match state.subscriptions.get(id) {
            Some(subscription) if !subscription.has_saved_baseline(&self.context.store) => {
                state.health.clone().max(Health::Starting)
            }
            _ => state.health.clone(),
        }
    }

    /// Whether a source that this version of the rule would change or remove is still catching up on missed changes.
    /// A source whose watch is failing counts only with `include_failing`.
    pub fn is_behind(&self, rule: &Rule, include_failing: bool) -> bool {
        for (id, source) in self.registry.lock().sources_of(&rule.name) {
            if rule.watch(&id.name) == Some(&source.stored.watch) {
                continue;
            }
            for informer in &source.informers {
                let state = informer.state.lock();
                let has_baseline =
                    state.subscriptions.get(id).is_some_and(|own| own.has_saved_baseline(&self.context.store));
                let is_failing = matches!(state.health, Health::Waiting(_));
                if has_baseline && !state.synced && (include_failing || !is_failing) {
                    return true;
                }
            }
        }
        false
    }

    /// Returns the name of each of the rule's sources, with the longest time that one of its informers has received
    /// nothing from the server.
    pub fn watch_silences(&self, rule: &str) -> Vec<(Arc<str>, Duration)> {
        let mut silences = Vec::new();
        for (id, source) in self.registry.lock().sources_of(rule) {
            if let Some(oldest) = source.all_informers().map(|informer| informer.state.lock().last_contact).min() {
                silences.push((id.name.clone(), oldest.elapsed()));
            }
        }
        silences
    }
}
