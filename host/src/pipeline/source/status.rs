//! Reports on a rule's watch sources, for its status, its metrics and reloads.

use std::sync::Arc;
use std::time::Duration;

use super::Health;
use super::informer::Informer;
use super::registry::{SourceId, Sources, WatchSource};
use crate::rule::{Rule, Watch};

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
        if let Some(Err(error)) = source.stored.resource.as_ref().map(|kind| source.stored.watch.check_scope(kind)) {
            return Health::Waiting(error.to_string());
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

    /// Whether the rule has net changes to come.
    pub fn has_deferred_changes(&self, rule: &str) -> bool {
        let is_deferring =
            |id, informer: &Informer| informer.state.lock().subscriptions.get(id).is_some_and(|own| own.is_deferring());
        let registry = self.registry.lock();
        registry.sources_of(rule).any(|(id, source)| source.informers.iter().any(|informer| is_deferring(id, informer)))
    }

    /// Whether a source is still receiving the changes that it missed, and this version of the rule only gives it
    /// other names or labels. A handover would show no more than the sum of those changes.
    pub fn is_behind(&self, rule: &Rule) -> bool {
        for (id, source) in self.registry.lock().sources_of(&rule.name) {
            let old = &source.stored.watch;
            let is_reselected = |new: &Watch| {
                !new.has_same_selectors(old)
                    && new.differs_only_in_names_and_labels(old)
                    && source.stored.resource.as_ref().is_some_and(|resource| new.names_kind(resource))
            };
            if !rule.watch(&id.name).is_some_and(is_reselected) {
                continue;
            }
            for informer in &source.informers {
                let state = informer.state.lock();
                let has_baseline =
                    state.subscriptions.get(id).is_some_and(|own| own.has_saved_baseline(&self.context.store));
                if has_baseline && !state.synced && !matches!(state.health, Health::Waiting(_)) {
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
