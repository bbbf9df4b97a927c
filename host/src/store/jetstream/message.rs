//! The encoding of the messages in a shard's log.
//!
//! A message starts with a kind byte, then its writer's id and its base as big-endian 64-bit numbers. A commit is
//! one Zstandard frame, split into as many messages as it needs, and takes effect only once its last message is in
//! the log. In the frame, each key and each value follows its length, a big-endian 32-bit number.

use std::io::Read;

use bytes::{Buf, BufMut, Bytes};

const CLAIM: u8 = 0;
const PART: u8 = 1;
const FIRST: u8 = 2;
const LAST: u8 = 4;
/// The value length that marks a deletion.
const DELETED: u32 = u32::MAX;
const MAX_COMMIT_BYTES: u64 = 1 << 30;
/// The weight of a message apart from its records, so that a log of small commits stays quick to replay.
pub const MESSAGE_WEIGHT: u64 = 1 << 10;

pub enum Message {
    /// A new writer starts. An incomplete commit before this message is ignored.
    WriterClaim,
    Part(Part),
}

pub struct Part {
    pub is_first: bool,
    pub is_last: bool,
    /// Once this commit is complete, the messages from this sequence number on contain the whole state.
    pub base: u64,
    pub data: Bytes,
}

impl Message {
    pub fn encode(&self, writer: u64) -> Bytes {
        let (kind, base, data) = match self {
            Self::WriterClaim => (CLAIM, 0, &[][..]),
            Self::Part(part) => {
                (PART | (FIRST * u8::from(part.is_first)) | (LAST * u8::from(part.is_last)), part.base, &part.data[..])
            }
        };
        [&[kind][..], &writer.to_be_bytes(), &base.to_be_bytes(), data].concat().into()
    }

    pub fn decode(mut bytes: Bytes) -> Option<Self> {
        let (kind, _writer, base) = (bytes.try_get_u8().ok()?, bytes.try_get_u64().ok()?, bytes.try_get_u64().ok()?);
        match kind {
            CLAIM => Some(Self::WriterClaim),
            _ if kind & !(FIRST | LAST) != PART => None,
            _ => Some(Self::Part(Part { is_first: kind & FIRST != 0, is_last: kind & LAST != 0, base, data: bytes })),
        }
    }
}

/// Appends one encoded change to `records`. A `value` of `None` deletes the key.
pub fn put_record(records: &mut Vec<u8>, key: &str, value: Option<&Bytes>) {
    records.put_u32(key.len() as u32);
    records.put_slice(key.as_bytes());
    records.put_u32(value.map_or(DELETED, |value| value.len() as u32));
    records.put_slice(value.map_or(&[], |value| value));
}

/// Passes a commit's changes to `apply` in order. Returns their uncompressed size, or `None` if the frame is
/// damaged.
pub fn read_commit(frame: &[u8], mut apply: impl FnMut(String, Option<Bytes>)) -> Option<u64> {
    let mut records = Vec::new();
    zstd::Decoder::with_buffer(frame).ok()?.take(MAX_COMMIT_BYTES).read_to_end(&mut records).ok()?;
    let size = records.len() as u64;
    if size >= MAX_COMMIT_BYTES {
        return None;
    }
    let mut records = Bytes::from(records);
    let field = |records: &mut Bytes| match records.try_get_u32().ok()? {
        DELETED => Some(None),
        length => (length as usize <= records.len()).then(|| Some(records.split_to(length as usize))),
    };
    while !records.is_empty() {
        apply(String::from_utf8(field(&mut records)??.into()).ok()?, field(&mut records)?);
    }
    Some(size)
}
