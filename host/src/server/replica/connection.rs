//! A replica's connection to NATS: joining the instance, noticing outages, and caching the catalog.

use std::time::{Duration, Instant};

use anyhow::bail;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::catalog::LeaseLocation;
use super::{Catalog, ChangeSignal, Settings};
use crate::k8s::Cluster;
use crate::model::object::Redactor;
use crate::store::nats::{Nats, NatsError};

const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// During an outage, every check reads the catalog.
const CHECKS_PER_CATALOG_READ: u64 = 5;

pub struct NatsConnection {
    state: Mutex<State>,
    catalog: watch::Sender<Catalog>,
    changes: ChangeSignal,
}

#[derive(Default)]
struct State {
    /// Set once the replica has joined.
    nats: Option<Nats>,
    outage: Option<Outage>,
}

/// NATS is unavailable or, before the replica has joined, the API server is.
#[derive(Clone)]
pub struct Outage {
    pub cause: String,
    pub since: Instant,
}

impl NatsConnection {
    pub(super) fn new(changes: ChangeSignal) -> Self {
        Self { state: Mutex::default(), catalog: watch::Sender::default(), changes }
    }

    /// Returns the client. Fails until the replica has joined.
    pub fn nats(&self) -> anyhow::Result<Nats> {
        let state = self.state.lock();
        match (&state.nats, &state.outage) {
            (Some(nats), _) => Ok(nats.clone()),
            (None, Some(outage)) => bail!("{}", outage.cause),
            (None, None) => bail!("starting"),
        }
    }

    pub fn outage(&self) -> Option<Outage> {
        self.state.lock().outage.clone()
    }

    /// Returns the catalog as last read. The result is a read lock, so drop it promptly.
    pub fn catalog(&self) -> watch::Ref<'_, Catalog> {
        self.catalog.borrow()
    }

    pub fn watch_catalog(&self) -> watch::Receiver<Catalog> {
        self.catalog.subscribe()
    }

    pub fn set_catalog(&self, catalog: Catalog) {
        if self.catalog.send_if_modified(|cached| std::mem::replace(cached, catalog) != *cached) {
            self.changes.notify();
        }
    }

    /// Connects, and binds the catalog to this cluster and namespace. Retries for as long as an outage lasts.
    pub async fn join(&self, settings: &Settings, cluster: &Cluster) -> Result<Nats, NatsError> {
        let nats = self.retry(|| settings.nats.connect()).await?;
        let identify = || async { cluster.identity().await.map_err(|error| NatsError::Unavailable(error.to_string())) };
        let leases =
            LeaseLocation { cluster: self.retry(identify).await?, namespace: cluster.default_namespace().to_owned() };
        let bind = || Catalog::update(&nats, |catalog| bind_catalog(catalog, &leases, settings.host.rebaseline));
        self.set_catalog(self.retry(bind).await?);
        *self.state.lock() = State { nats: Some(nats.clone()), outage: None };
        Ok(nats)
    }

    async fn retry<T, F: Future<Output = Result<T, NatsError>>>(&self, step: impl Fn() -> F) -> Result<T, NatsError> {
        loop {
            match step().await {
                Err(NatsError::Unavailable(cause)) => self.record_outage(cause),
                result => return result,
            }
            tokio::time::sleep(CHECK_INTERVAL).await;
        }
    }

    /// Keeps the cached catalog and the outage up to date. Returns only if this version cannot use the catalog.
    pub async fn monitor(&self, nats: &Nats) -> NatsError {
        let mut checks = 0;
        loop {
            tokio::time::sleep(CHECK_INTERVAL).await;
            checks += 1;
            let is_healthy = nats.check_connected().is_ok() && self.outage().is_none();
            if is_healthy && checks % CHECKS_PER_CATALOG_READ != 0 {
                continue;
            }
            match Catalog::read(nats).await {
                Ok(catalog) => {
                    self.set_catalog(catalog);
                    self.clear_outage();
                }
                Err(NatsError::Unavailable(cause)) => self.record_outage(cause),
                Err(error) => return error,
            }
        }
    }

    fn record_outage(&self, cause: String) {
        let mut state = self.state.lock();
        let since = match &state.outage {
            Some(outage) if outage.cause == cause => return,
            Some(outage) => outage.since,
            None => Instant::now(),
        };
        state.outage = Some(Outage { cause: cause.clone(), since });
        drop(state);
        tracing::error!("waiting: {cause}. Nothing is acted on, and nothing is lost");
        self.changes.notify();
    }

    fn clear_outage(&self) {
        let outage = self.state.lock().outage.take();
        if outage.is_some() {
            tracing::info!("NATS answers again");
            self.changes.notify();
        }
    }
}

/// Records where the Leases are, and fills in a new catalog. Fails if the catalog names another location.
fn bind_catalog(catalog: &mut Catalog, leases: &LeaseLocation, rebaseline: bool) -> Result<(), String> {
    catalog.check_not_importing()?;
    match &catalog.lease_location {
        Some(saved) if saved.namespace == leases.namespace && !saved.cluster.differs_from(&leases.cluster) => {
            let cluster = leases.cluster.clone().completed_by(&saved.cluster);
            catalog.lease_location = Some(LeaseLocation { cluster, ..leases.clone() });
        }
        Some(saved) if !rebaseline => {
            return Err(format!(
                "the state in NATS belongs to replicas in another cluster or namespace (the namespace {} at {}); use another --instance-id, or stop those and pass --rebaseline to take it over",
                saved.namespace,
                saved.cluster.address()
            ));
        }
        _ => catalog.lease_location = Some(leases.clone()),
    }
    if catalog.redaction_key.is_empty() {
        catalog.redaction_key = hex::encode(Redactor::random_key().map_err(|error| error.to_string())?);
    }
    Ok(())
}
