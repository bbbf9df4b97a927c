//! The stored form of entries, their progress and dead letters.
//!
//! These structs are the store's format, field names included. The types that the pipeline works with
//! can change freely, as long as they convert to and from these.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{ActionHistory, Admission, DeadLetter, Entry, Lane, OwnObject, Phase, Progress, Purpose, Retry};
use crate::k8s::Selection;
use crate::model::contract::EventType;
use crate::model::data::Data;
use crate::model::event::Event;
use crate::model::object::Object;
use crate::pipeline::source::PendingRemoval;
use crate::rule::TriggerId;
use crate::store::{BufferedStore, StoreError};
use crate::util::clock::Millis;
use crate::util::is_default;
use crate::util::json::Skimmer;

/// An entry is its [`EntryRecord`], its object, its old object as a [delta](Object::delta_from) and any data, with this
/// byte between them. No JSON has one.
const SEPARATOR: u8 = 0;

#[derive(Serialize, Deserialize)]
struct EntryRecord {
    #[serde(rename = "arrival")]
    source_event: SourceEventRecord,
    key: String,
    #[serde(rename = "screened")]
    is_filtered: bool,
    #[serde(rename = "unattended")]
    queued_while_unloaded: bool,
    purpose: PurposeRecord,
    #[serde(rename = "afterLeft", default, skip_serializing_if = "std::ops::Not::not")]
    follows_left: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    epoch: Option<Arc<str>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    arrived: Option<Millis>,
    #[serde(default, skip_serializing_if = "is_default")]
    admission: Admission,
    #[serde(default, skip_serializing_if = "is_default")]
    lane: Lane,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    forked: BTreeSet<TriggerId>,
}

#[derive(Serialize, Deserialize)]
struct SourceEventRecord {
    event: EventRecord,
    origin: Option<Arc<Selection>>,
    #[serde(rename = "departure")]
    pending_removal: Option<RemovalRecord>,
    bulk: bool,
}

#[derive(Serialize, Deserialize)]
struct EventRecord {
    id: String,
    #[serde(rename = "type")]
    type_: EventType,
    rule: Arc<str>,
    source: Arc<str>,
    time: String,
    attempt: u32,
    recovered: bool,
    /// Null if the data follows the objects.
    data: Data,
}

#[derive(Serialize, Deserialize)]
struct RemovalRecord {
    deleted: bool,
    left: bool,
}

#[derive(Serialize, Deserialize)]
enum PurposeRecord {
    #[serde(rename = "event")]
    Event,
    #[serde(rename = "recall")]
    Requeue {
        trigger: TriggerId,
        gone: bool,
        #[serde(rename = "because")]
        caused_by: Option<String>,
    },
    #[serde(rename = "farewell")]
    Cleanup,
    #[serde(rename = "finalizer")]
    Finalizer,
    #[serde(rename = "prune")]
    Prune,
    #[serde(rename = "episodeDue")]
    EpisodeDue(u64),
    #[serde(rename = "endEpisode")]
    EndEpisode,
    #[serde(rename = "batchDue")]
    BatchDue,
}

/// The default stands for a fresh entry.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ProgressRecord {
    done_triggers: BTreeMap<TriggerId, String>,
    acting: Option<ActingRecord>,
    finished: BTreeSet<String>,
    begun_by: Option<String>,
    in_doubt: Option<String>,
    conflicted: Option<String>,
    own_object: OwnObject,
    stale: bool,
    /// Set where nothing else would tell the record from the default.
    #[serde(rename = "slowed")]
    not_fresh: bool,
    requeued: bool,
    failures: u32,
    faults: u32,
    failing_since: Option<Millis>,
    not_before: Millis,
    delay: Option<Millis>,
    #[serde(rename = "waitingWith")]
    failed_version: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    last_error: Option<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct ActingRecord {
    trigger: TriggerId,
    revision: String,
    next_action: usize,
}

/// A dead letter is this on one line, followed by its entry.
#[derive(Serialize, Deserialize)]
struct DeadLetterRecord {
    error: String,
    time: Millis,
    number: u64,
    trigger: Option<TriggerId>,
    progress: ProgressRecord,
}

