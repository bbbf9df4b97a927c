//! Calls a webhook once when an Argo Workflow succeeds.

use std::collections::BTreeMap;
use std::time::Duration;

use kreflex_sdk::prelude::*;
use serde::Deserialize;

const REMEMBER_FOR: Duration = Duration::from_secs(30 * 24 * 60 * 60);

#[derive(Deserialize)]
struct Workflow {
    metadata: Metadata,
    status: Option<Status>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    phase: Option<String>,
    started_at: Option<String>,
    finished_at: Option<String>,
    outputs: Option<Outputs>,
}

#[derive(Deserialize)]
struct Outputs {
    #[serde(default)]
    parameters: Vec<Parameter>,
}

#[derive(Deserialize)]
struct Parameter {
    name: String,
    #[serde(default)]
    value: Value,
}

impl Workflow {
    fn success(&self) -> Option<&Status> {
        let status = self.status.as_ref()?;
        (status.phase.as_deref() == Some("Succeeded")).then_some(status)
    }
}

/// Passes the transition to `Succeeded`, and none of the edits that Argo makes afterwards.
fn filter(event: Event<Workflow>) -> Result<bool> {
    let had_succeeded = match event.type_ {
        // A Workflow can begin and end while the host is down.
        EventType::Added | EventType::Existing => false,
        EventType::Modified => event.old_object.is_some_and(|old| old.success().is_some()),
        _ => return Ok(false),
    };
    Ok(event.object.success().is_some() && !had_succeeded)
}

/// A Workflow can reach `Succeeded` twice, by `argo retry` or by leaving and rejoining a
/// selector, so its UID is remembered too.
fn trigger(event: Event<Workflow>) -> Result<Outcome> {
    let Metadata { name, namespace, uid, labels, .. } = &event.object.metadata;
    let Some(status) = event.object.success() else {
        return Ok(Outcome::new());
    };
    let key = format!("reported/{uid}");
    if query::state(&key)? == Some(true) {
        return Ok(Outcome::new());
    }

    let namespace = namespace.as_deref().unwrap_or_default();
    let outputs: BTreeMap<_, _> = (status.outputs.iter())
        .flat_map(|outputs| &outputs.parameters)
        .map(|parameter| (&parameter.name, &parameter.value))
        .collect();
    let report = Http::new("receiver").body(json!({
        "text": format!("Workflow {namespace}/{name} succeeded"),
        "namespace": namespace,
        "name": name,
        "uid": uid,
        "labels": labels,
        "startedAt": status.started_at,
        "finishedAt": status.finished_at,
        "outputs": outputs,
    }));
    // The UID is saved after the call, so that a report that failed can be retried.
    let mark = SetState::new(key, true).ttl(REMEMBER_FOR);
    Ok(Outcome::new().with(report).with(mark))
}

export!(filter, trigger);

#[cfg(test)]
mod tests;
