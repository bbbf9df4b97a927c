//! Rebuilds a shard's state from its log.

use futures::StreamExt;

use super::message;
use super::message::{Message, OVERHEAD};
use crate::store::nats::Stream;
use crate::store::{Changes, Store, StoreError};

const READ_AHEAD: usize = 32;
const GROUP_BYTES: u64 = 8 << 20;

pub struct Replayed {
    /// The number of the oldest message that the state needs.
    pub base: u64,
    /// What the log counts for.
    pub weight: u64,
}

/// Fills an empty `copy` from the log, up to the message `until` or else to its present end.
pub async fn replay(log: &Stream, until: Option<u64>, copy: &dyn Store) -> Result<Replayed, StoreError> {
    let mut replayed = Replayed { base: 1, weight: 0 };
    let Some(numbers) = log.numbers().await? else { return Err(damaged(log, "it is gone")) };
    let (first, last) = (*numbers.start(), until.unwrap_or(*numbers.end()));
    let mut messages = futures::stream::iter(first..=last)
        .map(|number| async move { (number, log.get(number).await) })
        .buffered(READ_AHEAD);
    let (mut frame, mut changes, mut saved_weight) = (None::<Vec<u8>>, Changes::new(), 0);
    while let Some((number, message)) = messages.next().await {
        let Some(message) = message? else {
            return Err(match log.numbers().await?.is_some_and(|now| number < *now.start()) {
                true => StoreError::Unavailable(format!("the log {} was compacted while it was read", log.name())),
                false => damaged(log, &format!("message {number} is missing")),
            });
        };
        let unreadable = || damaged(log, &format!("message {number} cannot be read"));
        replayed.weight += OVERHEAD;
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
        replayed.weight +=
            message::read_commit(&data, |key, value| drop(changes.insert(key, value))).ok_or_else(unreadable)?;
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
