//! Brings a store of an earlier format up to [`FORMAT_VERSION`].
//!
//! Records are rewritten in many commits. Each step leaves a record that it has already rewritten alone, so a
//! migration that a crash has interrupted simply runs again. The steps work on plain JSON, so that they stay the same
//! when the records' structs change. A damaged record is left for its reader to report.

use bytes::Bytes;
use serde_json::{Map, Value, json};

use super::bulk::{BatchWriter, for_each_record};
use super::{FORMAT_VERSION, Store, StoreError, keys};

/// Returns the oldest format whose readers can open the store.
pub fn format_of(store: &dyn Store) -> Result<u32, StoreError> {
    Ok(if store.get(keys::FORMAT)?.is_some() { FORMAT_VERSION } else { 1 })
}

/// Blocks until the store is migrated. Call this before anything else reads or writes it.
pub fn migrate(store: &dyn Store) -> anyhow::Result<()> {
    let latest = Bytes::from(FORMAT_VERSION.to_string());
    if store.get(keys::FORMAT)?.as_ref() == Some(&latest) {
        return Ok(());
    }
    let mut writer = BatchWriter::new(store);
    if !store.scan("", &char::MAX.to_string(), 1, false)?.is_empty() {
        tracing::info!("migrating the state to format {FORMAT_VERSION}");
        writer.put(keys::FORMAT, "1".into())?;
        from_format_1(store, &mut writer)?;
    }
    writer.put(keys::FORMAT, latest)?;
    writer.flush()
}

/// Format 1 knew a trigger by its position. That position becomes its id, so no digest that has it changes.
fn from_format_1(store: &dyn Store, writer: &mut BatchWriter) -> anyhow::Result<()> {
    let mut rewrite = |prefix, step: fn(&[u8]) -> Option<Bytes>| {
        for_each_record(store, prefix, |key, record| step(&record).map_or(Ok(()), |new| writer.put(key, new)))
    };
    rewrite(keys::JOURNALS, entry)?;
    rewrite(keys::PROGRESS, |record| Some(progress(serde_json::from_slice(record).ok()?)?.to_string().into()))?;
    rewrite(keys::DEAD_LETTERS, dead_letter)?;
    // The next step reads what these have written.
    writer.flush()?;
    for_each_record(store, keys::RULE_META, |key, record| rule_meta(store, key, record, writer))?;
    for_each_record(store, keys::INVENTORIES, |key, record| inventory(key, &record, writer))
}

fn entry(record: &[u8]) -> Option<Bytes> {
    let (head, objects) = record.split_at(memchr::memchr(0, record)?);
    let mut head: Value = serde_json::from_slice(head).ok()?;
    let trigger = head.pointer_mut("/purpose/recall/trigger")?;
    *trigger = json!(trigger.as_u64()?.to_string());
    Some([head.to_string().as_bytes(), objects].concat().into())
}

fn progress(mut record: Map<String, Value>) -> Option<Value> {
    let position = record.remove("trigger")?.as_u64()?;
    let done: Map<_, _> = (0..position).map(|done| (done.to_string(), json!(""))).collect();
    record.insert("doneTriggers".into(), done.into());
    if let Some(next_action) = record.remove("actionsDone").filter(Value::is_u64) {
        let acting = json!({"trigger": position.to_string(), "revision": "", "nextAction": next_action});
        record.insert("acting".into(), acting);
    }
    Some(record.into())
}

fn dead_letter(record: &[u8]) -> Option<Bytes> {
    let end = memchr::memchr(b'\n', record)?;
    let mut head: Map<String, Value> = serde_json::from_slice(&record[..end]).ok()?;
    let old_progress = head.get("progress")?.as_object()?.clone();
    head.insert("trigger".into(), json!(old_progress.get("trigger")?.as_u64()?.to_string()));
    head.insert("progress".into(), progress(old_progress)?);
    let rest = &record[end + 1..];
    Some([Value::from(head).to_string().as_bytes(), entry(rest).as_deref().unwrap_or(rest)].join(&b'\n').into())
}

fn rule_meta(store: &dyn Store, key: &str, record: Bytes, writer: &mut BatchWriter) -> anyhow::Result<()> {
    match key.split('/').collect::<Vec<_>>()[..] {
        [_, rule, "version"] => {
            let version: Value = serde_json::from_slice(&record).unwrap_or_default();
            let table = json!({"positionsOf": version["fingerprint"], "minCount": min_trigger_count(store, rule)?});
            writer.put(&keys::triggers(rule), table.to_string().into())
        }
        [_, _, "reader", ..] => entry(&record).map_or(Ok(()), |new| writer.put(key, new)),
        // A timer's key gains its delay, which is unknown. The due time in its place sets no limit.
        [_, _, "timer", name] => {
            let [_id, due] = name.split('-').collect::<Vec<_>>()[..] else { return Ok(()) };
            writer.put(&format!("{key}-{due}"), entry(&record).unwrap_or(record))?;
            writer.delete(key)
        }
        _ => Ok(()),
    }
}

