//! Shares `--state-limit` between the rules' backlogs.
//!
//! A rule may have as much as is still free. So one rule gets half at most, and however many are behind, some is left
//! for the others. Nothing is reserved for a rule that does not need it.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::{BufferedStore, Quota};

/// Counts records that delivery will remove, such as one rule's pending events.
pub struct Backlog {
    store: Arc<BufferedStore>,
    quota: Option<Arc<Quota>>,
    bytes: AtomicU64,
}

impl Backlog {
    pub fn bytes(&self) -> u64 {
        self.bytes.load(Relaxed)
    }

    pub fn add(&self, bytes: usize) {
        for count in self.counts() {
            count.fetch_add(bytes as u64, Relaxed);
        }
    }

    pub fn subtract(&self, bytes: usize) {
        let bytes = self.bytes().min(bytes as u64);
        for count in self.counts() {
            count.fetch_sub(bytes, Relaxed);
        }
    }

    fn counts(&self) -> impl Iterator<Item = &AtomicU64> {
        [&self.bytes, &self.store.backlog_bytes].into_iter().chain(self.quota.iter().map(|quota| &quota.backlog_bytes))
    }
}

impl Drop for Backlog {
    fn drop(&mut self) {
        self.subtract(usize::MAX);
    }
}

impl BufferedStore {
    pub fn backlog(self: &Arc<Self>, quota: Option<Arc<Quota>>) -> Backlog {
        Backlog { store: self.clone(), quota, bytes: AtomicU64::new(0) }
    }

    /// Returns how many bytes one rule's backlog may have now.
    pub fn share(&self) -> u64 {
        self.free().max(self.limit.0 / 64)
    }

    pub fn is_nearly_full(&self) -> bool {
        self.free().saturating_sub(self.unsaved.lock().bytes as u64) < self.limit.0 / 8
    }

    /// Whether intake must stop for all rules. A store that is past its limit mostly by backlogs, as after the limit
    /// has been lowered, is left to the shares.
    pub(super) fn is_full(&self, limit: u64) -> bool {
        let size = self.size.load(Relaxed);
        size > limit && size.saturating_sub(self.backlog_bytes.load(Relaxed)) > limit / 2
    }

    fn free(&self) -> u64 {
        self.limit.0.saturating_sub(self.size.load(Relaxed))
    }
}
