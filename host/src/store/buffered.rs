//! A write buffer over a [`Store`], with group commit and backpressure.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::{Condvar, Mutex};
use tokio::sync::watch;

use super::quota::Quotas;
use super::{Batch, Changes, Store, StoreError, keys};
use crate::util::units::Size;

/// How long changes that nobody waits for may stay in memory.
const COMMIT_DELAY: Duration = Duration::from_millis(200);
/// A commit starts without delay once this much is unsaved.
const GROUP_BYTES: usize = 1 << 20;
/// Backpressure stops intake while this much is unsaved.
const MAX_UNSAVED_BYTES: usize = 4 << 20;
const RETRY_DELAY: Duration = Duration::from_secs(1);

/// The sequence number of a staged batch. Once a batch is saved, so are all earlier batches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct CommitSeq(u64);

/// Stages batches in memory, and commits them in order on a writer thread.
pub struct BufferedStore {
    pub(super) backend: Box<dyn Store>,
    pub(super) limit: Size,
    /// At the last commit.
    pub(super) size: AtomicU64,
    pub(super) backlog_bytes: AtomicU64,
    commits: AtomicU64,
    pub(super) quotas: Quotas,
    pub(super) unsaved: Mutex<Unsaved>,
    wake_writer: Condvar,
    health: watch::Sender<Health>,
    /// Separate from `health`, so that commits do not wake the task that waits for a fatal error.
    fatal: watch::Sender<Option<String>>,
}

/// The changes that are not yet durable.
#[derive(Default)]
pub(super) struct Unsaved {
    /// Changes that wait for the next commit.
    pub staged: Changes,
    /// Changes in the commit that is in progress.
    pub committing: Arc<Changes>,
    pub bytes: usize,
    last: CommitSeq,
    /// When the staged changes must be committed.
    due: Option<Instant>,
    /// When the writer thread will check `due` without being notified.
    next_wakeup: Option<Instant>,
    closed: bool,
}

/// The batches that one commit saves.
struct Group {
    changes: Arc<Changes>,
    /// The last batch in the group.
    commit: CommitSeq,
    bytes: usize,
}

#[derive(Clone, Default)]
struct Health {
    saved: CommitSeq,
    /// Why intake is paused.
    intake_error: Option<String>,
}

impl BufferedStore {
    /// Starts the writer thread. Whether the store is full is first known after a commit.
    pub fn open(backend: Box<dyn Store>, limit: Size) -> anyhow::Result<Arc<Self>> {
        let size = backend.commit(&Changes::new())?;
        let store = Arc::new(Self {
            backend,
            limit,
            size: AtomicU64::new(size),
            backlog_bytes: AtomicU64::new(0),
            commits: AtomicU64::new(0),
            quotas: Quotas::default(),
            unsaved: Mutex::default(),
            wake_writer: Condvar::new(),
            health: watch::Sender::default(),
            fatal: watch::Sender::default(),
        });
        let writer = store.clone();
        std::thread::Builder::new().name("store-writer".into()).spawn(move || writer.run_writer())?;
        Ok(store)
    }

    /// Makes a batch visible to reads, and schedules its commit. Never waits for the disk.
    pub fn stage(&self, batch: Batch) -> CommitSeq {
        let mut unsaved = self.unsaved.lock();
        if !batch.changes.is_empty() {
            for (key, value) in batch.changes {
                unsaved.bytes += key.len() + value.as_ref().map_or(0, Bytes::len);
                unsaved.staged.insert(key, value);
            }
            unsaved.last.0 += 1;
            let delay = if unsaved.bytes >= GROUP_BYTES { Duration::ZERO } else { COMMIT_DELAY };
            self.commit_within(&mut unsaved, delay);
        }
        let commit = unsaved.last;
        drop(unsaved);
        for hook in batch.hooks {
            hook();
        }
        commit
    }

