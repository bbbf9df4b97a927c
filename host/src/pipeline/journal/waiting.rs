//! Stores the [records](crate::pipeline::waiting) of a rule's waits. The events in them count towards its share.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;

use super::{Journal, Progress, records};
use crate::model::failure::Failure;
use crate::pipeline::waiting::{self, Record, Records, batch};
use crate::store::{Backlog, Batch, BufferedStore, StoreError, keys};

/// Returns how many events are held back, and adds their size to `bytes`.
pub(super) fn count(store: &BufferedStore, rule: &str, bytes: &Backlog) -> Result<usize, StoreError> {
    let mut count = 0;
    store.for_each_record(&keys::rule_meta(rule, waiting::EVENTS), true, |_, record| {
        count += 1;
        bytes.add(record.len());
        Ok(())
    })?;
    Ok(count)
}

impl Journal {
    pub fn waiting(&self) -> usize {
        self.waiting.load(Relaxed)
    }

    /// A batch may change each record once.
    pub fn save_record(&self, Record { name, value }: Record, batch: &mut Batch) {
        let key = keys::rule_meta(&self.rule, &name);
        if name.starts_with(waiting::EVENTS) {
            let replaced = self.size_of(&key);
            self.usage.pending.subtract(replaced);
            self.usage.pending.add(value.as_ref().map_or(0, Vec::len));
            self.waiting.fetch_add(usize::from(value.is_some()), Relaxed);
            self.waiting.fetch_sub(usize::from(replaced > 0), Relaxed);
        }
        match value {
            Some(value) => batch.put(key, value),
            None => batch.delete(key),
        }
    }

    /// Puts the events of the open batches back in the queue.
    pub(super) async fn requeue_batched(self: &Arc<Self>) -> Result<(), StoreError> {
        let skipped = keys::rule_meta(&self.rule, "").len();
        let requeue = |key: &str, record: &[u8], batch: &mut Batch| {
            if let Some(entry) = records::decode_entry(record) {
                self.append(&entry, &Progress::new(true), batch);
            }
            self.save_record(Record::deleted(key[skipped..].to_owned()), batch);
            Ok(())
        };
        self.store.rewrite(&keys::rule_meta(&self.rule, batch::MEMBERS), true, requeue).await
    }
}

impl Records for Journal {
    fn record(&self, name: &str) -> Result<Option<Bytes>, Failure> {
        Ok(self.store.get(&keys::rule_meta(&self.rule, name))?)
    }
}
