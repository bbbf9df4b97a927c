//! Group commits, and the bounds on what waits for one.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::{Condvar, Mutex};
use tokio::sync::watch;

use super::{Batch, Changes, Store, StoreError, keys};
use crate::util::units::Size;

/// How long changes that nobody waits for may stay in memory.
const LAZY_COMMIT: Duration = Duration::from_millis(200);
const GROUP_BYTES: usize = 1 << 20;
/// Intake stops while this much is waiting for the disk.
const MOST_UNSAVED_BYTES: usize = 4 << 20;
const RETRY: Duration = Duration::from_secs(1);

/// Stands for a batch and for every batch staged before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct CommitSeq(u64);

/// Batches reach the store in the order in which they were staged, so after a crash it holds all
/// that was staged up to some point and nothing later.
pub struct BufferedStore {
    pub(super) backend: Box<dyn Store>,
    limit: Size,
    pub(super) unsaved: Mutex<Unsaved>,
    wake_writer: Condvar,
    health: watch::Sender<Health>,
    /// Apart from `health`, so that the task which waits for it all along is not woken by each commit.
    fatal: watch::Sender<Option<String>>,
}

#[derive(Default)]
pub(super) struct Unsaved {
    pub staged: Changes,
    pub committing: Arc<Changes>,
    bytes: usize,
    last: CommitSeq,
    /// When the staged changes must be committed.
    due: Option<Instant>,
    /// When the writer will look at `due` without being told to.
    next_look: Option<Instant>,
    closed: bool,
}

#[derive(Clone, Default)]
struct Health {
    saved: CommitSeq,
    /// Why intake is paused.
    problem: Option<String>,
}

impl BufferedStore {
    /// Intake pauses while the store holds more than `limit`.
    pub fn open(backend: Box<dyn Store>, limit: Size) -> anyhow::Result<Arc<Self>> {
        let size = backend.commit(&Changes::new())?;
        let store = Arc::new(Self {
            backend,
            limit,
            unsaved: Mutex::default(),
            wake_writer: Condvar::new(),
            health: watch::Sender::default(),
            fatal: watch::Sender::default(),
        });
        store.report_saved(CommitSeq::default(), size);
        let writer = store.clone();
        std::thread::Builder::new().name("store-writer".into()).spawn(move || writer.write_groups())?;
        Ok(store)
    }

    pub fn stage(&self, batch: Batch) -> CommitSeq {
        let mut unsaved = self.unsaved.lock();
        if !batch.changes.is_empty() {
            for (key, value) in batch.changes {
                unsaved.bytes += key.len() + value.as_ref().map_or(0, Bytes::len);
                unsaved.staged.insert(key, value);
            }
            unsaved.last.0 += 1;
            let delay = if unsaved.bytes >= GROUP_BYTES { Duration::ZERO } else { LAZY_COMMIT };
            self.commit_within(&mut unsaved, delay);
        }
        let commit = unsaved.last;
        drop(unsaved);
        batch.then.into_iter().for_each(|hook| hook());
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
        if !unsaved.staged.is_empty() && unsaved.due.is_none_or(|sooner| due < sooner) {
            unsaved.due = Some(due);
            if unsaved.next_look.is_none_or(|look| due < look) {
                self.wake_writer.notify_one();
            }
        }
    }

    /// Commits what is staged without the usual wait for more.
    pub fn flush_now(&self) {
        self.commit_within(&mut self.unsaved.lock(), Duration::ZERO);
    }

    pub fn is_saved(&self, commit: CommitSeq) -> bool {
        self.health.borrow().saved >= commit
    }

    /// Returns once `ticket` is on disk, however long that takes.
    pub async fn wait_until_saved(&self, commit: CommitSeq) {
        if !self.is_saved(commit) {
            // Other tasks that are ready stage their changes first, and share the commit.
            tokio::task::yield_now().await;
            self.flush_now();
            self.wait_until(|health| health.saved >= commit).await;
        }
    }

    /// Returns once a commit has shown that we are still the store's writer, and never if we are not.
    pub async fn verify_writer(&self) {
        self.wait_until_saved(self.write(|batch| batch.delete(keys::NOTHING.to_owned()))).await;
    }

    /// Returns once the store can take new events.
    pub async fn wait_for_capacity(&self) {
        self.wait_until(|health| health.problem.is_none() && self.unsaved.lock().bytes < MOST_UNSAVED_BYTES).await;
    }

    /// Waits for the disk to catch up. This is for work that must go on even when the store is full.
    pub async fn wait_for_flush(&self) {
        self.wait_until(|_| self.unsaved.lock().bytes < MOST_UNSAVED_BYTES).await;
    }

    /// Why the store takes no new events, if it does not.
    pub fn intake_error(&self) -> Option<String> {
        self.health.borrow().problem.clone()
    }

    /// Returns once the store can no longer be trusted. Nothing is saved after that.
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

    pub(super) fn fail(&self, message: String) -> StoreError {
        self.fatal.send_modify(|first| *first = first.take().or(Some(message.clone())));
        StoreError::Fatal(message)
    }

    fn write_groups(&self) {
        while let Some((changes, commit, bytes)) = self.next_group() {
            let size = loop {
                if self.fatal.borrow().is_some() {
                    return;
                }
                match self.backend.commit(&changes) {
                    Ok(size) => break size,
                    Err(StoreError::Fatal(message)) => drop(self.fail(message)),
                    Err(StoreError::Unavailable(cause)) => {
                        self.report_problem(Some(format!(
                            "cannot save state: {cause}. Nothing is acted on until that works"
                        )));
                        std::thread::sleep(RETRY);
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

    fn next_group(&self) -> Option<(Arc<Changes>, CommitSeq, usize)> {
        let mut unsaved = self.unsaved.lock();
        // More changes are likely to follow a commit, and this spares them waking the thread.
        let lingering = Instant::now() + LAZY_COMMIT;
        loop {
            let now = Instant::now();
            unsaved.next_look = unsaved.due.or(Some(lingering).filter(|until| now < *until));
            match (unsaved.due, unsaved.next_look) {
                (Some(due), _) if due <= now => break,
                (None, _) if unsaved.closed => return None,
                (_, Some(look)) => drop(self.wake_writer.wait_until(&mut unsaved, look)),
                (_, None) => self.wake_writer.wait(&mut unsaved),
            }
        }
        unsaved.due = None;
        unsaved.committing = Arc::new(std::mem::take(&mut unsaved.staged));
        Some((unsaved.committing.clone(), unsaved.last, unsaved.bytes))
    }

    fn report_saved(&self, commit: CommitSeq, size: u64) {
        // Once full, a little must drain before intake resumes, or it would stop again at once.
        let limit = if self.intake_error().is_some() { self.limit.0 - self.limit.0 / 20 } else { self.limit.0 };
        self.report_problem((size > limit).then(|| {
            format!(
                "the state store is full (--state-limit is {}), so no new events are taken; mend the rules that are behind, drop dead letters, or raise the limit",
                self.limit
            )
        }));
        self.health.send_modify(|health| health.saved = commit);
    }

    fn report_problem(&self, problem: Option<String>) {
        if self.intake_error() != problem {
            match &problem {
                Some(problem) => tracing::error!("{problem}"),
                None => tracing::info!("the state store takes events again"),
            }
            self.health.send_modify(|health| health.problem = problem);
        }
    }
}
