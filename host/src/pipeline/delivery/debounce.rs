//! `delivery.debounce`: merges two events of one key into one that covers both.

use crate::model::contract::EventType::{Added, Deleting, Existing, Modified, Resync};
use crate::model::event::Event;

/// Returns `None` if both events must be delivered.
pub fn merge(earlier: &Event, later: &Event) -> Option<Event> {
    if earlier.type_ == Deleting {
        // The object cannot go until this event is delivered.
        return None;
    }
    if earlier.source != later.source || earlier.subject() != later.subject() {
        // Different objects share a key only through `delivery.key`, and then the latest wins.
        return Some(later.clone());
    }
    if earlier.is_removal() {
        // A trigger that cleans up after an object must get the removal, even if the name is used again.
        return None;
    }
    if matches!(earlier.type_, Added | Existing | Modified) && matches!(later.type_, Modified | Resync) {
        return Some(Event {
            type_: earlier.type_,
            old_object: earlier.old_object.clone(),
            data: earlier.data.clone(),
            ..later.clone()
        });
    }
    Some(later.clone())
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::model::contract::EventType;
    use crate::model::contract::EventType::Deleted;
    use crate::model::object::Object;

    fn event(type_: EventType, version: u8) -> Event {
        let object = |version| {
            let json = format!(
                r#"{{"apiVersion":"v1","kind":"Pod","metadata":{{"name":"p","resourceVersion":"{version}"}}}}"#
            );
            Arc::new(Object::parse(&json).unwrap())
        };
        Event {
            type_,
            object: Some(object(version)),
            old_object: (type_ == Modified).then(|| object(version - 1)),
            ..Event::default()
        }
    }

    fn merged(earlier: EventType, later: EventType) -> Option<(EventType, Option<u64>, u64)> {
        let event = merge(&event(earlier, 2), &event(later, 3))?;
        Some((
            event.type_,
            event.old_object.map(|old| old.resource_version_number()),
            event.object?.resource_version_number(),
        ))
    }

    #[test]
    fn the_merged_event_spans_both() {
        assert_eq!(merged(Added, Modified), Some((Added, None, 3)));
        assert_eq!(merged(Modified, Modified), Some((Modified, Some(1), 3)));
        assert_eq!(merged(Modified, Deleted), Some((Deleted, None, 3)));
        assert_eq!(merged(Resync, Modified), Some((Modified, Some(2), 3)));
        assert_eq!(merged(Deleted, Added), None);
        assert_eq!(merged(Deleting, Deleted), None);
    }
}
