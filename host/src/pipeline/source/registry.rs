//! Which source listens to which feeds.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::informer::{Informer, InformerSpec};
use super::list_watch::{follow, wait_after};
use super::read_cache::Held;
use super::subscription::{Subscriber, Subscription};
use super::{ClusterBinding, Context, EventSink, Health};
use crate::k8s::{Cluster, KindError, Selection};
use crate::model::kinds::Resource;
use crate::model::object::Redactor;
use crate::rule::{Rule, Watch};
use crate::store::{Batch, BufferedStore, StoreError, keys};

/// The names of a rule and of one of its sources.
type Name = (Arc<str>, Arc<str>);

pub struct Sources {
    pub(super) context: Arc<Context>,
    pub(super) registry: Mutex<Registry>,
    started: watch::Sender<bool>,
}

#[derive(Default)]
pub(super) struct Registry {
    sources: BTreeMap<Name, Source>,
    /// By rule and feed.
    pub views: BTreeMap<(Arc<str>, String), Held>,
    pub feeds: HashMap<String, (Arc<Informer>, [AbortOnDropHandle<()>; 2])>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Record {
    watch: Watch,
    resource: Option<Arc<Resource>>,
    /// The kind was looked for and not found, so whatever it has once it comes is new.
    awaited: bool,
}

struct Source {
    record: Record,
    sink: Arc<dyn EventSink>,
    feeds: Vec<Arc<Informer>>,
    namespaces: Option<Arc<Informer>>,
    /// Why its kind could not be resolved.
    problem: Option<String>,
    _resolver: AbortOnDropHandle<()>,
}

impl Sources {
    pub fn new(
        cluster: Arc<Cluster>,
        store: Arc<BufferedStore>,
        redactor: Redactor,
        binding: Arc<ClusterBinding>,
    ) -> Arc<Self> {
        let context = Arc::new(Context { cluster, store, redactor, binding, changes: watch::Sender::default() });
        Arc::new(Self { context, registry: Mutex::default(), started: watch::Sender::new(false) })
    }

    /// Brings back a rule's sources as they were saved.
    pub fn restore(self: &Arc<Self>, rule: &Arc<str>, sink: &Arc<dyn EventSink>) -> Result<(), StoreError> {
        self.restore_read_caches(rule, sink)?;
        let saved = self.context.store.all_json::<Record>(&keys::source(rule, ""))?;
        self.edit(|registry, batch| {
            saved
                .into_iter()
                .try_for_each(|(name, record)| self.install(registry, (rule.clone(), name.into()), record, sink, batch))
        })
    }

    /// Lets feeds connect. Until then a saved cursor cannot move past a rule that is still to come.
    pub fn start(&self) {
        self.started.send_replace(true);
    }

    pub fn stop(&self) {
        *self.registry.lock() = Registry::default();
    }

    /// Gives a rule exactly these sources. Those that have not changed are not disturbed.
    pub fn configure(
        self: &Arc<Self>,
        rule: &Arc<str>,
        wanted: &[(Arc<str>, Watch)],
        sink: &Arc<dyn EventSink>,
    ) -> Result<(), StoreError> {
        self.edit(|registry, batch| {
            let dropped =
                |(owner, name): &Name, _: &mut Source| owner == rule && !wanted.iter().any(|(kept, _)| kept == name);
            for (name, source) in registry.sources.extract_if(.., dropped) {
                source.feeds.iter().for_each(|feed| unsubscribe(feed, &name, batch));
                batch.delete(keys::source(&name.0, &name.1));
            }
            for (name, watch) in wanted {
                let name = (rule.clone(), name.clone());
                let same_kind =
                    |old: &&Record| old.watch.kind == watch.kind && old.watch.api_version() == watch.api_version();
                let record = match registry.sources.get(&name).map(|source| &source.record).filter(same_kind) {
                    Some(old) if old.watch == *watch => continue,
                    Some(old) => Record { watch: watch.clone(), ..old.clone() },
                    None => Record { watch: watch.clone(), resource: None, awaited: false },
                };
                self.install(registry, name, record, sink, batch)?;
            }
            Ok(())
        })
    }

    /// Whether a source that `rule` would change or drop has yet to hear what it missed. One whose
    /// watch fails counts only if we are `patient`.
    pub fn is_behind(&self, rule: &Rule, patient: bool) -> bool {
        let is_kept = |name: &str, watch: &Watch| rule.watch(name) == Some(watch);
        let registry = self.registry.lock();
        let changing = registry
            .sources
            .iter()
            .filter(|((owner, name), source)| *owner == rule.name && !is_kept(name, &source.record.watch));
        changing.flat_map(|(name, source)| source.feeds.iter().map(move |feed| (name, feed))).any(|(name, feed)| {
            let state = feed.state.lock();
            let has_joined = state.subscriptions.get(name).is_some_and(|own| own.has_baseline(&self.context.store));
            has_joined && !state.current && (patient || !matches!(state.health, Health::Waiting(_)))
        })
    }

