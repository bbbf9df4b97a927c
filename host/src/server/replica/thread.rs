//! Runs a shard's host on its own pipeline thread, with its own Tokio runtime.
//!
//! Shards then use several cores, a busy shard delays no Lease renewal, and dropping the runtime ends
//! every task that the host started.

use std::sync::Arc;

use anyhow::anyhow;
use tokio::runtime::{Builder, Handle};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::shards::RunningShard;
use super::{Replica, assignment, routing};
use crate::model::names::Shard;
use crate::server::reload::RuleSources;
use crate::server::supervisor::Host;
use crate::store::jetstream::{JetStream, WriterClaim};
use crate::store::nats::Nats;
use crate::store::{BufferedStore, keys};

/// Parsing rules and running plugins need more stack than a thread has by default.
const STACK_BYTES: usize = 16 << 20;

pub struct ShardThread {
    stop: CancellationToken,
    abort: CancellationToken,
    result: oneshot::Receiver<anyhow::Result<()>>,
}

/// The part of a [`ShardThread`] that moves to the new thread.
struct Worker {
    replica: Arc<Replica>,
    nats: Nats,
    sources: RuleSources,
    shard: Shard,
    stop: CancellationToken,
    abort: CancellationToken,
    /// Accepts the peers' connections, however busy the shard is.
    main_thread: Handle,
}

impl ShardThread {
    pub fn start(
        replica: &Arc<Replica>,
        nats: &Nats,
        sources: &RuleSources,
        shard: &Shard,
        claim: WriterClaim,
    ) -> std::io::Result<Self> {
        let (result_sender, result) = oneshot::channel();
        let thread = Self { stop: CancellationToken::new(), abort: CancellationToken::new(), result };
        let worker = Worker {
            replica: replica.clone(),
            nats: nats.clone(),
            sources: sources.clone(),
            shard: shard.clone(),
            stop: thread.stop.clone(),
            abort: thread.abort.clone(),
            main_thread: Handle::current(),
        };
        let builder = std::thread::Builder::new().name(format!("shard-{shard}")).stack_size(STACK_BYTES);
        builder.spawn(move || result_sender.send(worker.run(claim)))?;
        Ok(thread)
    }

    /// Waits for the host to end.
    pub async fn join(&mut self) -> anyhow::Result<()> {
        let result = (&mut self.result).await;
        result.unwrap_or_else(|_| Err(anyhow!("the shard's host failed; please report this as a bug")))
    }

    /// Stops the host gracefully: running actions finish, and state is saved.
    pub async fn stop(mut self) -> anyhow::Result<()> {
        self.stop.cancel();
        self.join().await
    }

    /// Stops the host at once, and saves nothing more.
    pub async fn abort(mut self) {
        self.abort.cancel();
        let _ = self.join().await;
    }
}

impl Worker {
    fn run(self, claim: WriterClaim) -> anyhow::Result<()> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let (local_copy, _directory) = self.replica.scratch.store()?;
        let result = runtime.block_on(self.abort.run_until_cancelled(async {
            let Some(store) = self.stop.run_until_cancelled(JetStream::open(claim, local_copy)).await else {
                return Ok(());
            };
            let store = store?;
            // Commits block on a runtime of their own, which cannot start inside this one.
            let store = tokio::task::spawn_blocking(|| crate::store::migrate(&store).map(|()| store)).await??;
            let store = BufferedStore::open(Box::new(store), self.replica.settings.state_limit)?;
            let guard = StoreGuard { worker: &self, store };
            self.run_host(&guard.store).await
        }));
        runtime.shutdown_background();
        result.unwrap_or(Ok(()))
    }

    async fn run_host(&self, store: &Arc<BufferedStore>) -> anyhow::Result<()> {
        let Self { replica, nats, sources, shard, stop, .. } = self;
        let redaction_key = hex::decode(&replica.connection.catalog().redaction_key).unwrap_or_default();
        if store.get(keys::REDACTION)?.is_none() && !redaction_key.is_empty() {
            store.write(|batch| batch.put(keys::REDACTION.to_owned(), redaction_key));
        }
        let cluster = replica.cluster.with_new_connections();
        let host = Host::open(cluster, store.clone(), replica.runtime.clone(), replica.settings.host.clone())?;
        let (scan_sender, mut scans) = mpsc::channel(1);
        let run = async {
            let Some(Some(first)) = stop.run_until_cancelled(scans.recv()).await else { return Ok(()) };
            let running =
                RunningShard { replica: replica.name.clone(), host: host.clone(), pipeline_thread: Handle::current() };
            let listener = routing::serve_shard(nats.clone(), shard.clone(), running.clone());
            let _listener = AbortOnDropHandle::new(self.main_thread.spawn(listener));
            replica.shards.update(shard, |state| {
                state.running = Some(running);
                state.error = None;
                state.last_failure = None;
            });
            host.run(first, scans, stop.cancelled()).await
        };
        tokio::select! {
            result = run => result,
            Err(error) = assignment::send_rules(replica, nats, sources, shard, &host, scan_sender) => Err(error),
        }
    }
}

/// Marks the shard as not running and abandons its store, however the host ends.
struct StoreGuard<'a> {
    worker: &'a Worker,
    store: Arc<BufferedStore>,
}

impl Drop for StoreGuard<'_> {
    fn drop(&mut self) {
        self.worker.replica.shards.update(&self.worker.shard, |state| state.running = None);
        self.store.abandon();
    }
}
