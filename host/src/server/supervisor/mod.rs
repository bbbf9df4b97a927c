//! Runs a host: keeps one pipeline for each rule, and swaps in new versions as they load.

mod catch_up;
mod duties;
mod loads;
mod reconcile;
mod results;
mod status;
mod vitals;
mod webhooks;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::anyhow;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use self::loads::Loads;
pub use self::results::{LoadOutcome, LoadResult, Loader};
pub use self::status::{RuleStatus, State, Status};
pub use self::vitals::RuleMetrics;
use self::webhooks::Webhooks;
use crate::k8s::Cluster;
use crate::model::names::Shard;
use crate::model::object::Redactor;
use crate::pipeline::delivery;
use crate::pipeline::delivery::Services;
use crate::pipeline::journal::Journal;
use crate::pipeline::observer::Observer;
use crate::pipeline::source::{ClusterBinding, EventSink, Sources};
use crate::plugin::Runtime;
use crate::rule::cel::Expression;
use crate::rule::{Diagnostic, Scan};
use crate::store::{BufferedStore, HALF_IMPORTED, StoreError, keys, rule_state};
use crate::util::clock;
use crate::util::clock::Millis;

/// How long actions that have begun get to finish when the host stops.
const GRACE: Duration = Duration::from_secs(5);
const TIDYING: Duration = Duration::from_secs(30);
const TIDYINGS_PER_EXPIRY: u64 = 20;

#[derive(Clone)]
pub struct Options {
    pub dry_run: bool,
    pub rebaseline: bool,
    /// How long a rule that has vanished keeps its place.
    pub forget_after: Duration,
    /// Whether a port is open for webhook sources.
    pub takes_webhooks: bool,
    /// See [`catch_up`].
    pub catches_up: bool,
}

pub struct Host {
    pub services: Arc<Services>,
    options: Options,
    runtime: Arc<Runtime>,
    binding: Arc<ClusterBinding>,
    sources: Arc<Sources>,
    rules: Mutex<Rules>,
    load_changes: watch::Sender<()>,
    /// Signals that a rule has been removed.
    removals: tokio::sync::Notify,
    webhooks: Webhooks,
    stopping: CancellationToken,
    deliveries: TaskTracker,
}

#[derive(Default)]
struct Rules {
    slots: BTreeMap<Arc<str>, Slot>,
    /// Documents so broken that they cannot be tied to any rule.
    unnamed_errors: Vec<Diagnostic>,
    /// Those of the last scan, so that each is logged once.
    warnings: Vec<String>,
    is_scanned: bool,
    /// Why the rules in ConfigMaps may be out of date.
    unread: Option<String>,
}

/// A rule's place, which outlasts its versions.
struct Slot {
    journal: Arc<Journal>,
    record: Record,
    /// The fingerprint of the version in the folder, if its text is right.
    wanted: Option<String>,
    /// Why the version in the folder does not run.
    error: Option<String>,
    /// The paths of that version's webhooks.
    wanted_paths: Vec<String>,
    /// Since when it has been waiting to swap its sources.
    catching_up: Option<Instant>,
    _delivery: AbortOnDropHandle<()>,
    _duties: AbortOnDropHandle<Result<(), StoreError>>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Record {
    file: String,
    /// Its `delivery.key`, to keep events in order while the rule cannot load.
    key: Option<String>,
    vanished: Option<Millis>,
    /// The shard that its label asks for, which is where an import puts it.
    #[serde(default)]
    shard: Shard,
}

impl Slot {
    fn sink(&self) -> Arc<dyn EventSink> {
        self.journal.clone()
    }

    fn update(&mut self, change: impl FnOnce(&mut Record)) {
        let before = self.record.clone();
        change(&mut self.record);
        if self.record != before {
            self.journal.store.write(|batch| batch.put_json(keys::rule(&self.journal.name), &self.record));
        }
    }

    fn came_from(&self, file: &Path) -> bool {
        self.record.file == file.to_string_lossy()
    }
}

impl Host {
    /// Brings back every rule that the store knows, ready to collect events but not yet to act.
    pub fn open(
        cluster: Arc<Cluster>,
        store: Arc<BufferedStore>,
        runtime: Arc<Runtime>,
        options: Options,
    ) -> anyhow::Result<Arc<Self>> {
        anyhow::ensure!(store.get(keys::IMPORTING)?.is_none(), HALF_IMPORTED);
        let key = match store.get(keys::REDACTION)? {
            Some(key) => key.to_vec(),
            None => Redactor::random_key()?.to_vec(),
        };
        let redactor = Redactor::new(&key);
        store.write(|batch| batch.put(keys::REDACTION.to_owned(), key));
        let binding = ClusterBinding::open(cluster.clone(), store.clone(), options.rebaseline)?;
        let host = Arc::new(Self {
            sources: Sources::new(cluster.clone(), store.clone(), redactor.clone(), binding.clone()),
            services: Services::new(cluster, store.clone(), redactor, options.dry_run),
            rules: Mutex::default(),
            load_changes: watch::Sender::new(()),
            removals: tokio::sync::Notify::new(),
            webhooks: Webhooks::default(),
            stopping: CancellationToken::new(),
            deliveries: TaskTracker::new(),
            options,
            runtime,
            binding,
        });
        host.services.sources.get_or_init(|| host.sources.clone());
        for (name, record) in store.all_json(keys::RULES)? {
            let slot = host.new_slot(name.into(), record)?;
            host.sources.restore(&slot.journal.name, &slot.sink())?;
            host.rules.lock().slots.insert(slot.journal.name.clone(), slot);
        }
        Ok(host)
    }

