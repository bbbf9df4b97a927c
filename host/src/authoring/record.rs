//! Hands out the events of some watches as they come, with no rule behind them and no state that lasts.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::sync::Notify;

use crate::k8s::Cluster;
use crate::model::contract::EventType;
use crate::model::event::Event;
use crate::model::object::Redactor;
use crate::pipeline::source::{ClusterBinding, EventSink, Health, SourceEvent, Sources};
use crate::rule::Watch;
use crate::store::{Batch, BufferedStore, Sqlite};
use crate::util::clock;
use crate::util::units::Size;

const MOST_WAITING: usize = 20_000;
const SCRATCH_LIMIT: Size = Size(2 << 30);
const LOOKUP_TRIES: u32 = 5;

/// A rule's name, and its watches by source.
pub type Watches = (Arc<str>, Vec<(Arc<str>, Watch)>);

/// Events come in the order in which they were heard. Rather than leave one out, it fails.
pub struct Recorder {
    cluster: Arc<Cluster>,
    store: Arc<BufferedStore>,
    binding: Arc<ClusterBinding>,
    redactor: Redactor,
    sources: Arc<Sources>,
    rules: Vec<Arc<str>>,
    inbox: Arc<Inbox>,
    _scratch: TempDir,
}

#[derive(Default)]
struct Inbox {
    arrivals: Mutex<VecDeque<SourceEvent>>,
    overflowed: AtomicBool,
    wake: Notify,
}

impl EventSink for Inbox {
    fn enqueue(self: Arc<Self>, arrival: SourceEvent, _: &mut Batch) {
        let mut arrivals = self.arrivals.lock();
        if arrivals.len() < MOST_WAITING && !self.overflowed.load(Relaxed) {
            arrivals.push_back(arrival);
        } else {
            self.overflowed.store(true, Relaxed);
        }
        self.wake.notify_one();
    }
}

impl Recorder {
    /// Secret values are redacted whatever the watches say.
    pub fn start(cluster: Arc<Cluster>, rules: Vec<Watches>) -> anyhow::Result<Self> {
        let scratch = tempfile::Builder::new().prefix("kreflex-record-").tempdir();
        let scratch =
            scratch.context("cannot make a temporary folder; set TMPDIR to one that this user can write to")?;
        let store = BufferedStore::open(Box::new(Sqlite::open(scratch.path())?), SCRATCH_LIMIT)?;
        let redactor = Redactor::new(&Redactor::random_key()?);
        let binding = ClusterBinding::open(cluster.clone(), store.clone(), false)?;
        let sources = Sources::new(cluster.clone(), store.clone(), redactor.clone(), binding.clone());
        let inbox = Arc::<Inbox>::default();
        let (sink, mut names): (Arc<dyn EventSink>, _) = (inbox.clone(), Vec::new());
        for (rule, mut watches) in rules {
            watches.iter_mut().for_each(|(_, watch)| watch.secret_data = false);
            sources.configure(&rule, &watches, &sink)?;
            names.push(rule);
        }
        sources.start();
        Ok(Self { cluster, store, binding, redactor, sources, rules: names, inbox, _scratch: scratch })
    }

    /// That of each rule.
    pub fn health(&self) -> impl Iterator<Item = Health> {
        self.rules.iter().map(|rule| self.sources.health(rule))
    }

    pub async fn next(&self) -> anyhow::Result<Event> {
        loop {
            let arrival = self.inbox.arrivals.lock().pop_front();
            match arrival {
                Some(arrival) => {
                    if let Some(event) = self.settle(arrival).await? {
                        return Ok(event);
                    }
                }
                None if self.inbox.overflowed.load(Relaxed) => {
                    bail!("the recording fell {MOST_WAITING} events behind, so it ends here; select fewer objects")
                }
                None => tokio::select! {
                    () = self.inbox.wake.notified() => {}
                    damage = self.store.fatal_error() => bail!(damage),
                    _ = self.binding.mismatch() => bail!("the server is now another cluster's, so the recording ends here"),
                },
            }
        }
    }

    /// Finds out whether an object that has gone from the watch was deleted. `None` if the outcome is not wanted.
    async fn settle(&self, SourceEvent { event, origin, departure, .. }: SourceEvent) -> anyhow::Result<Option<Event>> {
        let (Some(wanted), Some(object), Some(origin)) = (departure, &event.object, origin) else {
            return Ok(Some(event));
        };
        let mut failures = 0;
        let found = loop {
            failures += 1;
            match self.cluster.look_up(&origin, object, &self.redactor).await {
                Ok(found) => break found,
                Err(error) if failures == LOOKUP_TRIES => {
                    return Err(anyhow!(
                        "cannot tell whether {object} was deleted, so the recording ends here: {error}"
                    ));
                }
                Err(_) => {
                    tokio::time::sleep(clock::backoff(failures, Duration::from_millis(500), Duration::MAX)).await;
                }
            }
        };
        let (type_, is_wanted) = match found.is_some_and(|found| found.uid == object.uid) {
            true => (EventType::Left, wanted.left),
            false => (EventType::Deleted, wanted.deleted),
        };
        Ok(is_wanted.then_some(Event { type_, ..event }))
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        self.sources.stop();
    }
}
