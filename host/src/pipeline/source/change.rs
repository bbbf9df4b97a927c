//! What has happened to one object of a feed.

use std::cell::LazyCell;
use std::sync::Arc;

use crate::model::object::Object;

type Old = Option<Arc<Object>>;

pub struct Change {
    pub object: Arc<Object>,
    /// Whether the object is still in the selection.
    pub present: bool,
    /// Whether it was worked out from a list.
    pub recovered: bool,
    /// Set where it is known, without the old object, that this is the same one with other content.
    pub is_edit: bool,
    old: LazyCell<Old, Box<dyn FnOnce() -> Old>>,
}

impl Change {
    pub fn new(old: Old, object: Arc<Object>, present: bool, recovered: bool) -> Self {
        Self { object, present, recovered, is_edit: false, old: LazyCell::new(Box::new(|| old)) }
    }

    /// A live one. Most stop at a filter, and then `read_old` need never be called.
    pub fn edit(object: Arc<Object>, read_old: impl FnOnce() -> Old + 'static) -> Self {
        Self { object, present: true, recovered: false, is_edit: true, old: LazyCell::new(Box::new(read_old)) }
    }

    /// What the feed had under this name, if anything.
    pub fn old(&self) -> Option<&Arc<Object>> {
        self.old.as_ref()
    }
}