    fn new_slot(&self, name: Arc<str>, record: Record) -> Result<Slot, StoreError> {
        let key = record.key.as_deref().and_then(|source| Expression::on_event(source).ok()).map(Arc::new);
        let journal = Journal::open(name, self.services.store.clone(), key, Observer::new(self.services.tap.clone()))?;
        let delivery = delivery::deliver(journal.clone(), self.services.clone(), self.stopping.clone());
        let (binding, stopping) = (self.binding.clone(), self.stopping.clone());
        let task = self.deliveries.spawn(async move {
            if stopping.run_until_cancelled(binding.confirmed()).await.is_some() {
                delivery.await;
            }
        });
        let duties = tokio::spawn(duties::attend(journal.clone(), self.sources.clone(), self.binding.clone()));
        Ok(Slot {
            _duties: AbortOnDropHandle::new(duties),
            journal,
            record,
            wanted: None,
            error: None,
            wanted_paths: Vec::new(),
            catching_up: None,
            _delivery: AbortOnDropHandle::new(task),
        })
    }

    pub fn rule_runtime(&self, rule: &str) -> Option<Arc<Journal>> {
        self.rules.lock().slots.get(rule).map(|slot| slot.journal.clone())
    }

    /// Those that have a place here, vanished ones too.
    pub fn rule_names(&self) -> BTreeSet<String> {
        self.rules.lock().slots.keys().map(|name| name.to_string()).collect()
    }

    /// Runs until `stop` or a fatal error, and then saves what it can.
    pub async fn run(
        &self,
        first: Scan,
        scans: mpsc::Receiver<Scan>,
        stop: impl Future<Output = ()>,
    ) -> anyhow::Result<()> {
        let store = &self.services.store;
        let ended = tokio::select! {
            biased;
            damage = store.fatal_error() => Err(anyhow!(damage)),
            refusal = self.binding.mismatch() => Err(anyhow!(refusal)),
            () = stop => Ok(()),
            Err(error) = self.follow(first, scans) => Err(error.into()),
            Err(error) = self.tidy() => Err(error.into()),
            Err(error) = self.release_for_removed_rules() => Err(error.into()),
        };
        self.sources.stop();
        self.stopping.cancel();
        self.deliveries.close();
        ended?;
        if tokio::time::timeout(GRACE, self.deliveries.wait()).await.is_err() {
            tracing::warn!("some actions have not finished; they resume at the next start");
        }
        self.rules.lock().slots.clear();
        tokio::time::timeout(GRACE, store.close()).await.map_err(|_| {
            anyhow!(
                "the latest changes were not saved ({}); the next start picks up from before them",
                store.intake_error().unwrap_or("the disk is too slow".into())
            )
        })
    }

    async fn follow(&self, first: Scan, mut scans: mpsc::Receiver<Scan>) -> Result<(), StoreError> {
        let mut loads = Loads::new(self.runtime.clone());
        self.take_scan(first, &mut loads)?;
        self.rules.lock().is_scanned = true;
        loop {
            self.load_changes.send_replace(());
            // Not before the first versions are in: they may no longer want what the saved ones did.
            if loads.is_empty() {
                self.sources.start();
            }
            let patience = clock::millis(self.options.forget_after);
            let next_removal = self
                .rules
                .lock()
                .slots
                .iter()
                .filter_map(|(name, slot)| Some((slot.record.vanished? + patience, name.clone())))
                .min();
            let (due, leaving) = next_removal.unzip();
            tokio::select! {
                Some(scan) = scans.recv() => self.take_scan(scan, &mut loads)?,
                loaded = loads.next() => self.take_version(loaded)?,
                () = tokio::time::sleep(catch_up::POLL), if self.is_catching_up() => self.go_on_catching_up()?,
                () = tokio::time::sleep(clock::until(due.unwrap_or_default())), if due.is_some() => self.remove(leaving.unwrap_or_default()).await?,
            }
        }
    }

    async fn remove(&self, name: Arc<str>) -> Result<(), StoreError> {
        let Some(slot) = self.rules.lock().slots.remove(&name) else {
            return Ok(());
        };
        self.sources.configure(&name, &[], &slot.sink())?;
        let journal = slot.journal.clone();
        drop(slot);
        self.services.metrics.forget(&name);
        journal.retire().await?;
        self.sources.drop_read_caches(&name, true)?;
        self.services.store.clear(&keys::rule_meta(&name, "")).await?;
        self.removals.notify_one();
        self.services.store.clear(&keys::rule_state(&name, "")).await?;
        self.services.store.write(|batch| batch.delete(keys::rule(&name)));
        tracing::info!(rule = %name, "rule removed");
        Ok(())
    }

    /// Deletes the objects of feeds that have ended, and state that has expired.
    async fn tidy(&self) -> Result<(), StoreError> {
        let store = &self.services.store;
        for round in 0.. {
            while let Some((key, _)) = store.page(keys::TRASH, "", 1, false)?.pop() {
                store.clear(&key[keys::TRASH.len()..]).await?;
                store.write(|batch| batch.delete(key));
            }
            if round % TIDYINGS_PER_EXPIRY == 0 {
                rule_state::drop_expired(store).await?;
            }
            tokio::time::sleep(TIDYING).await;
        }
        Ok(())
    }
}