    /// The worst of the rule's sources.
    pub fn health(&self, rule: &str) -> Health {
        let registry = self.registry.lock();
        let of_source = |(name, source): (&Name, &Source)| {
            let of_feed = |feed: &Arc<Informer>| {
                let state = feed.state.lock();
                let joined = state
                    .subscriptions
                    .get(name)
                    .is_none_or(|subscription| subscription.has_baseline(&self.context.store));
                state.health.clone().max(if joined { Health::Ready } else { Health::Starting })
            };
            let of_feeds = source.feeds.iter().chain(&source.namespaces).map(of_feed).max();
            source.problem.clone().map(Health::Waiting).or(of_feeds).unwrap_or(Health::Starting)
        };
        registry
            .sources
            .iter()
            .filter(|((owner, _), _)| **owner == *rule)
            .map(of_source)
            .max()
            .unwrap_or_else(|| self.context.binding.health())
    }

    /// Gives the rule a Resync for each of its objects, as after a reload.
    pub fn resync(&self, rule: &str) {
        for (name, source) in self.registry.lock().sources.iter().filter(|((owner, _), _)| **owner == *rule) {
            for feed in &source.feeds {
                if let Some(subscription) = feed.state.lock().subscriptions.get_mut(name) {
                    self.context.store.write(|batch| subscription.note_reload(batch));
                }
            }
        }
        self.context.announce();
    }

    /// For each of the rule's sources, the longest that one of its feeds has not heard from the server.
    pub fn watch_silences(&self, rule: &str) -> Vec<(Arc<str>, Duration)> {
        let of_source = |((_, name), source): (&Name, &Source)| {
            let heard = source.feeds.iter().chain(&source.namespaces).map(|feed| feed.state.lock().heard).min()?;
            Some((name.clone(), heard.elapsed()))
        };
        self.registry.lock().sources.iter().filter(|((owner, _), _)| **owner == *rule).filter_map(of_source).collect()
    }

    /// Makes a change in one batch, and drops the feeds that it leaves unused.
    pub(super) fn edit(
        &self,
        change: impl FnOnce(&mut Registry, &mut Batch) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        let mut guard = self.registry.lock();
        let mut batch = Batch::default();
        change(&mut guard, &mut batch)?;
        let Registry { sources, views, feeds } = &mut *guard;
        let used: HashSet<_> = sources
            .values()
            .flat_map(|source| source.feeds.iter().chain(&source.namespaces))
            .chain(views.values().map(|held| &held.feed))
            .map(|feed| &feed.id)
            .collect();
        feeds.extract_if(|id, _| !used.contains(id)).for_each(|(_, (feed, _))| feed.discard(&mut batch));
        self.context.store.stage(batch);
        // A source whose feed is current joins before that feed's next change.
        feeds.values().try_for_each(|(feed, _)| feed.advance_subscribers().map(drop))?;
        self.context.announce();
        Ok(())
    }

    fn install(
        self: &Arc<Self>,
        registry: &mut Registry,
        name: Name,
        record: Record,
        sink: &Arc<dyn EventSink>,
        batch: &mut Batch,
    ) -> Result<(), StoreError> {
        let (mut feeds, mut namespaces) = (Vec::new(), None);
        if let Some(resource) = &record.resource {
            namespaces = namespace_feed(&record.watch, resource).map(|spec| self.feed(registry, spec)).transpose()?;
            feeds = feeds_for(&record.watch, resource)
                .into_iter()
                .map(|spec| self.feed(registry, spec))
                .collect::<Result<_, _>>()?;
        }
        let subscriber = Arc::new(Subscriber {
            rule: name.0.clone(),
            source: name.1.clone(),
            watch: record.watch.clone(),
            sink: sink.clone(),
            namespaces: namespaces.clone(),
        });
        for feed in &feeds {
            let subscription = Subscription::open(subscriber.clone(), feed, record.awaited, batch)?;
            feed.state.lock().subscriptions.insert(name.clone(), subscription);
        }
        for feed in registry.sources.remove(&name).into_iter().flat_map(|old| old.feeds) {
            if !feeds.iter().any(|kept| kept.id == feed.id) {
                unsubscribe(&feed, &name, batch);
            }
        }
        let record = Record { awaited: record.awaited && record.resource.is_none(), ..record };
        batch.put_json(keys::source(&name.0, &name.1), &record);
        let resolver = AbortOnDropHandle::new(tokio::spawn(self.clone().keep_resolved(name.clone())));
        registry
            .sources
            .insert(name, Source { record, sink: sink.clone(), feeds, namespaces, problem: None, _resolver: resolver });
        Ok(())
    }

    pub(super) fn feed(&self, registry: &mut Registry, spec: InformerSpec) -> Result<Arc<Informer>, StoreError> {
        if let Some((feed, _)) = registry.feeds.get(&spec.id()) {
            return Ok(feed.clone());
        }
        let feed = Informer::open(self.context.clone(), spec)?;
        let (following, serving) = (feed.clone(), feed.clone());
        // Two tasks, so that a change wakes only the first.
        let tasks = [
            self.once_started(async move { follow(&following).await }),
            self.once_started(async move { serving.serve_subscribers().await }),
        ];
        registry.feeds.insert(feed.id.clone(), (feed.clone(), tasks));
        Ok(feed)
    }

