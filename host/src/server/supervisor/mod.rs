//! Runs a host: one pipeline for each rule, with new versions swapped in as they load.

mod housekeeping;
mod loads;
mod removal;
mod resources;
mod results;
mod rule_set;
mod rule_tasks;
mod slot;
mod status;
mod webhooks;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::anyhow;
use tokio::sync::{mpsc, watch};

pub use self::removal::{forget_in, no_state};
pub use self::resources::{Release, ResourceReport};
pub use self::results::{LoadOutcome, LoadResult, Loader};
use self::rule_set::RuleSet;
pub use self::status::{PluginStatus, RemovedRule, RuleMetrics, RuleStatus, State, Status};
use self::webhooks::WebhookIntake;
use super::http::webhooks::{WebhookCall, WebhookReceiver, WebhookResponse};
use crate::k8s::Cluster;
use crate::model::event::ResyncReason;
use crate::model::names::tenant_of;
use crate::model::object::Redactor;
use crate::pipeline::observer::PipelineObserver;
use crate::pipeline::rule_config_maps::RuleConfigMaps;
use crate::pipeline::runtime::RuleRuntime;
use crate::pipeline::services::Services;
use crate::plugin::Runtime;
use crate::rule::Scan;
use crate::store::history::History;
use crate::store::{Batch, BufferedStore, HALF_IMPORTED, keys};

/// When the host stops, this is how long actions that have begun get to finish, and then the last commit.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a host with a temporary store then takes to remove its finalizers.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(60);
const TENANT_START_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Options {
    /// Performs no action. The store must be a temporary one.
    pub dry_run: bool,
    /// Takes over a store that belongs to another cluster.
    pub rebaseline: bool,
    /// How long the state of a rule that has vanished is kept.
    pub forget_after: Duration,
    /// Whether a port is open for webhook sources.
    pub takes_webhooks: bool,
    /// The store ends with the process, so the host removes its finalizers when it stops.
    pub is_temporary: bool,
    pub rule_config_maps: Arc<RuleConfigMaps>,
    pub history: Arc<History>,
    /// Is told what becomes of every event.
    pub observer: Arc<dyn PipelineObserver>,
}

/// Open and run a host on one thread, which becomes the pipeline's. Other threads may only read its status.
pub struct Host {
    pub services: Arc<Services>,
    pub history: Arc<History>,
    plugins: Arc<Runtime>,
    rules: RuleSet,
    webhooks: WebhookIntake,
    opened_at: Instant,
}

impl Host {
    /// Restores every rule that the store knows. They collect events, and act once a version has loaded.
    pub fn open(
        cluster: Arc<Cluster>,
        store: Arc<BufferedStore>,
        plugins: Arc<Runtime>,
        options: Options,
    ) -> anyhow::Result<Arc<Self>> {
        anyhow::ensure!(store.get(keys::IMPORTING)?.is_none(), HALF_IMPORTED);
        let redactor = open_redactor(&store)?;
        let services = Services::open(
            cluster,
            store,
            redactor,
            options.rule_config_maps.clone(),
            options.rebaseline,
            options.is_temporary,
        )?;
        let history = options.history.clone();
        let rules = RuleSet::restore(services.clone(), options)?;
        Ok(Arc::new(Self {
            webhooks: WebhookIntake::new(services.clone()),
            services,
            history,
            plugins,
            rules,
            opened_at: Instant::now(),
        }))
    }

    /// Runs until `stop` or a fatal error, and then saves what it can.
    pub async fn run(
        &self,
        first: Scan,
        scans: mpsc::Receiver<Scan>,
        stop: impl Future<Output = ()>,
    ) -> anyhow::Result<()> {
        let Services { store, binding, sources, .. } = &*self.services;
        let ended = tokio::select! {
            biased;
            error = store.fatal_error() => Err(anyhow!(error)),
            error = binding.mismatch() => Err(anyhow!(error)),
            () = stop => Ok(()),
            Err(error) = self.rules.follow(first, scans, self.plugins.clone()) => Err(error.into()),
            Err(error) = housekeeping::collect_garbage(store) => Err(error.into()),
            Err(error) = housekeeping::remove_orphaned_finalizers(&self.services, &self.rules) => Err(error.into()),
        };
        sources.stop();
        let workers_stopped = self.rules.stop_workers();
        ended?;
        if tokio::time::timeout(SHUTDOWN_TIMEOUT, workers_stopped).await.is_err() {
            tracing::warn!("some actions have not finished; they resume at the next start");
        }
        self.rules.lock().slots.clear();
        if self.services.is_temporary {
            self.release_finalizers().await?;
        }
        if tokio::time::timeout(SHUTDOWN_TIMEOUT, store.close()).await.is_err() {
            let cause = store.intake_error().unwrap_or("the disk is too slow".into());
            anyhow::bail!("the latest changes were not saved ({cause}); the next start picks up from before them");
        }
        Ok(())
    }