/// Returns how many triggers the rule must have had, going by its migrated progress and dead letters.
fn min_trigger_count(store: &dyn Store, rule: &str) -> anyhow::Result<usize> {
    let done_count = |progress: &Value| progress["doneTriggers"].as_object().map_or(0, Map::len);
    let mut count = 0;
    for_each_record(store, &format!("{}{rule}/", keys::PROGRESS), |_, record| {
        let progress: Value = serde_json::from_slice(&record).unwrap_or_default();
        count = count.max(done_count(&progress) + usize::from(progress["failures"].as_u64() > Some(0)));
        Ok(())
    })?;
    for_each_record(store, &keys::dead_letter(rule, ""), |_, record| {
        let head = &record[..memchr::memchr(b'\n', &record).unwrap_or(0)];
        let head: Value = serde_json::from_slice(head).unwrap_or_default();
        count = count.max(done_count(&head["progress"]) + 1);
        Ok(())
    })?;
    Ok(count)
}

/// Indexes the children. Secrets are marked, because no field manager has the keys that `stringData` set.
fn inventory(key: &str, record: &[u8], writer: &mut BatchWriter) -> anyhow::Result<()> {
    let [_, rule, parent, _] = key.split('/').collect::<Vec<_>>()[..] else { return Ok(()) };
    let Ok(mut children) = serde_json::from_slice::<Map<String, Value>>(record) else { return Ok(()) };
    for (id, child) in &mut children {
        writer.put(&keys::child(rule, id, parent), Bytes::new())?;
        if child["resource"]["apiVersion"] == "v1" && child["resource"]["kind"] == "Secret" {
            child["hasUnmanagedKeys"] = json!(true);
        }
    }
    writer.put(key, Value::from(children).to_string().into())
}

#[cfg(test)]
pub(super) mod tests {
    use std::collections::BTreeMap;
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;
    use crate::store::contract::contents;
    use crate::store::{Changes, Scratch};

    const REQUEUE: &str = "{\"purpose\":{\"recall\":{\"trigger\":1}}}\0{}\0";

    /// Records of format 1. The dead letters are large enough for the migration to take several commits.
    pub fn format_1() -> Changes {
        let mut records = BTreeMap::from(
            [
                ("journal/r/0", REQUEUE),
                ("journal/r/1", "{\"purpose\":\"event\",\"n\":1.50}\0{}\0"),
                ("progress/r/0", r#"{"trigger":2,"actionsDone":3}"#),
                ("progress/r/1", "damaged"),
                ("tie/r/version", r#"{"fingerprint":"f"}"#),
                ("tie/r/timer/7-9", REQUEUE),
                ("tie/r/reader/u/1", REQUEUE),
                ("owned/r/u/i", r#"{"secrets n/s":{"resource":{"apiVersion":"v1","kind":"Secret"}}}"#),
            ]
            .map(|(key, value)| (key.to_owned(), value.to_owned())),
        );
        for number in 0..9 {
            let letter = format!("{{\"progress\":{{\"trigger\":1}}}}\n{REQUEUE}{}", "x".repeat(1 << 20));
            records.insert(format!("dead/r/{number}"), letter);
        }
        records.into_iter().map(|(key, value)| (key, Some(value.into()))).collect()
    }

    /// Fails for good once it has made this many commits.
    pub struct Crashing<'a>(pub &'a dyn Store, pub AtomicUsize);

    impl Store for Crashing<'_> {
        fn get(&self, key: &str) -> Result<Option<Bytes>, StoreError> {
            self.0.get(key)
        }

        fn scan(
            &self,
            after: &str,
            before: &str,
            limit: usize,
            values: bool,
        ) -> Result<Vec<(String, Bytes)>, StoreError> {
            self.0.scan(after, before, limit, values)
        }

        fn commit(&self, changes: &Changes) -> Result<u64, StoreError> {
            if self.1.fetch_sub(1, Ordering::Relaxed) == 0 {
                return Err(StoreError::Fatal("crash".into()));
            }
            self.0.commit(changes)
        }

        fn close(&self) {}
    }

    pub fn migrated() -> BTreeMap<String, Bytes> {
        let scratch = Scratch::new().unwrap();
        let (store, _directory) = scratch.store().unwrap();
        store.commit(&format_1()).unwrap();
        migrate(&store).unwrap();
        contents(&store)
    }

    #[test]
    fn positions_become_ids_and_other_records_keep_their_bytes() {
        let records = migrated();
        let json = |key: &str| serde_json::from_slice::<Value>(&records[key]).unwrap();
        let acting = json!({"trigger": "2", "revision": "", "nextAction": 3});
        assert_eq!(json("progress/r/0"), json!({"doneTriggers": {"0": "", "1": ""}, "acting": acting}));
        assert_eq!(json("triggers/r"), json!({"positionsOf": "f", "minCount": 2}));
        for key in ["journal/r/0", "tie/r/timer/7-9-9", "tie/r/reader/u/1"] {
            assert_eq!(records[key], REQUEUE.replace('1', "\"1\""), "{key}");
        }
        for key in ["journal/r/1", "progress/r/1"] {
            assert_eq!(Some(&records[key]), format_1()[key].as_ref(), "{key}");
        }
        assert!(records.contains_key(&keys::child("r", "secrets n/s", "u")));
        assert!(!records.contains_key("tie/r/timer/7-9"));
    }

    #[test]
    fn a_crash_after_any_commit_changes_nothing_in_the_end() {
        let scratch = Scratch::new().unwrap();
        let expected = migrated();
        for commits in 0..3 {
            let (store, _directory) = scratch.store().unwrap();
            store.commit(&format_1()).unwrap();
            assert!(migrate(&Crashing(&store, commits.into())).is_err());
            assert_eq!(format_of(&store).unwrap(), if commits == 0 { 1 } else { 2 });
            migrate(&store).unwrap();
            assert!(contents(&store) == expected, "after {commits} commits");
        }
    }
}
