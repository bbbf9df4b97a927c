//! Lists and watches the ConfigMaps that contain rules, and publishes snapshots of them.
//!
//! Paging and parsing are shared with informers, in [`Cluster::list`] and [`Cluster::watch`]. The recovery differs.
//! An informer saves a cursor so as to miss no change. Only the latest content matters here, so
//! every error leads to a new list.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;

use super::describe_error;
use super::snapshot::{Entry, Snapshot};
use crate::k8s::{ApiError, Cluster, Selection, WatchEvent};
use crate::model::kinds::Resource;
use crate::model::object::Redactor;
use crate::pipeline::rule_config_maps::RuleConfigMaps;
use crate::rule::LabelSelector;
use crate::server::supervisor::Loader;
use crate::util::clock;
use crate::util::units::Size;

/// The limit on all selected ConfigMaps together, which are kept in memory.
const MAX_SNAPSHOT_BYTES: usize = 256 << 20;
const MIN_RETRY_DELAY: Duration = Duration::from_millis(250);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(10);
/// How long a change to a pack's parts waits to be published. The parts are replaced just before the rules, which
/// would look broken in between.
const PARTS_PUBLISH_DELAY: Duration = Duration::from_secs(5);

/// Publishes only what a complete list, and the watch that follows it, have shown. After an error the last snapshot
/// stays in force, so an unreachable server never makes a rule look removed.
pub struct ConfigMapWatcher {
    cluster: Arc<Cluster>,
    host: Arc<dyn Loader>,
    selection: Selection,
    rule_config_maps: Arc<RuleConfigMaps>,
    published: watch::Sender<Option<Snapshot>>,
    /// The error that was last logged, until a watch opens again.
    error: Option<String>,
    failures: u32,
}

enum FollowError {
    List(ApiError),
    Watch(ApiError),
    TooLarge,
}

impl ConfigMapWatcher {
    pub fn new(
        cluster: Arc<Cluster>,
        host: Arc<dyn Loader>,
        selector: &LabelSelector,
        rule_config_maps: Arc<RuleConfigMaps>,
    ) -> Self {
        let all = Selection::all(Resource::assume("v1", "ConfigMap", true), Some(cluster.default_namespace()));
        let selection = Selection { labels: selector.to_string(), ..all };
        host.set_configmaps_error(Some("reading them".to_owned()));
        Self {
            cluster,
            host,
            selection,
            rule_config_maps,
            published: watch::Sender::new(None),
            error: None,
            failures: 0,
        }
    }

    /// Returns the snapshots, which are `None` until the first list is complete.
    pub fn snapshots(&self) -> watch::Receiver<Option<Snapshot>> {
        self.published.subscribe()
    }

    pub async fn run(mut self) {
        loop {
            let Err(error) = self.list_and_watch().await;
            self.report(&error);
            self.failures += 1;
            tokio::time::sleep(clock::backoff(self.failures, MIN_RETRY_DELAY, MAX_RETRY_DELAY)).await;
        }
    }

    /// Logs an error and shows it in the host's status, unless it is routine or has been reported already.
    fn report(&mut self, error: &FollowError) {
        let namespace = self.cluster.default_namespace();
        let message = match error {
            FollowError::List(error) | FollowError::Watch(error) if error.code() == Some(410) => return,
            FollowError::List(error) => describe_error(error, "list", "configmaps", namespace),
            FollowError::Watch(error) => describe_error(error, "watch", "configmaps", namespace),
            FollowError::TooLarge => format!(
                "together they hold more than the limit of {}; narrow the selector of --configmaps",
                Size(MAX_SNAPSHOT_BYTES as u64)
            ),
        };
        if self.error.as_ref() != Some(&message) {
            tracing::error!("cannot follow the rules in ConfigMaps: {message}");
            self.host.set_configmaps_error(Some(message.clone()));
            self.error = Some(message);
        }
    }

