//! History on NATS: a stream for each class, to which all replicas append and from which NATS discards the oldest.

use bytes::Bytes;

use super::{Class, pieces};
use crate::store::nats::{Appended, Nats, Stream};

/// An account reserves each stream's limit, and history must leave the room to the state.
const ACCOUNT_SHARES: u64 = 16;
const MESSAGES_IN_LIMIT: u64 = 64;

pub(super) async fn create(nats: &Nats, class: Class, limit: u64) -> anyhow::Result<()> {
    let limit = nats.storage_limit().await?.map_or(limit, |storage| limit.min(storage / ACCOUNT_SHARES));
    Ok(Stream::history(nats, class.name()).create_with_limit(class.part_of(limit)).await?)
}

pub(super) async fn append(nats: &Nats, class: Class, limit: u64, lines: Vec<u8>) -> anyhow::Result<()> {
    let stream = Stream::history(nats, class.name());
    let lines = Bytes::from(lines);
    for piece in pieces(&lines, nats.part_size().min((limit / MESSAGES_IN_LIMIT) as usize)) {
        let appended = stream.append(lines.slice_ref(piece), None).await?;
        anyhow::ensure!(appended != Appended::Conflict, "the stream {} has been deleted", stream.name());
    }
    Ok(())
}

pub(super) async fn read(nats: &Nats, class: Class, visit: &mut impl FnMut(&[u8])) -> anyhow::Result<()> {
    Ok(Stream::history(nats, class.name()).read_all(visit).await?)
}
