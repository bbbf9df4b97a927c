//! Detects that an object was edited without reading the store, at about 30 bytes of memory for each object.

use std::collections::HashMap;
use std::hash::BuildHasher;

use super::Change;
use crate::model::object::Object;

/// The content checksums of the stored objects that this process has seen. They can only prove a difference: if a
/// checksum is equal or missing, the objects themselves are compared.
#[derive(Default)]
pub struct Checksums(HashMap<u64, u32>);

impl Checksums {
    /// Saves the checksum of a stored object.
    pub fn insert(&mut self, object: &Object) {
        self.replace_and_compare(object);
    }

    /// Saves the checksum of an object that is about to be stored. Returns whether it replaced a different one.
    pub fn replace_and_compare(&mut self, object: &Object) -> bool {
        let checksum = object.content_checksum();
        self.0.insert(self.key_of(object), checksum).is_some_and(|known| known != checksum)
    }

    pub fn apply(&mut self, change: &Change) {
        // An edit was detected by `replace_and_compare`, which has saved its checksum.
        if change.is_edit {
            return;
        }
        if let Some(old) = change.old() {
            self.0.remove(&self.key_of(old));
        }
        if change.present {
            self.insert(&change.object);
        }
    }

    fn key_of(&self, object: &Object) -> u64 {
        self.0.hasher().hash_one((&object.namespace, &object.name, &object.uid))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[test]
    fn checksums_detect_the_same_edits_as_comparing_the_objects() {
        let mut checksums = Checksums::default();
        let mut stored = HashMap::<String, Arc<Object>>::new();
        let mut random = fastrand::Rng::with_seed(1);
        for version in 0..2000 {
            let [name, uid, content] = [(); 3].map(|()| random.u8(..3));
            let metadata = format!(r#"{{"name":"{name}","uid":"{uid}","resourceVersion":"{version}"}}"#);
            let json = format!(r#"{{"apiVersion":"v1","kind":"Pod","metadata":{metadata},"spec":{content}}}"#);
            let object = Arc::new(Object::parse(&json).unwrap());
            let old = stored.remove(&object.name);
            let is_edit = old.as_ref().is_some_and(|old| old.uid == object.uid && !old.same_content(&object));
            let present = random.u8(..5) > 0;
            if present {
                assert_eq!(checksums.replace_and_compare(&object), is_edit);
                stored.insert(object.name.clone(), object.clone());
            }
            let change = if !present {
                Change::absent(old, object)
            } else if is_edit {
                Change::edit(object, || panic!("the old object was read"))
            } else {
                Change::present(old, object)
            };
            checksums.apply(&change);
            assert_eq!(checksums.0.len(), stored.len());
        }
    }
}
