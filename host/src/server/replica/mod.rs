//! One of several processes that share their rules through NATS.
//!
//! Each shard is a whole host with its own log. A replica has a [`seat`] at every shard, from which it
//! runs the shard or stands by. Who runs it is settled three times over: [`spread`] says who should,
//! a Kubernetes [`lease`] says who may, and the log takes writes only from whoever claimed it last.

mod calls;
mod catalog;
mod desk;
mod lease;
mod link;
mod outline;
mod peers;
mod pipeline;
mod placement;
mod report;
mod seat;
mod spread;
mod tunnel;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use self::catalog::{Catalog, LeaseLocation};
use self::link::Link;
use self::outline::Outline;
use self::peers::Peer;
use crate::k8s::Cluster;
use crate::model::names::{Instance, Shard};
use crate::plugin::Runtime;
use crate::rule::Scan;
use crate::server::reload::RuleSources;
use crate::server::supervisor;
use crate::server::supervisor::Host;
use crate::store::nats::{Address, Nats};
use crate::store::{Scratch, nats};
use crate::util::digest;
use crate::util::units::Size;

/// Each costs its holder some threads, and every other replica a request a second.
const MOST_SHARDS: usize = 64;
const LAST_WORD: Duration = Duration::from_secs(1);

pub struct Settings {
    pub address: Address,
    pub nats: nats::Options,
    pub instance: Instance,
    /// For each shard.
    pub state_limit: Size,
    pub host: supervisor::Options,
}

pub struct Replica {
    /// No other process has it, not even an earlier one in the same pod.
    name: String,
    settings: Settings,
    cluster: Arc<Cluster>,
    runtime: Arc<Runtime>,
    scratch: Scratch,
    link: Mutex<Link>,
    outline: Mutex<Outline>,
    /// As last read.
    catalog: watch::Sender<Catalog>,
    peers: Mutex<BTreeMap<String, Peer>>,
    seats: Mutex<BTreeMap<Shard, Seat>>,
    /// Signals that the rules, a seat or a peer is no longer as it was.
    stir: watch::Sender<()>,
    load_changes: watch::Sender<()>,
    has_been_ready: AtomicBool,
    stopping: CancellationToken,
}

#[derive(Clone, Default)]
struct Seat {
    role: Role,
    running: Option<Running>,
    /// Why this replica cannot run the shard.
    problem: Option<String>,
    /// How its last try at that ended, until one works.
    failure: Option<String>,
    /// When it last wrote the Lease.
    renewed: Option<Instant>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Role {
    /// No replica is known to hold the Lease.
    #[default]
    Candidate,
    Standby,
    Holder,
}

/// A shard's host, and the thread on which all that changes it must run.
#[derive(Clone)]
struct Running {
    replica: String,
    host: Arc<Host>,
    thread: Handle,
}

impl Replica {
    pub fn new(cluster: Arc<Cluster>, runtime: Arc<Runtime>, settings: Settings) -> anyhow::Result<Arc<Self>> {
        let machine = std::env::var("HOSTNAME").unwrap_or_else(|_| "replica".to_owned());
        Ok(Arc::new(Self {
            name: format!("{machine}_{:.8}", digest::nonce()),
            scratch: Scratch::new()?,
            settings,
            cluster,
            runtime,
            link: Mutex::default(),
            outline: Mutex::default(),
            catalog: watch::Sender::default(),
            peers: Mutex::default(),
            seats: Mutex::default(),
            stir: watch::Sender::default(),
            load_changes: watch::Sender::default(),
            has_been_ready: AtomicBool::new(false),
            stopping: CancellationToken::new(),
        }))
    }

    /// Runs until `stop`, and then hands its shards to the others.
    pub async fn run(
        self: &Arc<Self>,
        origins: RuleSources,
        first: Scan,
        scans: mpsc::Receiver<Scan>,
        stop: impl Future<Output = ()>,
    ) -> anyhow::Result<()> {
        let seats = TaskTracker::new();
        let take_part = async {
            let nats = self.join().await?;
            tokio::select! {
                error = self.keep_link(&nats) => Err(error),
                Err(error) = self.keep_in_touch(&nats) => Err(error),
                Err(error) = desk::serve(self.clone(), &nats) => Err(error),
                () = self.open_seats(&nats, &origins, &seats) => Ok(()),
            }
        };
        let ended = tokio::select! {
            ended = take_part => ended,
            () = self.follow_rules(first, scans) => Ok(()),
            // Peers go on hearing from us, and calls being answered, until the shards have stopped.
            () = async { stop.await; self.leave(&seats).await } => Ok(()),
        };
        self.leave(&seats).await;
        if let Ok(nats) = self.nats() {
            let _ = tokio::time::timeout(LAST_WORD, self.say_goodbye(&nats)).await;
        }
        Ok(ended?)
    }

    async fn leave(&self, seats: &TaskTracker) {
        seats.close();
        self.stopping.cancel();
        self.stir();
        seats.wait().await;
    }

    async fn open_seats(self: &Arc<Self>, nats: &Nats, origins: &RuleSources, seats: &TaskTracker) {
        let mut stirs = self.stir.subscribe();
        // Without a word from those who are there already, we would take every free shard.
        tokio::time::sleep(peers::GREETING).await;
        loop {
            stirs.mark_unchanged();
            if self.outline.lock().is_compiled {
                let saved = self.catalog.borrow().shards.clone();
                let (wanted, mut open) = (self.shards_with_rules(), self.seats.lock());
                for shard in saved.into_iter().chain(wanted) {
                    if open.len() < MOST_SHARDS && !open.contains_key(&shard) {
                        open.insert(shard.clone(), Seat::default());
                        seats.spawn(seat::attend(self.clone(), nats.clone(), origins.clone(), shard));
                    }
                }
            }
            let _ = stirs.changed().await;
        }
    }

    /// This replica's rules, each with the shard that runs it.
    fn own_rules(&self) -> BTreeMap<String, Shard> {
        let (labels, catalog) = (self.outline.lock().labels.clone(), self.catalog.borrow());
        labels.iter().map(|(rule, label)| (rule.clone(), catalog.shard_of(rule, label).clone())).collect()
    }

    fn shards_with_rules(&self) -> BTreeSet<Shard> {
        self.own_rules().into_values().collect()
    }

    fn seat(&self, shard: &Shard) -> Seat {
        self.seats.lock().get(shard).cloned().unwrap_or_default()
    }

    fn running(&self) -> Vec<Arc<Host>> {
        self.seats.lock().values().filter_map(|seat| Some(seat.running.as_ref()?.host.clone())).collect()
    }

    fn update_seat(&self, shard: &Shard, change: impl FnOnce(&mut Seat)) {
        let mut seats = self.seats.lock();
        let Some(seat) = seats.get_mut(shard) else { return };
        let before = (seat.role, seat.problem.clone());
        change(seat);
        if before != (seat.role, seat.problem.clone()) {
            self.stir();
        }
    }

    fn note_catalog(&self, catalog: Catalog) {
        if self.catalog.send_if_modified(|known| std::mem::replace(known, catalog) != *known) {
            self.stir();
        }
    }

    fn stir(&self) {
        self.stir.send_replace(());
    }
}
