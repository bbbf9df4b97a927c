//! How much of the store a rule's pending events and dead letters take, and whether that is within its share.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use super::{Journal, Position};
use crate::store::{Backlog, BufferedStore, Quota};

pub(super) struct Usage {
    pub pending: Backlog,
    pub dead: Backlog,
    quota: Option<Arc<Quota>>,
    /// The sizes of the entries that have been loaded, by number, so that removing one takes no read.
    sizes: Mutex<HashMap<u64, usize>>,
    /// An event has become a dead letter while the rule was past its share, and nothing has been changed since.
    is_failing: AtomicBool,
}

impl Usage {
    pub fn new(store: &Arc<BufferedStore>, rule: &str) -> Self {
        let quota = store.quota_of(rule);
        Self {
            pending: store.backlog(quota.clone()),
            dead: store.backlog(quota.clone()),
            quota,
            sizes: Mutex::default(),
            is_failing: AtomicBool::new(false),
        }
    }

    pub fn remember_size(&self, position: Position, bytes: usize) {
        self.sizes.lock().insert(position.number, bytes);
    }
}

impl Journal {
    pub fn stored_bytes(&self) -> u64 {
        self.usage.pending.bytes() + self.usage.dead.bytes()
    }

    pub fn is_within_share(&self) -> bool {
        self.stored_bytes() <= self.share()
    }

    fn share(&self) -> u64 {
        let of_tenant = self.usage.quota.as_ref().map_or(u64::MAX, |quota| quota.share(self.stored_bytes()));
        self.store.share().min(of_tenant)
    }

    /// Whether to queue events that can wait elsewhere. A rule whose dead letters alone fill its share still takes
    /// them, a few at a time, for as long as they succeed.
    pub fn takes_more(&self) -> bool {
        self.is_within_share()
            || (self.usage.pending.bytes() <= self.share() / 8 && !self.usage.is_failing.load(Relaxed))
    }

    /// Call this when something has changed that may make events succeed.
    pub fn expect_success(&self) {
        self.usage.is_failing.store(false, Relaxed);
    }

    pub(super) fn record_dead_letter(&self, bytes: usize) {
        self.usage.dead.add(bytes);
        self.usage.is_failing.store(!self.is_within_share(), Relaxed);
    }

    /// Stops counting an entry's record.
    pub(super) fn forget_size(&self, position: Position) {
        let mut sizes = self.usage.sizes.lock();
        let remembered = sizes.remove(&position.number);
        if sizes.is_empty() {
            sizes.shrink_to(64);
        }
        self.usage.pending.subtract(remembered.unwrap_or_else(|| self.size_of(&self.entry_key(position))));
    }

    /// After a failed read the store saves nothing more, and the host stops.
    pub(super) fn size_of(&self, key: &str) -> usize {
        self.store.get(key).ok().flatten().map_or(0, |record| record.len())
    }
}
