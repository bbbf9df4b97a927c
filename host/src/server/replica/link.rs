//! Joins the installation in NATS, and keeps track of whether NATS answers.

use std::time::{Duration, Instant};

use super::Replica;
use crate::model::object::Redactor;
use crate::server::replica::{Catalog, LeaseLocation};
use crate::store::nats::{Nats, NatsError};

const TICK: Duration = Duration::from_secs(1);
const TICKS_PER_READ: u64 = 5;

#[derive(Default)]
pub struct Link {
    /// Set once the replica has joined.
    nats: Option<Nats>,
    /// Why it cannot take part, and since when.
    trouble: Option<(String, Instant)>,
}

impl Replica {
    pub(super) fn nats(&self) -> Result<Nats, String> {
        let link = self.link.lock();
        link.nats.clone().ok_or_else(|| link.trouble.clone().map_or("starting".to_owned(), |(cause, _)| cause))
    }

    pub(super) fn trouble(&self) -> Option<(String, Instant)> {
        self.link.lock().trouble.clone()
    }

    /// Keeps trying, unless NATS refuses.
    pub(super) async fn join(&self) -> Result<Nats, NatsError> {
        let settings = &self.settings;
        let nats = self.persist(|| Nats::connect(&settings.address, &settings.nats, &settings.instance)).await?;
        let identity = || async { self.cluster.identity().await.map_err(|error| NatsError::Away(error.to_string())) };
        let home = LeaseLocation {
            cluster: self.persist(identity).await?,
            namespace: self.cluster.default_namespace().to_owned(),
        };
        self.note_catalog(self.persist(|| Catalog::update(&nats, |catalog| self.enter(catalog, &home))).await?);
        *self.link.lock() = Link { nats: Some(nats.clone()), trouble: None };
        tracing::info!(replica = %self.name, "connected to NATS");
        Ok(nats)
    }

    async fn persist<T, F: Future<Output = Result<T, NatsError>>>(&self, step: impl Fn() -> F) -> Result<T, NatsError> {
        loop {
            match step().await {
                Err(NatsError::Away(cause)) => self.note_trouble(Some(cause)),
                ended => return ended,
            }
            tokio::time::sleep(TICK).await;
        }
    }

    fn enter(&self, catalog: &mut Catalog, home: &LeaseLocation) -> Result<(), String> {
        catalog.check_whole()?;
        let is_ours =
            |saved: &LeaseLocation| saved.namespace == home.namespace && !saved.cluster.differs_from(&home.cluster);
        match &catalog.home {
            Some(saved) if is_ours(saved) => {}
            Some(saved) if !self.settings.host.rebaseline => {
                return Err(format!(
                    "the state in NATS belongs to replicas in another cluster or namespace (the namespace {} at {}); use another --instance-id, or stop those and pass --rebaseline to take it over",
                    saved.namespace, saved.cluster.server
                ));
            }
            _ => catalog.home = Some(home.clone()),
        }
        if catalog.redaction.is_empty() {
            catalog.redaction = hex::encode(Redactor::random_key().map_err(|error| error.to_string())?);
        }
        Ok(())
    }

    /// Ends only if the catalog is no longer one that this version can use.
    pub(super) async fn keep_link(&self, nats: &Nats) -> NatsError {
        let mut ticks = 0;
        loop {
            tokio::time::sleep(TICK).await;
            ticks += 1;
            let is_well = nats.check_connected().is_ok() && self.trouble().is_none();
            if is_well && ticks % TICKS_PER_READ != 0 {
                continue;
            }
            match Catalog::read(nats).await {
                Ok(catalog) => {
                    self.note_catalog(catalog);
                    self.note_trouble(None);
                }
                Err(NatsError::Away(cause)) => self.note_trouble(Some(cause)),
                Err(refusal) => return refusal,
            }
        }
    }

    fn note_trouble(&self, cause: Option<String>) {
        let mut link = self.link.lock();
        let (before, since) = link.trouble.take().unzip();
        link.trouble = cause.clone().map(|cause| (cause, since.unwrap_or_else(Instant::now)));
        drop(link);
        if cause != before {
            match cause {
                Some(cause) => tracing::error!("waiting: {cause}. Nothing is acted on, and nothing is lost"),
                None => tracing::info!("NATS answers again"),
            }
            self.stir();
        }
    }
}
