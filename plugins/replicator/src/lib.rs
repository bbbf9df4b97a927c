//! Copies a Secret or ConfigMap into the namespaces that its annotations choose.

use kreflex_sdk::prelude::*;
use serde::Deserialize;

const SELECTOR: &str = "kreflex.dev/replicate-to";
const NAMES: &str = "kreflex.dev/replicate-to-namespaces";
const ORIGIN: &str = "kreflex.dev/replica-of";
/// Labels and annotations are not copied: tools such as Helm and Argo CD claim objects by them.
const COPIED_FIELDS: [&str; 5] = ["apiVersion", "kind", "type", "data", "binaryData"];

#[derive(Deserialize)]
struct Namespace {
    metadata: Metadata,
}

fn trigger(event: Event) -> Result<Outcome> {
    if matches!(event.type_, EventType::Deleted | EventType::Left) {
        return Ok(Own::new([]).into());
    }
    if event.object["type"] == "kubernetes.io/service-account-token" {
        return Ok(refuse("a service account's token is valid as a Secret only in its own namespace"));
    }
    let annotations = &event.object["metadata"]["annotations"];
    let names: Option<Vec<_>> = annotations[NAMES].as_str().map(|names| names.split(',').map(str::trim).collect());
    let selector = annotations[SELECTOR].as_str();
    // A namespace's labels are often its own users' to set, so they must not be enough to get a Secret.
    if names.is_none() && event.object["kind"] == "Secret" {
        return Ok(refuse(format!("set the annotation {NAMES} to the namespaces that may have this Secret")));
    }
    if names.is_none() && selector.is_none() {
        return Ok(refuse(format!("set the annotation {SELECTOR} to a label selector for namespaces")));
    }
    let selector = selector.unwrap_or_default();
    let namespaces: Vec<Namespace> = match query::list(ListQuery::new("v1", "Namespace").label_selector(selector)) {
        Err(error) if error.kind() == query::ErrorKind::Invalid => {
            return Ok(refuse(format!("correct the annotation {SELECTOR}: {error}")));
        }
        listed => listed?,
    };
    let copies = (namespaces.iter().map(|namespace| &namespace.metadata))
        .filter(|namespace| namespace.deletion_timestamp.is_none() && Some(&*namespace.name) != event.namespace())
        .filter(|namespace| names.as_ref().is_none_or(|names| names.contains(&&*namespace.name)))
        .map(|namespace| copy(&event, &namespace.name));
    Ok(Own::new(copies).into())
}

/// With no `own` action the copies stay as they are, so a typing error deletes nothing.
fn refuse(reason: impl Into<String>) -> Outcome {
    KubeEvent::warning("NotReplicated", reason).into()
}

fn copy(event: &Event, namespace: &str) -> Value {
    let origin = format!("{}/{}", event.namespace().unwrap_or_default(), event.name());
    let mut copy = json!({"metadata": {"name": event.name(), "namespace": namespace, "annotations": {ORIGIN: origin}}});
    for field in COPIED_FIELDS {
        if let Some(value) = event.object.get(field) {
            copy[field] = value.clone();
        }
    }
    copy
}

export!(trigger);
