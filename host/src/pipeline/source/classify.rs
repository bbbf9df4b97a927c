//! Decides which event a change to an object becomes. Live watches and offline runs share this.

use serde_json::Value;

use crate::model::contract::EventType;
use crate::model::object::{Object, finalizer_of};
use crate::rule::Watch;

/// What happened to an object, from the point of view of one watch.
#[derive(Clone, Copy)]
pub enum Transition<'a> {
    /// The object was created, or began to match the selectors.
    Appeared,
    /// The object was changed. Without `old`, its content is taken to differ.
    Updated {
        old: Option<&'a Object>,
    },
    /// The object was in the watch's baseline.
    Listed,
    /// Nothing happened, but the rule is to look at the object again.
    Resynced,
    /// The object no longer matches the selectors.
    Unselected,
    Deleted,
}

/// Returns the event's type, or `None` for an update that the watch does not count as a change.
/// Whether the watch's `events` has that type is for the caller to check.
pub fn classify(rule: &str, watch: &Watch, transition: Transition, object: &Object) -> Option<EventType> {
    match transition {
        Transition::Deleted => Some(EventType::Deleted),
        Transition::Unselected => Some(EventType::Left),
        Transition::Updated { old: Some(old) } if old.same_content(object) => None,
        // The deletion cannot finish until the rule has had `Deleting`, so that replaces any other event.
        _ if object.awaits_finalizer(rule) => Some(EventType::Deleting),
        Transition::Appeared => Some(EventType::Added),
        Transition::Listed => Some(EventType::Existing),
        Transition::Resynced => Some(EventType::Resync),
        Transition::Updated { old: Some(old) } if !watch.is_modified(old, object) => None,
        // The rule has had no event for the object, so its own finalizer must not cause one.
        Transition::Updated { old: Some(old) }
            if watch.adds_finalizer_alone && only_gained_finalizer(rule, old, object) =>
        {
            None
        }
        Transition::Updated { .. } => Some(EventType::Modified),
    }
}

pub(super) fn only_gained_finalizer(rule: &str, old: &Object, new: &Object) -> bool {
    let other_fields = |object: &Object| {
        let mut json: Value = serde_json::from_str(object.json()).ok()?;
        json["metadata"].as_object_mut()?.retain(|name, _| name != "finalizers" && name != "resourceVersion");
        Some(json)
    };
    let mut others = new.finalizers();
    let has_ours = others.extract_if(.., |name| *name == finalizer_of(rule)).count() > 0;
    has_ours && others == old.finalizers() && other_fields(old) == other_fields(new)
}

impl Transition<'_> {
    /// Returns the transition that an event of this type reports, or `None` if the type names no transition.
    pub fn reported_by(type_: EventType, old: Option<&Object>) -> Option<Transition<'_>> {
        match type_ {
            EventType::Added => Some(Transition::Appeared),
            EventType::Modified => Some(Transition::Updated { old }),
            EventType::Existing => Some(Transition::Listed),
            EventType::Resync => Some(Transition::Resynced),
            EventType::Left => Some(Transition::Unselected),
            EventType::Deleted => Some(Transition::Deleted),
            EventType::Deleting | EventType::Schedule | EventType::Webhook | EventType::Startup | EventType::Batch => {
                None
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn pod(metadata: Value, spec: u8) -> Object {
        let mut pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec});
        pod["metadata"]["name"] = json!("p");
        Object::parse(&pod.to_string()).unwrap()
    }

    fn terminating(rule: &str) -> Object {
        pod(json!({"deletionTimestamp": "2026-01-01T00:00:00Z", "finalizers": [finalizer_of(rule)]}), 1)
    }

    #[test]
    fn an_object_that_waits_for_the_rules_finalizer_gives_deleting_until_it_is_gone() {
        let (watch, old) = (Watch::default(), pod(json!({}), 1));
        let updated = Transition::Updated { old: Some(&old) };
        for transition in [Transition::Appeared, updated, Transition::Listed, Transition::Resynced] {
            assert_eq!(classify("ours", &watch, transition, &terminating("ours")), Some(EventType::Deleting));
        }
        assert_eq!(classify("ours", &watch, Transition::Deleted, &terminating("ours")), Some(EventType::Deleted));
        assert_eq!(classify("ours", &watch, updated, &terminating("theirs")), Some(EventType::Modified));
    }

    #[test]
    fn an_update_counts_only_if_a_changed_path_differs() {
        let watch: Watch = serde_json::from_value(json!({"kind": "Pod", "changed": ["spec"]})).unwrap();
        let old = pod(json!({}), 1);
        let update_to = |object: Object| classify("ours", &watch, Transition::Updated { old: Some(&old) }, &object);
        assert_eq!(update_to(pod(json!({}), 2)), Some(EventType::Modified));
        assert_eq!(update_to(pod(json!({"labels": {"a": "b"}}), 1)), None);
        assert_eq!(update_to(old.clone()), None);
        assert_eq!(update_to(terminating("ours")), Some(EventType::Deleting));
    }
}
