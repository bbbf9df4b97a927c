//! The registry of sources, read caches and the informers that they share. An informer runs while either uses it.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::informer::Informer;
use super::list_queue::ListQueue;
use super::missed_runs::MissedRuns;
use super::read_cache::{CacheHandle, CacheId};
use super::stored::StoredSource;
use super::{ClusterBinding, Context, EventSink, InformerSpec, list_watch};
use crate::k8s::Cluster;
use crate::model::object::Redactor;
use crate::store::{Batch, BufferedStore, StoreError, keys};
use crate::util::open_files;

/// The watch sources and read caches of all rules.
///
/// Its methods are grouped by job: `configure.rs` adds and removes sources, `resolve.rs` looks up their kinds,
/// `status.rs` reports on them, and `read_cache.rs` serves reads.
pub struct Sources {
    pub(super) context: Arc<Context>,
    pub(super) registry: Mutex<Registry>,
    pub(super) missed_runs: MissedRuns,
    /// `None` until every rule has been restored.
    loading: watch::Sender<Option<Loading>>,
}

/// The rules whose first versions are being compiled, each with whether it has a schedule.
pub type Loading = HashMap<Arc<str>, bool>;

/// The informers of all shards, each of which has a connection.
static INFORMERS: AtomicUsize = AtomicUsize::new(0);

#[derive(Default)]
pub(super) struct Registry {
    pub sources: BTreeMap<SourceId, WatchSource>,
    pub read_caches: BTreeMap<CacheId, CacheHandle>,
    /// By informer id.
    informers: HashMap<String, RunningInformer>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SourceId {
    pub rule: Arc<str>,
    pub name: Arc<str>,
}

pub(super) struct WatchSource {
    pub stored: StoredSource,
    pub sink: Arc<dyn EventSink>,
    /// The informers that the source subscribes to. Empty until its kind is resolved.
    pub informers: Vec<Arc<Informer>>,
    /// The informer of the Namespaces that match `namespaceSelector`.
    pub namespace_informer: Option<Arc<Informer>>,
    /// Why the kind could not be resolved.
    pub resolve_error: Option<String>,
    pub _resolver: AbortOnDropHandle<()>,
}

struct RunningInformer {
    informer: Arc<Informer>,
    _tasks: [AbortOnDropHandle<()>; 2],
}

impl Drop for RunningInformer {
    fn drop(&mut self) {
        INFORMERS.fetch_sub(1, Relaxed);
    }
}

impl SourceId {
    pub fn store_key(&self) -> String {
        keys::source(&self.rule, &self.name)
    }
}

impl WatchSource {
    pub fn all_informers(&self) -> impl Iterator<Item = &Arc<Informer>> {
        self.informers.iter().chain(&self.namespace_informer)
    }
}

impl Registry {
    pub fn sources_of(&self, rule: &str) -> impl Iterator<Item = (&SourceId, &WatchSource)> {
        let first = SourceId { rule: rule.into(), name: "".into() };
        self.sources.range(first..).take_while(move |(id, _)| *id.rule == *rule)
    }

    pub fn informers(&self) -> impl Iterator<Item = &Arc<Informer>> {
        self.informers.values().map(|running| &running.informer)
    }

    /// Fails if the limit on open files cannot hold the informers among these that do not run yet.
    pub fn check_room_for(&self, specs: &[InformerSpec]) -> Result<(), String> {
        let needed = specs.iter().filter(|spec| !self.informers.contains_key(&spec.id())).count();
        let left = open_files::max_watches().saturating_sub(INFORMERS.load(Relaxed));
        if needed <= left {
            return Ok(());
        }
        Err(format!(
            "it needs {needed} more watches, and the limit of {} open files has room for {left}; raise the hard limit (ulimit -Hn), or watch namespaces by a wildcard or a `namespaceSelector`",
            open_files::raise_limit()
        ))
    }

