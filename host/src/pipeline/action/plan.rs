//! Turns a result into steps, refusing all of it if any part is not allowed or not valid.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use serde_json::{Value, json};

use super::check_http;
use crate::model::contract::{Action, Outcome, PatchType, SetState, Target};
use crate::model::event::Event;
use crate::model::failure::Failure;
use crate::model::kinds::Resource;
use crate::model::object;
use crate::pipeline::context::EventContext;
use crate::pipeline::observer;
use crate::rule::{Access, Verb};
use crate::store::rule_state;
use crate::util::digest;
use crate::util::units::Period;

const MOST_ACTIONS: usize = 1000;
const SUFFIX_LENGTH: usize = 12;
/// Kubernetes' own alphabet for generated names, which cannot spell words.
const SUFFIX_LETTERS: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";

/// An action with its namespace and name filled in.
pub struct Step {
    /// Stands for this event, trigger and action, and is the same on every try.
    pub key: String,
    pub action: Action,
    /// Where it writes, if it writes one object.
    pub place: Option<Place>,
    /// Whether the name is derived from `key`, so that an object which has it can only be ours.
    pub has_generated_name: bool,
}

pub struct Place {
    pub resource: Arc<Resource>,
    pub namespace: Option<String>,
    pub name: String,
}

impl Step {
    /// The line that a dry run prints for it.
    pub fn to_json(&self, event: &Event) -> Value {
        json!({"rule": event.rule, "event": event.id, "type": event.type_, "object": event.subject(), "action": self.action})
    }
}

impl std::fmt::Display for Step {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(name_of(&self.action))?;
        match (&self.place, &self.action) {
            (Some(place), _) => {
                write!(f, " {}", object::describe(&place.resource.kind, place.namespace.as_deref(), &place.name))
            }
            (None, Action::Http(http)) => write!(f, " {}", http.endpoint),
            (None, Action::KubeEvent(event)) => write!(f, " {}", event.reason),
            (None, _) => Ok(()),
        }
    }
}

fn name_of(action: &Action) -> &'static str {
    match action {
        Action::Create(_) => "create",
        Action::Apply(_) => "apply",
        Action::Patch(_) => "patch",
        Action::Delete(_) => "delete",
        Action::Own(_) => "own",
        Action::KubeEvent(_) => "kubeEvent",
        Action::Http(_) => "http",
        Action::SetState(_) => "setState",
        Action::Metric(_) => "metric",
        Action::Log(_) => "log",
    }
}

/// `trigger` is the position in the rule of the trigger that returned `outcome`.
pub async fn plan(scope: &EventContext, trigger: usize, outcome: &Outcome) -> Result<Vec<Step>, Failure> {
    if outcome.actions.len() > MOST_ACTIONS {
        return Err(Failure::invalid(format!(
            "a result may hold {MOST_ACTIONS} actions at most, not {}",
            outcome.actions.len()
        )));
    }
    if let Some(Err(cause)) = outcome.requeue_after.as_deref().map(str::parse::<Period>) {
        return Err(Failure::invalid(cause).at("requeueAfter"));
    }
    let mut steps = Vec::new();
    let mut repeats: HashMap<String, usize> = HashMap::new();
    for (position, action) in outcome.actions.iter().enumerate() {
        // By content and not by position, so that an action is known again in a result that has changed.
        let mut content = json!(action);
        crate::util::json::check_depth(&content)
            .map_err(|cause| Failure::invalid(cause).at(format_args!("action {}", position + 1)))?;
        content.sort_all_objects();
        let content = digest::id(&[&scope.event.id, &trigger.to_string(), &content.to_string()]);
        let repeat = repeats.entry(content.clone()).or_default();
        *repeat += 1;
        let key = digest::id(&[&content, &repeat.to_string()]);

        let has_generated_name = matches!(action, Action::Create(create) if create.object["metadata"]["name"].as_str().is_none_or(str::is_empty));
        let mut action = action.clone();
        let place = check(scope, &mut action, &key).await;
        let place =
            place.map_err(|failure| failure.at(format_args!("action {} ({})", position + 1, name_of(&action))))?;
        steps.push(Step { key, action, place, has_generated_name });
    }
    Ok(steps)
}

