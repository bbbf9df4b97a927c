//! The durable values that a rule keeps with `setState`.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::model::contract::SetState;
use crate::store::{Batch, BufferedStore, StoreError, keys};
use crate::util::clock;
use crate::util::clock::Millis;
use crate::util::units::Period;

const LONGEST_KEY: usize = 1024;
const LARGEST_VALUE: usize = 256 << 10;

#[derive(Serialize, Deserialize)]
struct Record {
    value: Value,
    expires: Option<Millis>,
}

impl Record {
    fn has_expired(&self) -> bool {
        self.expires.is_some_and(|time| time <= clock::now())
    }
}

pub fn check(change: &SetState) -> Result<(), String> {
    if change.key.is_empty() || change.key.len() > LONGEST_KEY || change.key.contains(['\0', char::MAX]) {
        return Err(format!("a state key must be text of 1 to {LONGEST_KEY} bytes"));
    }
    if change.value.to_string().len() > LARGEST_VALUE {
        return Err(format!("a state value may be {} KiB of JSON at most", LARGEST_VALUE >> 10));
    }
    crate::util::json::check_depth(&change.value)?;
    change.ttl.iter().try_for_each(|ttl| ttl.parse::<Period>().map(drop))
}

pub fn get(store: &BufferedStore, rule: &str, key: &str) -> Result<Value, StoreError> {
    let record = store.get_json::<Record>(&keys::rule_state(rule, key))?;
    Ok(record.filter(|record| !record.has_expired()).map_or(Value::Null, |record| record.value))
}

pub fn set(batch: &mut Batch, rule: &str, change: &SetState) {
    let key = keys::rule_state(rule, &change.key);
    if change.value.is_null() {
        return batch.delete(key);
    }
    let expires = change.ttl.as_ref().and_then(|ttl| ttl.parse().ok()).map(|Period(ttl)| clock::after(ttl));
    batch.put_json(key, &Record { value: change.value.clone(), expires });
}

pub async fn drop_expired(store: &BufferedStore) -> Result<(), StoreError> {
    store
        .rewrite(keys::RULE_STATE, true, |key, value, batch| {
            if store.decoded(key, serde_json::from_slice::<Record>(value).ok())?.has_expired() {
                batch.delete(key.to_owned());
            }
            Ok(())
        })
        .await
}
