//! Tells whoever applied a ConfigMap how its rules loaded, by Kubernetes Events on it.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use http::Method;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::explain;
use super::snapshot::{Entry, Snapshot};
use crate::k8s::{Cluster, Request, Url};
use crate::model::names::Instance;
use crate::server::supervisor::{LoadOutcome, LoadResult, Loader};
use crate::util::{clock, digest, text};

const RETRY: Duration = Duration::from_secs(10);

/// Records each result once. One that cannot be recorded is tried again for as long as it holds,
/// and never holds up a rule.
pub async fn announce(
    cluster: Arc<Cluster>,
    host: Arc<dyn Loader>,
    snapshots: watch::Receiver<Option<Snapshot>>,
    instance: Instance,
) {
    let namespace = cluster.default_namespace();
    let url = Url::api("v1").join("namespaces").join(namespace).join("events");
    let (mut announced, mut is_failing) = (HashSet::new(), false);
    let mut changes = host.load_changes();
    loop {
        let (results, mut failure) = (host.load_results(), None);
        announced.retain(|result| results.contains(result));
        for result in results {
            let event = snapshots
                .borrow()
                .as_ref()
                .filter(|_| !announced.contains(&result))
                .and_then(|snapshot| Some(event(snapshot.locate(&result.file)?.0, &result, namespace, &instance)));
            let Some(event) = event else { continue };
            match cluster.fetch(Request::new(Method::POST, url.clone()).json(&event)).await {
                Ok(_) => drop(announced.insert(result)),
                Err(error) => {
                    failure = Some(explain(&error, "create", "events", namespace));
                    break;
                }
            }
        }
        if let Some(failure) = failure.as_ref().filter(|_| !is_failing) {
            tracing::warn!("cannot record load results as Events: {failure}");
        }
        is_failing = failure.is_some();
        tokio::select! {
            Ok(()) = changes.changed() => {}
            () = tokio::time::sleep(RETRY), if is_failing => {}
            else => return,
        }
    }
}

fn event(about: &Entry, result: &LoadResult, namespace: &str, instance: &Instance) -> Value {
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
    let stem = about.name.get(..200).unwrap_or(&about.name).trim_end_matches(['.', '-']);
    let now = clock::now_as_text();
    json!({
        "apiVersion": "v1",
        "kind": "Event",
        // Times are in whole seconds, so it is the names that keep Events in order.
        "metadata": {"name": format!("{stem}.{:x}{:.6}", clock::now(), digest::nonce())},
        "involvedObject": {
            "apiVersion": "v1", "kind": "ConfigMap", "namespace": namespace, "name": about.name, "uid": about.uid,
        },
        "type": type_,
        "reason": reason,
        "message": text::clip(&text::one_line(&message), 1024),
        "source": {"component": "kreflex", "host": instance.as_str()},
        "reportingComponent": "kreflex",
        "reportingInstance": instance.as_str(),
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    })
}
