//! Lists and watches the ConfigMaps.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;

use super::explain;
use super::snapshot::{Entry, Snapshot};
use crate::k8s::{ApiError, Cluster, Selection, WatchEvent};
use crate::model::kinds::Resource;
use crate::rule::LabelSelector;
use crate::server::supervisor::Loader;
use crate::util::clock;
use crate::util::units::Size;

/// They are all held in memory.
const MOST_BYTES: usize = 256 << 20;
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(10);
/// A pack's parts are replaced just before its rules, which would look broken in between.
const WAIT_FOR_RULES: Duration = Duration::from_secs(5);

/// Publishes only what a complete list, and the watch from it, have shown. Through any failure the
/// last snapshot stands, so no rule ever looks vanished because the server could not be asked.
pub struct Follower {
    cluster: Arc<Cluster>,
    host: Arc<dyn Loader>,
    selection: Selection,
    published: watch::Sender<Option<Snapshot>>,
    problem: Option<String>,
    failures: u32,
}

enum Fault {
    /// With the verb that was being used.
    Api(&'static str, ApiError),
    TooMuch,
}

impl Follower {
    pub fn new(cluster: Arc<Cluster>, host: Arc<dyn Loader>, selector: &LabelSelector) -> Self {
        let all = Selection::all(Resource::assume("v1", "ConfigMap", true), Some(cluster.default_namespace()));
        let selection = Selection { labels: selector.to_string(), ..all };
        host.set_configmaps_error(Some("reading them".to_owned()));
        Self { cluster, host, selection, published: watch::Sender::new(None), problem: None, failures: 0 }
    }

    /// `None` until the first list is complete.
    pub fn snapshots(&self) -> watch::Receiver<Option<Snapshot>> {
        self.published.subscribe()
    }

    pub async fn run(mut self) {
        loop {
            let Err(fault) = self.follow().await;
            let problem = match fault {
                Fault::Api(_, error) if error.code() == Some(410) => None,
                Fault::Api(verb, error) => Some(explain(&error, verb, "configmaps", self.cluster.default_namespace())),
                Fault::TooMuch => Some(format!(
                    "together they hold more than the limit of {}; narrow the selector of --configmaps",
                    Size(MOST_BYTES as u64)
                )),
            };
            if let Some(problem) = problem.filter(|problem| self.problem.as_ref() != Some(problem)) {
                tracing::error!("cannot follow the rules in ConfigMaps: {problem}");
                self.host.set_configmaps_error(Some(problem.clone()));
                self.problem = Some(problem);
            }
            self.failures += 1;
            tokio::time::sleep(clock::backoff(self.failures, FIRST_RETRY, LONGEST_RETRY)).await;
        }
    }

    async fn follow(&mut self) -> Result<Infallible, Fault> {
        let (mut snapshot, mut version) = self.list().await?;
        self.publish(&snapshot);
        let (cluster, in_watch) = (self.cluster.clone(), |error| Fault::Api("watch", error));
        let (mut due, mut loads) = (None::<Instant>, self.host.load_changes());
        loop {
            let opened = Instant::now();
            let mut stream = cluster.watch(&self.selection, &version).await.map_err(in_watch)?;
            self.host.set_configmaps_error(None);
            if self.problem.take().is_some() {
                tracing::info!("following the rules in ConfigMaps again");
            }
            loop {
                let line = tokio::select! {
                    line = stream.next_line() => line.map_err(in_watch)?,
                    () = tokio::time::sleep_until(due.unwrap_or(opened)), if due.is_some() => {
                        due = None;
                        self.publish(&snapshot);
                        continue;
                    }
                    // The rules came first after all, and lack what is being held back.
                    Ok(()) = loads.changed(), if due.is_some() => {
                        due = due.map(|due| if self.host.has_load_errors() { Instant::now() } else { due });
                        continue;
                    }
                };
                let Some(line) = line else { break };
                let line = String::from_utf8_lossy(&line);
                let (json, is_present) = match WatchEvent::parse(&line).map_err(in_watch)? {
                    WatchEvent::Present(json) => (json, true),
                    WatchEvent::Absent(json) => (json, false),
                    WatchEvent::Bookmark(bookmark) => {
                        version = bookmark;
                        continue;
                    }
                };
                let entry;
                (entry, version) = Entry::parse(json.as_bytes()).map_err(in_watch)?;
                let can_wait = entry.holds_only_parts() && !self.host.has_load_errors();
                match is_present {
                    true => insert(&mut snapshot, entry)?,
                    false => drop(snapshot.0.remove(&entry.name)),
                }
                due = can_wait.then(|| Instant::now() + WAIT_FOR_RULES);
                if !can_wait {
                    self.publish(&snapshot);
                }
            }
            self.failures = 0;
            // A server may end every watch at once.
            tokio::time::sleep_until(opened + FIRST_RETRY).await;
        }
    }

    async fn list(&self) -> Result<(Snapshot, String), Fault> {
        let (mut snapshot, mut from, in_list) = (Snapshot::default(), String::new(), |error| Fault::Api("list", error));
        loop {
            let page = self.cluster.list_page(&self.selection, &from).await.map_err(in_list)?;
            for item in &page.items {
                insert(&mut snapshot, Entry::parse(item).map_err(in_list)?.0)?;
            }
            if page.continue_token.is_empty() {
                return Ok((snapshot, page.resource_version));
            }
            from = page.continue_token;
        }
    }

    fn publish(&self, snapshot: &Snapshot) {
        if self.published.borrow().is_none() && snapshot.0.is_empty() {
            let (namespace, labels) = (self.cluster.default_namespace(), &self.selection.labels);
            tracing::info!("no ConfigMap in the namespace {namespace} matches {labels} yet");
        }
        self.published.send_if_modified(|last| last.replace(snapshot.clone()).as_ref() != Some(snapshot));
    }
}

fn insert(snapshot: &mut Snapshot, entry: Entry) -> Result<(), Fault> {
    snapshot.0.insert(entry.name.clone(), Arc::new(entry));
    if snapshot.0.values().map(|entry| entry.size()).sum::<usize>() > MOST_BYTES { Err(Fault::TooMuch) } else { Ok(()) }
}
