//! The store on NATS: a log of commits, and a local copy that answers reads.
//!
//! A writer begins by appending a claim. Each of its later messages is appended only if the one
//! before is its own, so the next claim fences it for good.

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
use self::message::{Message, OVERHEAD, Part};
use self::replay::Replayed;
pub use self::replay::replay;
use super::{Changes, Sqlite, Store, StoreError};
use crate::store::nats::{Appended, Stream};

/// A commit that took longer, as over a pause, no longer shows that its writer is the current one.
const FRESH: Duration = Duration::from_secs(5);

/// The right to write to a log, until someone else claims it.
pub struct Claim {
    log: Stream,
    writer: u64,
    number: u64,
}

impl Claim {
    pub async fn stake(log: Stream) -> Result<Self, StoreError> {
        log.create().await?;
        let writer = fastrand::u64(..);
        match log.append(Message::Claim.encode(writer), None).await? {
            Appended::At(number) => Ok(Self { log, writer, number }),
            Appended::Refused => Err(StoreError::Unavailable(format!("the NATS stream {} is gone", log.name()))),
        }
    }
}

pub struct JetStream {
    copy: Sqlite,
    writer: Mutex<Writer>,
    /// For the deadlines of commits, which come from a plain thread.
    timers: Option<Runtime>,
}

struct Writer {
    log: Stream,
    id: u64,
    /// The number of our last message that is known to be in the log.
    last: u64,
    /// What is left of the commit under way, and when it began.
    unsent: Option<(VecDeque<Bytes>, Instant)>,
    compressor: Compressor<'static>,
    compaction: Compaction,
    dropped_before: u64,
    size: u64,
}

impl JetStream {
    /// Fills the empty `copy` with all that was committed before the claim.
    pub async fn open(claim: Claim, copy: Sqlite) -> anyhow::Result<Self> {
        let replayed = replay(&claim.log, Some(claim.number), &copy).await?;
        Self::new(claim, copy, replayed)
    }

    /// Deletes what the log held. It counts as damaged until the first commit.
    pub async fn replace(claim: Claim, copy: Sqlite) -> anyhow::Result<Self> {
        claim.log.drop_before(claim.number).await?;
        let replayed = Replayed { base: claim.number, weight: 0 };
        Self::new(claim, copy, replayed)
    }

    fn new(claim: Claim, copy: Sqlite, replayed: Replayed) -> anyhow::Result<Self> {
        let mut compressor = Compressor::new(1)?;
        compressor.include_checksum(true)?;
        let writer = Writer {
            log: claim.log,
            id: claim.writer,
            last: claim.number,
            unsent: None,
            compressor,
            compaction: Compaction::new(replayed),
            dropped_before: 1,
            size: copy.commit(&Changes::new())?,
        };
        let timers = Builder::new_current_thread().enable_time().build()?;
        Ok(Self { copy, writer: Mutex::new(writer), timers: Some(timers) })
    }
}

impl Drop for JetStream {
    fn drop(&mut self) {
        // A plain drop panics inside another runtime.
        self.timers.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

impl Store for JetStream {
    fn get(&self, key: &str) -> Result<Option<Bytes>, StoreError> {
        self.copy.get(key)
    }

    fn scan(&self, after: &str, before: &str, limit: usize, values: bool) -> Result<Vec<(String, Bytes)>, StoreError> {
        self.copy.scan(after, before, limit, values)
    }

    fn commit(&self, changes: &Changes) -> Result<u64, StoreError> {
        let mut writer = self.writer.lock();
        match self.timers.as_ref().filter(|_| !changes.is_empty()) {
            Some(timers) => timers.block_on(writer.commit(changes, &self.copy)),
            None => Ok(writer.size),
        }
    }

    fn close(&self) {}
}

impl Writer {
    async fn commit(&mut self, changes: &Changes, copy: &Sqlite) -> Result<u64, StoreError> {
        if self.unsent.is_none() {
            let mut own = Vec::new();
            changes.iter().for_each(|(key, value)| message::put_record(&mut own, key, value.as_ref()));
            let mut records = self.compaction.page(copy, self.size, self.last + 1, own.len())?;
            records.append(&mut own);
            self.prepare(&records)?;
        }
        self.send().await?;
        self.size = copy.commit(changes)?;
        let base = self.compaction.base;
        if self.dropped_before < base && self.log.drop_before(base).await.is_ok() {
            self.dropped_before = base;
        }
        // Actions wait for a commit, so this keeps a writer that wakes up fenced from starting any.
        while self.unsent.take().is_some_and(|(_, began)| began.elapsed() > FRESH) {
            self.prepare(&[])?;
            self.send().await?;
        }
        Ok(self.size)
    }

    fn prepare(&mut self, records: &[u8]) -> Result<(), StoreError> {
        let frame = self.compressor.compress(records);
        let frame = Bytes::from(frame.map_err(|error| StoreError::Fatal(format!("cannot compress state: {error}")))?);
        let pieces = frame.chunks(self.log.nats.part_size());
        let (count, base) = (pieces.len(), self.compaction.base);
        let part = |(index, piece)| Part {
            is_first: index == 0,
            is_last: index + 1 == count,
            base,
            data: frame.slice_ref(piece),
        };
        let messages = pieces.enumerate().map(|piece| Message::Part(part(piece)).encode(self.id)).collect();
        self.unsent = Some((messages, Instant::now()));
        self.compaction.note_written(records.len() as u64 + count as u64 * OVERHEAD);
        Ok(())
    }

    async fn send(&mut self) -> Result<(), StoreError> {
        let Some((unsent, _)) = &mut self.unsent else { return Ok(()) };
        while let Some(message) = unsent.front() {
            self.last = match self.log.append(message.clone(), Some(self.last)).await? {
                Appended::At(number) => number,
                // An earlier try may have worked, and only its answer been lost.
                Appended::Refused if self.log.get(self.last + 1).await?.as_ref() == Some(message) => self.last + 1,
                Appended::Refused => {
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
