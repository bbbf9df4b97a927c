//! Runs the Pods of a Task, a few at a time, and reports their phases in its status.

mod status;

use kreflex_sdk::prelude::*;
use serde::Deserialize;

use status::{Phase, Status};

const TASK_UID: &str = "kreflex.dev/task-uid";
const INDEX: &str = "kreflex.dev/index";
const COMPLETED: &str = "kreflex.dev/completed";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Task {
    api_version: String,
    kind: String,
    metadata: Metadata,
    spec: Spec,
    #[serde(default)]
    status: Status,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    count: usize,
    parallelism: usize,
    pod_spec: Value,
}

#[derive(Deserialize)]
struct Pod {
    metadata: Metadata,
    #[serde(default)]
    status: Status,
}

impl Task {
    /// A Pod's name includes part of the UID, so that it differs from those of an earlier Task.
    fn pod_name(&self, index: usize) -> String {
        format!("{}-{:.5}-{index}", self.metadata.name, self.metadata.uid)
    }

    fn pod(&self, index: usize) -> Value {
        let Metadata { name, uid, .. } = &self.metadata;
        json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {
                "name": self.pod_name(index),
                "labels": {TASK_UID: uid, INDEX: index.to_string()},
                // A completed Task is not watched, so garbage collection must delete its Pods.
                "ownerReferences": [
                    {"apiVersion": self.api_version, "kind": self.kind, "name": name, "uid": uid, "controller": true},
                ],
            },
            "spec": self.spec.pod_spec,
        })
    }
}

fn trigger(event: Event) -> Result<Outcome> {
    if matches!(event.type_, EventType::Deleted | EventType::Left) {
        return Ok(Outcome::new());
    }
    // The event's copy may predate our last write to the status, and would make finished Pods look lost.
    let target = Target::of(&event.object)?;
    let Some(task) = query::get::<Task>(target.clone())?.filter(|task| task.metadata.deletion_timestamp.is_none())
    else {
        return Ok(Outcome::new());
    };
    let selector = format!("{TASK_UID}={},!{COMPLETED}", task.metadata.uid);
    let list = ListQuery::new("v1", "Pod").namespace(event.namespace().unwrap_or_default()).label_selector(selector);
    let pods: Vec<Pod> = query::list(list)?;
    let open_pod = |index| {
        let name = task.pod_name(index);
        pods.iter().find(|pod| pod.metadata.name == name)
    };
    let observe = |index| open_pod(index).map(|pod| pod.status.phase);
    let status = task.status.next(task.spec.count, task.spec.parallelism, observe);

    // The order matters: a Pod is created before the status lists it, and the status records the
    // Pod's end before the `completed` label hides the Pod.
    let mut outcome = Outcome::from(Own::new((0..status.pods.len()).map(|index| task.pod(index))).once());
    if status != task.status {
        outcome.push(Patch::merge(target.clone(), json!({"status": status})).subresource("status"));
    }
    let ended = status.pods.iter().enumerate().filter(|(_, phase)| phase.has_ended());
    for Pod { metadata, .. } in ended.filter_map(|(index, _)| open_pod(index)) {
        outcome.push(mark_completed(Target::new("v1", "Pod", &metadata.name).uid(&metadata.uid)));
    }
    if matches!(status.phase, Phase::Succeeded | Phase::Failed) {
        outcome.push(mark_completed(target));
    }
    Ok(outcome)
}

fn mark_completed(target: Target) -> Patch {
    Patch::merge(target, json!({"metadata": {"labels": {COMPLETED: "true"}}}))
}

export!(trigger);
