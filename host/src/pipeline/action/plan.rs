//! Turns an outcome into steps. The whole outcome is refused if any action is invalid or not allowed.

use std::collections::{BTreeSet, HashMap, HashSet};

use serde_json::{Value, json};

use super::http::success_condition;
use super::{Eviction, ListedChild, Operation, Step, metric, secrets, wrap_cloud_event};
use crate::k8s::{ObjectRef, check_segment};
use crate::model::contract::{Action, Evict, Outcome, Own, Patch, PatchType, SetState, Target};
use crate::model::failure::Failure;
use crate::model::object::{self, FieldPath, SecretData, contains_placeholder};
use crate::pipeline::context::EventContext;
use crate::rule::http_request::check_http;
use crate::rule::{AccessRequest, TriggerId, Verb, Watch};
use crate::store::rule_state;
use crate::util::units::Period;
use crate::util::{digest, json};

const MAX_ACTIONS: usize = 1000;
const MAX_EVICTIONS: usize = 1000;
const MAX_CHILDREN: usize = 50_000;
const SUFFIX_LENGTH: usize = 12;
/// Kubernetes' own alphabet for generated names, which cannot spell words.
const SUFFIX_LETTERS: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";

#[derive(Clone, Copy, PartialEq)]
pub enum OutcomeAge {
    /// The trigger has just returned it.
    New,
    /// An earlier attempt has saved it.
    Saved,
}

pub async fn plan(
    context: &EventContext,
    trigger: &TriggerId,
    outcome: &Outcome,
    age: OutcomeAge,
) -> Result<Vec<Step>, Failure> {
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
        let operation = Checker { context, age }.check(action.clone(), &key).await;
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
    trigger: &'a TriggerId,
    /// How often each content has occurred.
    seen: HashMap<String, usize>,
}

impl IdempotencyKeys<'_> {
    fn next(&mut self, mut action: Value) -> String {
        action.sort_all_objects();
        let content = digest::id(&[self.event_id, self.trigger.as_str(), &action.to_string()]);
        let occurrence = self.seen.entry(content.clone()).or_default();
        *occurrence += 1;
        digest::id(&[&content, &occurrence.to_string()])
    }
}

/// Checks the actions of one outcome.
struct Checker<'a> {
    context: &'a EventContext,
    age: OutcomeAge,
}

