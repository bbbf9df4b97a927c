//! Shows an outcome's actions, with a diff for each write.

use std::collections::HashMap;
use std::sync::Arc;

use serde::Serialize;
use serde_json::Value;

use super::server_dry_run::ServerDryRun;
use super::write::{Diff, Write};
use crate::authoring::terminal::{self, Lines, Style};
use crate::k8s::ObjectRef;
use crate::model::contract::{Apply, Outcome};
use crate::model::event::Event;
use crate::model::object::{Object, contains_placeholder};
use crate::pipeline::action::{Operation, Step};

const MAX_ACTION_LINES: usize = 80;
/// The server sets these, so they would only add noise to a diff.
const SERVER_FIELDS: [&str; 4] = ["resourceVersion", "generation", "uid", "creationTimestamp"];

/// Where the objects come from that writes are compared with.
#[derive(Clone, Copy)]
pub enum DiffBase<'a> {
    Cluster(&'a ServerDryRun),
    /// The objects that a recording has shown so far, by `Kind namespace/name`.
    Recorded(&'a HashMap<String, Arc<Object>>),
}

pub async fn describe(event: &Event, outcome: &Outcome, steps: &[Step], base: DiffBase<'_>) -> Lines {
    let previewer = Previewer { rule: &event.rule, base };
    let mut lines = Lines::default();
    for step in steps {
        lines.add(Style::Bold, step.to_string());
        let details = match &step.operation {
            Operation::Create { action, target, .. } => {
                previewer.diff_or_fields(target, Write::Create(action), action).await
            }
            Operation::Apply { action, target } => previewer.apply(target, action).await,
            Operation::Patch { action, target } => previewer.diff_or_fields(target, Write::Patch(action), action).await,
            Operation::Delete { action, target } => {
                previewer.diff_or_fields(target, Write::Delete(action), action).await
            }
            Operation::Evict(evictions) => {
                let mut details = Lines::default();
                for eviction in evictions {
                    let refusal = match base {
                        DiffBase::Cluster(server) => server.refusal_of(&event.rule, eviction).await,
                        DiffBase::Recorded(_) => None,
                    };
                    match refusal {
                        Some(refusal) => details.add(Style::Yellow, format!("{}: {refusal}", eviction.pod)),
                        None => details.add(Style::Plain, eviction.pod.to_string()),
                    }
                }
                details
            }
            Operation::Own { action, children } => {
                for child in children {
                    let target = &child.target;
                    lines.add(Style::Bold, format!("  {target}"));
                    lines.nest(
                        previewer.apply(target, &Apply { object: child.manifest(action), force: true }).await,
                        MAX_ACTION_LINES,
                    );
                }
                continue;
            }
            Operation::KubeEvent { action, .. } => fields(action),
            Operation::Http(action) => fields(action),
            Operation::SetState(action) => fields(action),
            Operation::Metric(action) => fields(action),
            Operation::Log(action) => fields(action),
        };
        lines.nest(details, MAX_ACTION_LINES);
    }
    if let Some(period) = &outcome.requeue_after {
        lines.add(Style::Bold, format!("requeueAfter {period}"));
    } else if steps.is_empty() {
        lines.add(Style::Dim, "no actions");
    }
    lines
}

struct Previewer<'a> {
    rule: &'a str,
    base: DiffBase<'a>,
}

impl Previewer<'_> {
    async fn apply(&self, target: &ObjectRef, action: &Apply) -> Lines {
        self.diff_or_fields(target, Write::Apply { object: &action.object, force: action.force }, action).await
    }

    /// Returns a diff where one can be had, and otherwise the action's own fields.
    async fn diff_or_fields(&self, target: &ObjectRef, write: Write<'_>, action: &impl Serialize) -> Lines {
        let diff = match self.base {
            DiffBase::Cluster(server) => server.diff(self.rule, target, write).await,
            DiffBase::Recorded(objects) => {
                let known =
                    objects.get(&target.to_string()).and_then(|object| serde_json::from_str(object.json()).ok());
                Ok(write.local_diff(known.unwrap_or_default()))
            }
        };
        let shown = |mut value: Value| {
            if target.resource.is_secret() {
                hide_secret_values(&mut value);
            }
            value
        };
        let action = &shown(serde_json::json!(action));
        let mut lines = Lines::default();
        match diff {
            Ok(Some(Diff { before, after, warnings })) => {
                for warning in warnings {
                    lines.add(Style::Yellow, format!("the API server warns: {warning}"));
                }
                let before = comparable(before);
                let after = comparable(shown(after));
                if before == after {
                    lines.add(Style::Dim, "no change");
                } else {
                    lines.add_diff(&before, &after);
                }
            }
            Ok(None) => lines.append(fields(action)),
            Err(error) => {
                lines.add(Style::Red, format!("the API server says: {error}"));
                lines.append(fields(action));
            }
        }
        lines
    }
}

fn fields(action: &impl Serialize) -> Lines {
    let mut lines = Lines::default();
    lines.add(Style::Plain, terminal::yaml(&serde_json::json!(action)));
    lines
}

/// Hides the values in a Secret, or in an action that writes one. The server's own diffs have placeholders already.
fn hide_secret_values(value: &mut Value) {
    fn hide(value: &mut Value) {
        match value {
            Value::Object(fields) => fields.values_mut().for_each(hide),
            Value::String(text) if contains_placeholder(text.as_bytes()) => {}
            Value::Null => {}
            other => *other = "(hidden)".into(),
        }
    }
    if let Value::Array(operations) = value {
        let writes_values =
            |operation: &&mut Value| !operation["path"].as_str().is_some_and(|path| path.starts_with("/metadata/"));
        operations.iter_mut().filter(writes_values).filter_map(|operation| operation.get_mut("value")).for_each(hide);
    }
    for (name, field) in value.as_object_mut().into_iter().flatten() {
        match name.as_str() {
            "data" | "stringData" => hide(field),
            "object" | "patch" => hide_secret_values(field),
            _ => {}
        }
    }
}

fn comparable(mut object: Value) -> String {
    if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.retain(|name, _| !SERVER_FIELDS.contains(&name.as_str()));
    }
    object.sort_all_objects();
    if object.is_null() { String::new() } else { terminal::yaml(&object) }
}
