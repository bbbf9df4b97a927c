//! Feeds that are started on demand, to answer a rule's reads and to say when those go stale.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::informer::{CHUNK, Informer, InformerSpec};
use super::registry::{Registry, Sources};
use super::{EventSink, Health};
use crate::model::failure::Failure;
use crate::model::object::Object;
use crate::store::{Batch, StoreError, keys};

/// A view that has not been read for this long, and that nothing depends on, is stopped.
const IDLE: Duration = Duration::from_secs(600);
/// A deletion that a view has not shown by now is not going to be.
const LONGEST_EXPECTATION: Duration = Duration::from_secs(60);

pub(super) struct Held {
    pub feed: Arc<Informer>,
    sink: Arc<dyn EventSink>,
    used: Instant,
}

pub struct ReadCache(Arc<Informer>);

fn key_of(rule: &str, feed: &str) -> String {
    keys::rule_meta(rule, &format!("view/{feed}"))
}

impl Sources {
    /// The feed for `spec`, once it has a baseline. From then on `sink` hears of its changes.
    pub async fn read_cache(
        &self,
        rule: &Arc<str>,
        spec: InformerSpec,
        sink: &Arc<dyn EventSink>,
    ) -> Result<ReadCache, Failure> {
        let name = (rule.clone(), spec.id());
        if !self.registry.lock().views.contains_key(&name) {
            self.edit(|registry, batch| self.hold(registry, rule, spec, sink, batch))?;
        }
        let feed = self.registry.lock().views.get_mut(&name).map(|held| {
            held.used = Instant::now();
            held.feed.clone()
        });
        let feed = feed.ok_or_else(|| Failure::unavailable("the host is stopping"))?;
        let mut changes = self.context.changes.subscribe();
        loop {
            let (listed, health) = {
                let state = feed.state.lock();
                (state.position.cursor.is_some(), state.health.clone())
            };
            match health {
                _ if listed => return Ok(ReadCache(feed)),
                Health::Waiting(problem) => return Err(Failure::unavailable(problem)),
                // The timeout is for a list that follows a lost cursor, whose end nobody announces.
                _ => drop(tokio::time::timeout(Duration::from_secs(1), changes.changed()).await),
            }
        }
    }

    fn hold(
        &self,
        registry: &mut Registry,
        rule: &Arc<str>,
        spec: InformerSpec,
        sink: &Arc<dyn EventSink>,
        batch: &mut Batch,
    ) -> Result<(), StoreError> {
        let feed = self.feed(registry, spec)?;
        batch.put_json(key_of(rule, &feed.id), &feed.spec);
        feed.state.lock().viewers.insert(rule.clone(), sink.clone());
        registry.views.insert((rule.clone(), feed.id.clone()), Held { feed, sink: sink.clone(), used: Instant::now() });
        Ok(())
    }

    pub(super) fn restore_read_caches(&self, rule: &Arc<str>, sink: &Arc<dyn EventSink>) -> Result<(), StoreError> {
        let saved = self.context.store.all_json(&key_of(rule, ""))?;
        self.edit(|registry, batch| {
            saved.into_iter().try_for_each(|(_, spec)| self.hold(registry, rule, spec, sink, batch))
        })
    }

    /// Stops the rule's views: all of them, or those that it has no more use for.
    pub fn drop_read_caches(&self, rule: &str, all: bool) -> Result<(), StoreError> {
        self.edit(|registry, batch| {
            let unused = |held: &Held| held.used.elapsed() > IDLE && !held.sink.depends_on(&held.feed.id);
            for (_, held) in registry.views.extract_if(.., |(owner, _), held| **owner == *rule && (all || unused(held)))
            {
                held.feed.state.lock().viewers.remove(rule);
                batch.delete(key_of(rule, &held.feed.id));
            }
            Ok(())
        })
    }

    /// Tells the feeds of a write of ours, so that reads avoid them until they have shown it.
    /// `version` is `None` after a delete.
    pub fn expect_write(
        &self,
        kind: &str,
        namespace: &str,
        name: &str,
        version: Option<&str>,
    ) -> Result<(), StoreError> {
        let registry = self.registry.lock();
        for (feed, _) in registry.feeds.values() {
            let selection = &feed.spec.selection;
            if selection.resource.kind != kind
                || selection.has_selectors()
                || selection.namespace.as_ref().is_some_and(|own| own != namespace)
            {
                continue;
            }
            let place = format!("{namespace}/{name}");
            let still_shown = version.is_none() && feed.known(&place)?.is_some_and(|object| !object.is_terminating());
            let mut state = feed.state.lock();
            state.written = state.written.max(version.and_then(|version| version.parse().ok()).unwrap_or(0));
            state.deleted.retain(|_, at| at.elapsed() < LONGEST_EXPECTATION);
            state.deleted.extend(still_shown.then(|| (place, Instant::now())));
        }
        Ok(())
    }
}

impl ReadCache {
    pub fn id(&self) -> &str {
        &self.0.id
    }

    /// Whether it is connected and shows all our writes. If not, the server must be asked instead.
    pub fn is_fresh(&self) -> bool {
        let state = self.0.state.lock();
        state.current
            && state.position.newest >= state.written
            && state.deleted.values().all(|at| at.elapsed() > LONGEST_EXPECTATION)
    }

    pub fn get(&self, namespace: Option<&str>, name: &str) -> Result<Option<Object>, StoreError> {
        Ok(self.0.known(&format!("{}/{name}", namespace.unwrap_or_default()))?.map(Arc::unwrap_or_clone))
    }

    /// Shows `visit` each object of a namespace, or of all.
    pub async fn each(
        &self,
        namespace: Option<&str>,
        mut visit: impl FnMut(Object) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let store = &self.0.context.store;
        let prefix = self.0.position().objects() + &namespace.map(|name| format!("{name}/")).unwrap_or_default();
        let mut after = String::new();
        loop {
            let page = store.page(&prefix, &after, CHUNK, true)?;
            let Some((last, _)) = page.last() else { return Ok(()) };
            after.clone_from(last);
            page.into_iter().try_for_each(|(key, bytes)| visit(store.decoded(&key, Object::decode(bytes))?))?;
            tokio::task::yield_now().await;
        }
    }
}
