//! Reads from the ledger. They see every staged batch, saved or not.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included};

use bytes::Bytes;
use serde::de::DeserializeOwned;

use super::{Batch, BufferedStore, StoreError};

impl BufferedStore {
    pub fn get(&self, key: &str) -> Result<Option<Bytes>, StoreError> {
        let unsaved = self.unsaved.lock();
        match unsaved.staged.get(key).or_else(|| unsaved.committing.get(key)).cloned() {
            Some(value) => Ok(value),
            None => {
                drop(unsaved);
                self.backend.get(key).map_err(|error| self.fail(error.to_string()))
            }
        }
    }

    pub fn get_json<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, StoreError> {
        self.get(key)?.map(|bytes| self.decoded(key, serde_json::from_slice(&bytes).ok())).transpose()
    }

    /// A record that cannot be decoded means that the store is damaged.
    pub fn decoded<T>(&self, key: &str, record: Option<T>) -> Result<T, StoreError> {
        record.ok_or_else(|| {
            self.fail(format!("the saved record {key:?} is damaged; restore the state from a backup, or move it aside to start from a new baseline"))
        })
    }

    /// About `limit` of the records whose keys start with `prefix` and sort after `after`. An empty
    /// page means that there are no more. Without `values`, only the keys are sure to be read.
    pub fn page(
        &self,
        prefix: &str,
        after: &str,
        limit: usize,
        values: bool,
    ) -> Result<Vec<(String, Bytes)>, StoreError> {
        let end = format!("{prefix}{}", char::MAX);
        let mut after = after.max(prefix).to_owned();
        while after < end {
            // Held throughout, so that no change leaves memory for the store between the two reads.
            let unsaved = self.unsaved.lock();
            let saved = self.backend.scan(&after, &end, limit, values);
            let Ok(saved) = saved else {
                drop(unsaved);
                return saved.map_err(|error| self.fail(error.to_string()));
            };
            // The page ends with the last key that the store gave, if the store has more.
            let last = saved.last().filter(|_| saved.len() >= limit).map_or(&end, |(key, _)| key).clone();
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

    /// Calls `visit` with each record under `prefix`, and its key without that prefix.
    pub fn each(
        &self,
        prefix: &str,
        values: bool,
        mut visit: impl FnMut(&str, Bytes) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        let mut after = String::new();
        loop {
            let page = self.page(prefix, &after, if values { 64 } else { 4096 }, values)?;
            if page.is_empty() {
                return Ok(());
            }
            for (key, value) in page {
                visit(&key[prefix.len()..], value)?;
                after = key;
            }
        }
    }

    /// Goes through the records under `prefix` a page at a time, letting other work in between.
    pub async fn rewrite(
        &self,
        prefix: &str,
        values: bool,
        mut visit: impl FnMut(&str, &[u8], &mut Batch) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        let mut after = String::new();
        loop {
            let page = self.page(prefix, &after, if values { 64 } else { 1024 }, values)?;
            let Some((last, _)) = page.last() else {
                return Ok(());
            };
            after.clone_from(last);
            let mut batch = Batch::default();
            page.iter().try_for_each(|(key, value)| visit(key, value, &mut batch))?;
            self.stage(batch);
            tokio::task::yield_now().await;
            self.wait_for_flush().await;
        }
    }

    pub async fn clear(&self, prefix: &str) -> Result<(), StoreError> {
        self.rewrite(prefix, false, |key, _, batch| {
            batch.delete(key.to_owned());
            Ok(())
        })
        .await
    }

    /// Every record under `prefix`, for the few small sets that are held in memory.
    pub fn all_json<T: DeserializeOwned>(&self, prefix: &str) -> Result<Vec<(String, T)>, StoreError> {
        let mut records = Vec::new();
        self.each(prefix, true, |key, value| {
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

    #[tokio::test]
    async fn reads_agree_with_a_plain_map_whatever_has_been_saved() {
        let folder = tempfile::tempdir().unwrap();
        let store = BufferedStore::open(Box::new(Sqlite::open(folder.path()).unwrap()), Size(1 << 30)).unwrap();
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
