//! Follows a source to a new name. A source's default name is its kind as written, so another spelling renames it.

use std::sync::Arc;

use super::registry::{Registry, SourceId, Sources};
use super::stored::StoredSource;
use crate::model::kinds::{self, Resource};
use crate::rule::Watch;
use crate::store::BufferedStore;

type MatchTest<'a> = &'a dyn Fn(&StoredSource, &Watch) -> bool;

/// Gives each `wanted` source that is new the state of a removed one of the same kind. Returns their names, and the
/// caller must install those again.
pub(super) fn follow_renames(
    registry: &mut Registry,
    rule: &Arc<str>,
    wanted: &[(Arc<str>, Watch)],
    store: &BufferedStore,
) -> Vec<Arc<str>> {
    let id_of = |name: &Arc<str>| SourceId { rule: rule.clone(), name: name.clone() };
    let mut added: Vec<_> = wanted.iter().filter(|(name, _)| !registry.sources.contains_key(&id_of(name))).collect();
    let is_removed = |id: &SourceId| !wanted.iter().any(|(name, _)| *name == id.name);
    let removed = registry.sources_of(rule).filter(|(id, _)| is_removed(id));
    let mut removed: Vec<_> = removed.map(|(id, source)| (id.clone(), source.stored.clone())).collect();

    let is_same_kind = |old: &StoredSource, new: &Watch| match old.last_resource() {
        Some(resource) => new.names_kind(resource),
        None => old.watch.kind.eq_ignore_ascii_case(&new.kind),
    };
    // Only discovery knows a custom kind's short names. The handover is dropped if it turns out to be another kind.
    let is_only_pair = added.len() == 1 && removed.len() == 1;
    let tests: [MatchTest; 3] =
        [&|old, new| is_same_kind(old, new) && old.watch.has_same_selectors(new), &is_same_kind, &|_, new| {
            is_only_pair && kinds::builtin_named(new.api_version(), &new.kind).is_none()
        }];
    let mut renamed = Vec::new();
    for is_match in tests {
        added.retain(|(name, watch)| {
            let Some(index) = removed.iter().position(|(_, old)| is_match(old, watch)) else { return true };
            rename(registry, &removed.remove(index).0, id_of(name), store);
            renamed.push(name.clone());
            false
        });
    }
    renamed
}

fn rename(registry: &mut Registry, old: &SourceId, new: SourceId, store: &BufferedStore) {
    let Some(mut source) = registry.sources.remove(old) else { return };
    source.stored.former_names.insert(old.name.clone());
    store.write(|batch| {
        for informer in &source.informers {
            let subscriptions = &mut informer.state.lock().subscriptions;
            if let Some(mut subscription) = subscriptions.remove(old) {
                subscription.rename(&new, informer, batch);
                subscriptions.insert(new.clone(), subscription);
            }
        }
        batch.delete(old.store_key());
        batch.put_json(new.store_key(), &source.stored);
    });
    registry.sources.insert(new, source);
}

impl Sources {
    /// Returns the name that a source of `resource` has now, if it was once called `former`.
    pub fn current_name(&self, rule: &str, former: &str, resource: &Resource) -> Option<Arc<str>> {
        let registry = self.registry.lock();
        let (id, _) = registry.sources_of(rule).find(|(_, source)| {
            let stored = &source.stored;
            let is_same_kind = stored.resource.as_ref().is_some_and(|own| own.same_kind(resource));
            stored.former_names.contains(former) && (is_same_kind || stored.watch.names_kind(resource))
        })?;
        Some(id.name.clone())
    }
}
