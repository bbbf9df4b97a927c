//! `delivery.for`. An *episode* is a time during which one object of one source passes the filters without a break.

use super::{Record, Records};
use crate::model::event::Event;
use crate::model::failure::Failure;
use crate::pipeline::journal::{Entry, Purpose, hash_key, records};
use crate::util::clock::Millis;

/// Followed by the id. The record is the episode's start on one line, and then the entry.
pub const WAITING: &str = "waiting/episode/";
/// Followed by the id. The record is an entry with the object's metadata.
pub const DELIVERED: &str = "episode/";

#[derive(Debug)]
pub enum Episode {
    Waiting {
        since: Millis,
        /// The newest event that has passed.
        entry: Box<Entry>,
    },
    Delivered,
}

pub fn id_of(event: &Event) -> u64 {
    let uid = event.object.as_ref().map_or("", |object| &object.uid);
    // Objects in test cases may have no UID.
    hash_key(&format!("{}/{uid}/{}", event.source, event.subject()))
}

fn name(prefix: &str, id: u64) -> String {
    format!("{prefix}{id:016x}")
}

pub fn load(records: &dyn Records, id: u64) -> Result<Option<Episode>, Failure> {
    match records.record(&name(WAITING, id))? {
        Some(record) => Ok(decode(&record).map(|(since, entry)| Episode::Waiting { since, entry: Box::new(entry) })),
        None => Ok(records.record(&name(DELIVERED, id))?.map(|_| Episode::Delivered)),
    }
}

pub fn exists(records: &dyn Records, id: u64) -> bool {
    [WAITING, DELIVERED].iter().any(|prefix| matches!(records.record(&name(prefix, id)), Ok(Some(_))))
}

pub fn decode(record: &[u8]) -> Option<(Millis, Entry)> {
    let end = memchr::memchr(b'\n', record)?;
    Some((str::from_utf8(&record[..end]).ok()?.parse().ok()?, records::decode_entry(&record[end + 1..])?))
}

pub fn waiting(id: u64, since: Millis, entry: &Entry) -> Record {
    Record::new(name(WAITING, id), [format!("{since}\n").into_bytes(), records::encode_entry(entry)].concat())
}

pub fn delivered(id: u64, entry: &Entry) -> [Record; 2] {
    [Record::deleted(name(WAITING, id)), Record::new(name(DELIVERED, id), records::encode_entry(&ending(entry)))]
}

pub fn ended(id: u64) -> [Record; 2] {
    [WAITING, DELIVERED].map(|prefix| Record::deleted(name(prefix, id)))
}

/// Returns the entry that ends the episode of the same object.
pub fn ending(entry: &Entry) -> Entry {
    entry.follow_up(Purpose::EndEpisode, entry.event.type_)
}

/// Returns the entry of the episode's timer.
pub fn due(id: u64, entry: &Entry) -> Entry {
    entry.follow_up(Purpose::EpisodeDue(id), entry.event.type_)
}