/// Encodes an entry that is stored outside the journal, such as a timer's. Those need no filtering.
pub fn encode_entry(entry: &Entry) -> Vec<u8> {
    encode_pending(entry, &Progress::new(true))
}

pub fn decode_entry(bytes: &[u8]) -> Option<Entry> {
    Some(decode_pending(bytes, ProgressRecord::default())?.0)
}

/// Reads an entry that must be there.
pub fn load_entry(store: &BufferedStore, key: &str) -> Result<Entry, StoreError> {
    store.decoded(key, store.get(key)?.and_then(|bytes| decode_entry(&bytes)))
}

/// Encodes an entry of the journal. Of its progress, this has only whether it is filtered.
pub fn encode_pending(entry: &Entry, progress: &Progress) -> Vec<u8> {
    let event = &entry.event;
    let record = EntryRecord {
        source_event: SourceEventRecord {
            event: EventRecord {
                id: event.id.clone(),
                type_: event.type_,
                rule: event.rule.clone(),
                source: event.source.clone(),
                time: event.time.clone(),
                attempt: event.attempt,
                recovered: event.recovered,
                data: Data::default(),
            },
            origin: entry.origin.clone(),
            pending_removal: entry
                .pending_removal
                .map(|PendingRemoval { deleted, left }| RemovalRecord { deleted, left }),
            bulk: entry.is_bulk,
        },
        key: entry.key.clone(),
        is_filtered: progress.phase != Phase::Unfiltered,
        queued_while_unloaded: entry.queued_while_unloaded,
        purpose: match entry.purpose.clone() {
            Purpose::Event => PurposeRecord::Event,
            Purpose::Requeue { trigger, is_gone } => {
                PurposeRecord::Requeue { trigger, gone: is_gone, caused_by: event.caused_by.clone() }
            }
            Purpose::Cleanup => PurposeRecord::Cleanup,
            Purpose::Finalizer => PurposeRecord::Finalizer,
            Purpose::Prune => PurposeRecord::Prune,
            Purpose::EpisodeDue(id) => PurposeRecord::EpisodeDue(id),
            Purpose::EndEpisode => PurposeRecord::EndEpisode,
            Purpose::BatchDue => PurposeRecord::BatchDue,
        },
        follows_left: entry.follows_left,
        epoch: entry.epoch.clone(),
        arrived: entry.arrived,
        admission: entry.admission,
        lane: entry.lane.clone(),
        forked: entry.forked.clone(),
    };
    let mut bytes = to_json(&record);
    let object = event.object.as_ref().map_or("", |object| object.json());
    let old_object = match (&event.old_object, &event.object) {
        (Some(old), Some(new)) => old.delta_from(new),
        (Some(old), None) => old.json().to_owned(),
        (None, _) => String::new(),
    };
    bytes.reserve_exact(2 + object.len() + old_object.len());
    for json in [object, &old_object] {
        bytes.push(SEPARATOR);
        bytes.extend_from_slice(json.as_bytes());
    }
    if !event.data.is_null() {
        bytes.reserve_exact(1 + event.data.json().len());
        bytes.push(SEPARATOR);
        bytes.extend_from_slice(event.data.json().as_bytes());
    }
    bytes
}

