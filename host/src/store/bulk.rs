//! Reads and writes all the records of a store, a part at a time, so that memory use is bounded.

use std::time::Duration;

use bytes::Bytes;

use super::{Changes, Store, StoreError};

const PAGE_RECORDS: usize = 64;
const BATCH_BYTES: usize = 4 << 20;
/// How often an operation is attempted on a store that is unavailable.
pub const MAX_ATTEMPTS: u32 = 5;
pub const RETRY_DELAY: Duration = Duration::from_secs(1);

/// Calls `visit` with the key and value of each record under `prefix`.
pub fn for_each_record(
    store: &dyn Store,
    prefix: &str,
    mut visit: impl FnMut(&str, Bytes) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let mut after = prefix.to_owned();
    let end = format!("{prefix}{}", char::MAX);
    loop {
        let page = store.scan(&after, &end, PAGE_RECORDS, true)?;
        if page.is_empty() {
            return Ok(());
        }
        for (key, value) in page {
            visit(&key, value)?;
            after = key;
        }
    }
}

/// Commits changes to a store in batches. The last batch needs a call to [`Self::flush`].
pub struct BatchWriter<'a> {
    store: &'a dyn Store,
    changes: Changes,
    bytes: usize,
}

impl<'a> BatchWriter<'a> {
    pub fn new(store: &'a dyn Store) -> Self {
        Self { store, changes: Changes::new(), bytes: 0 }
    }

    pub fn put(&mut self, key: &str, value: Bytes) -> anyhow::Result<()> {
        self.add(key, Some(value))
    }

    pub fn delete(&mut self, key: &str) -> anyhow::Result<()> {
        self.add(key, None)
    }

    fn add(&mut self, key: &str, value: Option<Bytes>) -> anyhow::Result<()> {
        self.bytes += key.len() + value.as_ref().map_or(0, Bytes::len);
        self.changes.insert(key.to_owned(), value);
        if self.bytes >= BATCH_BYTES {
            self.flush()?;
        }
        Ok(())
    }

    pub fn flush(&mut self) -> anyhow::Result<()> {
        let mut attempts = 1;
        loop {
            match self.store.commit(&self.changes) {
                Ok(_) => break,
                Err(StoreError::Unavailable(_)) if attempts < MAX_ATTEMPTS => std::thread::sleep(RETRY_DELAY),
                Err(error) => return Err(error.into()),
            }
            attempts += 1;
        }
        *self = Self::new(self.store);
        Ok(())
    }
}
