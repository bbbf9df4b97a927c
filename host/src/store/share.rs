//! Shares `--state-limit` between the rules' backlogs.
//!
//! A rule may have as much as is still free. So one rule gets half at most, and however many are behind, some is left
//! for the others. Nothing is reserved for a rule that does not need it.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::BufferedStore;

/// Counts records that delivery will remove, such as one rule's pending events.
pub struct Backlog {
    store: Arc<BufferedStore>,
    bytes: AtomicU64,
}

impl Backlog {
    pub fn bytes(&self) -> u64 {
        self.bytes.load(Relaxed)
    }

    pub fn add(&self, bytes: usize) {
        self.bytes.fetch_add(bytes as u64, Relaxed);
        self.store.backlog_bytes.fetch_add(bytes as u64, Relaxed);
    }

    pub fn subtract(&self, bytes: usize) {
        let bytes = self.bytes().min(bytes as u64);
        self.bytes.fetch_sub(bytes, Relaxed);
        self.store.backlog_bytes.fetch_sub(bytes, Relaxed);
    }
}

impl Drop for Backlog {
    fn drop(&mut self) {
        self.store.backlog_bytes.fetch_sub(self.bytes(), Relaxed);
    }
}

impl BufferedStore {
    pub fn backlog(self: &Arc<Self>) -> Backlog {
        Backlog { store: self.clone(), bytes: AtomicU64::new(0) }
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