pub fn decode_pending(bytes: &[u8], progress: ProgressRecord) -> Option<(Entry, Progress)> {
    let mut separators = memchr::memchr_iter(SEPARATOR, bytes);
    let first = separators.next()?;
    let second = separators.next()?;
    let third = separators.next();
    let record: EntryRecord = serde_json::from_slice(&bytes[..first]).ok()?;
    let SourceEventRecord { event, origin, pending_removal, bulk } = record.source_event;
    let (purpose, caused_by) = match record.purpose {
        PurposeRecord::Event => (Purpose::Event, None),
        PurposeRecord::Requeue { trigger, gone, caused_by } => (Purpose::Requeue { trigger, is_gone: gone }, caused_by),
        PurposeRecord::Cleanup => (Purpose::Cleanup, None),
        PurposeRecord::Finalizer => (Purpose::Finalizer, None),
        PurposeRecord::Prune => (Purpose::Prune, None),
        PurposeRecord::EpisodeDue(id) => (Purpose::EpisodeDue(id), None),
        PurposeRecord::EndEpisode => (Purpose::EndEpisode, None),
        PurposeRecord::BatchDue => (Purpose::BatchDue, None),
    };
    let object = decode_object(&bytes[first + 1..second], None)?;
    let old_object = decode_object(&bytes[second + 1..third.unwrap_or(bytes.len())], object.as_deref())?;
    let entry = Entry {
        event: Event {
            id: event.id,
            type_: event.type_,
            rule: event.rule,
            source: event.source,
            time: event.time,
            attempt: event.attempt,
            recovered: event.recovered,
            data: match third {
                Some(third) => decode_data(&bytes[third + 1..])?,
                None => event.data,
            },
            object,
            old_object,
            caused_by,
        },
        key: record.key,
        purpose,
        origin,
        pending_removal: pending_removal.map(|RemovalRecord { deleted, left }| PendingRemoval { deleted, left }),
        is_bulk: bulk,
        queued_while_unloaded: record.queued_while_unloaded,
        follows_left: record.follows_left,
        epoch: record.epoch,
        arrived: record.arrived,
        admission: record.admission,
        lane: record.lane,
        forked: record.forked,
    };
    Some((entry, progress.into_progress(record.is_filtered)))
}

fn decode_data(bytes: &[u8]) -> Option<Data> {
    let json = str::from_utf8(bytes).ok()?;
    Skimmer::new(json).value().is_ok_and(|value| value == json).then(|| Data::from_json(json.to_owned()))
}

/// The outer `None` means damage, and the inner one that the event has no such object.
fn decode_object(bytes: &[u8], newer: Option<&Object>) -> Option<Option<Arc<Object>>> {
    if bytes.is_empty() {
        return Some(None);
    }
    let object = match newer {
        Some(newer) => Object::decode_delta(bytes, newer),
        None => Object::decode(bytes),
    };
    Some(Some(Arc::new(object?)))
}

pub fn encode_dead_letter(DeadLetter { entry, progress, error, time, number, trigger }: &DeadLetter) -> Vec<u8> {
    let record = DeadLetterRecord {
        error: error.clone(),
        time: *time,
        number: *number,
        trigger: trigger.clone(),
        progress: progress.into(),
    };
    [to_json(&record), encode_pending(entry, progress)].join(&b'\n')
}

pub fn decode_dead_letter(bytes: &[u8]) -> Option<DeadLetter> {
    let end = memchr::memchr(b'\n', bytes)?;
    let DeadLetterRecord { error, time, number, trigger, progress } = serde_json::from_slice(&bytes[..end]).ok()?;
    let (entry, progress) = decode_pending(&bytes[end + 1..], progress)?;
    Some(DeadLetter { entry, progress, error, time, number, trigger })
}

fn to_json(record: &impl Serialize) -> Vec<u8> {
    // Only a map whose keys are not strings could fail, and no record has one.
    serde_json::to_vec(record).unwrap_or_default()
}

impl From<&Progress> for ProgressRecord {
    fn from(Progress { phase, done_triggers, history, retry, is_fresh, has_requeue }: &Progress) -> Self {
        let acting = match phase.clone() {
            Phase::Acting { trigger, revision, next_action } => Some(ActingRecord { trigger, revision, next_action }),
            _ => None,
        };
        let mut record = Self {
            done_triggers: done_triggers.clone(),
            acting,
            finished: history.done.clone(),
            begun_by: history.begun_by.clone(),
            in_doubt: history.in_doubt.clone(),
            conflicted: history.conflicted.clone(),
            own_object: history.own_object.clone(),
            stale: matches!(phase, Phase::Ready { is_stale: true }),
            not_fresh: false,
            requeued: *has_requeue,
            failures: retry.failures,
            faults: retry.faults,
            failing_since: retry.failing_since,
            not_before: retry.not_before,
            delay: retry.delay,
            failed_version: retry.failed_version.clone(),
            last_error: retry.last_error.clone(),
        };
        record.not_fresh = !is_fresh && record == Self::default();
        record
    }
}