async fn check(scope: &EventContext, action: &mut Action, key: &str) -> Result<Option<Place>, Failure> {
    match action {
        Action::Create(create) => {
            return place_object(scope, Verb::Create, &mut create.object, Some(key)).await.map(Some);
        }
        Action::Apply(apply) => {
            return place_object(scope, Verb::Apply, &mut apply.object, None).await.map(Some);
        }
        Action::Delete(delete) => {
            return place_target(scope, Verb::Delete, &mut delete.target, None).await.map(Some);
        }
        Action::Patch(patch) => {
            match (patch.type_, &patch.patch) {
                (PatchType::Json, Value::Array(_)) | (PatchType::Merge | PatchType::Strategic, Value::Object(_)) => {}
                _ => {
                    return Err(Failure::invalid("`patch` must be a map, or a list of operations with `type: json`"));
                }
            }
            patch.subresource.take_if(|name| name.is_empty());
            return place_target(scope, Verb::Patch, &mut patch.target, patch.subresource.as_deref()).await.map(Some);
        }
        Action::Own(own) => {
            let mut listed = HashSet::new();
            for object in &mut own.objects {
                let Place { resource, namespace, name } = place_object(scope, Verb::Own, object, None).await?;
                let child = object::describe(&resource.qualified_plural(), namespace.as_deref(), &name);
                if let Some(twice) = listed.replace(child) {
                    return Err(Failure::invalid(format!("{twice} is listed twice")));
                }
            }
        }
        Action::KubeEvent(_) if scope.event.object.is_none() => {
            return Err(Failure::invalid("the event has no object to attach it to"));
        }
        Action::Http(http) => {
            super::wrap_cloud_event(http, &scope.event, key)?;
            check_http(&scope.rule, http)?;
            let saved = http.save_as.iter().map(|key| SetState { key: key.clone(), ..SetState::default() });
            saved.into_iter().try_for_each(|change| rule_state::check(&change)).map_err(Failure::invalid)?;
        }
        Action::SetState(change) => rule_state::check(change).map_err(Failure::invalid)?,
        Action::Metric(metric) => observer::check_metric(metric).map_err(Failure::invalid)?,
        Action::KubeEvent(_) | Action::Log(_) => {}
    }
    Ok(None)
}

async fn place_target(
    scope: &EventContext,
    verb: Verb,
    target: &mut Target,
    subresource: Option<&str>,
) -> Result<Place, Failure> {
    let resource = scope.resolve(&target.api_version, &target.kind).await?;
    target.namespace = scope.namespace_for(&resource, target.namespace.as_deref())?;
    scope
        .permit(Access {
            verb,
            resource: &resource,
            namespace: target.namespace.as_deref(),
            name: Some(&target.name),
            subresource,
        })
        .await?;
    Ok(Place { resource, namespace: target.namespace.clone(), name: target.name.clone() })
}

/// With a `seed`, the object may have a `generateName` instead of a name.
async fn place_object(
    scope: &EventContext,
    verb: Verb,
    object: &mut Value,
    seed: Option<&str>,
) -> Result<Place, Failure> {
    let text = |pointer: &str| match object.pointer(pointer) {
        None | Some(Value::Null) => Ok(None),
        Some(Value::String(text)) => Ok(Some(text.clone()).filter(|text| !text.is_empty())),
        Some(_) => Err(Failure::invalid(format!(
            "the object's `{}` must be a string; put it in quotes",
            pointer[1..].replace('/', ".")
        ))),
    };
    let required = |value: Option<String>, field: &str| {
        value.ok_or_else(|| Failure::invalid(format!("the object has no `{field}`")))
    };
    let (api_version, kind) = (required(text("/apiVersion")?, "apiVersion")?, required(text("/kind")?, "kind")?);
    let generated = text("/metadata/generateName")?.zip(seed).map(|(prefix, seed)| generate_name(&kind, &prefix, seed));
    let name = required(text("/metadata/name")?.or(generated), "metadata.name")?;
    let mut target = Target { api_version, kind, name, namespace: text("/metadata/namespace")?, uid: None };
    let place = place_target(scope, verb, &mut target, None).await?;

    object["kind"] = json!(place.resource.kind);
    if let Some(metadata) = object["metadata"].as_object_mut() {
        metadata.insert("name".into(), json!(place.name));
        metadata.remove("namespace");
        metadata.extend(place.namespace.iter().map(|namespace| ("namespace".into(), json!(namespace))));
    }
    Ok(place)
}

fn generate_name(kind: &str, prefix: &str, seed: &str) -> String {
    // Any kind can take 63 characters, but for those whose controllers add 11 of their own.
    let longest = if ["CronJob", "StatefulSet"].contains(&kind) { 52 } else { 63 };
    let mut name = prefix[..prefix.floor_char_boundary(longest - SUFFIX_LENGTH)].to_owned();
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