    async fn list_and_watch(&mut self) -> Result<Infallible, FollowError> {
        // Only Secrets are redacted, so the key is never used.
        let redactor = Redactor::new(&[]);
        let mut snapshot = Snapshot::default();
        let mut resource_version = self.list_into(&mut snapshot, &redactor).await?;
        self.publish(&snapshot);

        let mut publish_at = None::<Instant>;
        let mut loads = self.host.load_changes();
        loop {
            let opened_at = Instant::now();
            let mut stream =
                self.cluster.watch(&self.selection, &resource_version, &redactor).await.map_err(FollowError::Watch)?;
            self.host.set_configmaps_error(None);
            if self.error.take().is_some() {
                tracing::info!("following the rules in ConfigMaps again");
            }
            loop {
                let event = tokio::select! {
                    event = stream.next_event() => event.map_err(FollowError::Watch)?,
                    () = tokio::time::sleep_until(publish_at.unwrap_or(opened_at)), if publish_at.is_some() => {
                        publish_at = None;
                        self.publish(&snapshot);
                        continue;
                    }
                    Ok(()) = loads.changed(), if publish_at.is_some() => {
                        // The rules may have arrived first, and be failing for lack of the delayed parts.
                        if self.host.has_load_errors() {
                            publish_at = Some(Instant::now());
                        }
                        continue;
                    }
                };
                let (object, is_present) = match event {
                    Some(WatchEvent::Present(object)) => (object, true),
                    Some(WatchEvent::Absent(object)) => (object, false),
                    Some(WatchEvent::Bookmark(bookmark)) => {
                        resource_version = bookmark;
                        continue;
                    }
                    Some(WatchEvent::Unreadable(error)) => return Err(FollowError::Watch(ApiError::garbled(error))),
                    None => break,
                };
                let entry = Entry::parse(&object).map_err(FollowError::Watch)?;
                resource_version = object.resource_version;
                let can_wait = entry.has_only_parts() && !self.host.has_load_errors();
                if is_present {
                    insert(&mut snapshot, entry)?;
                } else {
                    snapshot.0.remove(&entry.name);
                }
                if can_wait {
                    self.protect(&snapshot);
                    publish_at = Some(Instant::now() + PARTS_PUBLISH_DELAY);
                } else {
                    publish_at = None;
                    self.publish(&snapshot);
                }
            }
            self.failures = 0;
            // Avoids a busy loop with a server that ends every watch at once.
            tokio::time::sleep_until(opened_at + MIN_RETRY_DELAY).await;
        }
    }

    /// Adds every selected ConfigMap to `snapshot`. Returns the list's resource version.
    async fn list_into(&self, snapshot: &mut Snapshot, redactor: &Redactor) -> Result<String, FollowError> {
        let mut resource_version = String::new();
        let mut pager = self.cluster.list(&self.selection, redactor);
        while let Some(page) = pager.next_page().await.map_err(FollowError::List)? {
            for item in page.items {
                // Skipping an unreadable ConfigMap would remove its rules.
                let object = item.map_err(|error| FollowError::List(ApiError::garbled(error)))?;
                insert(snapshot, Entry::parse(&object).map_err(FollowError::List)?)?;
            }
            resource_version = page.resource_version;
        }
        Ok(resource_version)
    }

    fn protect(&self, snapshot: &Snapshot) {
        self.rule_config_maps.set_selected(snapshot.0.keys().cloned().collect());
    }

    fn publish(&self, snapshot: &Snapshot) {
        self.protect(snapshot);
        if self.published.borrow().is_none() && snapshot.0.is_empty() {
            let namespace = self.cluster.default_namespace();
            let labels = &self.selection.labels;
            tracing::info!("no ConfigMap in the namespace {namespace} matches {labels} yet");
        }
        self.published.send_if_modified(|last| last.replace(snapshot.clone()).as_ref() != Some(snapshot));
    }
}

fn insert(snapshot: &mut Snapshot, entry: Entry) -> Result<(), FollowError> {
    snapshot.0.insert(entry.name.clone(), Arc::new(entry));
    if snapshot.0.values().map(|entry| entry.size_bytes()).sum::<usize>() > MAX_SNAPSHOT_BYTES {
        return Err(FollowError::TooLarge);
    }
    Ok(())
}
