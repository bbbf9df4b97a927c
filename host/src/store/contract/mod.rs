//! Tests of what every [`Store`] must do. They run against SQLite here, and against NATS in `nats`.

use std::collections::BTreeMap;

use bytes::Bytes;
use tempfile::TempDir;

use super::{Changes, Sqlite, Store, StoreError};

type Model = BTreeMap<String, Bytes>;

/// Storage that outlives the stores that are opened on it.
trait Backend {
    fn new() -> Self;
    fn open(&mut self) -> anyhow::Result<Box<dyn Store>>;
}

struct StateDirectory(TempDir);

impl Backend for StateDirectory {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn open(&mut self) -> anyhow::Result<Box<dyn Store>> {
        Ok(Box::new(Sqlite::open(self.0.path())?))
    }
}

fn put(key: &str, value: impl Into<Bytes>) -> Changes {
    [(key.to_owned(), Some(value.into()))].into()
}

fn random_bytes(random: &mut fastrand::Rng, length: usize) -> Bytes {
    let mut bytes = vec![0; length];
    random.fill(&mut bytes);
    bytes.into()
}

pub(super) fn contents(store: &dyn Store) -> Model {
    let mut records = BTreeMap::new();
    let collect = |key: &str, value| {
        records.insert(key.to_owned(), value);
        Ok(())
    };
    crate::store::bulk::for_each_record(store, "", collect).unwrap();
    records
}

/// Commits a few changes to about 80 keys, of up to `largest` bytes each.
fn commit_random_changes(store: &dyn Store, model: &mut Model, random: &mut fastrand::Rng, max_bytes: usize) {
    let mut changes = Changes::new();
    for _ in 0..random.usize(1..5) {
        let key = format!("{}/ø {}", random.char('a'..='d'), random.u8(..20));
        let length = random.usize(..max_bytes);
        changes.insert(key, (random.u8(..4) > 0).then(|| random_bytes(random, length)));
    }
    store.commit(&changes).unwrap();
    for (key, value) in changes {
        match value {
            Some(value) => model.insert(key, value),
            None => model.remove(&key),
        };
    }
}

fn a_store_is_an_ordered_map_that_outlives_its_writers<B: Backend>() {
    let mut backend = B::new();
    let mut model = Model::new();
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..4 {
        let store = backend.open().unwrap();
        assert_eq!(contents(&*store), model);
        for _ in 0..40 {
            commit_random_changes(&*store, &mut model, &mut random, 100);
            assert_eq!(store.get("a/ø 1").unwrap().as_ref(), model.get("a/ø 1"));
            let page = store.scan("b/ø 1", "c/ø 2", 7, false).unwrap();
            let expected = model.keys().filter(|key| "b/ø 1" < key.as_str() && key.as_str() < "c/ø 2").take(7);
            assert!(page.iter().map(|(key, _)| key).eq(expected));
        }
    }
}

fn a_store_keeps_values_from_empty_to_larger_than_any_object<B: Backend>() {
    let mut backend = B::new();
    let large = random_bytes(&mut fastrand::Rng::with_seed(2), 7 << 20);
    let changes = [put("empty", ""), put("large", large.clone())].into_iter().flatten().collect();
    assert!(backend.open().unwrap().commit(&changes).unwrap() > 7 << 20);
    let store = backend.open().unwrap();
    assert_eq!(store.get("empty").unwrap(), Some(Bytes::new()));
    assert!(store.get("large").unwrap() == Some(large));
    assert!(store.commit(&[("large".to_owned(), None)].into()).unwrap() < 1 << 20);
}

/// Either the second writer is refused, or the first is fenced.
fn a_store_never_has_two_writers<B: Backend>() {
    let mut backend = B::new();
    let first = backend.open().unwrap();
    first.commit(&put("before", "1")).unwrap();
    match backend.open() {
        Ok(second) => {
            assert!(matches!(first.commit(&put("fenced", "1")), Err(StoreError::Fatal(_))));
            second.commit(&put("after", "1")).unwrap();
            assert!(matches!(first.commit(&put("fenced", "1")), Err(StoreError::Fatal(_))));
        }
        Err(_) => {
            first.commit(&put("after", "1")).unwrap();
        }
    }
    drop(first);
    assert_eq!(contents(&*backend.open().unwrap()).into_keys().collect::<Vec<_>>(), ["after", "before"]);
}

/// Declares a test of each case against one backend.
macro_rules! contract_tests {
    ($backend:ty) => {
        contract_tests!(
            $backend,
            a_store_is_an_ordered_map_that_outlives_its_writers,
            a_store_keeps_values_from_empty_to_larger_than_any_object,
            a_store_never_has_two_writers
        );
    };
    ($backend:ty, $($case:ident),+) => {$(
        #[test]
        fn $case() {
            crate::store::contract::$case::<$backend>();
        }
    )+};
}

// Declared after the macro, which the module uses.
#[cfg(feature = "nats-tests")]
mod nats;

mod sqlite {
    use super::StateDirectory;

    contract_tests!(StateDirectory);
}