    /// `work` ends only when the store has failed, which stops the host.
    fn once_started(
        &self,
        work: impl Future<Output = Result<(), StoreError>> + Send + 'static,
    ) -> AbortOnDropHandle<()> {
        let mut started = self.started.subscribe();
        AbortOnDropHandle::new(tokio::spawn(async move {
            if started.wait_for(|started| *started).await.is_ok() {
                let _ = work.await;
            }
        }))
    }

    /// Looks up a source's kind at first, and again whenever the cluster stops serving it.
    async fn keep_resolved(self: Arc<Self>, name: Name) {
        let Context { cluster, binding, changes, .. } = &*self.context;
        let mut changes = changes.subscribe();
        let mut failures = 0;
        loop {
            changes.mark_unchanged();
            let lost = self.registry.lock().sources.get_mut(&name).and_then(|source| {
                let lost = source.feeds.iter().all(|feed| feed.state.lock().kind_missing);
                source.problem.take_if(|_| !lost);
                lost.then(|| source.record.clone())
            });
            let Some(record) = lost else {
                failures = 0;
                let _ = changes.changed().await;
                continue;
            };
            record.resource.iter().for_each(|resource| cluster.forget(resource));
            let found = match binding.verify().await {
                Ok(_) => cluster.resolve(record.watch.api_version(), &record.watch.kind).await,
                Err(error) => Err(error.into()),
            };
            failures += 1;
            let wait = wait_after(failures, if let Err(KindError::Api(error)) = &found { Some(error) } else { None });
            if self.edit(|registry, batch| self.take_resolution(registry, &name, found, batch)).is_err() {
                return;
            }
            tokio::time::sleep(wait).await;
        }
    }

    fn take_resolution(
        self: &Arc<Self>,
        registry: &mut Registry,
        name: &Name,
        found: Result<Arc<Resource>, KindError>,
        batch: &mut Batch,
    ) -> Result<(), StoreError> {
        let (rule, Some(source)) = (&name.0, registry.sources.get_mut(name)) else {
            return Ok(());
        };
        match found {
            Ok(resource) if source.record.resource.as_ref() == Some(&resource) => source.problem = None,
            Ok(resource) => {
                let watch = &source.record.watch;
                let names_namespaces = !watch.namespaces.is_empty() || !watch.namespace_selector.is_empty();
                if names_namespaces && !resource.namespaced {
                    tracing::warn!(%rule, "{} is cluster-scoped, so the source's `namespaces` and `namespaceSelector` are ignored", resource.kind);
                }
                let (record, sink) =
                    (Record { resource: Some(resource), ..source.record.clone() }, source.sink.clone());
                self.install(registry, name.clone(), record, &sink, batch)?;
            }
            Err(error) => {
                if matches!(error, KindError::Missing { .. })
                    && source.record.resource.is_none()
                    && !source.record.awaited
                {
                    source.record.awaited = true;
                    batch.put_json(keys::source(rule, &name.1), &source.record);
                    batch.then({
                        let store = self.context.store.clone();
                        move || store.flush_now()
                    });
                }
                let problem = error.to_string();
                if source.problem.as_ref() != Some(&problem) {
                    tracing::warn!(%rule, "waiting: {problem}");
                }
                source.problem = Some(problem);
            }
        }
        Ok(())
    }
}

fn unsubscribe(feed: &Informer, name: &Name, batch: &mut Batch) {
    if let Some(subscription) = feed.state.lock().subscriptions.remove(name) {
        subscription.discard(batch);
    }
}

/// One feed for each namespace that is named outright, so that rights in those alone are enough.
fn feeds_for(watch: &Watch, resource: &Arc<Resource>) -> Vec<InformerSpec> {
    let secret_data = watch.secret_data && resource.is_secret() && !watch.metadata_only;
    let feed = |namespace: Option<&str>| {
        let selection = Selection {
            labels: watch.label_selector.to_string(),
            fields: watch.field_selector.clone().into(),
            metadata_only: watch.metadata_only,
            secret_data,
            ..Selection::all(resource.clone(), namespace)
        };
        InformerSpec::new(selection, &watch.namespaces, &watch.names)
    };
    match watch.namespaces.exact().filter(|_| resource.namespaced) {
        Some(namespaces) => namespaces.iter().map(|namespace| feed(Some(namespace))).collect(),
        None => vec![feed(None)],
    }
}

fn namespace_feed(watch: &Watch, resource: &Resource) -> Option<InformerSpec> {
    (resource.namespaced && !watch.namespace_selector.is_empty()).then(|| {
        let all = Selection::all(Resource::assume("v1", "Namespace", false), None);
        InformerSpec {
            selection: Arc::new(Selection { labels: watch.namespace_selector.to_string(), metadata_only: true, ..all }),
            only: None,
        }
    })
}
