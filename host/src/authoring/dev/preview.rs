//! Shows actions, and what each write would do to its object.

use std::collections::HashMap;
use std::sync::Arc;

use http::Method;
use serde_json::{Value, json};

use crate::authoring::terminal;
use crate::authoring::terminal::{Lines, Style};
use crate::k8s::{ApiError, Request, Url};
use crate::model::contract::{Action, Apply, Outcome, PatchType, Target};
use crate::model::kinds::Resource;
use crate::model::object;
use crate::model::object::Object;
use crate::pipeline::action::Step;
use crate::pipeline::context::EventContext;
use crate::pipeline::delivery::Services;

const MOST_LINES_OF_AN_ACTION: usize = 80;
/// Others may belong to a server that does not know `dryRun`.
const DRY_RUN_SUBRESOURCES: [&str; 2] = ["status", "scale"];

/// Where the objects come from that writes are compared with.
#[derive(Clone, Copy)]
pub enum Baseline<'a> {
    /// The API server works out each write's result, and stores nothing.
    Cluster(&'a Services),
    /// The objects that a recording has shown so far, by their description.
    Recorded(&'a HashMap<String, Arc<Object>>),
}

/// An object before and after a write. Null is no object.
type Change = (Value, Value);

pub async fn describe(scope: &EventContext, outcome: &Outcome, steps: &[Step], baseline: Baseline<'_>) -> Lines {
    let mut lines = Lines::default();
    for step in steps {
        lines.add(Style::Bold, step.to_string());
        match &step.action {
            Action::Own(own) => {
                for object in &own.objects {
                    let apply = Action::Apply(Apply { object: object.clone(), force: true });
                    let name = target_of(&apply).map(|target| name_of(&target)).unwrap_or_default();
                    lines.add(Style::Bold, format!("  {name}"));
                    lines.nest(effect(scope, &apply, baseline).await, MOST_LINES_OF_AN_ACTION);
                }
            }
            action => lines.nest(effect(scope, action, baseline).await, MOST_LINES_OF_AN_ACTION),
        }
    }
    match &outcome.requeue_after {
        Some(period) => lines.add(Style::Bold, format!("requeueAfter {period}")),
        None if steps.is_empty() => lines.add(Style::Dim, "no actions"),
        None => {}
    }
    lines
}

/// A diff where one can be had, and otherwise the action's own fields.
async fn effect(scope: &EventContext, action: &Action, baseline: Baseline<'_>) -> Lines {
    let change = match (target_of(action), baseline) {
        (None, _) => Ok(None),
        (Some(target), Baseline::Cluster(services)) => on_cluster(services, scope, action, &target).await,
        (Some(target), Baseline::Recorded(objects)) => {
            let known = objects.get(&name_of(&target)).and_then(|object| serde_json::from_str(object.json()).ok());
            Ok(worked_out(action, known.unwrap_or_default()))
        }
    };
    let mut lines = Lines::default();
    match change {
        Ok(Some((before, after))) => match (comparable(before), comparable(after)) {
            (before, after) if before == after => lines.add(Style::Dim, "no change"),
            (before, after) => lines.add_diff(&before, &after),
        },
        other => {
            if let Err(error) = other {
                lines.add(Style::Red, format!("the API server says: {error}"));
            }
            let written = json!(action);
            lines.add(Style::Plain, terminal::yaml(&written.as_object().and_then(|action| action.values().next())));
        }
    }
    lines
}

fn target_of(action: &Action) -> Option<Target> {
    let object = match action {
        Action::Create(create) => &create.object,
        Action::Apply(apply) => &apply.object,
        Action::Patch(patch) => return Some(patch.target.clone()),
        Action::Delete(delete) => return Some(delete.target.clone()),
        _ => return None,
    };
    let text = |pointer| Some(object.pointer(pointer)?.as_str()?.to_owned());
    let (api_version, kind, name) = (text("/apiVersion")?, text("/kind")?, text("/metadata/name")?);
    Some(Target { api_version, kind, name, namespace: text("/metadata/namespace"), uid: None })
}

fn name_of(target: &Target) -> String {
    object::describe(&target.kind, target.namespace.as_deref(), &target.name)
}

/// The changes that are certain without a server.
fn worked_out(action: &Action, before: Value) -> Option<Change> {
    let after = match (action, before.is_null()) {
        (Action::Create(create), true) => create.object.clone(),
        (Action::Delete(_), false) => Value::Null,
        (Action::Patch(patch), false) if patch.type_ == PatchType::Merge => merged(before.clone(), &patch.patch),
        _ => return None,
    };
    Some((before, after))
}

/// RFC 7386.
fn merged(base: Value, patch: &Value) -> Value {
    let Some(changes) = patch.as_object() else {
        return patch.clone();
    };
    let mut fields = if let Value::Object(fields) = base { fields } else { serde_json::Map::new() };
    for (name, change) in changes {
        let old = fields.remove(name).unwrap_or_default();
        fields.extend((!change.is_null()).then(|| (name.clone(), merged(old, change))));
    }
    Value::Object(fields)
}

async fn on_cluster(
    services: &Services,
    scope: &EventContext,
    action: &Action,
    target: &Target,
) -> Result<Option<Change>, String> {
    let resource = scope.resolve(&target.api_version, &target.kind).await.map_err(|failure| failure.message)?;
    let collection = Url::collection(&resource, target.namespace.as_deref());
    let subresource = if let Action::Patch(patch) = action { patch.subresource.as_deref() } else { None };
    if subresource.is_some_and(|name| !DRY_RUN_SUBRESOURCES.contains(&name)) {
        return Ok(None);
    }
    let url = subresource.into_iter().fold(collection.clone().join(&target.name), Url::join);
    let before = match fetch(services, &resource, Request::get(url.clone())).await {
        Err(error) if error.object_missing() => Value::Null,
        found => found.map_err(|error| error.to_string())?,
    };
    if !before.is_null() && target.uid.as_ref().is_some_and(|uid| before["metadata"]["uid"] != **uid) {
        return Err("the object has been replaced: its UID is not the target's".into());
    }

    let dry = |method, url: Url| {
        Request::new(method, url.with("dryRun", "All").with("fieldManager", &format!("kreflex/{}", scope.rule.name)))
    };
    let request = match action {
        Action::Create(create) if before.is_null() || create.if_exists == Default::default() => {
            dry(Method::POST, collection).json(&create.object)
        }
        Action::Create(_) => return Ok(Some((before.clone(), before))),
        Action::Apply(apply) => dry(Method::PATCH, url.with("force", if apply.force { "true" } else { "" }))
            .body("application/apply-patch+yaml", &apply.object),
        Action::Patch(patch) => {
            let content_type = match patch.type_ {
                PatchType::Merge => "application/merge-patch+json",
                PatchType::Json => "application/json-patch+json",
                PatchType::Strategic => "application/strategic-merge-patch+json",
            };
            dry(Method::PATCH, url).body(content_type, &patch.patch)
        }
        _ => return Ok(Some((before, Value::Null))),
    };
    match fetch(services, &resource, request).await {
        Ok(after) => Ok(Some((before, after))),
        // Whoever may only read the cluster still gets the diffs that need no server.
        Err(error) if error.code() == Some(403) && error.to_string().contains(" cannot ") => {
            worked_out(action, before).map(Some).ok_or_else(|| error.to_string())
        }
        Err(error) => Err(error.to_string()),
    }
}

async fn fetch(services: &Services, resource: &Resource, request: Request) -> Result<Value, ApiError> {
    let response = services.cluster.fetch(request).await?;
    let object = Object::receive(&String::from_utf8_lossy(response.body()), resource, Some(&services.redactor));
    serde_json::from_str(object.map_err(ApiError::garbled)?.json()).map_err(ApiError::garbled)
}

/// YAML without the fields that the server keeps for itself.
fn comparable(mut object: Value) -> String {
    if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.retain(|name, _| !["resourceVersion", "generation", "uid", "creationTimestamp"].contains(&&**name));
    }
    object.sort_all_objects();
    if object.is_null() { String::new() } else { terminal::yaml(&object) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_merge_patch_replaces_lists_and_removes_nulls() {
        let base = json!({"a": {"b": 1, "c": 2}, "list": [1, 2], "text": "x"});
        let patch = json!({"a": {"b": null, "d": 3}, "list": [null], "text": {"e": null, "f": 4}});
        assert_eq!(merged(base, &patch), json!({"a": {"c": 2, "d": 3}, "list": [null], "text": {"f": 4}}));
    }
}
