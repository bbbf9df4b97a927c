//! Does for a recorded event what the API server and the sources do for a live one.

use std::sync::Arc;

use super::Fixtures;
use crate::model::contract::EventType;
use crate::model::event::Event;
use crate::model::kinds;
use crate::model::kinds::Resource;
use crate::model::object::{Object, ObjectError};
use crate::rule::{Rule, SourceKind, Watch};
use crate::util::digest;

/// Whether a rule that writes this `apiVersion` and `kind` means `resource`.
pub(super) fn names(api_version: Option<&str>, kind: &str, resource: &Resource) -> bool {
    resource.answers_to(kind)
        && match api_version {
            Some(api_version) => kinds::group_of(api_version) == resource.group(),
            None => kinds::builtin_named(None, kind).is_none_or(|builtin| builtin.same_kind(resource)),
        }
}

/// The events that the rule's sources would give for `event`. `namespace` is its object's
/// Namespace; where that is not known, `namespaceSelector` is taken to match.
pub fn route(rule: &Rule, event: &Event, namespace: Option<&Object>) -> Result<Vec<Event>, ObjectError> {
    let named = rule.source(&event.source).filter(|source| source.watch().is_some());
    let mut routed = Vec::new();
    for source in rule.sources.iter().filter(|source| named.is_none_or(|named| named.name == source.name)) {
        let Some(watch) = source.watch() else { continue };
        if namespace.is_none_or(|namespace| watch.namespace_selector.matches(namespace)) {
            routed.extend(through(rule, &source.name, watch, event)?);
        }
    }
    let other =
        rule.sources.iter().filter(|source| source.watch().is_none()).find(|signal| signal.name == event.source);
    for signal in rule
        .sources
        .iter()
        .filter(|source| source.watch().is_none())
        .filter(|signal| named.is_none() && other.is_none_or(|other| other.name == signal.name))
    {
        let path = event.data["path"].as_str();
        let elsewhere =
            matches!(&signal.kind, SourceKind::Webhook(webhook) if path.is_some_and(|path| path != webhook.path));
        // A requeue of an event without an object goes to the first source that could have given it.
        let is_requeue = event.type_ == EventType::Resync && event.object.is_none() && routed.is_empty();
        if (signal.kind.event_type() == Some(event.type_) && !elsewhere) || is_requeue {
            let id = Some(event.id.clone()).filter(|id| !id.is_empty());
            let id = id.unwrap_or_else(|| digest::id(&[&rule.name, &signal.name, &event.data.to_string()]));
            routed.push(Event { id, rule: rule.name.clone(), source: signal.name.clone(), ..event.clone() });
        }
    }
    Ok(routed)
}

fn through(rule: &Rule, name: &Arc<str>, watch: &Watch, event: &Event) -> Result<Option<Event>, ObjectError> {
    let Some(object) =
        event.object.as_ref().filter(|object| names(watch.api_version(), &watch.kind, &object.resource()))
    else {
        return Ok(None);
    };
    let selected = |object: &Arc<Object>| watch.label_selector.matches(object) && watch.field_selector.matches(object);
    let (type_, object, old) =
        match (event.type_, event.old_object.as_ref().map(|old| (old, selected(old))), selected(object)) {
            (EventType::Modified, Some((_, false)), true) => (EventType::Added, object, None),
            (EventType::Modified, Some((old, true)), false) => (EventType::Left, old, None),
            (type_ @ EventType::Left, _, _) | (type_, _, true) => (type_, object, event.old_object.as_ref()),
            (_, _, false) => return Ok(None),
        };
    let event = Event {
        id: if event.id.is_empty() {
            digest::id(&[&rule.name, name, &type_.to_string(), object.json()])
        } else {
            event.id.clone()
        },
        type_,
        rule: rule.name.clone(),
        source: name.clone(),
        object: Some(as_watched(watch, object)?),
        old_object: old.map(|old| as_watched(watch, old)).transpose()?,
        ..event.clone()
    };
    Ok(Some(event).filter(|event| watch.would_emit(event)))
}

fn as_watched(watch: &Watch, object: &Arc<Object>) -> Result<Arc<Object>, ObjectError> {
    let object = if watch.metadata_only { Arc::new(object.metadata_only()?) } else { object.clone() };
    Ok(if object.kind == "Secret" && !watch.secret_data {
        Arc::new(object.redacted(&Fixtures::redactor())?)
    } else {
        object
    })
}
