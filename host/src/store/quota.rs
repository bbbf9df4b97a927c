//! Counts what the rules of one tenant keep in the store, against the tenant policy's `store`.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::BufferedStore;
use crate::model::names::tenant_of;
use crate::util::weak_map::WeakMap;

/// The limit applies to backlogs and to rule state each by itself, so that a backlog can always drain.
pub struct Quota {
    limit: AtomicU64,
    pub(super) backlog_bytes: AtomicU64,
    state_bytes: AtomicU64,
}

/// The quotas that are in use, by namespace.
pub(super) type Quotas = WeakMap<String, Quota>;

impl BufferedStore {
    /// Returns `None` for a rule from a file.
    pub fn quota_of(&self, rule: &str) -> Option<Arc<Quota>> {
        let create = || Arc::new(Quota { limit: u64::MAX.into(), backlog_bytes: 0.into(), state_bytes: 0.into() });
        Some(self.quotas.get_or_create(tenant_of(rule)?, create))
    }
}

impl Quota {
    pub fn limit(&self) -> u64 {
        self.limit.load(Relaxed)
    }

    pub fn set_limit(&self, bytes: u64) {
        self.limit.store(bytes, Relaxed);
    }

    /// Returns how many bytes a backlog may have that now has `own_bytes`.
    pub fn share(&self, own_bytes: u64) -> u64 {
        self.limit().saturating_sub(self.backlog_bytes.load(Relaxed).saturating_sub(own_bytes))
    }
}

/// Counts one rule's rule state.
pub struct StateUsage {
    pub quota: Arc<Quota>,
    bytes: AtomicU64,
}

impl StateUsage {
    pub fn new(quota: Arc<Quota>) -> Self {
        Self { quota, bytes: 0.into() }
    }

    pub fn set(&self, bytes: u64) {
        self.quota.state_bytes.fetch_add(bytes, Relaxed);
        self.quota.state_bytes.fetch_sub(self.bytes.swap(bytes, Relaxed), Relaxed);
    }

    /// Counts a record's change of size. Returns `false`, and counts nothing, if it grows and does not fit.
    pub fn try_resize(&self, old_bytes: u64, new_bytes: u64) -> bool {
        let growth = new_bytes.saturating_sub(old_bytes);
        if growth > 0 && self.quota.state_bytes.load(Relaxed) + growth > self.quota.limit() {
            return false;
        }
        self.set((self.bytes.load(Relaxed) + new_bytes).saturating_sub(old_bytes));
        true
    }
}

impl Drop for StateUsage {
    fn drop(&mut self) {
        self.set(0);
    }
}
