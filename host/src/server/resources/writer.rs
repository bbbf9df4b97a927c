//! Writes the status and the finalizer of the Rule objects that this process runs.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use http::Method;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::object::FINALIZER;
use super::{ObjectStatus, RuleObject, RuleObjects};
use crate::k8s::{ApiError, Cluster, NamespaceState, Request, Url};
use crate::rule::rule_resource;
use crate::server::http::Monitored;
use crate::server::supervisor::{Host, Loader, Release, ResourceReport};

/// How often the rules are looked at, and how often while one is about to change.
const INTERVAL: Duration = Duration::from_secs(1);
const SHORT_INTERVAL: Duration = Duration::from_millis(50);
const COUNTS_INTERVAL: Duration = Duration::from_secs(10);
/// A version that starts within this time is never shown as Waiting, so a reload or a restart leaves Ready alone.
const START_GRACE: Duration = Duration::from_secs(5);
const FENCING_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_CONCURRENT_WRITES: usize = 8;

struct StatusWriter {
    cluster: Arc<Cluster>,
    objects: Arc<RuleObjects>,
    /// By UID.
    tracked: HashMap<String, Tracked>,
    /// The errors that have been logged, by verb and resource, until that write works again.
    failing: BTreeSet<&'static str>,
}

#[derive(Default)]
struct Tracked {
    /// The last status that was written, which the watch may not have brought back yet.
    written: Option<(ObjectStatus, Instant)>,
    starting_since: Option<Instant>,
    failed_at: Option<Instant>,
}

enum Write {
    Status(ObjectStatus),
    Finalizers(Vec<String>),
}

/// A replica has only the hosts of the shards that it leads, so each Rule has one writer.
pub async fn keep_status_current<P: Monitored + Loader>(
    cluster: Arc<Cluster>,
    objects: Arc<RuleObjects>,
    process: Arc<P>,
) {
    let mut writer = StatusWriter { cluster, objects, tracked: HashMap::new(), failing: BTreeSet::new() };
    let mut load_changes = process.load_changes();
    loop {
        let began = Instant::now();
        load_changes.mark_unchanged();
        let mut earlier = std::mem::take(&mut writer.tracked);
        let mut is_changing = false;
        for host in process.clone().hosts() {
            is_changing |= writer.update(&host, &mut earlier).await;
        }
        tokio::time::sleep(SHORT_INTERVAL.max(began.elapsed().min(INTERVAL) / 2)).await;
        if !is_changing {
            let _ = tokio::time::timeout(INTERVAL, load_changes.changed()).await;
        }
    }
}

impl StatusWriter {
    /// Returns whether a status is likely to change very soon.
    async fn update(&mut self, host: &Host, earlier: &mut HashMap<String, Tracked>) -> bool {
        let mut writes = Vec::new();
        let mut is_changing = false;
        for report in host.resource_reports() {
            let Some(object) = self.objects.get(&report.status.name) else { continue };
            if object.uid != report.revision.uid {
                continue;
            }
            let mut tracked = earlier.remove(&object.uid).unwrap_or_default();
            tracked.starting_since = report.is_starting.then(|| tracked.starting_since.unwrap_or_else(Instant::now));
            is_changing |= tracked.is_in_grace();
            if tracked.failed_at.is_none_or(|time| time.elapsed() >= INTERVAL) {
                let finalizers = self.finalizers_for(&object, &report).await.map(Write::Finalizers);
                let status = tracked.next_status(&object, report).map(Write::Status);
                writes.extend(finalizers.into_iter().chain(status).map(|write| (object.clone(), write)));
            }
            self.tracked.insert(object.uid.clone(), tracked);
        }
        if writes.is_empty() || !is_still_leader(host).await {
            return is_changing;
        }
        let cluster = self.cluster.clone();
        let sends = writes.into_iter().map(|(object, write)| {
            let sent = cluster.fetch(write.request(&object));
            async move { (object, write, sent.await.map(drop)) }
        });
        let mut results = futures::stream::iter(Vec::from_iter(sends)).buffer_unordered(MAX_CONCURRENT_WRITES);
        while let Some((object, write, result)) = results.next().await {
            self.record(&object, write, result);
        }
        is_changing
    }

    /// Returns the Rule's new finalizers, if they must change.
    async fn finalizers_for(&self, object: &RuleObject, report: &ResourceReport) -> Option<Vec<String>> {
        let mut finalizers = object.finalizers.clone();
        match (object.wants_finalizer(), object.has_finalizer(), report.release) {
            (true, false, _) => finalizers.push(FINALIZER.to_owned()),
            (false, true, Release::Done) => finalizers.retain(|name| name != FINALIZER),
            // The account's Roles have gone with the namespace, and no new ones can be made there.
            (false, true, Release::Forbidden)
                if self.cluster.namespace_state(Some(&object.namespace)).await == NamespaceState::Terminating =>
            {
                finalizers.retain(|name| name != FINALIZER);
            }
            _ => return None,
        }
        Some(finalizers)
    }

    fn record(&mut self, object: &RuleObject, write: Write, result: Result<(), ApiError>) {
        let tracked = self.tracked.entry(object.uid.clone()).or_default();
        let resource = if let Write::Status(_) = write { "rules/status" } else { "rules" };
        let Err(error) = result else {
            self.failing.remove(resource);
            if let Write::Status(status) = write {
                tracked.written = Some((status, Instant::now()));
            }
            return;
        };
        // The object has changed or gone, which the watch is about to show.
        if matches!(error.code(), Some(404 | 409)) {
            return;
        }
        tracked.failed_at = Some(Instant::now());
        if error.code() != Some(422) && self.failing.insert(resource) {
            tracing::warn!(rule = %object.rule, "cannot patch {resource}: {error}");
        }
    }
}

/// A leader that has been replaced without knowing it must write nothing. A full or failing store cannot tell, and that
/// is the status to report.
async fn is_still_leader(host: &Host) -> bool {
    let store = &host.services.store;
    store.is_paused() || tokio::time::timeout(FENCING_TIMEOUT, store.verify_writer()).await.is_ok()
}

impl Tracked {
    fn is_in_grace(&self) -> bool {
        self.starting_since.is_some_and(|since| since.elapsed() < START_GRACE)
    }

    fn next_status(&self, object: &RuleObject, report: ResourceReport) -> Option<ObjectStatus> {
        if self.is_in_grace() {
            return None;
        }
        let recent = self.written.as_ref().filter(|(_, time)| time.elapsed() < COUNTS_INTERVAL);
        let stored = || serde_json::from_value(object.status.clone()).ok();
        let last = recent.map(|(status, _)| status.clone()).or_else(stored);
        let status = ObjectStatus::new(report, last.as_ref());
        let can_wait =
            |last: &ObjectStatus| *last == status || (recent.is_some() && last.differs_only_in_counts(&status));
        (!last.as_ref().is_some_and(can_wait)).then_some(status)
    }
}

impl Write {
    fn request(&self, object: &RuleObject) -> Request {
        let url = Url::collection(&rule_resource(), Some(&object.namespace)).join(&object.name);
        let (url, content_type, patch): (_, _, Value) = match self {
            Self::Status(status) => (
                url.join("status"),
                "application/json-patch+json",
                json!([
                    {"op": "test", "path": "/metadata/uid", "value": object.uid},
                    {"op": "add", "path": "/status", "value": status},
                ]),
            ),
            Self::Finalizers(finalizers) => (
                url,
                "application/merge-patch+json",
                json!({"metadata": {"finalizers": finalizers, "resourceVersion": object.resource_version}}),
            ),
        };
        Request::new(Method::PATCH, url).body(content_type, patch)
    }
}