    /// Builds a batch and stages it.
    pub fn write(&self, fill: impl FnOnce(&mut Batch)) -> CommitSeq {
        let mut batch = Batch::default();
        fill(&mut batch);
        self.stage(batch)
    }

    fn commit_within(&self, unsaved: &mut Unsaved, delay: Duration) {
        let due = Instant::now() + delay;
        if !unsaved.staged.is_empty() && unsaved.due.is_none_or(|current| due < current) {
            unsaved.due = Some(due);
            if unsaved.next_wakeup.is_none_or(|wakeup| due < wakeup) {
                self.wake_writer.notify_one();
            }
        }
    }

    /// Starts a commit of the staged changes without waiting for [`COMMIT_DELAY`].
    pub fn flush_now(&self) {
        self.commit_within(&mut self.unsaved.lock(), Duration::ZERO);
    }

    /// Returns how many commits there have been. Each waits once for the disk, or for NATS.
    pub fn commits(&self) -> u64 {
        self.commits.load(Relaxed)
    }

    pub fn is_saved(&self, commit: CommitSeq) -> bool {
        self.health.borrow().saved >= commit
    }

    /// Waits until `commit` is durable. Never returns after a fatal error that leaves it unsaved.
    pub async fn wait_until_saved(&self, commit: CommitSeq) {
        if !self.is_saved(commit) {
            // Yielding lets other ready tasks stage their changes and share this commit.
            tokio::task::yield_now().await;
            self.flush_now();
            self.wait_until(|health| health.saved >= commit).await;
        }
    }

    /// Waits for a commit to show that this host is still the store's writer. Never returns if it is fenced.
    pub async fn verify_writer(&self) {
        self.wait_until_saved(self.write(|batch| batch.delete(keys::NO_OP.to_owned()))).await;
    }

    /// Waits until the store can take new events: it is not full, failing or behind.
    pub async fn wait_for_capacity(&self) {
        self.wait_until(|health| health.intake_error.is_none() && self.unsaved.lock().bytes < MAX_UNSAVED_BYTES).await;
    }

    /// Waits for the disk to catch up. Returns `false`, at once, if the store is full or failing.
    pub async fn wait_unless_paused(&self) -> bool {
        self.wait_until(|health| health.intake_error.is_some() || self.unsaved.lock().bytes < MAX_UNSAVED_BYTES).await;
        !self.is_paused()
    }

    /// Waits only for the disk to catch up. This is for work that must continue when the store is full.
    pub async fn wait_for_flush(&self) {
        self.wait_until(|_| self.unsaved.lock().bytes < MAX_UNSAVED_BYTES).await;
    }

    /// For a writer of many records: waits for the next commit if a group is unsaved. Commits then stay small, and so
    /// does the delay of an action that has to wait for one.
    pub async fn yield_to_commit(&self) {
        if self.unsaved.lock().bytes >= GROUP_BYTES {
            let before = self.health.borrow().saved;
            let is_over = |health: &Health| {
                health.saved > before || health.intake_error.is_some() || self.unsaved.lock().bytes < GROUP_BYTES
            };
            self.wait_until(is_over).await;
        }
    }

