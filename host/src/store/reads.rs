//! Reads from a [`BufferedStore`]. They see every staged batch, saved or not.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included};

use bytes::Bytes;
use serde::de::DeserializeOwned;

use super::{Batch, BufferedStore, SCAN_BYTES, StoreError};

/// Together about a second.
const RETRY_DELAYS_MILLIS: [u64; 5] = [10, 30, 100, 300, 500];

/// The caller is in the middle of a batch, so this has to block.
fn with_retries<T>(read: impl Fn() -> Result<T, StoreError>) -> Result<T, StoreError> {
    for delay in RETRY_DELAYS_MILLIS {
        match read() {
            Err(StoreError::Unavailable(_)) => std::thread::sleep(std::time::Duration::from_millis(delay)),
            result => return result,
        }
    }
    read()
}

impl BufferedStore {
    pub fn get(&self, key: &str) -> Result<Option<Bytes>, StoreError> {
        let unsaved = self.unsaved.lock();
        if let Some(value) = unsaved.staged.get(key).or_else(|| unsaved.committing.get(key)) {
            return Ok(value.clone());
        }
        drop(unsaved);
        with_retries(|| self.backend.get(key)).map_err(|error| self.fail(error.to_string()))
    }

    pub fn get_json<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, StoreError> {
        self.get(key)?.map(|bytes| self.decoded(key, serde_json::from_slice(&bytes).ok())).transpose()
    }

    /// Unwraps a decoded record. `None` means that the store is damaged, which is a fatal error.
    pub fn decoded<T>(&self, key: &str, record: Option<T>) -> Result<T, StoreError> {
        record.ok_or_else(|| {
            self.fail(format!("the saved record {key:?} is damaged; restore the state from a backup, or move it aside to start from a new baseline"))
        })
    }

    /// Returns up to `limit` records whose keys start with `prefix` and sort after `after`. Only an empty page
    /// marks the end. The values may be empty unless `with_values` is set.
    pub fn page(
        &self,
        prefix: &str,
        after: &str,
        limit: usize,
        with_values: bool,
    ) -> Result<Vec<(String, Bytes)>, StoreError> {
        let end = format!("{prefix}{}", char::MAX);
        let mut after = after.max(prefix).to_owned();
        while after < end {
            // The lock covers both reads, so that no change moves from memory to the backend between them.
            let unsaved = self.unsaved.lock();
            let saved = with_retries(|| self.backend.scan(&after, &end, limit, with_values));
            let Ok(saved) = saved else {
                drop(unsaved);
                return saved.map_err(|error| self.fail(error.to_string()));
            };
            // If the backend may have more records, the page must end at the last key that it returned.
            let bytes: usize = saved.iter().map(|(_, value)| value.len()).sum();
            let last = match saved.last() {
                Some((key, _)) if saved.len() >= limit || bytes >= SCAN_BYTES => key.clone(),
                _ => end.clone(),
            };
            let mut page: BTreeMap<_, _> = saved.into_iter().map(|(key, value)| (key, Some(value))).collect();
            for changes in [&*unsaved.committing, &unsaved.staged] {
                let range = changes.range::<str, _>((Excluded(after.as_str()), Included(last.as_str())));
                page.extend(range.map(|(key, value)| (key.clone(), value.clone())));
            }
            let page: Vec<_> = page.into_iter().filter_map(|(key, value)| Some((key, value?))).take(limit).collect();
            if !page.is_empty() {
                return Ok(page);
            }
            after = last;
        }
        Ok(Vec::new())
    }

    /// Calls `visit` with each record under `prefix`. The key is passed without the prefix.
    pub fn for_each_record(
        &self,
        prefix: &str,
        with_values: bool,
        mut visit: impl FnMut(&str, Bytes) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        let mut after = String::new();
        loop {
            let page = self.page(prefix, &after, if with_values { 64 } else { 4096 }, with_values)?;
            if page.is_empty() {
                return Ok(());
            }
            for (key, value) in page {
                visit(&key[prefix.len()..], value)?;
                after = key;
            }
        }
    }

