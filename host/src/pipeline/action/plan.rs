//! Turns an outcome into steps. The whole outcome is refused if any action is invalid or not allowed.

use std::collections::{HashMap, HashSet};

use serde_json::{Value, json};

use super::{Operation, Step, check_http, metric, wrap_cloud_event};
use crate::k8s::ObjectRef;
use crate::model::contract::{Action, Outcome, Own, Patch, PatchType, SetState, Target};
use crate::model::failure::Failure;
use crate::model::object;
use crate::pipeline::context::EventContext;
use crate::rule::{AccessRequest, Verb};
use crate::store::rule_state;
use crate::util::units::Period;
use crate::util::{digest, json};

const MAX_ACTIONS: usize = 1000;
const SUFFIX_LENGTH: usize = 12;
/// Kubernetes' own alphabet for generated names, which cannot spell words.
const SUFFIX_LETTERS: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";

/// `trigger` is the position in the rule of the trigger that returned `outcome`.
pub async fn plan(context: &EventContext, trigger: usize, outcome: &Outcome) -> Result<Vec<Step>, Failure> {
    if outcome.actions.len() > MAX_ACTIONS {
        let count = outcome.actions.len();
        return Err(Failure::invalid(format!("an outcome may have {MAX_ACTIONS} actions at most, not {count}")));
    }
    if let Some(period) = &outcome.requeue_after {
        period.parse::<Period>().map_err(|cause| Failure::invalid(cause).at("requeueAfter"))?;
    }
    let mut keys = IdempotencyKeys { event_id: &context.event.id, trigger, seen: HashMap::new() };
    let mut steps = Vec::new();
    for (action, number) in outcome.actions.iter().zip(1..) {
        // An action is a map with one field, which is its name.
        let written = json!(action);
        let name = written.as_object().and_then(|fields| fields.keys().next()).cloned().unwrap_or_default();
        json::check_depth(&written).map_err(|cause| Failure::invalid(cause).at(format_args!("action {number}")))?;
        let key = keys.next(written);
        let operation = check(context, action.clone(), &key).await;
        let operation = operation.map_err(|failure| failure.at(format_args!("action {number} ({name})")))?;
        steps.push(Step { key, operation });
    }
    Ok(steps)
}

/// Derives each action's key from its content and not its position, so that the action is recognised in
/// a later outcome. The keys are stored and sent, so a new field of an action must be left out of its
/// JSON while it has its default.
struct IdempotencyKeys<'a> {
    event_id: &'a str,
    trigger: usize,
    /// How often each content has occurred.
    seen: HashMap<String, usize>,
}

impl IdempotencyKeys<'_> {
    fn next(&mut self, mut action: Value) -> String {
        action.sort_all_objects();
        let content = digest::id(&[self.event_id, &self.trigger.to_string(), &action.to_string()]);
        let occurrence = self.seen.entry(content.clone()).or_default();
        *occurrence += 1;
        digest::id(&[&content, &occurrence.to_string()])
    }
}

async fn check(context: &EventContext, action: Action, key: &str) -> Result<Operation, Failure> {
    Ok(match action {
        Action::Create(mut action) => {
            let has_generated_name = action.object["metadata"]["name"].as_str().is_none_or(str::is_empty);
            let target = check_object(context, Verb::Create, &mut action.object, Some(key)).await?;
            Operation::Create { action, target, has_generated_name }
        }
        Action::Apply(mut action) => {
            let target = check_object(context, Verb::Apply, &mut action.object, None).await?;
            Operation::Apply { action, target }
        }
        Action::Patch(mut action) => {
            let target = check_patch(context, &mut action).await?;
            Operation::Patch { action, target }
        }
        Action::Delete(mut action) => {
            let target = check_target(context, Verb::Delete, &mut action.target, None).await?;
            Operation::Delete { action, target }
        }
        Action::Own(mut action) => {
            let targets = check_own(context, &mut action).await?;
            Operation::Own { action, targets }
        }
        Action::KubeEvent(action) => match &context.event.object {
            Some(object) => Operation::KubeEvent { action, involved: object.clone() },
            None => return Err(Failure::invalid("the event has no object to attach it to")),
        },
        Action::Http(mut action) => {
            wrap_cloud_event(&mut action, &context.event, key)?;
            check_http(&context.rule, &action)?;
            if let Some(key) = &action.save_as {
                rule_state::check(&SetState { key: key.clone(), ..SetState::default() }).map_err(Failure::invalid)?;
            }
            Operation::Http(action)
        }
        Action::SetState(action) => {
            rule_state::check(&action).map_err(Failure::invalid)?;
            Operation::SetState(action)
        }
        Action::Metric(action) => {
            metric::check_metric(&action).map_err(Failure::invalid)?;
            Operation::Metric(action)
        }
        Action::Log(action) => Operation::Log(action),
    })
}

