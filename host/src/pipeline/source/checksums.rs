//! Shows that an object has changed without asking the store, for about 30 bytes an object.

use std::collections::HashMap;
use std::hash::BuildHasher;

use super::Change;
use crate::model::object::Object;

/// Of the stored objects that this process has seen. It proves only difference: where checksums are
/// equal or missing, the objects themselves are compared.
#[derive(Default)]
pub struct Checksums(HashMap<u64, u32>);

impl Checksums {
    /// Takes an object that is or is about to be the stored one, and says whether its content is new for certain.
    pub fn note(&mut self, object: &Object) -> bool {
        let checksum = object.content_checksum();
        self.0.insert(self.key_of(object), checksum).is_some_and(|known| known != checksum)
    }

    /// An edit has been noted already, which is how it came to be known as one.
    pub fn follow(&mut self, change: &Change) {
        if change.is_edit {
            return;
        }
        if let Some(old) = change.old() {
            self.0.remove(&self.key_of(old));
        }
        if change.present {
            self.note(&change.object);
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
    fn an_edit_is_shown_exactly_when_comparing_the_objects_would() {
        let (mut checksums, mut stored) = (Checksums::default(), HashMap::<String, Arc<Object>>::new());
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
                assert_eq!(checksums.note(&object), is_edit);
            }
            stored.extend(present.then(|| (object.name.clone(), object.clone())));
            checksums.follow(&match is_edit && present {
                true => Change::edit(object, || panic!("the old object was read")),
                false => Change::new(old, object, present, false),
            });
            assert_eq!(checksums.0.len(), stored.len());
        }
    }
}
