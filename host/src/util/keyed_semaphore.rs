//! One semaphore for each of any number of keys. A key takes memory only while it is in use.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub struct KeyedSemaphore {
    permits: usize,
    by_key: Mutex<HashMap<String, Weak<Semaphore>>>,
}

impl KeyedSemaphore {
    pub fn new(permits: usize) -> Self {
        Self { permits, by_key: Mutex::default() }
    }

    /// There is always a permit in the end, since nothing closes the semaphores.
    pub async fn acquire(&self, key: &str) -> Option<OwnedSemaphorePermit> {
        self.semaphore_of(key).acquire_owned().await.ok()
    }

    fn semaphore_of(&self, key: &str) -> Arc<Semaphore> {
        let mut by_key = self.by_key.lock();
        by_key.retain(|_, semaphore| semaphore.strong_count() > 0);
        let semaphore =
            by_key.get(key).and_then(Weak::upgrade).unwrap_or_else(|| Arc::new(Semaphore::new(self.permits)));
        by_key.insert(key.to_owned(), Arc::downgrade(&semaphore));
        semaphore
    }
}