impl ProgressRecord {
    /// [`Phase::Releasing`] reads back as `Ready` with every trigger done, which leads to it again.
    fn into_progress(self, is_filtered: bool) -> Progress {
        let phase = match self.acting.clone() {
            _ if !is_filtered => Phase::Unfiltered,
            Some(ActingRecord { trigger, revision, next_action }) => Phase::Acting { trigger, revision, next_action },
            None => Phase::Ready { is_stale: self.stale },
        };
        Progress {
            phase,
            is_fresh: self == Self::default(),
            has_requeue: self.requeued,
            done_triggers: self.done_triggers,
            history: ActionHistory {
                done: self.finished,
                begun_by: self.begun_by,
                in_doubt: self.in_doubt,
                conflicted: self.conflicted,
                own_object: self.own_object,
            },
            retry: Retry {
                failures: self.failures,
                faults: self.faults,
                failing_since: self.failing_since,
                not_before: self.not_before,
                delay: self.delay,
                failed_version: self.failed_version,
                last_error: self.last_error,
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const POD: &str = r#"{"apiVersion":"v1","kind":"Pod","metadata":{"name":"p"}}"#;

    /// An entry as it is stored.
    fn entry(is_filtered: bool, purpose: &str) -> String {
        let event =
            r#"{"id":"i","type":"Left","rule":"r","source":"s","time":"t","attempt":2,"recovered":true,"data":null}"#;
        let arrival =
            format!(r#"{{"event":{event},"origin":null,"departure":{{"deleted":true,"left":false}},"bulk":true}}"#);
        format!(
            "{{\"arrival\":{arrival},\"key\":\"k\",\"screened\":{is_filtered},\"unattended\":true,\"purpose\":{purpose}}}\0{POD}\0\0[1]"
        )
    }

    #[test]
    fn every_field_is_read_and_written_back() {
        let progress = r#"{"doneTriggers":{"0":"r"},"acting":null,"finished":["a"],"begunBy":"b","inDoubt":"c","conflicted":"d","ownObject":"original","stale":true,"slowed":false,"requeued":true,"failures":4,"faults":2,"failingSince":5,"notBefore":6,"delay":1,"waitingWith":"e"}"#;
        for purpose in [r#""event""#, r#""farewell""#, r#"{"recall":{"trigger":"1","gone":true,"because":"w"}}"#] {
            let stored = format!(
                "{{\"error\":\"e\",\"time\":7,\"number\":8,\"trigger\":\"1\",\"progress\":{progress}}}\n{}",
                entry(true, purpose)
            );
            let letter = decode_dead_letter(stored.as_bytes()).unwrap();
            assert_eq!(letter.progress.phase, Phase::Ready { is_stale: true });
            assert_eq!(String::from_utf8(encode_dead_letter(&letter)).unwrap(), stored);
        }
    }

    #[test]
    fn data_is_also_read_from_within_the_record() {
        let stored = entry(true, r#""event""#).replace(r#""data":null"#, r#""data":[2]"#).replace("\0[1]", "");
        assert_eq!(decode_entry(stored.as_bytes()).unwrap().event.data.json(), "[2]");
    }

    #[test]
    fn only_an_entry_with_no_progress_is_fresh() {
        let read = |is_filtered, record| decode_pending(entry(is_filtered, r#""event""#).as_bytes(), record).unwrap().1;
        for is_filtered in [false, true] {
            assert_eq!(read(is_filtered, ProgressRecord::default()), Progress::new(is_filtered));
            let retried = Progress::new(is_filtered).for_manual_retry();
            assert_eq!(read(is_filtered, ProgressRecord::from(&retried)), retried);
        }
        assert!(!read(true, serde_json::from_str(r#"{"slowed":true}"#).unwrap()).is_fresh);
    }
}