    /// Like [`Self::wait_for_flush`], for work that must not yield. Returns `false` if the disk has not caught up within a second.
    pub fn block_until_flushed(&self) -> bool {
        let deadline = Instant::now() + RETRY_DELAY;
        while self.unsaved.lock().bytes >= MAX_UNSAVED_BYTES {
            if Instant::now() >= deadline {
                return false;
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        true
    }

    /// Returns the reason why intake is paused, if the store is full or failing.
    pub fn intake_error(&self) -> Option<String> {
        self.health.borrow().intake_error.clone()
    }

    pub fn is_paused(&self) -> bool {
        self.health.borrow().intake_error.is_some()
    }

    /// Waits for a fatal error, and returns its message. Nothing is saved after such an error.
    pub async fn fatal_error(&self) -> String {
        let _ = self.fatal.subscribe().wait_for(Option::is_some).await;
        self.fatal.borrow().clone().unwrap_or_default()
    }

    async fn wait_until(&self, mut condition: impl FnMut(&Health) -> bool) {
        if !condition(&self.health.borrow()) {
            // The sender is in `self`, so the channel cannot close.
            let _ = self.health.subscribe().wait_for(condition).await;
        }
    }

    /// Saves what is staged, and stops the writer.
    pub async fn close(&self) {
        self.wait_until_saved(self.stage(Batch::default())).await;
        self.backend.close();
        self.stop_writer();
    }

    /// Stops the writer without saving what is staged.
    pub fn abandon(&self) {
        self.fail("the store is closed".to_owned());
        self.stop_writer();
    }

    fn stop_writer(&self) {
        self.unsaved.lock().closed = true;
        self.wake_writer.notify_one();
    }

    /// Records a fatal error. Only the first is reported by [`Self::fatal_error`].
    pub(super) fn fail(&self, message: String) -> StoreError {
        self.fatal.send_modify(|first| {
            first.get_or_insert_with(|| message.clone());
        });
        StoreError::Fatal(message)
    }

    fn run_writer(&self) {
        while let Some(Group { changes, commit, bytes }) = self.next_group() {
            let size = loop {
                if self.fatal.borrow().is_some() {
                    return;
                }
                match self.backend.commit(&changes) {
                    Ok(size) => break size,
                    Err(StoreError::Fatal(message)) => {
                        self.fail(message);
                    }
                    Err(StoreError::Unavailable(cause)) => {
                        self.set_intake_error(Some(format!(
                            "cannot save state: {cause}. Nothing is acted on until that works"
                        )));
                        std::thread::sleep(RETRY_DELAY);
                    }
                }
            };
            let mut unsaved = self.unsaved.lock();
            unsaved.committing = Arc::default();
            unsaved.bytes -= bytes;
            drop(unsaved);
            self.report_saved(commit, size);
        }
    }

    /// Blocks until a commit is due. Returns `None` once the store is closed and nothing is staged.
    fn next_group(&self) -> Option<Group> {
        let mut unsaved = self.unsaved.lock();
        // More changes are likely to follow a commit. A timed wait saves each of them from waking this thread.
        let linger_until = Instant::now() + COMMIT_DELAY;
        loop {
            let now = Instant::now();
            unsaved.next_wakeup = match unsaved.due {
                Some(due) if due <= now => break,
                Some(due) => Some(due),
                None if unsaved.closed => return None,
                None if now < linger_until => Some(linger_until),
                None => None,
            };
            if let Some(wakeup) = unsaved.next_wakeup {
                self.wake_writer.wait_until(&mut unsaved, wakeup);
            } else {
                self.wake_writer.wait(&mut unsaved);
            }
        }
        unsaved.next_wakeup = unsaved.due.take();
        unsaved.committing = Arc::new(std::mem::take(&mut unsaved.staged));
        Some(Group { changes: unsaved.committing.clone(), commit: unsaved.last, bytes: unsaved.bytes })
    }

    fn report_saved(&self, commit: CommitSeq, size: u64) {
        // A full store must shrink by 5% before intake resumes, or intake would stop again at once.
        let limit = if self.is_paused() { self.limit.0 - self.limit.0 / 20 } else { self.limit.0 };
        self.size.store(size, Relaxed);
        self.commits.fetch_add(1, Relaxed);
        self.set_intake_error(self.is_full(limit).then(|| {
            format!(
                "the state store is full (--state-limit is {}), so no new events are taken; watch fewer objects, keep less rule state, or raise the limit",
                self.limit
            )
        }));
        self.health.send_modify(|health| health.saved = commit);
    }

    fn set_intake_error(&self, intake_error: Option<String>) {
        if self.intake_error() != intake_error {
            match &intake_error {
                Some(intake_error) => tracing::error!("{intake_error}"),
                None => tracing::info!("the state store takes events again"),
            }
            self.health.send_modify(|health| health.intake_error = intake_error);
        }
    }
}
