//! Reports how each rule loaded, as a Kubernetes Event on the rule's ConfigMap.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use http::Method;
use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use k8s_openapi::jiff::Timestamp;
use serde_json::json;
use tokio::sync::watch;

use super::describe_error;
use super::snapshot::{Entry, Snapshot};
use crate::k8s::{Cluster, Request, Url};
use crate::model::names::Instance;
use crate::server::supervisor::{LoadOutcome, LoadResult, Loader};
use crate::util::{clock, digest, text};

const RETRY_DELAY: Duration = Duration::from_secs(10);
const COMPONENT: &str = "kreflex";
/// Leaves space for a suffix within the 253 bytes of an Event's name.
const MAX_NAME_PREFIX_BYTES: usize = 200;
const MAX_MESSAGE_BYTES: usize = 1024;

/// Creates one Event for each load result. A failed request is retried for as long as the result is current, and
/// never delays a rule.
pub async fn report_load_results(
    cluster: Arc<Cluster>,
    host: Arc<dyn Loader>,
    snapshots: watch::Receiver<Option<Snapshot>>,
    instance: Instance,
) {
    let namespace = cluster.default_namespace();
    let url = Url::api("v1").join("namespaces").join(namespace).join("events");
    let mut announced = HashSet::new();
    let mut is_failing = false;
    let mut changes = host.load_changes();
    loop {
        let results = host.load_results();
        announced.retain(|result| results.contains(result));
        let mut failure = None;
        for result in results {
            if announced.contains(&result) {
                continue;
            }
            let event = {
                let snapshot = snapshots.borrow();
                let location = snapshot.as_ref().and_then(|snapshot| snapshot.locate(&result.file));
                let Some((configmap, _)) = location else { continue };
                load_event(configmap, &result, namespace, &instance)
            };
            if let Err(error) = cluster.fetch(Request::new(Method::POST, url.clone()).json(&json!(event))).await {
                failure = Some(describe_error(&error, "create", "events", namespace));
                break;
            }
            announced.insert(result);
        }
        if !is_failing && let Some(failure) = &failure {
            tracing::warn!("cannot record load results as Events: {failure}");
        }
        is_failing = failure.is_some();
        tokio::select! {
            Ok(()) = changes.changed() => {}
            () = tokio::time::sleep(RETRY_DELAY), if is_failing => {}
            else => return,
        }
    }
}

fn load_event(configmap: &Entry, result: &LoadResult, namespace: &str, instance: &Instance) -> Event {
    let rule = result.rule.as_ref().map_or_else(|| "a rule".to_owned(), |name| format!("rule {name}"));
    let (type_, reason, message) = match &result.outcome {
        LoadOutcome::Loaded { plugins, .. } => {
            let plugins = plugins.iter().map(|(path, sha256)| format!(", {path} is sha256:{sha256:.12}"));
            ("Normal", "Loaded", format!("{rule} is loaded{}", plugins.collect::<String>()))
        }
        LoadOutcome::Failed { error, has_earlier_version: true } => {
            ("Warning", "LoadFailed", format!("{rule} goes on with its last good version: {error}"))
        }
        LoadOutcome::Failed { error, .. } => ("Warning", "LoadFailed", format!("{rule} cannot load: {error}")),
    };
    let prefix = configmap.name.get(..MAX_NAME_PREFIX_BYTES).unwrap_or(&configmap.name).trim_end_matches(['.', '-']);
    // An Event's timestamps are in whole seconds, so the milliseconds in its name keep Events in order.
    let name = format!("{prefix}.{:x}{:.6}", clock::wall_time(), digest::nonce());
    let now = Time(Timestamp::now());
    Event {
        metadata: ObjectMeta { name: Some(name), ..ObjectMeta::default() },
        involved_object: ObjectReference {
            api_version: Some("v1".to_owned()),
            kind: Some("ConfigMap".to_owned()),
            namespace: Some(namespace.to_owned()),
            name: Some(configmap.name.clone()),
            uid: Some(configmap.uid.clone()),
            ..ObjectReference::default()
        },
        type_: Some(type_.to_owned()),
        reason: Some(reason.to_owned()),
        message: Some(text::clip(&text::one_line(&message), MAX_MESSAGE_BYTES).into_owned()),
        source: Some(EventSource { component: Some(COMPONENT.to_owned()), host: Some(instance.as_str().to_owned()) }),
        reporting_component: Some(COMPONENT.to_owned()),
        reporting_instance: Some(instance.as_str().to_owned()),
        first_timestamp: Some(now.clone()),
        last_timestamp: Some(now),
        count: Some(1),
        ..Event::default()
    }
}