    async fn release_finalizers(&self) -> anyhow::Result<()> {
        let released = tokio::time::timeout(RELEASE_TIMEOUT, housekeeping::remove_each(&self.services, &self.rules));
        let cause = match released.await {
            Ok(result) => result?.pop_last().map(|(rule, failure)| format!("rule `{rule}`: {failure}")),
            Err(_) => Some("it takes too long".to_owned()),
        };
        cause.map_or(Ok(()), |cause| {
            Err(anyhow!("some finalizers are left ({cause}); `kreflex release` takes them off"))
        })
    }

    /// Deletes a removed rule's state at once. Returns the number of its dead letters, which stay.
    pub async fn forget(&self, rule: &str) -> anyhow::Result<usize> {
        self.rules.forget(rule).await
    }

    /// Gives each object of the rule's watches a `Resync`. Returns the number of watches.
    pub async fn resync(&self, name: &str) -> anyhow::Result<usize> {
        let Some(rule) = self.rule_runtime(name).and_then(|runtime| runtime.rule()) else {
            anyhow::bail!("no version of the rule `{name}` runs; `kreflex status` says why");
        };
        let watches = rule.watches().count();
        anyhow::ensure!(watches > 0, "the rule `{name}` has no watch, so there is nothing to resync");
        let Services { sources, store, .. } = &*self.services;
        sources.resync(name, ResyncReason::Manual);
        store.wait_until_saved(store.stage(Batch::default())).await;
        Ok(watches)
    }

    pub fn rule_runtime(&self, rule: &str) -> Option<Arc<RuleRuntime>> {
        self.rules.runtime(rule)
    }

    /// The rules that have state here, vanished ones too.
    pub fn rule_names(&self) -> BTreeSet<String> {
        self.rules.lock().slots.keys().map(|name| name.to_string()).collect()
    }

    pub fn status(&self) -> Status {
        status::of_host(&self.rules.lock(), &self.services, self.rules.forget_after())
    }

    /// Returns the rules that keep the host from being ready. A Rule object does so only just after the start, since no
    /// tenant may take the host out of its Service.
    pub fn starting_rules(&self) -> Vec<String> {
        let has_just_started = self.opened_at.elapsed() < TENANT_START_TIMEOUT;
        let starting = self.status().rules.into_iter().filter(|rule| rule.starting).map(|rule| rule.name);
        starting.filter(|name| has_just_started || tenant_of(name).is_none()).collect()
    }

    pub fn resource_reports(&self) -> Vec<ResourceReport> {
        resources::reports(&self.rules.lock(), &self.services)
    }

    /// Covers the same rules as `status`.
    pub fn rule_metrics(&self) -> Vec<RuleMetrics> {
        let of_rule = |status: RuleStatus| RuleMetrics {
            runtime: self.rule_runtime(&status.name),
            watch_silences: self.services.sources.watch_silences(&status.name),
            status,
        };
        self.status().rules.into_iter().map(of_rule).collect()
    }
}

/// The key is stored, so that a Secret's redacted values are the same after a restart.
fn open_redactor(store: &BufferedStore) -> anyhow::Result<Redactor> {
    let key = match store.get(keys::REDACTION)? {
        Some(key) => key.to_vec(),
        None => Redactor::random_key()?.to_vec(),
    };
    let redactor = Redactor::new(&key);
    store.write(|batch| batch.put(keys::REDACTION.to_owned(), key));
    Ok(redactor)
}

impl Loader for Host {
    fn load_changes(&self) -> watch::Receiver<()> {
        self.rules.load_changes.subscribe()
    }

    fn load_results(&self) -> Vec<LoadResult> {
        let rules = self.rules.lock();
        let named = rules.slots.values().filter_map(LoadResult::of_slot);
        named.chain(rules.unnamed_errors.iter().map(LoadResult::of_unnamed)).collect()
    }

    fn has_load_errors(&self) -> bool {
        self.rules.lock().slots.values().any(|slot| slot.error.is_some() && slot.record().uid.is_none())
    }

    fn set_configmaps_error(&self, error: Option<String>) {
        self.rules.lock().configmaps_error = error;
    }
}

#[async_trait::async_trait]
impl WebhookReceiver for Host {
    async fn receive(&self, call: WebhookCall) -> WebhookResponse {
        self.webhooks.receive(&self.rules, call).await.unwrap_or_else(|rejection| rejection)
    }
}
