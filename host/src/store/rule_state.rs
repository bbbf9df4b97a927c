//! Rule state: the durable values that a rule writes with `setState` and `saveAs`.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Batch, BufferedStore, StateUsage, StoreError, keys};
use crate::model::contract::SetState;
use crate::model::failure::Failure;
use crate::util::clock::{self, Millis};
use crate::util::json;
use crate::util::units::{Period, Size};

const MAX_KEY_BYTES: usize = 1024;
const MAX_VALUE_BYTES: usize = 256 << 10;

/// The stored form of one value.
#[derive(Serialize, Deserialize)]
pub struct StateRecord {
    value: Value,
    expires: Option<Millis>,
}

impl StateRecord {
    /// Returns what `change` leaves behind, which is nothing if it deletes the key.
    pub fn new(change: &SetState, now: Millis) -> Option<Self> {
        if change.value.is_null() {
            return None;
        }
        let ttl = change.ttl.as_ref().and_then(|ttl| ttl.parse::<Period>().ok());
        Some(Self { value: change.value.clone(), expires: ttl.map(|ttl| clock::add(now, ttl.0)) })
    }

    /// Returns null once the value has expired.
    pub fn value_at(&self, now: Millis) -> Value {
        if self.has_expired(now) { Value::Null } else { self.value.clone() }
    }

    fn has_expired(&self, now: Millis) -> bool {
        self.expires.is_some_and(|time| time <= now)
    }
}

pub fn check(change: &SetState) -> Result<(), String> {
    if change.key.is_empty() || change.key.len() > MAX_KEY_BYTES || change.key.contains(['\0', char::MAX]) {
        return Err(format!("a state key must be text of 1 to {MAX_KEY_BYTES} bytes"));
    }
    if change.value.to_string().len() > MAX_VALUE_BYTES {
        return Err(format!("a state value may be {} KiB of JSON at most", MAX_VALUE_BYTES >> 10));
    }
    json::check_depth(&change.value)?;
    if let Some(ttl) = &change.ttl {
        ttl.parse::<Period>()?;
    }
    Ok(())
}

pub fn get(store: &BufferedStore, rule: &str, key: &str) -> Result<Value, StoreError> {
    let record = store.get_json::<StateRecord>(&keys::rule_state(rule, key))?;
    Ok(record.map_or(Value::Null, |record| record.value_at(clock::wall_time())))
}

pub fn set(batch: &mut Batch, rule: &str, change: &SetState) {
    let key = keys::rule_state(rule, &change.key);
    match StateRecord::new(change, clock::wall_time()) {
        Some(record) => batch.put_json(key, &record),
        None => batch.delete(key),
    }
}

/// Counts `change` as if it were saved. Fails if the rule's tenant has no room for it.
pub fn reserve(store: &BufferedStore, rule: &str, change: &SetState, usage: &StateUsage) -> Result<(), Failure> {
    let key = keys::rule_state(rule, &change.key);
    let old_bytes = store.get(&key)?.map_or(0, |record| key.len() + record.len());
    let record = StateRecord::new(change, clock::wall_time());
    let new_bytes = record.map_or(0, |record| key.len() + serde_json::json!(record).to_string().len());
    if usage.try_resize(old_bytes as u64, new_bytes as u64) {
        return Ok(());
    }
    Err(Failure::denied(format!(
        "the rule state of this namespace's Rules is at the tenant policy's `store` of {}; give values a `ttl`, or have that raised",
        Size(usage.quota.limit())
    )))
}

pub async fn size_of(store: &BufferedStore, rule: &str) -> Result<u64, StoreError> {
    let mut bytes = 0;
    let add = |key: &str, value: &[u8], _: &mut Batch| {
        bytes += (key.len() + value.len()) as u64;
        Ok(())
    };
    store.rewrite(&keys::rule_state(rule, ""), true, add).await?;
    Ok(bytes)
}

pub async fn drop_expired(store: &BufferedStore) -> Result<(), StoreError> {
    let drop_if_expired = |key: &str, value: &[u8], batch: &mut Batch| {
        if store.decoded(key, serde_json::from_slice::<StateRecord>(value).ok())?.has_expired(clock::wall_time()) {
            batch.delete(key.to_owned());
        }
        Ok(())
    };
    store.rewrite(keys::RULE_STATE, true, drop_if_expired).await
}
