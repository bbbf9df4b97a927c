//! `delivery.batch`. Each key has at most one *open* batch, whose events are on disk until it is closed.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Record, Records};
use crate::model::contract::EventType;
use crate::model::data::Data;
use crate::model::event::Event;
use crate::model::failure::Failure;
use crate::model::object::{FieldPath, Object, Redactor};
use crate::pipeline::journal::{Admission, Entry, Purpose, hash_key, records};
use crate::rule::Rule;
use crate::util::clock::{self, Millis};
use crate::util::digest;
use crate::util::json::items_of;

/// Followed by the key's hash. The record is an [`OpenBatch`].
pub const OPEN: &str = "batch/";
/// Followed by the key's hash and a number. The record is an entry.
pub const MEMBERS: &str = "waiting/batch/";
/// A batch is closed early if another event would take it past this, so that a plugin can still read it.
pub const MAX_BYTES: usize = 8 << 20;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct OpenBatch {
    /// When its first event came.
    pub opened: Millis,
    pub count: usize,
    pub bytes: usize,
}

fn open_name(key: &str) -> String {
    format!("{OPEN}{:016x}", hash_key(key))
}

fn member_name(key: &str, index: usize) -> String {
    format!("{MEMBERS}{:016x}/{index:05}", hash_key(key))
}

pub fn load(records: &dyn Records, key: &str) -> Result<Option<OpenBatch>, Failure> {
    Ok(records.record(&open_name(key))?.and_then(|record| serde_json::from_slice(&record).ok()))
}

pub fn load_members(records: &dyn Records, key: &str, count: usize) -> Result<Vec<Entry>, Failure> {
    let mut members = Vec::new();
    for index in 0..count {
        match records.record(&member_name(key, index))?.and_then(|record| records::decode_entry(&record)) {
            Some(entry) => members.push(entry),
            None => tracing::error!("a saved event cannot be decoded, and is left out of its batch"),
        }
    }
    Ok(members)
}

/// About how much an event adds to a batch.
pub fn size_of(event: &Event) -> usize {
    let objects: usize = event.object.iter().chain(&event.old_object).map(|object| object.json().len()).sum();
    objects + event.data.json().len() + 256
}

/// Returns the records that add `entry` to the batch.
pub fn add(open: OpenBatch, entry: &Entry) -> [Record; 2] {
    let grown = OpenBatch { count: open.count + 1, bytes: open.bytes + size_of(&entry.event), ..open };
    [
        Record::new(member_name(&entry.key, open.count), records::encode_entry(entry)),
        Record::new(open_name(&entry.key), json!(grown).to_string().into_bytes()),
    ]
}

pub fn closed(key: &str, count: usize) -> impl Iterator<Item = Record> {
    (0..count).map(|index| member_name(key, index)).chain([open_name(key)]).map(Record::deleted)
}

/// Returns the entry of the timer of the batch that `member` is in.
pub fn due(member: &Entry) -> Entry {
    let mut entry = member.follow_up(Purpose::BatchDue, EventType::Batch);
    (entry.event.object, entry.origin) = (None, None);
    entry
}

/// Returns the `Batch` event of these members, or `None` if there are none.
pub fn entry_of(members: &[Entry], now: Millis) -> Option<Entry> {
    let first = members.first()?;
    let events: Vec<_> = members.iter().map(|member| member.event.to_json("{}")).collect();
    let ids: Vec<_> = members.iter().map(|member| member.event.id.as_str()).collect();
    let data = format!(r#"{{"key":{},"count":{},"events":[{}]}}"#, json!(first.key), members.len(), events.join(","));
    let event = Event {
        id: digest::id(&ids),
        type_: EventType::Batch,
        rule: first.event.rule.clone(),
        source: first.event.source.clone(),
        time: clock::rfc3339(now),
        attempt: 1,
        data: Data::from_json(data),
        ..Event::default()
    };
    let (key, epoch) = (first.key.clone(), first.epoch.clone());
    Some(Entry { key, epoch, admission: Admission::PastDedupe, ..Entry::detached(event) })
}

/// Returns the objects of the events in a `Batch`, and nothing for another event.
pub fn objects_in(event: &Event) -> Vec<Object> {
    if event.type_ != EventType::Batch {
        return Vec::new();
    }
    let events = FieldPath::from(["events"]).find(event.data.json());
    let events = events.and_then(|events| items_of(events).ok()).unwrap_or_default();
    events.into_iter().filter_map(|event| Object::parse(FieldPath::from(["object"]).find(event)?).ok()).collect()
}

/// Redacts the Secret values in a `Batch` that the rule has stopped asking for since they came.
pub fn redact(batch: &mut Event, rule: &Rule, redactor: &Redactor) {
    if batch.type_ != EventType::Batch || !batch.data.json().contains(r#""kind":"Secret""#) {
        return;
    }
    let Ok(mut data) = serde_json::from_str::<Value>(batch.data.json()) else { return };
    for event in data["events"].as_array_mut().into_iter().flatten() {
        let Some(watch) = event["source"].as_str().and_then(|source| rule.watch(source)) else { continue };
        for field in ["object", "oldObject"] {
            let kept = Object::parse(&event[field].to_string())
                .and_then(|object| object.keeping(&watch.secret_data, redactor));
            event[field] = kept.ok().and_then(|object| serde_json::from_str(object.json()).ok()).unwrap_or_default();
        }
    }
    batch.data = data.into();
}
