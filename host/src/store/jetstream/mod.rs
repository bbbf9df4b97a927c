//! The store on NATS: a log of commits, and a local SQLite copy that serves reads.
//!
//! A writer starts by appending a claim. It appends each later message on the condition that the last message in
//! the log is its own, so the next writer's claim fences it permanently.

mod compaction;
mod message;
mod replay;

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::runtime::{Builder, Runtime};
use zstd::bulk::Compressor;

use self::compaction::Compaction;
use self::message::{MESSAGE_WEIGHT, Message, Part};
use self::replay::Replayed;
pub use self::replay::replay;
use super::{Changes, Sqlite, Store, StoreError};
use crate::store::nats::{Appended, Stream};

/// A commit that took longer, as when the process was paused, no longer shows that its writer is current.
const WRITER_PROOF_TTL: Duration = Duration::from_secs(5);

/// Makes this host the writer of a log, until another host claims the log.
pub struct WriterClaim {
    log: Stream,
    writer: u64,
    sequence: u64,
}

impl WriterClaim {
    /// Creates the stream if necessary and appends a claim, which fences the previous writer.
    pub async fn acquire(log: Stream) -> Result<Self, StoreError> {
        log.create().await?;
        let writer = fastrand::u64(..);
        match log.append(Message::WriterClaim.encode(writer), None).await? {
            Appended::At(sequence) => Ok(Self { log, writer, sequence }),
            Appended::Conflict => Err(StoreError::Unavailable(format!("the NATS stream {} is gone", log.name()))),
        }
    }
}

pub struct JetStream {
    copy: Sqlite,
    writer: Mutex<Writer>,
    /// Drives the timeouts of commits, which come from a thread with no runtime. `None` only during `drop`.
    timers: Option<Runtime>,
}

struct Writer {
    log: Stream,
    id: u64,
    /// The sequence number of this writer's last message that is known to be in the log.
    last: u64,
    /// The commit in progress. It is kept after an error, so that the retry sends the same messages.
    pending: Option<PendingCommit>,
    compressor: Compressor<'static>,
    compaction: Compaction,
    purged_before: u64,
    size: u64,
}

struct PendingCommit {
    /// The messages that are not yet known to be in the log.
    unsent: VecDeque<Bytes>,
    started: Instant,
}

impl JetStream {
    /// Fills the empty `copy` with all that was committed before the claim.
    pub async fn open(claim: WriterClaim, copy: Sqlite) -> anyhow::Result<Self> {
        let replayed = replay(&claim.log, Some(claim.sequence), &copy).await?;
        Self::new(claim, copy, replayed)
    }

    /// Purges everything before the claim. Readers see the log as damaged until the first commit.
    pub async fn replace(claim: WriterClaim, copy: Sqlite) -> anyhow::Result<Self> {
        claim.log.purge_before(claim.sequence).await?;
        let replayed = Replayed { base: claim.sequence, weight: 0 };
        Self::new(claim, copy, replayed)
    }

    fn new(claim: WriterClaim, copy: Sqlite, replayed: Replayed) -> anyhow::Result<Self> {
        let mut compressor = Compressor::new(1)?;
        compressor.include_checksum(true)?;
        let writer = Writer {
            log: claim.log,
            id: claim.writer,
            last: claim.sequence,
            pending: None,
            compressor,
            compaction: Compaction::new(replayed),
            purged_before: 1,
            size: copy.commit(&Changes::new())?,
        };
        let timers = Builder::new_current_thread().enable_time().build()?;
        Ok(Self { copy, writer: Mutex::new(writer), timers: Some(timers) })
    }
}

impl Drop for JetStream {
    fn drop(&mut self) {
        // Dropping a runtime inside another runtime panics.
        if let Some(timers) = self.timers.take() {
            timers.shutdown_background();
        }
    }
}

impl Store for JetStream {
    fn get(&self, key: &str) -> Result<Option<Bytes>, StoreError> {
        self.copy.get(key)
    }

    fn scan(
        &self,
        after: &str,
        before: &str,
        limit: usize,
        with_values: bool,
    ) -> Result<Vec<(String, Bytes)>, StoreError> {
        self.copy.scan(after, before, limit, with_values)
    }

    fn commit(&self, changes: &Changes) -> Result<u64, StoreError> {
        let mut writer = self.writer.lock();
        match &self.timers {
            Some(timers) if !changes.is_empty() => timers.block_on(writer.commit(changes, &self.copy)),
            _ => Ok(writer.size),
        }
    }

    fn close(&self) {}
}

impl Writer {
    async fn commit(&mut self, changes: &Changes, copy: &Sqlite) -> Result<u64, StoreError> {
        if self.pending.is_none() {
            let mut changed = Vec::new();
            for (key, value) in changes {
                message::put_record(&mut changed, key, value.as_ref());
            }
            let mut records = self.compaction.page(copy, self.size, self.last + 1, changed.len())?;
            records.append(&mut changed);
            self.prepare(&records)?;
        }
        self.send().await?;
        self.size = copy.commit(changes)?;
        let base = self.compaction.base;
        if self.purged_before < base && self.log.purge_before(base).await.is_ok() {
            self.purged_before = base;
        }
        // Actions start when a commit returns. After a slow commit, an empty commit checks that this writer has not
        // been fenced meanwhile.
        while self.pending.take().is_some_and(|commit| commit.started.elapsed() > WRITER_PROOF_TTL) {
            self.prepare(&[])?;
            self.send().await?;
        }
        Ok(self.size)
    }

    /// Compresses `records` and splits them into the messages of the pending commit.
    fn prepare(&mut self, records: &[u8]) -> Result<(), StoreError> {
        let frame = self.compressor.compress(records);
        let frame = Bytes::from(frame.map_err(|error| StoreError::Fatal(format!("cannot compress state: {error}")))?);
        let pieces = frame.chunks(self.log.nats.part_size());
        let count = pieces.len();
        let base = self.compaction.base;
        let part = |(index, piece)| Part {
            is_first: index == 0,
            is_last: index + 1 == count,
            base,
            data: frame.slice_ref(piece),
        };
        let messages = pieces.enumerate().map(|piece| Message::Part(part(piece)).encode(self.id)).collect();
        self.pending = Some(PendingCommit { unsent: messages, started: Instant::now() });
        self.compaction.add_weight(records.len() as u64 + count as u64 * MESSAGE_WEIGHT);
        Ok(())
    }

    /// Appends the pending commit's remaining messages.
    async fn send(&mut self) -> Result<(), StoreError> {
        let Some(PendingCommit { unsent, .. }) = &mut self.pending else { return Ok(()) };
        while let Some(message) = unsent.front() {
            self.last = match self.log.append(message.clone(), Some(self.last)).await? {
                Appended::At(sequence) => sequence,
                // An earlier attempt may have succeeded, with only its response lost.
                Appended::Conflict if self.log.get(self.last + 1).await?.as_ref() == Some(message) => self.last + 1,
                Appended::Conflict => {
                    return Err(StoreError::Fatal(format!(
                        "fenced: the NATS stream {} has been claimed by another writer, or has lost messages",
                        self.log.name()
                    )));
                }
            };
            unsent.pop_front();
        }
        Ok(())
    }
}