    fn remove_unused_informers(&mut self, batch: &mut Batch) {
        let of_sources = self.sources.values().flat_map(WatchSource::all_informers);
        let of_caches = self.read_caches.values().map(|cache| &cache.informer);
        let used: HashSet<_> = of_sources.chain(of_caches).map(|informer| &informer.id).collect();
        for (_, unused) in self.informers.extract_if(|id, _| !used.contains(id)) {
            unused.informer.discard(batch);
        }
    }
}

impl Sources {
    pub fn new(
        cluster: Arc<Cluster>,
        store: Arc<BufferedStore>,
        redactor: Redactor,
        binding: Arc<ClusterBinding>,
    ) -> Arc<Self> {
        let context = Arc::new(Context {
            host: cluster,
            store,
            redactor,
            binding,
            lists: ListQueue::default(),
            changes: watch::Sender::default(),
        });
        Arc::new(Self {
            context,
            registry: Mutex::default(),
            missed_runs: MissedRuns::default(),
            loading: watch::Sender::default(),
        })
    }

    /// Lets informers connect. Call this after every rule has been restored, or a shared cursor could move past
    /// changes that a rule has not received.
    ///
    /// An informer that only `loading` rules use goes on waiting, since their first versions may not want what the
    /// saved watches did. Later calls can only take rules out of `loading`.
    pub fn start(&self, mut loading: Loading) {
        self.loading.send_if_modified(|before| {
            loading.retain(|rule, _| before.as_ref().is_none_or(|before| before.contains_key(rule)));
            before.replace(loading) != *before
        });
    }

    /// Waits until the first versions of the rules with schedules have loaded.
    pub(super) async fn schedules_loaded(&self) {
        let has_no_schedule = |loading: &Loading| !loading.values().any(|has_schedule| *has_schedule);
        // The sender is in `self`, so the channel cannot close.
        let _ = self.loading.subscribe().wait_for(|loading| loading.as_ref().is_some_and(has_no_schedule)).await;
    }

    /// Stops every source and informer, and leaves their records in the store.
    pub fn stop(&self) {
        *self.registry.lock() = Registry::default();
    }

    /// Changes the registry and the store in one batch, and removes the informers that are left unused.
    pub(super) fn edit(
        &self,
        change: impl FnOnce(&mut Registry, &mut Batch) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        let mut registry = self.registry.lock();
        let mut batch = Batch::default();
        change(&mut registry, &mut batch)?;
        registry.remove_unused_informers(&mut batch);
        self.context.store.stage(batch);
        // A new subscription to a synced informer must join before that informer's next change.
        for informer in registry.informers() {
            informer.advance_subscriptions()?;
        }
        self.context.notify_changed();
        Ok(())
    }

    /// Returns the informer for `spec`, and starts it if there is none.
    pub(super) fn informer(&self, registry: &mut Registry, spec: InformerSpec) -> Result<Arc<Informer>, StoreError> {
        if let Some(running) = registry.informers.get(&spec.id()) {
            return Ok(running.informer.clone());
        }
        let informer = Informer::open(self.context.clone(), spec)?;
        // These are separate tasks so that a watch event wakes only the first.
        let tasks = [
            self.spawn_once_started(&informer, list_watch::run(informer.clone())),
            self.spawn_once_started(&informer, informer.clone().run_sweeps()),
        ];
        INFORMERS.fetch_add(1, Relaxed);
        registry.informers.insert(informer.id.clone(), RunningInformer { informer: informer.clone(), _tasks: tasks });
        Ok(informer)
    }

    fn spawn_once_started(
        &self,
        informer: &Arc<Informer>,
        work: impl Future<Output = Result<(), StoreError>> + Send + 'static,
    ) -> AbortOnDropHandle<()> {
        let (mut loading, mut changes) = (self.loading.subscribe(), self.context.changes.subscribe());
        let informer = informer.clone();
        let is_wanted = move |loading: &Loading| {
            let state = informer.state.lock();
            state.rules().next().is_none() || state.rules().any(|rule| !loading.contains_key(rule))
        };
        AbortOnDropHandle::new(tokio::spawn(async move {
            while !loading.borrow_and_update().as_ref().is_some_and(&is_wanted) {
                tokio::select! {
                    Ok(()) = loading.changed() => {}
                    _ = changes.changed() => {}
                }
            }
            // The work ends only if the store fails, and the store's error stops the host.
            let _ = work.await;
        }))
    }
}
