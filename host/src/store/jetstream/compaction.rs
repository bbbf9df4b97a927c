//! Incremental log compaction.
//!
//! Once the log has outgrown the state, each commit also rewrites a page of the current records. When a pass has
//! rewritten them all, the messages before the pass can be purged.
//!
//! A log's *weight* estimates the cost of replaying it: the uncompressed bytes of its records, plus a fixed amount
//! for each message.

use super::message;
use super::replay::Replayed;
use crate::store::{Store, StoreError};

/// A pass starts when the log's weight exceeds twice the state's by this much.
const SLACK_BYTES: u64 = 4 << 20;
const MIN_PAGE_BYTES: usize = 256 << 10;
/// A commit rewrites at least this many bytes for each byte that it changes, so that a pass ends.
const REWRITE_RATIO: usize = 4;

pub struct Compaction {
    /// The sequence number of the oldest message that the state needs.
    pub base: u64,
    weight: u64,
    pass: Option<Pass>,
    /// The weight of the records for each byte that they take in the local copy, as of the last pass.
    density: f64,
}

/// One rewrite of all the records, spread over many commits.
struct Pass {
    /// The sequence number of the pass's first message.
    start: u64,
    weight_before: u64,
    /// The last key that has been rewritten.
    after: String,
    rewritten: u64,
}

impl Compaction {
    pub fn new(Replayed { base, weight }: Replayed) -> Self {
        Self { base, weight, pass: None, density: 1.0 }
    }

    pub fn add_weight(&mut self, weight: u64) {
        self.weight += weight;
    }

    /// Returns the encoded records to put in front of a commit of `length` bytes, whose first message will be
    /// number `sequence`. `copy` must contain everything before that commit, and `size` is its size in bytes.
    pub fn page(&mut self, copy: &dyn Store, size: u64, sequence: u64, length: usize) -> Result<Vec<u8>, StoreError> {
        let mut records = Vec::new();
        if self.pass.is_none() && self.weight > (2.0 * self.density * size as f64) as u64 + SLACK_BYTES {
            self.pass = Some(Pass { start: sequence, weight_before: self.weight, after: String::new(), rewritten: 0 });
        }
        let Some(pass) = &mut self.pass else { return Ok(records) };
        let mut after = pass.after.clone();
        while records.len() < MIN_PAGE_BYTES.max(REWRITE_RATIO * length) {
            let page = copy.scan(&after, &char::MAX.to_string(), 8, true)?;
            let Some((last, _)) = page.last() else {
                self.density = ((pass.rewritten + records.len() as u64) as f64 / size.max(1) as f64).max(1.0);
                self.base = pass.start;
                self.weight -= pass.weight_before;
                self.pass = None;
                return Ok(records);
            };
            after.clone_from(last);
            for (key, value) in &page {
                message::put_record(&mut records, key, Some(value));
            }
        }
        pass.after = after;
        pass.rewritten += records.len() as u64;
        Ok(records)
    }
}