impl Checker<'_> {
    async fn check(&self, action: Action, key: &str) -> Result<Operation, Failure> {
        let context = self.context;
        Ok(match action {
            Action::Create(mut action) => {
                let has_generated_name = action.object["metadata"]["name"].as_str().is_none_or(str::is_empty);
                let target = self.check_object(Verb::Create, &mut action.object, Some(key)).await?;
                self.check_no_placeholder(&action.object)?;
                Operation::Create { action, target, has_generated_name }
            }
            Action::Apply(mut action) => {
                let target = self.check_object(Verb::Apply, &mut action.object, None).await?;
                self.check_no_placeholder(&action.object)?;
                Operation::Apply { action, target }
            }
            Action::Patch(mut action) => {
                let target = self.check_patch(&mut action).await?;
                Operation::Patch { action, target }
            }
            Action::Delete(mut action) => {
                let target = self.check_target(Verb::Delete, &mut action.target, None).await?;
                Operation::Delete { action, target }
            }
            Action::Evict(action) => Operation::Evict(self.check_evict(action).await?),
            Action::Own(mut action) => {
                let children = self.check_own(&mut action).await?;
                Operation::Own { action, children }
            }
            Action::KubeEvent(action) => match &context.event.object {
                Some(object) => Operation::KubeEvent { action, involved: object.clone() },
                None => return Err(Failure::invalid("the event has no object to attach it to")),
            },
            Action::Http(mut action) => {
                wrap_cloud_event(&mut action, &context.event, key)?;
                check_http(&context.rule.endpoints, &action)?;
                success_condition(&context.rule, &action).await?;
                if let Some(key) = &action.save_as {
                    rule_state::check(&SetState { key: key.clone(), ..SetState::default() })
                        .map_err(Failure::invalid)?;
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

    async fn check_evict(&self, Evict { targets }: Evict) -> Result<Vec<Eviction>, Failure> {
        if targets.len() > MAX_EVICTIONS {
            let count = targets.len();
            return Err(Failure::invalid(format!("`targets` may list {MAX_EVICTIONS} Pods at most, not {count}")));
        }
        let mut evictions = Vec::new();
        for target in targets {
            let pod = self.context.check_pod(Verb::Evict, &target).await?;
            evictions.push(Eviction { pod, uid: target.uid.filter(|uid| !uid.is_empty()) });
        }
        Ok(evictions)
    }

    async fn check_patch(&self, action: &mut Patch) -> Result<ObjectRef, Failure> {
        let has_its_shape =
            if action.type_ == PatchType::Json { action.patch.is_array() } else { action.patch.is_object() };
        if !has_its_shape {
            return Err(Failure::invalid("`patch` must be a map, or a list of operations with `type: json`"));
        }
        if action.subresource.as_deref() == Some("") {
            action.subresource = None;
        }
        let target = self.check_target(Verb::Patch, &mut action.target, action.subresource.as_deref()).await?;
        self.check_no_placeholder(&action.patch)?;
        if target.resource.is_secret() && !self.may_read_values(&target) {
            secrets::check_reads_no_values(&action.patch)?;
        }
        self.context.check_makes_no_rules(Verb::Patch, &target, &action.patch)?;
        Ok(target)
    }

    fn check_no_placeholder(&self, body: &Value) -> Result<(), Failure> {
        let EventContext { rule, backend, event, .. } = self.context;
        // A recording has placeholders even where the rule would have had the values.
        let lacks_values = |watch: &Watch| match (&watch.secret_data, &event.object) {
            (SecretData::Keys(keys), Some(secret)) => keys.iter().any(|key| {
                FieldPath::from(["data", key])
                    .find(secret.json())
                    .is_some_and(|value| contains_placeholder(value.as_bytes()))
            }),
            (kept, _) => *kept == SecretData::All,
        };
        if backend.is_offline && rule.watches().any(lacks_values) {
            return Ok(());
        }
        secrets::check_no_placeholder(body)
    }

    /// Whether the rule has `secretData: true` for this Secret, through an allow entry or as the event's own object.
    fn may_read_values(&self, secret: &ObjectRef) -> bool {
        let EventContext { rule, event, .. } = self.context;
        let namespace = secret.namespace.as_deref().unwrap_or_default();
        let is_allowed = rule.allow.iter().any(|entry| {
            entry.secret_data == SecretData::All
                && entry.is_for_builtin(&secret.resource)
                && entry.namespaces.matches(namespace)
                && entry.names.matches(&secret.name)
        });
        let is_own_object = event.object.is_some() && event.subject() == secret.to_string();
        is_allowed
            || (is_own_object && rule.watch(&event.source).is_some_and(|watch| watch.secret_data == SecretData::All))
    }

    async fn check_own(&self, action: &mut Own) -> Result<Vec<ListedChild>, Failure> {
        let namespaces: Option<BTreeSet<_>> = action.namespaces.as_ref().map(|names| names.iter().collect());
        let count = action.objects.len().saturating_mul(namespaces.as_ref().map_or(1, BTreeSet::len));
        if count > MAX_CHILDREN {
            return Err(Failure::invalid(format!(
                "a set may have {MAX_CHILDREN} objects at most, not {count}; split it with `set`"
            )));
        }
        let mut children = Vec::new();
        for (index, object) in action.objects.iter_mut().enumerate() {
            self.check_no_placeholder(object)?;
            let Some(namespaces) = &namespaces else {
                children.push(ListedChild { target: self.check_object(Verb::Own, object, None).await?, object: index });
                continue;
            };
            for namespace in namespaces {
                children.push(ListedChild { target: self.check_copy(object, namespace).await?, object: index });
            }
        }
        let mut listed = HashSet::new();
        for ListedChild { target, .. } in &children {
            let id = object::describe(&target.resource.qualified_plural(), target.namespace.as_deref(), &target.name);
            if !listed.insert(id.clone()) {
                return Err(Failure::invalid(format!("{id} is listed twice")));
            }
        }
        Ok(children)
    }

    /// Checks an object of an `own` action for one of that action's `namespaces`, and leaves it with no namespace.
    async fn check_copy(&self, object: &mut Value, namespace: &str) -> Result<ObjectRef, Failure> {
        check_segment("namespace", namespace).map_err(Failure::invalid)?;
        if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
            metadata.insert("namespace".into(), json!(namespace));
        }
        let target = self.check_object(Verb::Own, object, None).await?;
        if target.namespace.is_none() {
            let kind = &target.resource.kind;
            return Err(Failure::invalid(format!(
                "{kind} is cluster-scoped, so it cannot be put in `namespaces`; list it in another `set`"
            )));
        }
        if let Some(metadata) = object["metadata"].as_object_mut() {
            metadata.remove("namespace");
        }
        Ok(target)
    }

    /// Checks `target` against the rule's `allow`, and fills in its namespace.
    async fn check_target(
        &self,
        verb: Verb,
        target: &mut Target,
        subresource: Option<&str>,
    ) -> Result<ObjectRef, Failure> {
        let context = self.context;
        // A deletion is the same in every version, and a saved outcome cannot be corrected.
        let resource = if verb == Verb::Delete || self.age == OutcomeAge::Saved {
            context.resolve_in_any_version(&target.api_version, &target.kind).await?
        } else {
            context.resolve(&target.api_version, &target.kind).await?
        };
        target.namespace = context.namespace_for(&resource, target.namespace.as_deref())?;
        let namespace = target.namespace.as_deref();
        context
            .check_allowed(AccessRequest {
                verb,
                resource: &resource,
                namespace,
                name: Some(&target.name),
                subresource,
            })
            .await?;
        Ok(ObjectRef { resource, namespace: target.namespace.clone(), name: target.name.clone() })
    }

    /// The same for a whole manifest. With a `name_seed`, it may have a `generateName` in place of a name.
    async fn check_object(
        &self,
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
        let mut target =
            Target { api_version, kind, name, namespace: text_at(object, "metadata.namespace")?, uid: None };
        let target = self.check_target(verb, &mut target, None).await?;
        self.context.check_makes_no_rules(verb, &target, object)?;

        object["apiVersion"] = json!(target.resource.api_version);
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
