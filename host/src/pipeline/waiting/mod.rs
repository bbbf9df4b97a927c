//! What `for`, `dedupe`, `batch` and independent triggers keep between one entry and the next.
//!
//! The [state machine](super::delivery) decides. These modules name and encode its records, which are **stored** under
//! `keys::rule_meta`, and so are saved in one batch with the entry that changes them.

pub mod batch;
pub mod edits;
pub mod episode;
pub mod release;
mod seen;

use std::collections::BTreeMap;

use bytes::Bytes;

pub use self::seen::Seen;
use crate::model::failure::Failure;

/// The prefix of the records that each hold one event back.
pub const EVENTS: &str = "waiting/";

/// A change to one record.
#[derive(Debug)]
pub struct Record {
    pub name: String,
    /// `None` deletes the record.
    pub value: Option<Vec<u8>>,
}

impl Record {
    fn new(name: String, value: Vec<u8>) -> Self {
        Self { name, value: Some(value) }
    }

    pub fn deleted(name: String) -> Self {
        Self { name, value: None }
    }
}

pub trait Records {
    fn record(&self, name: &str) -> Result<Option<Bytes>, Failure>;
}

/// The records of a run that has no store.
#[derive(Clone, Default)]
pub struct RecordsInMemory(BTreeMap<String, Bytes>);

impl RecordsInMemory {
    pub fn save(&mut self, Record { name, value }: Record) {
        match value {
            Some(value) => self.0.insert(name, value.into()),
            None => self.0.remove(&name),
        };
    }

    /// The names are given without the prefix.
    pub fn under<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = (&'a str, &'a Bytes)> {
        self.0.range(prefix.to_owned()..).map_while(move |(name, value)| Some((name.strip_prefix(prefix)?, value)))
    }
}

impl Records for RecordsInMemory {
    fn record(&self, name: &str) -> Result<Option<Bytes>, Failure> {
        Ok(self.0.get(name).cloned())
    }
}
