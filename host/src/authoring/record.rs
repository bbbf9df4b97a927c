//! `kreflex record`: yields the events of some watches as they come. No rule runs, and no state is kept.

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
use crate::model::event::Event;
use crate::model::object::{Redactor, SecretData};
use crate::pipeline::source::{ClusterBinding, EventSink, Health, PendingRemoval, SourceEvent, Sources};
use crate::rule::Watch;
use crate::store::{Batch, BufferedStore, Sqlite};
use crate::util::clock;
use crate::util::units::Size;

const MAX_WAITING_EVENTS: usize = 20_000;
const STATE_LIMIT: Size = Size(2 << 30);
const MAX_LOOKUP_ATTEMPTS: u32 = 5;

/// A rule's name, and its watches by source.
pub type Watches = (Arc<str>, Vec<(Arc<str>, Watch)>);

/// Events come in the order in which they were received. The recorder fails rather than leave one out.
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
    events: Mutex<VecDeque<SourceEvent>>,
    overflowed: AtomicBool,
    wake: Notify,
}

impl EventSink for Inbox {
    fn enqueue(self: Arc<Self>, source_event: SourceEvent, _: &mut Batch) {
        let mut events = self.events.lock();
        if events.len() < MAX_WAITING_EVENTS && !self.overflowed.load(Relaxed) {
            events.push_back(source_event);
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
            scratch.context("cannot make a temporary directory; set TMPDIR to one that this user can write to")?;
        let store = BufferedStore::open(Box::new(Sqlite::open(scratch.path())?), STATE_LIMIT)?;
        let redactor = Redactor::new(&Redactor::random_key()?);
        let binding = ClusterBinding::open(cluster.clone(), store.clone(), false)?;
        let sources = Sources::new(cluster.clone(), store.clone(), redactor.clone(), binding.clone());
        let inbox = Arc::<Inbox>::default();
        let sink: Arc<dyn EventSink> = inbox.clone();
        let mut names = Vec::new();
        for (rule, mut watches) in rules {
            for (_, watch) in &mut watches {
                watch.secret_data = SecretData::None;
            }
            sources.configure(&rule, &watches, &sink)?;
            names.push(rule);
        }
        sources.start(Default::default());
        Ok(Self { cluster, store, binding, redactor, sources, rules: names, inbox, _scratch: scratch })
    }

    /// Returns the health of each rule's watches.
    pub fn health(&self) -> impl Iterator<Item = Health> {
        self.rules.iter().map(|rule| self.sources.health(rule))
    }

    pub async fn next(&self) -> anyhow::Result<Event> {
        loop {
            let source_event = self.inbox.events.lock().pop_front();
            match source_event {
                Some(source_event) => {
                    if let Some(event) = self.resolve_removal(source_event).await? {
                        return Ok(event);
                    }
                }
                None if self.inbox.overflowed.load(Relaxed) => {
                    bail!(
                        "the recording fell {MAX_WAITING_EVENTS} events behind, so it ends here; select fewer objects"
                    )
                }
                None => tokio::select! {
                    () = self.inbox.wake.notified() => {}
                    error = self.store.fatal_error() => bail!(error),
                    _ = self.binding.mismatch() => bail!("the server is now another cluster's, so the recording ends here"),
                },
            }
        }
    }

    /// Finds out whether an object that has gone from the watch was deleted. Returns `None` if the watch does not want that event.
    async fn resolve_removal(
        &self,
        SourceEvent { event, origin, pending_removal, .. }: SourceEvent,
    ) -> anyhow::Result<Option<Event>> {
        let (Some(removal), Some(object), Some(origin)) = (pending_removal, &event.object, origin) else {
            return Ok(Some(event));
        };
        let mut failures = 0;
        let found = loop {
            failures += 1;
            match self.cluster.look_up(&origin, object, &self.redactor).await {
                Ok(found) => break found,
                Err(error) if failures == MAX_LOOKUP_ATTEMPTS => {
                    return Err(anyhow!(
                        "cannot tell whether {object} was deleted, so the recording ends here: {error}"
                    ));
                }
                Err(_) => {
                    tokio::time::sleep(clock::backoff(failures, Duration::from_millis(500), Duration::MAX)).await;
                }
            }
        };
        let type_ = PendingRemoval::event_type(found.is_some_and(|found| found.uid == object.uid));
        Ok(removal.wants(type_).then_some(Event { type_, ..event }))
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        self.sources.stop();
    }
}
