//! A replica: one of several processes that share their rules and state through NATS.
//!
//! Rules are divided into shards. A shard is a whole [`Host`](supervisor::Host) whose store is a log
//! in NATS. One replica, the shard's leader, runs that host, and the others are standbys.
//!
//! A shard's leader is chosen in three steps:
//!
//! 1. **Balancing** proposes. Replicas announce what they lead and could lead ([`peers`]), and each
//!    computes the same preferred leader from that ([`spread`]). A leader steps down when another
//!    replica is preferred. A wrong result here only makes the load uneven.
//! 2. **Leader election** decides. The replica that acquires the shard's Kubernetes Lease ([`lease`])
//!    is the leader. The preferred replica tries as soon as the Lease is free, the others after a delay.
//! 3. **Fencing** enforces. A new leader claims the shard's log, which then refuses writes from
//!    earlier leaders. Actions wait for a write, so a leader that has lost its Lease unawares stops too.
//!
//! [`runner`] takes each shard through these steps, and [`thread`] runs its host. Any replica accepts
//! [`commands`] and [`webhooks`], and passes them to the leaders ([`routing`]).

mod assignment;
mod catalog;
mod commands;
mod connection;
mod lease;
mod peers;
mod routing;
mod rules;
mod runner;
mod shards;
mod spread;
mod status;
mod thread;
mod timing;
pub mod tunnel;
mod webhooks;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use self::catalog::Catalog;
use self::connection::NatsConnection;
use self::peers::Peers;
use self::rules::KnownRules;
use self::runner::ShardRunner;
use self::shards::{Role, Shards};
use self::spread::Presence;
pub use self::timing::ElectionTiming;
use crate::k8s::Cluster;
use crate::model::names::Shard;
use crate::plugin::Runtime;
use crate::server::reload::{RuleSources, Scans};
use crate::server::state_location::NatsLocation;
use crate::server::supervisor;
use crate::store::nats::Nats;
use crate::store::{Scratch, history};
use crate::util::digest;
use crate::util::units::Size;

/// How long a new replica listens for its peers, which respond at once, before it takes any shard.
const PEER_DISCOVERY_DELAY: Duration = Duration::from_millis(300);
const FINAL_ANNOUNCEMENT_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Settings {
    pub nats: NatsLocation,
    /// Applies to each shard separately.
    pub state_limit: Size,
    pub timing: ElectionTiming,
    pub host: supervisor::Options,
}

pub struct Replica {
    /// Unique to this process: a restart in the same pod gets another name.
    name: String,
    settings: Settings,
    cluster: Arc<Cluster>,
    runtime: Arc<Runtime>,
    scratch: Scratch,
    connection: NatsConnection,
    rules: KnownRules,
    peers: Peers,
    shards: Shards,
    changes: ChangeSignal,
    has_been_ready: AtomicBool,
    stopping: CancellationToken,
}

/// Wakes the replica's tasks when an input of balancing changes: the connection, the rules, a peer or a shard.
#[derive(Clone, Default)]
struct ChangeSignal(watch::Sender<()>);

impl ChangeSignal {
    fn notify(&self) {
        self.0.send_replace(());
    }

    fn subscribe(&self) -> watch::Receiver<()> {
        self.0.subscribe()
    }
}

impl Replica {
    pub fn new(cluster: Arc<Cluster>, runtime: Arc<Runtime>, settings: Settings) -> anyhow::Result<Arc<Self>> {
        let machine = std::env::var("HOSTNAME").unwrap_or_else(|_| "replica".to_owned());
        let changes = ChangeSignal::default();
        Ok(Arc::new(Self {
            name: format!("{machine}_{:.8}", digest::nonce()),
            scratch: Scratch::new()?,
            connection: NatsConnection::new(changes.clone()),
            rules: KnownRules::new(changes.clone()),
            peers: Peers::new(settings.timing, changes.clone()),
            shards: Shards::new(changes.clone()),
            changes,
            settings,
            cluster,
            runtime,
            has_been_ready: AtomicBool::new(false),
            stopping: CancellationToken::new(),
        }))
    }