    /// Calls `visit` with each record under `prefix` and its full key. Stages a batch for each page, and yields
    /// between pages.
    pub async fn rewrite(
        &self,
        prefix: &str,
        with_values: bool,
        mut visit: impl FnMut(&str, &[u8], &mut Batch) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        let mut after = String::new();
        loop {
            let page = self.page(prefix, &after, if with_values { 64 } else { 1024 }, with_values)?;
            let Some((last, _)) = page.last() else {
                return Ok(());
            };
            after.clone_from(last);
            let mut batch = Batch::default();
            for (key, value) in &page {
                visit(key, value, &mut batch)?;
            }
            self.stage(batch);
            tokio::task::yield_now().await;
            self.wait_for_flush().await;
        }
    }

    /// Deletes every record under `prefix`, a page at a time.
    pub async fn clear(&self, prefix: &str) -> Result<(), StoreError> {
        self.rewrite(prefix, false, |key, _, batch| {
            batch.delete(key.to_owned());
            Ok(())
        })
        .await
    }

    /// Returns every record under `prefix`, by its key without the prefix. Use this only for small sets.
    pub fn all_json<T: DeserializeOwned>(&self, prefix: &str) -> Result<Vec<(String, T)>, StoreError> {
        let mut records = Vec::new();
        self.for_each_record(prefix, true, |key, value| {
            records.push((key.to_owned(), self.decoded(key, serde_json::from_slice(&value).ok())?));
            Ok(())
        })?;
        Ok(records)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::Sqlite;
    use crate::util::units::Size;

    #[test]
    fn a_read_that_fails_in_passing_is_tried_again() {
        let tries = std::cell::Cell::new(0);
        let fail_twice = |error: StoreError| {
            tries.set(0);
            with_retries(|| if tries.replace(tries.get() + 1) < 2 { Err(error.clone()) } else { Ok(()) }).is_ok()
        };
        assert!(fail_twice(StoreError::Unavailable("busy".into())));
        assert!(!fail_twice(StoreError::Fatal("damaged".into())));
    }

    #[tokio::test]
    async fn large_records_come_in_short_pages_and_none_is_skipped() {
        let directory = tempfile::tempdir().unwrap();
        let store = BufferedStore::open(Box::new(Sqlite::open(directory.path()).unwrap()), Size(1 << 30)).unwrap();
        let saved = store.write(|batch| (0..5).for_each(|n| batch.put(format!("a/{n}"), vec![0; SCAN_BYTES / 2])));
        store.wait_until_saved(saved).await;
        store.write(|batch| batch.put("a/9".into(), ""));

        assert_eq!(store.page("a/", "", 64, true).unwrap().len(), 2);
        let mut keys = String::new();
        let collect = |key: &str, _| {
            keys += key;
            Ok(())
        };
        store.for_each_record("a/", true, collect).unwrap();
        assert_eq!(keys, "012349");
    }

    #[tokio::test]
    async fn reads_agree_with_a_plain_map_whatever_has_been_saved() {
        let directory = tempfile::tempdir().unwrap();
        let store = BufferedStore::open(Box::new(Sqlite::open(directory.path()).unwrap()), Size(1 << 30)).unwrap();
        let mut model = BTreeMap::new();
        let mut random = fastrand::Rng::with_seed(1);
        for step in 0..1500 {
            let key = format!("{}/{}", random.char('a'..='c'), random.u8(..20));
            let value = random.bool().then(|| Bytes::from(step.to_string()));
            let commit = store.write(|batch| batch.changes.push((key.clone(), value.clone())));
            model.insert(key.clone(), value);
            if random.u8(..40) == 0 {
                store.wait_until_saved(commit).await;
            }
            assert_eq!(store.get(&key).unwrap(), model[&key]);

            let mut seen: Vec<(String, Bytes)> = Vec::new();
            loop {
                let page = store.page("b/", seen.last().map_or("", |(key, _)| key), 3, true).unwrap();
                if page.is_empty() {
                    break;
                }
                seen.extend(page);
            }
            let expected = model
                .iter()
                .filter(|(key, _)| key.starts_with("b/"))
                .filter_map(|(key, value)| Some((key.clone(), value.clone()?)));
            assert_eq!(seen, expected.collect::<Vec<_>>(), "step {step}");
        }
        store.close().await;
    }
}