async fn check_patch(context: &EventContext, action: &mut Patch) -> Result<ObjectRef, Failure> {
    let has_its_shape =
        if action.type_ == PatchType::Json { action.patch.is_array() } else { action.patch.is_object() };
    if !has_its_shape {
        return Err(Failure::invalid("`patch` must be a map, or a list of operations with `type: json`"));
    }
    if action.subresource.as_deref() == Some("") {
        action.subresource = None;
    }
    check_target(context, Verb::Patch, &mut action.target, action.subresource.as_deref()).await
}

async fn check_own(context: &EventContext, action: &mut Own) -> Result<Vec<ObjectRef>, Failure> {
    let mut targets = Vec::new();
    let mut listed = HashSet::new();
    for object in &mut action.objects {
        let target = check_object(context, Verb::Own, object, None).await?;
        let id = object::describe(&target.resource.qualified_plural(), target.namespace.as_deref(), &target.name);
        if !listed.insert(id.clone()) {
            return Err(Failure::invalid(format!("{id} is listed twice")));
        }
        targets.push(target);
    }
    Ok(targets)
}

/// Checks `target` against the rule's `allow`, and fills in its namespace.
async fn check_target(
    context: &EventContext,
    verb: Verb,
    target: &mut Target,
    subresource: Option<&str>,
) -> Result<ObjectRef, Failure> {
    let resource = context.resolve(&target.api_version, &target.kind).await?;
    target.namespace = context.namespace_for(&resource, target.namespace.as_deref())?;
    let namespace = target.namespace.as_deref();
    context
        .check_allowed(AccessRequest { verb, resource: &resource, namespace, name: Some(&target.name), subresource })
        .await?;
    Ok(ObjectRef { resource, namespace: target.namespace.clone(), name: target.name.clone() })
}

/// The same for a whole manifest. With a `name_seed`, it may have a `generateName` in place of a name.
async fn check_object(
    context: &EventContext,
    verb: Verb,
    object: &mut Value,
    name_seed: Option<&str>,
) -> Result<ObjectRef, Failure> {
    let missing = |field: &str| Failure::invalid(format!("the object has no `{field}`"));
    let api_version = text_at(object, "apiVersion")?.ok_or_else(|| missing("apiVersion"))?;
    let kind = text_at(object, "kind")?.ok_or_else(|| missing("kind"))?;
    let prefix = text_at(object, "metadata.generateName")?;
    let name = match (text_at(object, "metadata.name")?, prefix, name_seed) {
        (Some(name), _, _) => name,
        (None, Some(prefix), Some(seed)) => generate_name(&kind, &prefix, seed),
        _ => return Err(missing("metadata.name")),
    };
    let mut target = Target { api_version, kind, name, namespace: text_at(object, "metadata.namespace")?, uid: None };
    let target = check_target(context, verb, &mut target, None).await?;

    object["kind"] = json!(target.resource.kind);
    if let Some(metadata) = object["metadata"].as_object_mut() {
        metadata.insert("name".into(), json!(target.name));
        metadata.remove("namespace");
        if let Some(namespace) = &target.namespace {
            metadata.insert("namespace".into(), json!(namespace));
        }
    }
    Ok(target)
}

/// Returns `None` for a field that is missing, null or empty.
fn text_at(object: &Value, path: &str) -> Result<Option<String>, Failure> {
    let value = path.split('.').fold(object, |value, field| &value[field]);
    match value.as_str() {
        Some("") => Ok(None),
        Some(text) => Ok(Some(text.to_owned())),
        None if value.is_null() => Ok(None),
        None => Err(Failure::invalid(format!("the object's `{path}` must be a string; put it in quotes"))),
    }
}

fn generate_name(kind: &str, prefix: &str, seed: &str) -> String {
    // Any kind can take 63 characters, except those whose controllers add 11 of their own.
    let max_length = if ["CronJob", "StatefulSet"].contains(&kind) { 52 } else { 63 };
    let mut name = prefix[..prefix.floor_char_boundary(max_length - SUFFIX_LENGTH)].to_owned();
    let mut number = digest::number(&[seed]);
    for _ in 0..SUFFIX_LENGTH {
        name.push(SUFFIX_LETTERS[(number % SUFFIX_LETTERS.len() as u128) as usize].into());
        number /= SUFFIX_LETTERS.len() as u128;
    }
    name
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_generated_name_is_stable_and_fits() {
        let name = generate_name("Job", "run-", "seed");
        assert_eq!((name.len(), &name), (16, &generate_name("Job", "run-", "seed")));
        assert_ne!(name, generate_name("Job", "run-", "other"));
        assert_eq!(generate_name("Job", &"x".repeat(300), "seed").len(), 63);
        assert_eq!(generate_name("CronJob", &"x".repeat(300), "seed").len(), 52);
    }
}
