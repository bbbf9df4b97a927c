//! A change to one of an informer's objects.

use std::cell::LazyCell;
use std::sync::Arc;

use crate::model::object::Object;

type OldObject = Option<Arc<Object>>;

pub struct Change {
    pub object: Arc<Object>,
    /// Whether the object is still in the selection.
    pub present: bool,
    /// Whether the change was found by comparing a list with the stored objects, rather than sent by a watch.
    pub recovered: bool,
    /// Whether checksums have shown that the object has the same UID as the old one, and other content.
    pub is_edit: bool,
    old: LazyCell<OldObject, Box<dyn FnOnce() -> OldObject>>,
}

impl Change {
    /// A watch reported the object as added or modified.
    pub fn present(old: OldObject, object: Arc<Object>) -> Self {
        Self { object, present: true, recovered: false, is_edit: false, old: LazyCell::new(Box::new(|| old)) }
    }

    /// A watch reported the object as deleted.
    pub fn absent(old: OldObject, object: Arc<Object>) -> Self {
        Self { present: false, ..Self::present(old, object) }
    }

    /// An *edit*: a change that is known to be a `Modified` without its old object.
    /// `read_old` is called on demand, since most edits stop at a filter that does not
    /// need the old object.
    pub fn edit(object: Arc<Object>, read_old: impl FnOnce() -> OldObject + 'static) -> Self {
        Self { object, present: true, recovered: false, is_edit: true, old: LazyCell::new(Box::new(read_old)) }
    }

    /// A list contained an object that is new or differs from the stored one.
    pub fn listed(old: OldObject, object: Arc<Object>) -> Self {
        Self { recovered: true, ..Self::present(old, object) }
    }

    /// A complete list did not contain this stored object.
    pub fn unlisted(object: Arc<Object>) -> Self {
        Self { recovered: true, ..Self::absent(Some(object.clone()), object) }
    }

    /// Returns the object that the informer had under the same key, if any.
    pub fn old(&self) -> Option<&Arc<Object>> {
        self.old.as_ref()
    }
}
