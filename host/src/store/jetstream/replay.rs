//! Rebuilds a shard's state from its log.

use futures::StreamExt;

use super::message;
use super::message::{MESSAGE_WEIGHT, Message};
use crate::store::nats::Stream;
use crate::store::{Changes, Store, StoreError};

const READ_AHEAD_MESSAGES: usize = 32;
/// Replayed changes are committed to the local copy in groups of about this size, to bound memory.
const GROUP_BYTES: u64 = 8 << 20;

pub struct Replayed {
    /// The sequence number of the oldest message that the state needs.
    pub base: u64,
    /// The log's weight, as `compaction` defines it.
    pub weight: u64,
}

/// Fills an empty `copy` from the log, up to the sequence number `until` or else to the log's current end.
pub async fn replay(log: &Stream, until: Option<u64>, copy: &dyn Store) -> Result<Replayed, StoreError> {
    let mut replayed = Replayed { base: 1, weight: 0 };
    let Some(sequences) = log.sequences().await? else { return Err(damaged(log, "it is gone")) };
    let first = *sequences.start();
    let last = until.unwrap_or(*sequences.end());
    let mut messages = futures::stream::iter(first..=last)
        .map(|sequence| async move { (sequence, log.get(sequence).await) })
        .buffered(READ_AHEAD_MESSAGES);
    // The parts so far of a commit whose last message is still to come.
    let mut frame: Option<Vec<u8>> = None;
    let mut changes = Changes::new();
    let mut saved_weight = 0;
    while let Some((sequence, message)) = messages.next().await {
        let Some(message) = message? else {
            if log.sequences().await?.is_some_and(|now| sequence < *now.start()) {
                return Err(StoreError::Unavailable(format!("the log {} was compacted while it was read", log.name())));
            }
            return Err(damaged(log, &format!("message {sequence} is missing")));
        };
        let unreadable = || damaged(log, &format!("message {sequence} cannot be read"));
        replayed.weight += MESSAGE_WEIGHT;
        let Message::Part(part) = Message::decode(message).ok_or_else(unreadable)? else {
            frame = None;
            continue;
        };
        let mut data = if part.is_first { Vec::new() } else { frame.take().ok_or_else(unreadable)? };
        data.extend_from_slice(&part.data);
        if !part.is_last {
            frame = Some(data);
            continue;
        }
        replayed.base = part.base;
        let size = message::read_commit(&data, |key, value| {
            changes.insert(key, value);
        });
        replayed.weight += size.ok_or_else(unreadable)?;
        if replayed.weight - saved_weight > GROUP_BYTES {
            copy.commit(&std::mem::take(&mut changes))?;
            saved_weight = replayed.weight;
        }
    }
    if first > replayed.base {
        return Err(damaged(log, "its start has been deleted, as a purge or a limit on its age or size does"));
    }
    copy.commit(&changes)?;
    Ok(replayed)
}

fn damaged(log: &Stream, cause: &str) -> StoreError {
    StoreError::Fatal(format!(
        "the NATS stream {} is damaged ({cause}); restore a backup with `kreflex state import --replace`, or delete the stream to start from a new baseline",
        log.name()
    ))
}
