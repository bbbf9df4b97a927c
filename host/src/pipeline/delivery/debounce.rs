//! Merges two events of one key into the one that says what both did.

use crate::model::contract::EventType::{Added, Deleting, Existing, Modified, Resync};
use crate::model::event::Event;

/// `None` if they must stay apart.
pub fn merge(earlier: &Event, later: &Event) -> Option<Event> {
    if earlier.type_ == Deleting {
        // Its object is waiting for it.
        return None;
    }
    if earlier.source != later.source || earlier.subject() != later.subject() {
        // Only `delivery.key` puts these together, and it asks for the latest.
        return Some(later.clone());
    }
    let (type_, old_object, data) = match (earlier.type_, later.type_) {
        // Whoever cleans up after an object must hear of it even if its name is used again.
        _ if earlier.is_removal() => return None,
        (Added | Existing | Modified, Modified | Resync) => (earlier.type_, &earlier.old_object, &earlier.data),
        _ => (later.type_, &later.old_object, &later.data),
    };
    Some(Event { type_, old_object: old_object.clone(), data: data.clone(), ..later.clone() })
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
        Some((event.type_, event.old_object.map(|old| old.version_number()), event.object?.version_number()))
    }

    #[test]
    fn the_result_spans_both() {
        assert_eq!(merged(Added, Modified), Some((Added, None, 3)));
        assert_eq!(merged(Modified, Modified), Some((Modified, Some(1), 3)));
        assert_eq!(merged(Modified, Deleted), Some((Deleted, None, 3)));
        assert_eq!(merged(Resync, Modified), Some((Modified, Some(2), 3)));
        assert_eq!(merged(Deleted, Added), None);
        assert_eq!(merged(Deleting, Deleted), None);
    }
}