    /// Runs until `stop` completes, and then hands this replica's shards over to its peers.
    pub async fn run(
        self: &Arc<Self>,
        sources: RuleSources,
        scans: Scans,
        stop: impl Future<Output = ()>,
    ) -> anyhow::Result<()> {
        let runners = TaskTracker::new();
        let participate = async {
            let nats = self.connection.join(&self.settings, &self.cluster).await?;
            tracing::info!(replica = %self.name, "connected to NATS");
            self.settings.host.history.set_location(history::Location::Nats(Box::new(nats.clone())));
            tokio::select! {
                error = self.connection.monitor(&nats) => Err(error),
                Err(error) = self.peers.exchange(&nats, &self.name, || self.announced_presence()) => Err(error),
                Err(error) = routing::serve_commands(self.clone(), &nats) => Err(error),
                () = self.start_runners(&nats, &sources, &runners) => Ok(()),
            }
        };
        let result = tokio::select! {
            result = participate => result,
            () = self.rules.follow(scans, &self.runtime) => Ok(()),
            // Announcements and commands continue until the shards have stopped.
            () = async { stop.await; self.stop_runners(&runners).await } => Ok(()),
        };
        self.stop_runners(&runners).await;
        if let Ok(nats) = self.connection.nats() {
            let presence = self.presence();
            let _ = tokio::time::timeout(FINAL_ANNOUNCEMENT_TIMEOUT, peers::announce_and_flush(&nats, &presence)).await;
        }
        Ok(result?)
    }

    /// Starts a runner for each shard that has a log or a rule, as shards appear. Never returns.
    async fn start_runners(self: &Arc<Self>, nats: &Nats, sources: &RuleSources, runners: &TaskTracker) {
        let mut changes = self.changes.subscribe();
        // A replica that knows of no peer would take every free shard.
        tokio::time::sleep(PEER_DISCOVERY_DELAY).await;
        loop {
            changes.mark_unchanged();
            if self.rules.is_scanned() {
                let with_log = self.connection.catalog().shards.clone();
                for shard in with_log.into_iter().chain(self.shards_with_rules()) {
                    if self.shards.try_add(&shard) {
                        runners.spawn(ShardRunner::new(self.clone(), nats.clone(), sources.clone(), shard).run());
                    }
                }
            }
            let _ = changes.changed().await;
        }
    }

    async fn stop_runners(&self, runners: &TaskTracker) {
        runners.close();
        self.stopping.cancel();
        self.changes.notify();
        runners.wait().await;
    }

    /// Returns this replica's rules, each with the shard that runs it.
    fn shards_by_rule(&self) -> BTreeMap<String, Shard> {
        let labels = self.rules.labels();
        let catalog = self.connection.catalog();
        labels.iter().map(|(rule, label)| (rule.clone(), catalog.shard_of(rule, label).clone())).collect()
    }

    fn shards_with_rules(&self) -> BTreeSet<Shard> {
        self.shards_by_rule().into_values().collect()
    }

    fn presence(&self) -> Presence {
        let is_stopping = self.stopping.is_cancelled();
        let is_connected = self.connection.outage().is_none();
        let with_rules = self.shards_with_rules();
        let mut presence = Presence { name: self.name.clone(), leads: BTreeSet::new(), can_run: BTreeSet::new() };
        for (shard, state) in self.shards.all() {
            let is_leader = state.role == Role::Leader;
            // A leader does not step down for an error, because its peers may have the same error.
            // A replica that is still compiling takes only a shard that nobody else does.
            let is_able = is_leader || (is_connected && state.error.is_none() && self.rules.is_compiled());
            if is_able && !is_stopping && with_rules.contains(&shard) {
                presence.can_run.insert(shard.clone());
            }
            if is_leader {
                presence.leads.insert(shard);
            }
        }
        presence
    }

    /// Returns the presence without the shards whose Lease has expired. Peers may lead those by now,
    /// and must not hand them back to a replica that cannot reach the API server.
    fn announced_presence(&self) -> Presence {
        let mut presence = self.presence();
        for (shard, state) in self.shards.all() {
            let has_expired = state.renewed_at.is_some_and(|at| at.elapsed() > self.settings.timing.lease_duration());
            if has_expired && presence.leads.remove(&shard) {
                presence.can_run.remove(&shard);
            }
        }
        presence
    }

    /// Returns the name of the replica that should lead `shard`, or `None` if no replica can run it.
    fn preferred_leader(&self, shard: &Shard) -> Option<String> {
        self.peers.preferred_leader(shard, self.presence())
    }
}
