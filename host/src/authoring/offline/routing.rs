//! Does for a recorded event what the API server and the informers do for a live one: applies each source's selectors.

use std::sync::Arc;

use super::Fixtures;
use crate::model::contract::EventType;
use crate::model::data::Data;
use crate::model::event::Event;
use crate::model::kinds::{self, Resource};
use crate::model::object::{Object, ObjectError};
use crate::pipeline::source::{Transition, classify};
use crate::rule::{Rule, Source, Watch};
use crate::util::digest;

/// Returns whether a rule that writes this `apiVersion` and `kind` means `resource`.
pub(super) fn is_name_of(api_version: Option<&str>, kind: &str, resource: &Resource) -> bool {
    let is_same_group = match api_version {
        Some(api_version) => kinds::group_of(api_version) == resource.group(),
        None => kinds::builtin_named(None, kind).is_none_or(|builtin| builtin.same_kind(resource)),
    };
    is_same_group && resource.has_name(kind)
}

/// Returns the events that the rule's sources would give for `event`. An event that names one of the sources
/// goes to that one alone. `namespace` is the object's Namespace; without it, `namespaceSelector` is taken to match.
pub fn route(rule: &Rule, event: &Event, namespace: Option<&Object>) -> Result<Vec<Event>, ObjectError> {
    let names_a_source = rule.source(&event.source).is_some();
    if event.type_ == EventType::Batch {
        let source = rule.source(&event.source).or(rule.sources.first()).filter(|_| rule.delivery.batch.is_some());
        let id = id_of(event, &[&rule.name, event.data.json()]);
        return Ok(Vec::from_iter(source.map(|source| Event {
            id,
            rule: rule.name.clone(),
            source: source.name.clone(),
            ..event.clone()
        })));
    }
    let mut routed = Vec::new();
    for source in rule.sources.iter().filter(|source| !names_a_source || source.name == event.source) {
        let given = match source.watch() {
            Some(watch) if namespace.is_some_and(|namespace| !watch.namespace_selector.matches(namespace)) => None,
            Some(watch) => through_watch(rule, source, watch, event)?,
            None => through_other_source(rule, source, event, routed.is_empty()),
        };
        if let Some(event) = given {
            routed.push(Event { rule: rule.name.clone(), source: source.name.clone(), ..event });
        }
    }
    Ok(routed)
}

fn through_other_source(rule: &Rule, source: &Source, event: &Event, is_first: bool) -> Option<Event> {
    let has_other_path = match (source.webhook(), event.data.field::<String>(&["path"])) {
        (Some(webhook), Some(path)) => path != webhook.path,
        _ => false,
    };
    let is_own = source.kind.event_type() == Some(event.type_) && !has_other_path;
    // A requeue of an event without an object goes to the first source that could have given that event.
    let is_requeue = is_first && event.type_ == EventType::Resync && event.object.is_none();
    if !is_own && !is_requeue {
        return None;
    }
    Some(Event { id: id_of(event, &[&rule.name, &source.name, event.data.json()]), ..event.clone() })
}

fn through_watch(rule: &Rule, source: &Source, watch: &Watch, event: &Event) -> Result<Option<Event>, ObjectError> {
    let Some(object) = &event.object else { return Ok(None) };
    if !is_name_of(watch.api_version(), &watch.kind, &object.resource()) || !watch.matches_name(object) {
        return Ok(None);
    }
    // The API server reports an object that enters or leaves a selector as added or removed.
    let is_selected = |object: &Object| selects(watch, object);
    let (type_, object, old) = match (event.type_, &event.old_object) {
        (EventType::Modified, Some(old)) if !is_selected(old) && is_selected(object) => {
            (EventType::Added, object, None)
        }
        (EventType::Modified, Some(old)) if is_selected(old) && !is_selected(object) => (EventType::Left, old, None),
        (type_, old) if type_ == EventType::Left || is_selected(object) => (type_, object, old.as_ref()),
        _ => return Ok(None),
    };
    let id = id_of(event, &[&rule.name, &source.name, type_.name(), object.json()]);
    let object = as_watched(watch, object)?;
    let old_object = old.map(|old| as_watched(watch, old)).transpose()?;

    let classified = match Transition::reported_by(type_, old_object.as_deref()) {
        Some(transition) => classify(&rule.name, watch, transition, &object),
        None => Some(type_),
    };
    let Some(classified) = classified.filter(|type_| watch.wants(*type_)) else { return Ok(None) };
    let mut routed = Event { id, type_: classified, object: Some(object), old_object, ..event.clone() };
    if classified != type_ {
        routed.old_object = None;
        routed.data = Data::default();
    }
    Ok(Some(routed))
}

/// Keeps a recorded id, or else makes one that is the same in every run.
fn id_of(event: &Event, parts: &[&str]) -> String {
    if event.id.is_empty() { digest::id(parts) } else { event.id.clone() }
}

pub(super) fn selects(watch: &Watch, object: &Object) -> bool {
    watch.matches_name(object) && watch.label_selector.matches(object) && watch.field_selector.matches(object)
}

pub fn as_watched(watch: &Watch, object: &Arc<Object>) -> Result<Arc<Object>, ObjectError> {
    let mut object = object.clone();
    if watch.metadata_only {
        object = Arc::new(object.metadata_only()?);
    }
    if object.kind == "Secret" {
        object = Arc::new(object.keeping(&watch.secret_data, &Fixtures::redactor())?);
    }
    Ok(object)
}
