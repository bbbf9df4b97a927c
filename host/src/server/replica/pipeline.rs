//! Runs a shard's host on a thread and a runtime of its own. Shards then use several cores, a busy
//! one delays no Lease, and dropping the runtime is sure to end all that the host began.

use std::sync::Arc;

use anyhow::anyhow;
use tokio::runtime::{Builder, Handle};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::{Replica, Running, desk, placement};
use crate::model::names::Shard;
use crate::server::reload::RuleSources;
use crate::server::supervisor::Host;
use crate::store::jetstream::{Claim, JetStream};
use crate::store::nats::Nats;
use crate::store::{BufferedStore, keys};

/// Rules are parsed and plugins run on it.
const STACK: usize = 16 << 20;

pub struct Pipeline {
    stop: CancellationToken,
    abort: CancellationToken,
    ended: oneshot::Receiver<anyhow::Result<()>>,
}

struct Job {
    replica: Arc<Replica>,
    nats: Nats,
    origins: RuleSources,
    shard: Shard,
    stop: CancellationToken,
    /// The replica's own thread, which answers peers however busy the shard is.
    main: Handle,
}

impl Pipeline {
    pub fn start(
        replica: &Arc<Replica>,
        nats: &Nats,
        origins: &RuleSources,
        shard: &Shard,
        claim: Claim,
    ) -> std::io::Result<Self> {
        let (report, ended) = oneshot::channel();
        let pipeline = Self { stop: CancellationToken::new(), abort: CancellationToken::new(), ended };
        let (replica, nats, origins, shard) = (replica.clone(), nats.clone(), origins.clone(), shard.clone());
        let job = Job { replica, nats, origins, shard, stop: pipeline.stop.clone(), main: Handle::current() };
        let abort = pipeline.abort.clone();
        let thread = std::thread::Builder::new().name(format!("shard-{}", job.shard)).stack_size(STACK);
        thread.spawn(move || report.send(job.work(claim, &abort)))?;
        Ok(pipeline)
    }

    pub async fn ended(&mut self) -> anyhow::Result<()> {
        (&mut self.ended).await.unwrap_or_else(|_| Err(anyhow!("the shard's host failed; please report this as a bug")))
    }

    /// Lets actions finish, and saves all that it can.
    pub async fn stop(mut self) -> anyhow::Result<()> {
        self.stop.cancel();
        self.ended().await
    }

    pub async fn abort(mut self) {
        self.abort.cancel();
        let _ = self.ended().await;
    }
}

impl Job {
    fn work(self, claim: Claim, abort: &CancellationToken) -> anyhow::Result<()> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let (copy, _folder) = self.replica.scratch.store()?;
        let ended = runtime.block_on(abort.run_until_cancelled(async {
            let Some(store) = self.stop.run_until_cancelled(JetStream::open(claim, copy)).await else { return Ok(()) };
            let store = BufferedStore::open(Box::new(store?), self.replica.settings.state_limit)?;
            self.run(&Tenancy { job: &self, store }).await
        }));
        runtime.shutdown_background();
        ended.unwrap_or(Ok(()))
    }

    async fn run(&self, Tenancy { store, .. }: &Tenancy<'_>) -> anyhow::Result<()> {
        let Self { replica, nats, origins, shard, stop, .. } = self;
        let redaction = hex::decode(&replica.catalog.borrow().redaction).unwrap_or_default();
        if store.get(keys::REDACTION)?.is_none() && !redaction.is_empty() {
            store.write(|batch| batch.put(keys::REDACTION.to_owned(), redaction));
        }
        let cluster = replica.cluster.with_new_connections();
        let host = Host::open(cluster, store.clone(), replica.runtime.clone(), replica.settings.host.clone())?;
        let (sender, mut scans) = mpsc::channel(1);
        let run = async {
            let Some(Some(first)) = stop.run_until_cancelled(scans.recv()).await else { return Ok(()) };
            let running = Running { replica: replica.name.clone(), host: host.clone(), thread: Handle::current() };
            let _door = AbortOnDropHandle::new(self.main.spawn(desk::serve_shard(
                nats.clone(),
                shard.clone(),
                running.clone(),
            )));
            replica.update_seat(shard, |seat| (seat.running, seat.problem, seat.failure) = (Some(running), None, None));
            host.run(first, scans, stop.cancelled()).await
        };
        tokio::select! {
            ended = run => ended,
            Err(error) = placement::supply(replica, nats, origins, shard, &host, sender) => Err(error),
        }
    }
}

/// Lets go of the store however the host ends.
struct Tenancy<'a> {
    job: &'a Job,
    store: Arc<BufferedStore>,
}

impl Drop for Tenancy<'_> {
    fn drop(&mut self) {
        self.job.replica.update_seat(&self.job.shard, |seat| seat.running = None);
        self.store.abandon();
    }
}
