//! One semaphore for each of any number of keys. A key takes memory only while it is in use.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::util::weak_map::WeakMap;

pub struct KeyedSemaphore {
    permits: usize,
    by_key: WeakMap<String, Semaphore>,
}

impl KeyedSemaphore {
    pub fn new(permits: usize) -> Self {
        Self { permits, by_key: WeakMap::default() }
    }

    /// There is always a permit in the end, since nothing closes the semaphores.
    pub async fn acquire(&self, key: &str) -> Option<OwnedSemaphorePermit> {
        self.by_key.get_or_create(key, || Arc::new(Semaphore::new(self.permits))).acquire_owned().await.ok()
    }
}
